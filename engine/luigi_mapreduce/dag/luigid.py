"""What a run does only under luigid: report to it from any process, and wait for assistants."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import luigi.worker
from luigi.scheduler import Scheduler

# Those of a task's reporters that work from any process.
SENT = ("set_status_message", "set_progress_percentage", "set_tracking_url")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Scheduler):
            raise pickle.PicklingError
        return NotImplemented


def line_of(task: luigi.Task) -> bytes:
    """A running task's reporters, which Luigi makes fit to pickle. Nobody sees those of a local scheduler."""
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        _Pickler(file := io.BytesIO()).dump({name: getattr(task, name) for name in SENT})
        return file.getvalue() if task.set_status_message else b""
    return b""


def reporters(line: bytes) -> dict[str, Callable[..., None]]:
    """The reverse of `line_of`. Each call to a luigid that is away takes a minute, so the first is the last."""
    working = pickle.loads(line) if line else {}

    def report(name: str, *arguments: Any) -> None:
        try:
            working[name](*arguments)
        except Exception:
            working.clear()

    return {name: partial(report, name) for name in working}
