"""Finding a table's header among its first rows. It may be two rows high."""

from itertools import zip_longest
from typing import TYPE_CHECKING

from luigi_mapreduce.formats.sample import Sample, trimmed

if TYPE_CHECKING:
    from luigi_mapreduce.formats.table import Table


def find_header(table: "Table", rows: list[list[str]]) -> int | None:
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
        elif best is not None and fits(table, row, Sample(trimmed(rows[best]), [])):
            break
    return best


def header_rows(table: "Table", rows: list[list[str]], at: int) -> tuple[int, int]:
    """The header's first and last row. In one of two rows, a heading spans several that stand below it."""
    if at and table.is_header(rows[at - 1]) and len(rows[at - 1]) == len(rows[at]):
        return at - 1, at
    if table.numbers and at + 1 < len(rows):
        upper, lower = rows[at : at + 2]
        fills_gap = any(below and not above for above, below in zip(upper[1:], lower[1:], strict=False))
        if fills_gap and lower[0] in ("", upper[0]) and not any(map(table.is_value, filter(None, lower))):
            return at, at + 1
    return at, at


def whole_header(table: "Table", upper: list[str], lower: list[str]) -> list[str]:
    # With other words in its first cell, the upper row may be a title or a translation, and only fills gaps.
    spans = not (upper[0] and lower[0]) or upper[0] == lower[0]
    headings, span = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        span = below and (above or span)
        is_spanned = spans and below and span not in ("", below)
        headings.append(table.heading_of(span, below) if is_spanned else below or above)
    return [" ".join(heading.split()) for heading in trimmed(headings)]


def fits(table: "Table", row: list[str], sample: Sample) -> bool:
    shaped = len(trimmed(row)) <= sample.width <= len(row) and sample.width > 1
    return shaped and (not table.numbers or any(map(table.is_value, reversed(row[: sample.width]))))
