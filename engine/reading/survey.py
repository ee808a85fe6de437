"""Working out a table's layout from its first rows: the separator, the header, and which column is what."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

from engine.budget import KB
from engine.errors import RunError, excerpt
from engine.reading.block import Layout
from engine.reading.columns import fold, is_number
from engine.reading.dialect import COMMA, TAB, WHITESPACE, Dialect, dialect_for
from engine.reading.formats import Hints
from engine.reading.records import Records, with_line_feeds

if TYPE_CHECKING:
    from engine.reading.table import Table

Fields = dict[str, tuple[int, ...]]
HEAD = 64 * KB
SAMPLE_ROWS = 50


class Ambiguous(Exception):
    """The layout cannot be told for sure. The message says why, and what settles it."""


@dataclass
class Sample:
    """A file's header, which is empty if it has none, and some rows below it."""

    header: list[str]
    rows: list[list[str]]

    @cached_property
    def width(self) -> int:
        if self.header:
            return len(self.header)
        widths = Counter(len(trimmed(row)) for row in self.rows if sum(map(bool, row)) > 1)
        # The wider wins a tie: a row may lack its last value.
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @cached_property
    def filled(self) -> list[int]:
        return [at for at in range(self.width) if any(at < len(row) and row[at] for row in self.rows)]

    def column(self, at: int) -> list[str]:
        """A column's cells that are not empty."""
        return [row[at] for row in self.rows if at < len(row) and row[at]]

    def has_numbers(self, at: int) -> bool:
        return any(map(is_number, self.column(at)))

    def position(self, wanted: str) -> int:
        """The column that a user means by a heading or a position from 1."""
        found = [at for at, heading in enumerate(self.header) if fold(heading) == fold(wanted)]
        if len(found) > 1:
            raise Ambiguous(f"{len(found)} columns are headed {wanted!r}. Give a position from 1 instead.")
        width = max([self.width, *map(len, self.rows)])
        if not found and not (wanted.isdecimal() and 1 <= int(wanted) <= (width or int(wanted))):
            raise Ambiguous(f"there is no column {wanted!r}. Give a heading, or a position from 1 to {width}.")
        return found[0] if found else int(wanted) - 1

    def names(self, positions: Iterable[int]) -> str:
        return ", ".join(repr(self.header[at]) if self.header[at] else f"column {at + 1}" for at in positions)


@dataclass
class _Reading:
    """The head of a file as one dialect reads it."""

    dialect: Dialect
    sample: Sample
    above: list[list[str]]
    skip: int
    fit: float


def survey(table: "Table", records: Records, name: str, hints: Hints, is_sheet: bool) -> tuple[Layout, int]:
    """The layout, and the number of records down to the header."""
    head = with_line_feeds(records.peek(HEAD))
    if is_sheet or hints.delimiter:
        dialects = [TAB if is_sheet else dialect_for(hints.delimiter)]
    else:
        present = [each for each in table.dialects if any(mark.encode() in head for mark in each.separators)]
        dialects = present or [table.dialects[-1]]
    readings = [_read(table, head, dialect) for dialect in dialects]
    best = max(readings, key=lambda reading: reading.fit + 0.2 * bool(reading.sample.header))
    try:
        _check_decimal_commas(best, readings)
        layout = _layout(table, best, is_sheet)
        _check_titles(table, best, layout)
    except Ambiguous as doubt:
        first = head.decode().lstrip().partition("\n")[0]
        seen = f"header is: {', '.join(best.sample.header)}" if best.sample.header else f"first row is {excerpt(first)}"
        raise RunError(f"{name}: {doubt}\nIts {seen}") from None
    return layout, best.skip


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that trailing separators leave."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return list(cells[:end])


def join_quoted_lines(data: bytes, dialect: Dialect) -> bytes:
    """One line a record: a line break within quotes becomes CR, which text ended by LF has no other use for."""
    parts, at = [], 0
    for start, end in dialect.quoted_line_breaks(data):
        parts += [data[at:start], data[start:end].replace(b"\n", b"\r")]
        at = end
    return b"".join([*parts, data[at:]])


