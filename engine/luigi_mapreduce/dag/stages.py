"""The stages as Luigi tasks.

Each is described by its parameters and its attempt's directory, so any worker can take it.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import luigi

from luigi_mapreduce.dag import invocation, loading, luigi_compat, signals
from luigi_mapreduce.dag.attempt_directory import AttemptDirectory, Outcome
from luigi_mapreduce.dag.stage_work import StageWork
from luigi_mapreduce.dag.supervisor import supervise
from luigi_mapreduce.errors import InputChanged, explain
from luigi_mapreduce.runners.base import count_cores
from luigi_mapreduce.stages.task import Task


class Stage(luigi.Task):
    """One task of an attempt.

    A stage that fails ends its attempt, and the job then fails with the reason. So it is the job
    that Luigi reports, mails about and retries. The other stages find nothing left to do, as do
    those of a killed command.
    """

    task_namespace = "mapreduce"
    stage: ClassVar[str]
    patience: ClassVar[float] = 0.5
    """Seconds in which it may clean up after Ctrl-C."""
    _works_in_child = True

    folder: Any = luigi.Parameter()
    number: Any = luigi.IntParameter(default=0)
    target: Any = luigi.Parameter(default="")
    threads: Any = luigi.IntParameter(default=0, significant=False)
    priority: Any = luigi.FloatParameter(default=0, significant=False)
    worker_timeout: Any = luigi.OptionalFloatParameter(default=None, significant=False)
    needs: Any = luigi.DictParameter(default={}, significant=False)

    @property
    def directory(self) -> AttemptDirectory:
        """Return the attempt's directory."""
        return AttemptDirectory(Path(self.folder))

    def process_resources(self) -> dict[str, int]:
        """Return the job's resources, and a share of its `cores`."""
        return dict(self.needs)

    def output(self) -> luigi.LocalTarget:
        """Return the task's work file."""
        return luigi.LocalTarget(self.directory.path.parent / self.target)

    def complete(self) -> bool:
        """Return True if the work file is there, or the attempt is over."""
        return self.output().exists() or self.directory.is_over()

    def run(self) -> Any:
        """Run the stage's task."""
        self.call(partial(_execute, Task(self.stage, self.number, self.target, 0)))

    def call(self, work: Callable[[StageWork], None]) -> None:
        """Do some work in a process that has loaded the job. A failure ends the attempt."""
        signals.follow_luigi_worker()
        directory = self.directory
        with directory.taking_part() as goes_on:
            if not goes_on:
                return
            try:
                attempt = directory.load()
                name = f"{type(self).__name__} {self.number}"
                in_child = partial(_work_on, directory, work)
                with invocation.acting_for(attempt.invocation):
                    attempt.call(in_child, name, self.threads, self.patience, reporter=self)
            except Exception as error:
                input_changed = isinstance(error, InputChanged)
                directory.end(Outcome(explain(error), input_changed=input_changed))


class Split(Stage):
    """Reads the input once, and cuts it into splits."""

    stage = "split"

    def output(self) -> luigi.LocalTarget:
        """Return the list of map tasks."""
        return luigi.LocalTarget(self.directory.path / "stage-1")

    def run(self) -> None:
        """Split the input, and plan the maps."""
        has_one_worker = not luigi_compat.has_several_workers()
        has_idle_cores = has_one_worker and (self.threads or count_cores()) > 1
        self.call(partial(StageWork.split, has_idle_cores=has_idle_cores))


class Map(Stage):
    """Turns one split into pairs."""

    stage = "map"

    def requires(self) -> Split:
        """Return the attempt's Split."""
        return Split(folder=self.folder, priority=self.priority)


class HadoopStreaming(Map):
    """Maps, shuffles and reduces on the cluster."""

    stage = "hadoop"
    patience = 120


class Dask(Map):
    """Has a Dask cluster split, map, shuffle and reduce."""

    stage = "dask"
    patience = 60


class Shuffle(Stage):
    """Gathers one partition from every map."""

    stage = "shuffle"


