"""What a job reads and where it writes: its options and its Luigi dependencies, resolved to an Assignment."""

import copy
import datetime
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import luigi
from luigi.configuration import get_config
from luigi.date_interval import DateInterval
from luigi.parameter import ParameterVisibility
from luigi.task import flatten

from luigi_mapreduce.dag import command
from luigi_mapreduce.dag.assignment import Assignment
from luigi_mapreduce.dag.command import Command, Root
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import ReadOptions
from luigi_mapreduce.formats.write.result_types import declared_types
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.options import Option
from luigi_mapreduce.jobs.targets import output_of, path_of
from luigi_mapreduce.runners.hadoop.client.paths import goes_to_hadoop, needs_hadoop
from luigi_mapreduce.stages.pipeline import Settings
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.listing import absolute
from luigi_mapreduce.storage.output import EXPORTS, Output

ROOT_ONLY = {"output_path": "", "format": "", "dry_run": False, "trace": False, "trace_key": ""}
"""Options that a job does not pass on to those that it requires, with the values that these get."""


def is_job(task: Any) -> bool:
    """Whether a task is one of ours."""
    return hasattr(task, "RUN_OPTIONS")


def identity(job: Any) -> dict[str, str]:
    """The parameters that tell a job from others of its class: those that are not at their defaults."""
    if "_identity" not in vars(job):
        job._identity = _identity(job)
    return job._identity  # type: ignore[no-any-return]


def _is_default(parameter: Any, family: str, name: str, value: Any) -> bool:
    """A date never is: a default of today names another day tomorrow, which must not take this one's folder."""
    is_date = isinstance(value, datetime.date | DateInterval)
    return (
        not is_date
        and parameter.has_task_value(family, name)
        and parameter.task_value(family, name) == value
    )


def _identity(job: Any) -> dict[str, str]:
    family, left_out = job.get_task_family(), _run_options(job)
    return {
        name: parameter.serialize(getattr(job, name))
        for name, parameter in job.get_params()
        if parameter.significant
        and name not in left_out
        and not _is_default(parameter, family, name, getattr(job, name))
    }


def shown_identity(job: Any) -> dict[str, str]:
    """The same, less any that may be a secret."""
    return {
        name: remote.masked(text) for name, text in identity(job).items() if _is_shown(job, name)
    }


def default_result(job: Any) -> str:
    """Where a job that has no target of its own writes."""
    if not job.output_path:
        return os.path.join("out", _folder_name(job), "result.tsv")
    if _is_on_cluster(job, job.output_path):
        return str(job.output_path)
    return os.path.join(remote.normal(job.output_path), "result.tsv")


def upstream(job: Any) -> list[luigi.Task]:
    """The tasks that a job reads. Those whose typed rows it takes are told to keep them."""
    if _takes_typed_rows(job, feeders := job.feeders()):
        for task in feeders:
            task._feeds_typed_rows = True
    required = [] if feeders else flatten(job.requires_hadoop())
    return flatten([feeders, required, job.requires_local()])  # type: ignore[no-any-return]


def passes_on(job: Any, option: str) -> bool:
    """Whether the tasks that a job requires depend on one of its options."""
    without = copy.copy(job)
    vars(without)[option] = value = getattr(type(job), option).parse("")
    without.param_kwargs = job.param_kwargs | {option: value}
    try:
        return bool(flatten(without.requires_hadoop()) != flatten(job.requires_hadoop()))
    except Exception:
        return True


def output(job: Any) -> Output:
    """The folder of the job's own files, and its result."""
    result = job.result_path()
    if _is_on_cluster(job, result):
        folder = Path("out", *filter(None, result.replace(":/", "/", 1).split("/"))).absolute()
        return Output(folder, folder / "result.tsv", partition_by=tuple(flatten(job.partition_by)))
    target = next((each for each in flatten(job.output()) if path_of(each) == result), None)
    is_default = target is None or result == default_result(job)
    return output_of(target or luigi.LocalTarget(result), is_default, job.format, job.partition_by)


def assignment(job: Any) -> Assignment:
    """A job's work, as paths."""
    feeders = job.feeders()
    is_typed = _takes_typed_rows(job, feeders)
    results = {_typed_rows(task): absolute(task.result_path()) for task in feeders if is_typed}
    sources = list(results) or _sources(job, feeders)
    if len(set(sources)) < len(set(feeders)) and all(flatten(task.output()) for task in feeders):
        raise RunError(
            "Two tasks that it requires write to one place. Give each an output_path of its own."
        )
    alone = assignment_alone(job, "", output(job))
    # How to read the raw input is for the job that reads it.
    read_options = alone.settings.read_options._asdict()
    read_options = {
        name: each
        for name, each in read_options.items()
        if not (each and feeders and (is_typed or passes_on(job, name)))
    }
    return replace(
        alone,
        sources=sources,
        upstream_results=results,
        side_files=[*alone.side_files, *map(path_of, flatten(job.input_local()))],
        remote=_remote(job, sources),
        settings=alone.settings._replace(read_options=ReadOptions(**read_options)),
        keeps_typed_rows=job._feeds_typed_rows,
        is_in_pipeline=bool(feeders)
        or job.result_path() != default_result(job)
        or not _is_root(job),
    )


