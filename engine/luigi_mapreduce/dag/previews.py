"""`--dry-run` and `--trace`, which show a run and publish nothing."""

from functools import partial
from typing import Any

from luigi_mapreduce.dag.isolation import Call
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.views.terminal import say


def dry_run(run: Run) -> None:
    """Say what would run and why."""
    assignment = run.assignment
    if not run.reasons:
        say(f"{assignment.name} is up to date: {assignment.result}. Nothing would run.")
        return
    assignment.output.check_clear(assignment.export)
    say(
        f"{assignment.name} would write {assignment.result}, because:",
        *(f"  {reason}" for reason in run.reasons),
    )
    if assignment.remote:
        say(
            "It would submit a Hadoop job, unless one has already run this code on the same content."
        )
    else:
        say("Stages:", *Call(partial(_outlook, run), run.prepared.parcel).isolated())


def trace(run: Run) -> None:
    """Follow a few records, or one key, through a finished run."""
    if run.assignment.remote and run.assignment.remote.inputs:
        raise RunError(
            "--trace reads the input here, so it needs a local --input. The result is written."
        )
    say("", *Call(partial(_trace, run), run.prepared.parcel).isolated())


def _outlook(run: Run, job: Any) -> list[str]:
    from luigi_mapreduce.views.dry_run import dry_run

    return dry_run(run.pipeline(job))


def _trace(run: Run, job: Any) -> list[str]:
    from luigi_mapreduce.views.trace import Trace

    pipeline = run.local_pipeline(job)
    pipeline.store.reuse = True
    if not pipeline.is_done(pipeline.split_step):
        pipeline.execute(pipeline.split_step)
    with pipeline.recording():
        lines = list(Trace(pipeline, job.trace_key or None).lines())
    pipeline.store.remove(pipeline.store.names("text"))
    return lines
