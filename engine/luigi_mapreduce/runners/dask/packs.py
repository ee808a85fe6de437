"""The middle round, which keeps the shuffle's requests from growing as maps times partitions.

A pack holds the outputs of many maps, laid out by partition: an index, and then the segments as
the maps stored them. A partition is so fetched with one request to each pack. A pack ends at about
one map, or a few megabytes, for each partition, so all those requests together are about as many
as the maps, or as the input's ranges.

Nothing is decoded or reordered. A reducer sees the same maps as in a local run, and each of them
shows only its partition.
"""

import os
import tempfile
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from luigi_mapreduce.budget import KB
from luigi_mapreduce.cache.work import CHECKSUM_SIZE, Entry, Segment, Store, Writer
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.runners.dask.wire import Summary, version_of
from luigi_mapreduce.stages.map import SCHEMAS
from luigi_mapreduce.stages.shuffle import SAMPLED_BUCKETS
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.stamps import Stamp

WORTH_PACKING = 4
"""Maps are packed once reading them directly would take this many reads for each task."""
MEMORY_FOR_SEGMENT = 2 * KB

Index = list[tuple[int, str, list[Segment]]]
"""Each map that has some of a partition: its position in the pack, its name and its segments."""


class MapFile(NamedTuple):
    """A map's output, as the client has accepted it."""

    name: str
    version: str
    stored_size: int

    @classmethod
    def of(cls, summary: Summary) -> "MapFile":
        """Return the file that was summarised."""
        return cls(summary.name, summary.version, summary.stored_size)

    def entry(self, store: Store) -> Entry:
        """Return the file's entry. A task that was given up for dead may have replaced it."""
        try:
            entry = store.entry(self.name)
        except FileNotFoundError:
            raise InputChanged(f"{store.shown(self.name)} was removed during the run.") from None
        if version_of(entry) != self.version:
            raise InputChanged(f"{store.shown(self.name)} was replaced during the run.")
        return entry


class Slice(NamedTuple):
    """Where one partition lies in a pack."""

    pack: str
    stamp: Stamp | None
    first_map: int
    index_start: int
    data_start: int
    end: int

    @classmethod
    def of(cls, pack: Summary, first_map: int, partition: int) -> "Slice":
        """Return a partition's slice of the pack whose first map has this number."""
        offsets = array("q", pack.offsets[16 * partition : 16 * partition + 24])
        return cls(pack.name, pack.stamp, first_map, *offsets)


class Sources(NamedTuple):
    """Where a partition's pairs are: in some maps' own files, by their numbers, and in packs."""

    maps: Mapping[int, MapFile]
    slices: Sequence[Slice]


def groups(maps: Sequence[Summary], partitions: int, memory: int) -> Iterator[range]:
    """Yield the maps of each pack. There are none if the maps or the partitions are few.

    A pack ends at a content-defined boundary, so a new map disturbs few others.
    """
    if len(maps) * partitions <= WORTH_PACKING * (len(maps) + partitions):
        return
    first = size = segments = 0
    for end, each in enumerate(maps, 1):
        size += each.stored_size
        segments += each.segments
        count = end - first
        is_boundary = count >= partitions and int(each.version, 16) % partitions == 0
        is_full = size >= partitions * remote.RANGE or segments * MEMORY_FOR_SEGMENT >= memory
        if is_boundary or is_full or count == 4 * partitions or end == len(maps):
            yield range(first, end)
            first, size, segments = end, 0, 0


def read_by_all(maps: Sequence[Summary]) -> dict[int, MapFile]:
    """Return the few maps that every reducer reads directly, for their schemas or as a sample."""
    schemas: set[str] = set()
    buckets: set[int] = set()
    needed = {}
    for number, each in enumerate(maps):
        own = {segment.digest for segment in each.entry.segments if segment.bucket == SCHEMAS}
        is_sampled = len(buckets) < SAMPLED_BUCKETS and not buckets.issuperset(each.first_buckets)
        if is_sampled or not own <= schemas:
            needed[number] = MapFile.of(each)
            schemas |= own
            buckets.update(each.first_buckets)
    return needed


def target(maps: Sequence[MapFile], partitions: Sequence[range]) -> str:
    """Return a pack's name."""
    return "pack-" + digest(maps, [each.stop for each in partitions])


