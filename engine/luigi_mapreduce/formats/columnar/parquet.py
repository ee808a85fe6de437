"""Where a Parquet file keeps its row groups and columns. Polars decodes them, but does not tell where they are.

The footer is in Thrift's compact protocol. Its fields go by the numbers in parquet.thrift, of apache/parquet-format.
"""

import os
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

MAGIC = b"PAR1"
TAIL = 4 + len(MAGIC)  # The footer's length, then the magic.
# A decoded string is a view, beside its bytes. A number or a boolean takes no more than a word.
VIEW, WORD = 16, 8
STRING_TYPES = (6, 7)

ROW_GROUPS = 4
CHUNKS, ROWS = 1, 3
CHUNK_FACTS = 3
TYPE, PATH, VALUES, UNPACKED_SIZE, STORED_SIZE, DATA_PAGE, DICTIONARY_PAGE = 1, 3, 5, 6, 7, 9, 11

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _MAP, STRUCT = range(1, 13)


class ColumnChunk(NamedTuple):
    """One column's bytes in a row group. A nested column has one for each leaf."""

    column: str
    start: int
    size: int
    decoded_size: int


class RowGroup(NamedTuple):
    """Rows that are stored together, from row `first` of the file."""

    first: int
    rows: int
    column_chunks: list[ColumnChunk]


def read_footer(file: IO[bytes]) -> bytes:
    """The end of the file, from where its footer starts. Raises ValueError if it has none."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - TAIL))
    tail = file.read(TAIL)
    length = int.from_bytes(tail[:4], "little") + TAIL
    if not tail.endswith(MAGIC) or length > size:
        raise ValueError("it has no footer")
    file.seek(size - length)
    return file.read(length)


def row_groups(footer: bytes) -> Iterator[RowGroup]:
    """The row groups that have rows. Raises ValueError if the footer is damaged."""
    first = 0
    try:
        for group in _Thrift(footer).struct()[ROW_GROUPS]:
            if group[ROWS]:
                yield RowGroup(
                    first, group[ROWS], [_chunk(each[CHUNK_FACTS]) for each in group[CHUNKS]]
                )
            first += group[ROWS]
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("its footer makes no sense") from None


def _chunk(facts: dict[int, Any]) -> ColumnChunk:
    # Some writers give 0 for a dictionary that is not there.
    start = min(filter(None, (facts[DATA_PAGE], facts.get(DICTIONARY_PAGE))), default=0)
    decoded = (
        facts[UNPACKED_SIZE] + VIEW * facts[VALUES]
        if facts[TYPE] in STRING_TYPES
        else WORD * facts[VALUES]
    )
    return ColumnChunk(facts[PATH][0].decode(), start, facts[STORED_SIZE], decoded)


class _Thrift:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while header := self._byte():
            step, kind = divmod(header, 16)
            number = number + step if step else self._value(I16)
            fields[number] = kind == TRUE if kind in (TRUE, FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (I16, I32, I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == STRUCT:
            return self.struct()
        if kind in (LIST, SET):
            count, item = divmod(self._byte(), 16)
            return [self._value(item) for _ in range(self._varint() if count == 15 else count)]
        if kind in (TRUE, FALSE, BYTE):
            return self._byte()
        size = self._varint() if kind == BINARY else {DOUBLE: 8}[kind]
        self._at += size
        if self._at > len(self._data):
            raise IndexError
        return self._data[self._at - size : self._at]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) >= 128:
            value, shift = value | (byte - 128) << shift, shift + 7
        return value | byte << shift

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]
