"""What a stage task does once it has the job to itself: plan a round of steps, do one, or publish."""

from itertools import islice
from typing import Any

from luigi_mapreduce.budget import MB
from luigi_mapreduce.dag import command, settings
from luigi_mapreduce.dag.folder import Outcome, RunFolder
from luigi_mapreduce.dag.publish import publish, warning
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.stages.pipeline import Pipeline, Task, count_cores
from luigi_mapreduce.views.progress import Board
from luigi_mapreduce.views.summary import summary
from luigi_mapreduce.views.terminal import say

WORTH_MORE_WORKERS = 8 * MB


def split(run: Run, files: RunFolder, has_idle_cores: bool, job: Any) -> None:
    """Split the input, and plan the maps."""
    run.assignment.output.check_clear(run.assignment.export)
    pipeline = run.pipeline(job)
    pipeline.store.remove(pipeline.store.names("draft"))
    for step in _plan(files, pipeline, 0):
        with Board(files.path).task(step) as advance:
            pipeline.execute(step, advance)
    is_large = sum(step.size for step in _plan(files, pipeline, 1)) > WORTH_MORE_WORKERS
    if is_large and has_idle_cores and not (pipeline.kernel.is_vectorised or run.assignment.remote):
        say(
            f"{run.assignment.name} has one worker. With workers={count_cores()} it would use every core.",
            error=True,
        )


def execute(run: Run, files: RunFolder, step: Task, job: Any) -> None:
    """Do one step."""
    with Board(files.path).task(step) as advance:
        (pipeline := run.pipeline(job, advance)).execute(step, advance)
        if command.is_assisting() and run.surroundings and step.stage != "hadoop":
            settings.check_surroundings(run.surroundings, pipeline.store, step.target)


def plan_or_publish(run: Run, files: RunFolder, number: int, job: Any) -> None:
    """Plan a round. If there is none left, publish the result and end the run."""
    _plan(files, pipeline := run.pipeline(job), number)
    if not files.round(number):
        files.forget_job()
        (board := Board(files.path)).begin(
            steps := [Task("merge", 0, "", pipeline.input_size)], steps
        )
        with board.task(*steps) as advance:
            record = publish(run, job, pipeline, advance)
        files.end(Outcome(warning(run), tuple(summary(record, run.assignment.output))))


def _plan(files: RunFolder, pipeline: Pipeline, number: int) -> list[Task]:
    """A round's pending steps. A target that cannot be reused is removed, so one that exists is right."""
    steps = next(islice(pipeline.rounds(), number, None), [])
    pending = [step for step in steps if not pipeline.is_done(step)]
    pipeline.store.remove(step.target for step in pending)
    Board(files.path).begin(steps, pending)
    files.write_round(number, steps)
    return pending
