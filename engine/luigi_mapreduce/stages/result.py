"""A job's result, read from the reducers' partitions in the way that each use of it needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import IO

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.write.result_types import Columns, ResultTable, Rows, result_table
from luigi_mapreduce.formats.write.rows import TEXT, for_next_job, text_of
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.storage.remote import in_parallel

BATCH_SIZE = 2 * MB
BATCHES_AT_ONCE = 3


class ResultRows:
    """The rows of some sorted partitions. Each method may be called any number of times."""

    def __init__(self, kernel: Kernel, partitions: Sequence[Rows]) -> None:
        self._kernel, self._partitions = kernel, partitions
        firsts = (next(partition(), None) for partition in partitions)
        empty = [rows.clear() for rows in firsts if rows is not None]
        # Even a result with no rows has its columns.
        self._types = [frames.joined(empty)] if empty and kernel.types_vary else empty[:1]
        self._finished: Iterable[pl.DataFrame] | None = None

    def as_reduced(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of one partition after another, as they were before `finish`."""
        yield from self._types
        for partition in self._partitions:
            yield from self._of(partition)

    def in_order(self, threads: int = 1) -> Iterator[pl.DataFrame]:
        """Return the rows that are written. A job's own `finish` runs only once.

        Ask for no `threads` within a Polars query, which may hold the pool that they would need.
        """
        if not self._kernel.has_finish:
            return self._kernel.finish(partial(self._merged, threads))
        if self._finished is None:
            self._finished = frames.kept(self._kernel.finish(self._merged), self._kernel.budget)
        return iter(self._finished)

    def table(self, columns: Columns) -> ResultTable:
        """Return the rows that are written, with one schema. Finding that takes no merge."""
        if self._kernel.has_finish:
            return result_table(self.in_order, columns)
        return result_table(self.in_order, columns, lambda: self._kernel.finish(self.as_reduced))

    def _merged(self, threads: int = 1) -> Iterator[pl.DataFrame]:
        yield from self._types
        runs = self._spilled_runs or list(map(self._of, self._partitions))
        # Each thread holds up to two frames of every run, which many runs leave no room for.
        threads = threads if 1 < len(runs) <= sorting.FAN_IN // threads else 1
        yield from sorting.merge(runs, self._kernel.result_order, self._kernel.budget, threads)

    @cached_property
    def _spilled_runs(self) -> Sequence[Iterable[pl.DataFrame]]:
        """Merge very many partitions in groups first, since each holds a file and some frames."""
        order, budget = self._kernel.result_order, self._kernel.budget
        if not order or len(self._partitions) <= sorting.FAN_IN:
            return []
        spilled = []
        for at in range(0, len(self._partitions), sorting.FAN_IN):
            runs = list(map(self._of, self._partitions[at : at + sorting.FAN_IN]))
            spilled.append(frames.Spill(sorting.merge(runs, order, budget), budget.spill_folder))
        return spilled

    def _of(self, partition: Rows) -> Iterator[pl.DataFrame]:
        """Yield a partition's rows, in the types that they share with the other partitions."""
        for rows in partition():
            is_other = self._kernel.types_vary and rows.schema != self._types[0].schema
            yield frames.joined([*self._types, rows]) if is_other else rows


def write_lines(
    parts: Iterable[pl.DataFrame],
    text: IO[bytes] | None,
    typed: IO[bytes] | None,
    count_rows: Callable[[int], object] = lambda _: None,
) -> int:
    """Write rows as text, and with their types for a later job, in one pass.

    Either file may be left out. Returns the bytes of the text.
    """

    no_rows: list[pl.DataFrame] = []

    def with_rows() -> Iterator[pl.DataFrame]:
        for rows in parts:
            if rows.is_empty():
                no_rows[:] = [rows]
            else:
                yield rows

    def encoded(batch: list[pl.DataFrame]) -> tuple[int, bytes, list[bytes]]:
        rows = pl.concat(batch)
        lines = text_of(rows) if text else b""
        typed_lines = [frames.to_line(for_next_job(each)) for each in batch if typed]
        return rows.height, lines, typed_lines

    alike = (run for _, run in groupby(with_rows(), attrgetter("schema")))
    batches = (batch for run in alike for batch in frames.batched(run, BATCH_SIZE))
    size = 0
    has_rows = False
    # Merge is one task, so only threads keep the other cores at work.
    for count, lines, typed_lines in in_parallel(encoded, batches, BATCHES_AT_ONCE):
        has_rows = True
        if text:
            text.write(lines)
            size += len(lines)
        if typed:
            typed.writelines(typed_lines)
        count_rows(count)
    # A join needs the columns of a frame job's result, even if it has no rows.
    if typed and not has_rows and no_rows and TEXT not in no_rows[0].columns:
        typed.write(frames.to_line(no_rows[0]))
    return size
