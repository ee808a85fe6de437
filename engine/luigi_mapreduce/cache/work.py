"""`_work/`: stage targets, each named by a hash of what made it. If a whole file is there, it is right.

A file is a row of segments, then its `Entry` as JSON, the entry's length, and a checksum of its name and all that.
"""

import operator
import os
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import polars as pl
import xxhash

from luigi_mapreduce import frames
from luigi_mapreduce.cache.compression import Codec, compress, decompress
from luigi_mapreduce.counters import Counters, Grouped, grouped
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.storage.commit import TemporaryFile, committed

OURS = re.compile(r"(text|split|map|shuffle|reduce|hadoop|draft)-[0-9a-f]{32}")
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
        """How the segments that are added from now on are compressed."""
        self._draft = draft
        self._checksum = xxhash.xxh3_128(draft.path.name.encode())
        self._offset = 0

    def add(self, data: bytes, bucket: int = 0) -> None:
        """Append one segment."""
        stored = compress(data, self.codec)
        digest = xxhash.xxh3_128_hexdigest(stored)
        segment = Segment(bucket, self._offset, len(data), digest, len(stored), self.codec)
        self.entry.segments.append(segment)
        self._write(stored)

    def add_frames(self, parts: Iterable[pl.DataFrame]) -> None:
        """Append a segment for each frame."""
        for frame in parts:
            self.add(frames.encode(frame))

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
    """One run's view of the work folder."""

    def __init__(
        self,
        folder: Path,
        run_id: str,
        reuse: bool = True,
        is_unchanged: Callable[[dict[str, str]], bool] = operator.not_,
    ) -> None:
        self.folder, self.run_id, self.reuse = folder, run_id, reuse
        self.is_unchanged = is_unchanged
        """Whether all that a task read is still as it found it."""
        self._trusted: set[str] = set()
        self._entries: dict[str, Entry] = {}
        self._unchanged: list[dict[str, str]] = []

    def holds(self, name: str) -> bool:
        """Whether the file is there, whole and current. An earlier run's is read through, once, to be sure."""
        if name not in self._trusted:
            with suppress(*UNREADABLE):
                is_new = self.entry(name).run_id == self.run_id
                if is_new or (self.reuse and not self.is_outdated(name) and self._is_whole(name)):
                    self._trusted.add(name)
        if name not in self._trusted:
            self._entries.pop(name, None)
        return name in self._trusted

    def is_outdated(self, name: str) -> bool:
        """Whether an earlier run made the file, and something that its task read has changed since."""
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
            with open(self.folder / name, "rb") as file:
                end = file.seek(-LENGTH_SIZE - CHECKSUM_SIZE, os.SEEK_END)
                length = min(end, int.from_bytes(file.read(LENGTH_SIZE)))
                file.seek(end - length)
                self._entries[name] = msgspec.json.decode(file.read(length), type=Entry)
        return self._entries[name]

    @contextmanager
    def writing(self, name: str) -> Iterator[Writer]:
        """Write a file whole or not at all."""
        with committed(self.folder / name) as draft:
            writer = Writer(draft, self.run_id)
            yield writer
            writer.close()
        self._entries.pop(name, None)

    def read(self, name: str, buckets: Container[int] = (0,)) -> Iterator[bytes]:
        """The segments of some buckets, each checked against its hash."""
        with open(self.folder / name, "rb") as file:
            for segment in self.entry(name).segments:
                if segment.bucket in buckets:
                    file.seek(segment.offset)
                    stored = file.read(segment.stored_size)
                    if xxhash.xxh3_128_hexdigest(stored) != segment.digest:
                        raise InputChanged(f"{self.folder / name} was damaged during the run.")
                    yield decompress(stored, segment.codec)

    def frames(self, name: str, buckets: Container[int] = (0,)) -> Iterator[pl.DataFrame]:
        """The segments of some buckets, as frames."""
        return map(frames.decode, self.read(name, buckets))

    def names(self, stage: str = "") -> list[str]:
        """The files here that have a name of ours."""
        present = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(name for name in present if name.startswith(stage) and OURS.fullmatch(name))

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are there."""
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def _is_whole(self, name: str) -> bool:
        checksum = xxhash.xxh3_128(name.encode())
        with open(self.folder / name, "rb") as file:
            left = os.fstat(file.fileno()).st_size - CHECKSUM_SIZE
            while chunk := file.read(min(left, 1 << 20)):
                checksum.update(chunk)
                left -= len(chunk)
            return file.read() == checksum.digest()
