"""Work files: the stages' targets, each named by a hash of what made it. A whole one is right.

A file is a row of segments, then its `Entry` as JSON, the entry's length, and a checksum of its
name and all that. The files lie in the job's `_work/`, or in the folder or URL of `--work-dir`.
"""

import io
import json
import operator
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec
import polars as pl
import xxhash

from luigi_mapreduce import frames
from luigi_mapreduce.cache.compression import Codec, compress, decompress, worthwhile
from luigi_mapreduce.counters import Counters, Grouped, grouped
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.storage import downloads, remote
from luigi_mapreduce.storage.commit import DRAFT_PREFIX, TemporaryFile, committed, make_folder
from luigi_mapreduce.storage.files import READ_AHEAD, Files, LocalFiles, RemoteFiles
from luigi_mapreduce.storage.stamps import Stamp

KINDS = "text|split|map|shuffle|reduce|hadoop|dask|input|bundle|pack|reads|draft"
OURS = re.compile(f"({KINDS})-[0-9a-f]{{32}}")
IN_USE = "current.json"
"""Names the work files of the last result."""
MEMO = "memo-1.sqlite"
"""Holds the answers of a memoized mapper. The number is that of the file's format."""
MEMO_FILES = (MEMO, f"{MEMO}-journal")
LOCATION = "location.json"
"""Names a `_work/`, and the place in `--work-dir` that has its files."""
LENGTH_SIZE, CHECKSUM_SIZE = 8, 16
UNREADABLE = (OSError, msgspec.DecodeError, UnicodeDecodeError)


