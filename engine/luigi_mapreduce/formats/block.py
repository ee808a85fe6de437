"""The block that a mapper works on, its schema, and what a map counts and rejects."""

import codecs
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, chain
from typing import Literal, NamedTuple

import msgspec
import polars as pl

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.counters import INPUT, MAP_INPUT, REJECTED, Counters
from luigi_mapreduce.errors import Place, RunError
from luigi_mapreduce.formats.text.decoding import damage
from luigi_mapreduce.formats.text.dialect import Dialect
from luigi_mapreduce.formats.text.records import Records, count_line_ends, with_line_feeds
from luigi_mapreduce.plan import BadRecordLimit

LINE_INDEX = "_line index"
LINES_AT_ONCE = 64 * KB
SKIPPED = INPUT, "Rows skipped"
KEPT_TEXT = 10_000
SHOWN_REJECTIONS = 10


class Rule(msgspec.Struct, frozen=True):
    """Says `keep`, `skip` or `stop` for a row whose cells at `positions` match a Polars pattern.

    The cells are joined by spaces. A rule that stops the run gives its `reason`.
    """

    action: Literal["keep", "skip", "stop"]
    positions: tuple[int, ...]
    pattern: str
    reason: str = ""

    def expanded(self, patterns: Mapping[str, str]) -> str:
        """Return the pattern, which may be the name of one of a format's `patterns`."""
        return patterns.get(self.pattern, self.pattern)


class Schema(msgspec.Struct, frozen=True):
    """How one file is read: which column is what, and which rows are not records.

    Positions count from 0. A negative one is a cell of the row's section.
    """

    dialect: Dialect
    """What separates the cells."""
    header: tuple[str, ...]
    """The headings."""
    width: int
    """The most cells that a row may have."""
    fields: tuple[tuple[str, tuple[int, ...]], ...]
    """Each column's positions. Several texts are joined, and several numbers give a row each."""
    required: int = 0
    """The fewest cells that a row may have."""
    titles: tuple[tuple[str, ...], ...] = ()
    """The cells of the rows above the header, which are skipped where they come again."""
    skipped: tuple[str, ...] = ()
    """The text of other rows that are not records."""
    is_sheet: bool = False
    top: int = 0
    """How many records lie above the data, the header included."""
    labels: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Further columns, each with a text for each of the number's positions, such as its heading."""
    sections: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """The first line of each part of the data, from 0, and cells that hold for all of its rows.

    A file with several sections is not cut into splits.
    """
    maxima: tuple[tuple[int, str], ...] = ()
    """Some positions, each with the highest number that it may hold."""
    rules: tuple[Rule, ...] = ()
    """Rules for rows, of which the first that matches decides."""
    wants_end: bool = False
    """Whether to call `lay_out` again, with the file's last 8 KB."""
    headings: tuple[tuple[str, str], ...] = ()
    """What the first row of `result.xlsx` calls the result's columns."""
    notes: tuple[str, ...] = ()
    """What the summary says about the file."""
    spellings: tuple[str, ...] = ()
    """Texts that the summary points out if two of them differ only by case or width."""

    @property
    def is_indivisible(self) -> bool:
        """Whether the file must stay one chunk, since a row's line says which section it is in."""
        return len(self.sections) > 1

    def cells(self, record: str) -> list[str]:
        """Return a record's cells. A misfit is tried with the separators that people mix up."""
        cells = self.dialect.cells(record)
        if self.fits(cells) or self.is_sheet:
            return cells
        return self.dialect.retyped(record, self.width, bool(self.header)) or cells

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row has every cell that is needed, none too many, and no quote left open."""
        is_open = any(cell[:1] == '"' and cell.count('"') == 1 for cell in cells[: self.required])
        return len(cells) >= self.required and not any(cells[self.width :]) and not is_open


class Part(NamedTuple):
    """The share of a file that one map task reads."""

    number: int = 0
    start: int = 0
    length: int = 0


class Block:
    """Whole records from consecutive chunks that are read alike. `parts` are the chunks' bytes."""

    frame: pl.LazyFrame | None = None
    """The rows, if the file has types of its own."""

    part = Part()

    def __init__(
        self,
        parts: Sequence[bytes],
        layout: Schema | None = None,
        file: str = "",
        first_chunk: int = 0,
        folders: Mapping[str, str | None] | None = None,
    ) -> None:
        self.folders, self.local_path = folders or {}, file
        self.layout, self.file, self.first_chunk = layout, file, first_chunk
        self.parts = parts
        self._starts = [Place(first_chunk + number, 0) for number in range(len(parts))]

    @cached_property
    def data(self) -> bytes:
        """The text, with every line ended by LF."""
        return b"".join(map(with_line_feeds, self.parts))

    @cached_property
    def size(self) -> int:
        """The bytes of input that it stands for."""
        return sum(map(len, self.parts))

    def screen(self, context: "MapContext") -> "Block":
        """Reject and leave out each record that is not UTF-8. Call this before the text is read."""
        if all(map(_is_utf8, self.parts)):
            return self
        kept: list[tuple[bytes, Place]] = []
        for part, (chunk, line) in zip(self.parts, self._starts, strict=True):
            for records in self._apart_from_damage(part):
                try:
                    records.decode()
                    kept.append((records, Place(chunk, line)))
                except UnicodeDecodeError as error:
                    reason = f"{damage(error)} (another encoding takes --encoding)"
                    context.reject(
                        Place(chunk, line),
                        reason,
                        records.rstrip(b"\r\n").decode(errors="backslashreplace"),
                    )
                line += count_line_ends([records])
        self.parts, self._starts = [part for part, _ in kept], [start for _, start in kept]
        vars(self).pop("data", None)
        return self

    def _apart_from_damage(self, part: bytes) -> Iterator[bytes]:
        """Runs of sound records, and single records near any damage."""
        records = Records([part])
        records.dialect = self.layout.dialect if self.layout else None
        while run := records.peek(LINES_AT_ONCE):
            end = records.position + len(run)
            size = len(run) if _is_utf8(run) else 1
            while records.position < end:
                yield records.take(size)

    def lines(self) -> Iterator[str]:
        """Each line, without its end."""
        return chain.from_iterable(self._some_lines())

    def _some_lines(self) -> Iterator[list[str]]:
        start = 0
        while start < len(self.data):
            end = self.data.find(b"\n", min(start + LINES_AT_ONCE, len(self.data) - 1))
            yield self.data[start:end].decode().split("\n")
            start = end + 1

    def place(self, line: int) -> Place:
        """Where the line with this index is in the split."""
        part = bisect_right(self._first_lines, line) - 1
        return Place(
            self._starts[part].chunk, self._starts[part].line + line - self._first_lines[part]
        )

    def lines_in_chunk(self, lines: pl.Series) -> pl.Series:
        """Return the `line` of `place` for many indexes at once."""
        firsts = pl.Series(self._first_lines, dtype=pl.Int64)
        offsets = pl.Series([start.line for start in self._starts], dtype=pl.Int64) - firsts
        lines = lines.cast(pl.Int64)
        return lines + offsets.gather(firsts.search_sorted(lines, "right") - 1)

    def text(self, line: int) -> str:
        """The line with this index."""
        return str(self._lines[line])

    @cached_property
    def _first_lines(self) -> list[int]:
        return list(
            accumulate((with_line_feeds(part).count(b"\n") for part in self.parts[:-1]), initial=0)
        )

    @cached_property
    def _lines(self) -> pl.Series:
        return read_lines(self.data)


