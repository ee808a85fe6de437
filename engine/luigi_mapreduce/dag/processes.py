"""When it is safe to fork, and how processes end together.

Polars hangs in a child forked from a process that has run a query. So workers are forked only from a process that has
not, and any other hands its run to a fresh interpreter.
"""

import _thread
import atexit
import math
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread, current_thread, main_thread
from traceback import walk_stack
from types import FrameType
from typing import NoReturn

import polars as pl
from luigi.worker import fork_lock

from luigi_mapreduce.views.terminal import say

SIGNALS = (signal.SIGINT, signal.SIGTERM)
THREADS = Path("/proc/self/task")

_is_helper = False


class Stopped(SystemExit, KeyboardInterrupt):
    """Luigi lets a KeyboardInterrupt through, and Python ends on a SystemExit without a traceback.

    SystemExit comes first, or the exit code would be lost, and be 0.
    """


class _Polars:
    # A child that imports us late cannot know what its parent did.
    is_stuck = multiprocessing.parent_process() is not None
    ran_before_fork = False
    # Where threads cannot be listed, only a fresh interpreter is known to be clean.
    is_known_idle = False

    @classmethod
    def has_run(cls) -> bool:
        if not THREADS.is_dir():
            return not cls.is_known_idle
        for thread in THREADS.iterdir():
            with suppress(OSError):
                if (thread / "comm").read_text().startswith(("polars-0", "async-executor", "tokio")):
                    return True
        return False

    @classmethod
    def before_fork(cls) -> None:
        cls.ran_before_fork = cls.has_run()

    @classmethod
    def after_fork(cls) -> None:
        cls.is_stuck |= cls.ran_before_fork


def _free_fork_lock() -> None:
    """Luigi forks with this lock held, and a job's process needs it to fork its own workers."""
    if fork_lock.locked():
        fork_lock.release()


os.register_at_fork(before=_Polars.before_fork, after_in_child=_Polars.after_fork)
os.register_at_fork(after_in_child=_free_fork_lock)


def can_use_polars() -> bool:
    return not _Polars.is_stuck


def can_fork() -> bool:
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method == "fork" and not (multiprocessing.current_process().daemon or _Polars.is_stuck or _Polars.has_run())


def prepare_polars(threads: int | None) -> None:
    """Call before this process's first query, after which its thread count is fixed."""
    _Polars.is_known_idle = False
    if threads and "POLARS_MAX_THREADS" not in os.environ:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
        pl.Config.reload_env_vars()


def stop_on_signals() -> None:
    """Make Ctrl-C and SIGTERM unwind this process, so that it ends its workers and its Hadoop job."""
    last, usual_hook = -math.inf, sys.unraisablehook

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if frame and any(each.f_code is stop_again.__code__ for each, _ in walk_stack(frame)):
            _signal_soon(number)  # What is raised in that hook is lost for good.
        # One Ctrl-C arrives twice, from the terminal and from the parent.
        elif time.monotonic() - last > 1:
            last = time.monotonic()
            if multiprocessing.parent_process() is None and not _is_helper:
                _say_stopped()
            raise Stopped(128 + number)

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a finalizer or in a fork's hooks."""
        nonlocal last
        if isinstance(lost.exc_value, Stopped):
            last = -math.inf
            _signal_soon(lost.exc_value.args[0] - 128)
        else:
            usual_hook(lost)

    if current_thread() is main_thread():
        sys.unraisablehook = stop_again
        for number in SIGNALS:
            signal.signal(number, stop)


def _signal_soon(number: int) -> None:
    def send() -> None:
        time.sleep(0.01)
        os.kill(os.getpid(), number)

    _thread.start_new_thread(send, ())  # A Timer takes locks and waits, which a signal handler must not.


@cache
def _say_stopped() -> None:
    """Last of all: the progress bars would wipe it as they go."""
    atexit.register(say, "Stopped. Finished work is kept: run the same command to go on.", error=True)


def die_on_signals() -> None:
    """A worker has nothing to clean up: what it has not committed does not count."""
    for number in SIGNALS:
        signal.signal(number, lambda number, _frame: _die(128 + number))


@cache
def follow(parent: int) -> None:
    """In a process that Luigi started for a job: stop when told to, and never outlive the parent."""
    stop_on_signals()
    die_with_parent(parent)


def die_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        _die(1)

    Thread(target=watch, daemon=True).start()


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def _die(code: int) -> NoReturn:
    try:
        kill_descendants(os.getpid())
    finally:
        os._exit(code)


def become_helper(parent: int) -> None:
    """In a fresh interpreter, which is free to fork and leaves it to its parent to say that it was stopped."""
    global _is_helper
    _is_helper = _Polars.is_known_idle = True
    multiprocessing.set_start_method("fork")
    follow(parent)
