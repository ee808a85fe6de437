"""The one rule by which a column's types are unified, where they differ from file to file.

No value ever changes. Two types have a common type or they do not, and a cast to it either gives
every value back or is refused.
"""

import zlib
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import polars as pl

from luigi_mapreduce.errors import RunError

DECIMAL_DIGITS = 38
NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
NANOSECONDS_A_DAY = 86_400 * 10**9
TEXTS = (pl.String, pl.Categorical, pl.Enum)
# Narrowest first.
FLOATS = (pl.Float16, pl.Float32, pl.Float64)
INTEGERS: dict[Any, range] = {
    pl.UInt8: range(2**8),
    pl.Int8: range(-(2**7), 2**7),
    pl.UInt16: range(2**16),
    pl.Int16: range(-(2**15), 2**15),
    pl.UInt32: range(2**32),
    pl.Int32: range(-(2**31), 2**31),
    pl.UInt64: range(2**64),
    pl.Int64: range(-(2**63), 2**63),
}


class TypeConflict(RunError):
    """A column has two types, and no one type holds all of its values."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def common_type(one: Any, other: Any) -> pl.DataType | None:
    """Return the narrowest type that holds the values of two types, or None if there is none.

    A few values may still not fit, such as 2**53 + 1 in a float: see `always_fits`.

    >>> common_type(pl.Decimal(10, 0), pl.Decimal(10, 2))
    Decimal(precision=12, scale=2)
    >>> common_type(pl.Int64(), pl.String()) is None
    True
    """
    if one == other or other == pl.Null:
        return one  # type: ignore[no-any-return]
    if one == pl.Null:
        return other  # type: ignore[no-any-return]
    if one in TEXTS and other in TEXTS:
        return pl.String()
    if one.is_numeric() and other.is_numeric():
        return _common_number(one, other)
    if one.is_temporal() and other.is_temporal():
        return _common_time(one, other)
    return _common_nested(one, other)


def common_of(dtypes: Iterable[pl.DataType]) -> pl.DataType | None:
    """Return the common type of any number of types, or None if there is none."""
    common: pl.DataType | None = pl.Null()
    for dtype in dtypes:
        if (common := common_type(common, dtype)) is None:
            break
    return common


def always_fits(dtype: Any, common: Any) -> bool:
    """Return True if every possible value of a type fits a common type that it has with another.

    >>> always_fits(pl.Int32(), pl.Float64()), always_fits(pl.Int64(), pl.Float64())
    (True, False)
    """
    if dtype == common or dtype == pl.Null:
        return True
    if isinstance(dtype, pl.Struct):
        fields = common.to_schema()
        return all(always_fits(field.dtype, fields[field.name]) for field in dtype.fields)
    if dtype.is_nested():
        return all(map(always_fits, _children(dtype), _children(common)))
    if common.is_float():
        return bool(dtype.is_float() or _whole_digits(dtype) <= 15)
    if common.is_decimal():
        return _whole_digits(dtype) <= _whole_digits(common)
    # Nanoseconds reach only from 1677 to 2262.
    return getattr(common, "time_unit", "") != "ns" or getattr(dtype, "time_unit", "") == "ns"


def cast_exactly(column: pl.Series, common: pl.DataType) -> pl.Series:
    """Cast a column to another type. Raises TypeConflict if that would change a value."""
    if column.dtype == common:
        return column
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=common).clear(len(column))
    # A strict cast would refuse to add a field to a struct.
    made = column.cast(common, strict=False)
    for old, new in _matching_leaves(column, made):
        is_changed = new.cast(old.dtype, strict=False).ne_missing(old)
        if is_changed.any():
            value = old.filter(is_changed).head(1).cast(pl.String).item()
            raise TypeConflict(
                f"The column {column.name!r} is {column.dtype} in one part of the input, and "
                f"another part needs {common}, which cannot hold {value}. "
                "Cast it to one type in the mapper.",
                column.name,
            )
    return made


def unified(name: str, dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """Return a column's common type. Raises TypeConflict if it has none."""
    common: pl.DataType = pl.Null()
    for dtype in dtypes:
        wider = common_type(common, dtype)
        if wider is None:
            raise TypeConflict(
                f"The column {name!r} is {common} in one part of the input and {dtype} in "
                "another. Cast it to one type in the mapper.",
                name,
            )
        common = wider
    return common


def by_value(key: pl.Expr, dtype: Any) -> pl.Expr:
    """Put a key in a form that hashes alike whichever type a block gave it, as 1 and 1.0 must."""
    if dtype.is_decimal():  # A direct cast rounds differently at each scale.
        return key.cast(pl.String).cast(pl.Float64)
    if dtype.is_numeric() or dtype == pl.Null:
        return key.cast(pl.Float64)
    if dtype.is_nested():
        return pl.when(key.is_not_null()).then(_nested_hash(key, dtype))
    return key.cast(pl.String) if dtype in TEXTS else in_one_unit(key, dtype)


def in_one_unit(column: pl.Expr, dtype: Any) -> pl.Expr:
    """Turn dates, times and durations, at any depth, into nanoseconds that can be compared."""
    if isinstance(dtype, pl.List):
        return column.list.eval(in_one_unit(pl.element(), dtype.inner))
    if isinstance(dtype, pl.Struct):
        fields = (in_one_unit(pl.field(each.name), each.dtype) for each in dtype.fields)
        return column.struct.with_fields(fields)
    if dtype not in (pl.Date, pl.Datetime, pl.Duration):
        return column
    unit = NANOSECONDS_A_DAY if dtype == pl.Date else NANOSECONDS[dtype.time_unit]
    return column.to_physical().cast(pl.Int128) * unit


