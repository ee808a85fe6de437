"""Showing a run's stages and progress in luigid's visualiser.

luigid schedules the job. Its stages are scheduled under the job's own lock and only reported here, so no other worker
can take one, and no killed run can hold one back.
"""

import copy
import html
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any

import luigi
from luigi.rpc import RemoteScheduler, RPCError
from luigi.task_status import RUNNING

from luigi_mapreduce.views.progress import Stages, percent


class Visualiser:
    def __init__(self, scheduler: RemoteScheduler, task_id: str, worker_id: str) -> None:
        self._scheduler: Any = copy.copy(scheduler)
        self._scheduler._rpc_retry_attempts = 1  # Luigi's retries would hold the run up for a minute.
        self._task_id, self._worker_id = task_id, worker_id
        self._stage_worker = f"Stages({task_id})"
        self._stages: Stages = {}
        self._shown = 0.0
        self._is_reachable = True

    @classmethod
    def of(cls, task: luigi.Task) -> "Visualiser | None":
        """For a task that is running under luigid."""
        reporter: Any = getattr(task.set_status_message, "__self__", None)
        if reporter is None or not isinstance(reporter._scheduler, RemoteScheduler):
            return None
        return cls(reporter._scheduler, task.task_id, reporter._worker_id)

    def report_stage(self, **task: Any) -> None:
        self._call("add_task", **task | {"worker": self._stage_worker, "runnable": False})

    def link(self, **fields: Any) -> None:
        self._call("add_task", task_id=self._task_id, worker=self._worker_id, status=RUNNING, **fields)

    def show(self, stages: Stages) -> None:
        self._stages = stages
        if time.monotonic() - self._shown > 1:
            self._send_progress()

    def close(self) -> None:
        self._send_progress()

    def _send_progress(self) -> None:
        self._shown = time.monotonic()
        # The visualiser takes a message as HTML.
        message = "<br>".join(html.escape(f"{name}: {stage.describe()}") for name, stage in self._stages.items())
        self._call("ping", worker=self._stage_worker)
        self._call("set_task_progress_percentage", self._task_id, percent(self._stages))
        self._call("set_task_status_message", self._task_id, message)

    def _call(self, method: str, *args: Any, **fields: Any) -> None:
        """A luigid that has gone away loses the picture, and the run goes on."""
        if self._is_reachable:
            with suppress(RPCError, OSError, HTTPException):  # Luigi passes on a connection cut mid-answer.
                getattr(self._scheduler, method)(*args, **fields)
                return
            self._is_reachable = False
