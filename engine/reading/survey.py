"""Working out a table's layout from its first rows: the separator, the header, and which column is what."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

from engine.budget import KB
from engine.errors import RunError, excerpt
from engine.reading.block import Layout, wording
from engine.reading.columns import fold, is_number
from engine.reading.dialect import COMMA, GAP, NUMBER_BESIDE_SPACE, SPACES, TAB, WHITESPACE, Dialect, dialect_for
from engine.reading.formats import Hints
from engine.reading.records import Records, with_line_feeds
from engine.reading.remarks import is_remark

if TYPE_CHECKING:
    from engine.reading.table import Table

Fields = dict[str, tuple[int, ...]]
HEAD = 64 * KB
SAMPLE_ROWS = 50
MARKUP = re.compile(rb"\s*<(!doctype|html|head|meta|table|\?xml)[\s>]", re.IGNORECASE)


class Ambiguous(Exception):
    """The layout cannot be told for sure. The message says why, and what settles it."""


@dataclass
class Sample:
    """A file's header, which is empty if it has none, and some rows below it."""

    header: list[str]
    rows: list[list[str]]
    lower: Sequence[str] = ()
    """The lower row of a header of two, by which a user may name a column too."""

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

    def positions(self, wanted: Sequence[str]) -> tuple[int, ...]:
        """The columns that a user means by headings or by positions from 1."""
        wanted = [each.strip() for each in wanted]
        headings = list(map(fold, self.header))
        # Headings may be numbers too. If one number given is no heading, all are positions.
        by_position = any(each.isdecimal() and fold(each) not in headings for each in wanted)
        found = (self._position(each, [] if by_position and each.isdecimal() else headings) for each in wanted)
        return tuple(dict.fromkeys(found))

    def _position(self, wanted: str, headings: list[str]) -> int:
        found = [at for at, heading in enumerate(headings) if heading == fold(wanted)]
        if not (found or wanted.isdecimal()):
            found = [at for at, heading in enumerate(self.lower) if fold(heading) == fold(wanted)]
        if len(found) > 1:
            raise Ambiguous(f"{len(found)} columns are headed {wanted!r}. Give a position from 1 instead.")
        width = max([self.width, *map(len, self.rows)])
        if not found and not (wanted.isdecimal() and 1 <= int(wanted) <= (width or int(wanted))):
            raise Ambiguous(f"there is no column {wanted!r}. Give a heading, or a position from 1 to {width}.")
        return found[0] if found else int(wanted) - 1

    def choice(self, at: int) -> str:
        """How a user would name a column: by its heading, if that is enough."""
        heading = self.header[at]
        return heading if heading and "," not in heading and self.header.count(heading) == 1 else str(at + 1)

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

    @property
    def merit(self) -> float:
        return self.fit + 0.2 * bool(self.sample.header)


def survey(table: "Table", records: Records, name: str, hints: Hints, is_sheet: bool) -> tuple[Layout, int]:
    """The layout, and the number of records down to the header."""
    head = with_line_feeds(records.peek(HEAD))
    if MARKUP.match(head):
        raise RunError(f"{name} is a web page or XML, whatever its name. Open it in Excel, and save it as .xlsx.")
    is_sheet = is_sheet and b"\t" in head
    if is_sheet or hints.delimiter:
        dialects = [TAB if is_sheet else dialect_for(hints.delimiter)]
    else:
        present = [each for each in table.dialects if any(mark.encode() in head for mark in each.separators)]
        dialects = present or [table.dialects[-1] if len(table.columns) > 1 else table.dialects[0]]
    readings = [_read(table, head, dialect) for dialect in dialects]
    best = _choose(readings)
    if WHITESPACE in dialects:
        best = _or_aligned(table, head, best)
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


def _choose(readings: list[_Reading]) -> _Reading:
    """The one that fits most rows, then the one whose header stands highest, then the first."""
    best = max(readings, key=lambda each: (each.merit, -each.skip))
    # Spaces also read whatever tabs do, but a few odd rows must not outvote a header that tabs part.
    alike = (each for each in readings if each.sample.header == best.sample.header != [] and each.dialect == TAB)
    return next((each for each in alike if each.fit > 0), best)


def _or_aligned(table: "Table", head: bytes, best: _Reading) -> _Reading:
    """Columns that are lined up with spaces may hold single ones, as in `Amy Lee    80`."""
    if best.dialect == TAB and best.fit:
        return best
    text = "\n".join(re.sub(GAP, "\t", line.strip(SPACES)) for line in head.decode().split("\n"))
    aligned = replace(_read(table, text.encode(), TAB), dialect=WHITESPACE)
    joins_cells = any(re.search(NUMBER_BESIDE_SPACE, "\t".join(row)) for row in aligned.sample.rows)
    if joins_cells or (best.sample.header and not aligned.sample.header):
        return best
    return max(best, aligned, key=lambda each: (each.merit, _assigned(table, each.sample) is not None))


