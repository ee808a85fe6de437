"""A record job with a `writer`, which prints the result itself, as a JobTask's does."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.kernels.record import runs
from luigi_mapreduce.kernels.record.job import RecordJob, Role, RoleName, StartRole
from luigi_mapreduce.kernels.record.kernel import RecordKernel
from luigi_mapreduce.kernels.streaming.kernel import as_rows
from luigi_mapreduce.kernels.streaming.programs import whole_lines


class WriterKernel(RecordKernel):
    """One reduce task sees every key, so the writer runs once, and prints any header once."""

    group_by = result_order = ()

    def finish(self, result: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """Return what the writer printed, which is final."""
        return result()

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """Return True, since there is nothing to finish."""
        return True

    def _reduce(self, reducer: Role, groups: Iterator[runs.Group]) -> Iterator[pl.DataFrame]:
        def yields() -> Iterator[Any]:
            for _, (key, values) in groups:
                yield reducer.call(key, values) or ()
            if reducer.final:
                yield reducer.final() or ()

        assert reducer.writer
        with (
            tempfile.TemporaryFile(dir=self.budget.spill_folder) as file,
            io.TextIOWrapper(file, "utf-8", newline="") as stdout,
        ):
            reducer.writer(chain.from_iterable(yields()), stdout)
            stdout.seek(0)
            yield from map(as_rows, whole_lines(stdout.buffer, "writer"))


def with_identity_reducer(job: RecordJob) -> RecordJob:
    """Return a job that has no reducer, given one that hands its mapper's output to the writer.

    That output travels as the values of one key, which keep their order and their types.
    """

    def new_copy(counters: Counters) -> StartRole:
        return partial(_start, job.new_copy(counters))

    return replace(job, new_copy=new_copy, has_reducer=True, sorts_values=False)


def _start(start: StartRole, name: RoleName) -> Role:
    role = start(name)
    if name == "reducer":
        return replace(role, call=lambda _, outputs: outputs, final=None)
    final = _under_one_key(role.final) if role.final else None
    return replace(role, call=_under_one_key(role.call), final=final)


def _under_one_key(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *record: ((None, output) for output in method(*record) or ())
