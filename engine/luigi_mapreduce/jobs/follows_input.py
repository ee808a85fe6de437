"""Freshness for the ordinary Luigi tasks of a pipeline."""

import os
from pathlib import Path
from typing import Any

import luigi
from luigi.task import flatten

from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.targets import path_of
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.commit import committed

RECORDS = Path("out", "_follows.run")


class FollowsInput:
    """Put before `luigi.Task` among a task's bases, it reruns the task when an input has changed.

    Luigi takes any existing output as done, so a change upstream would stop at such a task. Local files are compared
    by their times. A store has another clock, so with a URL on either side the inputs' versions are kept instead.
    """

    def complete(self: Any) -> bool:
        """Whether the outputs are there, and were made from the inputs as they are now."""
        targets = flatten(self.output())
        if not (
            targets
            and all(task.complete() for task in self.deps())
            and all(each.exists() for each in targets)
        ):
            return False
        inputs, outputs = _paths(self.input()), _paths(targets)
        if record := _record(inputs, outputs):
            return record.is_file() and record.read_text() == _versions(inputs)
        return min(map(_last_change, outputs)) >= max(map(_last_change, inputs), default=0)

    def trigger_event(self: Any, event: str, *args: Any, **kwargs: Any) -> None:
        """Take the inputs' versions before the task reads them, and keep them once it has succeeded."""
        if event in (luigi.Event.START, luigi.Event.SUCCESS):
            inputs = _paths(self.input())
            if (record := _record(inputs, _paths(self.output()))) and event == luigi.Event.START:
                record.unlink(missing_ok=True)
                self._versions_read = _versions(inputs)
            elif record:
                record.parent.mkdir(parents=True, exist_ok=True)
                with committed(record) as draft:
                    draft.write(self._versions_read.encode())
        super().trigger_event(event, *args, **kwargs)  # type: ignore[misc]


def _paths(targets: Any) -> list[str]:
    return [remote.normal(path_of(target)) for target in flatten(targets)]


def _record(inputs: list[str], outputs: list[str]) -> Path | None:
    """The file that keeps the inputs' versions, if times will not do."""
    if not any(map(remote.is_url, (*inputs, *outputs))):
        return None
    return RECORDS / digest(
        [path if remote.is_url(path) else os.path.abspath(path) for path in outputs]
    )


def _versions(paths: list[str]) -> str:
    return digest(
        [
            remote.listing(path) if remote.is_url(path) else (path, _last_change(path))
            for path in paths
        ]
    )


def _last_change(path: str) -> int:
    """Of a file, or of anything in a folder, such as a job's partitions."""
    return max(each.stat().st_ctime_ns for each in (Path(path), *Path(path).rglob("*")))
