"""What the invocation's own process does while an attempt's tasks come and go.

It holds the lock on the output, shows progress, and says how the attempt ended.
"""

import atexit
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress

from luigi_mapreduce.dag import invocation, luigi_compat
from luigi_mapreduce.dag.advice import for_this_command
from luigi_mapreduce.dag.attempt_directory import LOCK, AttemptDirectory, Outcome
from luigi_mapreduce.errors import explain
from luigi_mapreduce.views.progress import TICK, Board, Display, Visualiser, display_for_stderr
from luigi_mapreduce.views.terminal import say

cut_short: set[str] = set()
"""The jobs, by name, whose attempt was given up before it had an outcome."""

_active: dict[AttemptDirectory, "Supervisor"] = {}
# A fork in the middle of drawing would inherit a locked stream.
_drawing = threading.Lock()


class Supervisor(threading.Thread):
    """Takes the output for an attempt, and lives until that is over, or its invocation is."""

    def __init__(self, directory: AttemptDirectory) -> None:
        super().__init__(daemon=True)
        self.is_wanted = True
        self._directory = directory
        self._attempt = directory.load()
        self._invocation = invocation.current() or self._attempt.invocation
        self._reporter = luigi_compat.luigid_reporter(self._invocation, self._attempt.task_id)
        where = f"process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')}"
        with ExitStack() as stack:
            lock = stack.enter_context(directory.path.with_name(LOCK).open("a"))
            directory.take_output(lock, f"{self._attempt.spec.name} ({where})")
            self.held = stack.pop_all()
        _active[directory] = self
        self.start()

    def run(self) -> None:
        """Show progress, and then how the attempt ended."""
        board = Board(self._directory.path)
        spec = self._attempt.spec
        # Several such jobs may write to one log at once.
        label = spec.title if spec.is_in_pipeline else ""
        displays: list[Display] = [display_for_stderr(label)]
        if self._reporter:
            displays.append(Visualiser(self._reporter))
        try:
            self._show_until_over(board, displays)
        except OSError as error:
            self._directory.end(Outcome(explain(error)))
        finally:
            with _drawing, self.held:
                for display in displays:
                    display.close(board.read())
                self._report(self._directory.outcome())
                del _active[self._directory]

    def _show_until_over(self, board: Board, displays: list[Display]) -> None:
        started = drawn = time.monotonic()
        notes = self._invocation.notes
        while self.is_wanted and not notes.has_ended and not self._directory.is_over():
            # A short job should not wait for the next look.
            time.sleep(0.004 if drawn - started < 2 else 0.02)
            if time.monotonic() - drawn > TICK:
                drawn = time.monotonic()
                with _drawing:
                    for display in displays:
                        display.show(board.read())

    def _report(self, outcome: Outcome | None) -> None:
        """An attempt that was cut short leaves nothing of itself."""
        name = self._attempt.spec.name
        if outcome is None:
            self._directory.remove()
            cut_short.add(name)
        elif outcome.summary:
            say(*outcome.summary)
            if outcome.complaint:
                say(outcome.complaint, error=True)
        elif not outcome.input_changed:
            complaint = for_this_command(outcome.complaint, name, self._attempt.spec.options)
            say(f"{self._attempt.spec.title} failed: {complaint}", error=True)


def supervise(directory: AttemptDirectory) -> None:
    """Look after an attempt from this process.

    If another has just taken the output, the attempt is removed, and its job waits and starts anew.
    """
    with _drawing:
        if directory in _active or directory.is_over():
            return
        try:
            Supervisor(directory)
        except (BlockingIOError, FileNotFoundError):
            directory.remove()
        except Exception as error:
            directory.end(Outcome(explain(error)))
            say(explain(error), error=True)


@atexit.register
def end_supervisors() -> None:
    """End the supervisors that are left, and wait for them."""
    for supervisor in list(_active.values()):
        supervisor.is_wanted = False
        with suppress(RuntimeError):
            supervisor.join()


def _leave_locks_to_parent() -> None:
    while _active:
        _, supervisor = _active.popitem()
        supervisor.held.close()
    _drawing.release()


os.register_at_fork(
    before=_drawing.acquire,
    after_in_parent=_drawing.release,
    after_in_child=_leave_locks_to_parent,
)
