"""What every job has: its options and its hooks."""

import copy
import inspect
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, ClassVar, Self

import luigi
import polars as pl
from luigi.parameter import ParameterException
from luigi.task import MixinNaiveBulkComplete, flatten

from luigi_mapreduce.budget import GB, KB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag import command
from luigi_mapreduce.dag.command import NewInEachCommand
from luigi_mapreduce.errors import JobFailed
from luigi_mapreduce.formats.base import Lines
from luigi_mapreduce.formats.write.result_types import Columns
from luigi_mapreduce.jobs import command_line, freshness, places, scheduling
from luigi_mapreduce.jobs import options as read
from luigi_mapreduce.jobs.options import Option, Paths, byte_size, flag, one_of, whole_number
from luigi_mapreduce.jobs.targets import path_of, target_at
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.storage.output import EXPORTS


class Job(NewInEachCommand, MixinNaiveBulkComplete, luigi.Task):
    """The base of MapReduceTask, FrameTask and StreamingJob."""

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
    max_bad_records = Option(
        whole_number(0), 0, "Bad records to let through, and list in rejected.tsv."
    )

    split_size = Option[int | None](
        byte_size(1), None, "Input for each map task, in bytes or as in 64MB."
    )
    partitions = Option[int | None](whole_number(1), None, "The number of reduce tasks.")
    cores = Option[int | None](
        whole_number(1), None, "The most cores that this job may use at once."
    )
    memory = Option(byte_size(KB), GB, "The budget of each process, as in 512MB.")

    force = flag("Redo everything, once.")
    dry_run = flag("Say what would run and why, and write nothing.")
    trace = flag("Follow the first records through the stages.")
    trace_key = Option(str, "", "Follow one key through the stages.")

    backend = Option(
        one_of("local", "hadoop"), "", "Where to map and reduce: local or hadoop. Default: local."
    )
    queue = Option(str, "", "The Hadoop queue.")
    hadoop_properties = Option(read.properties, "", "Hadoop's -D properties, as in 'a.b=1 c.d=2'.")
    node_python = Option(str, "", "Python on the Hadoop nodes. Default: python3.X of this version.")

    RUN_OPTIONS: ClassVar = ("cores", "force", "dry_run", "trace", "trace_key")
    """These say how a run goes about its work, and never change what it writes."""

    input_format: ClassVar[Any] = Lines()
    """What a record is: Lines(), Table(...) or JsonLines(...)."""
    columns: ClassVar[Columns] = ()
    """Names for the result's columns, or a dict of their names and types."""
    partition_by: ClassVar[Sequence[str]] = ()
    """The columns whose values become `key=value` folders."""
    check_combiner = True
    """Whether to check on a sample that the combiner leaves the answer as it is."""
    sample: ClassVar[Path | None] = None
    """What to read when no input is given."""

    is_vectorised: ClassVar[bool] = False
    """Whether one process does a small input sooner than workers could start."""

    _is_base: ClassVar[bool] = True
    _token: ClassVar[str] = ""
    _feeds_typed_rows = False
    _prepared: Any = None
    _shared_attributes: frozenset[str] = frozenset()
    _side_file_places: Callable[[str], str] = str
    _upstream_results: Mapping[str, str] = MappingProxyType({})

    # What a job may define.

    def init_local(self) -> None:
        """Runs once in each command. What it sets on the job is hashed, and reaches every mapper and reducer."""

    def extra_files(self) -> Sequence[Any]:
        """Side files and folders, or `(path, name)` pairs. They are hashed, and shipped to Hadoop."""
        return []

    def extra_modules(self) -> Sequence[ModuleType]:
        """Modules and packages to ship to Hadoop whole, beyond those that the job is seen to import."""
        return []

    def requires_hadoop(self) -> Any:
        """The tasks whose output is the input."""
        return self.requires()

    def requires_local(self) -> Any:
        """The tasks whose output is a side file."""
        return []

    def jobconfs(self) -> list[str]:
        """Hadoop properties, each as `name=value`."""
        return []

    def chart(self, result: pl.LazyFrame) -> Chart | None:
        """What the report draws of the reducers' rows."""
        return None

    def notes(self, counters: Counters) -> list[str]:
        """Lines for the summary and the report."""
        return []

    def output(self) -> Any:
        """The result: `result.tsv` in the output folder, unless a job has a target of its own."""
        return target_at(places.default_result(self))

    # What a job may call.

    def side_file(self, path: str | os.PathLike[str]) -> str:
        """Where one of `extra_files()` is, here or on a Hadoop node."""
        return self._side_file_places(os.fspath(path))

    def input_local(self) -> Any:
        """The targets of `requires_local()`."""
        return luigi.task.getpaths(self.requires_local())

    def clone(self, cls: Any = None, **changes: Any) -> Any:
        """As Luigi's, which `@requires` uses. Another task gets neither this one's output nor its way of showing it."""
        if (cls or type(self)) is not type(self) or changes.keys() - {*self.common_options()}:
            given = dict((cls or self).get_params())
            changes = {
                name: each for name, each in places.ROOT_ONLY.items() if name in given
            } | changes
        return super().clone(cls, **changes)

    # What a kind of job defines or uses.

    def kernel(self, typed_rows: bool, budget: Budget) -> Kernel:
        """The job as the stages see it."""
        raise NotImplementedError

    def wants_typed_rows(self) -> bool:
        """Whether to take an upstream job's rows with their types, and not its result as text."""
        return False

    def reducer_only(self) -> set[str]:
        """Options, attributes and side files that no mapper uses, where the code cannot show that."""
        return set()

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Hashes of what a stage depends on outside Python, such as a program, by the names that a user knows."""
        return {}

    def earlier_counters(self) -> Counters:
        """What the job has counted in earlier steps of its own."""
        return Counters()

    def feeders(self) -> list[Any]:
        """The tasks whose output is the input. `--input` takes their place, unless it is passed on to them."""
        is_replaced = (
            self.input_path
            and "input_path" in self.common_options()
            and not places.passes_on(self, "input_path")
        )
        return [] if is_replaced else flatten(self.requires_hadoop())

    def result_path(self) -> str:
        """The path or URL of the result."""
        return path_of(*flatten(self.output())[:1])

    def properties(self) -> dict[str, str]:
        """The job's Hadoop properties."""
        pairs = (
            each.partition("=") for each in (*self.jobconfs(), *shlex.split(self.hadoop_properties))
        )
        return {name: value for name, _, value in pairs}

    def cluster_properties(self) -> dict[str, str]:
        """Those that the cluster is given."""
        return self.properties()

    def copy_for_task(self) -> Self:
        """A second copy within one task. It shares only those attributes that are large."""
        job = copy.copy(self)
        kept = {*self._shared_attributes, "_parcel", "_side_file_places", "_upstream_results"}
        vars(job).update(
            copy.deepcopy({n: v for n, v in vars(self).items() if n not in kept}, {id(self): job})
        )
        return job

    @classmethod
    def common_options(cls) -> list[str]:
        """The options of every job, less any that this one defines for itself."""
        return [
            name
            for name, each in vars(Job).items()
            if isinstance(each, luigi.Parameter) and getattr(cls, name) is each
        ]

    # What Luigi calls.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._token = secrets.token_hex(8)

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
        """Luigi builds flags for every task, nine times a command. Nobody runs a base class."""
        command_line.adopt_if_root(cls)
        return [] if vars(cls).get("_is_base") else super().get_params()

    @classmethod
    def from_str_params(cls, params_str: dict[str, Any]) -> Any:
        """These are whole values, whatever the command line repeats."""
        return super().from_str_params(read.as_whole_values(cls, params_str))

    def deps(self) -> list[luigi.Task]:
        """All that the job reads."""
        upstream = [] if self.dry_run else places.upstream(self)
        return [
            each.pinned(self._pinned_command) if isinstance(each, Job) else each
            for each in upstream
        ]

    def complete(self) -> bool:
        """Whether the result is there, and is not stale."""
        with command.acting_for(self._pinned_command):
            return freshness.is_complete(self)

    def run(self) -> Iterator[luigi.Task]:
        """Yield the stages. Luigi starts this again when they are done, and it then ends as they did."""
        while stages := scheduling.next_stages(self):
            yield stages

    def on_failure(self, exception: BaseException) -> Any:
        """The message, without a traceback of ours."""
        return str(exception) if isinstance(exception, JobFailed) else super().on_failure(exception)


Job.event_handler(luigi.Event.DEPENDENCY_PRESENT)(freshness.say_up_to_date)
