"""Freshness for the ordinary Luigi tasks of a pipeline."""

import inspect
import os
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import luigi
from luigi.task import flatten

from luigi_mapreduce.dag.kind import is_job
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs import command_line, resolve, yielded
from luigi_mapreduce.jobs.targets import is_hdfs, path_of
from luigi_mapreduce.jobs.yielded import YieldedTask
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.commit import committed
from luigi_mapreduce.storage.output import Output

RECORDS = Path("out", "_follows.run")


class FollowsInput:
    """A mixin that reruns an ordinary task when an input has changed. Put it before `luigi.Task`.

    Luigi takes any existing output as done, so a change upstream would stop at such a task. Local
    files are compared by their times. A store has another clock, so with a URL on either side the
    inputs' versions are kept instead. The tasks that `run()` yields are inputs too.
    """

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _yields_tasks(cls):
            cls.run = _recording_yields(cls.run)

    @classmethod
    def get_params(cls) -> Any:
        """Return the parameters. Luigi asks for them just before it takes its lock."""
        command_line.lock_by_folder_if_root(cls)
        return super().get_params()  # type: ignore[misc]

    def complete(self: Any) -> bool:
        """Whether the outputs are there, and were made from the inputs as they are now."""
        targets = flatten(self.output())
        if not (
            targets
            and all(task.complete() for task in self.deps())
            and all(each.exists() for each in targets)
        ):
            return False
        if _yields_tasks(type(self)) and not _yielded_are_unchanged(self):
            return False
        inputs, outputs = _paths(self.input()), _paths(targets)
        if record := _record(inputs, outputs):
            return record.is_file() and record.read_text() == _versions(inputs)
        return min(map(_last_change, outputs)) >= max(map(_last_change, inputs), default=0)

    def trigger_event(self: Any, event: str, *args: Any, **kwargs: Any) -> None:
        """Take the inputs' versions before the task reads them, and keep them if it succeeds."""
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


def last_yielded(task: Any) -> list[Any]:
    """Return the tasks that `run()` yielded when it last finished, as far as they are known."""
    if not (isinstance(task, FollowsInput) and _yields_tasks(type(task))):
        return []
    record = yielded.load(_yielded_record(task))
    return list(filter(None, map(YieldedTask.load, record.tasks))) if record else []


def _yields_tasks(kind: Any) -> bool:
    run = getattr(kind, "run", None)
    return callable(run) and inspect.isgeneratorfunction(inspect.unwrap(run)) and not is_job(kind)


def _recording_yields(run: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a `run` that records what it has yielded, once it reaches its end."""

    @wraps(run)
    def recording(task: Any) -> Generator[Any, Any, Any]:
        if type(task).run is not recording:  # A subclass's `run` has called this one.
            return (yield from run(task))
        record = _yielded_record(task)
        record.unlink(missing_ok=True)
        seen: dict[str, YieldedTask] = {}
        targets = None
        with closing(run(task)) as steps:
            while True:
                try:
                    wanted = steps.send(targets)
                except StopIteration:
                    break
                targets = yield wanted
                is_wrapped = isinstance(wanted, luigi.DynamicRequirements)
                for each in flatten(wanted.requirements if is_wrapped else wanted):
                    seen.setdefault(each.task_id, YieldedTask.of(each, _output_version(each)))
        yielded.save(record, seen.values())
        return None

    return recording


def _yielded_are_unchanged(task: Any) -> bool:
    """Return True if each task that `run()` yielded is complete, and has not run again since."""
    record = yielded.load(_yielded_record(task))
    if record is None:
        return False
    if record.is_of_this_invocation:
        return True
    for entry in record.tasks:
        each = entry.load()
        if each is None or not each.complete() or _output_version(each) != entry.version:
            return False
    return True


def _output_version(task: Any) -> str:
    """Return a text that changes when a task runs again. A wrapper stands for what it requires."""
    if is_job(task):
        manifest = Output.of(resolve.sink_of(task)).manifest()
        return str(manifest and manifest.published)
    targets = flatten(task.output())
    if not targets:
        return digest(list(map(_output_version, task.deps())))
    paths = []
    for target in targets:
        with suppress(RunError):  # A target that is no file has only `complete()` to go by.
            paths += [path for path in _paths(target) if not is_hdfs(path)]
    return _versions([path for path in paths if remote.is_url(path) or os.path.exists(path)])


def _yielded_record(task: Any) -> Path:
    return RECORDS / f"yielded-{digest(task.task_id)}"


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
