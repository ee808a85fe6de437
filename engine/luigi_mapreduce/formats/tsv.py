"""result.tsv: a tab, CR or LF inside a field is written as an escape, and nothing else is escaped or quoted."""

import io
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import polars as pl

NUMBER = pl.Decimal(38, 18)
"""Numbers as tables give them. They are written in their shortest form; any other decimal keeps its places."""

PLAIN = frozenset({str, int, float, bool})
ESCAPES = {"\t": "\\t", "\r": "\\r", "\n": "\\n"}
_ESCAPE_TABLE = str.maketrans(ESCAPES)


def frame_bytes(frame: pl.DataFrame) -> bytes:
    fields = frame.select(as_text(name, dtype) for name, dtype in frame.schema.items())
    data = _write(fields)
    # Counting separators is far quicker than searching every field for them.
    if b"\r" in data or data.count(b"\t") + data.count(b"\n") != frame.height * frame.width:
        data = _write(fields.select(pl.all().cast(pl.String).str.replace_many(ESCAPES)))
    return data


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column in a form that the CSV writer takes. A list becomes its items, joined by commas."""
    column = pl.nth(0) if name == "" else pl.selectors.by_name(name).as_expr()
    if isinstance(dtype, pl.List):
        return column.list.eval(_scalar_text(pl.element(), dtype.inner).cast(pl.String)).list.join(",")
    return _scalar_text(column, dtype)


def _scalar_text(column: pl.Expr, dtype: Any) -> pl.Expr:
    if dtype == NUMBER:
        return column.cast(pl.String).str.strip_chars_end("0").str.strip_suffix(".")
    if isinstance(dtype, pl.Struct):
        return column.struct.json_encode()
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string("iso")
    return column.cast(pl.String) if dtype == pl.Binary else column


def _write(fields: pl.DataFrame) -> bytes:
    data = io.BytesIO()
    fields.write_csv(data, include_header=False, separator="\t", quote_style="never")
    return data.getvalue()


def flatten(row: Iterable[Any]) -> list[Any]:
    """A record job's row as fields: tuples and lists are spread out, and a key or value of None is left out."""
    fields: list[Any] = []
    for item in row:
        if item is not None:
            fields += (item,) if type(item) in PLAIN else _spread(item)
    return fields


def _spread(item: Any) -> Iterable[Any]:
    if not isinstance(item, (tuple, list)):
        return (item,)
    return item if PLAIN.issuperset(map(type, item)) else [each for part in item for each in _spread(part)]


def field(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict):
        return json.dumps(_with_text_keys(value), ensure_ascii=False, default=field)
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return text.rstrip("0").removesuffix(".") if value.as_tuple().exponent == -NUMBER.scale else text
    return "" if value is None else str(value)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {field(key): _with_text_keys(item) for key, item in value.items()}
    return [_with_text_keys(item) for item in value] if isinstance(value, tuple | list) else value


def line(row: Iterable[Any]) -> str:
    values = flatten(row)
    fields = list(map(str if PLAIN.issuperset(map(type, values)) else field, values))
    text = "\t".join(fields)
    if "\n" in text or "\r" in text or text.count("\t") >= len(fields):
        return "\t".join(each.translate(_ESCAPE_TABLE) for each in fields)
    return text
