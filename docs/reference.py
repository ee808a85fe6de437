"""Writes docs/reference.md from the docstrings and the options: `python -m docs.reference`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import luigi

import luigi_mapreduce
import tasks
from luigi_mapreduce.budget import GB
from luigi_mapreduce.jobs.job import Job

PAGE = Path(__file__).with_name("reference.md")
ENGINE = Path(luigi_mapreduce.__file__).parents[1]

# Job and RunJobResult are not exported, but users meet their members.
SECTIONS = {
    "Jobs": ["MapReduceTask", "FrameTask", "HadoopJobTask", "jobs.job.Job"],
    "Helpers for a job": [
        *("Aggregate", "BadRecord", "batched", "memoized", "SplitWords", "Chart", "Counters"),
        *("Option", "flag", "whole_number"),
    ],
    "Input formats": ["Lines", "JsonLines", "Table", "Text", "Number"],
    "Pipelines": ["DailyBatch", "FollowsInput", "target_at", "UrlTarget"],
    "Testing": ["run_job", "jobs.testing.RunJobResult", "RunError"],
    "Existing programs": ["StreamingJob", "MrJob"],
    "Table formats of your own": ["Head", "Schema", "Rule", "Row", "Dialect", "fold"],
}
# The members that users may use, where a class has others that only the engine or Luigi calls.
PUBLIC_MEMBERS = {
    "Table": ["lay_out", "dialects", "patterns"],
    "Number": ["absent", "words", "units"],
    **{name: [] for name in ("Aggregate", "Option", "Lines", "JsonLines", "Rule", "Dialect")},
    **{name: [] for name in ("DailyBatch", "FollowsInput", "StreamingJob", "MrJob")},
}
INTERNAL_MEMBERS = {
    *("get_task_family", "get_params", "from_str_params", "deps", "complete", "run", "on_failure"),
    *("is_indivisible", "cells", "fits"),
}
TASKS_WITH_OPTIONS = ("DailyBatch", "StreamingJob", "MrJob")
BUILT_IN_JOBS = (tasks.AverageScore, tasks.SameScore, tasks.MissingCards, tasks.WordCount)

INTRODUCTION = """\
<!-- Made by `python -m docs.reference`. To change it, edit the docstrings. -->

# Reference

This page lists every option, and every name that you can import from `luigi_mapreduce`. The
[glossary](glossary.md) explains the words. `luigi-mapreduce plan` is described under
[Pipelines](pipelines.md#seeing-what-would-run), and `luigi-mapreduce clean` under
[Running jobs](running.md#freeing-disk).

## Options of every job

Luigi's own `--workers N` sets how many tasks run at once. In Python, an option is a keyword, as in
`split_size="64MB"`, and the first two are `input_path` and `output_path`.
"""


def load_package() -> Any:
    """Return the library as griffe reads it, which has the docstrings of attributes too."""
    return griffe.load("luigi_mapreduce", search_paths=[ENGINE], allow_inspection=False)


def public_members(item: Any) -> list[str]:
    """Return the names of a class's documented members, less those that users never call."""
    if not item.is_class:
        return []
    if item.name in PUBLIC_MEMBERS:
        return PUBLIC_MEMBERS[item.name]
    members = dict(item.members)
    if item.name == "MapReduceTask":
        members |= item.package["jobs.moving_in.JobTaskMethods"].members
    return [
        name
        for name, member in members.items()
        if member.docstring and not name.startswith("_") and name not in INTERNAL_MEMBERS
    ]


def page() -> str:
    """Return the whole text of the page."""
    package = load_package()
    parts = [INTRODUCTION, _options_table(_options(Job))]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            parts.extend(_entry(package[name]))
    parts.append("## The built-in jobs\n\nThese are in `tasks`. See [their own page](jobs.md).")
    for job in BUILT_IN_JOBS:
        parts += [f"### {job.__name__}", _options_table(_own_options(job))]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _entry(item: Any) -> Iterator[str]:
    yield f"### {item.name}"
    if call := _call(item):
        yield f"`{call}`"
    yield _prose(item)
    if item.name in TASKS_WITH_OPTIONS:
        yield _options_table(_own_options(getattr(luigi_mapreduce, item.name)))
    members = [item.all_members[name] for name in public_members(item)] if item.is_class else []
    if members:
        rows = [(_call(member) or member.name, _prose(member)) for member in members]
        yield _table("Member", rows)


def _call(item: Any) -> str:
    """Return how a function or a class of plain values is called, or nothing for anything else."""
    is_task = item.name.endswith(("Task", "Job", "Batch")) or item.name in ("Head", "RunJobResult")
    if item.is_attribute or (item.is_class and is_task):
        return ""
    if item.is_class and not item.parameters:
        # A struct or a named tuple has no __init__ of its own.
        return _struct_call(item)
    arguments = []
    for parameter in item.parameters:
        if parameter.kind is griffe.ParameterKind.var_positional:
            arguments.append(f"*{parameter.name}")
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            arguments.append(f"**{parameter.name}")
        elif parameter.name != "self":
            default = "" if parameter.default is None else f"={parameter.default}"
            arguments.append(parameter.name + default)
    return f"{item.name}({', '.join(arguments)})"


def _struct_call(item: Any) -> str:
    is_struct = any(str(base).endswith(("Struct", "NamedTuple")) for base in item.bases)
    if not is_struct or item.name == "Schema":
        return ""
    fields = [each for each in item.attributes.values() if "property" not in each.labels]
    arguments = [each.name + ("" if each.value is None else f"={each.value}") for each in fields]
    return f"{item.name}({', '.join(arguments)})"


def _prose(item: Any) -> str:
    """Return a docstring up to its examples."""
    return str(item.docstring.value).partition("\nExamples:")[0].strip()


def _options(task: type) -> dict[str, Any]:
    members = {name: getattr(task, name) for base in task.__mro__[::-1] for name in vars(base)}
    return {name: each for name, each in members.items() if isinstance(each, luigi.Parameter)}


def _own_options(task: type) -> dict[str, Any]:
    common = _options(Job) if issubclass(task, Job) else {}
    return {name: each for name, each in _options(task).items() if name not in common}


def _options_table(options: dict[str, Any]) -> str:
    rows = []
    for name, option in options.items():
        flag = "--" + name.removesuffix("_path").replace("_", "-")
        # The help is written for argparse, which lists `--input` under its long name.
        meaning = option.description.removeprefix(f"Also {flag}. ").replace("%%", "%")
        rows.append((flag, meaning.replace(f"Default: {GB}.", "Default: 1GB.")))
    return _table("Option", rows)


def _table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {heading} | Meaning |", "|---|---|"]
    for name, meaning in rows:
        one_line = " ".join(meaning.split()).replace("|", "\\|").replace("<", "&lt;")
        lines.append(f"| `{name}` | {one_line} |")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