def _read(table: "Table", head: bytes, dialect: Dialect) -> _Reading:
    numbered: list[tuple[int, list[str]]] = []
    for number, line in enumerate(join_quoted_lines(head, dialect).split(b"\n"), 1):
        if any(cells := dialect.cells(line.decode())):
            numbered.append((number, cells))
            if len(numbered) == SAMPLE_ROWS:
                break
    rows = [cells for _, cells in numbered]
    at = _find_header(table, rows)
    if at is None:
        sample, above, skip = Sample([], rows), [], 0
    else:
        header = _whole_header(table, rows, at)
        body = [row for row in rows[at + 1 :] if not table.is_header(row)]
        sample, above, skip = Sample(header, body), rows[:at], numbered[at][0]
    fitting = sum(_fits(table, row, sample) for row in sample.rows)
    return _Reading(dialect, sample, above, skip, fitting / len(sample.rows) if sample.rows else bool(sample.header))


def _find_header(table: "Table", rows: list[list[str]]) -> int | None:
    """The row with most known headings, of those above the data: a title may hold one too."""
    if not table.columns:
        widest = Sample([], rows).width
        return next((at for at, row in enumerate(rows) if sum(map(bool, row)) >= min(2, widest)), None)

    def known(row: list[str]) -> int:
        return sum(map(table.is_heading, row))

    best = None
    for at, row in enumerate(rows):
        if table.is_header(row):
            is_lower_half = best == at - 1 and not row[0]
            if best is None or is_lower_half or known(row) >= known(rows[best]):
                best = at
        elif best is not None and _fits(table, row, Sample(trimmed(rows[best]), [])):
            break
    return best


def _whole_header(table: "Table", rows: list[list[str]], at: int) -> list[str]:
    """A header of two rows has, in its lower row, gaps under the headings that span both."""
    upper = rows[at - 1] if at and table.is_header(rows[at - 1]) and len(rows[at - 1]) == len(rows[at]) else []
    cells = [lower or above for lower, above in zip_longest(rows[at], upper, fillvalue="")]
    return [" ".join(cell.split()) for cell in trimmed(cells)]


def _fits(table: "Table", row: list[str], sample: Sample) -> bool:
    shaped = len(trimmed(row)) <= sample.width <= len(row) and sample.width > 1
    return shaped and (not table.numbers or any(map(table.is_value, reversed(row[: sample.width]))))


def _layout(table: "Table", reading: _Reading, is_sheet: bool) -> Layout:
    sample = reading.sample
    fields = table.assign(sample)
    used = {at for positions in fields.values() for at in positions}
    if len(used) < sum(map(len, fields.values())) or (
        not table.columns and len(fields) < sum(map(bool, sample.header))
    ):
        raise Ambiguous(f"one column would be read twice. {table.advice(list(table.columns) or ['each column once'])}")
    width = max(sample.width, max(used, default=0) + 1)
    header = (*sample.header, *[""] * (width - len(sample.header))) if sample.header else ()
    # Where spaces part the cells, a missing one shifts the rest, so every number must be there.
    counted = {at for at in range(width) if sample.has_numbers(at)} if reading.dialect.runs else set()
    chosen = all(column.chosen for column in table.numbers.values())
    unknown = [at for at in range(width) if at not in used and not (header and table.is_heading(header[at]))]
    return Layout(
        reading.dialect,
        header,
        width,
        tuple(fields.items()),
        labels=tuple(table.labels(sample, fields)) if table.totals else (),
        unused=() if chosen else tuple(at for at in unknown if not sample.column(at)),
        required=max(used | counted, default=0) + 1,
        titles=tuple(" ".join(row) for row in reading.above),
        is_sheet=is_sheet,
    )


def _check_decimal_commas(best: _Reading, readings: list[_Reading]) -> None:
    for other in readings:
        if (best.dialect, other.dialect) == (COMMA, WHITESPACE) and not best.sample.header:
            rows = other.sample.rows
            if other.fit >= best.fit > 0 and all(re.fullmatch(r"\d+,\d+", row[-1]) for row in rows):
                raise Ambiguous(
                    "the comma may part two columns or be a decimal comma. "
                    "Say which, with --delimiter comma or --delimiter space."
                )


def _check_titles(table: "Table", reading: _Reading, layout: Layout) -> None:
    """A row above the header that reads as data may be either."""
    positions = [at for name, found in layout.fields if name in table.numbers for at in found]
    for row in reading.above:
        shaped = len(trimmed(row)) == layout.width and not table.is_heading(row[0])
        if shaped and positions and all(is_number(row[at]) for at in positions):
            raise Ambiguous(
                f"{' '.join(row)!r} stands above the header, and may be a title or data. "
                f"Move it below the header, or skip it with --skip-rows {reading.skip - 1}."
            )