def _assigned(table: "Table", sample: Sample) -> Fields | None:
    try:
        return table.assign(sample)
    except Ambiguous:
        return None


def _read(table: "Table", head: bytes, dialect: Dialect) -> _Reading:
    numbered: list[tuple[int, list[str]]] = []
    for number, line in enumerate(join_quoted_lines(head, dialect).split(b"\n"), 1):
        if any(cells := dialect.cells(line.decode())):
            numbered.append((number, cells))
            if len(numbered) == SAMPLE_ROWS:
                break
    rows = [cells for _, cells in numbered]
    # With no heading to go by, a title and a header that spaces part look alike.
    at = 0 if rows and dialect.runs and not table.columns else _find_header(table, rows)
    if at is None:
        sample, above, skip = Sample([], [row for row in rows if not is_remark(row)]), [], 0
    else:
        top, at = _header_rows(table, rows, at)
        header = _whole_header(table, rows[top], rows[at])
        body = [row for row in rows[at + 1 :] if not (table.is_header(row) or is_remark(row))]
        # Neither half of a header is the header, so each is known again as a title is.
        sample, above, skip = Sample(header, body, rows[at]), rows[: at + (top < at)], numbered[at][0]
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


def _header_rows(table: "Table", rows: list[list[str]], at: int) -> tuple[int, int]:
    """The header's first and last row. In one of two rows, a heading spans several that stand below it."""
    if at and table.is_header(rows[at - 1]) and len(rows[at - 1]) == len(rows[at]):
        return at - 1, at
    if table.numbers and at + 1 < len(rows):
        upper, lower = rows[at : at + 2]
        fills_gap = any(below and not above for above, below in zip(upper[1:], lower[1:], strict=False))
        if fills_gap and lower[0] in ("", upper[0]) and not any(map(table.is_value, filter(None, lower))):
            return at, at + 1
    return at, at


def _whole_header(table: "Table", upper: list[str], lower: list[str]) -> list[str]:
    # With other words in its first cell, the upper row may be a title or a translation, and only fills gaps.
    spans = not (upper[0] and lower[0]) or upper[0] == lower[0]
    headings, span = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        span = below and (above or span)
        is_spanned = spans and below and span not in ("", below)
        headings.append(table.heading_of(span, below) if is_spanned else below or above)
    return [" ".join(heading.split()) for heading in trimmed(headings)]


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
    labelled = [row[0] for row in reading.above if table.is_label(row[0]) and row[0] not in header]
    labels = tuple(table.labels(sample, fields))
    return Layout(
        reading.dialect,
        header,
        width,
        tuple(fields.items()),
        extras=tuple(table.extras(sample, fields).items()),
        labels=labels,
        doubtful_labels=tuple(sorted({*table.doubtful_labels(sample)} - {*labels, *used})),
        unused=tuple(at for at in range(width) if at not in used and _would_matter(table, sample, at)),
        required=max(used | counted, default=0) + 1,
        titles=tuple(map(wording, reading.above)),
        title_labels=tuple(labelled),
        is_sheet=is_sheet,
    )


def _would_matter(table: "Table", sample: Sample, at: int) -> bool:
    """Whether a column has nothing in it so far, and a number there would change which column is what."""
    if not table.numbers or sample.has_numbers(at) or not all(map(table.is_value, sample.column(at))):
        return False
    return _assigned(table, replace(sample, rows=[*sample.rows, [*[""] * at, "0"]])) != table.assign(sample)


def _check_decimal_commas(best: _Reading, readings: list[_Reading]) -> None:
    for other in readings:
        if (best.dialect, other.dialect) == (COMMA, WHITESPACE) and not best.sample.header:
            rows = other.sample.rows
            if other.fit >= best.fit > 0 and rows and all(re.fullmatch(r"\d+,\d+", row[-1]) for row in rows):
                raise Ambiguous(
                    "the comma may part two columns or be a decimal comma. "
                    "Say which, with --delimiter comma or --delimiter space."
                )


def _check_titles(table: "Table", reading: _Reading, layout: Layout) -> None:
    """A row above the header that reads as data may be either."""
    positions = table.number_positions(layout)
    for row in reading.above:
        shaped = len(trimmed(row)) == layout.width and not (table.is_label(row[0]) or is_remark(row))
        values = [row[at] for at in positions] if shaped else []
        if any(map(is_number, values)) and all(map(table.is_value, values)):
            raise Ambiguous(
                f"{' '.join(row)!r} stands above the header, and may be a title or data. "
                f"Move it below the header, or skip it with --skip-rows {reading.skip - 1}."
            )
