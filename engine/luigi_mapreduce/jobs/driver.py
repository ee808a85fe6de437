"""One job from start to end: take the lock, run the stages until the result is fresh, and tell the user."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from luigi.worker import fork_lock

from luigi_mapreduce.budget import MB
from luigi_mapreduce.dag import processes
from luigi_mapreduce.dag.hadoop import on_hadoop
from luigi_mapreduce.dag.interpreter import in_fresh_interpreter
from luigi_mapreduce.dag.luigid import Visualiser
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.dag.stages import HadoopJobTask, Map, Merge, Reduce, Session, Shuffle, Split, Stage
from luigi_mapreduce.dag.worker import StageWorker
from luigi_mapreduce.errors import InputChanged, RunError, explain
from luigi_mapreduce.formats.paths import find_files, shown
from luigi_mapreduce.jobs import command_line
from luigi_mapreduce.jobs.assignment import Assignment, Snapshot
from luigi_mapreduce.stages.pipeline import count_cores
from luigi_mapreduce.store import output as files
from luigi_mapreduce.store import record
from luigi_mapreduce.store.lock import locked
from luigi_mapreduce.store.stamps import stamp
from luigi_mapreduce.views.progress import Display, Progress, display_for_stderr
from luigi_mapreduce.views.summary import summary
from luigi_mapreduce.views.terminal import say

ATTEMPTS = 3
SMALL_INPUT = MB


def carry_out(assignment: Assignment, visualiser: Visualiser | None) -> str | None:
    """Bring the result up to date, in this process if it is fit for that. Returns why it failed, if it did."""
    try:
        if not processes.can_use_polars():
            return _elsewhere(carry_out, assignment, visualiser)
        with assignment.code.running():
            assignment.job.init_local()
            if processes.can_fork() or _suits_one_process(assignment):
                return _drive(assignment, visualiser)
            return _elsewhere(_drive, assignment, visualiser)
    except Exception as error:
        return explain(error)


def _elsewhere(step: Callable[..., str | None], assignment: Assignment, visualiser: Visualiser | None) -> str | None:
    return in_fresh_interpreter(partial(step, assignment, visualiser), assignment.code)


def _suits_one_process(assignment: Assignment) -> bool:
    if assignment.job.dry_run:
        return True
    if assignment.cores or assignment.remote:
        return assignment.cores == 1 or assignment.remote is not None
    return sum(file.stamp.size for file in find_files(assignment.inputs, assignment.output)) < SMALL_INPUT


def _drive(assignment: Assignment, visualiser: Visualiser | None) -> str | None:
    job, output = assignment.job, assignment.output
    try:
        if job.dry_run:
            _foretell(assignment)
            return None
        find_files(assignment.inputs, output)  # A missing input must leave no folder behind.
        output.create()
        waiting = f"Waiting for {{}}, which is writing to {shown(output.folder)}."
        with locked(output.work / "lock", job.task_family, lambda who: say(waiting.replace("{}", who, 1), error=True)):
            _renew(assignment, visualiser)
            if job.trace or job.trace_key:
                _trace(assignment)
    except Exception as error:
        return explain(error)
    return None


def _renew(assignment: Assignment, visualiser: Visualiser | None) -> None:
    output = assignment.output
    for attempts_left in reversed(range(ATTEMPTS)):
        snapshot = assignment.snapshot()
        if not (reasons := assignment.reasons(snapshot)):
            say(f"{assignment.job.task_family} is up to date: {assignment.result}")
            return
        run = assignment.start(snapshot, reasons)
        output.check_clear(run.presentation.export)
        if assignment.remote:
            run.pipeline = on_hadoop(run, assignment)
        run.pipeline.store.remove(run.pipeline.store.names("draft"))
        try:
            with _conducting(run, assignment.cores, visualiser) as conductor:
                _run_stages(conductor)
        except InputChanged as change:
            if not attempts_left:
                raise RunError(f"{change} That happened {ATTEMPTS} times: run again when it is written.") from None
            say(f"{change} Starting over.", error=True)
        else:
            say(*summary(record.load(output.folder / files.RUN), output))
            _warn_if_overtaken(snapshot)
            return


def _warn_if_overtaken(snapshot: Snapshot) -> None:
    if any(stamp(file.path) != file.stamp for file in snapshot.inputs):
        say("The input has changed since it was read. Run again to take that in.", error=True)


class Conductor:
    """Gives a run's tasks to the worker a stage at a time, since each stage's names come from the one before."""

    def __init__(self, session: Session, worker: StageWorker, cores: int | None, visualiser: Visualiser | None) -> None:
        self.session, self.visualiser = session, visualiser
        self._worker, self.cores = worker, cores

    def tasks(self, stage: type[Stage], sizes: Sequence[int]) -> list[Stage]:
        run = self.session.run
        tasks = [stage(run.occasion.job, run.pipeline.store.run_id, index) for index in range(len(sizes))]
        self.session.progress.begin(stage.stage, sizes, [stage.stage != "merge" and task.complete() for task in tasks])
        return tasks

    def build(self, tasks: list[Stage], in_parallel: bool = False) -> None:
        cores = self.cores or count_cores()
        if in_parallel and cores > 1 and processes.can_fork():
            # A thread each, but the tasks of a last round that is not full share the spare cores.
            pending = [task.index for task in tasks if not task.complete()]
            last_round = pending[len(pending) - len(pending) % cores :]
            self.session.threads = dict.fromkeys(pending, 1) | {index: cores // len(last_round) for index in last_round}
            self._worker.build(tasks, cores)
        else:
            # The thread count outlasts the run, so it is set only in a process that is all ours.
            self.session.threads = dict.fromkeys(range(len(tasks)), self.cores if command_line.is_adopted() else None)
            self._worker.build(tasks)

    def finish(self, merge: type[Stage], size: int) -> None:
        self.build(tasks := self.tasks(merge, [size]))
        if self.visualiser:
            self.visualiser.show(self.session.progress.stages)
            self.visualiser.link(new_deps=[tasks[0].task_id])


@contextmanager
def _conducting(run: Run, cores: int | None, visualiser: Visualiser | None) -> Iterator[Conductor]:
    session = Session.active[run.pipeline.store.run_id] = Session(run, Progress(), os.getpid())
    displays: list[Display] = [display_for_stderr(), *([visualiser] if visualiser else [])]
    try:
        with session.progress.shown(displays, fork_lock), StageWorker(visualiser) as worker:
            yield Conductor(session, worker, cores, visualiser)
    finally:
        del Session.active[run.pipeline.store.run_id]


def _run_stages(conductor: Conductor) -> None:
    session, pipeline = conductor.session, conductor.session.run.pipeline
    shares_out = conductor.cores or pipeline.settings.split_size or not pipeline.kernel.is_vectorised
    for steps in pipeline.rounds():
        session.steps |= {step[:2]: step for step in steps}
        for stage in (Split, Map, HadoopJobTask, Shuffle, Reduce):
            if sizes := [step.size for step in steps if step.stage == stage.stage]:
                is_large = pipeline.input_size > SMALL_INPUT or (len(sizes) > 1 and bool(shares_out))
                conductor.build(
                    tasks := conductor.tasks(stage, sizes), is_large and stage not in (Split, HadoopJobTask)
                )
                session.tasks += tasks
    conductor.finish(Merge, pipeline.input_size)


def _foretell(assignment: Assignment) -> None:
    from luigi_mapreduce.views.dry_run import dry_run

    name, snapshot = assignment.job.task_family, assignment.snapshot()
    if not (reasons := assignment.reasons(snapshot)):
        say(f"{name} is up to date: {assignment.result}. Nothing would run.")
        return
    assignment.output.check_clear(assignment.job.format)
    say(f"{name} would write {assignment.result}, because:", *(f"  {reason}" for reason in reasons))
    if assignment.remote:
        say("It would submit a Hadoop job, unless one has already run this code on the same content.")
    else:
        say("Stages:", *dry_run(assignment.start(snapshot, reasons).pipeline))


def _trace(assignment: Assignment) -> None:
    from luigi_mapreduce.views.trace import Trace

    if assignment.remote and assignment.remote.inputs:
        raise RunError("--trace reads the input here, so it needs a local --input. The result is written.")
    run = assignment.start(assignment.snapshot(), [])
    if not run.pipeline.is_done(run.pipeline.split_step):
        run.pipeline.execute(run.pipeline.split_step)
    say("", *Trace(run.pipeline, assignment.job.trace_key or None).lines())
