"""The base class of jobs written as Polars queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.kind import JobKind, hook, mapper_name
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import TypedRows
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import named_inputs
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.kernels.aggregate import Aggregate
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.kernels.frame.job import FrameJob
from luigi_mapreduce.kernels.frame.repeatable import order_expressions
from luigi_mapreduce.plan import Source

# A job's module may build an expression, such as `pl.col("a").unique()`, at its top level.
order_expressions()


class FrameKind(JobKind):
    """The engine's view of a frame job."""

    unused_hooks = {  # noqa: RUF012 - never changed
        **dict.fromkeys(
            ("init_hadoop", "init_mapper", "init_combiner", "init_reducer"),
            "In a frame job, do that in init_local, or in the method that needs it.",
        ),
        **dict.fromkeys(
            ("final_mapper", "final_combiner", "final_reducer"),
            "A frame job works on the whole result in finish.",
        ),
        "reader": "A frame job reads by its input_format.",
        "writer": "A frame job writes the format that --format or its output() names.",
    }

    def wants_typed_rows(self) -> bool:
        """Return True unless the job names a format of its own."""
        return self.job.input_format is Job.input_format

    def kernel(self, source: Source, budget: Budget) -> Kernel:
        """Return what runs the job's queries in the stages."""
        from luigi_mapreduce.kernels.frame.kernel import FrameKernel

        is_typed = bool(source.upstream_results)
        form = TypedRows(source.upstream_columns) if is_typed else self.job.input_format
        return FrameKernel(self._frame_job(source.upstream_results), form, budget)

    def wants_typed_input(self, name: str) -> bool:
        """Return True if the input has no format, or one that keeps a file's own columns."""
        form = self.job.input_format[name]
        return form is None or (type(form) is Table and form.keeps_types)

    def check_join(self) -> None:
        """Refuse the hooks that serve a single input, and a reducer that does not take them all."""
        job = self.job
        unused = {name: hook(job, name) for name in ("combiner", "counted")}
        unused |= {name: self._own(name) for name in ("mapper", "fault")}
        named_inputs.check_hooks(job, FrameTask, unused)
        named_inputs.in_reducer_order(job, self._own("reducer"), skipped=0)

    def join_kernel(self, sources: Mapping[str, Source], budget: Budget) -> Kernel:
        """Return what maps each input by its own query, and reduces them together."""
        from luigi_mapreduce.kernels.frame.join import FrameJoinKernel, SideKernel

        job = self.job
        whole = replace(self._frame_job({}), combiner=None, fault=lambda: None)
        inputs = {}
        for name in named_inputs.in_reducer_order(job, job.reducer, skipped=0):
            own = replace(
                whole,
                mapper=hook(job, mapper_name(name)),
                mapper_name=mapper_name(name),
                reducer=None,
                upstream_results=sources[name].upstream_results,
            )
            form = named_inputs.format_of(job, name, sources[name])
            inputs[name] = SideKernel(name, own, form, budget)
        return FrameJoinKernel(whole, job.reducer, inputs, budget)

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Return the hash of a reducer that is an Aggregate, since the maps combine by it."""
        reducer = hook(self.job, "reducer")
        if not isinstance(reducer, Aggregate):
            return {}
        return {f"{type(self.job).__name__}'s Aggregate": digest(reducer.measures)}

    def _frame_job(self, upstream_results: Mapping[str, str]) -> FrameJob:
        job = self.job
        key = (job.key,) if isinstance(job.key, str) else tuple(job.key)
        if not key:
            raise RunError(f"{type(job).__name__} must name its key columns, as in key = ['word'].")
        check_combiner = hook(job, "check_combiner", True)
        return FrameJob(
            key=key,
            mapper=self._own("mapper"),
            combiner=hook(job, "combiner"),
            reducer=self._own("reducer"),
            finish=hook(job, "finish"),
            fault=hook(job, "fault", lambda: None),
            counted=hook(job, "counted"),
            file_column=hook(job, "file_column", ""),
            check_combiner=check_combiner,
            check_reducer=check_combiner and hook(job, "check_reducer", True),
            upstream_results=upstream_results,
        )

    def _own(self, name: str) -> Any:
        """Return one of the job's methods, or None if it has only FrameTask's."""
        step = hook(self.job, name)
        return None if getattr(step, "__func__", None) is getattr(FrameTask, name) else step


def _pass_rows_on(self: Job, rows: pl.LazyFrame, /, *others: Any, **named: Any) -> pl.LazyFrame:
    return rows


class FrameTask(Job):
    """The base of a frame job, whose steps take a Polars LazyFrame and return one.

    A join has a `map_NAME(rows)` for each input, and its reducer takes a frame for each input.
    """

    key: ClassVar[Sequence[str]] = ()
    """The columns that pairs are grouped by, and that the result is sorted by."""
    counted: ClassVar[pl.Expr | None] = None
    """An expression that selects the pairs to count in the counters. By default all count."""
    file_column: ClassVar[str] = ""
    """If set, the mapper's rows have a column of this name with the path of their file."""

    # These are attributes, so that a job may set each to a method or to an Aggregate or the like.
    mapper: ClassVar[Any] = _pass_rows_on
    """`mapper(rows)` turns any run of input rows into pairs, which have the `key` columns."""
    combiner: ClassVar[Any] = None
    """`combiner(pairs)` returns fewer pairs in the same columns. It may run any number of times."""
    reducer: ClassVar[Any] = _pass_rows_on
    """`reducer(pairs)` turns all the pairs of some keys into rows. It may be an `Aggregate`."""
    finish: ClassVar[Any] = None
    """`finish(result)` takes the whole sorted result, and returns what is written."""
    check_reducer = True
    """Whether to check, on a sample, that the reducer's rows do not depend on the other keys."""

    _is_base = True
    _job_kind = FrameKind

    def fault(self) -> pl.Expr | None:
        """Return an expression that says why an input row is bad, and is null for a good one."""
        return None