class Segment(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Where some of a bucket's bytes lie in a file. `size` counts them before compression."""

    bucket: int
    offset: int
    size: int
    digest: str
    stored_size: int
    codec: Codec


class Entry(msgspec.Struct):
    """What a stored file holds, and how it came to be."""

    run_id: str
    started: float
    seconds: float = 0
    segments: list[Segment] = []
    counters: Grouped = {}
    hot_keys: list[tuple[str, int]] = []
    reads: dict[str, str] = {}


class Writer:
    """Adds segments and counters to a target that is not yet committed."""

    def __init__(self, draft: TemporaryFile, run_id: str) -> None:
        self.entry = Entry(run_id, time.time())
        self.counters = Counters()
        self.codec: Codec = "none"
        """How the segments that are added from now on are compressed, if they gain by it."""
        self._draft = draft
        self._checksum = xxhash.xxh3_128(draft.path.name.encode())
        self._offset = 0

    def add(self, data: bytes, bucket: int = 0, size: int = 0) -> None:
        """Append one segment. `size` is for data that already stands for more bytes."""
        codec = worthwhile(self.codec, data)
        stored = compress(data, codec)
        digest = xxhash.xxh3_128_hexdigest(stored)
        size = size or len(data)
        segment = Segment(bucket, self._offset, size, digest, len(stored), codec)
        self.entry.segments.append(segment)
        self._write(stored)

    def add_frame(self, frame: pl.DataFrame, bucket: int = 0) -> None:
        """Append a frame as one segment."""
        data, size = frames.encode_narrow(frame)
        self.add(data, bucket, size)

    def add_frames(self, parts: Iterable[pl.DataFrame]) -> None:
        """Append a segment for each frame."""
        for frame in parts:
            self.add_frame(frame)

    def close(self) -> None:
        """Append the entry and the checksum."""
        self.entry.seconds = time.time() - self.entry.started
        self.entry.counters = grouped(self.counters)
        footer = msgspec.json.encode(self.entry)
        self._write(footer + len(footer).to_bytes(LENGTH_SIZE))
        self._draft.write(self._checksum.digest())

    def _write(self, data: bytes) -> None:
        self._draft.write(data)
        self._checksum.update(data)
        self._offset += len(data)


class Store:
    """One run's view of the work files.

    `folder` is on the local disk. If the files are kept at another `location`, a folder or a URL,
    each finished one has an empty receipt of its name in `folder`, which Luigi takes as its target.
    """

    def __init__(
        self,
        folder: Path,
        run_id: str,
        reuse: bool = True,
        is_unchanged: Callable[[dict[str, str]], bool] = operator.not_,
        location: str = "",
    ) -> None:
        self.folder = folder
        self.run_id = run_id
        self.reuse = reuse
        self.location = location or str(folder)
        self._is_remote = remote.is_url(location)
        self._files: Files = RemoteFiles(folder, location) if self._is_remote else LocalFiles()
        self._home = folder if self._is_remote else Path(self.location)
        self._stamps: dict[str, Stamp | None] = {}
        self.is_unchanged = is_unchanged
        """Whether all that a task read is still as it found it."""
        self.keeps_first = False
        """Whether a file that this run has stored stays, as it must if a task may run twice."""
        self._copies: dict[str, str] = {}
        self._trusted: set[str] = set()
        self._entries: dict[str, Entry] = {}
        self._unchanged: list[dict[str, str]] = []

    def holds(self, name: str) -> bool:
        """Return True if the file is there, whole and current."""
        if name not in self._trusted:
            with suppress(*UNREADABLE):
                is_new = self.entry(name).run_id == self.run_id
                if is_new or (
                    self.reuse and not self.is_outdated(name) and self._has_checksum(name)
                ):
                    self._trusted.add(name)
        if name not in self._trusted:
            self.forget(name)
        return name in self._trusted

    def is_whole(self, name: str) -> bool:
        """Return True if the file is there and undamaged, whatever its task has read."""
        with suppress(*UNREADABLE):
            self.entry(name)
            return self._has_checksum(name)
        return False

    def assume(self, name: str, entry: Entry, copy: str = "") -> None:
        """Take a file to be current and to have this entry, whose segments may lie in a copy."""
        self._entries[name] = entry
        self._trusted.add(name)
        if copy:
            self._copies[name] = copy

    def is_outdated(self, name: str) -> bool:
        """Return True if an earlier run made the file, and something that it read has changed."""
        with suppress(*UNREADABLE):
            entry = self.entry(name)
            # Most of a stage's tasks have read the same.
            if entry.run_id != self.run_id and entry.reads not in self._unchanged:
                if not self.is_unchanged(entry.reads):
                    return True
                self._unchanged = [entry.reads, *self._unchanged[:3]]
        return False

    def size(self, name: str) -> int:
        """Return the bytes in a file's segments, before compression."""
        return sum(segment.size for segment in self.entry(name).segments)

    def entry(self, name: str) -> Entry:
        """What a file says of itself."""
        if name not in self._entries:
            with self._open(name) as file:
                if isinstance(file, downloads.RemoteFile):
                    size = file.version.size
                    file.hold([(max(0, size - READ_AHEAD), min(size, READ_AHEAD))])
                end = file.seek(-LENGTH_SIZE - CHECKSUM_SIZE, os.SEEK_END)
                length = min(end, int.from_bytes(file.read(LENGTH_SIZE)))
                file.seek(end - length)
                self._entries[name] = msgspec.json.decode(file.read(length), type=Entry)
        return self._entries[name]

    @contextmanager
    def writing(self, name: str) -> Iterator[Writer]:
        """Write a file whole or not at all. If a power cut tears it, its checksum fails."""
        make_folder(self._home)
        draft = TemporaryFile(self._home / name, self._home, is_durable=False)
        try:
            writer = Writer(draft, self.run_id)
            yield writer
            writer.close()
            if self.keeps_first and self._is_of_this_run(name):
                return
            self._files.put([draft])
        finally:
            draft.discard()
        self.forget(name)
        self._entries[name] = writer.entry
        self.leave_receipts([name])

    def add_file(self, name: str, source: Path | str) -> None:
        """Store a copy of a local file, as it is and with no entry."""
        if self._is_remote:
            remote.upload(Path(source), self.location_of(name))
            return
        make_folder(self._home)
        with committed(self._home / name) as draft:
            shutil.copyfile(source, draft.temporary)

    def location_of(self, name: str) -> str:
        """Return a file's path or URL."""
        return self._files.location(self._home / name)

    def shown(self, name: str) -> str:
        """Return a file's path or URL, for a message."""
        return remote.masked(self.location_of(name))

    def stamp(self, name: str) -> Stamp | None:
        """Return the version of an object that this store reads. A file on a disk has none."""
        if self._is_remote and self._stamps.get(name) is None:
            self._stamps[name] = self._files.stamp(self._home / name)
        return self._stamps.get(name)

    def leave_receipts(self, names: Iterable[str]) -> None:
        """Show on the local disk that some files, which are kept elsewhere, are finished."""
        if self.location != str(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for name in names:
                (self.folder / name).touch()

    def read(self, name: str, buckets: Container[int] = (0,)) -> Iterator[bytes]:
        """Yield the segments of some buckets, each checked against its hash."""
        try:
            segments = [each for each in self.entry(name).segments if each.bucket in buckets]
            if not segments:
                return
            with self._open(name) as file:
                for segment, data in zip(segments, _read_segments(file, segments), strict=True):
                    if xxhash.xxh3_128_hexdigest(data) != segment.digest:
                        if self._is_remote:  # `holds` would trust it again.
                            self.remove([name])
                        raise InputChanged(f"{self.shown(name)} was damaged during the run.")
                    yield decompress(data, segment.codec)
        except FileNotFoundError:
            raise InputChanged(f"{self.shown(name)} was removed during the run.") from None

    def read_range(
        self, name: str, start: int, size: int, stamp: Stamp | None = None
    ) -> Iterator[bytes]:
        """Yield some of a file's bytes as they are stored. A known stamp saves a request."""
        spans = [(start + at, min(remote.RANGE, size - at)) for at in range(0, size, remote.RANGE)]
        try:
            if self._is_remote and (version := stamp or self.stamp(name)):
                yield from (remote.read(self.location_of(name), *span, version) for span in spans)
                return
            with self._open(name) as file:
                yield from (os.pread(file.fileno(), length, at) for at, length in spans)
        except FileNotFoundError:
            raise InputChanged(f"{self.shown(name)} was removed during the run.") from None

    def frames(self, name: str, buckets: Container[int] = (0,)) -> Iterator[pl.DataFrame]:
        """Yield the segments of some buckets, as frames."""
        return map(frames.decode, self.read(name, buckets))

    def names(self, stage: str = "") -> list[str]:
        """Return the files that have a name of ours."""
        present = self._files.below(self._home, 1)
        if self.location != str(self.folder):
            present |= LocalFiles().below(self.folder, 1)
        names = {path.name for path in present}
        return sorted(name for name in names if name.startswith(stage) and OURS.fullmatch(name))

    def sizes(self) -> dict[str, int]:
        """Return the bytes that each file with a name of ours takes."""
        names = self.names()
        stamps = self._files.stamps(self._home / name for name in names)
        return dict.fromkeys(names, 0) | {path.name: each.size for path, each in stamps.items()}

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are there."""
        names = set(names)
        for name in names:
            self.forget(name)
            for folder in {self.folder, self._home}:
                (folder / name).unlink(missing_ok=True)
        if self._is_remote and names:
            self._files.remove(self._files.below(self._home, 1) & {self._home / n for n in names})

    def keep_only(self, names: Collection[str]) -> None:
        """Delete all but the files of a result, which `sweep` then spares."""
        unneeded = set(self.names()).difference(names)
        self.remove(name for name in unneeded if not name.startswith(DRAFT_PREFIX))
        make_folder(self._home)
        draft = TemporaryFile(self._home / IN_USE, self._home)
        try:
            draft.write(msgspec.json.encode(sorted(names)))
            self._files.put([draft])
        finally:
            draft.discard()

    def sweep(self, stages: Collection[str], needed: Iterable[str]) -> None:
        """Delete the files of some stages that neither this run nor the last result needs."""
        present = {name for name in self.names() if name.partition("-")[0] in stages}
        if unneeded := present.difference(needed):
            with suppress(*UNREADABLE), self._files.open(self._home / IN_USE) as file:
                unneeded.difference_update(msgspec.json.decode(file.read(), type=list[str]))
            self.remove(unneeded)

    def forget(self, name: str) -> None:
        """Look at a file anew when it is next asked for."""
        self._trusted.discard(name)
        for known in (self._entries, self._stamps, self._copies):
            known.pop(name, None)

    def _open(self, name: str) -> IO[bytes]:
        if name in self._copies:
            return open(self._copies[name], "rb")
        stamp = self.stamp(name)
        if self._is_remote and stamp is None:
            raise FileNotFoundError(name)
        return self._files.open(self._home / name, stamp)

    def _is_of_this_run(self, name: str) -> bool:
        self.forget(name)
        with suppress(*UNREADABLE):
            return self.entry(name).run_id == self.run_id
        return False

    def _has_checksum(self, name: str) -> bool:
        """Read a file through. An object is stored whole or not at all, so `read` checks enough."""
        if self._is_remote:
            return True
        checksum = xxhash.xxh3_128(name.encode())
        with self._open(name) as file:
            left = os.fstat(file.fileno()).st_size - CHECKSUM_SIZE
            while chunk := file.read(min(left, 1 << 20)):
                checksum.update(chunk)
                left -= len(chunk)
            return file.read() == checksum.digest()


def note_location(folder: Path, location: str) -> None:
    """Say in a `_work/` where its files are, unless they are there or the URL holds a secret."""
    if location and remote.masked(location) == location:
        (folder / LOCATION).write_text(json.dumps([os.path.realpath(folder), location]))
    else:
        (folder / LOCATION).unlink(missing_ok=True)


def noted_location(folder: Path) -> str:
    """Return what `note_location` was given. A copy of the folder does not own those files."""
    with suppress(OSError, ValueError, TypeError):
        owner, location = json.loads((folder / LOCATION).read_bytes())
        if owner == os.path.realpath(folder):
            return str(location)
    return ""


def _read_segments(file: IO[bytes], segments: list[Segment]) -> Iterator[bytes]:
    """Yield each segment's bytes. Behind a URL, those that adjoin share a request."""
    for run in _adjoining(segments, remote.RANGE):
        start = run[0].offset
        size = sum(segment.stored_size for segment in run)
        if isinstance(file, downloads.RemoteFile):
            data = b"".join(part for _, part in file.read_ranges([(start, size)]))
            source: IO[bytes] = io.BytesIO(data)
        else:
            file.seek(start)
            source = file
        yield from (source.read(segment.stored_size) for segment in run)


def _adjoining(segments: list[Segment], limit: int) -> Iterator[list[Segment]]:
    """Group segments that follow one another, up to about `limit` bytes."""
    run: list[Segment] = []
    for segment in segments:
        if run and (
            segment.offset != run[-1].offset + run[-1].stored_size
            or segment.offset - run[0].offset >= limit
        ):
            yield run
            run = []
        run.append(segment)
    if run:
        yield run
