"""Telling one `luigi` command or `luigi.build` call from the next, which a task that Luigi caches cannot do."""

import multiprocessing
import sys
from traceback import walk_stack

from luigi.worker import TaskProcess, Worker

from luigi_mapreduce.hashing import digest

# Where Luigi calls a task from, and what holds the worker's id there.
CALLERS = {Worker.add.__code__: "_id", Worker.run.__code__: "_id", TaskProcess.run.__code__: "worker_id"}


def current() -> str:
    """A name for the build that is calling, the same in all its processes. Outside a build it is empty."""
    frames = [frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code in CALLERS]
    if not frames:
        return ""
    worker = getattr(frames[-1].f_locals["self"], CALLERS[frames[-1].f_code])
    # A worker's id can be configured. Multiprocessing's key is random, and reaches every child.
    return digest(worker, bytes(multiprocessing.current_process().authkey))[:10]


class NewInEachBuild:
    """luigid holds back an id that was just done, or that a killed worker had. Our lock keeps runs apart instead."""

    @property
    def task_id(self) -> str:
        return f"{self._task_id}_{current()}".removesuffix("_")

    @task_id.setter
    def task_id(self, value: str) -> None:
        self._task_id = value
