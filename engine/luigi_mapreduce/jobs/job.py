"""What every job has: its options and its hooks."""

import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar, overload

import luigi
import polars as pl
from luigi.parameter import ParameterException
from luigi.task import MixinNaiveBulkComplete

from luigi_mapreduce.budget import GB, KB
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.invocation import NewInEachInvocation
from luigi_mapreduce.dag.kind import JobKind, common_options, is_job, marks_of
from luigi_mapreduce.errors import JobFailed
from luigi_mapreduce.formats.base import Lines
from luigi_mapreduce.formats.write.result_types import Columns
from luigi_mapreduce.jobs import command_line, freshness, identity, resolve, results, scheduling
from luigi_mapreduce.jobs import options as read
from luigi_mapreduce.jobs.options import Option, Paths, byte_size, flag, one_of, whole_number
from luigi_mapreduce.jobs.targets import target_at
from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.storage.output import EXPORTS

Task = TypeVar("Task", bound=luigi.Task)

ROOT_ONLY = {
    "output_path": "",
    "format": "",
    "dry_run": False,
    "trace": False,
    "trace_key": "",
    "batch_date": "",
}
"""Options that a job does not pass on to those that it requires, with the values that these get."""


class Job(identity.KeepsSecrets, NewInEachInvocation, MixinNaiveBulkComplete, luigi.Task):
    """The members that every kind of job has. Extend MapReduceTask or FrameTask, not this class.

    A job is a Luigi task, so it may have parameters, which become its flags, and `requires()`,
    whose outputs become its input. It may also define two members that have no default:

    - `check_result(result)` gets the new rows as a LazyFrame before they are published. If it
      raises or returns False, the job fails and the old result stays.
    - `version` keeps the result of a job whose reads cannot all be checked, such as one that
      opens a connection. Change the value to run the job again.
    """

    input_path = Paths("Also --input. A file, a folder, a glob or a URL. Give it again for more.")
    output_path = Option(
        os.path.expanduser, "", "Also --output. The folder for the result. Default: out/<Job>."
    )
    format = Option(
        one_of("tsv", *EXPORTS), "", f"Also write the result as one of {', '.join(EXPORTS)}."
    )

    encoding = Option(read.encoding, "", "The input's encoding. Default: detected.")
    delimiter = Option(read.delimiter, "", "What separates a table's cells. Default: detected.")
    sheet = Option(
        str, "", "A workbook's sheet, by name or position from 1; or several, separated by commas."
    )
    skip_rows = Option(whole_number(0), 0, "Lines to skip at the top of each file.")
    max_bad_records = Option[int | str](
        read.count_or_share, 0, "Bad records to let through and list, as in 10 or 1%%."
    )

    split_size = Option[int | None](
        byte_size(1), None, "Input for each map task, as in 64MB. Default: by the input's size."
    )
    partitions = Option[int | None](
        whole_number(1), None, "The number of reduce tasks. Default: by the map output's size."
    )
    cores = Option[int | None](
        whole_number(1), None, "The most cores that this job may use at once."
    )
    memory = Option(
        byte_size(KB), GB, "The memory budget of each process, in bytes or as in 512MB."
    )
    work_dir = Option(
        os.path.expanduser,
        "",
        "A folder or a URL for the work files. Default: _work/ in the output.",
    )
    batch_date = Option(str, "", "The day that the input is of. DailyBatch sets it.")

    force = flag("Redo this job and the jobs that it requires, once in each command.")
    dry_run = flag("Say what would run and why, and write nothing.")
    trace = flag("Follow the first records through the stages.")
    trace_key = Option(str, "", "Follow one key through the stages.")

    backend = Option(
        one_of("local", "dask", "hadoop"),
        "",
        "Where to map and reduce: local, dask or hadoop. Default: local.",
    )
    dask_scheduler = Option(
        str, "", "The Dask scheduler, as in tcp://HOST:8786. Default: Dask's own, or a local one."
    )
    queue = Option(str, "", "The Hadoop queue.")
    hadoop_properties = Option(read.properties, "", "Hadoop's -D properties, as in 'a.b=1 c.d=2'.")
    node_python = Option(str, "", "Python on the Hadoop nodes. Default: python3.X of this version.")

    input_format: ClassVar[Any] = Lines()
    """How the input is read: `Lines()`, `Table(...)` or `JsonLines(...)`. A dict makes a join."""
    columns: ClassVar[Columns] = ()
    """Names for the result's columns, or a dict of their names and types."""
    partition_by: ClassVar[Sequence[str]] = ()
    """The columns whose values become `key=value` folders."""
    write_mode: ClassVar[str | None] = None
    """With "append" the job's dates share one table; with "overwrite" each replaces the last."""
    check_combiner = True
    """Whether to check on a sample that the combiner leaves the answer as it is."""
    sample: ClassVar[Path | None] = None
    """The path to read when no input is given."""

    _is_base: ClassVar[bool] = True
    _job_kind: ClassVar[type[JobKind]] = JobKind  # type: ignore[type-abstract]

    # What a job may define.

    def init_local(self) -> None:
        """Run once in each command. What this sets on the job is hashed, and reaches every task."""

    def extra_files(self) -> Sequence[Any]:
        """Return side files and folders, or `(path, name)` pairs, to hash and to ship."""
        return []

    def extra_modules(self) -> Sequence[ModuleType]:
        """Return modules to ship to a cluster whole, beyond those that it is seen to import."""
        return []

    def requires_hadoop(self) -> Any:
        """Return the tasks whose output is the input. By default they are those of `requires()`."""
        return self.requires()

    def requires_local(self) -> Any:
        """Return the tasks whose output is a side file, such as a small table to look up."""
        return []

    def jobconfs(self) -> list[str]:
        """Return Hadoop properties, each as `name=value`."""
        return []

    def dask_cluster(self) -> Any:
        """Return a Dask cluster object for `--backend dask` to run on. It is closed afterwards."""
        return None

    def chart(self, result: pl.LazyFrame) -> Chart | None:
        """Return a Chart of the reducers' rows for the report, or None."""
        return None

    def notes(self, counters: Counters) -> list[str]:
        """Return lines to add to the summary and the report."""
        return []

    def output(self) -> Any:
        """Return the result's target: `result.tsv` in the output folder, unless you override it."""
        return target_at(resolve.default_result(self))

    # What a job may call.

    def side_file(self, path: str | os.PathLike[str]) -> str:
        """Return the local path of one of `extra_files()`, on whichever machine runs the task."""
        return marks_of(self).side_file_place(os.fspath(path))

    def input_local(self) -> Any:
        """Return the targets of `requires_local()`."""
        return luigi.task.getpaths(self.requires_local())

    def read_result(self) -> pl.LazyFrame:
        """Return the rows that the job last published, with their types. This runs nothing."""
        return results.read_result(self)

    @overload
    def clone(self, cls: None = None, **changes: Any) -> Self: ...
    @overload
    def clone(self, cls: type[Task], **changes: Any) -> Task: ...
    def clone(self, cls: Any = None, **changes: Any) -> Any:
        """Return a task of the class `cls` that has this one's parameters and options.

        The output, the format, `--dry-run` and the traces are not passed on to another job.
        """
        if (cls or type(self)) is not type(self) or changes.keys() - {*common_options(type(self))}:
            given = dict((cls or self).get_params())
            changes = {name: each for name, each in ROOT_ONLY.items() if name in given} | changes
            if "force" in given and any(map(identity.is_date, changes.values())):
                changes = {"force": False} | changes  # It is still redone, if its input is whole.
        return super().clone(cls, **changes)

    # What Luigi calls.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not inspect.isgeneratorfunction(self.run):
            raise ParameterException(
                f"{type(self).__name__}.run must do `yield from super().run()`, or no stage runs."
            )
        super().__init__(*args, **kwargs)

    @classmethod
    def get_task_family(cls) -> str:
        """Our base classes leave their names free for the user's tasks."""
        return (
            f"mapreduce.{cls.__name__}" if vars(cls).get("_is_base") else super().get_task_family()
        )

    @classmethod
    def get_params(cls) -> list[tuple[str, Any]]:
        """Return the parameters. A base class has none, since nobody gives flags to one."""
        command_line.note_imports(Job)
        command_line.set_defaults_if_root(cls)
        return [] if vars(cls).get("_is_base") else super().get_params()

    @classmethod
    def from_str_params(cls, params_str: dict[str, Any]) -> Any:
        """These are whole values, whatever the command line repeats."""
        return super().from_str_params(read.as_whole_values(cls, params_str))

    def deps(self) -> list[luigi.Task]:
        """All that the job reads."""
        upstream = [] if self.dry_run else resolve.upstream_tasks(self)
        owner = marks_of(self).pinned_to
        return [invocation.pinned(task, owner) if is_job(task) else task for task in upstream]

    def complete(self) -> bool:
        """Whether the result is there, and is not stale."""
        with invocation.acting_for(marks_of(self).pinned_to):
            return freshness.is_complete(self)

    def run(self) -> Iterator[luigi.Task]:
        """Yield the stages. Luigi starts this again when they are done, and it ends as they did."""
        while stages := scheduling.next_stages(self):
            yield stages

    @property
    def _works_in_child(self) -> bool:
        """Return False if the job has a `run` of its own, which Luigi's process would execute."""
        return type(self).run is Job.run

    _is_under_way = scheduling.is_under_way

    def on_failure(self, exception: BaseException) -> Any:
        """The message, without a traceback of ours."""
        return str(exception) if isinstance(exception, JobFailed) else super().on_failure(exception)


Job.event_handler(luigi.Event.DEPENDENCY_PRESENT)(freshness.say_up_to_date)
Job.event_handler(luigi.Event.PROCESS_FAILURE)(scheduling.say_process_was_lost)
Job.event_handler(luigi.Event.TIMEOUT)(scheduling.say_process_was_lost)
