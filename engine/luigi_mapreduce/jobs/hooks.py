"""Refusing a job whose code would not all run as its author expects."""

import inspect
from difflib import get_close_matches
from typing import Any

from luigi_mapreduce.cache.modules import is_library_class
from luigi_mapreduce.dag import memoizing
from luigi_mapreduce.dag.kind import hook, kind_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.named_inputs import names_used
from luigi_mapreduce.kernels.aggregate import Aggregate

ROLES = ("mapper", "combiner", "reducer")
# A job runs without any of these, and then gives another result.
OPTIONAL_HOOKS = (
    *ROLES,
    *(f"{moment}_{role}" for moment in ("init", "final") for role in ROLES),
    "check_result",
)


def check(job: Any) -> None:
    """Raise RunError if one of the job's hooks would never be called, or would be misused."""
    _check_unused(job)
    _check_spelling(job)
    _check_decorators(job)


def _check_spelling(job: Any) -> None:
    """Refuse a method that nothing calls, if its name is nearly that of a missing hook."""
    classes = type(job).__mro__
    own = {name for each in classes if not is_library_class(each) for name in vars(each)}
    base = next(filter(is_library_class, classes))
    missing = [name for name in OPTIONAL_HOOKS if name not in own]
    for name in sorted(own.difference(dir(base), OPTIONAL_HOOKS)):
        member = inspect.getattr_static(job, name)
        is_code = inspect.isfunction(member) or isinstance(member, Aggregate)
        meant = _hook_like(name, missing) if is_code else ""
        if not meant or name in names_used(type(job), base):
            continue
        # As in `reducer = combine`, a method may run under another name.
        if not any(member is inspect.getattr_static(job, other) for other in own - {name}):
            raise RunError(
                f"{job.task_family}.{name} would never be called. Name it {meant}, "
                "or start its name with _ if it is no hook."
            )


def _hook_like(name: str, hooks: list[str]) -> str:
    """Return the hook that a name may be meant as.

    >>> [_hook_like(name, ["mapper", "reducer"]) for name in ("map", "Reduce", "report", "_map")]
    ['mapper', 'reducer', '', '']
    """
    if name.startswith("_"):
        return ""
    spellings = {each: each for each in hooks} | {_as_verb(each): each for each in hooks}
    found = get_close_matches(name.lower(), spellings, n=1, cutoff=0.85)
    return spellings[found[0]] if found else ""


def _as_verb(name: str) -> str:
    return name.replace("mapper", "map").removesuffix("r")


def _check_unused(job: Any) -> None:
    """Refuse a hook that this kind of job would never call, since it would pass for having run."""
    for name, advice in kind_of(job).unused_hooks.items():
        if callable(hook(job, name)):
            raise RunError(f"{job.task_family}.{name} would never be called. {advice}")


def _check_decorators(job: Any) -> None:
    """Refuse `@batched` and `@memoized` where they would do nothing, or give a wrong result."""
    mappers = [hook(job, name) for name in kind_of(job).record_mappers()]
    for name, calls in memoizing.decorated_methods(job).items():
        if getattr(job, name) not in mappers:
            raise RunError(
                f"{job.task_family}.{name} is not the mapper of a MapReduceTask, "
                "so it cannot be @batched or @memoized."
            )
        if calls.is_memoized and callable(hook(job, "final_mapper")):
            raise RunError(
                f"{job.task_family}.final_mapper would miss the records whose answers are known, "
                "since a @memoized mapper is not called on those. Yield all from the mapper."
            )
