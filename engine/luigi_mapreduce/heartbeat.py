"""Telling a task that is slow from one that hangs, for whoever times tasks out.

A task is alive while it moves data, or while the job's code keeps returning. A thread checks from
outside whether the same call is still running, so a mapper pays nothing for it.
"""

import threading
import time
from collections.abc import Callable
from types import FrameType

from luigi_mapreduce.stacks import innermost_frame

_moved = threading.Event()


def beat() -> None:
    """Say that data has moved."""
    _moved.set()


def watch(
    is_jobs: Callable[[str], bool],
    count: Callable[[], int],
    tell: Callable[[], object],
    period: float,
) -> None:
    """Call `tell` after each `period` of seconds in which this thread or `count()` moved on.

    `is_jobs` says whether a source file is the job's own.
    """
    watched = threading.get_ident()

    def run() -> None:
        before = None
        while frame := innermost_frame(watched):
            now = (_current_call(frame, is_jobs), count())
            if _moved.is_set() or now != before:
                _moved.clear()
                tell()
            before = now
            time.sleep(period)

    threading.Thread(target=run, daemon=True).start()


def _current_call(innermost: FrameType, is_jobs: Callable[[str], bool]) -> FrameType:
    """Return the outermost call into the job's code, since an endless loop still makes calls."""
    found = innermost
    frame: FrameType | None = innermost
    while frame:
        found = frame if is_jobs(frame.f_code.co_filename) else found
        frame = frame.f_back
    return found
