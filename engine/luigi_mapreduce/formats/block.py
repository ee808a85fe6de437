"""The unit that a mapper works on, and the tally that it keeps."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import msgspec
import polars as pl

from luigi_mapreduce.budget import KB
from luigi_mapreduce.counters import REJECTED, Counters
from luigi_mapreduce.errors import Place, RunError, excerpt
from luigi_mapreduce.formats.dialect import Dialect

LINE_INDEX = "_line"
LINES_AT_ONCE = 64 * KB
KEPT_TEXT = 10_000
SHOWN_REJECTIONS = 10


class Layout(msgspec.Struct, frozen=True):
    """Which column of one file is what. Positions count from 0."""

    dialect: Dialect
    header: tuple[str, ...]
    width: int
    # Several positions give a row for each number, or one joined text. A field with none takes the number's heading.
    fields: tuple[tuple[str, tuple[int, ...]], ...]
    # Columns that are handed on if a file has them, and may be empty.
    extras: tuple[tuple[str, int], ...] = ()
    # Where a totals row has its label, and where such a word may also be part of a record.
    labels: tuple[int, ...] = ()
    doubtful_labels: tuple[int, ...] = ()
    # Columns that were left out because they looked empty, and where a number would put the layout in doubt.
    unused: tuple[int, ...] = ()
    # A row may lack the cells after these.
    required: int = 0
    # The wording of the rows above the header, and the labels that open some of them, as in `Class: 3`.
    titles: tuple[str, ...] = ()
    title_labels: tuple[str, ...] = ()
    is_sheet: bool = False

    def repeats_title(self, cells: Sequence[str]) -> bool:
        return wording(cells) in self.titles or cells[0] in self.title_labels


def wording(cells: Sequence[str]) -> str:
    """A row's text with all numbers alike, since `Term 2` repeats the title `Term 1`."""
    return re.sub(r"\d+", "0", "\t".join(cells).rstrip())


class Block:
    """Whole records in UTF-8, ended by LF, from consecutive pieces that are read the same way."""

    def __init__(self, parts: Sequence[bytes], layout: Layout | None = None, file: str = "", first_piece: int = 0):
        self.data = b"".join(parts)
        self.layout, self.file, self.first_piece = layout, file, first_piece
        self._parts = parts

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(self._some_lines())

    def _some_lines(self) -> Iterator[list[str]]:
        start = 0
        while start < len(self.data):
            end = self.data.find(b"\n", min(start + LINES_AT_ONCE, len(self.data) - 1))
            yield self.data[start:end].decode().split("\n")
            start = end + 1

    def place(self, line: int) -> Place:
        part = bisect_right(self._first_lines, line) - 1
        return Place(self.first_piece + part, line - self._first_lines[part])

    def text(self, line: int, count: int = 1) -> str:
        return str(self._lines[line]) if count == 1 else "\n".join(self._lines[line : line + count])

    @cached_property
    def _first_lines(self) -> list[int]:
        return list(accumulate((part.count(b"\n") for part in self._parts[:-1]), initial=0))

    @cached_property
    def _lines(self) -> pl.Series:
        return read_lines(self.data)


class Rejection(NamedTuple):
    place: Place
    reason: str
    text: str

    def at(self, where: str) -> str:
        return f"{where}: {self.reason}: {excerpt(self.text)}"


class TooManyRejected(Exception):
    """Ends a map early: the tally has what there is to tell."""


class Tally:
    """What a map counts and rejects."""

    def __init__(self, counters: Counters | None = None, allowance: float = float("inf")) -> None:
        self.counters = Counters() if counters is None else counters
        self.rejections: list[Rejection] = []
        self.examples: list[Rejection] = []
        self._allowance = allowance

    def reject(self, place: Place, reason: str, text: str) -> None:
        self.rejections.append(Rejection(place, reason, text[:KEPT_TEXT]))
        if len(self.examples) < SHOWN_REJECTIONS:
            self.examples.append(self.rejections[-1])
        self.counters[REJECTED] += 1
        if self.counters[REJECTED] > self._allowance:
            raise TooManyRejected

    def take_rejections(self) -> list[Rejection]:
        taken, self.rejections = sorted(self.rejections), []
        return taken


def too_many_rejected(examples: Sequence[str], allowance: int) -> RunError:
    if allowance:
        advice = f"That is more than --max-bad-records {allowance} allows. Mend them, or allow more."
    else:
        advice = "Mend the record, or let up to N bad ones through with --max-bad-records N."
    return RunError("\n".join([*(f"Bad record at {each}" for each in examples[:SHOWN_REJECTIONS]), advice]))


def shielded(data: bytes) -> tuple[bytes, int]:
    """Polars takes text that starts with `x^` for zlib, and drops a byte order mark. A blank line first stops both."""
    return (b"\n" + data, 1) if data[:1] in (b"x", b"\xef", b"") else (data, 0)


def read_lines(data: bytes) -> pl.Series:
    data, added = shielded(data)
    return pl.read_lines(data).to_series().slice(added)
