"""One attempt at a job: all that the stages need to know."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.paths import InputFile, shown
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.store.chart import Chart
from luigi_mapreduce.store.output import Output, Request
from luigi_mapreduce.store.stamps import Stamp, stamp
from luigi_mapreduce.store.work import Store

STAGES = ("split", "map", "shuffle", "reduce", "merge")


class Fingerprints(NamedTuple):
    """Of the code, options and side files that bear on a stage."""

    map: str
    reduce: str


@dataclass(frozen=True)
class Settings:
    hints: Hints
    split_size: int | None
    partitions: int | None
    max_bad_records: int
    export: str | None
    keep_typed_rows: bool


@dataclass(frozen=True)
class Presentation:
    """What a job adds to its summary and its report."""

    columns: tuple[str, ...]
    chart: Callable[[pl.LazyFrame], Chart | None]
    notes: Callable[[Counters], list[str]]


@dataclass(frozen=True)
class Run:
    job: str
    invocation: str
    started: float
    reasons: list[str]
    kernel: Kernel
    settings: Settings
    presentation: Presentation
    request: Request
    fingerprints: Fingerprints
    inputs: list[InputFile]
    side_files: Mapping[str, Stamp | None]
    output: Output
    store: Store

    @cached_property
    def input_size(self) -> int:
        return sum(file.stamp.size for file in self.inputs)

    def check_side_files(self) -> None:
        """Call before committing work, which is named by what the side files held at the start."""
        for path, was in self.side_files.items():
            if stamp(path) != was:
                raise changed(path)


def changed(path: str) -> InputChanged:
    return InputChanged(f"{shown(path)} changed while it was being read.")
