"""A job's own part in its run: see whether one is needed, start it, and end as it did."""

from contextlib import chdir
from typing import Any

from luigi_mapreduce.dag import command, luigid, previews, processes, settings
from luigi_mapreduce.dag.assignment import Assignment
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.folder import RunFolder, wait_for_output
from luigi_mapreduce.dag.isolation import ATTEMPTS
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.dag.stages import Merge
from luigi_mapreduce.errors import JobFailed, RunError, explain
from luigi_mapreduce.jobs import freshness, places
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.views.terminal import say

# For a worker that is run without its `with` block, and so cannot be told from the next.
_UNKNOWN_COMMAND = Command.new()


def next_stages(job: Any) -> Merge | None:
    """What the job waits for next. There is nothing once it is done."""
    processes.follow_luigi()
    here = job._pinned_command or command.current() or _UNKNOWN_COMMAND
    try:
        with (
            command.acting_for(job._pinned_command),
            chdir(here.folder if job._pinned_command else "."),
        ):
            files = _next_run(job, here)
    except JobFailed:
        raise
    except Exception as error:
        say(f"{job.task_family} failed: {explain(error)}", error=True)
        raise JobFailed(explain(error)) from None
    # A job that has begun comes before the next, so that two commands never each hold what the other waits for.
    terms = {
        "priority": job.priority + 0.5,
        "worker_timeout": job.worker_timeout,
        "needs": job.process_resources(),
    }
    return files and Merge(folder=str(files.path), threads=job.cores or 0, **terms)


def _next_run(job: Any, here: Command) -> RunFolder | None:
    if job.dry_run and (waiting := [task for task in places.upstream(job) if not task.complete()]):
        say(f"{job.task_family} would run after {', '.join(task.task_family for task in waiting)}.")
        return None
    assignment = places.assignment(job)
    if rivals := freshness.rivals(job, here):
        raise RunError(
            f"{rivals[0]} writes to {assignment.result} too. Give each task an output of its own."
        )
    if earlier := RunFolder.all_in(assignment.output.work, here.id):
        files = _go_on_from(earlier[0], job, assignment, here)
    else:
        if job.sample and not (job.input_path or job.feeders()):
            say(f"No --input was given, so {job.task_family} reads its sample.")
        if job.dry_run:
            previews.dry_run(Run.of(job, assignment, here))
            return None
        files = _start(job, assignment, here, attempt=1)
    if not files and (job.trace or job.trace_key):
        previews.trace(Run.of(job, assignment, here))
    return files


def _go_on_from(
    files: RunFolder, job: Any, assignment: Assignment, here: Command
) -> RunFolder | None:
    if not files.is_over():
        return files
    outcome, job._prepared = files.outcome(), None
    files.remove()
    if outcome is None:
        return _start(job, assignment, here, files.attempt)
    if outcome.summary:
        assignment.output.settle()
        return None
    if not outcome.input_changed:
        raise JobFailed(outcome.complaint)
    if files.attempt == ATTEMPTS:
        raise RunError(
            f"{outcome.complaint} That happened {ATTEMPTS} times: run again when it is written."
        )
    say(f"{outcome.complaint} Starting over.", error=True)
    return _start(job, assignment, here, files.attempt + 1)


def _start(job: Any, assignment: Assignment, here: Command, attempt: int) -> RunFolder | None:
    """A new run, unless the result is up to date once any other has ended."""
    output = assignment.output

    def stand_aside(holder: str) -> None:
        say(f"Waiting for {holder}, which is writing to {shown(output.folder)}.", error=True)
        if (
            job.process_resources() and job.decrease_running_resources
        ):  # The holder's stages may need them.
            job.decrease_running_resources(job.process_resources())

    wait_for_output(output.work, stand_aside)
    replaces = output.manifest_stamp()
    if job._pinned_command and assignment.is_superseded(here.id, here.started):
        return None
    if assignment.is_settled_in(here.id) or not (run := Run.of(job, assignment, here)).reasons:
        if not (job.trace or job.trace_key):
            assignment.mark_checked(here.id)
        say(f"{assignment.name} is up to date: {assignment.result}")
        return None
    run.replaces = replaces
    if line := luigid.line_of(job):
        run.line_to_luigid, run.surroundings = line, settings.surroundings()
    output.create()
    return RunFolder.create(run, attempt)
