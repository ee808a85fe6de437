"""Looking at where a thread is."""

import gc
import sys
import threading
from types import FrameType


def innermost_frame(thread: int) -> FrameType | None:
    """What a thread is running now, or None if it has ended."""
    if thread == threading.get_ident():
        return sys._getframe(1)
    # Python 3.11 can deadlock if a collection starts inside `_current_frames`, which holds the
    # lock on its threads.
    if was_collecting := gc.isenabled():
        gc.disable()
    try:
        return sys._current_frames().get(thread)
    finally:
        if was_collecting:
            gc.enable()
