"""Writing result.tsv. A tab, CR or LF in a field is escaped, and nothing else is changed."""

import dataclasses
import io
import json
from collections.abc import Iterable, Sequence, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import polars as pl

from luigi_mapreduce import dtypes
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.columnar.python_values import check_for_python
from luigi_mapreduce.formats.write.values import Unsupported

NUMBER = pl.Decimal(38, 18)
"""A table's numbers, which are written in their shortest form. Other decimals keep their places."""

# Polars panics on writing a date that is further from 1970, such as PostgreSQL's `infinity`.
MOST_DAYS = 95_000_000
PLAIN = frozenset({str, int, float, bool})
ESCAPES = {"\t": "\\t", "\r": "\\r", "\n": "\\n"}
_ESCAPE_TABLE = str.maketrans(ESCAPES)


def frame_bytes(frame: pl.DataFrame) -> bytes:
    """A frame job's rows as lines."""
    fields = frame.with_columns(*forms) if (forms := _text_forms(frame.schema)) else frame
    texts = (pl.selectors.string(include_categorical=True) | pl.selectors.enum()).cast(pl.String)
    needs_escape = texts.str.join().str.contains("[\t\r\n]")  # One long text is quicker to search.
    if fields.select(pl.any_horizontal(False, needs_escape)).item():
        fields = fields.with_columns(texts.str.replace_many(ESCAPES))
    return unescaped_bytes(fields)


def _text_forms(schema: pl.Schema) -> list[pl.Expr]:
    """For the columns that the CSV writer does not take as they are."""
    return [
        as_text(name, dtype)
        for name, dtype in schema.items()
        if not (dtype == pl.String or dtype.is_integer())
    ]


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column in a form that the CSV writer takes. A list becomes its items, joined by commas."""
    column = pl.nth(0) if name == "" else pl.selectors.by_name(name).as_expr()
    if _needs_python(dtype):
        return column.map_batches(_fields_in_python, pl.String, is_elementwise=True)
    if dtypes.has_dates(dtype):
        column = column.map_batches(_within_calendar, dtype, is_elementwise=True)
    if isinstance(dtype, pl.Array):
        column, dtype = column.arr.to_list(), pl.List(dtype.inner)
    if isinstance(dtype, pl.List):
        items = _scalar_text(pl.element(), dtype.inner).cast(pl.String).fill_null("")
        return column.list.eval(items).list.join(",")
    return _scalar_text(column, dtype)


def _within_calendar(column: pl.Series) -> pl.Series:
    for leaf in dtypes.leaves(column):
        if leaf.dtype in (pl.Date, pl.Datetime):
            days = leaf.cast(pl.Date, strict=False).to_physical()
            if (
                days.null_count() > leaf.null_count()
                or not days.is_between(-MOST_DAYS, MOST_DAYS).all()
            ):
                raise RunError(
                    f"The column {column.name!r} has a date that no calendar has, such as "
                    "infinity. Replace it or filter it out in the mapper."
                )
    return column


def _needs_python(dtype: Any, is_inner: bool = False) -> bool:
    """Polars cannot write bytes that may not be UTF-8, a map, or a list in a list."""
    if isinstance(dtype, pl.Struct):
        return any(_needs_python(each.dtype) for each in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return is_inner or _needs_python(dtype.inner, True)
    return dtype in (pl.Binary, pl.Map, pl.Object)


def _fields_in_python(column: pl.Series) -> pl.Series:
    def text(value: Any) -> str:
        if not isinstance(value, list):
            return field(value)
        return ",".join(_json(item) if isinstance(item, list) else field(item) for item in value)

    check_for_python(column)
    return pl.Series(
        column.name,
        [None if value is None else text(value) for value in column.to_list()],
        pl.String,
    )


def _scalar_text(column: pl.Expr, dtype: Any) -> pl.Expr:
    if dtype == NUMBER:
        return column.cast(pl.String).str.strip_chars_end("0").str.strip_suffix(".")
    if isinstance(dtype, pl.Struct):
        return column.struct.json_encode()
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string("iso")
    return column


def unescaped_bytes(fields: pl.DataFrame) -> bytes:
    """Lines of fields that need no escape."""
    data = io.BytesIO()
    fields.write_csv(data, include_header=False, separator="\t", quote_style="never")
    return data.getvalue()


def spread(item: Any) -> Sequence[Any]:
    """Return the fields of one item of a row. A tuple, a list, a set or an array has several."""
    if type(item) in PLAIN:
        return (item,)
    item = plain(item)
    if not isinstance(item, tuple | list):
        return (item,)
    return (
        item
        if PLAIN.issuperset(map(type, item))
        else [each for part in item for each in spread(part)]
    )


def field(value: Any) -> str:
    """One field's text, before it is escaped."""
    if type(value) in PLAIN:
        return str(value)
    value = plain(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict):
        return _json(value)
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return (
            text.rstrip("0").removesuffix(".")
            if value.as_tuple().exponent == -NUMBER.scale
            else text
        )
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        # Its text would be an address in memory, which says nothing and differs on each run.
        raise Unsupported(
            f"An instance of {kind.__name__} has no text. Yield its fields, or define __str__."
        )
    return "" if value is None else str(value)


def line(fields: Iterable[Any]) -> str:
    """Fields as a line, without its end."""
    texts = list(map(field, fields))
    text = "\t".join(texts)
    if "\n" in text or "\r" in text or text.count("\t") >= len(texts):
        return "\t".join(each.translate(_ESCAPE_TABLE) for each in texts)
    return text


def plain(value: Any) -> Any:
    """Return a stand-in for a value whose own text would leave items out, or vary in order."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Set):
        try:
            return sorted(sorted(value, key=repr))
        except TypeError:
            return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and type(value).__str__ is object.__str__:
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if hasattr(value, "__array__"):
        array = value.__array__()
        is_nanoseconds = array.dtype.kind in "mM" and "ns" in array.dtype.name
        return (array.astype(f"{array.dtype.kind}8[us]") if is_nanoseconds else array).tolist()
    return value


def _json(value: Any) -> str:
    return json.dumps(_for_json(value), ensure_ascii=False, default=field)


def _for_json(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, dict):
        return {field(key): _for_json(item) for key, item in value.items()}
    return [_for_json(item) for item in value] if isinstance(value, tuple | list) else value
