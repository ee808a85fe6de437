"""The result as a table with one schema: the declared types, or those that fit all rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.dtypes import DECIMAL_DIGITS
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.formats.write.rows import ROW, TEXT, column_names, fields, visible

Rows = Callable[[], Iterator[pl.DataFrame]]
Columns = Sequence[str] | Mapping[str, Any]
"""A job's `columns`: names, or a Python or Polars type for each name."""

PYTHON_TYPES: dict[type, pl.DataType] = {
    str: pl.String(),
    int: pl.Int64(),
    float: pl.Float64(),
    bool: pl.Boolean(),
    bytes: pl.Binary(),
    date: pl.Date(),
    datetime: pl.Datetime("us"),
    time: pl.Time(),
    timedelta: pl.Duration("us"),
    Decimal: tsv.NUMBER,
}


class ResultTable(NamedTuple):
    """`frames()` yields one or more frames with the schema, of about `size` bytes in all."""

    schema: pl.Schema
    frames: Rows
    height: int
    size: int


def declared_types(columns: Columns) -> dict[str, pl.DataType]:
    """The Polars types of a job's `columns`. There are none if it gives only names."""
    types = {}
    for name, kind in columns.items() if isinstance(columns, Mapping) else ():
        try:
            types[name] = PYTHON_TYPES.get(kind) or pl.Schema({name: kind})[name]
        except TypeError:
            raise RunError(
                f"columns gives {name!r} the type {kind!r}. Give a Python type such as str or "
                "float, or a full Polars type such as pl.Decimal(12, 2)."
            ) from None
    return types


def result_table(rows: Rows, columns: Columns, in_any_order: Rows | None = None) -> ResultTable:
    """Go through the rows once for their schema, so that no type depends on how they were cut.

    `in_any_order` gives the same rows, where it is cheaper to do without their order.
    """
    declared = declared_types(columns)
    typed = pl.DataFrame()
    kinds: list[_Kinds] = []
    height = size = 0
    for frame in (in_any_order or rows)():
        if TEXT in frame.columns or ROW in frame.columns:
            values = list(zip_longest(*fields(frame)))
            kinds += [_Kinds() for _ in values[len(kinds) :]]
            for each, column in zip(kinds, values, strict=False):
                each.add(column)
        else:
            typed = (
                frames.joined([typed, visible(frame).clear()])
                if typed.width
                else visible(frame).clear()
            )
        height, size = height + frame.height, size + frames.size(frame)
    if typed.width:
        if unknown := [name for name in declared if name not in typed.columns]:
            raise RunError(
                f"columns declares {unknown[0]!r}, "
                f"but the result has only {', '.join(typed.columns)}."
            )
        schema, conform = pl.Schema(typed.schema | declared), _conform_frame
    else:
        names = column_names(columns, len(kinds))
        found = {name: (each or _Kinds()).dtype() for name, each in zip_longest(names, kinds)}
        schema, conform = pl.Schema(found | declared), _conform_records

    def conformed() -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema=schema)
        yield from (conform(frame, schema) for frame in rows() if frame.height)

    return ResultTable(schema, conformed, height, size)


def converted(column: pl.Series, dtype: Any) -> pl.Series:
    """Cast a column. A value that the type cannot hold is an error, and never becomes a null."""
    if column.dtype == dtype:
        return column
    try:
        made = _cast(column, pl.Series(dtype=dtype).dtype)
    except pl.exceptions.PolarsError:
        made = pl.Series(column.name, [None] * len(column), dtype)
    lost = made.is_null() & (column != "" if column.dtype == pl.String else column.is_not_null())
    if column.dtype != pl.String and (
        made.dtype.is_integer() or made.dtype in (pl.Boolean, pl.Date)
    ):
        lost |= made.cast(column.dtype, strict=False).ne_missing(column)
    if lost.any():
        raise _misfit(column.name, dtype, column.filter(lost)[0])
    return made