def pack(maps: Sequence[MapFile], partitions: Sequence[range], store: Store) -> Summary:
    """Copy some maps to this machine's disk, and store them as one pack."""
    name = target(maps, partitions)
    partition_of = [number for number, buckets in enumerate(partitions) for _ in buckets]
    starts = list(accumulate((each.stored_size for each in maps), initial=0))
    shares: list[dict[int, list[Segment]]] = [{} for _ in partitions]
    with tempfile.TemporaryFile(dir=store.folder) as scratch, store.writing(name) as writer:

        def download(position: int) -> list[Segment]:
            file = maps[position]
            segments = file.entry(store).segments
            _copy(store.read_range(file.name, 0, file.stored_size), scratch, starts[position])
            return segments

        for position, segments in enumerate(remote.in_parallel(download, range(len(maps)))):
            for segment in segments:
                if segment.bucket >= 0:
                    copy = replace(segment, offset=starts[position] + segment.offset)
                    _check(store, maps[position].name, scratch, copy)
                    shares[partition_of[segment.bucket]].setdefault(position, []).append(copy)
        for number, share in enumerate(shares):
            index = [(position, maps[position].name, each) for position, each in share.items()]
            _write_slice(index, scratch, writer, 2 * number)
    return Summary.of(store, name)


def gather(store: Store, sources: Sources, scratch: IO[bytes] | None) -> list[str]:
    """Return a partition's maps in order, and let `store` show their part in it.

    The packs' pairs are copied to `scratch`. Without one only the indexes are fetched.
    """
    list(remote.in_parallel(lambda file: file.entry(store), set(sources.maps.values())))
    names = {number: file.name for number, file in sources.maps.items()}
    direct = set(names.values())
    sizes = (each.end - each.index_start for each in sources.slices)
    places = list(zip(sources.slices, accumulate(sizes, initial=0), strict=False))
    indexes = remote.in_parallel(lambda place: _fetch(store, *place, scratch), places)
    for each, index in zip(sources.slices, indexes, strict=True):
        for position, name, segments in index:
            names[each.first_map + position] = name
            if name not in direct:
                store.assume(name, Entry("", 0, segments=segments), scratch.name if scratch else "")
    return [names[number] for number in sorted(names)]


def _write_slice(index: Index, scratch: IO[bytes], writer: Writer, bucket: int) -> None:
    """Add an index as one bucket, and its segments as the next. Offsets count from their start."""
    data = [segment for _, _, segments in index for segment in segments]
    offsets = accumulate((each.stored_size for each in data), initial=0)
    moved = [
        (position, name, [replace(each, offset=next(offsets)) for each in segments])
        for position, name, segments in index
    ]
    encoded = msgspec.msgpack.encode(moved)
    writer.add(xxhash.xxh3_128_digest(encoded) + encoded, bucket)
    held = bytearray()
    for segment in data:
        held += _bytes_of(scratch, segment)
        if len(held) >= remote.RANGE:
            writer.add(bytes(held), bucket + 1)
            held.clear()
    writer.add(bytes(held), bucket + 1)


def _fetch(store: Store, place: Slice, at: int, scratch: IO[bytes] | None) -> Index:
    """Return a slice's index, with offsets into `scratch`, to which it is copied from `at` on."""
    index_size = place.data_start - place.index_start
    size = place.end - place.index_start if scratch else index_size
    parts = store.read_range(place.pack, place.index_start, size, place.stamp)
    if scratch:
        _copy(parts, scratch, at)
    stored = os.pread(scratch.fileno(), index_size, at) if scratch else b"".join(parts)
    checksum, encoded = stored[:CHECKSUM_SIZE], stored[CHECKSUM_SIZE:]
    if xxhash.xxh3_128_digest(encoded) != checksum:
        raise _damaged(store, place.pack)
    index = msgspec.msgpack.decode(encoded, type=Index)
    for _, _, segments in index if scratch else ():
        segments[:] = [replace(each, offset=at + index_size + each.offset) for each in segments]
        for segment in segments:
            _check(store, place.pack, scratch, segment)  # type: ignore[arg-type]
    return index


def _copy(parts: Iterator[bytes], scratch: IO[bytes], at: int) -> None:
    for part in parts:
        while part:
            written = os.pwrite(scratch.fileno(), part, at)
            part, at = part[written:], at + written


def _bytes_of(scratch: IO[bytes], segment: Segment) -> bytes:
    return os.pread(scratch.fileno(), segment.stored_size, segment.offset)


def _check(store: Store, name: str, scratch: IO[bytes], segment: Segment) -> None:
    if xxhash.xxh3_128_hexdigest(_bytes_of(scratch, segment)) != segment.digest:
        raise _damaged(store, name)


def _damaged(store: Store, name: str) -> InputChanged:
    """Delete a damaged file, so that the next attempt makes it anew."""
    store.remove([name])
    return InputChanged(f"{store.shown(name)} was damaged during the run.")
