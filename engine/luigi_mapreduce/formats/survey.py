"""Working out a table's layout from its first rows: the separator, the header, and which column is what."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from luigi_mapreduce.budget import KB
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.block import Layout, wording
from luigi_mapreduce.formats.columns import is_number
from luigi_mapreduce.formats.dialect import (
    COMMA,
    GAP,
    NUMBER_BESIDE_SPACE,
    SPACES,
    TAB,
    WHITESPACE,
    Dialect,
    dialect_for,
)
from luigi_mapreduce.formats.header import find_header, fits, header_rows, whole_header
from luigi_mapreduce.formats.records import Records, with_line_feeds
from luigi_mapreduce.formats.remarks import is_remark
from luigi_mapreduce.formats.sample import Ambiguous, Fields, Sample, trimmed

if TYPE_CHECKING:
    from luigi_mapreduce.formats.table import Table

HEAD = 64 * KB
SAMPLE_ROWS = 50
MARKUP = re.compile(rb"\s*<(!doctype|html|head|meta|table|\?xml)[\s>]", re.IGNORECASE)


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
    head = with_line_feeds(records.peek(HEAD)).decode(errors="replace").encode()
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
    at = 0 if rows and dialect.runs and not table.columns else find_header(table, rows)
    if at is None:
        sample, above, skip = Sample([], [row for row in rows if not is_remark(row)]), [], 0
    else:
        top, at = header_rows(table, rows, at)
        header = whole_header(table, rows[top], rows[at])
        body = [row for row in rows[at + 1 :] if not (table.is_header(row) or is_remark(row))]
        # Neither half of a header is the header, so each is known again as a title is.
        sample, above, skip = Sample(header, body, rows[at]), rows[: at + (top < at)], numbered[at][0]
    fitting = sum(fits(table, row, sample) for row in sample.rows)
    return _Reading(dialect, sample, above, skip, fitting / len(sample.rows) if sample.rows else bool(sample.header))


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
