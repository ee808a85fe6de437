"""The stages as Luigi tasks. Each is described by its parameters and its run's folder, so any worker can take it."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import luigi

from luigi_mapreduce.dag import command, luigid, processes, rounds
from luigi_mapreduce.dag.folder import Outcome, RunFolder
from luigi_mapreduce.dag.isolation import Call
from luigi_mapreduce.dag.supervisor import supervise
from luigi_mapreduce.errors import InputChanged, explain
from luigi_mapreduce.stages.pipeline import Task, count_cores


class Stage(luigi.Task):
    """One task of a run.

    A stage that fails ends its run, and the job then fails with the reason. So it is the job that Luigi reports,
    mails about and retries, and the other stages find nothing left to do, as do those of a killed command.
    """

    task_namespace = "mapreduce"
    stage: ClassVar[str]
    patience: ClassVar[float] = 0.5
    """Seconds in which it may clean up after Ctrl-C."""

    folder: Any = luigi.Parameter()
    number: Any = luigi.IntParameter(default=0)
    target: Any = luigi.Parameter(default="")
    threads: Any = luigi.IntParameter(default=0, significant=False)
    priority: Any = luigi.FloatParameter(default=0, significant=False)
    worker_timeout: Any = luigi.OptionalFloatParameter(default=None, significant=False)
    needs: Any = luigi.DictParameter(default={}, significant=False)

    @property
    def files(self) -> RunFolder:
        """The run's folder."""
        return RunFolder(Path(self.folder))

    def process_resources(self) -> dict[str, int]:
        """Those of the job, and a share of its `cores`."""
        return dict(self.needs)

    def output(self) -> luigi.LocalTarget:
        """A file in `_work/`."""
        return luigi.LocalTarget(self.files.path.parent / self.target)

    def complete(self) -> bool:
        """Also when the run is over."""
        return self.output().exists() or self.files.is_over()

    def run(self) -> Any:
        """Do the stage's step."""
        self.attempt(rounds.execute, Task(self.stage, self.number, self.target, 0))

    def attempt(self, work: Callable[..., None], *arguments: Any) -> None:
        """Call `work(run, files, *arguments, job)` in isolation, and again after a passing error."""
        processes.follow_luigi()
        with self.files.taking_part() as goes_on:
            if not goes_on:
                return
            try:
                run = self.files.load()
                work = partial(
                    _reporting, luigid.line_of(self), partial(work, run, self.files, *arguments)
                )
                call = Call(
                    work, run.prepared.parcel, self.threads, self.patience, run.command.is_light
                )
                with command.acting_for(run.command):
                    call.with_retries(f"{type(self).__name__} {self.number}")
            except Exception as error:
                self.files.end(
                    Outcome(explain(error), input_changed=isinstance(error, InputChanged))
                )


class Split(Stage):
    """Reads the input once, and cuts it into splits."""

    stage = "split"

    def output(self) -> luigi.LocalTarget:
        """The list of map tasks."""
        return luigi.LocalTarget(self.files.path / "round-1")

    def run(self) -> None:
        """Split, and plan the maps."""
        self.attempt(
            rounds.split, not processes.is_luigis_child() and (self.threads or count_cores()) > 1
        )


class Map(Stage):
    """Turns one split into pairs."""

    stage = "map"

    def requires(self) -> Split:
        """The run's Split."""
        return Split(folder=self.folder, priority=self.priority)


class HadoopStreaming(Map):
    """Maps, shuffles and reduces on the cluster."""

    stage = "hadoop"
    patience = 120


class Shuffle(Stage):
    """Gathers one partition from every map, and sorts it."""

    stage = "shuffle"


class Reduce(Stage):
    """Turns one partition into rows."""

    stage = "reduce"

    def requires(self) -> list[Stage]:
        """The partition's Shuffle, unless the run is over."""
        steps = [*self.files.round(2), *self.files.round(3)]
        return [
            self.clone(Shuffle, target=step.target)
            for step in steps
            if step[:2] == ("shuffle", self.number)
        ]


class Merge(Stage):
    """Publishes the result, after yielding each round of tasks that it needs. Its `threads` are the job's `cores`.

    The job yields only this. Were it to yield the rounds itself, an assistant could be running it between two of
    them, and the command's worker, with nothing pending, would quit in mid-run.
    """

    stage = "merge"

    def requires(self) -> Split:
        """The run's Split."""
        return self.clone(Split)  # type: ignore[no-any-return]

    def output(self) -> luigi.LocalTarget:
        """How the run ended."""
        return luigi.LocalTarget(self.files.path / "outcome")

    def run(self) -> Iterator[list[Stage]]:
        """Luigi starts this again after each yield, so a round is planned once and then read back."""
        for number in count(1):
            if not self.files.round(number):
                self.attempt(rounds.plan_or_publish, number)
            if self.files.is_over():
                break
            steps = self.files.round(number)
            yield [
                task
                for stage in (Map, HadoopStreaming, Shuffle, Reduce)
                for task in self._tasks(stage, steps)
            ]
        while (
            self.files.has_output()
        ):  # Until the command has cleared its progress bars, and said how the run ended.
            time.sleep(0.002)

    def _tasks(self, stage: type[Stage], steps: list[Task]) -> Iterator[Stage]:
        """With several workers each task has one thread, but those of a last round that is not full share the rest."""
        slots = (
            min(self.threads or count_cores(), count_cores()) if processes.is_luigis_child() else 1
        )
        work = self.files.path.parent
        pending = [
            step
            for step in steps
            if step.stage == stage.stage and not (work / step.target).exists()
        ]
        for at, step in enumerate(pending):
            # Luigi runs only one task at a time that needs a resource which it has not been told of.
            lane = (
                {f"{self.files.path.name[:20]} core {at % self.threads}": 1} if self.threads else {}
            )
            together = min(slots, len(pending) - at // slots * slots)
            threads = slots // together if slots > 1 else self.threads
            yield self.clone(
                stage,
                number=step.number,
                target=step.target,
                threads=threads,
                needs={**self.needs, **lane},
            )


@Merge.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)  # type: ignore[untyped-decorator]
def _start_supervising(merge: Merge, _split: Split) -> None:
    """Luigi calls this in the worker's own process, which alone lasts as long as the run."""
    try:
        supervise(merge.files)
    except KeyboardInterrupt as stop:  # Luigi would drop it.
        processes.stop_again(stop)


@Stage.event_handler(luigi.Event.PROCESS_FAILURE)  # type: ignore[untyped-decorator]
@Stage.event_handler(luigi.Event.TIMEOUT)  # type: ignore[untyped-decorator]
@Stage.event_handler(luigi.Event.FAILURE)  # type: ignore[untyped-decorator]
def _end_the_run(stage: Stage, cause: object) -> None:
    """Luigi's own process for the task was lost."""
    stage.files.end(
        Outcome(f"A worker died in {type(stage).__name__}. Run again to resume. ({cause})")
    )


def _reporting(line: bytes, work: Callable[[Any], None], job: Any) -> None:
    vars(job).update(luigid.reporters(line))
    work(job)
