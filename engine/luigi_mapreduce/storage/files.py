"""One interface to the files of a folder, whether that is on a disk or behind a URL.

Callers name each file by a local path. `RemoteFiles` maps those paths to URLs.
"""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from luigi_mapreduce.budget import GB, KB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.processes.events import unrecorded
from luigi_mapreduce.storage import downloads, remote
from luigi_mapreduce.storage.commit import TemporaryFile, make_folder, sync_folder
from luigi_mapreduce.storage.stamps import Stamp, stamp_of

READ_AHEAD = 64 * KB


class Files(ABC):
    """Where a result or its work files are kept."""

    @abstractmethod
    def location(self, path: Path) -> str:
        """Return the path or URL at which a file is kept."""

    @abstractmethod
    def stamp(self, path: Path) -> Stamp | None:
        """Return a file's stamp, or None if no file has that name."""

    @abstractmethod
    def stamps(self, paths: Iterable[Path]) -> dict[Path, Stamp]:
        """Return the stamps of those of the files that are there."""

    @abstractmethod
    def below(self, folder: Path, depth: int) -> set[Path]:
        """Return what lies so many levels below a folder."""

    @abstractmethod
    def open(self, path: Path, stamp: Stamp | None = None) -> IO[bytes]:
        """Open a file to read. A known stamp may save a request. Raises FileNotFoundError."""

    @abstractmethod
    def put(self, drafts: Sequence[TemporaryFile]) -> None:
        """Put drafts in their places. Each file appears whole or not at all."""

    @abstractmethod
    def remove(self, paths: Iterable[Path]) -> None:
        """Delete those of the files that are there."""

    def scratch_for(self, path: Path, work: Path) -> Path:
        """Return the local folder in which to draft a file."""
        return work

    def obstacle(self, path: Path, leaving: Collection[Path]) -> Path | None:
        """Return what, other than a file, would stop a write here once `leaving` are gone."""
        return None

    def check_writable(self, paths: Iterable[Path]) -> None:  # noqa: B027 - a store cannot be asked
        """Raise RunError if one of the files could not be written or deleted."""


