"""Reduce: a partition's result rows, sorted by key."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from luigi_mapreduce import sorting
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import REDUCE_OUTPUT
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import Kernel, ReduceContext


def target(shuffled: str, fingerprint: str) -> str:
    """Named by the partition and the code that reduces it."""
    return "reduce-" + digest(fingerprint, shuffled)


def reduce(
    kernel: Kernel, store: Store, shuffled: str, writer: Writer, advance: Callable[[float], None]
) -> None:
    """Reduce one shuffled partition into its target."""

    def pairs() -> Iterator[pl.DataFrame]:
        total = len(store.entry(shuffled).segments)
        for index, frame in enumerate(store.frames(shuffled)):
            yield frame
            advance(index / total)

    load = ReduceContext(writer.counters)
    writer.add_frames(result_rows(kernel, pairs(), load))
    writer.entry.hot_keys = load.hot_keys


def result_rows(
    kernel: Kernel, pairs: Iterable[pl.DataFrame], load: ReduceContext
) -> Iterator[pl.DataFrame]:
    """From a partition's pairs in order to its rows in order, here or on a Hadoop node."""
    empty: list[pl.DataFrame] = []

    def reduced() -> Iterator[pl.DataFrame]:
        for rows in kernel.reduce(pairs, load):
            empty[:] = [rows.clear()]
            load.counters[REDUCE_OUTPUT] += rows.height
            yield rows

    yield from sorting.sort(
        reduced(),
        () if kernel.reduces_in_order else kernel.result_order,
        kernel.budget,
        load.counters,
    )
    # Even a result with no rows has its columns.
    yield from empty if not load.counters[REDUCE_OUTPUT] else ()
