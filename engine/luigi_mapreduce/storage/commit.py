"""The one way that a file is written: temporary name, flush, fsync, rename, fsync the folder.

A work file has a checksum and can be made again, so it skips the two syncs.
"""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any

from luigi_mapreduce.budget import MB

DRAFT_PREFIX = "draft-"
WRITTEN_BEHIND = 2 * MB


def new_draft_name() -> str:
    """Return a name for a file that the next run may delete."""
    return f"{DRAFT_PREFIX}{secrets.token_hex(16)}"


class _WriteBehind(io.FileIO):
    """A file whose bytes go to the disk while more are made, so that the last fsync is short."""

    _unsynced = 0
    _syncing: Thread | None = None
    _error: OSError | None = None

    def write(self, data: Any, /) -> int:
        """Write, and now and then start a sync."""
        count = super().write(data)
        self._unsynced += count
        if self._unsynced >= WRITTEN_BEHIND and not (self._syncing and self._syncing.is_alive()):
            self._unsynced = 0
            self._syncing = Thread(target=self._sync, daemon=True)
            self._syncing.start()
        return count

    def close(self) -> None:
        """Raise the error of any sync, since Linux reports a lost write only once."""
        if self._syncing:
            self._syncing.join()
        super().close()
        error, self._error = self._error, None
        if error:
            raise error

    def _sync(self) -> None:
        try:
            os.fsync(self.fileno())
        except OSError as error:
            self._error = error


class TemporaryFile:
    """A file on its way to `path`. Until then it lies in `scratch`, on the same file system."""

    def __init__(self, path: Path, scratch: Path, is_durable: bool = True) -> None:
        self.path = path
        self.is_durable = is_durable
        """Whether it must outlast a power cut. A cache that has a checksum is just made again."""
        self.temporary = scratch / new_draft_name()
        kind = _WriteBehind if is_durable else io.FileIO
        self.file: IO[bytes] = io.BufferedWriter(kind(str(self.temporary), "x"))
        self.source = ""
        """The URL of an object that has the content, and that the store will copy by itself."""

    def write(self, data: bytes) -> None:
        """Append to the draft."""
        self.file.write(data)

    def link(self, finished: Path) -> None:
        """Make the draft a second name of a finished file, or else a copy of it."""
        self.discard()
        try:
            os.link(finished, self.temporary)
        except OSError:  # It is on another mount, or the file system has no hard links.
            shutil.copyfile(finished, self.temporary)
        self.file = self.temporary.open("ab")

    def seal(self) -> None:
        """Get every byte onto the disk, so that a full disk shows before anything is replaced."""
        if self.is_durable and not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
        self.file.close()

    def commit(self) -> None:
        """Put the file in its place, for good."""
        self.seal()
        os.replace(self.temporary, self.path)
        sync_folder(self.path.parent)

    def discard(self) -> None:
        """Delete the draft, unless it was committed."""
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self.file.close()
        self.temporary.unlink(missing_ok=True)


@contextmanager
def committed(path: Path) -> Iterator[TemporaryFile]:
    """Write `path` whole or not at all."""
    draft = TemporaryFile(path, path.parent)
    try:
        yield draft
        draft.commit()
    finally:
        draft.discard()


def sync_folder(folder: Path) -> None:
    """Make a rename in a folder outlast a crash."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, so that they outlast a crash."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
