"""What a stage task does once its process has loaded the job: plan a stage, run, or publish."""

from itertools import islice
from typing import Any

from luigi_mapreduce.budget import MB
from luigi_mapreduce.dag import settings, staleness
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.attempt_directory import AttemptDirectory, Outcome
from luigi_mapreduce.dag.publish import check_clear, publish, sweep, warning
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.runners.base import RunContext, Runner, count_cores
from luigi_mapreduce.stages.task import Task
from luigi_mapreduce.views.progress import Board
from luigi_mapreduce.views.summary import brief_summary, summary
from luigi_mapreduce.views.terminal import say

WORTH_MORE_WORKERS = 8 * MB


class StageWork:
    """One attempt, in a process that has loaded its job."""

    def __init__(self, attempt: Attempt, directory: AttemptDirectory, job: Any) -> None:
        self._attempt = attempt
        self._directory = directory
        self._job = job
        self._board = Board(directory.path)
        self._backend = backend_of(attempt.spec)
        self._context: RunContext = attempt.context(job)
        self._runner: Runner = self._backend.runner(self._context)
        self._runner.progress = self._board

    def split(self, has_idle_cores: bool) -> None:
        """Split the input, and plan the maps."""
        spec, store = self._attempt.spec, self._context.store
        staleness.fetch_manifest(spec)
        check_clear(self._attempt)
        store.remove(store.names("draft"))
        pending = self._plan(0)
        if pending:
            store.remove(store.names("text"))  # These may be of an input that has changed since.
        for task in pending:
            self.execute(task)
        is_large = sum(task.size for task in self._plan(1)) > WORTH_MORE_WORKERS
        needs_workers = not (self._context.kernel.is_vectorised or self._backend.has_own_scheduler)
        if is_large and has_idle_cores and needs_workers:
            advice = f"With workers={count_cores()} it would use every core."
            say(f"{spec.name} has one worker. {advice}", error=True)

    def execute(self, task: Task, is_assisting: bool = False) -> None:
        """Run one task."""
        with self._board.task(task) as advance:
            self._runner.execute(task, advance)
            if is_assisting and not self._backend.has_own_scheduler:
                expected = self._attempt.surroundings
                settings.check_surroundings(expected, self._context.store, task.target)

    def plan_or_publish(self, number: int) -> None:
        """Plan a stage. If there is none left, publish the result and end the attempt."""
        self._plan(number)
        if self._directory.stage(number):
            return
        self._directory.forget_job()
        size = sum(file.stamp.size for file in self._attempt.listing.inputs)
        merge = Task("merge", 0, "", size)
        self._board.begin([merge], [merge])
        warnings: list[str] = []
        with self._board.task(merge) as advance:
            record = publish(
                self._attempt, self._job, self._context, self._runner, advance, warnings
            )
        if self._attempt.is_one_of_many:
            lines = tuple(brief_summary(record, self._attempt.output, warnings))
        else:
            lines = tuple(summary(record, self._attempt.output))
        self._directory.end(Outcome(warning(self._attempt), lines))

    def _plan(self, number: int) -> list[Task]:
        """Return a stage's pending tasks. Their old targets go, so any that exists is right."""
        tasks = next(islice(self._runner.stages(), number, None), [])
        pending = [task for task in tasks if not self._runner.is_done(task)]
        self._context.store.remove(task.target for task in pending)
        self._context.store.leave_receipts(
            {*(t.target for t in tasks)} - {t.target for t in pending}
        )
        sweep(self._attempt.spec, self._context, tasks)
        self._board.begin(tasks, pending)
        self._directory.write_stage(number, tasks)
        return pending
