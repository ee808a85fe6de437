"""The user's private folder on the cluster, where archives and local input are put once, named by content."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from luigi_mapreduce.budget import GB
from luigi_mapreduce.formats.records import with_line_feeds
from luigi_mapreduce.hadoop.client import literal
from luigi_mapreduce.hadoop.remote import Remote, name_of
from luigi_mapreduce.hadoop.wire import Staged, StagedBlock
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages.plan import PlanReader

KEPT_FOR = timedelta(days=30)
OURS = re.compile(r"(input|code|libraries|attempt)-[0-9a-f]{32}")
PRIVATE = ("-D", "fs.permissions.umask-mode=077")

Writer = Callable[[Path], None]


class Staging:
    def __init__(self, remote: Remote) -> None:
        self._hadoop = remote.hadoop
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        # On HDFS a relative path lies in the user's home.
        default = f"{cache}/luigi-mapreduce" if remote.hadoop.has_local_files else "luigi-mapreduce"
        self.folder = remote.staging or default

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def provide(self, files: Mapping[str, Writer]) -> int:
        """Upload what is not there yet, and clear out what is old. Returns the number uploaded."""
        listing = {name_of(each.path): each for each in self._hadoop.ls(literal(self.folder))}
        if not listing:
            self._hadoop.fs(*PRIVATE, "-mkdir", "-p", self.folder)
        missing = [name for name in files if name not in listing]
        pending = iter(missing)
        while self._upload_some(pending, files):
            pass
        oldest = str(date.today() - KEPT_FOR)
        old = [
            name for name, each in listing.items() if OURS.match(name) and each.modified < oldest and name not in files
        ]
        if old:
            self._hadoop.fs("-rm", "-r", "-f", *(literal(self.path(name)) for name in old[:1000]))
        return len(missing)

    def _upload_some(self, names: Iterator[str], files: Mapping[str, Writer]) -> bool:
        """A gigabyte at a time: each call starts a JVM, and each file waits on the local disk."""
        with tempfile.TemporaryDirectory() as scratch:
            written, size = [], 0
            for name in names:
                files[name](path := Path(scratch, name))
                written.append(path.as_uri())
                if (size := size + path.stat().st_size) > GB:
                    break
            if written:
                self._hadoop.fs(*PRIVATE, "-put", *written, self.folder, tolerate="File exists")
        return bool(written)


def staged_splits(reader: PlanReader) -> Iterator[tuple[str, Staged, Writer]]:
    """Each split as one file of plain UTF-8, so that Hadoop reads any local input as a local run does."""
    copies: Counter[str] = Counter()
    for split in range(len(reader.plan.splits)):
        content = digest([piece.digest for _, piece in reader.plan.pieces(split)])
        copies[content] += 1
        blocks = [
            StagedBlock(pieces[0][0].reading.layout, pieces[0][0].path, first, len(pieces))
            for first, pieces in reader.runs(split)
        ]
        yield f"input-{digest(content, copies[content])}", Staged(split, blocks), partial(_write_split, reader, split)


def _write_split(reader: PlanReader, split: int, path: Path) -> None:
    with open(path, "wb") as file:
        for piece in reader.plan.pieces(split):
            text = with_line_feeds(reader.read(*piece))
            file.writelines([b"%d\n" % len(text), text])
        file.write(b"end\n")  # Streaming drops what a mapper prints when it is given no line.
