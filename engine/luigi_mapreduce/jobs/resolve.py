"""Resolving a job's options and Luigi dependencies to paths, which gives its JobSpec."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import luigi
from luigi.configuration import get_config
from luigi.task import flatten

from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.kind import common_options, hook, input_names, is_job, kind_of, marks_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.write.result_types import declared_types
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import backends, hooks, identity, named_inputs
from luigi_mapreduce.jobs.targets import output_of, path_of, with_dates
from luigi_mapreduce.plan import APPEND, ONLY_INPUT, OVERWRITE, JobSpec, ReadOptions, Sink, Source
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.layout import PARTITIONS
from luigi_mapreduce.storage.listing import absolute
from luigi_mapreduce.storage.output import EXPORTS, Output

# A job with no input reads its sample, which is there to show how keys are partitioned.
SAMPLE_PARTITIONS = 2


def spec_of(job: Any) -> JobSpec:
    """Return the JobSpec of a job in its pipeline."""
    tasks = input_tasks(job)
    sources = _sources(job)
    spec = standalone_spec(job, sources, sink_of(job))
    paths = [path for source in sources.values() for path in source.paths]
    backend, backend_options = backends.choose(job, paths, result_path(job))
    return replace(
        spec,
        partitions=spec.partitions or (None if tasks or job.input_path else SAMPLE_PARTITIONS),
        side_files=(*spec.side_files, *map(path_of, flatten(job.input_local()))),
        keeps_typed_rows=marks_of(job).feeds_typed_rows,
        feeds_join=marks_of(job).feeds_join,
        is_in_pipeline=bool(tasks) or not identity.is_root(job),
        force=is_forced(job),
        # What another job no longer writes has not expired.
        input_expires=_is_dated(job) and not (tasks and all(map(is_job, tasks))),
        work_dir=_work_location(job, spec.sink),
        backend=backend,
        backend_options=backend_options,
    )


def standalone_spec(job: Any, sources: Mapping[str, Source], sink: Sink) -> JobSpec:
    """Return the JobSpec of a job apart from any pipeline or cluster."""
    hooks.check(job)
    if is_join(job):
        named_inputs.check_formats(job)
        kind_of(job).check_join()
    declared_types(hook(job, "columns", ()))
    side_files = [_path_and_name(entry) for entry in job.extra_files()]
    return JobSpec(
        name=job.task_family,
        inputs=sources,
        side_files=tuple(path for path, _ in side_files),
        links=tuple((path, name) for path, name in side_files if name),
        sink=sink,
        export=job.format if job.format in EXPORTS else None,
        keeps_typed_rows=True,
        options=identity.options(job),
        split_size=job.split_size,
        partitions=job.partitions,
        max_bad_records=job.max_bad_records,
        memory=job.memory,
        force=job.force is True,
        accepts_lost_input=job.force is True,
    )


def is_join(job: Any) -> bool:
    """Return True if the job's `input_format` is a dict of named inputs."""
    return isinstance(hook(job, "input_format"), Mapping)


def wants_typed_rows(job: Any, name: str) -> bool:
    """Return True if one of the job's inputs takes an upstream job's rows with their types."""
    kind = kind_of(job)
    return kind.wants_typed_rows() if name == ONLY_INPUT else kind.wants_typed_input(name)


def read_options(job: Any) -> ReadOptions:
    """Return what the job's options say of the form of its input."""
    return ReadOptions(job.encoding, job.delimiter, job.sheet, job.skip_rows)


def is_forced(job: Any) -> bool:
    """Return True if `--force` was given to this job, or to one that depends on it."""
    if job.force is True:
        return True
    here = invocation.of_task(job)
    return here is not None and (here.root.is_forced or marks_of(job).forced_in == here.id)


def input_tasks(job: Any) -> list[Any]:
    """Return the tasks whose output is the input.

    `--input` takes their place, unless the job passes it on to them.
    """
    return [task for tasks in _tasks_by_input(job).values() for task in tasks]


