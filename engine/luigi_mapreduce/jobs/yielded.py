"""The record of the tasks that a `run()` has yielded, by which a later command finds them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import luigi
import msgspec
from luigi.parameter import ParameterVisibility
from luigi.task_register import load_task

from luigi_mapreduce.dag import invocation
from luigi_mapreduce.redaction import recorded_option
from luigi_mapreduce.storage.commit import committed


class YieldedTask(msgspec.Struct):
    """One task, with the version of its output that `run()` was given."""

    module: str
    family: str
    parameters: dict[str, str] | None
    """Those that are not at their defaults, or None if one of them may be a secret."""
    version: str

    @classmethod
    def of(cls, task: luigi.Task, version: str) -> "YieldedTask":
        """Return the description of a task."""
        return cls(task.task_module, task.task_family, _given_parameters(task), version)

    def load(self) -> Any:
        """Return the task, or None if it cannot be made again."""
        if self.parameters is None:
            return None
        try:
            return load_task(self.module, self.family, self.parameters)
        except Exception:  # Its class has gone, or takes other parameters now.
            return None


class Yielded(msgspec.Struct):
    """All that one finished `run()` yielded."""

    invocation: str
    tasks: list[YieldedTask]

    @property
    def is_of_this_invocation(self) -> bool:
        """Return True if the task has run in the invocation that is asking."""
        here = invocation.current()
        return here is not None and here.id == self.invocation


def save(path: Path, tasks: Iterable[YieldedTask]) -> None:
    """Write the record."""
    here = invocation.current()
    path.parent.mkdir(parents=True, exist_ok=True)
    with committed(path) as draft:
        draft.write(msgspec.json.encode(Yielded(here.id if here else "", list(tasks))))


def load(path: Path) -> Yielded | None:
    """Return the record, or None if it is missing or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Yielded)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def _given_parameters(task: Any) -> dict[str, str] | None:
    given = {}
    family = task.get_task_family()
    for name, parameter in task.get_params():
        value = task.param_kwargs[name]
        if parameter.has_task_value(family, name) and parameter.task_value(family, name) == value:
            continue
        text = parameter.serialize(value)
        is_public = parameter.visibility == ParameterVisibility.PUBLIC
        if not is_public or recorded_option(name, text) != text:
            return None
        given[name] = text
    return given
