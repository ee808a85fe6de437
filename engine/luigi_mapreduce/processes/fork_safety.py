"""Whether a process can be forked, as its threads and its open files show.

A fork has only the thread that made it. A pool such as OpenMP's or Polars' then waits for ever for
its other threads. A fork also shares its parent's connections, and its position in each file.
"""

import fcntl
import os
import stat
import threading
from collections.abc import Container
from contextlib import suppress

from luigi_mapreduce.processes.family import THREADS

DESCRIPTORS = "/proc/self/fd"
# jemalloc starts its thread again in a fork. Polars' sweep of old temporary files and a
# notebook's messaging are of no use to one.
HARMLESS_THREADS = ("jemalloc", "polars-ooc", "ZMQbg")


def open_descriptors() -> set[int]:
    """Return the file descriptors that this process has open."""
    listed = os.listdir(DESCRIPTORS) if os.path.isdir(DESCRIPTORS) else []
    return {int(name) for name in listed if os.path.lexists(f"{DESCRIPTORS}/{name}")}


def is_fork_safe(own_descriptors: Container[int]) -> bool:
    """Return True if forks of this process would each work as well as it does, side by side."""
    opened = (each for each in open_descriptors() if each not in own_descriptors)
    if any(map(_would_be_shared, opened)):
        return False
    return threading.active_count() == 1 and not has_native_threads()


def has_native_threads() -> bool:
    """Return True if a library has threads that a fork would lack, or if that cannot be seen."""
    if not os.path.isdir(THREADS):
        return True
    if _native_threads():
        # Some libraries, such as OpenBLAS, end their threads before a fork, and start them anew.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    return bool(_native_threads())


def _native_threads() -> list[str]:
    known = {str(thread.native_id) for thread in threading.enumerate()} | {str(os.getpid())}
    names = []
    for thread in set(os.listdir(THREADS)) - known:
        with suppress(OSError), open(f"{THREADS}/{thread}/comm", errors="replace") as file:
            names.append(file.read())
    return [name for name in names if not name.startswith(HARMLESS_THREADS)]


def _would_be_shared(descriptor: int) -> bool:
    """A log or a device works in any number of forks. A connection or a file to read does not."""
    mode = os.fstat(descriptor).st_mode
    is_write_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    return not (stat.S_ISCHR(mode) or (stat.S_ISREG(mode) and is_write_only))
