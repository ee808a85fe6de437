"""The named inputs of a join: their formats, where each comes from, and the reducer's arguments."""

import inspect
import os
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from luigi.task import flatten

from luigi_mapreduce.dag.kind import common_options, hook, input_names, mapper_name
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Format, Lines, TypedRows
from luigi_mapreduce.plan import Source
from luigi_mapreduce.redaction import redact

MOST_INPUTS = 256


class WrongInputs(RunError):
    """`--input` or `requires()` does not fit the names of a join's inputs."""


def check_formats(job: Any) -> None:
    """Raise RunError unless `input_format` is a dict of names and formats."""
    where = f"{job.task_family}.input_format"
    if not 1 <= len(job.input_format) <= MOST_INPUTS:
        raise RunError(f"{where} must name from 1 to {MOST_INPUTS} inputs.")
    for name, form in job.input_format.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise RunError(f"{where} names an input {name!r}. Use letters, digits and underscores.")
        if not (form is None or isinstance(form, Format)):
            raise RunError(f"{where}[{name!r}] is {form!r}. Give a format, such as Table().")


def check_hooks(job: Any, base: type, for_one_input: Mapping[str, Any]) -> None:
    """Refuse a hook that a join would never call, since it would pass for having run.

    Those are any of `for_one_input` that is not None, and a `map_` method that is for no input.
    """
    mappers = {mapper_name(name): hook(job, mapper_name(name)) for name in input_names(job)}
    others = (name for name in dir(type(job)) if name.startswith("map_") and name not in mappers)
    unused = {name: hook(job, name) for name in others if inspect.ismethod(hook(job, name))}
    called = set(names_used(type(job), base))
    for name, method in (unused | dict(for_one_input)).items():
        # As in `map_users = mapper`, a method may run under another name.
        is_used = name in called or (callable(method) and method in mappers.values())
        if method is not None and not is_used:
            raise RunError(
                f"{job.task_family}.{name} would never be used. "
                f"A join maps its inputs by {', '.join(mappers)}, and then has only its reducer."
            )


def names_used(job_class: type, base: type) -> Iterator[str]:
    """Yield the attributes and globals that the methods of a job's own classes name."""
    own = [each for each in job_class.__mro__ if each not in base.__mro__]
    members = [member for each in own for member in vars(each).values()]
    methods = [inspect.unwrap(each) for each in members if inspect.isfunction(each)]
    waiting = [each.__code__ for each in methods if inspect.isfunction(each)]
    while waiting:
        code = waiting.pop()
        yield from code.co_names
        waiting += [each for each in code.co_consts if isinstance(each, CodeType)]


def format_of(job: Any, name: str, source: Source) -> Format:
    """Return the format in which an input is read."""
    if source.upstream_results:
        return TypedRows(source.upstream_columns)
    return job.input_format[name] or Lines()


def given_paths(job: Any) -> dict[str, list[str]]:
    """Return the paths that `--input NAME=PATH` gives each input."""
    paths: dict[str, list[str]] = {}
    has_option = job.input_path and "input_path" in common_options(type(job))
    for entry in flatten(job.input_path) if has_option else ():
        name, _, path = entry.partition("=")
        if name not in input_names(job) or not path:
            raise WrongInputs(
                f"--input {redact(entry)} names no input of {job.task_family}. "
                f"Give --input NAME=PATH, where the names are {_listed(job)}."
            )
        paths.setdefault(name, []).append(os.path.expanduser(path))
    return paths


def required_tasks(job: Any) -> dict[str, list[Any]]:
    """Return the tasks that `requires()` gives each input."""
    required = job.requires_hadoop() or {}
    if not isinstance(required, Mapping):
        raise WrongInputs(
            f"{job.task_family} has named inputs, so requires() must return a dict "
            f"with the keys {_listed(job)}."
        )
    for name in required:
        if name not in input_names(job):
            raise WrongInputs(
                f"{job.task_family}.requires() gives {name!r}, but its inputs are {_listed(job)}. "
                "A task whose output is a side file belongs in requires_local()."
            )
    return {name: tasks for name, each in required.items() if (tasks := flatten(each))}


def in_reducer_order(job: Any, reducer: Any, skipped: int) -> list[str]:
    """Return the inputs in the order of the reducer's arguments, after the first `skipped`.

    Arguments that have the inputs' names get those. Any others follow `input_format`.
    """
    names = input_names(job)
    signature = inspect.signature(reducer) if callable(reducer) else inspect.Signature()
    arguments = list(signature.parameters)[skipped : skipped + len(names)]
    if sorted(arguments) == sorted(names):
        names = arguments
    pairs = zip(arguments, names, strict=False)
    is_misplaced = any(argument in names and argument != name for argument, name in pairs)
    if is_misplaced or not _takes(signature, skipped + len(names)):
        wanted = ", ".join(["self", *["key"] * skipped, *names])
        raise RunError(f"{job.task_family}.reducer must take each input: write reducer({wanted}).")
    return names


def _takes(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _listed(job: Any) -> str:
    return ", ".join(input_names(job))
