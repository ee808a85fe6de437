"""What every job has: its options, and how it stands in a Luigi pipeline."""

import copy
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, ClassVar

import luigi
import polars as pl
from luigi.parameter import ParameterVisibility
from luigi.task import flatten
from luigi.worker import TaskProcess

from luigi_mapreduce.budget import GB, KB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag import processes
from luigi_mapreduce.dag.hadoop import remote_for
from luigi_mapreduce.dag.luigid import Visualiser
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.formats.base import Lines
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import builds, command_line
from luigi_mapreduce.jobs import options as read
from luigi_mapreduce.jobs.assignment import Assignment
from luigi_mapreduce.jobs.builds import NewInEachBuild
from luigi_mapreduce.jobs.command_line import JobFailed
from luigi_mapreduce.jobs.options import Option, PathOption, byte_size, flag, one_of, whole_number
from luigi_mapreduce.jobs.targets import hdfs_target, is_hdfs, path_of
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.store.chart import Chart
from luigi_mapreduce.store.code import Code
from luigi_mapreduce.store.output import EXPORTS, Output
from luigi_mapreduce.views.terminal import say

# These say how a run goes about its work, and never change what it writes.
MANNER = {"input_path", "output_path", "cores", "force", "dry_run", "trace", "trace_key"}


