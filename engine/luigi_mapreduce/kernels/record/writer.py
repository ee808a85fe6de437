"""A record job with a `writer`, which prints the result itself, as a JobTask's does."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.kernels.record import runs
from luigi_mapreduce.kernels.record.kernel import RecordKernel
from luigi_mapreduce.kernels.streaming.kernel import as_rows
from luigi_mapreduce.kernels.streaming.programs import whole_lines


class WriterKernel(RecordKernel):
    """One reduce task sees every key, so the writer runs once and a header that it prints comes once."""

    group_by = result_order = ()

    def finish(self, result: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """What the writer printed is final."""
        return result()

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """There is nothing to finish."""
        return True

    def _copy(self, counters: Counters) -> Any:
        job: Any = super()._copy(counters)
        if not callable(job.reducer):
            # What the mapper yields travels as the values of one key, which keep their order and their types.
            job.mapper = _under_one_key(job.mapper)
            job.final_mapper = callable(job.final_mapper) and _under_one_key(job.final_mapper)
            job.reducer, job.final_reducer, job.sort_values = (
                (lambda _, outputs: outputs),
                None,
                False,
            )
        return job

    def _reduce(self, job: Any, groups: Iterator[runs.Group]) -> Iterator[pl.DataFrame]:
        def yields() -> Iterator[Any]:
            reducer = self._reducer(job)
            yield from (reducer(key, packed) or () for _, (key, packed) in groups)
            if callable(job.final_reducer):
                yield job.final_reducer() or ()

        with io.TextIOWrapper(
            tempfile.TemporaryFile(dir=self.budget.spill_folder), "utf-8", newline=""
        ) as stdout:
            job.writer(chain.from_iterable(yields()), stdout)
            stdout.seek(0)
            yield from map(as_rows, whole_lines(stdout.buffer, "writer"))


def _under_one_key(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *record: ((None, output) for output in method(*record) or ())
