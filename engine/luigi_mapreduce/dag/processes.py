"""How processes end together, and whether one can fork.

Polars hangs in a child forked from a process that has run a query.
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
from threading import Thread, current_thread, main_thread
from types import FrameType
from typing import Any, NoReturn

import luigi.worker

from luigi_mapreduce.views.terminal import say

THREADS = "/proc/self/task"


class Stopped(SystemExit, KeyboardInterrupt):
    """Luigi lets a KeyboardInterrupt through, and Python ends on a SystemExit without a traceback.

    SystemExit comes first, or the exit code would be lost, and be 0.
    """

    last = -math.inf


class Polars:
    """What Polars has done in this process and its parents."""

    # A child that imports us late cannot know what its parent did.
    is_stuck = (
        multiprocessing.parent_process() is not None
        and multiprocessing.get_start_method() == "fork"
    )
    _ran_before_fork = False

    @classmethod
    def has_run(cls) -> bool:
        """Where threads cannot be listed, it may have."""
        if not os.path.isdir(THREADS):
            return True
        for thread in os.listdir(THREADS):
            with suppress(OSError), open(f"{THREADS}/{thread}/comm", "rb", buffering=0) as name:
                if name.read().startswith((b"polars-0", b"async-executor", b"tokio")):
                    return True
        return False

    @classmethod
    def _before_fork(cls) -> None:
        cls._ran_before_fork = cls.has_run()

    @classmethod
    def _after_fork(cls) -> None:
        cls.is_stuck |= cls._ran_before_fork


def _allow_nested_build() -> None:
    """Luigi forks with this lock held, so a task's own `luigi.build` would hang on the workers that we default to."""
    if luigi.worker.fork_lock.locked():
        luigi.worker.fork_lock.release()


os.register_at_fork(before=Polars._before_fork, after_in_child=Polars._after_fork)
os.register_at_fork(after_in_child=_allow_nested_build)


def is_luigis_child() -> bool:
    """Whether Luigi has started this process for one task, as it does when it has several workers."""
    return isinstance(multiprocessing.current_process(), luigi.worker.TaskProcess)


def stop_on_signals(says_so: bool = False) -> None:
    """Make Ctrl-C and SIGTERM unwind this process, so that it ends its workers and its Hadoop job."""
    usual_hook, process = sys.unraisablehook, os.getpid()

    def stop(number: int, frame: FrameType | None) -> None:
        while frame and frame.f_code is not on_lost.__code__:
            frame = frame.f_back
        if frame:
            _signal_soon(number)  # What is raised in that hook is lost for good.
        # One Ctrl-C arrives twice, from the terminal and from the parent.
        elif time.monotonic() - Stopped.last > 1:
            Stopped.last = time.monotonic()
            if says_so and os.getpid() == process:
                _say_stopped()
            raise Stopped(128 + number)

    def on_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a finalizer or in a fork's hooks."""
        if isinstance(lost.exc_value, Stopped):
            stop_again(lost.exc_value)
        else:
            usual_hook(lost)

    if current_thread() is main_thread():
        sys.unraisablehook = on_lost
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)


def stop_again(lost: KeyboardInterrupt) -> None:
    """Repeat a signal whose exception cannot be passed on from here."""
    Stopped.last = -math.inf
    _signal_soon(lost.args[0] - 128 if isinstance(lost, Stopped) else signal.SIGINT)


def _signal_soon(number: int) -> None:
    def send() -> None:
        time.sleep(0.01)
        os.kill(os.getpid(), number)

    _thread.start_new_thread(
        send, ()
    )  # A Timer takes locks and waits, which a signal handler must not.


@cache
def _say_stopped() -> None:
    """Last of all: the progress bars would wipe it as they go."""
    atexit.register(
        say, "Stopped. Finished work is kept: run the same command to go on.", error=True
    )


def follow(parent: int) -> None:
    """In a child: stop when told to, and never outlive the parent."""

    def watch() -> NoReturn:
        while os.getppid() == parent:
            time.sleep(0.05)
        try:
            kill_descendants(os.getpid())
        finally:
            os._exit(1)

    stop_on_signals()
    Thread(target=watch, daemon=True).start()


def follow_luigi() -> None:
    """Tie a process that Luigi has started for one of our tasks to the worker."""
    if (parent := multiprocessing.parent_process()) and parent.pid and is_luigis_child():
        follow(parent.pid)
        results = multiprocessing.current_process().result_queue  # type: ignore[attr-defined]
        Thread(target=_free_abandoned_lock, args=[results], daemon=True).start()


def _free_abandoned_lock(results: Any) -> NoReturn:
    """A process that is killed as it reports to the worker keeps the queue's lock, and no other could ever report.

    A holder that lives either lets go at once, or is waiting for room in a queue that is not empty.
    """
    times_held = 0
    while True:
        time.sleep(0.1)
        with suppress(
            OSError, ValueError
        ):  # The queue is closed, or another process has just freed it.
            times_held = (
                times_held + 1 if results._wlock._semlock._is_zero() and results.empty() else 0
            )
            if times_held > 30:
                times_held = 0
                results._wlock.release()


def stop(child: int, ended: Thread, patience: float) -> None:
    """Ask a child to end, and kill it unless the thread that waits for it sees that within some seconds."""
    with suppress(ProcessLookupError):
        try:
            os.kill(child, signal.SIGTERM)
            ended.join(patience)
        finally:
            if ended.is_alive():
                kill_descendants(child)
                os.kill(child, signal.SIGKILL)


def kill_descendants(pid: int) -> None:
    """End all that a process has started."""
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
