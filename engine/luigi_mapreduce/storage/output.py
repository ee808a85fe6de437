"""A published result: its manifest, and whether its files are still as they were left."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.redaction import redact_url
from luigi_mapreduce.storage import downloads, legacy
from luigi_mapreduce.storage.files import LocalFiles
from luigi_mapreduce.storage.hashes import Hashes, hashes_in
from luigi_mapreduce.storage.layout import (
    COUNTERS,
    DATES,
    EXPORTS,
    GENERATOR,
    MANIFEST,
    REJECTED,
    REPORT,
    RUN,
    SUCCESS,
    Layout,
)
from luigi_mapreduce.storage.manifest import Manifest, WrittenFile, decode
from luigi_mapreduce.storage.stamps import Stamp, settle, stamp

__all__ = [
    "COUNTERS",
    "EXPORTS",
    "GENERATOR",
    "REJECTED",
    "REPORT",
    "RUN",
    "SUCCESS",
    "Output",
    "in_the_way",
]

CACHE_TAG = "CACHEDIR.TAG"
# Marks `_work/` as ours, and as a cache that backup programs may pass over.
CACHE_SIGNATURE = f"Signature: 8a477f597d28d172789f06886806bc55\n# Work files of {GENERATOR}.\n"


@dataclass(frozen=True)
class Output(Layout):
    """A Sink's files as they are now."""

    @property
    def may_exist(self) -> bool:
        """Return False if a glance at the disk shows that there is no result."""
        return bool(self.url) or self.root.exists()

    @property
    def hashes(self) -> Hashes:
        """Return the hashes of the files whose stamps have changed."""
        return hashes_in(self.work)

    def create(self) -> None:
        """Make the folder and its `_work/`, or refuse one that is somebody else's."""
        tag = self.work / CACHE_TAG
        if not tag.exists() and not legacy.has_claim(self.folder):
            for name in legacy.OLD_FILES:
                if os.path.lexists(self.folder / name):
                    raise in_the_way(str(self.folder / name))
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), open(tag, "x") as file:
                file.write(CACHE_SIGNATURE)
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.folder}: {error.strerror}. Choose another --output."
            ) from None
        LocalFiles().check_writable([tag, self.folder / RUN])

    def manifest(self) -> Manifest | None:
        """Return the manifest of this task's last result, or of an attempt to publish a first."""
        own = self.manifest_in(self.folder)
        if own is None and self.appends:
            # This date may have been written before the job began to append.
            whole = self.manifest_in(self.root)
            if whole and whole.dates == dict(self.dates):
                return whole
        return own

    def manifest_in(self, folder: Path) -> Manifest | None:
        """Return the manifest of any folder of this result, with names as this one has them."""
        data = self._manifest_bytes(folder)
        found = decode(data, redact_url(self.url_of(folder))) if data else None
        found = found or legacy.manifest_in(self, folder, data)
        if found is None:
            return None

        def renamed(name: str) -> str:
            return name if folder == self.folder else self.name(self.path(name, folder))

        def is_in_reach(name: str) -> bool:
            return self.is_in_reach(self.path(name, folder))

        leftovers = found.leftovers if folder == self.folder else [*found.leftovers, MANIFEST]
        return replace(
            found,
            files={renamed(name): each for name, each in found.files.items() if is_in_reach(name)},
            pending={renamed(n): each for n, each in found.pending.items() if is_in_reach(n)},
            leftovers=[renamed(name) for name in leftovers if is_in_reach(name)],
            marker=renamed(found.marker),
            typed_rows=found.typed_rows and renamed(found.typed_rows),
            made_in=found.made_in and os.path.normpath(self._seen_from(found.made_in, folder)),
        )

    def stored_manifest(self, folder: Path) -> Manifest | None:
        """Return a folder's manifest, if it has one of today's format."""
        data = self._manifest_bytes(folder)
        return decode(data, redact_url(self.url_of(folder))) if data else None

    def dated_folders(self) -> dict[Path, bool]:
        """Return the folder of each date that has appended, and whether it has finished."""
        found = self.files().below(self.root / DATES, 2)
        folders = (path.parent for path in found if path.name in (MANIFEST, RUN))
        return {folder: folder / SUCCESS in found for folder in sorted(folders)}

    def is_of_other_date(self, manifest: Manifest) -> bool:
        """Return True if a result was made with another value of a date or time parameter."""
        return any(manifest.dates.get(name, value) != value for name, value in self.dates)

    def manifest_stamp(self) -> Stamp | None:
        """Return a stamp that changes with each result that this machine publishes."""
        return stamp(self.folder / MANIFEST)

    def settle(self) -> None:
        """Wait until any edit of the published files would show in their stamps."""
        settle(filter(None, [stamp(self.folder / SUCCESS)]))

    def damaged(self, manifest: Manifest) -> list[Path]:
        """Return the published files that are gone, or hold other bytes than were written."""
        expected = {self.path(name): written for name, written in manifest.files.items()}
        marker = self.path(manifest.marker)
        present = self.files().stamps([*expected, marker])
        found = [
            path
            for path, written in expected.items()
            if path not in present
            or (written.digest and self.digest_of(path, present[path], written) != written.digest)
        ]
        return found if marker in present else [*found, marker]

    def has_data(self, manifest: Manifest) -> bool:
        """Return True if any of a result's rows are still there to be lost."""
        paths = map(self.path, [*manifest.files, *manifest.pending])
        return bool(manifest.remote or self.files().stamps(filter(self.is_data, paths)))

    def replaced(self) -> list[Manifest]:
        """Return the manifests whose files a commit replaces. Unless it appends, that is all."""
        folders = [] if self.appends else list(self.dated_folders())
        return list(filter(None, [self.manifest(), *map(self.manifest_in, folders)]))

    def replaced_partitions(self) -> set[str]:
        """Return the partitions that hold files which a commit replaces."""
        names = (name for old in self.replaced() for name in (*old.files, *old.pending))
        return self.partition_names(map(self.path, names))

    def digest_of(self, path: Path, found: Stamp, written: WrittenFile | None) -> str:
        """Return a file's hash. It is read only if its stamp is not as it was left."""
        if written and written.digest and written.stamp == found:
            return written.digest
        try:
            return self.hashes.of(self.files(), path, found)
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from None

    def _manifest_bytes(self, folder: Path) -> bytes:
        path = folder / MANIFEST
        found = self.files().stamp(path)
        if found is None:
            return b""
        try:
            return _download(self.url_of(path), found) if self.url else path.read_bytes()
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from None

    def _seen_from(self, old_folder: str, folder: Path) -> str:
        """Return where this job's own folder would have been, when `folder` was `old_folder`."""
        return os.path.join(old_folder, os.path.relpath(self.folder, folder))


def in_the_way(location: str) -> RunError:
    """Return the error for a file that may be somebody's data."""
    return RunError(
        f"{redact_url(location)} is in the way, and no job wrote it. "
        "Move it, or choose another --output."
    )


@lru_cache(maxsize=64)
def _download(url: str, version: Stamp) -> bytes:
    return downloads.read_all(url, 0, version.size, version)