def _cast(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Null where a value does not fit."""
    if dtype == pl.String:
        return (
            column.to_frame()
            .select(tsv.as_text(column.name, column.dtype).cast(pl.String))
            .to_series()
        )
    if column.dtype == pl.String:
        if dtype == pl.Boolean:
            return column.str.to_lowercase().replace_strict(
                {"true": True, "false": False}, default=None
            )
        if dtype in (pl.Date, pl.Datetime, pl.Time):
            return column.str.strptime(dtype, "%F" if dtype == pl.Date else None, strict=False)  # type: ignore[arg-type]
    elif column.dtype != pl.Null and (column.dtype.is_temporal(), _is_zoned(column.dtype)) != (
        dtype.is_temporal(),
        _is_zoned(dtype),
    ):
        return column.clear(len(column)).cast(pl.String).cast(pl.Null).cast(dtype)
    return column.cast(dtype, strict=dtype.is_nested())


def _is_zoned(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and dtype.time_zone is not None


def _conform_frame(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    if frame.schema == schema:
        return frame
    return pl.DataFrame(converted(frame[name], dtype) for name, dtype in schema.items())


def _conform_records(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    columns = chain(zip_longest(*fields(frame)), repeat((None,) * frame.height))
    return pl.DataFrame(_series(name, next(columns), dtype) for name, dtype in schema.items())


def _series(name: str, values: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    if dtype == pl.String:
        return pl.Series(
            name, [None if value is None else tsv.field(value) for value in values], dtype
        )
    column = pl.Series(name, [None] * len(values), dtype)
    # A type at a time, since Polars would guess one from the first value.
    for kind in set(map(type, values)) - {type(None)}:
        alike = [value if type(value) is kind else None for value in values]
        try:
            # Left to guess, Polars would take a dict for a struct.
            given = pl.Series(name, alike, dtype if "Map(" in str(dtype) else None)
            column = converted(given, dtype).fill_null(column)
        except (TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
            raise _misfit(
                name, dtype, next(value for value in alike if value is not None)
            ) from None
    return column


def _misfit(name: str, dtype: Any, value: Any) -> RunError:
    return RunError(
        f"The column {name!r} is declared as {dtype}, which cannot hold {excerpt(value)}."
    )


class _Kinds:
    """What a record job has yielded in one field."""

    def __init__(self) -> None:
        self._types: set[type] = set()
        self._largest: int | Decimal = 0
        self._places = 0
        self._is_zoned: set[bool] = set()

    def add(self, values: Iterable[Any]) -> None:
        types = set(map(type, values)) - {type(None)}
        self._types |= types
        if int in types:
            self._largest = max(
                self._largest, *(abs(value) for value in values if type(value) is int)
            )
        if Decimal in types:
            for value in (value for value in values if type(value) is Decimal):
                self._largest = max(
                    self._largest, abs(value) if value.is_finite() else 10**DECIMAL_DIGITS
                )
                self._places = max(
                    self._places, -int(value.as_tuple().exponent) if value.is_finite() else 0
                )
        if types & {datetime, time}:
            self._is_zoned |= {
                value.tzinfo is not None for value in values if isinstance(value, datetime | time)
            }

    def dtype(self) -> pl.DataType:
        """The type that holds every value exactly. Text does where no other will."""
        if not self._types:
            return pl.Null()
        if self._types == {int, float} and self._largest <= 2**53:
            return pl.Float64()
        if (
            self._types - {int} == {Decimal}
            and self._largest < 10 ** (DECIMAL_DIGITS - self._places) >= 1
        ):
            return pl.Decimal(DECIMAL_DIGITS, self._places)
        if self._types == {datetime} and self._is_zoned == {True}:
            return pl.Datetime("us", "UTC")
        if (
            len(self._types) > 1
            or Decimal in self._types
            or self._largest >= 2**63
            or True in self._is_zoned
        ):
            return pl.String()
        return PYTHON_TYPES.get(next(iter(self._types)), pl.String())
