"""A frame's rows as dicts, for a record job."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import polars as pl

CELLS_AT_ONCE = 8192
"""So many Python objects still fit the processor's cache."""

Cells = pl.Series | Sequence[Any]


def dict_rows(columns: Mapping[str, Cells], height: int) -> Iterator[dict[str, Any]]:
    """Return a new dict for each row of some columns. A few rows are converted at a time.

    >>> list(dict_rows({"shop": pl.Series(["n", "s"]), "cents": [5, None]}, 2))
    [{'shop': 'n', 'cents': 5}, {'shop': 's', 'cents': None}]
    """
    if not columns:
        return ({} for _ in range(height))
    make_dicts = _dicts_maker(len(columns))(*columns)
    step = max(256, CELLS_AT_ONCE // len(columns))

    def some_rows(start: int) -> list[dict[str, Any]]:
        some_columns = [_values(cells, start, step) for cells in columns.values()]
        return make_dicts(zip(*some_columns, strict=True))

    return chain.from_iterable(map(some_rows, range(0, height, step)))


def python_values(column: pl.Series) -> Iterator[Any]:
    """Return a column's values, at several times the speed of its own iterator."""
    starts = range(0, len(column), CELLS_AT_ONCE)
    return chain.from_iterable(_values(column, start, CELLS_AT_ONCE) for start in starts)


def _values(cells: Cells, start: int, count: int) -> Sequence[Any]:
    if isinstance(cells, pl.Series):
        return cells.slice(start, count).to_list()
    return cells[start : start + count]


@lru_cache(maxsize=16)
def _dicts_maker(width: int) -> Callable[..., Callable[..., list[dict[str, Any]]]]:
    """Return `lambda k0: lambda rows: [{k0: v0} for v0, in rows]`, for any number of columns.

    Such a display is twice as quick as `dict(zip(names, values))`. No name is part of its source.
    """
    names = ", ".join(f"k{at}" for at in range(width))
    values = ", ".join(f"v{at}" for at in range(width))
    items = ", ".join(f"k{at}: v{at}" for at in range(width))
    source = f"lambda {names}: lambda rows: [{{{items}}} for {values}, in rows]"
    return eval(source, {})  # type: ignore[no-any-return]
