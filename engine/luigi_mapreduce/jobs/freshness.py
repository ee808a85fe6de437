"""When a job is complete: its result is fresh, or has outlived its input."""

from typing import Any

from luigi.task import flatten

from luigi_mapreduce.dag import command
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.run import prepared
from luigi_mapreduce.errors import NoInput, RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import places
from luigi_mapreduce.views.terminal import say


def is_complete(job: Any) -> bool:
    """Within one command, a job that was once found complete stays so."""
    here = command.current() or Command.new()
    verdict = job.task_id, job._feeds_typed_rows
    if verdict in here.notes.complete:
        return True
    if job.dry_run or job.trace or job.trace_key:
        return False
    try:
        result = places.output(job).location
        if not rivals(job, here) and _has_fresh_result(job, here):
            here.notes.complete.add(verdict)
            job._prepared = None
            return True
        here.notes.pending.add(result)
    except RunError:
        pass  # The run meets it again, and says it.
    return False


def say_up_to_date(job: Any) -> None:
    """Tell of a job that Luigi has found complete."""
    assignment = places.assignment(job)
    is_expired = (here := command.current()) and job.task_id in here.notes.expired
    state = "has no input any more, so its result stands" if is_expired else "is up to date"
    say(f"{job.task_family} {state}: {assignment.result}")


def _has_fresh_result(job: Any, here: Command) -> bool:
    upstream = places.upstream(job)
    if not places.output(job).folder.exists():
        return False
    waiting = [task for task in upstream if not task.complete()]
    # A side file that is to be made again has no bearing on a result that cannot be.
    lost_input = [task for task in waiting if task in job.feeders()]
    is_expired = bool(lost_input) and all(map(_has_expired, lost_input))
    if waiting and not is_expired and (lost_input or job.feeders() or not _lacks_input(job)):
        return False
    assignment = places.assignment(job)
    if assignment.is_settled_in(here.id) or assignment.force:
        return assignment.is_settled_in(here.id)
    try:
        if not is_expired:
            listing = assignment.listing()
            if assignment.output.manifest() is None:
                return False
            return not assignment.reasons(assignment.snapshot(listing, prepared(job, here)))
    except NoInput:
        pass
    here.notes.expired.add(job.task_id)
    return assignment.has_whole_result()


def _has_expired(task: Any) -> bool:
    """Whether an incomplete task has lost its output, and the raw data from which that came."""
    if all(target.exists() for target in flatten(task.output())):
        return False
    if deps := task.deps():
        return any(not each.complete() and _has_expired(each) for each in deps)
    if not places.is_job(task):
        return task.run in (None, NotImplemented)  # Any other task can make its output again.
    return _lacks_input(task)


def _lacks_input(job: Any) -> bool:
    try:
        places.assignment(job).listing()
    except NoInput:
        return True
    return False


def rivals(job: Any, here: Command) -> list[str]:
    """The other tasks of this command that would write the same result."""
    writers = here.notes.writers.setdefault(places.output(job).location, {})
    own = digest(
        job.task_family,
        repr({name: each for name, each in places.identity(job).items() if name != "output_path"}),
    )
    writers[own] = (
        f"{job.task_family}({', '.join(f'{n}={v}' for n, v in places.shown_identity(job).items())})"
    )
    return [name for key, name in writers.items() if key != own]
