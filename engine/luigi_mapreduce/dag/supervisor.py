"""What the command's own process does while a run's tasks come and go: hold the output, and tell the user."""

import atexit
import importlib
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from luigi_mapreduce.dag import command, luigid
from luigi_mapreduce.dag.folder import LOCK, Outcome, RunFolder
from luigi_mapreduce.errors import explain
from luigi_mapreduce.views.progress import TICK, Board, Visualiser, display_for_stderr
from luigi_mapreduce.views.terminal import say

listeners: list[Callable[[command.Command, str, Outcome | None], None]] = []
"""Are told of each run's result and outcome, before its job is. A run that was cut short has no outcome."""

_active: dict[RunFolder, "Supervisor"] = {}
# A fork in the middle of drawing would inherit a locked stream.
_drawing = threading.Lock()


class Supervisor(threading.Thread):
    """Takes the output for a run, and lives until the run is over, or its command is."""

    def __init__(self, files: RunFolder) -> None:
        super().__init__(daemon=True)
        self._files, self._run = files, files.load()
        self._command = command.current() or self._run.command
        self.is_wanted = True
        where = f"process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')}"
        with ExitStack() as stack:
            lock = stack.enter_context(files.path.with_name(LOCK).open("a"))
            files.take_output(lock, f"{self._run.assignment.name} ({where})")
            self.held = stack.pop_all()
        _active[files] = self
        self._keep_worker_alive()
        self.start()

    def run(self) -> None:
        """Show progress, then how the run ended. One that was cut short leaves nothing of itself."""
        files, board, started = self._files, Board(self._files.path), time.monotonic()
        displays, drawn = (
            [display_for_stderr(), Visualiser(luigid.reporters(self._run.line_to_luigid))],
            started,
        )
        try:
            while self.is_wanted and self._command.notes.is_running() and not files.is_over():
                time.sleep(0.004 if drawn - started < 2 else 0.02)
                if time.monotonic() - drawn > TICK:
                    drawn = time.monotonic()
                    with _drawing:
                        for display in displays:
                            display.show(board.read())
        except OSError as error:
            files.end(Outcome(explain(error)))
        finally:
            with _drawing, self.held:
                del _active[files]
                self._keep_worker_alive()
                for display in displays:
                    display.close(board.read())
                self._tell(files.outcome())

    def _tell(self, outcome: Outcome | None) -> None:
        if outcome is None:
            self._files.remove()
        elif outcome.summary:
            say(*outcome.summary)
            if outcome.complaint:
                say(outcome.complaint, error=True)
        elif not outcome.input_changed:
            say(f"{self._run.assignment.name} failed: {outcome.complaint}", error=True)
        for listener in listeners:
            listener(self._command, self._run.assignment.output.location, outcome)

    def _keep_worker_alive(self) -> None:
        if self._run.line_to_luigid:
            luigid.keep_worker_alive(bool(_active))


def supervise(files: RunFolder) -> None:
    """Look after a run from this process. If another has just taken the output, the job will wait and start again."""
    with _drawing:
        if files in _active or files.is_over():
            return
        try:
            Supervisor(files)
            files.load().prepared.parcel.preload()
        except (BlockingIOError, FileNotFoundError):
            files.remove()
        except Exception as error:
            files.end(Outcome(explain(error)))
            say(explain(error), error=True)
        # What is loaded here, every forked task has for nothing.
        for name in ("kernels.frame.kernel", "kernels.record.kernel", "views.report"):
            importlib.import_module(f"luigi_mapreduce.{name}")


@atexit.register
def end_supervisors() -> None:
    """End those that are left, and wait for them."""
    for supervisor in list(_active.values()):
        supervisor.is_wanted = False
        with suppress(RuntimeError):
            supervisor.join()


def _leave_locks_to_parent() -> None:
    while _active:
        _active.popitem()[1].held.close()
    _drawing.release()


os.register_at_fork(
    before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_leave_locks_to_parent
)
