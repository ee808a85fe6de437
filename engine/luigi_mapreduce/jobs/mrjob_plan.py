"""What an mrjob script asks for, given its arguments: its steps, its properties and its files.

The script runs in the command's process only up to the start of its job, and once in a command.
"""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from luigi_mapreduce.cache.modules import UserCode
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.commands import CommandLine, ProgramPlan, add_file, named_files
from luigi_mapreduce.jobs.mrjob_checks import check_argv, check_launch
from luigi_mapreduce.jobs.mrjob_conf import FILE_LISTS, Conf, read_conf
from luigi_mapreduce.kernels.mrjob.script import (
    Script,
    as_main,
    is_mrjobs_own,
    is_overridden,
    own_modules,
    run_to_launch,
)
from luigi_mapreduce.kernels.streaming import contract

STEP_CLASSES = {
    "jar": "JarStep",
    "spark": "SparkStep",
    "spark_jar": "SparkJarStep",
    "spark_script": "SparkScriptStep",
}
# mrjob's own arguments that we do not act on, and what to do instead.
# Those that only set up a runner are ignored.
REFUSED_ARGUMENTS = {
    "args": "Give the input with --input, not in the script or in --script-args.",
    "output_dir": "Give the output with --output, not in the script or in --script-args.",
    "cmdenv": "Give --cmdenv to luigi itself, since --script-args are stored with the result.",
    "setup": (
        "MrJob runs no --setup command. "
        "Set variables with --cmdenv, and list files with --files or --dirs."
    ),
}


@dataclass(frozen=True)
class ScriptStep:
    """One `MRStep`."""

    index: int
    filters: dict[str, dict[str, str]]
    """mrjob's description of each role that it has, with any `command` or `pre_filter`."""
    properties: dict[str, str]
    opens_files: bool
    sorts_values: bool
    reduces_each_key_alone: bool

    def commands(
        self, files: Mapping[str, str], archives: Mapping[str, str]
    ) -> dict[str, CommandLine]:
        """Return each role's `*_cmd` or `*_pre_filter`. mrjob cuts a command as a shell does."""
        words = {}
        for role, described in self.filters.items():
            if "command" in described:
                words[role] = shlex.split(described["command"])
            elif "pre_filter" in described:
                words[role] = ["sh", "-c", described["pre_filter"]]
        return {role: CommandLine.of(each, files, archives) for role, each in words.items()}


@dataclass(frozen=True)
class ScriptPlan:
    """A whole script. Files, folders and archives are given by their names in a task's folder."""

    script: Script
    steps: list[ScriptStep]
    files: dict[str, str]
    archives: dict[str, str]
    cmdenv: dict[str, str]
    packages: list[str]
    """What the script imports from elsewhere than beside itself, which a node needs too."""
    notes: list[str]


@dataclass(frozen=True)
class StepPlan(ProgramPlan):
    """What the tasks of one step run."""

    script: Script
    step: ScriptStep
    packages: list[str]
    earlier_folder: Path | None
    """The output folder of the step before."""

    def hashes(self, of_map: bool) -> dict[str, str]:
        """Hash what bears on a stage, with the script's arguments and its step."""
        step = replace(self.step, properties={})  # The variables stand for these.
        return super().hashes(of_map) | {"the script's step": digest(repr([self.script, step]))}


def read_plan(script: str, arguments: Sequence[str], is_on_hadoop: bool) -> ScriptPlan:
    """Run the script up to the start of its job, and ask that job."""
    if not script:
        raise RunError("No script. Give it --script FILE.")
    if not os.path.isfile(script):
        raise RunError(f"The script {script} does not exist.")
    script = os.path.abspath(script)
    try:
        with as_main(script, arguments) as main:
            try:
                launch = run_to_launch(main)
            except RunError as error:
                if not isinstance(error.__cause__, SyntaxError):
                    check_argv(script, vars(main))  # That may be why it failed.
                raise
            check_launch(launch, script)
            check_argv(script, vars(main))
            return _plan(launch.job, script, is_on_hadoop)
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{os.path.basename(script)} cannot be set up.\n{explain(error)}") from None


def _plan(job: Any, script: str, is_on_hadoop: bool) -> ScriptPlan:
    options = job.options
    for name, advice in REFUSED_ARGUMENTS.items():
        if getattr(options, name):
            raise RunError(advice)
    conf = read_conf(options.conf_paths, options.runner or ("hadoop" if is_on_hadoop else None))
    steps = [_step(job, step, index, conf) for index, step in enumerate(job.steps())]
    if not steps:
        raise RunError(f"{type(job).__name__} has no mapper, reducer or steps.")

    listed = {name: [*conf.files[name], *(getattr(options, name) or ())] for name in FILE_LISTS}
    py_files = named_files(listed["py_files"])
    entries = [*job.files(), *job.dirs(), *listed["upload_files"], *listed["upload_dirs"], script]
    files = named_files(map(os.path.expandvars, entries)) | py_files
    _add_modules_beside(script, files)
    arguments = _add_file_arguments(job, files)
    modules, libraries = _imports_of_main()
    modules = {name: path for name, path in modules.items() if path not in files.values()}
    return ScriptPlan(
        Script(
            os.path.basename(script),
            type(job).__qualname__,
            arguments,
            search_path=["", *py_files],
            unpacks_files=options.runner != "inline",
        ),
        steps,
        files,
        archives=named_files([*job.archives(), *listed["upload_archives"]]),
        cmdenv=conf.cmdenv,
        packages=sorted({*libraries, *(name.partition(".")[0] for name in modules)}),
        notes=[*conf.notes, *_notes_on_java_formats(job, is_on_hadoop)],
    )


