"""Turn pyarrow's columns into Polars', for the files that Polars cannot read by itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa
from pyarrow import types

from luigi_mapreduce.dtypes import DECIMAL_DIGITS
from luigi_mapreduce.formats.columnar.arrow_schema import is_known_zone
from luigi_mapreduce.formats.columnar.reader import Column, Unheld

MEANINGS = {"arrow.uuid": pa.string(), "arrow.bool8": pa.bool_()}
NOT_CONVERTED = (pa.ArrowException, ValueError, OverflowError, KeyError, TypeError)


def polars_schema(schema: Any) -> dict[str, pl.DataType]:
    """Return the type that each column will have, or the nearest if it has none."""
    return {field.name: pl.Series(pa.array([], _nearest(field.type))).dtype for field in schema}


def column(array: Any) -> Column:
    """Convert an array, with no value changed."""
    inner, target = list(_inner_types(array.type)), _nearest(array.type)
    if not any(map(_has_no_polars_type, inner)):
        with suppress(*NOT_CONVERTED):  # A wide decimal may have too many digits.
            if any(map(_cannot_be_cast, inner)):
                return pl.Series(pa.array(_python_values(array), target))
            return pl.Series(array.cast(target))
    try:
        return Unheld(str(array.type), _python_values(array))
    except NOT_CONVERTED:
        return opaque(str(array.type), array)


def opaque(type_name: str, array: Any) -> Unheld:
    """Return a column of which only the nulls can be read."""
    return Unheld(type_name, [None if null else ... for null in array.is_null().to_pylist()])


def sliced(batches: Iterable[Any], skipped: int, height: int) -> Any:
    """Return `height` rows of some record batches as a table, holding none that are skipped."""
    kept = []
    for batch in batches:
        if skipped < batch.num_rows:
            kept.append(batch.slice(skipped, height))
            height -= kept[-1].num_rows
        skipped = max(0, skipped - batch.num_rows)
        if not height:
            break
    return pa.Table.from_batches(kept)


def _nearest(kind: Any) -> Any:
    """The Arrow type that Polars takes for this one."""
    if isinstance(kind, pa.BaseExtensionType):
        return MEANINGS.get(kind.extension_name, _nearest(kind.storage_type))
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return _nearest(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([(field.name, _nearest(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_nearest(kind.key_type), _nearest(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(_nearest(kind.value_type), kind.list_size)
    if types.is_union(kind) or types.is_interval(kind):
        return pa.binary()
    if kind.num_fields:
        return pa.large_list(_nearest(kind.value_type))
    if types.is_decimal(kind):
        scale = min(max(kind.scale, 0), DECIMAL_DIGITS)
        digits = max(kind.precision - kind.scale, 0) + scale
        return pa.decimal128(min(digits, DECIMAL_DIGITS), scale)
    if types.is_timestamp(kind) and _has_no_polars_type(kind):
        return pa.timestamp(kind.unit, "UTC")
    return pa.date32() if types.is_date64(kind) else kind


def _inner_types(kind: Any) -> Iterator[Any]:
    """A type, and all those inside it."""
    yield kind
    if isinstance(kind, pa.BaseExtensionType):
        yield from _inner_types(kind.storage_type)
    elif types.is_dictionary(kind):
        yield from _inner_types(kind.value_type)
    else:
        for at in range(kind.num_fields):
            yield from _inner_types(kind.field(at).type)


def _has_no_polars_type(kind: Any) -> bool:
    # In UTC, a time at +05:30 would have another hour, and perhaps another day.
    if types.is_timestamp(kind):
        return not is_known_zone(kind.tz or "UTC")
    return bool(types.is_union(kind) or types.is_interval(kind))


def _cannot_be_cast(kind: Any) -> bool:
    return bool(
        isinstance(kind, pa.BaseExtensionType)
        or types.is_run_end_encoded(kind)
        or types.is_list_view(kind)
        or types.is_large_list_view(kind)
    )


def _python_values(array: Any) -> list[Any]:
    # pyarrow would drop a time's nanoseconds, and its intervals cannot be pickled.
    if any(kind == pa.time64("ns") or types.is_interval(kind) for kind in _inner_types(array.type)):
        raise ValueError("it has no Python form")
    return list(map(_with_text_uuids, array.to_pylist(maps_as_pydicts="strict")))


def _with_text_uuids(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_text_uuids, value))
    if isinstance(value, dict):
        return {_with_text_uuids(key): _with_text_uuids(item) for key, item in value.items()}
    return str(value) if isinstance(value, UUID) else value
