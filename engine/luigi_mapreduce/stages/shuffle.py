"""Shuffle: one partition, gathered from every map output and sorted, so that it can be read group by group."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from luigi_mapreduce import sorting
from luigi_mapreduce.budget import MB
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages.map import BUCKETS
from luigi_mapreduce.store.work import Store, Writer

# Map output for which a partition is worth its own two tasks, and for which it sorts without a spill.
SMALLEST_PARTITION = 1 * MB
PARTITION_SHARE_OF_SORT = 0.6


def partitions(kernel: Kernel, size: int, wanted: int | None, cores: int) -> list[range]:
    """The buckets of each partition, for map output of `size` bytes."""
    needed = size / (kernel.budget.sort * PARTITION_SHARE_OF_SORT)
    suited = 1
    while suited < max(needed, min(cores, size // SMALLEST_PARTITION)):
        suited *= 2
    count = min(BUCKETS, wanted or kernel.default_partitions or suited)
    return [range(BUCKETS * index // count, BUCKETS * (index + 1) // count) for index in range(count)]


def target(kernel: Kernel, store: Store, maps: list[str], buckets: range, fingerprint: str) -> str:
    """Named by the content that it gathers, so it outlives a change to a split that left its keys alone."""
    content = [each.digest for name in maps for each in store.entry(name).segments if each.bucket in buckets]
    return "shuffle-" + digest(fingerprint, kernel.budget.memory, buckets.start, buckets.stop, content)


def shuffle(
    kernel: Kernel, store: Store, maps: list[str], buckets: range, writer: Writer, advance: Callable[[float], None]
) -> None:
    """Gather some buckets from every map, and store them in order."""

    def gathered() -> Iterator[pl.DataFrame]:
        for index, name in enumerate(maps):
            yield from store.frames(name, buckets)
            advance((index + 1) / len(maps) / 2)

    writer.add_frames(in_order(kernel, gathered(), writer.counters))


def in_order(kernel: Kernel, pairs: Iterable[pl.DataFrame], counters: Counters) -> Iterator[pl.DataFrame]:
    return sorting.sort(pairs, kernel.shuffle_order, kernel.budget, counters, kernel.shrink)
