"""Reduce: a partition's result rows, sorted by key."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from luigi_mapreduce import sorting
from luigi_mapreduce.counters import REDUCE_OUTPUT
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import Kernel, Load
from luigi_mapreduce.run import Run


def target(run: Run, shuffled: str) -> str:
    return "reduce-" + digest(run.fingerprints.reduce, shuffled)


def reduce(run: Run, shuffled: str, target: str, advance: Callable[[float], None]) -> None:
    def pairs() -> Iterator[pl.DataFrame]:
        total = len(run.store.entry(shuffled).segments)
        for index, frame in enumerate(run.store.frames(shuffled)):
            yield frame
            advance(index / total)

    with run.store.writing(target) as writer:
        load = Load(writer.counters)
        writer.add_frames(result_rows(run.kernel, pairs(), load))
        writer.entry.heavy_keys = load.heavy_keys
        run.check_side_files()


def result_rows(kernel: Kernel, pairs: Iterable[pl.DataFrame], load: Load) -> Iterator[pl.DataFrame]:
    empty: list[pl.DataFrame] = []

    def reduced() -> Iterator[pl.DataFrame]:
        for rows in kernel.reduce(pairs, load):
            empty[:] = [rows.clear()]
            load.counters[REDUCE_OUTPUT] += rows.height
            yield rows

    yield from sorting.sort(reduced(), kernel.result_order, kernel.budget, load.counters)
    # Even a result with no rows has its columns.
    yield from empty if not load.counters[REDUCE_OUTPUT] else ()
