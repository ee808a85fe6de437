"""How processes end together, and whether one can fork.

Polars hangs in a child forked from a process that has run a query.
"""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from threading import Thread
from typing import NoReturn

from luigi_mapreduce.dag.signals import stop_on_signals

THREADS = "/proc/self/task"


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


os.register_at_fork(before=Polars._before_fork, after_in_child=Polars._after_fork)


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