def _nested_hash(key: pl.Expr, dtype: Any) -> pl.Expr:
    """A struct's hash leaves out its null fields and their order, in which files may differ."""
    if isinstance(dtype, pl.Struct):
        hashes = (_field_hash(key, each) for each in dtype.fields)
        return reduce(pl.Expr.xor, hashes, key.is_null().cast(pl.UInt64))
    if isinstance(dtype, pl.Map):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        return _nested_hash(key.map.entries(), pl.List(entry))
    items = key.arr.to_list() if isinstance(dtype, pl.Array) else key
    return items.list.eval(by_value(pl.element(), dtype.inner).hash()).hash()


def _field_hash(struct: pl.Expr, field: pl.Field) -> pl.Expr:
    values = struct.struct.field(field.name)
    # With one seed for all, two equal fields would cancel each other.
    hashed = by_value(values, field.dtype).hash(zlib.crc32(field.name.encode()))
    return pl.when(values.is_not_null()).then(hashed).otherwise(0)


def has_dates(dtype: Any) -> bool:
    """Return True if a type is a date or a time with a date, or has one inside it."""
    if isinstance(dtype, pl.Struct):
        return any(has_dates(field.dtype) for field in dtype.fields)
    if dtype.is_nested():
        return any(map(has_dates, _children(dtype)))
    return dtype in (pl.Date, pl.Datetime)


def leaves(column: pl.Series) -> Iterator[pl.Series]:
    """Yield the plain columns that a nested one is made of, or else the column itself."""
    if column.dtype.is_nested():
        for part in _parts(column).values():
            yield from leaves(part)
    else:
        yield column


def _parts(column: pl.Series) -> dict[str, pl.Series]:
    """The columns one level inside a nested one."""
    if isinstance(column.dtype, pl.Struct):
        return column.struct.unnest().to_dict()
    if isinstance(column.dtype, pl.Map):
        column = column.map.entries()
    return {"": column.explode(empty_as_null=False, keep_nulls=False)}


def _matching_leaves(old: pl.Series, new: pl.Series) -> Iterator[tuple[pl.Series, pl.Series]]:
    """The plain columns inside `old` whose type has changed, each with its counterpart."""
    if old.dtype.is_nested():
        new_parts = _parts(new)
        for name, part in _parts(old).items():
            if name in new_parts:  # A table may have dropped a field.
                yield from _matching_leaves(part, new_parts[name])
    elif old.dtype not in (new.dtype, pl.Null):
        yield old, new


def _children(dtype: Any) -> list[Any]:
    return [dtype.key, dtype.value] if isinstance(dtype, pl.Map) else [dtype.inner]


def _common_number(one: Any, other: Any) -> pl.DataType | None:
    if one.is_float() and other.is_float():
        return max(one, other, key=FLOATS.index)  # type: ignore[no-any-return]
    if one.is_float() or other.is_float():
        # No float is 0.1, so a decimal would always change.
        return None if one.is_decimal() or other.is_decimal() else pl.Float64()
    if one in INTEGERS and other in INTEGERS:
        ends = [INTEGERS[each][at] for each in (one, other) for at in (0, -1)]
        for dtype, values in INTEGERS.items():
            if all(end in values for end in ends):
                return dtype()  # type: ignore[no-any-return]
    scale = max(getattr(one, "scale", 0), getattr(other, "scale", 0))
    digits = max(_whole_digits(one), _whole_digits(other)) + scale
    return pl.Decimal(min(digits, DECIMAL_DIGITS), scale)


def _whole_digits(dtype: Any) -> int:
    """The most digits that an integer or a decimal can have before the point."""
    if dtype.is_decimal():
        return int(dtype.precision - dtype.scale)
    return len(str(INTEGERS[dtype][-1])) if dtype in INTEGERS else DECIMAL_DIGITS + 1


def _common_time(one: Any, other: Any) -> pl.DataType | None:
    one, other = (pl.Datetime("ms") if each == pl.Date else each for each in (one, other))
    if one.base_type() != other.base_type():
        return None
    unit = min(one.time_unit, other.time_unit, key=NANOSECONDS.__getitem__)
    if one == pl.Duration:
        return pl.Duration(unit)
    if one.time_zone == other.time_zone:
        return pl.Datetime(unit, one.time_zone)
    # A time with no zone is no instant, so it cannot be compared with one that has a zone.
    return pl.Datetime(unit, "UTC") if one.time_zone and other.time_zone else None


def _common_nested(one: Any, other: Any) -> pl.DataType | None:
    if one == pl.Struct and other == pl.Struct:
        first, second = one.to_schema(), other.to_schema()
        fields: dict[str, Any] = {
            name: common_type(first.get(name, pl.Null()), second.get(name, pl.Null()))
            for name in [*first, *second]
        }
        return None if any(each is None for each in fields.values()) else pl.Struct(fields)
    if one == pl.Map and other == pl.Map:
        key, value = map(common_type, _children(one), _children(other))
        return None if key is None or value is None else pl.Map(key, value)
    if one in (pl.List, pl.Array) and other in (pl.List, pl.Array):
        inner = common_type(one.inner, other.inner)
        return None if inner is None else pl.List(inner)
    return None