class LocalFiles(Files):
    """Files on a disk."""

    def location(self, path: Path) -> str:
        """Return the path itself."""
        return str(path)

    def stamp(self, path: Path) -> Stamp | None:
        """Follow links. A folder has no stamp."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from None
        return stamp_of(status) if stat.S_ISREG(status.st_mode) else None

    def stamps(self, paths: Iterable[Path]) -> dict[Path, Stamp]:
        """Ask about each file in turn."""
        return {path: found for path in paths if (found := self.stamp(path))}

    def below(self, folder: Path, depth: int) -> set[Path]:
        """Return folders as well as files."""
        return set(folder.glob("/".join("*" * depth)))

    def open(self, path: Path, stamp: Stamp | None = None) -> IO[bytes]:
        """Open whatever has the name now."""
        return open(path, "rb")

    def put(self, drafts: Sequence[TemporaryFile]) -> None:
        """Rename the drafts in order, and then sync each folder once."""
        for draft in drafts:
            draft.seal()
            make_folder(draft.path.parent)
            os.replace(draft.temporary, draft.path)
        for folder in dict.fromkeys(draft.path.parent for draft in drafts if draft.is_durable):
            sync_folder(folder)

    def remove(self, paths: Iterable[Path]) -> None:
        """Delete the files, so that they stay deleted after a crash."""
        changed = set()
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
                changed.add(path.parent)
        for folder in changed:
            sync_folder(folder)

    @unrecorded()
    def scratch_for(self, path: Path, work: Path) -> Path:
        """Return `work`, or else a hidden folder at the top of the mount that the file is on."""
        folders = [folder for folder in path.parents if folder.is_dir()]
        if _can_rename(work, folders[0]):
            return work
        alike = [folder for folder in folders if _can_rename(folder, folders[0])]
        # Above the folder that both share, there is nothing of this job's.
        inside = [folder for folder in alike if not work.is_relative_to(folder)] or folders[:1]
        return inside[-1] / f"_staging-{work.parent.name.replace('=', '-')}"

    def obstacle(self, path: Path, leaving: Collection[Path]) -> Path | None:
        """Return a broken link or a device on the way, or a folder that will not be empty."""
        if path.is_dir() and not path.is_symlink():
            inside = [each for each in path.rglob("*") if each.is_symlink() or not each.is_dir()]
            return None if inside and all(each in leaving for each in inside) else path
        if os.path.lexists(path):
            return None if path.is_file() else path
        above = next(each for each in path.parents if os.path.lexists(each))
        return None if above.is_dir() or above.is_file() else above

    def check_writable(self, paths: Iterable[Path]) -> None:
        """Check the permissions of the nearest folder above each file."""
        for parent in {path.parent for path in paths}:
            folder = next(each for each in (parent, *parent.parents) if each.is_dir())
            if not os.access(folder, os.W_OK | os.X_OK):
                raise RunError(
                    f"Cannot write to {folder}: Permission denied. Choose another --output."
                )


class RemoteFiles(Files):
    """The objects under `url`, each named by its path under the local folder `base`.

    `places` are the folders that may be listed. Uploads stay within `memory`.
    """

    def __init__(self, base: Path, url: str, places: Sequence[Path] = (), memory: int = GB) -> None:
        self._base = base
        self._url = url
        self._places = places
        self._memory = memory

    def location(self, path: Path) -> str:
        """Return the object's URL."""
        return "/".join([self._url, *path.relative_to(self._base).parts])

    def stamp(self, path: Path) -> Stamp | None:
        """This takes one request."""
        return remote.stamp(self.location(path))

    def stamps(self, paths: Iterable[Path]) -> dict[Path, Stamp]:
        """This takes one listing for each place, of no more than the files have in common."""
        wanted = {self.location(path): path for path in paths}
        left = set(wanted.values())
        found: dict[str, Stamp] = {}
        for place in self._places:
            if inside := {path for path in left if path.is_relative_to(place)}:
                found |= remote.listing(self.location(Path(os.path.commonpath(list(inside)))))
                left -= inside
        for path in left:
            if stamp := self.stamp(path):
                found[self.location(path)] = stamp
        return {path: found[url] for url, path in wanted.items() if url in found}

    def below(self, folder: Path, depth: int) -> set[Path]:
        """Return objects only."""
        top = self.location(folder)
        names = (url.removeprefix(top) for url in remote.listing(top))
        return {folder / name[1:] for name in names if name.count("/") == depth}

    def open(self, path: Path, stamp: Stamp | None = None) -> IO[bytes]:
        """Open one version of the object, to be read by ranges."""
        stamp = stamp or self.stamp(path)
        if stamp is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.location(path))
        file = downloads.RemoteFile(self.location(path), stamp)
        if stamp.size <= READ_AHEAD:
            file.hold([(0, stamp.size)])
        return cast(IO[bytes], file)

    def put(self, drafts: Sequence[TemporaryFile]) -> None:
        """Upload or copy a few drafts at a time."""
        for draft in drafts:
            draft.seal()
        uploads = {self.location(each.path): each.temporary for each in drafts if not each.source}
        remote.upload_all(uploads, self._memory)
        copies = [(each.source, self.location(each.path)) for each in drafts if each.source]
        list(remote.in_parallel(lambda pair: remote.copy(*pair), copies))

    def remove(self, paths: Iterable[Path]) -> None:
        """Delete a few objects at a time."""
        list(remote.in_parallel(remote.remove, map(self.location, paths)))


def _can_rename(source: Path, destination: Path) -> bool:
    """Return True if a file can be renamed from one folder to the other.

    Two bind mounts of one disk have the same device. Linux refuses a rename between mounts before
    it looks for the file, so the rename of a missing one tells them apart, and changes nothing.
    """
    if source.stat().st_dev != destination.stat().st_dev:
        return False
    missing = os.urandom(16).hex()
    try:
        os.rename(source / missing, destination / missing)
    except OSError as error:
        return error.errno != errno.EXDEV
    return True
