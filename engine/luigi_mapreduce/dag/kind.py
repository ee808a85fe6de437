"""What the engine asks of a job that differs between record, frame and Streaming jobs.

These are no members of the job itself, where they would take names from the user's parameters.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import luigi
import msgspec

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import ONLY_INPUT, Source
from luigi_mapreduce.redaction import redact_option

MARKS = "_mapreduce_marks"
RUN_OPTIONS = (
    *("cores", "force", "dry_run", "trace", "trace_key"),
    *("work_dir", "dask_scheduler", "batch_date"),
)
"""The options that say how a run goes about its work, and never change what it writes."""


class JobKind(ABC):
    """The engine's view of one job. A base class names its kind in `_job_kind`."""

    unused_hooks: Mapping[str, str] = {}
    """Hooks of other kinds that this one never calls, each with what to do instead."""

    def __init__(self, job: Any) -> None:
        self.job = job

    def kernel_for(self, sources: Mapping[str, Source], feeds_join: bool, budget: Budget) -> Kernel:
        """Return the job as the stages see it, given the `inputs` and `feeds_join` of its spec."""
        if ONLY_INPUT not in sources:
            return self.join_kernel(sources, budget)
        kernel = self.kernel(sources[ONLY_INPUT], budget)
        kernel.needs_columns = feeds_join and kernel.types_vary
        return kernel

    @abstractmethod
    def kernel(self, source: Source, budget: Budget) -> Kernel:
        """Return a job with one input as the stages see it."""

    def join_kernel(self, sources: Mapping[str, Source], budget: Budget) -> Kernel:
        """Return a job with named inputs as the stages see it."""
        raise NotImplementedError

    def check_join(self) -> None:
        """Raise RunError if the job, which has named inputs, cannot be run as a join."""
        raise RunError(f"{self.job.task_family} cannot have named inputs. Give it one format.")

    def wants_typed_input(self, name: str) -> bool:
        """Return what `wants_typed_rows` does, for one input of a join."""
        return False

    def settle(self) -> None:  # noqa: B027 - most kinds have nothing to settle
        """In the command's process, leave on the job whatever only that process can work out."""

    @property
    def sets_program_environment(self) -> bool:
        """Return True if the programs of its tasks get only the variables that the job gives."""
        return False

    def wants_typed_rows(self) -> bool:
        """Return True to take an upstream job's rows with their types, and not as text."""
        return False

    def sees_full_paths(self, uses_current_file: bool) -> bool:
        """Return False if the mapper never learns the full path of its file."""
        return True

    def record_mappers(self) -> list[str]:
        """Return the names of the methods that are called on one record at a time."""
        return []

    def libraries(self) -> list[str]:
        """Return the installed modules that every task imports, beside those of the job's code."""
        return []

    def earlier_step(self) -> luigi.Task | None:
        """Return the job whose result is the input, if this is a later step of one script."""
        return None

    def has_default_result(self) -> bool:
        """Return True to write result.tsv in the output folder, whatever `output()` says."""
        return False

    def earlier_counters(self) -> Counters:
        """Return what the job has counted in earlier steps of its own."""
        return Counters()

    def reducer_only(self) -> set[str]:
        """Return the attributes and side files that no mapper uses, if the code cannot show it."""
        return set()

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Return hashes of what a stage depends on outside Python, by names that a user knows."""
        return {}

    def properties(self) -> dict[str, str]:
        """Return the job's Hadoop properties."""
        given = [*self.job.jobconfs(), *shlex.split(self.job.hadoop_properties)]
        pairs = (each.partition("=") for each in given)
        properties = {name: value for name, _, value in pairs}
        for name, value in properties.items():
            redact_option(name, value)  # From now on it is in no message.
        return properties

    def cluster_properties(self) -> dict[str, str]:
        """Return the Hadoop properties that the cluster is given."""
        return self.properties()


def kind_of(job: Any) -> JobKind:
    """Return the engine's view of a job."""
    kind: JobKind = job._job_kind(job)
    return kind


def is_job(task: object) -> bool:
    """Return True if a Luigi task is one of our jobs."""
    return hasattr(task, "_job_kind")


def hook(job: Any, name: str, default: Any = None) -> Any:
    """Return one of the job's hooks, or the default if a parameter of the user's has its name."""
    if isinstance(getattr(type(job), name, None), luigi.Parameter):
        return default
    return getattr(job, name, default)


def input_names(job: Any) -> list[str]:
    """Return the names of a join's inputs. A job with one format has none."""
    formats = hook(job, "input_format")
    return list(formats) if isinstance(formats, Mapping) else []


def mapper_name(input_name: str) -> str:
    """Return the name of the method that maps one input of a join."""
    return f"map_{input_name}"


def common_options(job_class: type) -> list[str]:
    """Return the options of every job, less any that this class defines for itself."""
    base = next(each for each in reversed(job_class.__mro__) if "_is_base" in vars(each))
    return [
        name
        for name, option in vars(base).items()
        if isinstance(option, luigi.Parameter) and getattr(job_class, name) is option
    ]


class Marks(msgspec.Struct):
    """What the engine notes on a job, all in one attribute. It is no part of the job's state."""

    pinned_to: Any = None
    """The invocation that the task belongs to, if that is not this process's own."""
    given_parameters: dict[str, str] | None = None
    feeds_typed_rows: bool = False
    feeds_join: bool = False
    forced_in: str = ""
    """The id of the invocation in which a forced job requires this one."""
    reads_dated_input: bool = False
    """Whether a job that has a date has passed its own input on to this one."""
    inherited_work_dir: str = ""
    side_file_place: Callable[[str], str] = str
    large_attributes: frozenset[str] = frozenset()


def marks_of(task: Any) -> Marks:
    """Return the engine's notes on a task."""
    if MARKS not in vars(task):
        vars(task)[MARKS] = Marks()
    marks: Marks = vars(task)[MARKS]
    return marks
