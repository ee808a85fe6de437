"""A job's own part in its run: see whether an attempt is needed, start it, and end as it did."""

from contextlib import chdir
from typing import Any

from luigi_mapreduce.cache.work import note_location
from luigi_mapreduce.dag import (
    code_cache,
    invocation,
    lost_input,
    luigi_compat,
    previews,
    settings,
    signals,
    staleness,
)
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.attempt_directory import AttemptDirectory, wait_for_output
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.job_process import ATTEMPTS
from luigi_mapreduce.dag.kind import hook, marks_of
from luigi_mapreduce.dag.stages import Merge
from luigi_mapreduce.errors import JobFailed, RunError, explain
from luigi_mapreduce.jobs import forecast, freshness, identity, resolve
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.views.terminal import say

# For a `run()` that is called with no worker.
_NO_INVOCATION = Invocation.new()


def next_stages(job: Any) -> Merge | None:
    """Return the task that the job waits for next, or None once it is done."""
    signals.follow_luigi_worker()
    here = invocation.of_task(job) or _NO_INVOCATION
    folder = here.folder if marks_of(job).pinned_to else "."
    try:
        with invocation.acting_for(here), chdir(folder):
            directory = _next_attempt(job, here)
    except JobFailed:
        raise
    except Exception as error:
        complaint = freshness.advised(job, explain(error))
        say(f"{job.task_family} failed: {complaint}", error=True)
        raise JobFailed(complaint) from None
    if directory is None:
        return None
    return Merge(
        folder=str(directory.path),
        threads=job.cores or 0,
        # A job that has begun comes before the next, so that two commands never each hold what
        # the other waits for.
        priority=job.priority + 0.5,
        worker_timeout=job.worker_timeout,
        needs=job.process_resources(),
    )


def is_under_way(job: Any) -> bool:
    """Return True if this invocation's attempt at a job has begun, here or on an assistant."""
    here = invocation.of_task(job) or _NO_INVOCATION
    try:
        work = Output.of(resolve.sink_of(job)).work
    except RunError:
        return False
    return any(each.is_looked_after() for each in AttemptDirectory.all_in(work, here.id))


def say_process_was_lost(job: Any, cause: str) -> None:
    """Luigi logs this only at INFO, so the command would fail without a word."""
    say(
        f"{job.task_family} failed: its process was lost. Run again to resume. ({cause})",
        error=True,
    )


def _next_attempt(job: Any, here: Invocation) -> AttemptDirectory | None:
    if job.dry_run:
        waiting = [task for task in resolve.upstream_tasks(job) if not task.complete()]
        if freshness.stands_without_input(job, waiting, here):
            return None
        if waiting:
            names = ", ".join(task.task_family for task in waiting)
            say(f"{job.task_family} would run after {names}.")
            say(*forecast.first_causes(waiting, here))
            return None
    spec = resolve.spec_of(job)
    freshness.refuse_rivals(job, here)
    if earlier := AttemptDirectory.all_in(Output.of(spec.sink).work, here.id):
        directory = _go_on_from(earlier[0], job, spec, here)
    else:
        if hook(job, "sample") and not (job.input_path or resolve.input_tasks(job)):
            say(f"No --input was given, so {job.task_family} reads its sample.")
        if job.dry_run:
            previews.dry_run(Attempt.of(job, spec, here))
            return None
        directory = _start(job, spec, here, number=1)
    if directory is None and (job.trace or job.trace_key):
        previews.trace(Attempt.of(job, spec, here))
    return directory


def _go_on_from(
    directory: AttemptDirectory, job: Any, spec: JobSpec, here: Invocation
) -> AttemptDirectory | None:
    """Return the attempt to wait for after this one, or end the job as this one ended."""
    if not directory.is_over():
        return directory
    outcome = directory.outcome()
    here.notes.prepared.pop(job.task_id, None)
    directory.remove()
    if outcome is None:  # Another invocation took the output first.
        return _start(job, spec, here, directory.number)
    if outcome.summary:
        Output.of(spec.sink).settle()
        return None
    if not outcome.input_changed:
        raise JobFailed(freshness.advised(job, outcome.complaint))
    if directory.number == ATTEMPTS:
        advice = f"That happened {ATTEMPTS} times: run again when it is written."
        raise RunError(f"{outcome.complaint} {advice}")
    say(f"{outcome.complaint} Starting over.", error=True)
    return _start(job, spec, here, directory.number + 1)


def _start(job: Any, spec: JobSpec, here: Invocation, number: int) -> AttemptDirectory | None:
    """Return a new attempt, unless the result is up to date once any other has ended."""
    output = Output.of(spec.sink)

    def stand_aside(holder: str) -> None:
        say(f"Waiting for {holder}, which is writing to {shown(output.folder)}.", error=True)
        # The holder's stages may need the job's resources.
        if job.process_resources() and job.decrease_running_resources:
            job.decrease_running_resources(job.process_resources())

    wait_for_output(output.work, stand_aside)
    replaces = output.manifest_stamp()
    if marks_of(job).pinned_to and staleness.is_superseded(spec, here.id, here.started):
        return None
    attempt = None if staleness.is_settled_in(spec, here.id) else Attempt.of(job, spec, here)
    if attempt is None or not attempt.reasons:
        if not (job.trace or job.trace_key):
            staleness.mark_checked(spec, here.id)
        staleness.accept(spec)
        say(f"{spec.title} is up to date: {staleness.result_location(spec)}")
        return None
    if kept := lost_input.stands_with_less_input(spec, attempt.cache_key):
        staleness.accept(spec)
        say(freshness.advised(job, "\n".join(kept)))
        return None
    attempt.replaces = replaces
    attempt.is_one_of_many = _is_one_of_many(job)
    attempt.surroundings = settings.surroundings()
    output.create()
    note_location(output.work, spec.work_dir)
    code_cache.save(job, here, output.work)
    return AttemptDirectory.create(attempt, number)


def _is_one_of_many(job: Any) -> bool:
    """Return True for a job that a command does not name itself, or for one day in a build."""
    if luigi_compat.typed_arguments():
        return not identity.is_root(job)
    return bool(identity.dates(job))
