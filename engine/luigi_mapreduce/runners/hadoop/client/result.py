"""A result on the cluster: whether it is ours, and replacing it so that no failure loses data.

A job's folder lies beside its output. Its reducers make the result in NEW/name, and one rename
publishes that. The old result waits in the job's folder until the new one is in place.
"""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.runners.hadoop.client.commands import EXISTS, MISSING, Hadoop, Listed
from luigi_mapreduce.runners.hadoop.client.paths import (
    literal,
    name_of,
    parent_of,
    scheme_of,
    split_host,
)
from luigi_mapreduce.storage.layout import MANIFEST, SUCCESS

MARK = "_luigi-mapreduce"
NEW = "_new-result"
OUR_FILES = re.compile(rf"part-\d+(\.\w+)*|{SUCCESS}|{MARK}(-\w+)?")
# On any other, such as an object store, a rename is a copy of file after file.
RENAMING_AT_ONCE = ("hdfs", "viewfs", "webhdfs", "swebhdfs", "ofs", "file")


@dataclass(frozen=True)
class RemoteResult:
    """The folder that is a job's output."""

    hadoop: Hadoop
    path: str

    @property
    def renames_at_once(self) -> bool:
        """Return False if a rename is a copy, so that `_SUCCESS` must be written after it."""
        return scheme_of(self.path) in RENAMING_AT_ONCE

    def job_folder(self, attempt: str) -> str:
        """Return where an attempt writes. Readers would take a name with `=` for a partition."""
        return f"{parent_of(self.path)}_{name_of(self.path).replace('=', '-')}-{attempt}"

    def version(self) -> str:
        """Return a text that changes when any file of the result does."""
        return version_of(self.path, self.hadoop.ls(literal(self.path))[0])

    def read_manifest(self) -> bytes | None:
        """Return the result's record, if it has one."""
        absent = f"{MISSING}|[Nn]ot a directory"
        text = self.hadoop.fs("-cat", literal(f"{self.path}/{MANIFEST}"), tolerate=absent)
        # The record is one line. Java may print others as it starts.
        return text.rpartition("\n")[2].encode() or None

    def write_manifest(self, data: bytes) -> None:
        """Store the result's record. Hadoop writes it under another name, and then renames it."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, MANIFEST)
            copy.write_bytes(data)
            self.hadoop.fs("-put", "-f", copy.as_uri(), literal(self.path))

    def check(self, listing: Sequence[Listed]) -> None:
        """Raise RunError if anything but a result of ours, as we left it, is in this place."""
        files = _data_files(listing)
        names = [name_of(each.path) for each in files]
        is_marked = any(name.startswith(MARK) for name in names)
        advice = "Move it, or choose another --output."
        if listing and not (is_marked and all(map(OUR_FILES.fullmatch, names))):
            raise RunError(f"{self.path} exists, and is not just a job's result. {advice}")
        recorded = [each.modified for each in listing if name_of(each.path) == MANIFEST]
        for file in files if recorded else ():
            if file.size and file.modified > max(recorded):
                raise RunError(f"{file.path} was changed after the job wrote it. {advice}")

    def survey(self, attempt: str) -> list[list[Listed]]:
        """List the old result's files and the new one's, for `publish`."""
        return self.hadoop.ls(literal(self.path), literal(self._new(attempt)))

    def publish(self, attempt: str, old: list[Listed], new: list[Listed]) -> str:
        """Put a finished job's result in place, and return its version.

        Return nothing if that result has been removed since. Call this again after any failure.
        """
        if not any(name_of(each.path) == mark_of(attempt) for each in old):
            if not new:
                return ""
            self.check(old)
            self._swap(attempt, has_old=bool(old))
            if self.renames_at_once:
                return version_of(self._new(attempt), new)
        elif new:  # A copy was cut short.
            self.hadoop.fs("-cp", "-f", literal(self._new(attempt)) + "/*", literal(self.path))
        if not self.renames_at_once:
            self.hadoop.fs("-touchz", f"{self.path}/{SUCCESS}")
        return self.version()

    def restore(self, attempt: str) -> None:
        """Bring back an old result that was moved aside, unless another has taken its place."""
        old = f"{self.job_folder(attempt)}/{name_of(self.path)}"
        self.hadoop.fs(
            "-mv", literal(old), literal(parent_of(self.path)), tolerate=f"{MISSING}|{EXISTS}"
        )

    def _swap(self, attempt: str, has_old: bool) -> None:
        # Given the output's own path, `-mv` would move into a folder that is there.
        move_in = ("-mv", literal(self._new(attempt)), literal(parent_of(self.path)))
        try:
            if has_old:
                self.hadoop.fs("-mv", literal(self.path), literal(self.job_folder(attempt)))
            try:
                self.hadoop.fs(*move_in)
            except RunError as error:
                if EXISTS not in str(error):
                    raise
                self.hadoop.fs("-rmdir", literal(self.path))  # An empty folder lists as nothing.
                self.hadoop.fs(*move_in)
        except BaseException:
            with suppress(RunError):
                self.restore(attempt)
            raise

    def _new(self, attempt: str) -> str:
        return f"{self.job_folder(attempt)}/{NEW}/{name_of(self.path)}"


def mark_of(attempt: str) -> str:
    """Return the name of the empty file that says whose a result is, and which job made it."""
    return f"{MARK}-{attempt.rpartition('-')[2]}"


def version_of(folder: str, listing: Sequence[Listed]) -> str:
    """Hash the name, size and time of each file, in a way that holds when the folder is renamed."""
    start = len(split_host(folder)[1])
    files = _data_files(listing)
    return digest(sorted((split_host(each.path)[1][start:], *each[2:]) for each in files))


def _data_files(listing: Sequence[Listed]) -> list[Listed]:
    """Leave out the folders, and the record, which is written after the rest."""
    files = (each for each in listing if not each.is_folder)
    return [each for each in files if not name_of(each.path).startswith(MANIFEST)]
