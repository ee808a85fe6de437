"""What the command's own process does while a run's tasks come and go: hold the output's lock, and show progress."""

import atexit
import fcntl
import importlib
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, ClassVar

import luigi.worker

from luigi_mapreduce.dag import command
from luigi_mapreduce.dag.run import LOCK, TASKS_LOCK, Outcome, RunFolder
from luigi_mapreduce.errors import explain
from luigi_mapreduce.formats.paths import shown
from luigi_mapreduce.views.progress import TICK, Stages, display_for_stderr
from luigi_mapreduce.views.terminal import say

# A fork in the middle of drawing would inherit a locked stream.
_drawing = threading.Lock()


class Supervisor(threading.Thread):
    """Lives from when a run's tasks are scheduled until it is over, or its command is."""

    active: ClassVar[dict[RunFolder, "Supervisor"]] = {}
    listeners: ClassVar[list[Callable[[command.Command, str, Outcome | None], None]]] = []
    """Are told of each run's result and outcome, before its job is. A run that was cut short has no outcome."""

    def __init__(self, files: RunFolder) -> None:
        super().__init__(daemon=True)
        self._files, self._run = files, files.load()
        self._command = command.current() or self._run.command
        self._locks: list[IO[str]] = []
        self._holds_output = self._has_said = False
        self._since = time.monotonic()
        self._ending = threading.Event()

    def begin(self) -> None:
        """Show that the command lives, and ask for the output."""
        self.active[self._files] = self
        for path in (
            self._files.path / "command",
            self._files.path.parent / LOCK,
            self._files.path.parent / TASKS_LOCK,
        ):
            self._locks.append(path.open("a"))
        fcntl.flock(self._locks[0], fcntl.LOCK_EX)
        self._take_output()
        # What is loaded here, every forked task has for nothing.
        self._run.prepared.parcel.preload()
        for name in ("kernels.frame", "kernels.record", "views.report"):
            importlib.import_module(f"luigi_mapreduce.{name}")
        _KeepAlive.update()
        self.start()

    def run(self) -> None:
        """Wait for the output, then show progress until the run is over."""
        display, drawn = display_for_stderr(), time.monotonic()
        stages: Stages = {}
        try:
            while not self._files.is_over() and self._command.notes.is_running():
                if self._ending.wait(0.004 if time.monotonic() - self._since < 2 else 0.02):
                    break
                if time.monotonic() - drawn > TICK:
                    drawn = time.monotonic()
                    with _drawing:
                        self._take_output()
                        display.show(self._files.progress(stages))
        except OSError as error:
            self._files.end(Outcome(failure=explain(error)))
        finally:
            with _drawing:
                display.close()
                self.release()

    def release(self) -> None:
        """Tell how the run ended, and let go of the output. A run that was cut short leaves nothing of itself."""
        assignment = self._run.assignment
        if (outcome := self._files.outcome()) is None:
            self._files.remove()
        elif outcome.summary:
            say(*outcome.summary)
        if outcome and (
            complaint := outcome.warning or (outcome.failure and f"{assignment.name} failed: {outcome.failure}")
        ):
            say(complaint, error=True)
        for listener in self.listeners:
            listener(self._command, assignment.output.location, outcome)
        del self.active[self._files]
        _KeepAlive.update()
        for lock in reversed(self._locks):
            lock.close()

    def _take_output(self) -> None:
        """The tasks of a killed command may still be at work, so they too are waited for."""
        if self._holds_output:
            return
        mark, output, tasks = self._locks
        others = [each for each in RunFolder.all_in(self._files.path.parent) if each != self._files]
        try:
            fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(tasks, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = next(filter(None, (each.holder() for each in others)), "")
            if not self._has_said and (holder or time.monotonic() - self._since > 1):
                folder = shown(self._run.assignment.output.folder)
                say(f"Waiting for {holder or 'another run'}, which is writing to {folder}.", error=True)
                self._has_said = True
            return
        fcntl.flock(tasks, fcntl.LOCK_UN)
        for each in others:
            if each.holder() is None:
                each.remove()
        where = f"process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')}"
        os.write(mark.fileno(), f"{self._run.assignment.name} ({where})".encode())
        self._holds_output = True


class _KeepAlive:
    """Under luigid a worker quits when its last tasks are running on an assistant, unless it is kept alive."""

    _undo = ExitStack()

    @classmethod
    def update(cls) -> None:
        cls._undo.close()
        if any(each._run.reporters for each in list(Supervisor.active.values())):
            config = luigi.worker.worker()  # Luigi caches it, so this is the running worker's own.
            for name, value in {"keep_alive": True, "wait_jitter": 0.0, "wait_interval": 0.1}.items():
                cls._undo.callback(setattr, config, name, getattr(config, name))
                setattr(config, name, value)


def supervise(files: RunFolder) -> None:
    """Look after a run from this process."""
    with _drawing:
        if files in Supervisor.active or files.is_over():
            return
        try:
            (supervisor := Supervisor(files)).begin()
        except Exception as error:
            files.end(Outcome(failure=explain(error)))
            if files in Supervisor.active:
                supervisor.release()
            else:
                say(explain(error), error=True)


@atexit.register
def end_supervisors() -> None:
    """End those that are left, and wait for them."""
    for supervisor in list(Supervisor.active.values()):
        supervisor._ending.set()
        with suppress(RuntimeError):
            supervisor.join()


def _leave_locks_to_parent() -> None:
    for supervisor in Supervisor.active.values():
        for lock in supervisor._locks:
            lock.close()
    Supervisor.active.clear()


os.register_at_fork(before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release)
os.register_at_fork(after_in_child=_leave_locks_to_parent)
