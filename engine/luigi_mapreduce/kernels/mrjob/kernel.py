"""One step of an mrjob job, as a Streaming job whose Python filters run in this process."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.formats.block import Block
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.kernels.mrjob.step import ScriptFilter
from luigi_mapreduce.kernels.streaming.contract import Contract
from luigi_mapreduce.kernels.streaming.kernel import (
    Filters,
    RawLines,
    StreamingKernel,
    as_rows,
    joined,
    split_lines,
)
from luigi_mapreduce.kernels.streaming.programs import Filter, TaskInfo
from luigi_mapreduce.plan import ReadOptions

LONE_CR = re.compile(rb"\r(?!\n)")


class StepLines(RawLines):
    """The lines of the step before."""

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """Drop the user's options, which are for the first step's input."""
        return super().read_options(ReadOptions())


class WholeFiles(RawLines):
    """The input of `mapper_raw`, which opens each file itself."""

    is_whole_file = True


class MrJobKernel(StreamingKernel):
    """Lines pass between the filters untouched, as they do under mrjob's local runner.

    A reducer that treats each key by itself runs on every core, and its rows are put back in the
    order of their keys.
    """

    def __init__(
        self,
        filters: Filters,
        contract: Contract,
        knows_positions: bool,
        budget: Budget,
        step: int,
        sorts_values: bool,
        reduces_each_key_alone: bool,
    ) -> None:
        super().__init__(filters, contract, knows_positions, budget)
        if step:
            self.form = StepLines()
        elif getattr(filters.mapper, "opens_file", False):
            self.form = WholeFiles()
        if sorts_values:
            self._key_order = (*self._key_order, "line")
            self.shuffle_order = self.shuffle_order and (*self.shuffle_order, "line")
        if reduces_each_key_alone:
            self.group_by, self.result_order, self.default_partitions = ("key",), ("_order",), None

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Reduce as Streaming does, but run a lone reducer even on no input."""
        pairs = filter(len, pairs)
        if (first := next(pairs, None)) is not None:
            yield from super().reduce(chain([first], pairs), load)
        elif self.filters.reducer and self.default_partitions == 1:
            # Its `reducer_final` may have a total of 0 to give.
            yield from map(as_rows, self.filters.reducer.run([], load.counters, TaskInfo(False)))

    def _reduce(
        self, reducer: Filter, pairs: Iterator[pl.DataFrame], counters: Counters, task: TaskInfo
    ) -> Iterator[pl.DataFrame]:
        if not self.result_order:
            yield from super()._reduce(reducer, pairs, counters, task)
            return
        assert isinstance(reducer, ScriptFilter)
        mark, key = secrets.token_hex(8), ""
        marking = replace(reducer, key_mark=mark.encode())
        for chunk in marking.run(map(self._as_input, pairs), counters, task):
            lines = split_lines(chunk)["line"]
            is_mark = lines.str.starts_with(mark)
            keys = lines.str.slice(len(mark)).set(~is_mark, None).forward_fill().fill_null(key)
            key = keys[-1]
            if not is_mark.all():
                rows = as_rows(joined(lines.filter(~is_mark)))
                yield rows.with_columns(_order=keys.filter(~is_mark))

    def _input(self, block: Block) -> bytes:
        if self.form.is_whole_file:
            return os.fsencode(block.local_path)
        # A CRLF is kept. A lone CR ends a line as on Hadoop, since a split may end there.
        parts = (LONE_CR.sub(b"\n", part) if b"\r" in part else part for part in block.parts)
        return b"".join(part if part.endswith(b"\n") else part + b"\n" for part in parts if part)

    def _lines(self, printed: bytes) -> pl.DataFrame:
        return split_lines(printed)

    def _input_line(self) -> pl.Expr:
        return pl.col("line")
