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
from luigi_mapreduce.views.terminal import aligned, say


def dry_run(attempt: Attempt) -> None:
    """Say what would run and why."""
    spec = attempt.spec
    result = staleness.result_location(spec)
    if not attempt.reasons:
        say(f"{spec.title} is up to date: {result}. Nothing would run.")
        return
    if kept := lost_input.stands_with_less_input(spec, attempt.cache_key):
        say(*kept)
        return
    at_stake = losses(attempt)
    say(f"{spec.title} would write {result}, because:")
    say(*(f"  {reason}" for reason in attempt.reasons), *at_stake)
    if outlook := backend_of(spec).outlook:
        say(outlook)
    else:
        say("Stages:", *aligned(list(_stages(attempt).items())))


def losses(attempt: Attempt) -> list[str]:
    """Return what a run would drop, replace or set aside. Raises RunError if it is barred."""
    found = check_clear(attempt)
    lines = gone_inputs(attempt)
    if partitions := sorted(attempt.output.replaced_partitions()):
        whose = "this date's rows in " if attempt.output.appends else ""
        names = ", ".join(partitions)
        lines.append(
            f"It would replace {whose}these partitions, and remove any that get no rows: {names}"
        )
        lines.append("New rows may also go to other partitions.")
    for path in found.edited:
        name = shown(attempt.output.url_of(path))
        lines.append(f"{name} may have been edited, so a copy would be kept.")
    return lines


def maps_outlook(attempt: Attempt) -> str:
    """Return how many maps would run, and how many would be reused."""
    return backend_of(attempt.spec).outlook or f"Maps: {_stages(attempt)['map']}"


def trace(attempt: Attempt) -> None:
    """Follow a few records, or one key, through a finished run."""
    if any(attempt.listing.cluster_inputs.values()):
        raise RunError(
            "--trace reads the input here, so it needs a local --input. The result is written."
        )
    say("", *attempt.call(partial(_trace, attempt), "The trace"))


def _stages(attempt: Attempt) -> dict[str, str]:
    return attempt.call(partial(_outlook, attempt), "The dry run")


def _outlook(attempt: Attempt, job: Any) -> dict[str, str]:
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
