"""`--dry-run` and `--trace`, which show a run and publish nothing."""

from functools import partial
from typing import Any

from luigi_mapreduce.dag import lost_input, staleness
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.publish import check_clear, gone_inputs
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.views.terminal import say


def dry_run(attempt: Attempt) -> None:
    """Say what would run and why."""
    spec = attempt.spec
    result = staleness.result_location(spec)
    if not attempt.reasons:
        say(f"{spec.name} is up to date: {result}. Nothing would run.")
        return
    if kept := lost_input.stands_with_less_input(spec, attempt.cache_key):
        say(*kept)
        return
    found = check_clear(attempt)
    say(f"{spec.name} would write {result}, because:")
    say(*(f"  {reason}" for reason in attempt.reasons))
    for line in gone_inputs(attempt):
        say(line)
    if partitions := sorted(attempt.output.replaced_partitions()):
        whose = "this date's rows in " if attempt.output.appends else ""
        names = ", ".join(partitions)
        say(f"It would replace {whose}these partitions, and remove any that get no rows: {names}")
    for path in found.edited:
        say(f"{shown(attempt.output.url_of(path))} may have been edited, so a copy would be kept.")
    if outlook := backend_of(spec).outlook:
        say(outlook)
    else:
        say("Stages:", *attempt.call(partial(_outlook, attempt), "The dry run"))


def trace(attempt: Attempt) -> None:
    """Follow a few records, or one key, through a finished run."""
    if attempt.listing.cluster_inputs:
        raise RunError(
            "--trace reads the input here, so it needs a local --input. The result is written."
        )
    say("", *attempt.call(partial(_trace, attempt), "The trace"))


def _outlook(attempt: Attempt, job: Any) -> list[str]:
    from luigi_mapreduce.views.dry_run import dry_run

    return dry_run(LocalRunner(attempt.spec, attempt.context(job)))


def _trace(attempt: Attempt, job: Any) -> list[str]:
    from luigi_mapreduce.views.trace import Trace

    runner = LocalRunner(attempt.spec, attempt.context(job))
    runner.store.reuse = True
    for task in runner.inputs.tasks:
        if not runner.is_done(task):
            runner.execute(task)
    with runner.context.recording("trace"):
        lines = list(Trace(runner, job.trace_key or None).lines())
    runner.store.remove(runner.store.names("text"))
    return lines
