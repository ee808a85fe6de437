"""What a child of the server takes from the process that it works for, and what it hands back."""

import logging
import os
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from importlib import invalidate_caches
from typing import Any

import polars as pl

from luigi_mapreduce.cache import recorder
from luigi_mapreduce.dag import invocation, settings
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.settings import Settings
from luigi_mapreduce.processes import fork_server, server
from luigi_mapreduce.views import terminal

# Those of a task's reporters that a job's code may call.
REPORTERS = ("set_status_message", "set_progress_percentage", "set_tracking_url")


@dataclass(frozen=True)
class Origin:
    """What an assistant takes from the invocation. It keeps its own variables and settings."""

    path: list[str]
    arguments: list[str]
    typed_settings: Settings

    @classmethod
    def of_this_process(cls) -> "Origin":
        """Return what this process would give an assistant."""
        return cls(list(map(str, sys.path)), list(sys.argv), settings.typed())


@dataclass(frozen=True)
class Surroundings:
    """The state of a process that a fork would inherit, and that a job's code may notice."""

    invocation: Invocation
    is_assisting: bool
    folder: str
    variables: dict[str, str]
    path: list[str]
    arguments: list[str]
    settings: Settings
    log_levels: dict[str, int]
    writes_bytecode: bool
    recursion_limit: int

    @classmethod
    def of_this_process(cls, here: Invocation) -> "Surroundings":
        """Return this process's surroundings, as it works for an invocation."""
        loggers = {"": logging.root, **logging.root.manager.loggerDict}
        return cls(
            here,
            invocation.is_assisting(),
            os.getcwd(),
            dict(os.environ),
            list(map(str, sys.path)),
            list(sys.argv),
            settings.configured() | settings.typed(),
            {name: level for name, each in loggers.items() if (level := getattr(each, "level", 0))},
            not sys.dont_write_bytecode,
            sys.getrecursionlimit(),
        )

    def standing_in_for(self, origin: Origin) -> "Surroundings":
        """Return an assistant's surroundings for a task of another process's invocation."""
        return replace(
            self,
            folder=self.invocation.folder,
            path=list(dict.fromkeys([*origin.path, *self.path])),
            arguments=origin.arguments,
            settings=self.settings | origin.typed_settings,
        )

    def enter(self) -> None:
        """Make these the surroundings of a child of the server."""
        os.chdir(self.folder)
        wanted = self.variables | server.HASH_SEED
        set_variables({name: wanted.get(name) for name, _ in os.environ.items() ^ wanted.items()})
        time.tzset()
        sys.path[:] = recorder.search_path[:] = self.path
        invalidate_caches()
        sys.argv[:] = self.arguments
        sys.dont_write_bytecode = not self.writes_bytecode
        sys.setrecursionlimit(self.recursion_limit)
        settings.replace(self.settings)
        invocation.join(self.invocation, self.is_assisting)
        for name, level in self.log_levels.items():
            logging.getLogger(name).setLevel(level)
        logging.lastResort = _RelayedLog()
        terminal.relay = partial(fork_server.relay, "say")


def set_threads(threads: int) -> None:
    """Give Polars some threads, or with 0 every core. It fixes their number at its first query."""
    is_ours_to_set = threads and "POLARS_MAX_THREADS" not in os.environ
    if is_ours_to_set:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    pl.Config.reload_env_vars()
    if is_ours_to_set:
        pl.thread_pool_size()
        del os.environ["POLARS_MAX_THREADS"]


def set_variables(variables: dict[str, str | None]) -> None:
    """Set some environment variables, and remove those that are None."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def relay_reports(job: Any) -> None:
    """In a child, have the job's status messages go to the Luigi task that it works for."""
    vars(job).update({name: partial(fork_server.relay, name) for name in REPORTERS})


class Listener:
    """Takes what a child relays: lines for the user, log records, and reports for luigid."""

    def __init__(self, task: Any = None) -> None:
        self._task = task

    def __call__(self, name: str, *arguments: Any) -> None:
        """Act on one message."""
        if name == "say":
            lines, is_error = arguments
            terminal.say(*lines, error=is_error)
        elif name == "log":
            record = logging.makeLogRecord(*arguments)
            logging.getLogger(record.name).handle(record)
        elif reporter := getattr(self._task, name, None):
            try:
                reporter(*arguments)
            except Exception:  # A call to a luigid that is away takes a minute, so it is the last.
                self._task = None


class _RelayedLog(logging.Handler):
    """Takes the records that the job's modules have set no handler for."""

    def emit(self, record: logging.LogRecord) -> None:
        """Send a record as plain data."""
        plain = {"msg": self.format(record), "args": None, "exc_info": None, "exc_text": None}
        simple = (str, int, float)
        fields = {name: each for name, each in vars(record).items() if isinstance(each, simple)}
        fork_server.relay("log", fields | plain)
