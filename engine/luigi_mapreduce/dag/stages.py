"""The stages as Luigi tasks. Each is described by its parameters and its run's folder, so any worker can take it."""

import html
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import luigi

from luigi_mapreduce.budget import MB
from luigi_mapreduce.dag import command, processes
from luigi_mapreduce.dag.isolation import Call
from luigi_mapreduce.dag.run import Outcome, Planned, Run, RunFolder
from luigi_mapreduce.dag.supervisor import supervise
from luigi_mapreduce.errors import InputChanged, explain
from luigi_mapreduce.stages.pipeline import Advance, Step, count_cores
from luigi_mapreduce.views.progress import percent
from luigi_mapreduce.views.summary import summary
from luigi_mapreduce.views.terminal import say

# Seconds in which a task can end after Ctrl-C, and in which a Hadoop job can be killed.
PATIENCE, HADOOP_PATIENCE = 0.5, 120
WORTH_MORE_WORKERS = 8 * MB
RELAYED = ("set_status_message", "set_progress_percentage", "set_tracking_url")


class Stage(luigi.Task):
    """One task of a run.

    A stage that fails ends its run, and the job then fails with the reason. So it is the job that Luigi reports,
    mails about and retries, and the other stages find nothing left to do, as do those of a killed command.
    """

    task_namespace = "mapreduce"
    stage: ClassVar[str]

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
        self.attempt(_execute, Step(self.stage, self.number, self.target, 0))

    def attempt(self, work: Callable[..., Outcome | None], *arguments: Any) -> None:
        """Call `work(run, files, *arguments, job)` in isolation, and again after a passing error."""
        processes.follow_luigi()
        files = self.files
        with files.taking_part() as goes_on:
            if not goes_on:
                return
            attempt = 1
            try:
                run = files.load()
                attempt = run.attempt
                outcome = self._call(run, partial(work, run, files, *arguments))
            except InputChanged as change:
                outcome = Outcome(starts_again=True, input_change=str(change), attempt=attempt)
            except Exception as error:
                outcome = Outcome(failure=explain(error))
                self._tell("set_status_message", html.escape(outcome.failure))
            if outcome:
                files.end(outcome)

    def _call(self, run: Run, work: Callable[[Any], Outcome | None]) -> Outcome | None:
        reporters = {name: partial(self._tell, name) for name in RELAYED}
        reporters["_show_progress"] = partial(self._show_progress, run)
        patience = HADOOP_PATIENCE if self.stage == "hadoop" else PATIENCE
        call = Call(work, run.prepared.parcel, self.threads or run.cores, reporters, patience, run.command.is_light)
        self._show_progress(run)
        with command.acting_for(run.command):
            return call.with_retries(f"{type(self).__name__} {self.number}")

    def _tell(self, reporter: str, *arguments: Any) -> None:
        with suppress(Exception):  # A luigid that is away loses the picture, and the task goes on.
            getattr(self, reporter)(*arguments)

    def _show_progress(self, run: Run) -> None:
        if run.reporters:
            with suppress(Exception):
                show_progress(self.files, *pickle.loads(run.reporters))


class Split(Stage):
    """Reads the input once, and cuts it into splits."""

    stage = "split"

    def output(self) -> luigi.LocalTarget:
        """The list of map tasks."""
        return luigi.LocalTarget(self.files.path / "round-1")

    def run(self) -> None:
        """Wait until the command has the output to itself, then split."""
        self.attempt(_split, processes.is_luigis_child())


class Map(Stage):
    """Turns one split into pairs."""

    stage = "map"

    def requires(self) -> Split:
        """The run's Split."""
        return Split(folder=self.folder, priority=self.priority)


class HadoopStreaming(Map):
    """Maps, shuffles and reduces on the cluster."""

    stage = "hadoop"


class Shuffle(Stage):
    """Gathers one partition from every map, and sorts it."""

    stage = "shuffle"


class Reduce(Stage):
    """Turns one partition into rows."""

    stage = "reduce"

    def requires(self) -> list[Stage]:
        """The partition's Shuffle, unless the run is over."""
        rounds = (self.files.round(number) or [] for number in range(2, 4))
        steps = [step for planned in rounds for step, _ in planned if step[:2] == ("shuffle", self.number)]
        return [self.clone(Shuffle, target=step.target) for step in steps]


