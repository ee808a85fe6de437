"""One `luigi` command or `luigi.build` call, which a task that Luigi caches cannot tell from the next by itself."""

import multiprocessing
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
from luigi.worker import KeepAliveThread, TaskProcess

# By this a worker process that is spawned, and not forked, knows its command.
VARIABLE = "LUIGI_MAPREDUCE_COMMAND"


class Root(NamedTuple):
    """The job that the command line names."""

    family: str = ""
    identity: str = ""
    is_light: bool = False
    """Whether it is all that the command does, and is done sooner than a process could start."""


class Command(msgspec.Struct, frozen=True, dict=True):
    """What every process that works for a command knows of it."""

    id: str
    started: float
    folder: str
    root: Root

    typed_root: ClassVar[Root] = Root()

    @classmethod
    def new(cls) -> Self:
        """One that starts now."""
        return cls(secrets.token_hex(5), time.time(), os.getcwd(), cls.typed_root)

    @property
    def is_light(self) -> bool:
        """Whether this process can do all of the work itself."""
        return self.root.is_light and not is_assisting()

    @property
    def notes(self) -> "Notes":
        """What this process has learnt, or the one that it was forked from."""
        return vars(self).setdefault("_notes", Notes())  # type: ignore[no-any-return]

    def text(self) -> str:
        """As it travels in a task's parameters."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def of(cls, text: str) -> Self:
        """The reverse of `text`."""
        return msgspec.json.decode(text, type=cls)


class Notes:
    """What a command remembers of its jobs."""

    def __init__(self) -> None:
        self.complete: set[object] = set()
        self.writers: dict[str, dict[str, str]] = {}
        """For each result, the jobs that would write it."""
        self.expired: set[str] = set()
        self.pending: set[str] = set()
        self.is_running: Callable[[], bool] = lambda: True


_of_worker: "weakref.WeakKeyDictionary[threading.Thread, Command]" = weakref.WeakKeyDictionary()
_started_by: "weakref.WeakKeyDictionary[threading.Thread, int]" = weakref.WeakKeyDictionary()
_acting_for: list[Command] = []
_inherited: list[Command | None] = [None]


def current() -> Command | None:
    """The command that is calling. There is none outside a build."""
    if _acting_for:
        return _acting_for[-1]
    if (thread := _worker_thread()) is None:
        if (
            not _inherited[0]
            and VARIABLE in os.environ
            and isinstance(multiprocessing.current_process(), TaskProcess)
        ):
            _inherited[0] = Command.of(os.environ[VARIABLE])
        return _inherited[0]
    if thread not in _of_worker:
        command, alive = Command.new(), weakref.ref(thread)
        command.notes.is_running = lambda: bool((each := alive()) and each.is_alive())
        _of_worker[thread] = command
        if multiprocessing.get_start_method() != "fork":
            os.environ[VARIABLE] = command.text()
    return _of_worker[thread]


@contextmanager
def acting_for(command: Command | None) -> Iterator[None]:
    """Do work for a command that may run elsewhere, as an assistant does."""
    here = current()
    if command is None or (here and here.id == command.id):
        yield
        return
    _acting_for.append(command)
    try:
        yield
    finally:
        _acting_for.pop()


def is_assisting() -> bool:
    """Whether this process works for a command that is not its own."""
    return bool(_acting_for)


def _worker_thread() -> threading.Thread | None:
    """A Luigi worker keeps a thread for just as long as its build lasts."""
    me = threading.get_ident()
    threads = [
        each
        for each in threading.enumerate()
        if isinstance(each, KeepAliveThread) and each.is_alive()
    ]
    return next((each for each in reversed(threads) if _started_by.get(each, me) == me), None)


def _start(self: threading.Thread) -> None:
    """Builds may run side by side in the user's threads, and Python does not keep who started a thread."""
    _started_by[self] = threading.get_ident()
    threading.Thread.start(self)


def _before_fork() -> None:
    thread = _worker_thread()
    _inherited.append(_of_worker[thread] if thread and thread in _of_worker else _inherited[0])


KeepAliveThread.start = _start  # type: ignore[method-assign]
os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _inherited.pop(),
    after_in_child=lambda: _inherited.pop(0),
)


class NewInEachCommand:
    """Gives a task another id in each command, since luigid holds back one that was just done or that a killed
    worker had. The lock on the output keeps two runs apart instead."""

    _pinned_command: Command | None = None

    @property
    def task_id(self) -> str:
        """Luigi's usual id, and the command's."""
        command = self._pinned_command or current()
        return f"{self._task_id}_{command.id}" if command else self._task_id

    @task_id.setter
    def task_id(self, value: str) -> None:
        self._task_id = value

    def to_str_params(
        self, only_significant: bool = False, only_public: bool = False
    ) -> dict[str, str]:
        """With the command, so that an assistant builds a task of the same id."""
        texts: dict[str, str] = super().to_str_params(only_significant, only_public)  # type: ignore[misc]
        command = self._pinned_command or current()
        return (
            texts | {"luigi_command": command.text()} if command and not only_significant else texts
        )

    @classmethod
    def from_str_params(cls, params_str: dict[str, Any]) -> Any:
        """The reverse of `to_str_params`."""
        task = super().from_str_params(params_str)  # type: ignore[misc]
        return (
            task.pinned(Command.of(params_str["luigi_command"]))
            if "luigi_command" in params_str
            else task
        )

    def pinned(self, command: Command | None) -> Self:
        """This task as it is in some command."""
        here = current()
        if command is None or (here and here.id == command.id):
            return self
        task = object.__new__(type(self))
        vars(task).update(vars(self), _pinned_command=command)
        return task
