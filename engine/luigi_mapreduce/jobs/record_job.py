"""The base class of jobs written as plain Python generators."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag.kind import JobKind, hook, input_names, mapper_name
from luigi_mapreduce.dag.serialized_job import copy_for_role
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import TypedRows
from luigi_mapreduce.jobs import named_inputs
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.moving_in import JobTaskMethods, check_not_mrjob, has_own_writer
from luigi_mapreduce.kernels.aggregate import Aggregate
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.kernels.record.costly import calls_of
from luigi_mapreduce.kernels.record.job import RecordJob, Role, RoleName, StartRole
from luigi_mapreduce.plan import Source

FRAME_HOOKS = {
    "finish": "In a record job, use final_reducer, or chain a second job.",
    "fault": "In a record job, the mapper raises BadRecord.",
}
ROLE_HOOKS = ("mapper", "combiner", "reducer", "final_mapper", "final_combiner", "final_reducer")
NO_REDUCER = "The job has no reducer. Define one, or set {} = None."
NO_COMBINER = "The job has no combiner. Define one, or set final_combiner = None."
HAS_AGGREGATE = "An Aggregate does its own combining. Set combiner = None."


class RecordKind(JobKind):
    """The engine's view of a record job."""

    def __init__(self, job: Any) -> None:
        super().__init__(job)
        reducer = hook(job, "reducer")
        self._aggregate = reducer if isinstance(reducer, Aggregate) else None
        self._has_reducer = callable(reducer) or self._aggregate is not None
        self._has_mapper = type(job).mapper is not MapReduceTask.mapper

    @property
    def unused_hooks(self) -> Mapping[str, str]:  # type: ignore[override]
        """Return the hooks that no stage would call, less any that the job calls itself."""
        unused = dict(FRAME_HOOKS)
        if not self._has_reducer:
            unused |= {name: NO_REDUCER.format(name) for name in ("combiner", "final_reducer")}
        if self._aggregate:
            unused["combiner"] = HAS_AGGREGATE
        if self._aggregate or not self._has("combiner"):
            unused["final_combiner"] = NO_COMBINER
        defined = {name: advice for name, advice in unused.items() if self._has(name)}
        if not defined:
            return {}
        called = set(named_inputs.names_used(type(self.job), MapReduceTask))
        # As in `reducer = finish`, a method may run under another name.
        running = [_method(self.job, name) for name in ROLE_HOOKS if name not in defined]
        return {
            name: advice
            for name, advice in defined.items()
            if name not in called and _method(self.job, name) not in running
        }

    def wants_typed_rows(self) -> bool:
        """Return True for a mapper of several arguments, or for a reducer with no mapper."""
        if self._has("reader"):
            return False
        if not self._has_mapper:
            return self._has_reducer
        return len(inspect.signature(self.job.mapper).parameters) > 1

    def record_mappers(self) -> list[str]:
        """Return the mapper or, in a join, that of each input."""
        return list(map(mapper_name, input_names(self.job))) or ["mapper"]

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Return the Aggregate, if there is one, since the maps store its partial results."""
        return {"the Aggregate": repr(self._aggregate)} if self._aggregate else {}

    def sees_full_paths(self, uses_current_file: bool) -> bool:
        """Only `current_file` has the path."""
        return uses_current_file

    def kernel(self, source: Source, budget: Budget) -> Kernel:
        """Return what calls the job's generators in the stages."""
        from luigi_mapreduce.kernels.record.kernel import MapOnlyKernel, RecordKernel
        from luigi_mapreduce.kernels.record.writer import WriterKernel, with_identity_reducer

        upstream_results = source.upstream_results
        gets_lines = not (upstream_results or self._has("reader"))
        check_not_mrjob(self.job, MapReduceTask, mapper_gets_lines=gets_lines)
        described = self._describe(upstream_results)
        form = TypedRows() if upstream_results else self.job.input_format
        if has_own_writer(self.job):
            described = described if self._has_reducer else with_identity_reducer(described)
            return WriterKernel(described, form, budget)
        return (RecordKernel if self._has_reducer else MapOnlyKernel)(described, form, budget)

    def wants_typed_input(self, name: str) -> bool:
        """Return True unless the input has a format, and a mapper of one argument."""
        mapper = _method(self.job, mapper_name(name))
        return mapper is None or len(inspect.signature(mapper).parameters) > 1

    def check_join(self) -> None:
        """Refuse the hooks that serve a single input, and a reducer that does not take them all."""
        job = self.job
        unused = {name: hook(job, name) for name in ("combiner", "reader")}
        unused["mapper"] = job.mapper if self._has_mapper else None
        unused["writer"] = job.writer if has_own_writer(job) else None
        named_inputs.check_hooks(job, MapReduceTask, unused)
        named_inputs.in_reducer_order(job, hook(job, "reducer"), skipped=1)

    def join_kernel(self, sources: Mapping[str, Source], budget: Budget) -> Kernel:
        """Return what maps each input by its own generator, and reduces them together."""
        from luigi_mapreduce.kernels.record.join import RecordJoinKernel, SideKernel

        job = self.job
        check_not_mrjob(job, MapReduceTask, mapper_gets_lines=False)
        whole = replace(self._describe({}), has_combiner=False, checks_combiner=False)
        inputs = {}
        for name in named_inputs.in_reducer_order(job, job.reducer, skipped=1):
            upstream_results = sources[name].upstream_results
            if not (upstream_results or self._has(mapper_name(name))):
                raise RunError(
                    f"{job.task_family} needs a method {mapper_name(name)}, "
                    f"which yields (key, value) for a record of {name!r}."
                )
            new_copy = partial(self._new_copy_for_input, mapper_name(name))
            calls = calls_of(_method(job, mapper_name(name)))
            own = replace(whole, calls=calls, new_copy=new_copy, upstream_results=upstream_results)
            form = named_inputs.format_of(job, name, sources[name])
            inputs[name] = SideKernel(name, own, form, budget)
        return RecordJoinKernel(whole, inputs, budget)

    def _new_copy_for_input(self, mapper: str, counters: Counters) -> StartRole:
        """Copy a join, with the method of this name as its mapper."""
        job = copy_for_role(self.job)
        job._mapreduce_counters = counters

        def start(name: RoleName) -> Role:
            role = _start_role(job, name)
            return replace(role, call=_method(job, mapper) or _row_mapper(), reader=None)

        return start

    def _describe(self, upstream_results: Mapping[str, str]) -> RecordJob:
        job = self.job
        combiner = hook(job, "combiner")
        if isinstance(combiner, Aggregate) and combiner != self._aggregate:
            raise RunError(f"{job.task_family}.combiner is an Aggregate. Make it the reducer.")
        has_own_combiner = callable(combiner) and self._has_reducer and not self._aggregate
        # A combiner that holds pairs back for final_combiner cannot be tried key by key.
        can_be_checked = has_own_combiner and not self._has("final_combiner")
        # Each reducer would run final_reducer, so their number would show in the result.
        default_partitions = 1 if self._has("final_reducer") else None
        passes_rows_on = bool(upstream_results) and not self._has_mapper
        return RecordJob(
            new_copy=partial(self._new_copy, passes_rows_on),
            has_reducer=self._has_reducer,
            calls=calls_of(job.mapper),
            has_combiner=has_own_combiner or self._aggregate is not None,
            checks_combiner=can_be_checked and bool(job.check_combiner),
            sorts_values=bool(job.sort_values) and not self._aggregate,
            named_columns=len(hook(job, "columns", ())),
            default_partitions=job.n_reduce_tasks or default_partitions,
            upstream_results=upstream_results,
        )

    def _new_copy(self, passes_rows_on: bool, counters: Counters) -> StartRole:
        """Copy the job. With `passes_rows_on`, an upstream job's rows are the reducer's pairs."""
        job = copy_for_role(self.job)
        job._mapreduce_counters = counters
        ours: dict[RoleName, Callable[..., Any]] = {}
        if passes_rows_on:
            ours["mapper"] = _row_mapper()
        if self._aggregate:
            from luigi_mapreduce.kernels.record.aggregates import Aggregator

            aggregator = Aggregator(self._aggregate)
            ours |= {"combiner": aggregator.combine, "reducer": aggregator.reduce}

        def start(name: RoleName) -> Role:
            role = _start_role(job, name)
            return replace(role, call=ours[name]) if name in ours else role

        return start

    def _has(self, name: str) -> bool:
        return _method(self.job, name) is not None