def _tasks_by_input(job: Any) -> dict[str, list[Any]]:
    if earlier := kind_of(job).earlier_step():
        return {ONLY_INPUT: [earlier]}
    has_input_option = job.input_path and "input_path" in common_options(type(job))
    is_replaced = has_input_option and not passes_on(job, "input_path")
    if not is_join(job):
        return {ONLY_INPUT: [] if is_replaced else flatten(job.requires_hadoop())}
    replaced = named_inputs.given_paths(job) if is_replaced else {}
    required = named_inputs.required_tasks(job)
    return {name: [] if name in replaced else required.get(name, []) for name in input_names(job)}


def upstream_tasks(job: Any) -> list[luigi.Task]:
    """Return all the tasks that a job requires, and tell them what it needs of them."""
    try:
        by_input = _tasks_by_input(job)
    except named_inputs.WrongInputs:  # The job says so when it runs, and not Luigi in a traceback.
        return []
    tasks = []
    for name, own in by_input.items():
        tasks += own
        for task in own if _takes_typed_rows(job, name, own) else ():
            marks_of(task).feeds_typed_rows = True
            marks_of(task).feeds_join |= is_join(job) or marks_of(job).feeds_join
    upstream: list[luigi.Task] = flatten([tasks or job.requires_hadoop(), job.requires_local()])
    jobs: list[Any] = list(filter(is_job, upstream))
    for task in jobs:
        marks_of(task).inherited_work_dir = _work_dir(job)
        if job.input_path and task.input_path == job.input_path and _is_dated(job):
            marks_of(task).reads_dated_input = True
    here = invocation.of_task(job)
    if here and is_forced(job):
        for task in jobs:
            marks_of(task).forced_in = here.id
    return upstream


def passes_on(job: Any, option: str) -> bool:
    """Return True if the tasks that a job requires depend on one of its options."""
    unset = getattr(type(job), option).parse("")
    without = copy.copy(job)
    vars(without)[option] = unset
    without.param_kwargs = job.param_kwargs | {option: unset}
    try:
        return bool(flatten(without.requires_hadoop()) != flatten(job.requires_hadoop()))
    except Exception:  # They cannot even be made without it.
        return True


def result_path(job: Any) -> str:
    """Return the path or URL of the result."""
    if kind_of(job).has_default_result():
        return default_result(job)
    return path_of(*flatten(job.output())[:1])


def default_result(job: Any) -> str:
    """Return where a job writes if it has no target of its own."""
    appends = hook(job, "write_mode") == APPEND
    name = PARTITIONS if appends else "result.tsv"
    if not job.output_path:
        return os.path.join("out", job.task_family if appends else identity.folder_name(job), name)
    if backends.is_on_cluster(job, job.output_path):
        return str(job.output_path)
    return os.path.join(remote.normal(job.output_path), name)


def sink_of(job: Any) -> Sink:
    """Return the job's result, and the folder of its other files."""
    result = result_path(job)
    partition_by = tuple(flatten(hook(job, "partition_by", ())))
    dates = identity.dates(job)
    write_mode = _write_mode(job, result, partition_by, dates)
    if backends.is_on_cluster(job, result):
        parts = filter(None, result.replace(":/", "/", 1).split("/"))
        folder = Path("out", *parts).absolute()
        sink = Sink(folder, folder / "result.tsv", partition_by=partition_by)
        return with_dates(sink, write_mode, dates)
    target = next((each for each in flatten(job.output()) if path_of(each) == result), None)
    is_default = target is None or result == default_result(job)
    sink = output_of(target or luigi.LocalTarget(result), is_default, job.format, partition_by)
    return with_dates(sink, write_mode, dates)


def _write_mode(job: Any, result: str, partition_by: tuple[str, ...], dates: dict[str, str]) -> str:
    """Return the job's `write_mode`, or raise RunError if it cannot be followed."""
    mode = hook(job, "write_mode") or ""
    name = f"{job.task_family}.write_mode"
    if mode not in ("", APPEND, OVERWRITE):
        raise RunError(f'{name} is {mode!r}. Make it "append" or "overwrite", or leave it out.')
    if mode == APPEND and not partition_by:
        raise RunError(f'{name} is "append", which needs a table. Give the class a partition_by.')
    if mode == APPEND and not dates:
        raise RunError(
            f'{name} is "append", which needs a date to tell whose rows are whose. '
            "Give the class a date or time parameter, or run it through DailyBatch."
        )
    if mode == APPEND and backends.is_on_cluster(job, result):
        raise RunError(f'{name} is "append", but {result} is on the cluster. Put the date in it.')
    return mode


