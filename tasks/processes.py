"""When it is safe to fork, and how processes end together.

Polars hangs in a child forked from a process that has run a query. So workers are forked only from a process that has
not, and any other hands its run to a fresh interpreter.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread, current_thread, main_thread
from types import FrameType
from typing import NoReturn

import polars as pl
from luigi.worker import fork_lock

from engine.errors import RunError
from engine.views.terminal import say

SIGNALS = (signal.SIGINT, signal.SIGTERM)
THREADS = Path("/proc/self/task")


class Stopped(KeyboardInterrupt, SystemExit):
    """Luigi lets a KeyboardInterrupt through, and Python ends on a SystemExit without a traceback."""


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
    last = -1.0

    def stop(number: int, _frame: FrameType | None) -> None:
        nonlocal last
        # One Ctrl-C arrives twice, from the terminal and from the parent.
        if time.monotonic() - last > 1:
            last = time.monotonic()
            if multiprocessing.parent_process() is None and not _is_helper:
                say("Stopped. Finished work is kept: run the same command to go on.", error=True)
            raise Stopped(128 + number)

    for number in SIGNALS:
        signal.signal(number, stop)


def die_on_signals() -> None:
    """A worker has nothing to clean up: what it has not committed does not count."""
    for number in SIGNALS:
        signal.signal(number, lambda number, _frame: _die(128 + number))


@cache
def follow(parent: int) -> None:
    """In a process that Luigi started for a job: stop when told to, and never outlive the parent."""
    if current_thread() is main_thread():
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


_is_helper = False


def in_fresh_interpreter(work: Callable[[], str | None]) -> str | None:
    """Call `work` in a new Python. Classes from a script or a notebook travel by value, so neither is run again."""
    import cloudpickle

    try:
        payload = cloudpickle.dumps(work)
    except Exception as error:
        raise RunError(f"The job holds something that cannot be sent to a worker process: {error}") from None
    answer, answer_end = os.pipe()
    start = (
        f"import sys; sys.path[:] = {sys.path!r}; from tasks.processes import serve; serve({answer_end}, {os.getpid()})"
    )
    with subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, pass_fds=[answer_end]) as helper:
        os.close(answer_end)
        assert helper.stdin
        try:
            with suppress(BrokenPipeError), helper.stdin:
                helper.stdin.write(payload)
            with open(answer, encoding="utf-8", errors="surrogateescape") as pipe:
                said = pipe.read()
            helper.wait()
        except KeyboardInterrupt:
            helper.terminate()
            helper.wait()
            raise
    if helper.returncode:
        raise RunError(f"The process that ran the job ended with code {helper.returncode}. Run again to resume.")
    return said or None


def serve(answer: int, parent: int) -> None:
    """The fresh interpreter's side of `in_fresh_interpreter`."""
    import cloudpickle

    global _is_helper
    _is_helper = _Polars.is_known_idle = True
    multiprocessing.set_start_method("fork")
    follow(parent)
    said = cloudpickle.load(sys.stdin.buffer)()
    with open(answer, "w", encoding="utf-8", errors="surrogateescape") as pipe:
        pipe.write(said or "")