def _row_mapper() -> Callable[..., Any]:
    """Return a mapper that makes a row's first item the key, and the rest the value."""
    from luigi_mapreduce.kernels.record.kernel import row_as_pair

    return lambda *row: [row if len(row) == 2 else row_as_pair(row)]


def _start_role(job: Any, name: RoleName) -> Role:
    """Run a role's `init_` hooks, and return its methods as those leave them."""
    for init in filter(None, [_method(job, "init_hadoop"), _method(job, f"init_{name}")]):
        init()
    return Role(
        call=hook(job, name),
        final=_method(job, f"final_{name}"),
        enter_file=partial(setattr, job, "current_file"),
        reader=_method(job, "reader"),
        writer=_method(job, "writer") or partial(JobTaskMethods.writer, job),
    )


def _method(job: Any, name: str) -> Callable[..., Any] | None:
    method = hook(job, name)
    return method if callable(method) else None


class MapReduceTask(JobTaskMethods, Job):
    """The base of a record job, whose steps are Python generators that take a record at a time.

    Its methods have the names and arguments of those of `luigi.contrib.hadoop.JobTask`. A join
    has a `map_NAME(record)` for each input, and its reducer takes the key and each input's values.
    """

    mapper: ClassVar[Any] = lambda self, line: [(None, line)]
    """`mapper(record)` yields `(key, value)` pairs. With no reducer, it yields the result's rows.

    A mapper of several arguments gets the fields of each row of the job that this one requires.
    """
    combiner: ClassVar[Any] = None
    """`combiner(key, values)` yields pairs that take the place of some of a key's values."""
    reducer: ClassVar[Any] = None
    """`reducer(key, values)` yields the rows of one key. It may instead be an `Aggregate`."""
    reader: ClassVar[Any] = None
    """`reader(lines)` yields a tuple of the mapper's arguments for each record, as in JobTask."""
    final_mapper: ClassVar[Any] = None
    """`final_mapper()` runs at the end of each map task, and may yield pairs."""
    final_combiner: ClassVar[Any] = None
    """`final_combiner()` runs after each batch of pairs is combined, and may yield pairs."""
    final_reducer: ClassVar[Any] = None
    """`final_reducer()` runs at the end of each reduce task, and may yield rows."""

    sort_values = False
    """Give the combiner and the reducer each key's values sorted, and not in input order."""
    n_reduce_tasks: ClassVar[int | None] = None
    """The default for --partitions. A job with `final_reducer` otherwise gets one reducer."""
    current_file = ""
    """In the mapper, the path of the file that the record came from."""

    _is_base = True
    _job_kind = RecordKind
    _mapreduce_counters: Counters

    def init_hadoop(self) -> None:
        """Run before each of the other `init_` hooks."""

    def init_mapper(self) -> None:
        """Run at the start of each map task, on that task's own copy of the job."""

    def init_combiner(self) -> None:
        """Run before each batch of pairs is combined."""

    def init_reducer(self) -> None:
        """Run at the start of each reduce task, on that task's own copy of the job."""

    def incr_counter(
        self, group: str, name: str | int, count: int | None = None, threshold: int = 0
    ) -> None:
        """Add to a counter in `counters.json`. The group may be left out, as in JobTask."""
        if count is None and isinstance(name, int):
            self._mapreduce_counters[self.task_family, str(group)] += name
        else:
            self._mapreduce_counters[str(group), str(name)] += 1 if count is None else int(count)
