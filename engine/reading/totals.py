"""Finding the rows that sum up the others, by their labels."""

from functools import lru_cache

import polars as pl


def is_total(cells: pl.Series, labels: frozenset[str]) -> pl.Series:
    """For each cell, whether it holds one of `labels`."""
    spellings, sieve = _prepared(labels)
    # Nearly every cell is a name, and the sieve rules those out in half the time that `is_in` takes.
    may_be = sieve.gather(_slots(cells))
    suspects = may_be.arg_true()
    return may_be.scatter(suspects, cells.gather(suspects).is_in(spellings).fill_null(False))


@lru_cache
def _prepared(labels: frozenset[str]) -> tuple[list[str], pl.Series]:
    """The labels as people type them, and for each slot whether one of them falls in it."""
    cases = {spell(word) for word in labels for spell in (str, str.upper, str.title, str.capitalize)}
    # Two characters of Chinese are spaced out to the width of three.
    cases |= {gap.join(word) for word in labels if len(word) == 2 for gap in (" ", "  ", "\u3000")}
    spellings = [word + end for word in cases for end in ("", ":", "：")]
    return spellings, pl.repeat(False, 1 << 16, eager=True).scatter(_slots(pl.Series(spellings)).unique().sort(), True)


def _slots(cells: pl.Series) -> pl.Series:
    return cells.hash().cast(pl.UInt16, wrap_numerical=True)
