"""The Markdown that a run prints."""

import os
import platform
from collections.abc import Sequence
from importlib import metadata
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TextIO

import psutil

from benchmarks.stopwatch import Comparison, Usage
from luigi_mapreduce.kernels import core

MB = 2**20


class Target(NamedTuple):
    """A bound on our time over the other's or, with `faster`, on the other's over ours."""

    bound: float
    faster: bool = False

    def __str__(self) -> str:
        return (
            f"at least {self.bound:g} × as fast"
            if self.faster
            else f"at most {self.bound:g} × the time"
        )

    def is_met(self, ratio: float) -> bool:
        return 1 / ratio >= self.bound if self.faster else ratio <= self.bound


def compared(times: Comparison, target: Target | None) -> list[str]:
    """Cells for both times, the ratio, the target and whether it is met."""
    return [seconds(times.first), seconds(times.second), *judged(times.ratio, target)]


def judged(ratio: float, target: Target | None) -> list[str]:
    """Cells for our time over the other's, the target and whether it is met."""
    faster = target.faster if target else ratio < 0.5
    figure = f"{1 / ratio:.2f} × as fast" if faster else f"{ratio:.2f} × the time"
    return [figure, str(target), met(target.is_met(ratio))] if target else [figure, "", ""]


def seconds(usage: Usage) -> str:
    return f"{usage.seconds:.2f} s"


def megabytes(usage: Usage) -> str:
    return f"{usage.peak / MB:,.0f} MB"


def met(holds: bool) -> str:
    return "yes" if holds else "**no**"


class Printer:
    """Prints tables, and writes them to a file too, without the columns that judge them."""

    def __init__(self, figures: TextIO) -> None:
        self._figures = figures
        self._is_figure: list[bool] = []

    def text(self, text: str) -> None:
        print(text, flush=True)
        print(text, file=self._figures)

    def heading(self, suite: str, note: str, columns: Sequence[str]) -> None:
        self._is_figure = [name not in ("Target", "Met") for name in columns]
        self.text(f"\n## {suite.capitalize()}\n\n{note}\n")
        self.row(columns)
        self.row(["---"] * len(columns))

    def row(self, cells: Sequence[str]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)
        print(f"| {' | '.join(compress(cells, self._is_figure))} |", file=self._figures, flush=True)


def setting(scale: float, pairs: int) -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    names = ("luigi", "polars", "duckdb", "pyspark", "mrjob", "dask")
    versions = [
        f"{name} {found.version}"
        for name in names
        for found in list(metadata.distributions(name=name))[:1]
    ]
    text = (
        f"{cores} cores of {_processor()}, {memory:.0f} GB, "
        f"{platform.system()} {platform.machine()}. "
        f"Python {platform.python_version()}, {', '.join(versions)}. "
        f"The core is {'compiled' if core.IS_COMPILED else '**not compiled**'}.\n"
        f"Times are medians, and a ratio is the median over pairs of runs (--pairs {pairs})."
    )
    return (
        text
        if scale == 1
        else f"{text}\n**Inputs are {scale:g} times the sizes named; targets are for full size.**"
    )


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    return next(
        (each.partition(":")[2].strip() for each in lines if "model name" in each),
        platform.machine(),
    )
