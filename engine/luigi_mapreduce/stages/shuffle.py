"""Shuffle: one partition, gathered from every map output and sorted, so that it can be read group by group."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl

from luigi_mapreduce import frames, sorting
from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import BUCKETS, Kernel
from luigi_mapreduce.stages.map import SCHEMAS

# Map output for which a partition is worth its own two tasks, and for which it sorts without a spill.
SMALLEST_PARTITION = 1 * MB
PARTITION_SHARE_OF_SORT = 0.6
COMBINED_AT_ONCE = 4 * MB


def partitions(kernel: Kernel, size: int, wanted: int | None, cores: int) -> list[range]:
    """The buckets of each partition, for map output of `size` bytes."""
    needed = size / (kernel.budget.sort * PARTITION_SHARE_OF_SORT)
    suited = 1
    while suited < max(needed, min(cores, size // SMALLEST_PARTITION)):
        suited *= 2
    count = min(BUCKETS, wanted or kernel.default_partitions or suited) if kernel.group_by else 1
    return [
        range(BUCKETS * index // count, BUCKETS * (index + 1) // count) for index in range(count)
    ]


def target(kernel: Kernel, store: Store, maps: list[str], buckets: range, fingerprint: str) -> str:
    """Named by the content that it gathers, so it outlives a change to a split that left its keys alone."""
    segments = [each for name in maps for each in store.entry(name).segments]
    content = [each.digest for each in segments if each.bucket in buckets]
    schemas = list(dict.fromkeys(each.digest for each in segments if each.bucket == SCHEMAS))
    return "shuffle-" + digest(
        fingerprint, kernel.budget.memory, buckets.start, buckets.stop, content, schemas
    )


def shuffle(
    kernel: Kernel,
    store: Store,
    maps: list[str],
    buckets: range,
    writer: Writer,
    advance: Callable[[float], None],
) -> None:
    """Gather some buckets from every map, and store them in order.

    They are combined a few buckets at a time, whose keys fit the cache and whose memory the next few use again.
    """
    size = sum(
        each.size for name in maps for each in store.entry(name).segments if each.bucket in buckets
    )
    step = max(1, len(buckets) * COMBINED_AT_ONCE // max(1, size))

    def gathered() -> Iterator[pl.DataFrame]:
        yield from map(
            frames.decode,
            dict.fromkeys(data for name in maps for data in store.read(name, [SCHEMAS])),
        )
        for at in range(0, len(buckets), step):
            pairs = chain.from_iterable(
                pairs_of(kernel, store, name, buckets[at : at + step]) for name in maps
            )
            yield from kernel.combine_stream(pairs) if len(maps) > 1 else pairs
            advance(min(1, (at + step) / len(buckets)) / 2)

    writer.add_frames(_sorted(kernel, gathered(), writer.counters))


def pairs_of(kernel: Kernel, store: Store, name: str, buckets: range) -> Iterator[pl.DataFrame]:
    """A map's pairs in some buckets. Small frames are joined where no two can hold the same key."""
    segments = [each for each in store.entry(name).segments if each.bucket in buckets]
    are_apart = len({each.bucket for each in segments}) == len(segments)
    if (
        kernel.is_vectorised
        and are_apart
        and sum(each.size for each in segments) < kernel.budget.block
    ):
        return frames.decode_together(store.read(name, buckets))
    return store.frames(name, buckets)


def in_order(
    kernel: Kernel, pairs: Iterable[pl.DataFrame], counters: Counters
) -> Iterator[pl.DataFrame]:
    """A partition's pairs as the reducer needs them, from all that the maps handed on for it."""
    return _sorted(kernel, kernel.combine_stream(pairs), counters)


def _sorted(
    kernel: Kernel, pairs: Iterable[pl.DataFrame], counters: Counters
) -> Iterator[pl.DataFrame]:
    """Empty frames among the pairs give the types that all are cast to."""
    schemas: list[pl.DataFrame] = []

    def with_rows() -> Iterator[pl.DataFrame]:
        for frame in kernel.group_by_key(pairs):
            if frame.height:
                yield frame
            elif kernel.types_vary:
                schemas[:] = [frames.joined([*schemas, frame])]

    is_empty = True
    for frame in sorting.sort(with_rows(), kernel.shuffle_order, kernel.budget, counters):
        yield frames.joined([*schemas, frame])
        is_empty = False
    yield from schemas if is_empty else ()
