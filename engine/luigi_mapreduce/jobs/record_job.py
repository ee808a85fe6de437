"""The base class of jobs written as plain Python generators."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag.kind import JobKind, copy_for_role
from luigi_mapreduce.formats.base import TypedRows
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.moving_in import JobTaskMethods, check_not_mrjob
from luigi_mapreduce.kernels.base import Kernel


class RecordKind(JobKind):
    """The engine's view of a record job."""

    def wants_typed_rows(self) -> bool:
        """A mapper of one argument takes lines. One of several takes rows, as does a lone reducer."""
        job = self.job
        if callable(job.reader):
            return False
        if self._has_no_mapper:
            return callable(job.reducer)
        return len(inspect.signature(job.mapper).parameters) > 1

    def kernel(self, upstream_results: Mapping[str, str], budget: Budget) -> Kernel:
        """Return what calls the job's generators in the stages."""
        from luigi_mapreduce.kernels.record.kernel import MapOnlyKernel, RecordKernel
        from luigi_mapreduce.kernels.record.writer import WriterKernel

        job = self.job
        is_typed = bool(upstream_results)
        check_not_mrjob(
            job, MapReduceTask, mapper_gets_lines=not (is_typed or callable(job.reader))
        )
        job._upstream_results = upstream_results
        kind = RecordKernel if callable(job.reducer) else MapOnlyKernel
        if job.has_own_writer:
            kind = WriterKernel
        form = TypedRows() if is_typed else job.input_format
        return kind(job, form, budget, is_typed and self._has_no_mapper)

    @property
    def _has_no_mapper(self) -> bool:
        return type(self.job).mapper is MapReduceTask.mapper


class MapReduceTask(JobTaskMethods, Job):
    """A record job. Its methods have the names and shapes of `luigi.contrib.hadoop.JobTask`'s.

    Define `mapper(line)`, and any of `combiner(key, values)`, `reducer(key, values)` and the `init_` and `final_`
    hooks. Each but the `init_` hooks yields `(key, value)`.
    """

    mapper: ClassVar[Any] = lambda self, line: [(None, line)]
    reader: ClassVar[Any] = None
    combiner: ClassVar[Any] = None
    reducer: ClassVar[Any] = None
    final_mapper: ClassVar[Any] = None
    final_combiner: ClassVar[Any] = None
    final_reducer: ClassVar[Any] = None

    sort_values = False
    """Give the combiner and the reducer each key's values sorted, and not in input order."""
    n_reduce_tasks: ClassVar[int | None] = None
    """The default for --partitions."""
    current_file = ""
    """In the mapper, the path of the file that the record came from."""

    _is_base = True
    _job_kind = RecordKind
    _counters: Counters
    _copy_for_role = copy_for_role

    def init_hadoop(self) -> None:
        """Runs before each of the other `init_` hooks."""

    def init_mapper(self) -> None:
        """Runs at the start of each map task."""

    def init_combiner(self) -> None:
        """Runs before each batch of pairs is combined."""

    def init_reducer(self) -> None:
        """Runs at the start of each reduce task."""

    def incr_counter(
        self, group: str, name: str | int, count: int | None = None, threshold: int = 0
    ) -> None:
        """Add to a counter: `incr_counter(group, name, count)`, or `incr_counter(name, count)`."""
        if count is None:
            group, name, count = (
                (self.task_family, group, name) if isinstance(name, int) else (group, name, 1)
            )
        self._counters[str(group), str(name)] += int(count)
