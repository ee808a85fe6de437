"""A frame of result rows, as text and as typed values.

A frame job's rows are its columns, but for those whose name starts with `_`. A record job's are Python tuples,
packed in ROW beside their TEXT. A Streaming job has only TEXT.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import polars as pl

from luigi_mapreduce.formats import tsv, values

TEXT, ROW = "_text", "_row"


def visible(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(frame[name] for name in frame.columns if not name.startswith("_"))


def text_of(frame: pl.DataFrame) -> bytes:
    """The rows as they stand in result.tsv."""
    if TEXT in frame.columns:
        return (frame[TEXT] + "\n").str.join("").item().encode()  # type: ignore[no-any-return]
    return tsv.frame_bytes(visible(frame))


def typed_rows(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    if ROW in frame.columns:
        return map(values.unpack, frame[ROW])
    if TEXT in frame.columns:
        return (tuple(line.split("\t")) for line in frame[TEXT])
    return visible(frame).iter_rows()


def typed_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """A column for each field of result.tsv. Where a field's type varies from row to row, it is text."""
    if TEXT not in frame.columns:
        return visible(frame)
    columns = list(zip_longest(*(tuple(tsv.flatten(row)) for row in typed_rows(frame)))) or [(), ()]
    return pl.DataFrame(_column(name, column) for name, column in zip(field_names(len(columns)), columns, strict=True))


def field_names(count: int) -> list[str]:
    return ["key", "value"][:count] if count <= 2 else [f"field_{number + 1}" for number in range(count)]


def _column(name: str, column: Sequence[Any]) -> pl.Series:
    kinds = {type(value) for value in column if value is not None}
    if kinds <= {int, float} and all(abs(value) < 2**53 or kinds == {float} for value in column if value):
        return pl.Series(name, column, pl.Float64 if float in kinds else pl.Int64 if kinds else pl.Null)
    if len(kinds) == 1 and not kinds & {dict, int}:
        return pl.Series(name, column)
    return pl.Series(name, [None if value is None else tsv.field(value) for value in column], pl.String)
