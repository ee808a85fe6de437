"""Progress across all workers. Each writes its own slot of shared memory, and one thread shows the sums."""

import mmap
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING, Protocol

from luigi_mapreduce.store.record import STAGES
from luigi_mapreduce.views.terminal import count, say, size

if TYPE_CHECKING:
    from rich.live import Live

TICK = 0.1
# A shorter run shows no progress, and so pays nothing for it.
QUIET_IN_TERMINAL, QUIET_IN_LOG = 0.4, 3.0


class StageProgress:
    """Made before the workers are forked, so that they share it."""

    def __init__(self, sizes: Sequence[int], reused: Sequence[bool]) -> None:
        self.sizes = [max(1, each) for each in sizes]
        self.total = sum(self.sizes)
        self.reused = sum(reused)
        self.shares = memoryview(mmap.mmap(-1, 8 * len(sizes))).cast("d")
        for index, is_reused in enumerate(reused):
            self.shares[index] = float(is_reused)
        self._at_start = self.done
        self._started = self._last_busy = time.monotonic()

    def advancer(self, index: int) -> Callable[[float], None]:
        """Takes the share of a task that is done. Only `finish` makes that the whole."""

        def advance(share: float) -> None:
            self.shares[index] = min(share, 0.99)

        return advance

    def finish(self, index: int) -> None:
        self.shares[index] = 1.0

    @property
    def done(self) -> float:
        return sum(share * each for share, each in zip(self.shares, self.sizes, strict=True))

    @property
    def is_finished(self) -> bool:
        return all(share == 1 for share in self.shares)

    def describe(self) -> str:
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


class Display(Protocol):
    def show(self, stages: Stages) -> None: ...
    def close(self) -> None: ...


class Progress:
    def __init__(self) -> None:
        self.stages: Stages = {}

    def begin(self, stage: str, sizes: Sequence[int], reused: Sequence[bool]) -> StageProgress:
        self.stages = {**self.stages, stage: StageProgress(sizes, reused)}
        return self.stages[stage]

    @contextmanager
    def shown(self, displays: Sequence[Display], guard: AbstractContextManager[object]) -> Iterator[None]:
        """`guard` is held while drawing: a fork at that moment would inherit a locked stream."""
        stop = Event()

        def keep_showing() -> None:
            while not stop.wait(TICK):
                with guard:
                    for display in displays:
                        display.show(self.stages)

        thread = Thread(target=keep_showing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            for display in displays:
                display.close()


def percent(stages: Stages) -> int:
    return int(100 * sum(each.done / each.total for each in stages.values()) / len(STAGES))


def display_for_stderr() -> Display:
    return Bars() if sys.stderr.isatty() else PlainLines()


class PlainLines:
    """For a pipe or a log: a line as each stage ends, and one a minute between."""

    def __init__(self) -> None:
        self._started = self._last_line = time.monotonic()
        self._ended: set[str] = set()

    def show(self, stages: Stages) -> None:
        now = time.monotonic()
        for name, stage in stages.items():
            detail = stage.describe()
            is_due = stage.is_finished or (now - self._last_line > 60 and stage.done)
            if name not in self._ended and is_due and now - self._started > QUIET_IN_LOG:
                say(f"{name} {stage.done / stage.total:.0%}: {detail}", error=True)
                self._last_line = now
                self._ended.update([name] if stage.is_finished else [])

    def close(self) -> None:
        pass


class Bars:
    """One live bar a stage. They go when the run ends, and the summary takes their place."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._live: Live | None = None

    def show(self, stages: Stages) -> None:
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
                console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        table = Table.grid(
            Column(width=7), Column(), Column(width=4, justify="right"), Column(no_wrap=True), padding=(0, 1)
        )
        for name in STAGES:
            stage = stages.get(name)
            share = stage.done / stage.total if stage else 0
            table.add_row(name, ProgressBar(1, share, width=18), f"{share:.0%}", stage.describe() if stage else "")
        self._live.update(table, refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
