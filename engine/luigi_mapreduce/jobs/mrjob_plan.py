"""What an mrjob script asks for, given its arguments: its steps, its properties and its files."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

from luigi_mapreduce.cache.modules import UserCode
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.hashing import file_digest
from luigi_mapreduce.jobs.commands import CommandLine, add_file, named_files
from luigi_mapreduce.kernels.mrjob.script import (
    forget_modules,
    is_mrjobs_own,
    is_overridden,
    loaded,
    own_modules,
)
from luigi_mapreduce.kernels.streaming import contract

STEP_CLASSES = {
    "jar": "JarStep",
    "spark": "SparkStep",
    "spark_jar": "SparkJarStep",
    "spark_script": "SparkScriptStep",
}
# mrjob's own arguments that we do not act on, and what to do instead. Those that only set up a runner are ignored.
REFUSED_ARGUMENTS = {
    "args": "Give the input with --input, not in --script-args.",
    "output_dir": "Give the output with --output, not in --script-args.",
    "cmdenv": "Give --cmdenv to luigi itself, not in --script-args, which are stored with the result.",
    "setup": "MrJob runs no --setup command. Set variables with --cmdenv, and list files with --files or --dirs.",
    "conf_paths": "MrJob reads no mrjob.conf. Put its jobconf in --hadoop-properties, and its cmdenv in --cmdenv.",
}


@dataclass(frozen=True)
class ScriptStep:
    """One `MRStep`."""

    filters: dict[str, dict[str, str]]
    """For each of mapper, combiner and reducer that it has, mrjob's description: any `command` or `pre_filter`."""
    properties: dict[str, str]
    opens_files: bool
    reduces_each_key_alone: bool

    def commands(self, files: dict[str, str], search_path: str | None) -> dict[str, CommandLine]:
        """Each role's `*_cmd` or `*_pre_filter`."""
        texts = {role: each["command"] for role, each in self.filters.items() if "command" in each}
        texts |= {
            role: f"sh -c {quote(each['pre_filter'])}"
            for role, each in self.filters.items()
            if "pre_filter" in each
        }
        return {role: CommandLine.of(text, files, search_path) for role, text in texts.items()}


@dataclass(frozen=True)
class ScriptPlan:
    """Files, folders and archives are given by their names in a task's folder."""

    steps: list[ScriptStep]
    arguments: list[str]
    """As a task gets them."""
    files: dict[str, str]
    archives: dict[str, str]
    search_path: list[str]
    sorts_values: bool
    java_formats: list[str]
    modules: dict[str, str]
    """The hash of each of the user's modules that the script imports from elsewhere than beside itself."""
    libraries: list[str]


def read_plan(script: str, arguments: Sequence[str]) -> ScriptPlan:
    """Load the script and ask its job."""
    if not os.path.isfile(script):
        raise RunError(
            f"The script {script} does not exist."
            if script
            else "No script. Give it --script FILE."
        )
    script, name = os.path.abspath(script), os.path.basename(script)
    try:
        with loaded(script, arguments) as job_class:
            return _plan(job_class, script, list(arguments))
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{name} cannot be set up.\n{explain(error)}") from None
    finally:
        forget_modules()


