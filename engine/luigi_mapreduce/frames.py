"""Frames as bytes, and streams of frames in bounded memory."""

import base64
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, count, groupby
from typing import Any, cast

import polars as pl
from polars.io.plugins import register_io_source

from luigi_mapreduce import dtypes
from luigi_mapreduce.budget import Budget

# An Arrow stream is its schema, its rows and an end mark. A mark and a length begin the schema.
MARK_SIZE = 8
MARK = b"\xff"
WORD, VIEW, ROW_ROOM = 8, 16, 16  # bytes
TEXT_LIST = pl.List(pl.String)
WITHIN_WORD = {pl.Int32, pl.Int64, pl.UInt32, pl.Float32, pl.Float64, pl.Date, pl.Datetime}
NARROWED_FROM = 2000  # rows
NARROW_TYPES = {pl.Int8: 2**7, pl.Int16: 2**15, pl.Int32: 2**31}


def encode(frame: pl.DataFrame) -> bytes:
    """A frame as an Arrow stream."""
    if any(dtype.is_nested() for dtype in frame.dtypes):
        # A slice of lists still holds all of their items.
        frame = frame[pl.int_range(frame.height, eager=True)]
    # The oldest Arrow layout has no shared string buffers, so equal frames give equal bytes.
    return frame.rechunk().write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def encode_narrow(frame: pl.DataFrame) -> tuple[bytes, int]:
    """Return a frame as bytes with small Int64s in a narrower type, and the size that it would be.

    That is far quicker than compressing their zeros. A flag for each column precedes the stream.

    >>> data, size = encode_narrow(pl.select(n=pl.int_range(10_000)))
    >>> len(data) < size / 3, decode(data).schema
    (True, Schema([('n', Int64)]))
    """
    if frame.height < NARROWED_FROM:
        data = encode(frame)
        return data, len(data)
    narrow = pl.DataFrame(list(map(_narrowed, frame)))
    flags = bytes(old != new for old, new in zip(frame.dtypes, narrow.dtypes, strict=True))
    data = flags + encode(narrow) if any(flags) else encode(frame)
    saved = sum(WORD * len(each) - each.estimated_size() for each in compress(narrow, flags))
    return data, len(data) + int(saved)


