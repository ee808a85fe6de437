"""An invocation: one `luigi` command, or one call of `luigi.build`.

Luigi caches tasks for the life of the process, so a task cannot tell by itself which invocation
is asking.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import msgspec

from luigi_mapreduce.cache import reads
from luigi_mapreduce.dag.kind import MARKS, marks_of

PARAMETER = "luigi_invocation"


class Root(NamedTuple):
    """The task that the command line names."""

    family: str = ""
    identity: str = ""
    is_forced: bool = False


@dataclass
class Notes:
    """What one process remembers of an invocation's jobs. A fork inherits it."""

    complete: set[object] = field(default_factory=set)
    incomplete: set[object] = field(default_factory=set)
    """Holds only while no task can run: see `judging`."""
    is_judging: bool = False
    is_read_only: bool = False
    """Whether judging a job must leave even its caches as they are."""
    expired: set[str] = field(default_factory=set)
    writers: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each result, the jobs that would write it."""
    prepared: dict[str, Any] = field(default_factory=dict)
    """Each job that has yet to finish, as `init_local` left it."""
    classes_made_ready: set[type] = field(default_factory=set)
    worker: Any = None
    has_ended: bool = False

    def knows(self, question: object) -> bool:
        """Return True if a job has been judged."""
        return question in self.complete or question in self.incomplete


class Invocation(msgspec.Struct, frozen=True, dict=True):
    """What every process that works for an invocation knows of it."""

    id: str
    started: float
    folder: str
    root: Root

    typed_root: ClassVar[Root] = Root()
    """The root task of this process's own command line."""

    @classmethod
    def new(cls) -> Self:
        """Return an invocation that starts now."""
        return cls(secrets.token_hex(5), time.time(), os.getcwd(), cls.typed_root)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return the invocation that `text` gave."""
        return msgspec.json.decode(text, type=cls)

    def text(self) -> str:
        """Return the invocation as it travels in a task's parameters."""
        return msgspec.json.encode(self).decode()

    @property
    def notes(self) -> Notes:
        """Return what this process has learnt so far."""
        notes: Notes = vars(self).setdefault("_notes", Notes())
        return notes


# Builds may run side by side in the user's threads, and each thread has its own context.
_own: ContextVar[Invocation | None] = ContextVar("own invocation", default=None)
_borrowed: ContextVar[Invocation | None] = ContextVar("borrowed invocation", default=None)


def current() -> Invocation | None:
    """Return the invocation that is calling. There is none outside a build."""
    here = _borrowed.get() or _own.get()
    return None if here is None or here.notes.has_ended else here


def of_task(task: Any) -> Invocation | None:
    """Return the invocation that a task belongs to, which on an assistant is another's."""
    pinned: Invocation | None = marks_of(task).pinned_to
    return pinned or current()


def is_assisting() -> bool:
    """Return True if this process is working for an invocation that is not its own."""
    return _borrowed.get() is not None


@contextmanager
def running(invocation: Invocation | None) -> Iterator[None]:
    """Make an invocation this thread's own, for as long as its worker runs."""
    own = _own.set(invocation)
    borrowed = _borrowed.set(None)
    try:
        yield
    finally:
        _borrowed.reset(borrowed)
        _own.reset(own)


def join(invocation: Invocation, is_borrowed: bool = False) -> None:
    """Work for an invocation that is already running, until it ends."""
    _own.set(invocation)
    _borrowed.set(invocation if is_borrowed else None)


@contextmanager
def acting_for(invocation: Invocation | None) -> Iterator[None]:
    """Do work for an invocation that may run elsewhere, as an assistant does."""
    if invocation is None or _is_current(invocation):
        yield
        return
    token = _borrowed.set(invocation)
    try:
        yield
    finally:
        _borrowed.reset(token)


@contextmanager
def judging() -> Iterator[Invocation]:
    """Keep the verdicts on incomplete jobs for a while in which no task runs.

    A question from outside any build gets an invocation of its own.
    """
    here = current() or Invocation.new()
    if here.notes.is_judging:
        yield here
        return
    here.notes.is_judging = True
    try:
        with acting_for(here), reads.remembering_packages():
            yield here
    finally:
        here.notes.is_judging = False
        here.notes.incomplete.clear()


def _is_current(invocation: Invocation) -> bool:
    here = current()
    return here is not None and here.id == invocation.id


def pinned(task: Any, invocation: Invocation | None) -> Any:
    """Return a task as it is in some invocation. Luigi's cached instance is left as it was."""
    if invocation is None or _is_current(invocation):
        return task
    copy = object.__new__(type(task))
    vars(copy).update(vars(task))
    vars(copy)[MARKS] = msgspec.structs.replace(marks_of(task), pinned_to=invocation)
    return copy


class NewInEachInvocation:
    """Gives a task another id in each invocation.

    luigid holds back a task that was just done, or that a killed worker had. The lock on the
    output keeps two runs apart instead.
    """

    @property
    def task_id(self) -> str:
        """Return Luigi's usual id, followed by the invocation's."""
        invocation = of_task(self)
        return f"{self._task_id}_{invocation.id}" if invocation else self._task_id

    @task_id.setter
    def task_id(self, value: str) -> None:
        self._task_id = value

    def to_str_params(
        self, only_significant: bool = False, only_public: bool = False
    ) -> dict[str, str]:
        """Add the invocation, so that an assistant builds a task of the same id."""
        texts: dict[str, str] = super().to_str_params(only_significant, only_public)  # type: ignore[misc]
        invocation = of_task(self)
        if invocation and not only_significant:
            texts[PARAMETER] = invocation.text()
        return texts

    @classmethod
    def from_str_params(cls, params_str: dict[str, Any]) -> Any:
        """Return the task that `to_str_params` described."""
        task = super().from_str_params(params_str)  # type: ignore[misc]
        if PARAMETER in params_str:
            return pinned(task, Invocation.from_text(params_str[PARAMETER]))
        return task
