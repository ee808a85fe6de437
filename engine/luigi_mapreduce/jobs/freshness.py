"""When a job is complete: its result is fresh, or has outlived its input.

Luigi asks each task of a chain in turn, and each job must ask all that lies before it. So the
answers are kept, and each job is judged once.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from luigi.task import flatten

from luigi_mapreduce.dag import advice, code_cache, invocation, job_process, lost_input, staleness
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.job_inputs import Listing, list_inputs, list_remains
from luigi_mapreduce.dag.kind import is_job, marks_of
from luigi_mapreduce.errors import NoInput, RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import backends, identity, resolve
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.views.terminal import say


def is_complete(job: Any) -> bool:
    """Return True if the job need not run. Once complete, it stays so for the invocation."""
    if only_shows(job):
        return False
    with invocation.judging() as here:
        question = _question(job)
        if question in here.notes.complete:
            return True
        if question in here.notes.incomplete:
            return False
        try:
            is_fresh = not rivals(job, here) and _has_fresh_result(job, here)
        except RunError:
            is_fresh = False  # The run meets the error again, and says it.
        (here.notes.complete if is_fresh else here.notes.incomplete).add(question)
        if is_fresh:
            here.notes.prepared.pop(job.task_id, None)
        else:
            job_process.start_early(job, here)
        return is_fresh


def only_shows(job: Any) -> bool:
    """Return True for a dry run or a trace, which has something to say every time."""
    return bool(job.dry_run or job.trace or job.trace_key)


def say_up_to_date(job: Any) -> None:
    """Tell the user of a job that Luigi has found complete."""
    here = invocation.current()
    if not (here and job.task_id in here.notes.expired):
        spec = resolve.spec_of(job)
        say(f"{spec.title} is up to date: {staleness.result_location(spec)}")


def stands_without_input(job: Any, unfinished: list[Any], here: Invocation) -> bool:
    """Return True, and say so, if the job's input has gone and its result can stand."""
    if not (_can_do_without(job, unfinished) if unfinished else _lacks_input(job)):
        return False
    spec = resolve.spec_of(job)
    key = _key_of(job, spec, list_remains(spec), here)
    return _say_kept(job, here, lost_input.stands_without_input(spec, key))


def rivals(job: Any, here: Invocation) -> list[str]:
    """Return the other tasks of this invocation that would write the same result."""
    output = Output.of(resolve.sink_of(job))
    place = f"{output.location} {output.folder.name}" if output.appends else output.location
    writers = here.notes.writers.setdefault(place, {})
    given = identity.given_parameters(job)
    own = digest(job.task_family, repr({n: v for n, v in given.items() if n != "output_path"}))
    shown = (f"{name}={value}" for name, value in identity.shown_parameters(job).items())
    writers[own] = f"{job.task_family}({', '.join(shown)})"
    return [name for key, name in writers.items() if key != own]


def refuse_rivals(job: Any, here: Invocation) -> None:
    """Raise RunError if another task of this invocation would write the job's result."""
    if others := rivals(job, here):
        result = staleness.result_location(resolve.spec_of(job))
        raise RunError(f"{others[0]} writes to {result} too. Give each task an output of its own.")


def advised(job: Any, message: str) -> str:
    """Return a message about a job, with its options named as this command takes them."""
    return advice.for_this_command(message, job.task_family, identity.options(job))


def _question(job: Any) -> tuple[str, bool, bool]:
    """Return all that a verdict depends on. A later task may ask more of the same job."""
    return job.task_id, marks_of(job).feeds_typed_rows, resolve.is_forced(job)