class Reduce(Stage):
    """Turns one partition into rows."""

    stage = "reduce"

    def requires(self) -> list[Stage]:
        """Return the partition's Shuffle, unless the attempt is over."""
        return [
            self.clone(Shuffle, target=task.target)
            for task in self.directory.stage(2)
            if (task.stage, task.number) == ("shuffle", self.number)
        ]


class Merge(Stage):
    """Yields the tasks of each stage in turn, and then publishes the result.

    The job yields only this, so Luigi need not start the job's own `run` again for each stage.
    Its `threads` are the job's `cores`.
    """

    stage = "merge"

    def requires(self) -> Split:
        """Return the attempt's Split."""
        return self.clone(Split)  # type: ignore[no-any-return]

    def output(self) -> luigi.LocalTarget:
        """Return the file that says how the attempt ended."""
        return luigi.LocalTarget(self.directory.path / "outcome")

    def run(self) -> Iterator[list[Stage]]:
        """Luigi starts this again after each yield, so a stage is planned once and read back."""
        directory = self.directory
        for number in count(1):
            if not directory.stage(number):
                self.call(partial(StageWork.plan_or_publish, number=number))
            if directory.is_over():
                break
            tasks = directory.stage(number)
            yield [each for kind in PLANNED for each in self._luigi_tasks(kind, tasks)]
        # The supervisor lets go once it has cleared its progress bars, and said how it ended.
        while directory.has_output():
            time.sleep(0.002)

    def _luigi_tasks(self, kind: type[Stage], tasks: list[Task]) -> Iterator[Stage]:
        """Yield a Luigi task for each pending task of one stage."""
        work = self.directory.path.parent
        own = [task for task in tasks if task.stage == kind.stage]
        pending = [task for task in own if not (work / task.target).exists()]
        if luigi_compat.has_several_workers():
            # A large task that came last would leave the other workers idle.
            pending.sort(key=lambda task: task.size.bit_length(), reverse=True)
        for position, task in enumerate(pending):
            needs = dict(self.needs)
            if self.threads:
                # Luigi runs one task at a time that needs a resource which it was not told of.
                needs[f"{self.directory.path.name[:20]} core {position % self.threads}"] = 1
            threads = self._threads_for(position, len(pending))
            yield self.clone(
                kind, number=task.number, target=task.target, threads=threads, needs=needs
            )

    def _threads_for(self, position: int, pending: int) -> int:
        """Give each of several workers one thread. The last few tasks share the idle cores."""
        slots = min(self.threads or count_cores(), count_cores())
        if slots == 1 or not luigi_compat.has_several_workers():
            return int(self.threads)
        side_by_side = min(slots, pending - position // slots * slots)
        return slots // side_by_side


PLANNED = (Map, HadoopStreaming, Dask, Shuffle, Reduce)
"""The Luigi task for each stage that a runner may plan."""


@Merge.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)  # type: ignore[untyped-decorator]
def _start_supervising(merge: Merge, _split: Split) -> None:
    """Luigi calls this in the worker's own process, which alone lasts as long as the attempt."""
    try:
        supervise(merge.directory)
    except KeyboardInterrupt as stop:  # Luigi would drop it.
        signals.stop_again(stop)


@Stage.event_handler(luigi.Event.PROCESS_FAILURE)  # type: ignore[untyped-decorator]
@Stage.event_handler(luigi.Event.TIMEOUT)  # type: ignore[untyped-decorator]
@Stage.event_handler(luigi.Event.FAILURE)  # type: ignore[untyped-decorator]
def _end_the_attempt(stage: Stage, cause: object) -> None:
    """Luigi's own process for the task was lost."""
    name = type(stage).__name__
    stage.directory.end(Outcome(f"A worker died in {name}. Run again to resume. ({cause})"))


def _work_on(directory: AttemptDirectory, work: Callable[[StageWork], None], job: Any) -> None:
    # The child holds the lock too, since it may outlive a killed task by a moment.
    with directory.taking_part() as goes_on:
        if goes_on:
            work(StageWork(loading.loaded.attempt, directory, job))


def _execute(task: Task, work: StageWork) -> None:
    work.execute(task, invocation.is_assisting())
