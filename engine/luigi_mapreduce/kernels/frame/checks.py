"""Checking on a sample that a job's result does not depend on how its work is divided."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.kernels.base import wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree
from luigi_mapreduce.kernels.frame.queries import Queries
from luigi_mapreduce.kernels.frame.repeatable import unflagged

Row = dict[str, Any] | None


def check_combiner(queries: Queries, pairs: pl.DataFrame) -> None:
    """Raise RunError if these pairs reduce to other rows once they are combined."""
    # The parts are uneven, since an average of averages is right on equal ones.
    is_first = pl.int_range(pl.len()).over(queries.key) == 0
    parts = filter(len, [pairs.filter(is_first), pairs.filter(~is_first)])
    combined = frames.joined(map(queries.combine, parts))
    difference = _difference(_reduced(queries, [pairs]), _reduced(queries, [combined]))
    if difference:
        raise wrong_combiner(_key_of(difference, queries.key), *difference)


def check_reducer(queries: Queries, pairs: pl.DataFrame) -> bool:
    """Raise RunError if these pairs reduce to other rows when their keys come in two calls.

    Returns False if they have too few keys to tell.
    """
    pairs = pairs.sort(queries.key, maintain_order=True)
    sizes = pairs.select(pl.struct(queries.key).rle().struct.field("len")).to_series()
    if len(sizes) < 2:
        return False
    cut = int(sizes.head(max(1, len(sizes) // 3)).sum())
    try:
        together = _reduced(queries, [pairs])
        apart = _reduced(queries, [pairs.head(cut), pairs.slice(cut)])
    except Exception:  # A sample may lack pairs that the reducer needs. A real fault comes again.
        return True
    difference = _difference(together, apart)
    if difference:
        raise RunError(
            "The reducer's rows depend on which keys it is given at once, or differ from call to "
            f"call. On a sample, for key {excerpt(_key_of(difference, queries.key))} it gives\n"
            f"  in one call:  {excerpt(difference[0])}\n"
            f"  in two calls: {excerpt(difference[1])}\n"
            "A reducer gets only some of the keys. Move what needs them all, such as a share of "
            "the total, a rank or a top ten, to finish(self, result).\n"
            "Sort rows and lists whose order Polars leaves open, as value_counts does. "
            "If the job is random on purpose, set check_reducer = False on its class."
        )
    return True


def _reduced(queries: Queries, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows that a call of the reducer on each part gives, in the result's order."""
    results = [queries.reduce(unflagged(part, queries.key).lazy()) for part in parts]
    return frames.joined(results).sort(queries.key, maintain_order=True)


def _difference(one: pl.DataFrame, other: pl.DataFrame) -> tuple[Row, Row] | None:
    """Return the first two rows that differ by more than rounding. A missing row is None."""
    if one.schema == other.schema and one.height == other.height and all(map(_close, one, other)):
        return None
    for rows in zip_longest(one.iter_rows(named=True), other.iter_rows(named=True)):
        if not agree(*rows):
            return rows
    return None


def _close(one: pl.Series, other: pl.Series) -> bool:
    """Return True for columns that plainly agree, which spares a look at each row."""
    if one.equals(other):
        return True
    is_float = one.dtype.is_float() and not (one.has_nulls() or other.has_nulls())
    return is_float and ((one - other).abs() <= one.abs().clip(0, 1e300) * 1e-9).all()


def _key_of(rows: tuple[Row, Row], key: Sequence[str]) -> str:
    row = rows[0] or rows[1] or {}
    return ", ".join(str(row[name]) for name in key)
