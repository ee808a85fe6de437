"""The output folder: whose files are in it, whether they are up to date, and replacing them together."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import file_digest
from luigi_mapreduce.plan import Sink
from luigi_mapreduce.storage import bucket
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.commit import TemporaryFile, committed, sync_folder
from luigi_mapreduce.storage.remote import masked
from luigi_mapreduce.storage.stamps import Stamp, settle, stamp

GENERATOR = "luigi-mapreduce"
RUN, COUNTERS, REJECTED, REPORT, SUCCESS = (
    "run.json",
    "counters.json",
    "rejected.tsv",
    "report.html",
    "_SUCCESS",
)
EXPORTS = ("xlsx", "csv", "parquet", "jsonl")
PARTITIONS = "result"
MANIFEST, CLAIM, CACHE_TAG = "manifest.json", "claim.json", "CACHEDIR.TAG"
# Marks `_work/` as ours, and as a cache that backup programs may pass over.
CACHE_SIGNATURE = f"Signature: 8a477f597d28d172789f06886806bc55\n# Work files of {GENERATOR}.\n"

Record = TypeVar("Record")


class Manifest(msgspec.Struct):
    """What the published result was made from, and how its files were left."""

    request: CacheKey
    command: str
    reads: dict[str, str] = {}
    stamps: dict[str, Stamp | None] = {}
    # A fingerprint of the result, where that stays on HDFS.
    remote: str = ""
    typed_rows_on_cluster: bool = False
    # By URL, where the files were uploaded.
    objects: dict[str, Stamp] = {}


class Written(NamedTuple):
    """A file as we wrote it."""

    digest: str
    inode: int


class FileManifest(msgspec.Struct):
    """The files that are ours to replace. run.json has the names too, so the claim outlives `_work/`."""

    generator: str
    files: list[str]
    # While a set is being replaced, a name has both the old file and the new.
    written: dict[str, list[Written]] = {}


@dataclass(frozen=True)
class Output(Sink):
    """A Sink's files: whose they are, whether they are up to date, and replacing them together."""

    @classmethod
    def of(cls, sink: Sink) -> "Output":
        """Return the files of a sink."""
        return cls(**vars(sink))

    @property
    def location(self) -> str:
        """The result's path or URL."""
        return self.url or str(self.result)

    @property
    def partitions(self) -> Path | None:
        """The folder of the `key=value` folders: a job's own target, or else one beside result.tsv."""
        return self._partitions if self.partition_by else None

    @property
    def _partitions(self) -> Path:
        return self.folder / PARTITIONS if self.result.parent == self.folder else self.result

    def url_of(self, path: Path) -> str:
        """Where a local file or folder of ours is uploaded to."""
        return "/".join([self.url.rpartition("/")[0], *path.relative_to(self.result.parent).parts])

    @property
    def _bucket(self) -> bucket.ObjectStore:
        places = [self.folder] if self.result.parent == self.folder else [self.folder, self.result]
        return bucket.ObjectStore(list(map(self.url_of, places)))

    @property
    def work(self) -> Path:
        """The folder of the stages' targets."""
        return self.folder / "_work"

    @property
    def typed_rows(self) -> Path:
        """The result with its types, for the next job of a chain."""
        return self.work / "rows"

    def export(self, form: str) -> Path:
        """Where `--format` puts the result."""
        return self.folder / f"result.{form}"

    def possible_files(self) -> list[Path]:
        """All that a job may write here, but for partitions."""
        beside = [self.folder / name for name in (RUN, COUNTERS, REJECTED, REPORT, SUCCESS)]
        return [self.result, *beside, *map(self.export, EXPORTS)]

    def create(self) -> None:
        """Make the folder and its `_work/`, or refuse one that is somebody else's."""
        tag = self.work / CACHE_TAG
        if not tag.exists() and _read(self.work / CLAIM, FileManifest) is None:
            for path in filter(
                os.path.lexists, (self.work / MANIFEST, self.work / CLAIM, self.typed_rows)
            ):
                raise _in_the_way(path)
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), open(tag, "x") as file:
                file.write(CACHE_SIGNATURE)
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.folder}: {error.strerror}. Choose another --output."
            ) from None
        if not all(
            os.access(folder, os.W_OK) for folder in (self.folder, self.work, self.result.parent)
        ):
            raise RunError(
                f"Cannot write to {self.folder}: Permission denied. Choose another --output."
            )

    def manifest(self) -> Manifest | None:
        """That of the last whole result, if there is one."""
        return _read(self.work / MANIFEST, Manifest)

    def manifest_stamp(self) -> Stamp | None:
        """Changes with each result that is published."""
        return stamp(self.work / MANIFEST)

    def settle(self) -> None:
        """Wait until any edit of the published files would show in their stamps."""
        settle(filter(None, manifest.stamps.values() if (manifest := self.manifest()) else ()))

    def damaged(self, manifest: Manifest) -> list[str]:
        """The published files that are no longer as they were left."""
        here = [name for name, was in manifest.stamps.items() if stamp(self.folder / name) != was]
        there = self._bucket.listing() if self.url else {}
        return here + [
            masked(url) for url, was in manifest.objects.items() if there.get(url) != was
        ]

    def name(self, path: Path) -> str:
        """What a claim calls a file."""
        return os.path.relpath(path, self.folder)

    def check_clear(self, export: str | None) -> None:
        """Refuse at the start what would be refused at the end."""
        unused = [self.export(form) for form in EXPORTS if form != export or self.partitions]
        paths = [path for path in self.possible_files() if path not in (*unused, self.partitions)]
        self.check_ours(
            [*paths, self.partitions] if self.partitions and not self.partitions.is_dir() else paths
        )
        if self.url:
            self._bucket.check_ours(map(self.url_of, paths))

    def check_ours(self, paths: Iterable[Path]) -> None:
        """Refuse to write over a file that no job wrote, or that was put in the place of one of ours."""
        claim = self._claimed()
        names = set(claim.files)
        for path in filter(os.path.lexists, paths):
            written = claim.written.get(self.name(path))
            is_replaced = written and path.lstat().st_ino not in (each.inode for each in written)
            if self.name(path) not in names or (is_replaced and self._is_altered(path, claim)):
                raise _in_the_way(path)

    @contextmanager
    def publishing(self, manifest: Manifest) -> Iterator["OutputCommitter"]:
        """Draft a set of files, then replace the old set. Until all are on disk the old one stays whole."""
        committer = OutputCommitter(self)
        try:
            yield committer
            committer.draft(self.folder / SUCCESS)
            self._replace(committer.drafts, manifest)
        finally:
            for draft in committer.drafts:
                draft.discard()

    def _replace(self, drafts: list[TemporaryFile], manifest: Manifest) -> None:
        paths = dict.fromkeys(draft.path for draft in drafts)
        self.check_ours(path for path in paths if path != self.typed_rows)
        for draft in drafts:
            draft.seal()
        earlier = self._claimed()
        outdated = [
            path
            for path in self._files_of(earlier)
            if not (path in paths or self._is_altered(path, earlier))
        ]
        new = {self.name(draft.path): _written(draft.temporary) for draft in drafts}
        both = {name: [*earlier.written.get(name, ()), each] for name, each in new.items()}
        # A file that only run.json claims stays ours by its name until it is replaced.
        by_name = set(earlier.files) - earlier.written.keys()
        known = {name: each for name, each in both.items() if name not in by_name}
        self._claim([*paths, *outdated], earlier.written | known)
        (self.work / MANIFEST).unlink(missing_ok=True)
        (self.folder / SUCCESS).unlink(missing_ok=True)
        sync_folder(self.folder)
        for path in outdated if self.typed_rows in paths else [*outdated, self.typed_rows]:
            self._remove(path)
        if self.partitions:
            _make_folder(self.partitions)
        # run.json goes first, since it claims the others. _SUCCESS was drafted last, and stays last.
        for draft in sorted(drafts, key=lambda draft: draft.path != self.folder / RUN):
            # An unchanged file keeps its stamp, so the jobs that read it stay up to date.
            if not (
                draft.path.is_file() and filecmp.cmp(draft.temporary, draft.path, shallow=False)
            ):
                _make_folder(draft.path.parent)
                draft.commit()
            draft.discard()  # Before the manifest, after which no rerun would clear it.
        inodes = {self.name(path): path.stat().st_ino for path in paths}
        self._claim(
            paths, {name: [each._replace(inode=inodes[name])] for name, each in new.items()}
        )
        manifest.stamps = {self.name(path): stamp(path) for path in paths}
        if self.url:
            manifest.objects = self._upload({path: new[self.name(path)].digest for path in paths})
        with committed(self.work / MANIFEST) as draft:
            draft.write(msgspec.json.encode(manifest))

    def _upload(self, digests: dict[Path, str]) -> dict[str, Stamp]:
        # Those who read a job's own folder of partitions look for the marker in there.
        markers = [
            self.folder / SUCCESS,
            *([self.result / SUCCESS] if self.partitions == self.result else []),
        ]
        files = {
            path: each for path, each in digests.items() if path not in (*markers, self.typed_rows)
        }
        uploads = {self.url_of(path): bucket.Upload(path, each) for path, each in files.items()}
        return self._bucket.publish(uploads, list(map(self.url_of, markers)))

    def _files_of(self, claim: FileManifest) -> list[Path]:
        """The claimed files that lie where this job writes, whatever else a claim may name."""
        paths = (Path(os.path.normpath(self.folder / name)) for name in dict.fromkeys(claim.files))
        return [
            path
            for path in paths
            if path in self.possible_files() or path.is_relative_to(self._partitions)
        ]

    def _remove(self, path: Path) -> None:
        """Delete a file, and the folders of a partition that this leaves empty."""
        path.unlink(missing_ok=True)
        with suppress(OSError):
            while (path := path.parent).is_relative_to(
                self._partitions
            ) and path != self.partitions:
                path.rmdir()

    def _is_altered(self, path: Path, claim: FileManifest) -> bool:
        """Whether a claimed file holds other bytes than we wrote. With no hash to go by, its time tells."""
        if not path.is_file():
            return os.path.lexists(path)
        if written := claim.written.get(self.name(path)):
            return file_digest(str(path)) not in (each.digest for each in written)
        published = stamp(self.folder / SUCCESS)
        return published is not None and path.stat().st_mtime_ns > published.modified

    def _claim(self, paths: Iterable[Path], written: dict[str, list[Written]]) -> None:
        with committed(self.work / CLAIM) as draft:
            draft.write(
                msgspec.json.encode(FileManifest(GENERATOR, sorted(map(self.name, paths)), written))
            )

    def _claimed(self) -> FileManifest:
        found = (_read(path, FileManifest) for path in (self.work / CLAIM, self.folder / RUN))
        claims = [claim for claim in found if claim and claim.generator == GENERATOR]
        return FileManifest(
            GENERATOR,
            [name for claim in claims for name in claim.files],
            claims[0].written if claims else {},
        )


class OutputCommitter:
    """The drafts of a new set of files."""

    def __init__(self, output: Output) -> None:
        self.drafts: list[TemporaryFile] = []
        self.output = output

    def draft(self, path: Path) -> TemporaryFile:
        """Start one more file of the set."""
        self.drafts.append(TemporaryFile(path, self.output.work))
        return self.drafts[-1]


def _make_folder(folder: Path) -> None:
    """Make a folder and those above it, so that they outlast a crash."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _in_the_way(path: Path) -> RunError:
    return RunError(
        f"{path} is in the way, and no job wrote it. Move it, or choose another --output."
    )


def _written(path: Path) -> Written:
    return Written(file_digest(str(path)), path.stat().st_ino)


def _read(path: Path, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
