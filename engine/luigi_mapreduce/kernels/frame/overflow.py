"""Refusing a sum that is too large for its type, which Polars lets wrap round in silence.

Most columns are too small for any sum of them to wrap. For the others the query is run once more
with the column in a wider type, and must give the same answer.
"""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from luigi_mapreduce.dtypes import DECIMAL_DIGITS
from luigi_mapreduce.errors import RunError

Run = Callable[[pl.LazyFrame], pl.DataFrame]
# The bounds are worked out in floats, which round.
MARGIN = 0.999


def largest_sum(dtype: Any) -> float | None:
    """Return how large a sum of this type can be, or None for a type whose sums do not wrap.

    >>> largest_sum(pl.Decimal(38, 18)), largest_sum(pl.Float64())
    (1e+20, None)
    """
    if dtype.is_decimal():
        return 10.0 ** int(DECIMAL_DIGITS - dtype.scale)
    bits = {pl.Int32: 31, pl.UInt32: 32, pl.Int64: 63, pl.UInt64: 63, pl.Int128: 127}
    return 2.0 ** bits[type(dtype)] if type(dtype) in bits else None


def could_wrap(rows: pl.LazyFrame, columns: Sequence[str]) -> list[str]:
    """Return those of the columns whose largest value, times the rows, is too large for a sum.

    >>> could_wrap(pl.LazyFrame({"small": [1, 2], "large": [1, -(2**62)]}), ["small", "large"])
    ['large']
    """
    schema = rows.collect_schema()
    tests = []
    for name in columns:
        limit = largest_sum(schema[name])
        if limit is not None:
            column = pl.selectors.by_name(name).as_expr()
            ends = (end.cast(pl.Float64).abs() for end in (column.min(), column.max()))
            tests.append((pl.max_horizontal(ends) * pl.len() >= limit * MARGIN).alias(name))
    if not tests:
        return []
    return [test.name for test in rows.select(tests).collect() if test.item()]


def checked(method: str, run: Run, rows: pl.LazyFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return `run(rows)`, unless a sum in it has wrapped. The rows of one `key` may be added up."""
    result = run(rows)
    schema = rows.collect_schema()
    for name in could_wrap(rows, [name for name in schema if name not in key]):
        is_exact = not (schema[name].is_decimal() or schema[name] == pl.Int128)
        wider = pl.selectors.by_name(name).cast(pl.Int128 if is_exact else pl.Float64)
        # Where nothing is added, a column differs only if it depends on the type, as a hash does.
        lone = rows.unique(key, keep="first") if key else rows.head(1)
        try:
            changed = _differing(result, run(rows.with_columns(wider)), key)
            if changed:
                changed -= _differing(run(lone), run(lone.with_columns(wider)), key)
        except Exception:  # The query needs the column in its own type, as a time's count does.
            continue
        if changed:
            raise too_large(f"A sum of {name!r} in the {method}", schema[name])
    return result


def too_large(what: str, dtype: pl.DataType) -> RunError:
    """Return the error for a sum that its type cannot hold."""
    wider = "pl.Decimal(38, 0)"
    if dtype.is_decimal() or dtype == pl.Int128:
        wider = "pl.Float64, or to a Decimal with fewer places,"
    return RunError(f"{what} is too large for {dtype}. Cast the column to {wider} in the mapper.")


def _differing(one: pl.DataFrame, other: pl.DataFrame, key: Sequence[str]) -> set[str]:
    """Return the columns whose values differ by more than rounding."""
    if one.height != other.height:
        return set(one.columns)
    if key:
        one, other = one.sort(key), other.sort(key)
    return {column.name for column in one if not _is_same(column, other[column.name])}


def _is_same(one: pl.Series, other: pl.Series) -> bool:
    if not one.dtype.is_numeric():
        return one.equals(other.cast(one.dtype, strict=False))
    one, other = one.cast(pl.Float64), other.cast(pl.Float64)
    return one.is_close(other, abs_tol=1e-6, nans_equal=True).all()
