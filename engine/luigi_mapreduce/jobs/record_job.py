"""The base class of jobs written as plain Python generators."""

import inspect
from typing import Any, ClassVar

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.formats.base import TypedRows
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.moving_in import JobTaskMethods, check_not_mrjob
from luigi_mapreduce.kernels.base import Kernel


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
    _counters: Counters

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

    def wants_typed_rows(self) -> bool:
        """A mapper of one argument takes lines. One of several takes the upstream rows, as does a lone reducer."""
        if callable(self.reader):
            return False
        if type(self).mapper is MapReduceTask.mapper:
            return callable(self.reducer)
        parameters = inspect.signature(self.mapper).parameters
        return len(parameters) > 1

    def kernel(self, typed_rows: bool, budget: Budget) -> Kernel:
        """What runs this job's methods in the stages."""

        from luigi_mapreduce.kernels.record.kernel import (  # Late: only a run needs them.
            MapOnlyKernel,
            RecordKernel,
        )

        check_not_mrjob(
            self, MapReduceTask, mapper_gets_lines=not (typed_rows or callable(self.reader))
        )
        passes_rows_on = typed_rows and type(self).mapper is MapReduceTask.mapper
        kind = RecordKernel if callable(self.reducer) else MapOnlyKernel
        if self.has_own_writer:
            from luigi_mapreduce.kernels.record.writer import WriterKernel

            kind = WriterKernel
        return kind(self, TypedRows() if typed_rows else self.input_format, budget, passes_rows_on)