def _plan(job_class: Any, script: str, arguments: list[str]) -> ScriptPlan:
    try:
        job = job_class(arguments)
    except ValueError as error:  # What mrjob makes of a bad argument.
        raise RunError(
            f"{os.path.basename(script)} does not take these --script-args: {error}"
        ) from None
    options = job.options
    for name, advice in REFUSED_ARGUMENTS.items():
        if getattr(options, name):
            raise RunError(advice)
    if not (steps := [_step(job, step, number) for number, step in enumerate(job.steps())]):
        raise RunError(f"{job_class.__name__} has no mapper, reducer or steps.")

    py_files = named_files(options.py_files or ())
    listed = [
        *job.files(),
        *job.dirs(),
        *(options.upload_files or ()),
        *(options.upload_dirs or ()),
        script,
    ]
    files = named_files(map(os.path.expandvars, listed)) | py_files
    folder = os.path.dirname(script)
    beside = own_modules([folder])
    for path in filter(None, beside.values()):
        if (name := os.path.relpath(path, folder)).split(os.sep)[0] not in files:
            files[name] = path
    for given in _file_arguments(job):
        path, _, name = given.partition("#")
        if os.path.exists(path := os.path.expanduser(path)) or any(
            each.endswith(given) for each in arguments
        ):
            name = add_file(files, path, name or _free_name(files, path))
            arguments = [_with_value(each, given, name) for each in arguments]
    imported, libraries = _imports_of_main()
    return ScriptPlan(
        steps,
        arguments,
        files,
        archives=named_files([*job.archives(), *(options.upload_archives or ())]),
        search_path=["", *py_files],
        sorts_values=bool(job.sort_values()),
        java_formats=list(filter(None, [job.hadoop_input_format(), job.hadoop_output_format()])),
        modules={
            name: file_digest(path)
            for name, path in sorted(imported.items())
            if path not in files.values()
        },
        libraries=sorted(libraries - {"__mrjob__"}),
    )


def _step(job: Any, step: Any, number: int) -> ScriptStep:
    described = step.description(number)
    if described["type"] != "streaming":
        kind = STEP_CLASSES.get(described["type"], type(step).__name__)
        raise RunError(
            f"Step {number + 1} of {type(job).__name__} is a {kind}, and MrJob runs only an MRStep."
        )
    if number and described.get("input_manifest"):
        raise RunError(
            f"Step {number + 1} of {type(job).__name__} has a mapper_raw, which only the first step may."
        )
    properties = {contract.PARTITIONER: job.partitioner()} if job.partitioner() else {}
    for layer in (job.jobconf(), job.options.jobconf, described.get("jobconf")):
        properties |= contract.with_new_names(layer or {})
    properties = {name: _property(value) for name, value in properties.items() if value is not None}
    if job.sort_values() and contract.COMPARATOR in properties:
        properties = {contract.KEY_FIELDS: "2", contract.PARTITIONER_OPTIONS: "-k1,1"} | properties
    return ScriptStep(
        {role: described[role] for role in ("mapper", "combiner", "reducer") if role in described},
        properties,
        bool(described.get("input_manifest")),
        described.get("reducer") == {"type": "script"}
        and _reduces_each_key_alone(job, step, number),
    )


def _reduces_each_key_alone(job: Any, step: Any, number: int) -> bool:
    """With a hook at its start or its end, a reducer may count on seeing every key."""
    if step["reducer_init"] or step["reducer_final"]:
        return False
    read, _ = job.pick_protocols(number, "reducer")
    has_keys = is_mrjobs_own(read) and "Value" not in type(read.__self__).__name__
    return has_keys and not (
        is_overridden(job, "run_reducer") or is_overridden(job, "reduce_pairs")
    )


def _property(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _file_arguments(job: Any) -> list[str]:
    # mrjob has no public way to ask what add_file_arg declared.
    values = (getattr(job.options, name) for name in sorted(job._file_arg_dests))
    return [
        path for value in values for path in ([value] if isinstance(value, str) else value or ())
    ]


def _free_name(files: dict[str, str], path: str) -> str:
    """As in mrjob, a file argument gives way to a listed file of the same name."""
    name = os.path.basename(os.path.abspath(path))
    while files.get(name, os.path.abspath(path)) != os.path.abspath(path):
        name = f"_{name}"
    return name


def _with_value(argument: str, old: str, new: str) -> str:
    flag, _, value = argument.partition("=")
    return (
        new
        if argument == old
        else f"{flag}={new}"
        if flag.startswith("-") and value == old
        else argument
    )


def _imports_of_main() -> tuple[dict[str, str], set[str]]:
    """The user's modules by file, and the libraries. The main module is not followed under its own name."""
    sys.modules["__mrjob__"] = sys.modules["__main__"]
    try:
        return UserCode(()).imported_by(["__mrjob__"])
    finally:
        del sys.modules["__mrjob__"]
