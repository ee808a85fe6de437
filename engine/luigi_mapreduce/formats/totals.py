"""Leaving out the rows that sum up the others, which are known by their labels."""

from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl

from luigi_mapreduce.counters import TOTALS
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Tally
from luigi_mapreduce.formats.cells import cell, joined_text

if TYPE_CHECKING:
    from luigi_mapreduce.formats.table import Table

TAIL = 4  # bytes


def without_totals(cells: pl.DataFrame, table: "Table", block: Block, tally: Tally) -> pl.DataFrame:
    layout = block.layout
    assert layout
    if not table.totals:
        return cells
    # A file with no header is a bare list, and is spared the search for phrases.
    endings = table.total_endings if layout.header else frozenset()
    texts = [positions for name, positions in layout.fields if positions and name not in table.numbers]
    for positions in dict.fromkeys([*texts, *((at,) for at in (*layout.labels, *layout.doubtful_labels))]):
        label = joined_text(map(cell, positions))
        totals = is_total(cells.select(label).to_series(), table.totals, endings)
        if not totals.any():
            continue
        found, cells = cells.filter(totals), cells.filter(~totals)
        if positions not in texts and positions[0] in layout.doubtful_labels:
            is_whole = pl.all_horizontal(joined_text(map(cell, each)) != "" for each in texts).fill_null(False)
            for line, word in found.filter(is_whole).select(LINE_INDEX, label).iter_rows():
                reason = f"{word!r} may mark a totals row (remove it) or not (give --keep-totals)"
                tally.reject(block.place(line), reason, block.text(line))
            found = found.filter(~is_whole)
        if found.height:
            tally.counters[TOTALS] += found.height
    return cells


def is_total(cells: pl.Series, labels: frozenset[str], endings: frozenset[str] = frozenset()) -> pl.Series:
    """For each cell, whether it is one of `labels` or closes with one of `endings`."""
    pattern, sieve = _prepared(labels, endings)
    # Nearly every cell is a name, and the sieve rules those out several times as fast as the pattern.
    may_be = cells.to_frame().lazy().select(pl.lit(sieve).gather(_slot(bool(endings)))).collect().to_series()
    suspects = may_be.arg_true()
    return may_be.scatter(suspects, cells.gather(suspects).str.contains(pattern).fill_null(False))


@lru_cache
def _prepared(labels: frozenset[str], endings: frozenset[str]) -> tuple[str, pl.Series]:
    """A pattern for the labels, and for each slot whether one of them falls in it."""
    whole, last = _spellings(labels), _spellings(endings)
    pattern = pl.concat(["^" + whole.str.escape_regex(), last.str.escape_regex()]).str.join("|").item()
    slots = pl.concat([whole, last]).to_frame().select(_slot(bool(endings)).unique().sort()).to_series()
    return f"(?:{pattern})$", pl.repeat(False, 1 << 16, eager=True).scatter(slots, True)


def _spellings(words: frozenset[str]) -> pl.Series:
    cases = {spell(word) for word in words for spell in (str, str.upper, str.title, str.capitalize)}
    # Two characters of Chinese are spaced out to the width of three.
    cases |= {gap.join(word) for word in words if len(word) == 2 for gap in (" ", "  ", "\u3000")}
    return pl.Series([word + end for word in cases for end in ("", ":", "：")], dtype=pl.String)


def _slot(by_tail: bool) -> pl.Expr:
    text = pl.first()
    return (text.cast(pl.Binary).bin.tail(TAIL) if by_tail else text).hash().cast(pl.UInt16, wrap_numerical=True)
