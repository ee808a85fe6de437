"""A frame of result rows, as text and as typed values.

A frame job's rows are its columns, but for those whose name starts with `_`. A record job's are
Python tuples, packed in ROW beside their TEXT and their SHAPE. ROW is empty for a row of texts that
need no escape, since TEXT then says all. A Streaming job has only TEXT.

A row's shape has a byte for each item: the number of fields that it takes, or NONE. A None is
written as one empty field, until the shapes of the whole result show that it needs more, or none.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import polars as pl

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.write import tsv, values

TEXT, ROW, SHAPE = "_row text", "_row packed", "_row shape"
BYTES = "_row bytes"
"""Beside TEXT, in a frame with a line that is not UTF-8."""
NONE_WIDTHS = "_row none widths"
"""Once they are settled: for each item, the number of fields that a None takes there."""
RESERVED = (TEXT, ROW, SHAPE, BYTES, NONE_WIDTHS)
NONE = 255
COLUMN_TYPES = frozenset({str, bytes, bool, Decimal, date, datetime, time, timedelta})


def written(row: Any) -> tuple[bytes, bytes, bytes]:
    """Return the TEXT, ROW and SHAPE of a yielded row. A bare value is a row of one field."""
    items = tuple(row) if isinstance(row, tuple | list) else (row,)
    if row is None or not items:
        raise values.Unsupported(
            f"It must yield rows such as (key, value), but gave {excerpt(row)}."
        )
    parts = list(map(tsv.spread, items))
    shape = bytes(
        NONE if item is None else min(len(part), NONE - 1)
        for item, part in zip(items, parts, strict=True)
    )
    text = tsv.line([each for part in parts for each in part])
    is_all_text = all(type(item) is str for item in items) and text == "\t".join(items)
    return text.encode(), b"" if is_all_text else values.pack(items), shape


def shapes(frames: Iterable[pl.DataFrame]) -> set[str]:
    """The different shapes among some rows, in hexadecimal."""
    return {
        shape.hex() for frame in frames if SHAPE in frame.columns for shape in frame[SHAPE].unique()
    }


def none_widths(seen: Collection[str], named: int) -> dict[int, int]:
    """Return how many fields a None takes at each item that has one, so that it moves no other.

    A key or a value that is None in every row takes none, unless it is in the `named` columns.
    """
    rows = [bytes.fromhex(shape) for shape in seen]
    widths = {}
    for at in {at for row in rows for at, width in enumerate(row) if width == NONE}:
        others = {row[at] for row in rows if at < len(row)} - {NONE}
        widths[at] = max(1, *others) if len(others) == 1 else 1
    if any(sum(1 if width == NONE else width for width in row) > named for row in rows):
        if all(len(row) > 1 and row[0] == NONE for row in rows):
            widths[0] = 0
        elif all(len(row) == 2 and row[1] == NONE for row in rows):
            widths[1] = 0
    return widths


def with_none_widths(frame: pl.DataFrame, widths: dict[int, int]) -> pl.DataFrame:
    """A record job's rows, with each None as wide as `none_widths` says."""
    if set(widths.values()) <= {1}:
        return frame
    frame = frame.with_columns(
        pl.lit(bytes(widths.get(at, 1) for at in range(max(widths) + 1))).alias(NONE_WIDTHS)
    )
    if max(widths.values()) > 1:
        return frame.with_columns(pl.Series(TEXT, map(tsv.line, fields(frame)), pl.String))
    text = pl.col(TEXT).str
    return frame.with_columns(
        text.strip_prefix("\t") if widths.get(0) == 0 else text.strip_suffix("\t")
    )


def visible(frame: pl.DataFrame) -> pl.DataFrame:
    """The columns of a frame job that are written."""
    names = [name for name in frame.columns if not name.startswith("_")]
    return frame if len(names) == frame.width else frame.select(frame[name] for name in names)


def text_of(frame: pl.DataFrame) -> bytes:
    """The rows as they stand in result.tsv."""
    if BYTES in frame.columns:
        return b"".join(
            line + b"\n" for line in frame[BYTES].fill_null(frame[TEXT].cast(pl.Binary))
        )
    if TEXT in frame.columns:
        return tsv.unescaped_bytes(frame.select(TEXT))
    return tsv.frame_bytes(visible(frame))


def is_all_packed(frame: pl.DataFrame) -> bool:
    """Return True if the frame is a record job's, and ROW holds every one of its rows."""
    return ROW in frame.columns and frame[ROW].bin.size().min() != 0


def for_next_job(frame: pl.DataFrame) -> pl.DataFrame:
    """Return only the columns that `typed_rows` and `typed_frame` need."""
    if ROW not in frame.columns:
        return frame
    needed = (ROW, NONE_WIDTHS) if is_all_packed(frame) else (ROW, NONE_WIDTHS, TEXT)
    return frame.select(frame[name] for name in needed if name in frame.columns)


def typed_rows(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Return each row as the job gave it."""
    if is_all_packed(frame):
        return map(values.unpack, frame[ROW])
    if ROW in frame.columns:
        both = zip(frame[ROW], frame[TEXT], strict=True)
        return (values.unpack(row) if row else tuple(text.split("\t")) for row, text in both)
    if TEXT in frame.columns:
        return (tuple(line.split("\t")) for line in frame[TEXT])
    return visible(frame).iter_rows()


def fields(frame: pl.DataFrame) -> Iterator[Sequence[Any]]:
    """Each row's typed fields, in the places that they have in result.tsv."""
    if ROW not in frame.columns:
        yield from typed_rows(frame)
        return
    # A frame that holds no None may have been joined to one that does.
    widths: Any = (frame[NONE_WIDTHS].max() if NONE_WIDTHS in frame.columns else None) or b""
    nones = {at: [None] * width for at, width in enumerate(widths)}
    for row in typed_rows(frame):
        yield [
            each
            for at, item in enumerate(row)
            for each in (nones.get(at, [None]) if item is None else tsv.spread(item))
        ]


def typed_frame(frame: pl.DataFrame, named: Sequence[str]) -> pl.DataFrame:
    """Return a column for each field of result.tsv. One whose type varies is text."""
    if TEXT not in frame.columns and ROW not in frame.columns:
        return visible(frame)
    columns = list(zip_longest(*fields(frame)))
    names = column_names(named, len(columns))
    return pl.DataFrame(
        _column(name, column or [None] * frame.height)
        for name, column in zip_longest(names, columns)
    )


def column_names(named: Iterable[str], count: int) -> list[str]:
    """Return the names in a record job's `columns`, and default names for any further fields.

    >>> column_names(["user"], 3)
    ['user', 'field_2', 'field_3']
    """
    names = list(named)
    return names + field_names(count or len(names) or 2)[len(names) :]


def field_names(count: int) -> list[str]:
    """What columns are called when the job does not name them."""
    return (
        ["key", "value"][:count]
        if count <= 2
        else [f"field_{number + 1}" for number in range(count)]
    )


def _column(name: str, column: Sequence[Any]) -> pl.Series:
    kinds = {type(value) for value in column if value is not None}
    limit = 2**53 if float in kinds else 2**63
    if kinds <= {int, float} and all(
        type(value) is not int or abs(value) < limit for value in column
    ):
        return pl.Series(
            name, column, pl.Float64 if float in kinds else pl.Int64 if kinds else pl.Null
        )
    if len(kinds) == 1 and kinds <= COLUMN_TYPES:
        return pl.Series(name, column)
    return pl.Series(
        name, [None if value is None else tsv.field(value) for value in column], pl.String
    )
