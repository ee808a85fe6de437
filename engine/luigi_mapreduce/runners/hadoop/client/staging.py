"""The user's private folder on the cluster, which jobs share with no lock.

An archive or a split of local input is named by its content. It lies in a folder that only its
uploader writes, so two jobs never write one path. A folder's newest file tells when it was last
used. Nothing is reused in its last days, so the sweep cannot remove what a job has just chosen.
"""

import os
import re
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from luigi_mapreduce.budget import GB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop, Listed
from luigi_mapreduce.runners.hadoop.client.paths import command_lines, literal, name_of, scheme_of

RENEWED_AFTER = timedelta(days=1)
REUSED_FOR = timedelta(days=20)
KEPT_FOR = timedelta(days=30)
OURS = re.compile(r"(input|code|libraries|ticket|attempt|kept)-[0-9a-f]{32}")
PRIVATE = ("-D", "fs.permissions.umask-mode=077")

Writer = Callable[[Path], None]


def staging_folder(hadoop: Hadoop, given: str) -> str:
    """Return the staging folder. On HDFS a relative path lies in the user's home."""
    if scheme_of(given) or not hadoop.default_file_system.startswith("file:"):
        return hadoop.resolve(given.rstrip("/")) or "luigi-mapreduce"
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return "file://" + os.path.abspath(given or f"{cache}/luigi-mapreduce")


class Staging:
    """The folder, as one listing showed it."""

    def __init__(self, hadoop: Hadoop, folder: str, listing: list[Listed]) -> None:
        self.folder = folder
        self._hadoop = hadoop
        self._is_there = bool(listing)
        self._now = datetime.now(UTC)
        entries: dict[str, list[Listed]] = defaultdict(list)
        depth = min((each.path.count("/") for each in listing), default=0)
        for each in listing:
            entries[each.path.split("/")[depth]].append(each)
        self._unused_for = {entry: self._age(inside) for entry, inside in entries.items()}
        # For each name, the entry that has a file of it.
        self._copies: dict[str, str] = {}
        for entry in filter(self.holds, entries):
            for each in entries[entry]:
                if each.path.count("/") > depth:
                    self._copies.setdefault(name_of(each.path), entry)

    def holds(self, entry: str) -> bool:
        """Return True if a job can count on this file or folder."""
        return self._unused_for.get(entry, KEPT_FOR) < REUSED_FOR

    def provide(self, files: Mapping[str, Writer]) -> dict[str, str]:
        """Upload what is not there yet, and give each file's path."""
        if not self._is_there:
            self._hadoop.fs(*PRIVATE, "-mkdir", "-p", self.folder)
        self._renew(self._copies[name] for name in files if name in self._copies)
        missing = iter([name for name in files if name not in self._copies])
        while self._upload_some(missing, files):
            pass
        return {name: f"{self.folder}/{self._copies[name]}/{name}" for name in files}

    def sweep(self) -> None:
        """Remove what no job has used for a month. Another job may be doing the same."""
        old = (
            entry
            for entry, unused in self._unused_for.items()
            if unused > KEPT_FOR and OURS.match(entry)
        )
        for paths in command_lines(literal(f"{self.folder}/{entry}") for entry in old):
            with suppress(RunError):
                self._hadoop.fs("-rm", "-r", "-f", "-skipTrash", *paths)

    def _age(self, entry: list[Listed]) -> timedelta:
        """Return the age of an entry's newest file, or with no file that of its folders.

        An object store keeps no time for a folder, and lists the present time or 1970 for it.
        """
        times = [each.modified for each in entry if not each.is_folder]
        newest = max(times or [each.modified for each in entry])
        if newest.startswith("1970"):
            return timedelta(0)
        return self._now - datetime.fromisoformat(newest).replace(tzinfo=UTC)

    def _renew(self, entries: Iterable[str]) -> None:
        # The archive's own time stays, since YARN fails a job if that changes while it waits.
        mark = f"used-{self._now:%Y-%m-%d}"
        due = (
            f"{self.folder}/{entry}/{mark}"
            for entry in entries
            if self._unused_for[entry] > RENEWED_AFTER
        )
        for paths in command_lines(due):
            # Another job may be writing the same mark, and there are ten days to spare.
            with suppress(RunError):
                self._hadoop.fs(*PRIVATE, "-touchz", *paths)

    def _upload_some(self, names: Iterator[str], files: Mapping[str, Writer]) -> bool:
        """Upload a few gigabytes, since each call starts a JVM but each file takes local disk."""
        with tempfile.TemporaryDirectory() as scratch:
            written, size = [], 0
            for name in names:
                self._copies[name] = f"{name}-{secrets.token_hex(8)}"
                folder = Path(scratch, self._copies[name])
                folder.mkdir()
                files[name](folder / name)
                written.append(folder.as_uri())
                size += (folder / name).stat().st_size
                if size > 2 * GB:
                    break
            if written:
                self._hadoop.fs(*PRIVATE, "-put", *written, literal(self.folder))
        return bool(written)