def _is_dated(job: Any) -> bool:
    return bool(identity.dates(job)) or marks_of(job).reads_dated_input


def _work_dir(job: Any) -> str:
    """Return `--work-dir` as this job, or the one that requires it, was given it."""
    own = job.work_dir if "work_dir" in common_options(type(job)) else ""
    return own or marks_of(job).inherited_work_dir


def _work_location(job: Any, sink: Sink) -> str:
    """Return the job's own place within the work directory, if there is one."""
    given = _work_dir(job) or get_config().get("mapreduce", "work_dir", "")
    if not given:
        return ""
    output = Output.of(sink)
    owner = digest(os.fsencode(output.url_of(output.folder)))[:16]
    return f"{absolute(remote.normal(given)).rstrip('/')}/_{job.task_family}-{owner}.run"


def _sources(job: Any) -> dict[str, Source]:
    if is_join(job):
        named_inputs.check_formats(job)
    return {name: _source(job, name, tasks) for name, tasks in _tasks_by_input(job).items()}


def _source(job: Any, input_name: str, tasks: list[Any]) -> Source:
    is_typed = _takes_typed_rows(job, input_name, tasks)
    results = {_typed_rows(task): absolute(result_path(task)) for task in tasks if is_typed}
    paths = list(results) or _input_paths(job, input_name, tasks)
    # The dates that append to a table all stand for that table.
    tables = [result_path(t) for t in tasks if is_job(t) and hook(t, "write_mode") == APPEND]
    if tables:
        paths = list(dict.fromkeys(paths))
    writers = len(set(tasks)) - len(tables) + len(set(tables))
    if len(set(paths)) < writers and all(flatten(task.output()) for task in tasks):
        raise RunError(
            "Two tasks that it requires write to one place. Give each an output_path of its own."
        )
    # How to read the raw input is for the job that reads it.
    own = {
        name: value
        for name, value in read_options(job)._asdict().items()
        if not (value and tasks and (is_typed or passes_on(job, name)))
    }
    return Source(
        tuple(paths), ReadOptions(**own), results, _column_names(tasks) if is_typed else ()
    )


def _column_names(jobs: list[Any]) -> tuple[str, ...]:
    """Return the names in some jobs' `columns`, or none if those that have names disagree."""
    names = {tuple(hook(job, "columns", ())) for job in jobs} - {()}
    return names.pop() if len(names) == 1 else ()


def _input_paths(job: Any, name: str, tasks: list[Any]) -> list[str]:
    if tasks:
        return [path for task in tasks for path in _results(task)]
    if name != ONLY_INPUT:
        if paths := named_inputs.given_paths(job).get(name):
            return paths
        raise RunError(
            f"No input for {name!r}. Give --input {name}=PATH, or name it in requires()."
        )
    if given := job.input_path or hook(job, "sample"):
        return list(map(str, flatten(given)))
    raise RunError("No input. Give it --input, or a requires() method.")


def _results(task: Any) -> list[str]:
    if is_job(task):
        return [result_path(task)]
    return list(map(path_of, flatten(task.output())))


def _takes_typed_rows(job: Any, name: str, tasks: list[Any]) -> bool:
    return bool(tasks) and all(map(is_job, tasks)) and wants_typed_rows(job, name)


def _typed_rows(job: Any) -> str:
    result = result_path(job)
    if backends.is_on_cluster(job, result):
        return f"{result.rstrip('/')}/_rows"
    output = Output.of(sink_of(job))
    return output.url_of(output.typed_rows)


def _path_and_name(entry: Any) -> tuple[str, str]:
    """Return an entry of `extra_files()` as a path, and the name to open it by, if it has one."""
    path, name = entry if isinstance(entry, tuple | list) else (entry, "")
    path = path_of(path) if isinstance(path, luigi.Target) else os.fspath(path)
    return path, os.fspath(name)
