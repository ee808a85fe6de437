"""Defaults for a `luigi` command whose root task is ours.

Whatever the user has set stays, and so does a pipeline with any other root task.
"""

import atexit
import gc
import logging
import os
import sys
import tempfile
from types import TracebackType
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.interface import core
from luigi.parameter import MissingParameterException, ParameterException
from luigi.rpc import RPCError
from luigi.task_register import TaskClassException

from luigi_mapreduce.dag import invocation, luigi_compat, program, signals, supervisor
from luigi_mapreduce.dag.invocation import Invocation, Root
from luigi_mapreduce.dag.kind import is_job
from luigi_mapreduce.errors import JobFailed, RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import identity
from luigi_mapreduce.jobs.options import Option
from luigi_mapreduce.runners.base import count_cores
from luigi_mapreduce.startup import is_luigi_command
from luigi_mapreduce.views.terminal import say

# Luigi's own exit code for each of these is 0.
FAILURES = ("missing_data", "not_run", "already_running", "task_failed", "scheduling_error")
# Luigi's lock would turn a second run away; ours makes it wait.
CORE_DEFAULTS = {"log_level": "WARNING", "no_lock": "true"}

_log = logging.getLogger("luigi-interface")


def note_imports(base: type) -> None:
    """Note the job classes once the command has imported its `--module`, and has made no task."""
    if is_luigi_command() and not program.has_noted_imports() and luigi_compat.is_parsing_tasks():
        program.note_classes_as_imported(_subclasses(base))


def _subclasses(base: type) -> list[type]:
    found = [base]
    for kind in found:
        below: list[type] = type.__subclasses__(kind)
        found += [each for each in below if each not in found]
    return found


def set_defaults_if_root(task_class: Any) -> None:
    """Set the command's defaults, if it names this class. Luigi is about to make the root task."""
    family = task_class.get_task_family()
    is_root = luigi_compat.typed_arguments().get("root_task") == family
    if not is_root or Invocation.typed_root.family or invocation.current():
        return
    Invocation.typed_root = Root(family)
    for name in FAILURES:
        luigi_compat.default_exit_code(name)
    for name, value in CORE_DEFAULTS.items():
        _set_default(name, value)
    _log.addFilter(_say_plainly)
    signals.stop_on_signals(says_so=True)
    _check_typed_values(task_class, "")
    _check_typed_values(core, "core_")
    if core().workers < 1 and (core().local_scheduler or core().workers < 0):
        sys.exit("--workers: give a whole number from 1 up.")
    try:
        root = CmdlineParser.get_instance().get_task_obj()
    except MissingParameterException:
        _name_missing_flags(task_class)
        raise
    if is_job(root):
        Invocation.typed_root = Root(family, identity.digest_of(root), root.force is True)
    _set_default("workers", str(max(count_cores(), getattr(root, "cores", 0) or 0)))
    gc.freeze()  # Spares each collection, and the exit, a walk through all that was imported.
    atexit.register(program.flush_module_files)  # What is frozen is never closed.


def lock_by_folder_if_root(task_class: Any) -> None:
    """Narrow Luigi's lock to the current folder, if the command names this class.

    The lock goes by the command's words alone. So the same words in another project would do
    nothing, and exit with 0.
    """
    if luigi_compat.typed_arguments().get("root_task") == task_class.get_task_family():
        name = f"luigi-{digest(os.getuid(), os.fsencode(os.getcwd()))[:16]}"
        _set_default("lock_pid_dir", os.path.join(tempfile.gettempdir(), name))
        luigi_compat.default_exit_code("already_running")


def _check_typed_values(task_class: Any, prefix: str) -> None:
    """Luigi takes an empty value, as from an unset variable, for the default. Refuse that."""
    for name, parameter in task_class.get_params():
        typed = luigi_compat.typed_arguments().get(prefix + name)
        if typed == "" and isinstance(parameter, Option):
            sys.exit(f"{parameter.flag} is empty. Give it a value, or leave it out.")
        try:
            if typed:
                parameter.parse(typed)
        except ParameterException as error:
            sys.exit(str(error))
        except ValueError as error:
            sys.exit(f"--{name.replace('_', '-')} has a bad value: {error}.")


def _name_missing_flags(task_class: Any) -> None:
    """Exit if the command leaves out a parameter that has no default."""
    family = task_class.get_task_family()
    missing = [
        "--" + name.replace("_", "-")
        for name, parameter in task_class.get_params()
        if not (luigi_compat.typed_arguments().get(name) or parameter.has_task_value(family, name))
    ]
    if missing:
        sys.exit(f"{family} needs {' and '.join(missing)}.")


def _set_default(name: str, value: str) -> None:
    if not get_config().has_option("core", name):
        get_config().set("core", name, value)


def _say_plainly(record: logging.LogRecord) -> bool:
    """Replace the traceback of a user's mistake by its message."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, RPCError):
        _go_on_without_luigid()
    elif isinstance(error, ParameterException | RunError):
        say(str(error), error=True)
    else:
        return True
    return False


def _go_on_without_luigid() -> None:
    supervisor.end_supervisors()
    say("No luigid answers. Start it, or add --local-scheduler.", error=True)
    if Invocation.typed_root.family in supervisor.cut_short and is_luigi_command():
        supervisor.cut_short.clear()
        say("The job that had begun is finished without it.", error=True)
        luigi.run([*sys.argv[1:], "--local-scheduler"])


def _is_news(record: logging.LogRecord) -> bool:
    """A failed job has already said why."""
    return not (record.exc_info and isinstance(record.exc_info[1], JobFailed))


def _name_unknown_task(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if isinstance(error, TaskClassException):
        one_line = str(error).replace(":\n", ": ").replace("\n", ", ")
        say(" ".join(one_line.split())[:300], error=True)
    else:
        _usual_hook(kind, error, traceback)


_log.addFilter(_is_news)
_usual_hook = sys.excepthook
if is_luigi_command():
    sys.excepthook = _name_unknown_task
