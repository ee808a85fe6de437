"""Defaults for a `luigi` command whose root task is ours. Whatever the user has set stays, as do other pipelines."""

import gc
import logging
import os
import sys
from contextlib import suppress
from types import TracebackType
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.interface import core
from luigi.parameter import ParameterException
from luigi.retcodes import retcode
from luigi.rpc import RPCError
from luigi.task_register import TaskClassException

from luigi_mapreduce.budget import MB
from luigi_mapreduce.dag import command, processes, settings
from luigi_mapreduce.dag.command import Command, Root
from luigi_mapreduce.dag.folder import Outcome
from luigi_mapreduce.dag.supervisor import end_supervisors, listeners
from luigi_mapreduce.errors import JobFailed, RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import places
from luigi_mapreduce.jobs.options import Option, is_luigi_command
from luigi_mapreduce.stages.pipeline import count_cores
from luigi_mapreduce.views.terminal import say

# Luigi's own exit code for each of these is 0. The first are also what it makes of tasks that an assistant ran.
UNFINISHED = ("missing_data", "not_run", "already_running")
EXIT_CODES = (*UNFINISHED, "task_failed", "scheduling_error")
# Luigi's lock would turn a second run away; ours makes it wait.
CORE = {"log_level": "WARNING", "no_lock": "true"}
SMALL_INPUT, FEW_FILES = MB, 32


class Adoption:
    """Our part in one command."""

    taken: "Adoption | None" = None

    def __init__(self, parser: CmdlineParser) -> None:
        self._parser = parser
        self._exit_codes = retcode()  # Luigi has made it by now, and caches it.
        self._defaulted = [
            name for name in EXIT_CODES if settings.value_of(f"retcode {name}") is None
        ]
        self._result = ""
        self._was_cut_short = False

    def begin(self, kind: Any) -> None:
        """Luigi is about to make the root task, and then to read its own settings."""
        for name in self._defaulted:
            setattr(self._exit_codes, name, 1)
        for name, value in CORE.items():
            _set_default(name, value)
        logging.getLogger("luigi-interface").addFilter(self._say_plainly)
        processes.stop_on_signals(says_so=True)
        listeners.append(self._hear)
        self._check(kind, "")
        self._check(core, "core_")
        if core().workers < 1 and (core().local_scheduler or core().workers < 0):
            sys.exit("--workers: give a whole number from 1 up.")
        Command.typed_root = Root(kind.get_task_family())
        root, is_light = self._parser.get_task_obj(), False
        if places.is_job(root):
            is_light = settings.value_of("core workers") is None and _is_light(root)
            Command.typed_root = Root(
                root.task_family, digest(repr(places.identity(root))), is_light
            )
            with suppress(RunError):
                self._result = places.output(root).location
        _set_default(
            "workers", str(1 if is_light else max(count_cores(), getattr(root, "cores", 0) or 0))
        )
        gc.freeze()  # Spares each collection, and the exit, a walk through all that has been imported.

    def _check(self, kind: Any, prefix: str) -> None:
        """Luigi takes an empty value, as from an unset shell variable, for the default, and names no bad one."""
        for name, parameter in kind.get_params():
            typed = getattr(self._parser.known_args, prefix + name, None)
            if typed == "" and isinstance(parameter, Option):
                sys.exit(f"{parameter.flag} is empty. Give it a value, or leave it out.")
            try:
                parameter.parse(typed) if typed else None
            except ParameterException as error:
                sys.exit(str(error))
            except ValueError as error:
                sys.exit(f"--{name.replace('_', '-')} has a bad value: {error}.")

    def _hear(self, here: Command, result: str, outcome: Outcome | None) -> None:
        self._was_cut_short |= outcome is None and result == self._result
        if outcome and outcome.summary:
            here.notes.pending.discard(result)
            if result == self._result or not (self._result or here.notes.pending):
                for name in set(UNFINISHED).intersection(self._defaulted):
                    setattr(self._exit_codes, name, 0)

    def _say_plainly(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, RPCError):
            end_supervisors()
            say("No luigid answers. Start it, or add --local-scheduler.", error=True)
            if self._was_cut_short and is_luigi_command():
                self._was_cut_short = False
                say("The job that had begun is finished without it.", error=True)
                luigi.run([*sys.argv[1:], "--local-scheduler"])
        elif isinstance(error, ParameterException | RunError):
            say(str(error), error=True)
        else:
            return True
        return False


def adopt_if_root(kind: Any) -> None:
    """Take the command on, if it names this task."""
    parser = CmdlineParser.get_instance()
    if (
        parser
        and not Adoption.taken
        and parser.known_args.root_task == kind.get_task_family()
        and not command.current()
    ):
        Adoption.taken = Adoption(parser)
        Adoption.taken.begin(kind)


def _set_default(name: str, value: str) -> None:
    if not get_config().has_option("core", name):
        get_config().set("core", name, value)


def _is_light(job: Any) -> bool:
    """Whether the command has only a few small files to get through, for which workers would take longer to start."""
    if (
        not job.is_vectorised
        or job.cores
        or job.split_size
        or job.backend == "hadoop"
        or job.deps()
    ):
        return False
    size = files = 0
    for source in luigi.task.flatten(job.input_path or job.sample):
        inside = (
            os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names
        )
        for path in inside if os.path.isdir(source) else [source]:
            size, files = (
                size + (os.path.getsize(path) if os.path.isfile(path) else SMALL_INPUT),
                files + 1,
            )
            if size >= SMALL_INPUT or files > FEW_FILES:
                return False
    return True


def _is_untold(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], JobFailed))


def _name_unknown_task(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if isinstance(error, TaskClassException):
        say(" ".join(str(error).replace(":\n", ": ").replace("\n", ", ").split())[:300], error=True)
    else:
        _usual_hook(kind, error, traceback)


logging.getLogger("luigi-interface").addFilter(_is_untold)
_usual_hook = sys.excepthook
if is_luigi_command():
    sys.excepthook = _name_unknown_task
