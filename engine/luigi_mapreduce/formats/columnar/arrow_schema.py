"""Detect whether Polars reads every type in an Arrow schema as it was meant.

Polars panics on opening a file with some types, even in a column that is never read, and importing
pyarrow to look would slow every task. A schema is a FlatBuffer, whose fields go by their places in
Schema.fbs, Message.fbs and File.fbs, of apache/arrow.
"""

import os
import struct
from functools import cache
from typing import IO

import polars as pl

MESSAGE_HEADER, FOOTER_SCHEMA, SCHEMA_FIELDS = 2, 1, 1
TYPE_ID, TYPE, CHILDREN, METADATA = 2, 3, 5, 6
DECIMAL, DATE, TIMESTAMP = 7, 8, 10
# All but intervals, unions, run-end encoding and list views.
PLAIN_TYPES = {*range(1, 11), 12, 13, *range(15, 22), 23, 24}
CONTINUATION = b"\xff" * 4
FILE_TAIL = 4 + len("ARROW1")  # The footer's length, then the magic.


def is_plain_message(message: bytes) -> bool:
    """Judge the schema with which a stream starts, or that a Parquet file keeps in its footer."""
    return _is_plain_schema(message.removeprefix(CONTINUATION)[4:], MESSAGE_HEADER)


def is_plain_stream(file: IO[bytes]) -> bool:
    """Judge an Arrow stream."""
    file.seek(0)
    head = file.read(8)
    return is_plain_message(head + file.read(int.from_bytes(head[4:], "little")))


def is_plain_file(file: IO[bytes]) -> bool:
    """Judge an Arrow file."""
    end = file.seek(max(0, file.seek(0, os.SEEK_END) - FILE_TAIL))
    tail = file.read(FILE_TAIL)
    length = int.from_bytes(tail[:4], "little")
    if not tail.endswith(b"ARROW1") or length > end:
        raise ValueError("it has no footer")
    file.seek(end - length)
    return _is_plain_schema(file.read(length), FOOTER_SCHEMA)


@cache
def is_known_zone(zone: str) -> bool:
    """Return True if Polars has a time zone.

    >>> is_known_zone("Asia/Kolkata"), is_known_zone("+05:30")
    (True, False)
    """
    try:
        pl.Series(dtype=pl.Datetime("us")).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _is_plain_schema(data: bytes, place: int) -> bool:
    try:
        return all(map(_is_plain, _Table(data, 0).table(place).tables(SCHEMA_FIELDS)))
    except (struct.error, RecursionError):
        raise ValueError("its schema makes no sense") from None


def _is_plain(field: "_Table") -> bool:
    kind = field.number(TYPE_ID, "B", 0)
    if kind not in PLAIN_TYPES:
        return False
    if any(each.text(0) == "ARROW:extension:name" for each in field.tables(METADATA)):
        return False
    if kind == DECIMAL:
        facts = field.table(TYPE)
        precision, scale = facts.number(0, "i", 0), facts.number(1, "i", 0)
        return facts.number(2, "i", 128) <= 128 and 0 <= scale <= precision
    if kind == DATE:  # Polars takes a date in milliseconds for a time.
        return field.table(TYPE).number(0, "h", 1) == 0
    if kind == TIMESTAMP:
        return is_known_zone(field.table(TYPE).text(1) or "UTC")
    return all(map(_is_plain, field.tables(CHILDREN)))


class _Table:
    """The FlatBuffer table to which the offset at `pointer` leads."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._at = self._follow(pointer)
        self._places = self._at - self._read("i", self._at)

    def number(self, place: int, code: str, default: int) -> int:
        at = self._find(place)
        return self._read(code, at) if at else default

    def table(self, place: int) -> "_Table":
        return _Table(self._data, self._find(place))

    def text(self, place: int) -> str:
        items = self._vector(place, 1)
        return self._data[items.start : items.stop].decode()

    def tables(self, place: int) -> list["_Table"]:
        return [_Table(self._data, pointer) for pointer in self._vector(place, 4)]

    def _vector(self, place: int, width: int) -> range:
        if not (pointer := self._find(place)):
            return range(0)
        at = self._follow(pointer)
        return range(at + 4, at + 4 + width * self._read("I", at), width)

    def _find(self, place: int) -> int:
        """Where a field is, or 0 if it is left out."""
        entry = 4 + 2 * place
        is_listed = entry < self._read("H", self._places)
        offset = self._read("H", self._places + entry) if is_listed else 0
        return self._at + offset if offset else 0

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._data, at)[0])