def _narrowed(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Int64:
        return column
    low, high = cast(int, column.min() or 0), cast(int, column.max() or 0)
    for dtype, limit in NARROW_TYPES.items():
        if -limit <= low and high < limit:
            return column.cast(dtype, wrap_numerical=True)  # This spares a check of each value.
    return column


def decode(data: bytes) -> pl.DataFrame:
    """The reverse of `encode` or `encode_narrow`."""
    start = max(0, data.find(MARK))
    frame = pl.read_ipc_stream(data[start:])
    for index in compress(count(), data[:start]):
        frame.replace_column(index, frame.to_series(index).cast(pl.Int64))
    return frame


def decode_together(streams: Iterable[bytes]) -> Iterator[pl.DataFrame]:
    """Yield one frame for each run of streams with one schema, which is quicker for small ones."""
    for head, alike in groupby(streams, _head):
        rows = (memoryview(data)[len(head) : -MARK_SIZE] for data in alike)
        yield decode(b"".join([head, *rows, bytes(MARK_SIZE)]))


def _head(data: bytes) -> bytes:
    """Return all that comes before an encoded frame's rows."""
    schema = data.index(MARK) + MARK_SIZE
    return data[: schema + int.from_bytes(data[schema - 4 : schema], "little")]


def to_line(frame: pl.DataFrame) -> bytes:
    """A frame as one line of ASCII, which any line reader passes on unharmed."""
    return base64.b64encode(encode(frame)) + b"\n"


def from_line(line: bytes) -> pl.DataFrame:
    """The reverse of `to_line`."""
    return decode(base64.b64decode(line))


def of_columns(schema: Mapping[str, Any], *columns: Sequence[Any]) -> pl.DataFrame:
    """Return a frame of lists. For a small one this is quicker than giving Polars the schema."""
    return pl.DataFrame(
        [pl.Series(name, each, schema[name]) for name, each in zip(schema, columns, strict=True)]
    )


def size(frame: pl.DataFrame) -> int:
    """Return the bytes that a frame takes, with room for its rows to be sorted or grouped."""
    # Fetching a column is slow, and fills one that Polars holds as a single value.
    others = [at for at, dtype in enumerate(frame.dtypes) if type(dtype) not in WITHIN_WORD]
    row_size = WORD * (frame.width - len(others)) + ROW_ROOM
    return row_size * frame.height + sum(_column_size(frame.to_series(at)) for at in others)


def _column_size(column: pl.Series) -> int:
    """Polars' estimate leaves out the view of each text, and counts a repeated value once."""
    estimate, dtype = int(column.estimated_size()), column.dtype
    if dtype.is_numeric() or dtype.is_temporal():
        return max(estimate, WORD * len(column))
    texts = int(column.list.len().sum()) if dtype == TEXT_LIST else 0
    return estimate + VIEW * (len(column) + texts)


def slices(frame: pl.DataFrame, limit: int) -> Iterator[pl.DataFrame]:
    """Cut a frame into parts of about `limit` bytes. Only a single row can be over twice that."""
    for part in frame.iter_slices(max(1, frame.height * limit // max(1, size(frame)))):
        is_uneven = 1 < part.height < frame.height and size(part) > 2 * limit
        yield from slices(part, limit) if is_uneven else [part]


def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames, with each column in a type that changes none of its values.

    A column whose name starts with `_` may be missing from some. Any other would be a silent gap.
    """
    held = list(frames)
    with suppress(pl.exceptions.PolarsError):
        return pl.concat(held)  # Far quicker, where all have the same columns and types.
    required = [{name for name in frame.columns if not name.startswith("_")} for frame in held]
    if partial := set.union(*required) - set.intersection(*required):
        raise dtypes.TypeConflict(
            f"Only part of the input gives the column {min(partial)!r}. Select the same columns "
            "from every file in the mapper, with pl.lit(None) for one that is missing.",
            min(partial),
        )
    schemas = [frame.schema for frame in held]
    names = dict.fromkeys(name for schema in schemas for name in schema)
    common = {
        name: dtypes.unified(name, (schema[name] for schema in schemas if name in schema))
        for name in names
    }
    unified = [
        pl.DataFrame([dtypes.cast_exactly(column, common[column.name]) for column in frame])
        for frame in held
    ]
    return pl.concat(unified, how="diagonal")


def batched(frames: Iterable[pl.DataFrame], limit: int) -> Iterator[list[pl.DataFrame]]:
    """Gather frames into lists of at least `limit` bytes, but for the last."""
    held: list[pl.DataFrame] = []
    total = 0
    for frame in frames:
        held.append(frame)
        total += size(frame)
        del frame
        if total >= limit:
            yield held
            held, total = [], 0
    if held:
        yield held


def take(
    frames: Iterable[pl.DataFrame], limit: int
) -> tuple[list[pl.DataFrame], Iterator[pl.DataFrame] | None]:
    """Return the first frames, until they pass `limit` bytes, and the rest. None means all fit."""
    rest = iter(frames)
    held = []
    total = 0
    for frame in rest:
        held.append(frame)
        total += size(frame)
        if total > limit:
            return held, rest
    return held, None


def kept(frames: Iterable[pl.DataFrame], budget: Budget) -> Iterable[pl.DataFrame]:
    """Return frames that can be read any number of times: in memory if they fit, else spilled."""
    held, rest = take(frames, budget.sort)
    return held if rest is None else Spill(chain(drain(held), rest), budget.spill_folder)


def drain(held: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield a list's frames, and take each out of it, so that its memory can be freed."""
    held.reverse()
    while held:
        yield held.pop()


def batches(frames: Iterable[pl.DataFrame], limit: int) -> Iterator[pl.DataFrame]:
    """Join frames into ones of at least `limit` bytes, but for the last."""
    return map(joined, batched(frames, limit))


def lazy(frames: Callable[[], Iterable[pl.DataFrame]]) -> pl.LazyFrame:
    """Return a LazyFrame that calls `frames()` for each scan. That must yield at least one."""

    def scan(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        for frame in frames():
            if limit is not None:
                if limit == 0:
                    return
                frame = frame.head(limit)
                limit -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else frame.select(columns)

    return register_io_source(scan, schema=next(iter(frames())).schema)


class Spill:
    """Frames parked in a nameless file, which goes with this object or its process."""

    def __init__(self, frames: Iterable[pl.DataFrame], folder: str | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: list[tuple[int, int]] = []
        self._columns = pl.DataFrame()
        self.rows = 0
        for frame in frames:
            self._places.append((self._file.tell(), self._file.write(encode(frame))))
            self._columns = (
                joined([self._columns, frame.clear()]) if self._columns.width else frame.clear()
            )
            self.rows += frame.height
        self._file.flush()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self._read, self._places)

    def lazy(self, only: Iterable[bool] | None = None) -> pl.LazyFrame:
        """Return the frames, or `only` some, each with the columns that any has."""
        places = list(self._places if only is None else compress(self._places, only))

        def with_all_columns() -> Iterator[pl.DataFrame]:
            yield self._columns
            yield from (joined([self._columns, self._read(place)]) for place in places)

        return lazy(with_all_columns)

    def _read(self, place: tuple[int, int]) -> pl.DataFrame:
        offset, length = place
        return decode(os.pread(self._file.fileno(), length, offset))

    def __del__(self) -> None:
        self._file.close()