class Merge(Stage):
    """Publishes the result, after yielding each round of tasks that it needs.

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

    def complete(self) -> bool:
        """Whether the run is over."""
        return self.files.is_over()

    def run(self) -> Iterator[list[Stage]]:
        """Luigi starts this again after each yield, so a round is planned once and then read back."""
        for number in count(1):
            if self.files.round(number) is None:
                self.attempt(_go_on, number)
            if self.files.is_over():
                break
            yield self._tasks(self.files.round(number) or [])
        self.files.wait_for_release()

    def _tasks(self, planned: list[Planned]) -> list[Stage]:
        """With several workers each task has one thread, but those of a last round that is not full share the rest."""
        cores = self.files.load().cores
        slots = min(cores or count_cores(), count_cores()) if processes.is_luigis_child() else 1
        tasks: list[Stage] = []
        for stage in (Map, HadoopStreaming, Shuffle, Reduce):
            steps = [each for each in planned if each.step.stage == stage.stage]
            pending = [step.number for step, is_reused in steps if not is_reused]
            last = pending[len(pending) - len(pending) % slots :]
            lanes = {number: at % (cores or 1) for at, number in enumerate(pending)}
            for step, _ in steps:
                threads = 0 if slots == 1 else slots // len(last) if step.number in last else 1
                # Luigi runs only one task at a time that needs a resource which it has not been told of.
                lane = {f"{self.files.path.name[:20]} core {lanes.get(step.number, 0)}": 1} if cores else {}
                needs = {**self.needs, **lane}
                tasks.append(self.clone(stage, number=step.number, target=step.target, threads=threads, needs=needs))
        return tasks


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
    stage.files.end(Outcome(failure=f"A worker died in {type(stage).__name__}. Run again to resume. ({cause})"))


def show_progress(files: RunFolder, set_message: Callable[[str], None], set_percentage: Callable[[int], None]) -> None:
    """Show a run's progress as its job's, in luigid's visualiser, which takes a message as HTML."""
    stages = files.progress({})
    set_percentage(percent(stages))
    set_message("<br>".join(html.escape(f"{name}: {stage.describe()}") for name, stage in stages.items()))


def _advancer(files: RunFolder, step: Step, job: Any) -> Advance:
    """Only the end of a task makes it whole."""
    write, shown = files.advancer(step.stage, step.number), time.monotonic()

    def advance(share: float) -> None:
        nonlocal shown
        write(min(share, 0.99))
        if time.monotonic() - shown > 1:
            shown = time.monotonic()
            job._show_progress()

    return advance


def _split(run: Run, files: RunFolder, has_workers: bool, job: Any) -> Outcome | None:
    output = run.assignment.output
    if getattr(output.manifest(), "command", None) != run.earlier_command:
        return Outcome(starts_again=True, attempt=run.attempt)  # Another run has finished while this one waited.
    output.check_clear(run.assignment.export)
    pipeline = run.pipeline(job)
    pipeline.store.remove(pipeline.store.names("draft"))
    step = pipeline.split_step
    files.write_round(0, [Planned(step, is_reused := pipeline.is_done(step))])
    if not is_reused:
        pipeline.execute(step, _advancer(files, step, job))
        files.advancer("split", 0)(1)
    planned = run.plan(pipeline, 1)
    is_large = sum(step.size for step, is_reused in planned if not is_reused) > WORTH_MORE_WORKERS
    is_alone = not (has_workers or run.cores == 1 or count_cores() == 1 or run.assignment.remote)
    if is_large and is_alone and not pipeline.kernel.is_vectorised:
        say(f"{run.assignment.name} has one worker. With workers={count_cores()} it would use every core.", error=True)
    files.write_round(1, planned)
    return None


def _execute(run: Run, files: RunFolder, step: Step, job: Any) -> None:
    advance = _advancer(files, step, job)
    pipeline = run.pipeline(job, advance)
    pipeline.execute(step, advance)
    if command.is_assisting() and step.stage != "hadoop":
        run.check_surroundings(pipeline.store, step.target)
    files.advancer(step.stage, step.number)(1)


def _go_on(run: Run, files: RunFolder, number: int, job: Any) -> Outcome | None:
    """Plan the next round or, when there is none, publish."""
    pipeline = run.pipeline(job)
    if planned := run.plan(pipeline, number):
        files.write_round(number, planned)
        return None
    step = Step("merge", 0, "", pipeline.input_size)
    files.write_round(9, [Planned(step, False)])
    files.forget_job()
    record = run.publish(job, pipeline, _advancer(files, step, job))
    files.advancer("merge", 0)(1)
    warning = "The input has changed since it was read. Run again to take that in." if run.is_overtaken() else ""
    return Outcome(list(summary(record, run.assignment.output)), warning)