class Job(NewInEachBuild, luigi.Task):
    """The base of MapReduceTask, FrameTask and StreamingJob."""

    input_path = PathOption("Also --input. A file, a folder or a glob; with --backend hadoop, hdfs:// too.")
    output_path = PathOption("Also --output. The folder for the result. Default: out/<Job>.")
    format = Option(one_of("tsv", *EXPORTS), "", "Also write the result as xlsx, parquet or jsonl.")

    encoding = Option(read.encoding, "", "The input's encoding. Default: detected.")
    delimiter = Option(read.delimiter, "", "What parts a table's cells. Default: detected.")
    sheet = Option(str, "", "A workbook's sheet, by name or position from 1; or several, parted by commas.")
    skip_rows = Option(whole_number(0), 0, "Lines to skip at the top of each file.")
    max_bad_records = Option(whole_number(0), 0, "Bad records to let through, and list in rejected.tsv.")

    split_size = Option[int | None](byte_size(1), None, "Input for each map task, in bytes or as in 64MB.")
    partitions = Option[int | None](whole_number(1), None, "The number of reduce tasks.")
    cores = Option[int | None](whole_number(1), None, "Cores for this job. Default: --workers if given, or all.")
    memory = Option(byte_size(KB), GB, "The budget of each process, as in 512MB.")

    force = flag("Redo everything, once.")
    dry_run = flag("Say what would run and why, and write nothing.")
    trace = flag("Follow the first records through the stages.")
    trace_key = Option(str, "", "Follow one key through the stages.")

    backend = Option(one_of("local", "hadoop"), "local", "Where to map and reduce: local or hadoop.")
    queue = Option(str, "", "The Hadoop queue.")
    hadoop_properties = Option(read.properties, "", "Hadoop's -D properties, as in 'a.b=1 c.d=2'.")
    node_python = Option(str, "", "Python on the Hadoop nodes. Default: python3.X of this version.")

    input_format: ClassVar[Any] = Lines()
    """What a record is: Lines(), Table(...) or JsonLines(...)."""
    columns: ClassVar[Sequence[str]] = ()
    """Names for the result's columns, in exports, the summary and the report."""
    check_combiner = True
    sample: ClassVar[Path | None] = None
    """What to read when no input is given."""

    _visible_in_registry = False
    _code: ClassVar[Code | None] = None
    _feeds_typed_rows = False
    _side_files_on_node: Mapping[str, str] = MappingProxyType({})

    def kernel(self, typed_rows: bool, budget: Budget) -> Kernel:
        raise NotImplementedError

    def wants_typed_rows(self) -> bool:
        """Whether to take an upstream job's rows with their types, and not its result as text."""
        return False

    def reducer_only(self) -> set[str]:
        """Options and side files that the code cannot show to be of no concern to the mappers."""
        return set()

    def init_local(self) -> None:
        """Runs once before a run. What it sets on the job reaches every mapper and reducer."""

    def extra_files(self) -> Sequence[Any]:
        """Side files and folders. Their content is part of the fingerprint, and they are shipped to Hadoop."""
        return []

    def side_file(self, path: str | os.PathLike[str]) -> str:
        """Where one of `extra_files()` is, here or on a Hadoop node."""
        return self._side_files_on_node.get(os.fspath(path), os.fspath(path))

    def extra_modules(self) -> Sequence[ModuleType]:
        """Modules and packages to ship to Hadoop whole, beyond those that the job is seen to import."""
        return []

    def requires_hadoop(self) -> Any:
        """The tasks whose output is the input."""
        return self.requires()

    def requires_local(self) -> Any:
        """The tasks whose output is a side file."""
        return []

    def input_local(self) -> Any:
        return luigi.task.getpaths(self.requires_local())

    def jobconfs(self) -> list[str]:
        """Hadoop properties, each as `name=value`."""
        return []

    def chart(self, result: pl.LazyFrame) -> Chart | None:
        """What the report draws of the reducers' rows."""
        return None

    def notes(self, counters: Counters) -> list[str]:
        """Lines for the summary and the report."""
        return []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._code = None
        # Luigi builds flags for every task that it can see, nine times a command. Nobody runs a base class.
        cls._visible_in_registry = vars(cls).get("_visible_in_registry", True)
        if not cls.__module__.startswith(("tasks.", "luigi_mapreduce.")):
            cls.code()  # Now, since the file may be edited before the job runs.

    @classmethod
    def code(cls) -> Code:
        if cls._code is None:
            ours = [
                each for each in cls.__mro__ if each.__module__.startswith(("luigi_mapreduce.", "luigi.", "builtins"))
            ]
            cls._code = Code([c for c in cls.__mro__ if c not in ours])
        return cls._code

    def options(self) -> dict[str, str]:
        """What the result depends on. A value that Luigi keeps out of sight stands here as its hash."""
        options = {}
        for name, parameter in self.get_params():
            if name not in MANNER or parameter is not getattr(Job, name):
                text = parameter.serialize(getattr(self, name))
                is_public = parameter.visibility == ParameterVisibility.PUBLIC and parameter.significant
                options[name] = text if is_public else digest(text)
        return options

    def own_options(self) -> dict[str, str]:
        inherited = {name for name, parameter in self.get_params() if parameter is getattr(Job, name, None)}
        return {name: value for name, value in self.options().items() if name not in inherited}

    def deps(self) -> list[luigi.Task]:
        return [] if self.dry_run else self._upstream()

    def output(self) -> Any:
        return hdfs_target(self.output_path) if is_hdfs(self.output_path) else luigi.LocalTarget(self._default_result)

    def complete(self) -> bool:
        if self.dry_run or self.trace or self.trace_key or not all(task.complete() for task in self._upstream()):
            return False
        try:
            assignment = self.assignment()
            return assignment.output.manifest() is not None and not assignment.reasons(assignment.snapshot())
        except RunError:
            return False  # The run meets it again, and says it.

    def run(self) -> None:
        if isinstance(multiprocessing.current_process(), TaskProcess):
            processes.follow(os.getppid())
        try:
            failure = self._run()
        except Exception as error:
            failure = explain(error)
        if failure:
            say(f"{self.task_family} failed: {failure}", error=True)
            raise JobFailed(failure)

    def on_failure(self, exception: BaseException) -> Any:
        return str(exception) if isinstance(exception, JobFailed) else super().on_failure(exception)

    def assignment(self) -> Assignment:
        feeders = self._feeders()
        typed_rows = self._takes_typed_rows(feeders)
        if typed_rows:
            inputs = [str(task.assignment().output.typed_rows) for task in feeders]
        elif feeders:
            inputs = [path_of(target) for task in feeders for target in flatten(task.output())]
        elif self.input_path or self.sample:
            inputs = [str(self.input_path or self.sample)]
        else:
            raise RunError("No input. Give it --input, or a requires() method.")
        if len(set(inputs)) < len(inputs) and len(set(feeders)) == len(feeders):
            raise RunError("Two tasks that it requires write to one place. Give each an output_path of its own.")
        result = path_of(*flatten(self.output())[:1])
        side_files = [each[0] if isinstance(each, tuple | list) else each for each in self.extra_files()]
        side_files += map(path_of, flatten(self.input_local()))
        return Assignment(
            job=self.detached(),
            inputs=[path for path in inputs if not is_hdfs(path)],
            takes_typed_rows=typed_rows,
            keeps_typed_rows=self._feeds_typed_rows,
            side_files=list(map(os.fspath, side_files)),
            output=self._output_for(result),
            remote=self._remote(inputs, result),
            cores=self.cores or command_line.workers(),
            invocation=builds.current() and self.task_id,
        )

    def _run(self) -> str | None:
        if self.dry_run and (waiting := [task for task in self._upstream() if not task.complete()]):
            say(f"{self.task_family} would run after {', '.join(task.task_family for task in waiting)}.")
            return None
        if self.sample and not (self.input_path or self._feeders()):
            say(f"No --input was given, so {self.task_family} reads its sample.")
        from luigi_mapreduce.jobs.driver import carry_out

        return carry_out(self.assignment(), Visualiser.of(self))

    def _upstream(self) -> list[luigi.Task]:
        if self._takes_typed_rows(feeders := self._feeders()):
            for task in feeders:
                task._feeds_typed_rows = True
        return flatten([self.requires_hadoop(), self.requires_local()])  # type: ignore[no-any-return]

    def _feeders(self) -> list[Any]:
        is_given = self.input_path and type(self).input_path is Job.input_path
        return [] if is_given else flatten(self.requires_hadoop())

    def _takes_typed_rows(self, feeders: list[Any]) -> bool:
        return bool(feeders) and all(isinstance(task, Job) for task in feeders) and self.wants_typed_rows()

    @property
    def _default_result(self) -> str:
        return os.path.join(self.output_path or os.path.join("out", self.task_family), "result.tsv")

    def _output_for(self, result: str) -> Output:
        if is_hdfs(result):
            folder = Path("out", "hdfs", *filter(None, result.split("/")[1:])).absolute()
            return Output(folder, folder / "result.tsv")
        path = Path(result).absolute()
        # Beside a job's own target, the underscore keeps these files out of any job that reads the folder.
        return Output(path.parent if result == self._default_result else path.with_name(f"_{path.name}.run"), path)

    def _remote(self, inputs: list[str], result: str) -> Any:
        if self.backend == "hadoop":
            return remote_for(self, inputs, result)
        if on_hdfs := list(filter(is_hdfs, [*inputs, result])):
            raise RunError(f"{on_hdfs[0]} is on HDFS. Add --backend hadoop.")
        return None

    def detached(self) -> "Job":
        """A copy without its ties to the scheduler, which can be copied again or sent to another process."""
        job = copy.copy(self)
        for name in TaskProcess.forward_reporter_attributes.values():
            setattr(job, name, None)
        return job


@Job.event_handler(luigi.Event.DEPENDENCY_PRESENT)  # type: ignore[untyped-decorator]
def _say_up_to_date(job: Job) -> None:
    say(f"{job.task_family} is up to date: {job.assignment().result}")
