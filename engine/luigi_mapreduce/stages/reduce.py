"""Reduce: a partition's result rows, sorted by key."""

from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import MAP_OUTPUT, REDUCE_GROUPS, REDUCE_OUTPUT, summed
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.kernels.base import Kernel, ReduceContext
from luigi_mapreduce.stages.parts import PartOptions, store_with_rows
from luigi_mapreduce.stages.shuffle import Partition, in_order
from luigi_mapreduce.stages.task import Advance


def target(shuffled: str, fingerprint: str, part_options: PartOptions | None) -> str:
    """Return the target's name, a hash of the partition and of the code that reduces it."""
    return "reduce-" + digest(fingerprint, shuffled, repr(part_options))


def reduce(
    kernel: Kernel,
    store: Store,
    maps: list[str],
    index: str,
    part_options: PartOptions | None,
    writer: Writer,
    advance: Advance,
) -> None:
    """Reduce one partition into its target, with the result's files if there are options."""
    if not kernel.has_reducer:  # The rows stay in the maps' files.
        mapped = summed(store.entry(name).counters for name in maps)
        writer.counters[REDUCE_OUTPUT] = mapped[MAP_OUTPUT]
        return
    partition = Partition(kernel, store, maps, index)
    load = ReduceContext(writer.counters)
    steps: Iterable[Iterable[pl.DataFrame]] = partition.steps(advance)
    if not kernel.groups_by_hash:
        steps = [chain.from_iterable(steps)]
    reduced = (kernel.reduce(in_order(kernel, pairs, load.counters), load) for pairs in steps)
    rows = _in_result_order(kernel, chain.from_iterable(reduced), load)
    if part_options:
        store_with_rows(rows, part_options, kernel.budget, writer)
    else:
        writer.add_frames(rows)
    if load.counters[REDUCE_GROUPS]:
        kernel.check_reducer(partition.sample_of_all())
    writer.entry.hot_keys = load.hot_keys


def result_rows(
    kernel: Kernel, pairs: Iterable[pl.DataFrame], load: ReduceContext
) -> Iterator[pl.DataFrame]:
    """Yield a partition's rows in order, given its pairs as `in_order` yields them."""
    return _in_result_order(kernel, kernel.reduce(pairs, load), load)


def _in_result_order(
    kernel: Kernel, reduced: Iterable[pl.DataFrame], load: ReduceContext
) -> Iterator[pl.DataFrame]:
    empty: list[pl.DataFrame] = []

    def counted() -> Iterator[pl.DataFrame]:
        for rows in reduced:
            empty[:] = [rows.clear()]
            load.counters[REDUCE_OUTPUT] += rows.height
            yield rows

    order = () if kernel.reduces_in_order else kernel.result_order
    yield from sorting.sort(counted(), order, kernel.budget, load.counters)
    if not load.counters[REDUCE_OUTPUT]:  # Even a result with no rows has its columns.
        yield from empty
