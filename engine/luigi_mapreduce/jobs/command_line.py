"""Defaults for a `luigi` command whose root task is ours. Whatever the user has set stays, as do other pipelines."""

import gc
import logging
from functools import cache
from traceback import walk_tb

from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.parameter import ParameterException
from luigi.rpc import RPCError

from luigi_mapreduce.dag import processes
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.views.terminal import say

DEFAULTS = {
    # Luigi's own exit code for each of these is 0.
    "retcode": dict.fromkeys(("task_failed", "missing_data", "scheduling_error", "not_run", "already_running"), "1"),
    # Luigi's lock would turn a second run away; ours makes it wait.
    "core": {"log_level": "WARNING", "no_lock": "true"},
}


class JobFailed(Exception):
    """A failure that the user has been told of."""


@cache
def adopt() -> None:
    config = get_config()
    for section, options in DEFAULTS.items():
        for name, value in options.items():
            if not config.has_option(section, name):
                config.set(section, name, value)
    logging.getLogger("luigi-interface").addFilter(_say_mistakes_plainly)
    processes.stop_on_signals()
    gc.freeze()  # Spares each collection, and the exit, a walk through all that has been imported.


def is_adopted() -> bool:
    return adopt.cache_info().currsize > 0


def workers() -> int | None:
    """Luigi's --workers, if the user has set it."""
    parser = CmdlineParser.get_instance()
    given = parser and parser.known_args.core_workers
    if not given and get_config().has_option("core", "workers"):
        given = get_config().get("core", "workers")
    return max(1, int(given)) if given else None


def _say_mistakes_plainly(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, RPCError):
        say("No luigid answers. Start it, or add --local-scheduler.", error=True)
    elif isinstance(error, ParameterException | RunError):
        say(str(error), error=True)
    elif isinstance(error, ValueError) and (name := _unparsed_parameter(error)):
        say(f"--{name.replace('_', '-')} has a bad value: {error.__cause__ or error}.", error=True)
    else:
        return True
    return False


def _unparsed_parameter(error: ValueError) -> str | None:
    """Luigi's own kinds of parameter let a ValueError out, which does not name them."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name in ("_get_task_kwargs", "get_param_values"):
            return frame.f_locals.get("param_name")
    return None


def _is_untold(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], JobFailed))


logging.getLogger("luigi-interface").addFilter(_is_untold)
