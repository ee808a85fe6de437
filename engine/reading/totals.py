"""Finding the rows that sum up the others, by their labels."""

from functools import lru_cache

import polars as pl

TAIL = 4  # bytes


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