def assignment_alone(job: Any, source: str, to: Output) -> Assignment:
    """A job's work apart from any pipeline or cluster."""
    declared_types(job.columns)
    extra = [each if isinstance(each, tuple | list) else (each, "") for each in job.extra_files()]
    extra = [
        (path_of(path) if isinstance(path, luigi.Target) else os.fspath(path), name)
        for path, name in extra
    ]
    read_options = ReadOptions(job.encoding, job.delimiter, job.sheet, job.skip_rows)
    return Assignment(
        name=job.task_family,
        sources=[source],
        upstream_results={},
        side_files=[path for path, _ in extra],
        links=[(path, os.fspath(name)) for path, name in extra if name],
        output=to,
        remote=None,
        options=_options(job),
        settings=Settings(read_options, job.split_size, job.partitions, job.max_bad_records),
        memory=job.memory,
        export=job.format if job.format in EXPORTS else None,
        keeps_typed_rows=True,
        force=job.force is True,
    )


def _root(job: Any) -> Root:
    return here.root if (here := job._pinned_command or command.current()) else Command.typed_root


def _is_root(job: Any) -> bool:
    """The root has no identity yet while it is being made."""
    return _root(job).family == job.task_family and _root(job).identity in (
        "",
        digest(repr(identity(job))),
    )


def _folder_name(job: Any) -> str:
    """The command's own job has the plain name or, if that is of another class, the job with all its defaults."""
    family, given = str(job.task_family), identity(job)
    if _is_root(job) or not (given or _root(job).family == family):
        return family
    words = "-".join(os.path.basename(text.rstrip("/")) for text in shown_identity(job).values())
    return "-".join(
        filter(None, [family, re.sub(r"\W+", "-", words)[:40].strip("-"), digest(repr(given))[:10]])
    )


def _sources(job: Any, feeders: list[Any]) -> list[str]:
    if feeders:
        return [path for task in feeders for path in _results(task)]
    if job.input_path or job.sample:
        return list(map(str, flatten(job.input_path or job.sample)))
    raise RunError("No input. Give it --input, or a requires() method.")


def _results(task: Any) -> list[str]:
    return [task.result_path()] if is_job(task) else list(map(path_of, flatten(task.output())))


def _takes_typed_rows(job: Any, feeders: list[Any]) -> bool:
    return bool(feeders) and all(map(is_job, feeders)) and bool(job.wants_typed_rows())


def _typed_rows(job: Any) -> str:
    result = job.result_path()
    return (
        f"{result.rstrip('/')}/_rows"
        if _is_on_cluster(job, result)
        else str(output(job).typed_rows)
    )


def _is_on_cluster(job: Any, path: str) -> bool:
    return goes_to_hadoop(path) if job.backend == "hadoop" else needs_hadoop(path)


def _remote(job: Any, sources: list[str]) -> Any:
    on_cluster = list(filter(needs_hadoop, [*sources, job.result_path()]))
    # A job whose own targets are on the cluster goes there unasked, as a JobTask did.
    is_typed = any(map(needs_hadoop, [*flatten(job.input_path), job.output_path]))
    if job.backend == "hadoop" or (on_cluster and not job.backend and not is_typed):
        from luigi_mapreduce.dag.hadoop import remote_for

        return remote_for(job, sources, job.result_path())
    if on_cluster:
        raise RunError(f"{on_cluster[0]} is on Hadoop's file system. Add --backend hadoop.")
    return None


def _run_options(job: Any) -> set[str]:
    return set(job.RUN_OPTIONS).intersection(job.common_options())


def _options(job: Any) -> dict[str, str]:
    """What the result depends on. A value that may be a secret stands here as its hash."""
    left_out = _run_options(job) | {"input_path", "output_path"}.intersection(job.common_options())
    texts = {
        name: each.serialize(getattr(job, name))
        for name, each in job.get_params()
        if name not in left_out
    }
    return {
        name: text if _is_shown(job, name) or not text else digest(os.fsencode(text))
        for name, text in texts.items()
    }


def _is_shown(job: Any, name: str) -> bool:
    parameter = getattr(type(job), name)
    # Text that the user did not give came from a setting or a default, and perhaps from a variable.
    is_setting = get_config().has_option(job.task_family, name) and name not in job.common_options()
    is_setting |= (
        not isinstance(parameter, Option)
        and isinstance(getattr(job, name), str)
        and name not in identity(job)
    )
    return (
        parameter.visibility == ParameterVisibility.PUBLIC
        and parameter.significant
        and not is_setting
    )