def _step(job: Any, step: Any, index: int, conf: Conf) -> ScriptStep:
    described = step.description(index)
    which = f"Step {index + 1} of {type(job).__name__}"
    if described["type"] != "streaming":
        kind = STEP_CLASSES.get(described["type"], type(step).__name__)
        raise RunError(f"{which} is a {kind}, and MrJob runs only an MRStep.")
    opens_files = bool(described.get("input_manifest"))
    if index and opens_files:
        raise RunError(f"{which} has a mapper_raw, which only the first step may.")
    roles = [role for role in ("mapper", "combiner", "reducer") if role in described]
    has_python_reducer = described.get("reducer") == {"type": "script"}
    return ScriptStep(
        index,
        {role: described[role] for role in roles},
        _properties(job, described, conf),
        opens_files,
        bool(job.sort_values()),
        has_python_reducer and _reduces_each_key_alone(job, step, index),
    )


def _properties(job: Any, described: Mapping[str, Any], conf: Conf) -> dict[str, str]:
    """Return a step's jobconf. As in mrjob, each layer overrides those before it."""
    from mrjob.conf import combine_jobconfs

    layers = (
        {contract.PARTITIONER: job.partitioner()},
        conf.jobconf,
        job.jobconf(),
        job.options.jobconf,
        described.get("jobconf"),
    )
    renamed = (contract.with_new_names(layer or {}) for layer in layers)
    properties: dict[str, str] = combine_jobconfs(*renamed)
    if job.sort_values() and contract.COMPARATOR in properties:
        return {contract.KEY_FIELDS: "2", contract.PARTITIONER_OPTIONS: "-k1,1"} | properties
    return properties


def _reduces_each_key_alone(job: Any, step: Any, index: int) -> bool:
    """Return False if a reducer may count on seeing every key, as one with a final hook does."""
    if step["reducer_init"] or step["reducer_final"]:
        return False
    if is_overridden(job, "run_reducer") or is_overridden(job, "reduce_pairs"):
        return False
    read, _ = job.pick_protocols(index, "reducer")
    return is_mrjobs_own(read) and "Value" not in type(read.__self__).__name__


def _notes_on_java_formats(job: Any, is_on_hadoop: bool) -> list[str]:
    names = list(filter(None, [job.hadoop_input_format(), job.hadoop_output_format()]))
    if names and is_on_hadoop:
        raise RunError(f"MrJob cannot use the Java class {names[0]}. It reads and writes lines.")
    return [f"The Java class {name} was ignored, as mrjob's local runner does." for name in names]


def _add_modules_beside(script: str, files: dict[str, str]) -> None:
    folder = os.path.dirname(script)
    for path in filter(None, own_modules([folder]).values()):
        name = os.path.relpath(path, folder)
        if name.split(os.sep)[0] not in files:
            files[name] = path


def _add_file_arguments(job: Any, files: dict[str, str]) -> list[str]:
    """Add the files that `add_file_arg` declared, and return the arguments as a task gets them."""
    # mrjob has no public way to ask for a job's arguments, or which of them are files.
    arguments = list(job._cl_args)
    for option in sorted(job._file_arg_dests):
        value = getattr(job.options, option) or []
        for given in [value] if isinstance(value, str) else value:
            path, _, name = given.partition("#")
            path = os.path.expanduser(path)
            # A default that does not exist here may name a file that FILES provides.
            if os.path.exists(path) or any(each.endswith(given) for each in arguments):
                name = add_file(files, path, name or _free_name(files, path))
                arguments = [_with_value(each, given, name) for each in arguments]
    return arguments


def _free_name(files: dict[str, str], path: str) -> str:
    """Return a file argument's name, which as in mrjob gives way to that of a listed file.

    >>> _free_name({"a.txt": "/one/a.txt"}, "/two/a.txt")
    '_a.txt'
    """
    path = os.path.abspath(path)
    name = os.path.basename(path)
    while files.get(name, path) != path:
        name = f"_{name}"
    return name


def _with_value(argument: str, old: str, new: str) -> str:
    """Replace an argument's value, if it has the old one.

    >>> _with_value("--words=data/a.txt", "data/a.txt", "a.txt")
    '--words=a.txt'
    """
    if argument == old:
        return new
    flag, _, value = argument.partition("=")
    return f"{flag}={new}" if flag.startswith("-") and value == old else argument


def _imports_of_main() -> tuple[dict[str, str], set[str]]:
    """Return the file of each of the user's modules that the script imports, and its libraries."""
    alias = "__mrjob__"  # The main module is not followed under its own name.
    sys.modules[alias] = sys.modules["__main__"]
    try:
        modules, libraries = UserCode(()).imported_by([alias])
    finally:
        del sys.modules[alias]
    return modules, libraries - {alias}
