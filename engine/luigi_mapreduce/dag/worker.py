"""The Luigi worker that runs one job's stages."""

from collections.abc import Iterable
from typing import Any

import luigi
from luigi.scheduler import Scheduler
from luigi.task_status import RUNNING
from luigi.worker import Worker

from luigi_mapreduce.dag import processes
from luigi_mapreduce.dag.luigid import Visualiser
from luigi_mapreduce.errors import InputChanged, RunError

INPUT_CHANGED = "Input changed: "


class StageWorker(Worker):
    """Stops at the first failure and raises it, once the tasks that are under way have committed."""

    def __init__(self, visualiser: Visualiser | None) -> None:
        # The user's settings for their own worker would time out, retry or cap the stages.
        super().__init__(
            Scheduler(record_task_history=False, batch_emails=False),
            wait_interval=0.1,
            keep_alive=False,
            timeout=0,
            task_limit=None,
            force_multiprocessing=False,
            task_process_context=None,
            cache_task_completion=False,
            check_unfulfilled_deps=False,
            check_complete_on_run=False,
            no_install_shutdown_handler=True,
        )
        self._visualiser = visualiser
        self._failures: list[str] = []

    def build(self, tasks: Iterable[luigi.Task], process_count: int = 1) -> None:
        tasks = list(tasks)
        self.worker_processes = process_count
        for task in tasks:
            self.add(task)
        self.run()
        for failure in self._failures:
            if failure.startswith(INPUT_CHANGED):
                raise InputChanged(failure.removeprefix(INPUT_CHANGED))
        if self._failures or not all(task.complete() for task in tasks):
            raise RunError(self._failures[0] if self._failures else "A stage did not finish. Run again to resume.")

    def __exit__(self, *error: Any) -> Any:
        for process in self._running_tasks.values():
            if process.is_alive():
                processes.kill_descendants(process.pid)
                process.kill()
                process.join()
        return super().__exit__(*error)

    def _add_task(self, **task: Any) -> None:
        super()._add_task(**task)
        if self._visualiser:
            self._visualiser.report_stage(**task)

    def _run_task(self, task_id: str) -> None:
        if self._visualiser:
            self._visualiser.report_stage(task_id=task_id, status=RUNNING)
        super()._run_task(task_id)

    def _email_task_failure(self, task: luigi.Task, formatted_traceback: str) -> None:
        """The job's own failure sends the one email."""
        self._failures.append(formatted_traceback or f"{task.task_family} was stopped. Run again to resume.")
        self._start_phasing_out()

    def _purge_children(self) -> None:
        """Luigi would report through its queue, whose lock a killed worker may have taken with it."""
        for process in self._running_tasks.values():
            # One that ended well has left its answer in the queue.
            if process.exitcode or (process.exitcode == 0 and self._task_result_queue.empty()):
                how = f"signal {-process.exitcode}" if process.exitcode < 0 else f"exit code {process.exitcode}"
                raise RunError(
                    f"A worker died in {process.task.task_family} ({how}). Run again to resume; "
                    "if it ran out of memory, lower --memory or --workers."
                )
