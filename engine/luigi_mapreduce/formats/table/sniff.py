"""Telling a table's dialect from its first rows."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from luigi_mapreduce.formats.table.rows import Row, is_remark, trimmed, usual_width
from luigi_mapreduce.formats.text.dialect import (
    ALIGNED,
    COMMA,
    TAB,
    WHITESPACE,
    Dialect,
    joins_cells,
)

FindHeader = Callable[[Sequence[list[str]]], int | None]
HasValue = Callable[[Sequence[str]], bool]


class Sample(NamedTuple):
    """The first rows in one dialect. `fit` is the share of the body with the table's shape."""

    dialect: Dialect
    above: list[Row]
    header: Row | None
    body: list[Row]
    fit: float

    @property
    def width(self) -> int:
        """How many cells most rows of the body have."""
        return usual_width([row.cells for row in self.body])

    @property
    def headings(self) -> list[str]:
        """Empty if there is no header."""
        return (
            [" ".join(cell.split()) for cell in trimmed(self.header.cells)] if self.header else []
        )


def best_sample(samples: dict[Dialect, Sample]) -> Sample:
    """Return the sample that fits most rows, then the one with the highest header, then the first.

    Raises ValueError if a comma could be read in two ways.
    """
    aligned = samples.pop(ALIGNED, None)
    if aligned and _is_lined_up(aligned, samples[WHITESPACE]):
        # In this order, lined-up columns win a tie.
        samples.update({ALIGNED: aligned, WHITESPACE: samples.pop(WHITESPACE)})
    best = max(
        samples.values(), key=lambda each: (each.fit + 0.2 * bool(each.header), -len(each.above))
    )
    # Spaces also read whatever tabs do, but a few odd rows must not outvote a header with tabs.
    tabbed = samples.get(TAB)
    if tabbed and tabbed.fit and tabbed.headings == best.headings != []:
        return tabbed
    spaced = samples.get(WHITESPACE)
    if (
        spaced
        and best.dialect == COMMA
        and not best.header
        and spaced.fit >= best.fit > 0
        and all(re.fullmatch(r"\d+,\d+", row.cells[-1]) for row in spaced.body)
    ):
        raise ValueError(
            "the comma may separate two columns or be a decimal comma. "
            "Say which, with --delimiter comma or --delimiter space."
        )
    return best


def sample_of(
    rows: list[Row], dialect: Dialect, find_header: FindHeader, has_value: HasValue
) -> Sample:
    """Find the header among the first rows, and measure how well the rest fit it."""
    at = find_header([row.cells for row in rows])
    header, top = (None, 0) if at is None else (rows[at], at + 1)
    body = [
        row
        for row in rows[top:]
        if not (is_remark(row.cells) or (header and row.cells == header.cells))
    ]
    most = least = usual_width([row.cells for row in body])
    if header:
        most, least = len(header.cells), len(trimmed(header.cells))
    fitting = sum(
        len(row.cells) >= least and not any(row.cells[most:]) and has_value(row.cells[:most])
        for row in body
    )
    fit = fitting / len(body) if body else float(bool(header))
    # Any text fits one column, so that is believed only where more columns fit badly.
    return Sample(
        dialect, rows[: at or 0], header, body, fit if most > 1 else fit * 0.6 * bool(header)
    )


def _is_lined_up(aligned: Sample, spaced: Sample) -> bool:
    """Columns that are lined up with spaces may hold single ones, as in `Amy Lee    80`."""
    differs = (aligned.header, aligned.body) != (spaced.header, spaced.body)
    loses_header = spaced.header and not aligned.header
    return differs and not loses_header and not any(joins_cells(row.cells) for row in aligned.body)
