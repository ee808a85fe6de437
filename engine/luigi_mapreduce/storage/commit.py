"""The one way that a file is written: temporary name, flush, fsync, rename, fsync the folder."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFT_PREFIX = "draft-"


def new_draft_name() -> str:
    """Return a name for a file that the next run may delete."""
    return f"{DRAFT_PREFIX}{secrets.token_hex(16)}"


class TemporaryFile:
    """A file on its way to `path`. Until then it lies in `scratch`, on the same file system."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self.temporary = scratch / new_draft_name()
        self.file = self.temporary.open("xb")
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
        if not self.file.closed:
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
