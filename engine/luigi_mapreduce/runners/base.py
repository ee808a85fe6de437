"""The interface of a runner, which decides what tasks a job has and where they run.

A Backend is the part that needs none of the job's code. It answers the questions by which a
result is judged, and makes the Runner inside a process that has loaded the job.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import JobSpec, Source
from luigi_mapreduce.runners.bundle import JobBundle
from luigi_mapreduce.stages.merge import JobResult, OutputOptions
from luigi_mapreduce.stages.task import Advance, Task, ignore_progress
from luigi_mapreduce.storage.listing import InputFile


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Fingerprints(NamedTuple):
    """For each stage, a hash of the code, options and side files that bear on it."""

    map: str
    reduce: str
    merge: str
    named_maps: Mapping[str, str] = {}
    """In a join, the hash of what bears on the maps of each input."""


class Bundler(Protocol):
    """Packs a job for machines that share no files with this one."""

    def pack(self, own_places: Iterable[str] = ()) -> JobBundle:
        """Return the job, its modules and the files that it is known to read.

        `own_places` are those beside the bundle's files at which the runner puts its own.
        """

    def review(self, found: Reads) -> bool:
        """Return True if a machine lacked something that it read, which `pack` now includes.

        Otherwise rewrite `found`, so that the reads can be checked on this machine.
        """


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """A loaded job in one attempt: all that a runner needs beside the JobSpec."""

    kernel: Kernel
    output_options: OutputOptions
    fingerprints: Fingerprints
    inputs: Mapping[str, list[InputFile]]
    """The files of each input that this machine lists and reads."""
    cluster_inputs: Mapping[str, Mapping[str, str]]
    """For each input, the version of each file that only the backend can read."""
    sees_full_paths: bool = True
    """Whether a mapper that knows its file may see where the project lies, and not just names."""
    store: Store
    recording: Callable[[str], AbstractContextManager[Reads]]
    """Wraps the job's code in the task that has this target, and gives what the code read."""
    bundler: Callable[[], Bundler]
    announce: Callable[[str, str], None]
    """Tells the user of a cluster's job. It takes a description and any tracking URL."""
    own_cluster: Callable[[], object]
    """Starts the cluster that the job asks for, or returns None."""


class Progress(Protocol):
    """Shows how far each stage is."""

    def begin(self, tasks: Sequence[Task], pending: Collection[Task], /) -> None:
        """Enter some tasks. Those that are not pending are reused."""

    def task(self, task: Task, /) -> AbstractContextManager[Advance]:
        """Give what takes the share of a task that is done. It is whole when the block ends."""


class Runner(ABC):
    """Plans and runs the tasks of every stage before Merge."""

    progress: Progress
    """For a runner that does several stages within one task. It is set before that runs."""

    @abstractmethod
    def stages(self) -> Iterator[list[Task]]:
        """Yield the tasks of each stage. Ask for a stage only when the one before it is done."""

    @abstractmethod
    def is_done(self, task: Task) -> bool:
        """Return True if the task's target can be reused."""

    @abstractmethod
    def execute(self, task: Task, advance: Advance = ignore_progress) -> None:
        """Run one task, and commit its target."""

    @abstractmethod
    def result(self) -> JobResult:
        """Return what the finished tasks made, for Merge."""

    def notes(self) -> list[str]:
        """Return lines for the summary, on how each input of a join was read."""
        return []


class Backend(ABC):
    """Where a job runs, as far as that can be known without its code."""

    has_own_scheduler = False
    """Whether the tasks after Split run elsewhere, so that local workers make no difference."""
    imposes_variables = False
    """Whether a variable that the job reads has this machine's value, even if a node's differs."""
    outlook = ""
    """What a dry run says, if the local work files do not show what would run."""

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec

    @abstractmethod
    def runner(self, context: RunContext) -> Runner:
        """Return the runner of the loaded job."""

    def reads_in_place(self, path: str) -> bool:
        """Return True if the backend lists and reads this input path by itself."""
        return False

    def list_inputs(self, source: Source) -> dict[str, str]:
        """Return the version of each file under an input's paths, if they are read in place."""
        return {}

    @property
    def result_location(self) -> str | None:
        """Return where the backend keeps the result, unless that comes to this machine."""
        return None

    def result_version(self) -> str:
        """Return a text that changes whenever the result at `result_location` does."""
        return ""

    def read_manifest(self) -> bytes | None:
        """Return the manifest that lies with the result at `result_location`, if any does."""
        return None

    def write_manifest(self, data: bytes) -> None:  # noqa: B027 - most results are not kept there
        """Store a manifest with the result at `result_location`, without changing its version."""
