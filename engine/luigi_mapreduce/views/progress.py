"""How far a run has got: bars for a terminal, plain lines for a log, and a status for luigid."""

import html
import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from luigi_mapreduce.processes.events import open_unrecorded
from luigi_mapreduce.stages.task import Advance, Task
from luigi_mapreduce.storage.record import STAGES
from luigi_mapreduce.views.terminal import count, say, size

if TYPE_CHECKING:
    from rich.live import Live

TICK = 0.1
LUIGID_PATIENCE = 1.0  # seconds
# A shorter run shows no progress, and so pays nothing for it.
QUIET_IN_TERMINAL, QUIET_IN_LOG = 0.4, 3.0


class StageProgress:
    """The tasks of one stage, each weighed by the bytes that it has to get through."""

    def __init__(self, sizes: Sequence[int], reused: Sequence[bool]) -> None:
        self.sizes = [max(1, each) for each in sizes]
        self.total = sum(self.sizes)
        self.reused = sum(reused)
        self.shares = list(map(float, reused))
        self._at_start = self.done
        self._started = self._last_busy = time.monotonic()

    def update(self, shares: Sequence[float]) -> None:
        """Take the share that is done of each of the first tasks."""
        self.shares[: len(shares)] = map(max, shares, self.shares)

    @property
    def done(self) -> float:
        """In bytes."""
        return sum(share * each for share, each in zip(self.shares, self.sizes, strict=True))

    @property
    def is_finished(self) -> bool:
        """Whether every task is."""
        return all(share == 1 for share in self.shares)

    def describe(self) -> str:
        """The tasks that are done, the speed and the time left."""
        tasks = f"{sum(share == 1 for share in self.shares)}/{count(len(self.sizes), 'task')}"
        reused = f", {self.reused} reused" if self.reused else ""
        if not self.is_finished:
            self._last_busy = time.monotonic()
        if self.done == self._at_start:
            self._started = self._last_busy if self.is_finished else self._started
            return tasks + reused
        rate = (self.done - self._at_start) / max(TICK, self._last_busy - self._started)
        left = "" if self.is_finished else f", {(self.total - self.done) / rate:.0f} s left"
        return f"{tasks}{reused}, {size(rate)}/s{left}"


Stages = dict[str, StageProgress]


class Board:
    """Progress in a folder, where any process can write it. Each task has a byte in a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stages: Stages = {}

    def begin(self, steps: Sequence[Task], pending: Collection[Task]) -> None:
        """Enter the steps of a round. Those that are not pending are reused."""
        for stage in {step.stage for step in steps}:
            own = [step for step in steps if step.stage == stage]
            tasks = [step.size for step in own], [step not in pending for step in own]
            (self._folder / f"progress-{stage}").write_bytes(bytes(len(own)))
            (self._folder / f"tasks-{stage}").write_bytes(msgspec.json.encode(tasks))

    @contextmanager
    def task(self, step: Task) -> Iterator[Advance]:
        """Gives what takes the share of a task that is done. Only its end makes it whole."""
        path = self._folder / f"progress-{step.stage}"

        @lru_cache(maxsize=1)  # Most advances are of less than one percent.
        def write(percent: int) -> None:
            with suppress(OSError), open_unrecorded(path, "r+b") as file:
                os.pwrite(file.fileno(), bytes([percent]), step.number)

        yield lambda share: write(max(1, min(99, int(100 * share))))
        write(100)

    def read(self) -> Stages:
        """The stages that have begun, in order."""
        for stage in ("split", "hadoop", *STAGES[1:]):
            with suppress(OSError, msgspec.DecodeError):
                if stage not in self._stages:
                    tasks = msgspec.json.decode((self._folder / f"tasks-{stage}").read_bytes())
                    self._stages[stage] = StageProgress(*tasks)
                self._stages[stage].update(
                    [each / 100 for each in (self._folder / f"progress-{stage}").read_bytes()]
                )
        return self._stages


class Display(Protocol):
    """Is shown the stages again and again, then closed."""

    def show(self, stages: Stages) -> None:
        """Take the latest figures."""

    def close(self, stages: Stages) -> None:
        """Take the last figures, and clear away what should not stay."""


class Visualiser:
    """A job's status in luigid."""

    def __init__(self, reporter: Any) -> None:
        self._reporter = reporter
        self._shown = time.monotonic()
        self._sending: Thread | None = None

    def show(self, stages: Stages) -> None:
        """Send the status once a second, unless luigid has yet to take the last one."""
        if time.monotonic() - self._shown > 1 and not (self._sending and self._sending.is_alive()):
            self._shown = time.monotonic()
            self._start_sending(stages)

    def close(self, stages: Stages) -> None:
        """Send the last status, and wait a moment for that."""
        if self._sending:
            self._sending.join(LUIGID_PATIENCE)
        self._start_sending(stages).join(LUIGID_PATIENCE)

    def _start_sending(self, stages: Stages) -> Thread:
        """A call to a luigid that has gone takes a minute, so it has a thread of its own."""
        stage_count = 3 if "hadoop" in stages else len(STAGES)
        done = sum(each.done / each.total for each in stages.values()) / stage_count
        # The visualiser takes a message as HTML.
        lines = [html.escape(f"{name}: {stage.describe()}") for name, stage in stages.items()]

        def send() -> None:
            with suppress(Exception):
                # The message goes last, so that whoever has seen it also sees its percentage.
                self._reporter.update_progress_percentage(int(100 * done))
                self._reporter.update_status_message("<br>".join(lines))

        self._sending = Thread(target=send, daemon=True)
        self._sending.start()
        return self._sending


def display_for_stderr(label: str) -> Display:
    """Return bars if stderr is a terminal, and otherwise lines that start with the label."""
    return Bars() if sys.stderr.isatty() else PlainLines(label)


class PlainLines:
    """For a pipe or a log: a line as each stage ends, and one a minute between."""

    def __init__(self, label: str = "") -> None:
        self._prefix = f"{label}: " if label else ""
        self._started = self._last_line = time.monotonic()
        self._ended: set[str] = set()

    def show(self, stages: Stages) -> None:
        """Print the lines that are due."""
        now = time.monotonic()
        for name, stage in stages.items():
            detail = stage.describe()
            is_due = stage.is_finished or (now - self._last_line > 60 and stage.done)
            if name not in self._ended and is_due and now - self._started > QUIET_IN_LOG:
                say(f"{self._prefix}{name} {stage.done / stage.total:.0%}: {detail}", error=True)
                self._last_line = now
                self._ended.update([name] if stage.is_finished else [])

    def close(self, stages: Stages) -> None:
        """The lines stay."""


class Bars:
    """One live bar a stage. They go when the run ends, and the summary takes their place."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._live: Live | None = None

    def show(self, stages: Stages) -> None:
        """Draw the bars."""
        if time.monotonic() - self._started < QUIET_IN_TERMINAL:
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        if self._live is None:
            # What workers print must not pass through this process's console.
            console = Console(file=sys.stderr)
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        table = Table.grid(
            Column(width=7),
            Column(),
            Column(width=4, justify="right"),
            Column(no_wrap=True),
            padding=(0, 1),
        )
        for name in ("split", "hadoop", "merge") if "hadoop" in stages else STAGES:
            stage = stages.get(name)
            share = stage.done / stage.total if stage else 0
            table.add_row(
                name,
                ProgressBar(1, share, width=18),
                f"{share:.0%}",
                stage.describe() if stage else "",
            )
        self._live.update(table, refresh=True)

    def close(self, stages: Stages) -> None:
        """Wipe them."""
        if self._live:
            self._live.stop()
