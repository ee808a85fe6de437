"""Making sure that nothing which a process starts outlives it."""

import ctypes
import os
import signal
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

THREADS = "/proc/self/task"
SET_PARENT_DEATH_SIGNAL = 1
SET_CHILD_SUBREAPER = 36

libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, *arguments: int) -> bool:
    """Change a setting of this process. Returns False where the system refuses, or is not Linux."""
    padded = [*arguments, 0, 0, 0, 0][:4]
    return sys.platform == "linux" and not libc.prctl(option, *map(ctypes.c_ulong, padded))


def tie_to_parent(parent: int) -> None:
    """Have the kernel kill this process with its parent, even while it is stuck in C code."""
    prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that it can still be found."""
    prctl(SET_CHILD_SUBREAPER, 1)


def has_children(other_than: Container[int] = ()) -> bool:
    """Return True if this process has a child, apart from some that are known."""
    try:  # This is many times quicker than psutil, which reads the parent of every process.
        lists = [f"{THREADS}/{thread}/children" for thread in os.listdir(THREADS)]
        children = [int(word) for path in lists for word in Path(path).read_text().split()]
    except OSError:
        import psutil

        children = [child.pid for child in psutil.Process().children()]
    return any(child not in other_than for child in children)


def kill_descendants(pid: int, spared: Container[int] = ()) -> None:
    """Kill all that a process has started, except for the `spared` children and their own."""
    import psutil

    killed: set[int] = set()
    with suppress(psutil.Error):
        # A victim may start another process before its turn comes.
        while victims := _descendants(psutil.Process(pid), spared) - killed:
            killed |= victims
            for victim in victims:
                with suppress(OSError):
                    os.kill(victim, signal.SIGKILL)


def _descendants(process: "psutil.Process", spared: Container[int]) -> set[int]:
    import psutil

    found = set()
    for child in process.children():
        if child.pid not in spared:
            found.add(child.pid)
            with suppress(psutil.Error):
                found.update(each.pid for each in child.children(recursive=True))
    return found
