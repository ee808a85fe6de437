"""Read ORC by pyarrow, a stripe at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import pyarrow as pa
from pyarrow import orc

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.columnar import from_pyarrow
from luigi_mapreduce.formats.columnar.reader import Column, Reader, Unheld, shared_evenly

# The fields of FileTail, Footer and StripeInformation, in orc_proto.proto of apache/orc-format.
FOOTER, STRIPES, DATA_LENGTH, ROWS = 2, 3, 3, 5
# A stripe does not say how large it is once decoded.
USUAL_COMPRESSION, WORD = 4, 8
ACID_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class OrcReader(Reader):
    """An ORC file, local or remote. Only the columns that are asked for are fetched."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = orc.ORCFile(file)
        self.schema = from_pyarrow.polars_schema(self._file.schema)
        if list(self.schema) == ACID_COLUMNS:
            raise RunError(
                f"{name} is part of a transactional Hive table, whose files also hold rows that "
                "were changed or deleted. Export its rows to Parquet or plain ORC, and read those."
            )
        self.groups, self._numbers = [], {}
        first = 0
        footer = dict(_fields(self._file.reader.serialized_file_tail()))[FOOTER]
        stripes = [dict(_fields(value)) for number, value in _fields(footer) if number == STRIPES]
        for number, stripe in enumerate(stripes):
            if rows := stripe.get(ROWS, 0):
                size = USUAL_COMPRESSION * stripe[DATA_LENGTH] + WORD * rows * len(self.schema)
                self.groups.append(shared_evenly(first, rows, size, self.schema))
                self._numbers[first] = number
            first += rows

    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        """Each column is read by itself, so that one which fails leaves the others."""
        return {name: self._read(first, height, name) for name in names}

    def _read(self, first: int, height: int, name: str) -> Column:
        groups = self.groups_of(first, height)
        stripes = (self._file.read_stripe(self._numbers[each.first], [name]) for each in groups)
        try:
            table = from_pyarrow.sliced(stripes, first - groups[0].first, height)
        except pa.ArrowInvalid as error:
            if "out of range for nanosecond" not in str(error):
                raise
            return Unheld("an ORC timestamp outside the years 1677 to 2262", [...] * height)
        return from_pyarrow.column(table[name])


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the numbered fields of a protocol buffer, which here are all integers or bytes.

    >>> list(_fields(bytes([0x08, 0x96, 0x01, 0x12, 0x01, 0x61])))
    [(1, 150), (2, b'a')]
    """
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = _varint(message, at)
        if key & 7 == 2:
            yield key >> 3, message[at : at + value]
            at += value
        else:
            yield key >> 3, value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] >= 128:
        value |= (data[at] - 128) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