def _has_fresh_result(job: Any, here: Invocation) -> bool:
    upstream = resolve.upstream_tasks(job)
    output = Output.of(resolve.sink_of(job))
    if backends.is_on_cluster(job, resolve.result_path(job)) and output.manifest() is None:
        staleness.fetch_manifest(resolve.spec_of(job))
    if not output.may_exist:
        return False
    spec = resolve.spec_of(job)
    if staleness.is_settled_in(spec, here.id):
        return True
    for task in _unjudged_jobs_before(upstream, here):
        task.complete()
    unfinished = [task for task in upstream if not task.complete()]
    if unfinished and not _can_do_without(job, unfinished):
        return False
    if spec.accepts_lost_input or Output.of(spec.sink).manifest() is None:
        return False
    try:
        listing = None if unfinished else list_inputs(spec)
    except NoInput:
        listing = None
    if listing is None:
        key = _key_of(job, spec, list_remains(spec), here)
        stands = _say_kept(job, here, lost_input.stands_without_input(spec, key))
    else:
        key = listing.cache_key(spec, code_cache.code_hashes(job, here, Output.of(spec.sink).work))
        stands = not staleness.reasons_to_run(spec, key) or _say_kept(
            job, here, lost_input.stands_with_less_input(spec, key)
        )
    if stands and not here.notes.is_read_only:
        staleness.accept(spec)
        code_cache.save(job, here, Output.of(spec.sink).work)
    return stands


def _key_of(job: Any, spec: JobSpec, remains: Listing, here: Invocation) -> CacheKey:
    """Return the key of a job with no input. Its `init_local` may fail, for lack of that input."""
    code: dict[str, str] = {}
    with suppress(RunError):
        code = code_cache.code_hashes(job, here, Output.of(spec.sink).work)
    return remains.cache_key(spec, code)


def _say_kept(job: Any, here: Invocation, lines: list[str]) -> bool:
    """Say once why a stale result stands. Return False if there are no lines to say so."""
    if lines and job.task_id not in here.notes.expired:
        here.notes.expired.add(job.task_id)
        say(advised(job, "\n".join(lines)))
    return bool(lines)


def _unjudged_jobs_before(tasks: list[Any], here: Invocation) -> Iterator[Any]:
    """Yield the jobs upstream, the furthest first, so that a long chain needs no deep recursion."""
    seen = set()
    stack = [(task, False) for task in tasks]
    while stack:
        task, is_expanded = stack.pop()
        if is_expanded:
            yield task
        elif is_job(task) and task.task_id not in seen and not here.notes.knows(_question(task)):
            seen.add(task.task_id)
            stack.append((task, True))
            if _depends_on_upstream(task, here):
                stack += [(each, False) for each in resolve.upstream_tasks(task)]


def _depends_on_upstream(job: Any, here: Invocation) -> bool:
    """Return False if the job can be judged without a look at the tasks that it requires."""
    try:
        spec = resolve.spec_of(job)
    except RunError:
        return False
    return Output.of(spec.sink).may_exist and not staleness.is_settled_in(spec, here.id)


def _can_do_without(job: Any, unfinished: list[Any]) -> bool:
    """Return True if the job's raw input has expired, as when old logs are deleted.

    Its result cannot be made again, so that stands, and the unfinished tasks are ignored.
    """
    input_tasks = resolve.input_tasks(job)
    if not input_tasks:  # It reads --input, so the unfinished tasks only make side files.
        return _lacks_input(job)
    unfinished_inputs = [task for task in unfinished if task in input_tasks]
    return bool(unfinished_inputs) and all(_has_expired(task) for task in unfinished_inputs)


def _has_expired(task: Any) -> bool:
    """Return True if an incomplete task has lost its output, and the raw data that it came from."""
    seen = set()
    waiting = [task]
    while waiting:
        task = waiting.pop()
        if task.task_id in seen or all(target.exists() for target in flatten(task.output())):
            continue
        seen.add(task.task_id)
        if required := task.deps():
            waiting += [each for each in required if not each.complete()]
        elif _lacks_input(task) if is_job(task) else task.run in (None, NotImplemented):
            return True  # Any other task can make its output again.
    return False


def _lacks_input(job: Any) -> bool:
    try:
        list_inputs(resolve.spec_of(job))
    except NoInput:
        return True
    return False