class Rejection(NamedTuple):
    """A bad record."""

    place: Place
    reason: str
    text: str


class TooManyRejected(Exception):
    """Ends a map early. Its MapContext has examples of the bad records."""


class MapContext:
    """What a map counts and rejects."""

    def __init__(
        self, counters: Counters | None = None, bad_record_limit: BadRecordLimit = "100%"
    ) -> None:
        self.counters = Counters() if counters is None else counters
        self.rejections: list[Rejection] = []
        self.examples: list[Rejection] = []
        # A share is of the whole input, so no single map can tell that it is exceeded.
        self._limit = math.inf if isinstance(bad_record_limit, str) else bad_record_limit

    def reject(self, place: Place, reason: str, text: str) -> None:
        """Note a bad record. Raises TooManyRejected past the limit."""
        self.rejections.append(Rejection(place, reason, text[:KEPT_TEXT]))
        if len(self.examples) < SHOWN_REJECTIONS:
            self.examples.append(self.rejections[-1])
        self.counters[REJECTED] += 1
        if self.counters[REJECTED] > self._limit:
            raise TooManyRejected

    def skip(self, rows: int = 1) -> None:
        """Count rows that are there for the reader, and hold no record."""
        if rows:
            self.counters[SKIPPED] += rows

    def take_rejections(self) -> list[Rejection]:
        """Those since the last call, in input order."""
        taken, self.rejections = sorted(self.rejections), []
        return taken


def exceeds(counters: Counters, limit: BadRecordLimit) -> bool:
    """Return True if a whole job has rejected too many. A share is of good and bad records alike.

    >>> one_of_four = Counters({MAP_INPUT: 3, REJECTED: 1})
    >>> exceeds(one_of_four, "25%"), exceeds(one_of_four, "24.9%")
    (False, True)
    """
    bad = counters[REJECTED]
    if isinstance(limit, str):
        return 100 * bad > Fraction(limit.removesuffix("%")) * (counters[MAP_INPUT] + bad)
    return bad > limit


def too_many_rejected(examples: Sequence[str], bad_record_limit: BadRecordLimit) -> RunError:
    """Return the error that lists the first bad records."""
    if bad_record_limit:
        advice = (
            f"That is more than --max-bad-records {bad_record_limit} allows. "
            "Fix them, or allow more."
        )
    else:
        advice = "Fix the record, or let up to N bad ones through with --max-bad-records N."
    return RunError(
        "\n".join([*(f"Bad record at {each}" for each in examples[:SHOWN_REJECTIONS]), advice])
    )


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    # A megabyte at a time, since text may take four times the room of its bytes.
    slices = (data[at : at + MB] for at in range(0, len(data), MB))
    try:
        return all(codecs.iterdecode(slices, "utf-8"))
    except UnicodeDecodeError:
        return False


def shielded(data: bytes) -> tuple[bytes, int]:
    """Return text that is safe to give to Polars, and how many blank lines were put first.

    Polars takes text that starts with `x^` for zlib, and drops a byte order mark.
    """
    return (b"\n" + data, 1) if data[:1] in (b"x", b"\xef", b"") else (data, 0)


def read_lines(data: bytes) -> pl.Series:
    """Return each line of a text, without its end."""
    data, added = shielded(data)
    return pl.read_lines(data).to_series().slice(added)
