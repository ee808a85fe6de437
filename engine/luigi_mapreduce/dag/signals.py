"""How Ctrl-C, SIGTERM and the death of a Luigi worker end the processes that work for it."""

import _thread
import atexit
import math
import multiprocessing
import os
import signal
import sys
import time
from functools import cache
from threading import Thread, current_thread, main_thread
from traceback import walk_stack
from types import FrameType
from typing import NoReturn

from luigi_mapreduce.dag import luigi_compat
from luigi_mapreduce.views.terminal import say


class Stopped(SystemExit, KeyboardInterrupt):
    """Luigi lets a KeyboardInterrupt through, and Python ends on a SystemExit without a traceback.

    SystemExit comes first, or the exit code would be lost, and be 0.
    """

    last = -math.inf


def stop_on_signals(says_so: bool = False) -> None:
    """Make Ctrl-C and SIGTERM unwind this process, so that it ends its workers and Hadoop job."""
    usual_hook = sys.unraisablehook
    process = os.getpid()

    def stop(number: int, frame: FrameType | None) -> None:
        if frame and any(each.f_code is on_lost.__code__ for each, _ in walk_stack(frame)):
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


def follow_luigi_worker() -> None:
    """In a process that Luigi has started for a task: stop when told to, or when the worker has."""
    if luigi_compat.is_task_process():
        _follow(os.getpid())


@cache
def _follow(_process: int) -> None:
    worker = multiprocessing.parent_process()
    assert worker
    # A sibling that was forked later also holds the worker's sentinel open, so the id tells sooner.
    parent = os.getppid()

    def watch() -> NoReturn:
        while os.getppid() == parent and worker.is_alive():
            time.sleep(0.05)
        os._exit(1)

    stop_on_signals()
    Thread(target=watch, daemon=True).start()


def _signal_soon(number: int) -> None:
    def send() -> None:
        time.sleep(0.01)
        os.kill(os.getpid(), number)

    # A Timer takes locks and waits, which a signal handler must not.
    _thread.start_new_thread(send, ())


@cache
def _say_stopped() -> None:
    """Say it last of all, since the progress bars would wipe it as they go."""
    message = "Stopped. Finished work is kept: run the same command to go on."
    atexit.register(say, message, error=True)
