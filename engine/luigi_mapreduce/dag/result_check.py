"""`check_result`, with which a job judges its own result before that is published."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from luigi_mapreduce.cache.modules import is_library_class
from luigi_mapreduce.cache.value_hash import instructions
from luigi_mapreduce.dag.kind import hook, kind_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage.listing import shown

HOOK = "check_result"


def check_of(job: Any) -> Callable[[pl.LazyFrame], None] | None:
    """Return what raises RunError for a result that the job refuses, if the job has a check.

    A method of that name which the job calls itself is its own helper. An earlier step of a
    script does not make the result that the check is meant for.
    """
    method = hook(job, HOOK)
    if not callable(method) or _calls_it(type(job)) or kind_of(job).has_default_result():
        return None
    return partial(_check, method)


def _calls_it(job_class: type) -> bool:
    own = [each for each in job_class.__mro__ if not is_library_class(each)]
    members = [member for each in own for name, member in vars(each).items() if name != HOOK]
    methods = [inspect.unwrap(each) for each in members if inspect.isfunction(each)]
    codes = [each.__code__ for each in methods if inspect.isfunction(each)]
    return any(HOOK in code.co_names for top in codes for code, _ in instructions(top))


def _check(method: Callable[[pl.LazyFrame], Any], result: pl.LazyFrame) -> None:
    try:
        verdict = method(result)
    except Exception as error:
        raise _refusal(_described(error)) from error
    if verdict is False:
        raise _refusal("It returned False.")
    if inspect.isgenerator(verdict):
        raise _refusal("It yields, so none of it has run. Have it raise an exception instead.")


def _described(error: Exception) -> str:
    """Return the error's message, and the line of the check that raised it."""
    is_plain = isinstance(error, AssertionError | RunError)
    lines = [str(error) if is_plain else f"{type(error).__name__}: {error}"]
    for frame in traceback.extract_tb(error.__traceback__)[1:2]:
        lines.append(f"  at {shown(frame.filename)}:{frame.lineno}: {frame.line}")
    return "\n".join(lines).strip()


def _refusal(reason: str) -> RunError:
    return RunError(f"{HOOK} refused the result: {reason}\nNothing was published.")
