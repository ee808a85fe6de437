"""A job's own part in its run: see whether one is needed, start it, and end as it did."""

import io
import os
import pickle
import time
from functools import partial
from typing import Any

from luigi.scheduler import Scheduler

from luigi_mapreduce.dag import settings
from luigi_mapreduce.dag.assignment import Assignment
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.isolation import ATTEMPTS, Call
from luigi_mapreduce.dag.parcel import Prepared
from luigi_mapreduce.dag.prepare import prepare
from luigi_mapreduce.dag.run import Run, RunFolder
from luigi_mapreduce.dag.stages import show_progress
from luigi_mapreduce.errors import JobFailed, RunError
from luigi_mapreduce.store import reads
from luigi_mapreduce.store.output import MANIFEST
from luigi_mapreduce.store.stamps import stamp
from luigi_mapreduce.views.terminal import say


def prepared(job: Any, command: Command) -> Prepared:
    """The job after `init_local`, which runs once in each command."""
    if job._prepared is None or job._prepared[0] != command.id:
        call = Call(partial(prepare, command=command.id), job, is_light=command.is_light)
        job._prepared = command.id, call.with_retries("init_local")
    return job._prepared[1]  # type: ignore[no-any-return]


def next_run(job: Any, assignment: Assignment, command: Command) -> RunFolder | None:
    """The run that the job must wait for. There is none once its result is up to date, and a failure raises."""
    attempt = 1
    for files in RunFolder.all_in(assignment.output.work, command.id):
        if (outcome := files.outcome()) is None:
            return files
        if job.set_status_message:
            show_progress(files, job.set_status_message, job.set_progress_percentage)
        files.remove()
        job._prepared = None if outcome.input_change else job._prepared
        if outcome.failure:
            raise JobFailed(outcome.failure)
        if not outcome.starts_again:
            job._prepared = None
            return None
        attempt = outcome.attempt + bool(outcome.input_change)
        if attempt > ATTEMPTS:
            raise RunError(f"{outcome.input_change} That happened {ATTEMPTS} times: run again when it is written.")
        if outcome.input_change:
            say(f"{outcome.input_change} Starting over.", error=True)
    run = None if assignment.is_settled_in(command.id) else plan_run(job, assignment, command)
    if not (run and run.reasons):
        if not (job.trace or job.trace_key):
            assignment.mark_checked(command.id)
        say(f"{assignment.name} is up to date: {assignment.result}")
        return None
    run.attempt, run.cores, run.reporters = attempt, job.cores, _line_to_luigid(job)
    if run.reporters:
        keys = [*(f"variable:{name}" for name in os.environ), *(f"setting:{name}" for name in settings.configured())]
        run.surroundings = {key: reads.current(key) for key in (*keys, *(f"setting:{n}" for n in settings.typed()))}
    assignment.output.create()
    return RunFolder.create(run)


def plan_run(job: Any, assignment: Assignment, command: Command) -> Run:
    """A run as it would be now, with the reasons for it."""
    started, earlier = time.time(), assignment.output.manifest()
    state = prepared(job, command)
    snapshot = assignment.snapshot(assignment.listing(), state)
    fingerprints, reasons = assignment.fingerprints(state, snapshot), assignment.reasons(snapshot)
    return Run(
        assignment, state, snapshot, fingerprints, reasons, command, started, earlier.command if earlier else None
    )


def has_begun(assignment: Assignment, command: Command) -> bool:
    """Whether the command has a run for this job."""
    return bool(RunFolder.all_in(assignment.output.work, command.id))


def is_superseded(assignment: Assignment, command: Command) -> bool:
    """Whether a later command has published a result, which a job left over from this one must not replace."""
    manifest, found = assignment.output.manifest(), stamp(assignment.output.work / MANIFEST)
    return bool(manifest and found and manifest.command != command.id and found.modified > command.started * 1e9)


def dry_run(job: Any, assignment: Assignment, command: Command) -> None:
    """Say what would run and why."""
    run = plan_run(job, assignment, command)
    if not run.reasons:
        say(f"{assignment.name} is up to date: {assignment.result}. Nothing would run.")
        return
    assignment.output.check_clear(assignment.export)
    say(f"{assignment.name} would write {assignment.result}, because:", *(f"  {reason}" for reason in run.reasons))
    if assignment.remote:
        say("It would submit a Hadoop job, unless one has already run this code on the same content.")
    else:
        say("Stages:", *Call(partial(_outlook, run), run.prepared.parcel).isolated())


def trace(job: Any, assignment: Assignment, command: Command) -> None:
    """Follow a few records, or one key, through a finished run."""
    if assignment.remote and assignment.remote.inputs:
        raise RunError("--trace reads the input here, so it needs a local --input. The result is written.")
    run = plan_run(job, assignment, command)
    say("", *Call(partial(_trace, run), run.prepared.parcel).isolated())


def _outlook(run: Run, job: Any) -> list[str]:
    from luigi_mapreduce.views.dry_run import dry_run

    return dry_run(run.pipeline(job))


def _trace(run: Run, job: Any) -> list[str]:
    from luigi_mapreduce.views.trace import Trace

    pipeline = run.assignment.pipeline(job, run.prepared.parcel, run.snapshot, run.fingerprints, run.id)
    pipeline.store.reuse = True
    if not pipeline.is_done(pipeline.split_step):
        pipeline.execute(pipeline.split_step)
    with pipeline.recording():
        lines = list(Trace(pipeline, job.trace_key or None).lines())
    pipeline.store.remove(pipeline.store.names("text"))
    return lines


def _line_to_luigid(job: Any) -> bytes:
    """The job's reporters, which Luigi makes fit to pickle. There is no use for those of a local scheduler."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Scheduler):
                raise pickle.PicklingError
            return NotImplemented

    try:
        Pickler(file := io.BytesIO()).dump((job.set_status_message, job.set_progress_percentage))
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""
    return file.getvalue() if job.set_status_message else b""
