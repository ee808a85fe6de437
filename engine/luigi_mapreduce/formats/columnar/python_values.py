"""Which values of a column a record job can be given.

A record holds every column, but one that the mapper never touches must not stop the job. So a value
that Python cannot hold is handed on as a stand-in, which raises an error when it is used.
"""

from datetime import date, timedelta
from typing import Any, NoReturn

import polars as pl

from luigi_mapreduce import dtypes
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.columnar.reader import Column, Unheld

EPOCH = date(1970, 1, 1)
FIRST_DAY, LAST_DAY = (date.min - EPOCH).days, (date.max - EPOCH).days
OPERATIONS = "add sub mul truediv floordiv mod radd rsub rmul rtruediv neg abs round int float"
PROTOCOLS = "eq ne lt le gt ge hash bool repr str format len iter getitem contains"


class Refused:
    """Stands for a value that cannot be given. Any use of it raises RunError."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __getattribute__(self, *_: Any) -> NoReturn:
        raise RunError(object.__getattribute__(self, "message"))


for _name in (*OPERATIONS.split(), *PROTOCOLS.split()):
    setattr(Refused, f"__{_name}__", Refused.__getattribute__)


def for_python(column: Column) -> Column:
    """Return the column itself if Python holds all of its values, and otherwise those it does."""
    if isinstance(column, Unheld):
        return column
    if column.dtype.is_nested():
        leaves = (leaf for leaf in dtypes.leaves(column) if leaf.dtype.is_temporal())
        if not (_has_nested_key(column.dtype) or any(_is_lost(leaf).any() for leaf in leaves)):
            return column
        return Unheld(str(column.dtype), [None if null else ... for null in column.is_null()])
    if not column.dtype.is_temporal() or not (is_lost := _is_lost(column)).any():
        return column
    kept = pl.select(pl.when(~is_lost).then(column)).to_series()
    values = [... if lost else value for value, lost in zip(kept, is_lost, strict=True)]
    return Unheld(f"{column.dtype} with nanoseconds, or outside the years 1 to 9999", values)


def check_for_python(column: pl.Series) -> None:
    """Raise RunError if a result's column, which Python is to write as text, would change."""
    if isinstance(for_python(column), Unheld):
        raise RunError(
            f"The column {column.name!r} is {column.dtype}, and has a value that cannot be written "
            "exactly in this format. Cast it to text or to microseconds in the job."
        )


def _is_lost(times: pl.Series) -> pl.Series:
    """True for each time that has more digits than Python's, or lies outside their range."""
    dtype, counts = times.dtype, times.to_physical()
    unit = "ns" if dtype == pl.Time else getattr(dtype, "time_unit", "")
    if unit == "ns":
        return counts % 1000 != 0
    a_day = dtypes.NANOSECONDS_A_DAY // dtypes.NANOSECONDS[unit] if unit else 1
    first, last = FIRST_DAY, LAST_DAY
    if dtype == pl.Duration:
        first, last = timedelta.min.days, timedelta.max.days
    elif getattr(dtype, "time_zone", None) not in (None, "UTC"):  # The offset may add a day.
        first, last = first + 1, last - 1
    return ~(counts // a_day).is_between(first, last)


def _has_nested_key(dtype: Any) -> bool:
    """A dict cannot have a list or a dict for a key."""
    if isinstance(dtype, pl.Map):
        return dtype.key.is_nested() or _has_nested_key(dtype.value)
    if isinstance(dtype, pl.Struct):
        return any(_has_nested_key(field.dtype) for field in dtype.fields)
    return bool(dtype.is_nested() and _has_nested_key(dtype.inner))
