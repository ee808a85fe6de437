"""Shuffle: an index of one partition's pairs, which Reduce reads from the maps' own files.

A partition is a range of hash buckets. The index cuts it into steps of a few buckets, whose keys
fit the processor's cache and whose memory the next step uses again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.kernels.base import BUCKETS, Kernel
from luigi_mapreduce.kernels.core.contract import SLOTS
from luigi_mapreduce.stages.map import SCHEMAS
from luigi_mapreduce.stages.task import Advance

TWO_PARTITIONS_FROM = 2 * MB
"""Map output that is worth a second partition's two tasks."""
PARTITION_SHARE_OF_SORT = 0.42
STEP_SIZE = 4 * MB
SAMPLED_BUCKETS = 4


class Step(NamedTuple):
    """The buckets from `start` up to `stop`, and their bytes in all the maps."""

    start: int
    stop: int
    size: int


def check_partitions(kernel: Kernel, partitions: int | None) -> None:
    """Raise RunError if more partitions are asked for than there can be buckets."""
    if kernel.group_by and (partitions or kernel.default_partitions or 1) > SLOTS:
        raise RunError(f"A local run has at most {SLOTS} partitions. Give --partitions {SLOTS}.")


def count_buckets(kernel: Kernel, input_size: int, partitions: int | None) -> int:
    """Return how many buckets the maps make. It has few steps, since a change maps all anew.

    There is one for each partition at least. Where pairs are neither combined nor sorted, a bucket
    should also fit in memory.
    """
    needed = partitions or kernel.default_partitions or 1
    if kernel.groups_by_hash and not kernel.has_combiner:
        needed = max(needed, input_size // kernel.budget.groups)
    buckets = BUCKETS
    while buckets < min(needed, SLOTS):
        buckets *= 4
    return buckets


def partitions(kernel: Kernel, size: int, wanted: int | None, buckets: int) -> list[range]:
    """Return the buckets of each partition, for map output of `size` bytes.

    A reducer can tell how the keys are divided, so the default never depends on the machine. It
    doubles with each eightfold of the size, and grows to where a sort needs no spill.
    """
    count = 1
    while size >= TWO_PARTITIONS_FROM * count**3:
        count *= 2
    if not kernel.groups_by_hash:
        while size > count * kernel.budget.sort * PARTITION_SHARE_OF_SORT:
            count *= 2
    count = min(buckets, wanted or kernel.default_partitions or count) if kernel.group_by else 1
    return [range(buckets * at // count, buckets * (at + 1) // count) for at in range(count)]


def target(kernel: Kernel, store: Store, maps: list[str], buckets: range, fingerprint: str) -> str:
    """Return a name made of the partition's content, which outlives a change to other keys."""
    segments = [each for name in maps for each in store.entry(name).segments]
    content = [(each.bucket, each.digest) for each in segments if each.bucket in buckets]
    schemas = list(dict.fromkeys(each.digest for each in segments if each.bucket == SCHEMAS))
    place = (buckets.start, buckets.stop)
    return "shuffle-" + digest(fingerprint, kernel.budget.memory, place, content, schemas)


def shuffle(store: Store, maps: list[str], buckets: range, writer: Writer) -> None:
    """Store a partition's index. It names no map, as other maps may come to hold the same pairs."""
    sizes = Counter[int]()
    for name in maps:
        for segment in store.entry(name).segments:
            sizes[segment.bucket] += segment.size
    steps = [Step(buckets.start, buckets.start, 0)]
    for bucket in buckets:
        last = steps[-1]
        if last.size and sizes[bucket] and last.size + sizes[bucket] > STEP_SIZE:
            steps.append(Step(bucket, bucket + 1, sizes[bucket]))
        else:
            steps[-1] = Step(last.start, bucket + 1, last.size + sizes[bucket])
    writer.add(msgspec.msgpack.encode(steps))


class Partition:
    """Reads a partition's pairs from the maps' files, by Shuffle's index."""

    def __init__(self, kernel: Kernel, store: Store, maps: list[str], index: str) -> None:
        self._kernel, self._store, self._maps = kernel, store, maps
        self._steps = msgspec.msgpack.decode(b"".join(store.read(index)), type=list[Step])
        self._types = list(map(frames.decode, schemas_of(store, maps)))

    def steps(self, advance: Advance) -> Iterator[Iterator[pl.DataFrame]]:
        """Yield each step's pairs: an empty frame of each schema, then the maps' in input order."""
        done, total = 0, sum(step.size for step in self._steps)
        for step in self._steps:
            yield chain(self._types, self._pairs(range(step.start, step.stop)))
            done += step.size
            advance(done / max(1, total))

    def sample_of_all(self) -> Iterator[pl.DataFrame]:
        """Yield a frame from each of a few buckets, whichever partition they are in."""
        yield from self._types
        holders: dict[int, str] = {}
        for name in self._maps:
            for segment in self._store.entry(name).segments:
                if segment.bucket >= 0:
                    holders.setdefault(segment.bucket, name)
        for bucket, name in islice(holders.items(), SAMPLED_BUCKETS):
            yield next(self._store.frames(name, [bucket]))

    def _pairs(self, buckets: range) -> Iterator[pl.DataFrame]:
        for name in self._maps:
            yield from pairs_of(self._kernel, self._store, name, buckets)


def schemas_of(store: Store, maps: list[str]) -> list[bytes]:
    """Return an empty, encoded frame for each schema that some maps' pairs have."""
    holders: dict[str, str] = {}
    for name in maps:
        for segment in store.entry(name).segments:
            if segment.bucket == SCHEMAS:
                holders.setdefault(segment.digest, name)
    stored = (store.read(name, [SCHEMAS]) for name in dict.fromkeys(holders.values()))
    return list(dict.fromkeys(chain.from_iterable(stored)))


def pairs_of(kernel: Kernel, store: Store, name: str, buckets: range) -> Iterator[pl.DataFrame]:
    """Yield a map's pairs in some buckets. A frame job's small frames are joined."""
    segments = [each for each in store.entry(name).segments if each.bucket in buckets]
    if not segments:
        return iter(())
    are_apart = len({each.bucket for each in segments}) == len(segments)
    is_small = sum(each.size for each in segments) < kernel.budget.block
    if kernel.is_vectorised and are_apart and is_small and len(segments) > 1:
        return frames.decode_together(store.read(name, buckets))
    return store.frames(name, buckets)


def in_order(
    kernel: Kernel, pairs: Iterable[pl.DataFrame], counters: Counters
) -> Iterable[pl.DataFrame]:
    """Return the pairs as the kernel's `reduce` needs them, given all that the maps handed on."""
    grouped = kernel.group_by_key(pairs)
    if kernel.groups_by_hash:
        return grouped
    return sorting.sort(filter(len, grouped), kernel.shuffle_order, kernel.budget, counters)
