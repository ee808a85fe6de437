"""What a Parquet file's footer says of its columns and row groups. Polars does not tell.

The footer is in Thrift's compact protocol. Its fields go by the numbers in parquet.thrift, of
apache/parquet-format.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, NamedTuple

from luigi_mapreduce.formats.columnar.reader import ColumnChunk, RowGroup

MAGIC = b"PAR1"
TAIL = 4 + len(MAGIC)  # The footer's length, then the magic.
# A decoded string is a view, beside its bytes. A number or a boolean takes no more than a word.
VIEW, WORD = 16, 8

# The fields of FileMetaData, SchemaElement, RowGroup, ColumnChunk, ColumnMetaData and Statistics.
SCHEMA, ROW_GROUPS, KEY_VALUES = 2, 4, 5
TYPE, LENGTH, NAME, CHILDREN, CONVERTED, PRECISION, FIELD_ID, LOGICAL = 1, 2, 4, 5, 6, 8, 9, 10
CHUNKS, ROWS = 1, 3
CHUNK_FACTS = 3
PATH, VALUES, UNPACKED_SIZE, STORED_SIZE, DATA_PAGE, DICTIONARY_PAGE = 3, 5, 6, 7, 9, 11
STATISTICS, NULL_COUNT = 12, 3

INT96, STRING_TYPES = 3, (6, 7)
# The annotations that Polars does not read by itself. It knows none after the 15th logical type.
CONVERTED_TYPES = {4: "ENUM", 19: "JSON", 21: "INTERVAL"}
LOGICAL_TYPES = {4: "ENUM", 12: "JSON", 14: "UUID", 16: "VARIANT"}
LAST_KNOWN_LOGICAL_TYPE = 15

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _MAP, STRUCT = range(1, 13)


class StoredColumn(NamedTuple):
    """A column at the top of a file's schema."""

    name: str
    field_id: int | None
    is_nested: bool
    special_types: set[str]
    """Those of its types, at any depth, that need more than Polars does by default."""


class Footer:
    """A file's footer. Raises ValueError if the file has none, or a damaged one."""

    def __init__(self, file: IO[bytes]) -> None:
        self.data = _read(file)
        try:
            facts = _struct(iter(self.data))
            self.columns = list(_columns(facts[SCHEMA]))
            self.groups = list(_row_groups(facts[ROW_GROUPS]))
            self.metadata = {each[1]: each.get(2, b"") for each in facts.get(KEY_VALUES, ())}
            flat = {column.name for column in self.columns if not column.is_nested}
            self.all_null = flat - set(_columns_with_values(facts[ROW_GROUPS]))
        except (LookupError, TypeError, AttributeError, RecursionError, StopIteration):
            raise ValueError("its footer makes no sense") from None


def _read(file: IO[bytes]) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - TAIL))
    tail = file.read(TAIL)
    length = int.from_bytes(tail[:4], "little") + TAIL
    if not tail.endswith(MAGIC) or length > size:
        raise ValueError("it has no footer")
    file.seek(size - length)
    return file.read(length)


def _columns(elements: list[dict[int, Any]]) -> Iterator[StoredColumn]:
    """The schema is a tree, listed depth first from its root."""
    at = 1
    while at < len(elements):
        top, special, left = elements[at], set(), 1
        while left:
            special.add(_special_type(elements[at]))
            left += elements[at].get(CHILDREN, 0) - 1
            at += 1
        yield StoredColumn(top[NAME].decode(), top.get(FIELD_ID), TYPE not in top, special - {""})


def _special_type(element: dict[int, Any]) -> str:
    logical = min(element.get(LOGICAL, ()), default=0)
    if element.get(TYPE) == INT96:
        return "INT96"
    if element.get(PRECISION, 0) > 38 or (element.get(PRECISION) and element.get(LENGTH, 0) > 16):
        return "wide DECIMAL"
    name = LOGICAL_TYPES.get(logical) or CONVERTED_TYPES.get(element.get(CONVERTED, -1), "")
    return name or ("newer than Polars" if logical > LAST_KNOWN_LOGICAL_TYPE else "")


def _row_groups(groups: list[dict[int, Any]]) -> Iterator[RowGroup]:
    """The row groups that have rows."""
    first = 0
    for group in groups:
        if group[ROWS]:
            chunks = [_chunk(each[CHUNK_FACTS]) for each in group[CHUNKS]]
            yield RowGroup(first, group[ROWS], chunks)
        first += group[ROWS]


def _chunk(facts: dict[int, Any]) -> ColumnChunk:
    # Some writers give 0 for a dictionary that is not there.
    start = min(filter(None, (facts[DATA_PAGE], facts.get(DICTIONARY_PAGE))), default=0)
    if facts[TYPE] in STRING_TYPES:
        decoded = facts[UNPACKED_SIZE] + VIEW * facts[VALUES]
    else:
        decoded = WORD * facts[VALUES]
    return ColumnChunk(facts[PATH][0].decode(), start, facts[STORED_SIZE], decoded)


def _columns_with_values(groups: list[dict[int, Any]]) -> Iterator[str]:
    """Those that the statistics do not show to be all null."""
    for group in groups:
        for facts in (each[CHUNK_FACTS] for each in group[CHUNKS]):
            if facts.get(STATISTICS, {}).get(NULL_COUNT, 0) != facts[VALUES]:
                yield facts[PATH][0].decode()


def _struct(data: Iterator[int]) -> dict[int, Any]:
    """Read a struct from a stream of bytes. Integers, being most of it, are read in line."""
    fields: dict[int, Any] = {}
    number = 0
    for header in data:
        if not header:
            return fields
        kind = header & 15
        number = number + (header >> 4) if header > 15 else _value(data, I16)
        if I16 <= kind <= I64:
            zigzag = _varint(data)
            fields[number] = (zigzag >> 1) ^ -(zigzag & 1)
        else:
            fields[number] = kind == TRUE if kind in (TRUE, FALSE) else _value(data, kind)
    raise IndexError


def _value(data: Iterator[int], kind: int) -> Any:
    if kind == STRUCT:
        return _struct(data)
    if I16 <= kind <= I64:
        zigzag = _varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind in (LIST, SET):
        count, item = divmod(next(data), 16)
        return [_value(data, item) for _ in range(_varint(data) if count == 15 else count)]
    if kind in (TRUE, FALSE, BYTE):
        return next(data)
    size = _varint(data) if kind == BINARY else {DOUBLE: 8}[kind]
    # A value that is cut short leaves its struct with no end.
    return bytes(islice(data, min(size, sys.maxsize)))


def _varint(data: Iterator[int]) -> int:
    value = shift = 0
    for byte in data:
        if byte < 128:
            return value | byte << shift
        value |= (byte - 128) << shift
        shift += 7
    raise IndexError
