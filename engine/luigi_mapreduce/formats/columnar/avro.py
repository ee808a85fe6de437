"""Read Avro by fastavro, some blocks at a time."""

import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any
from uuid import UUID

import fastavro
import polars as pl

from luigi_mapreduce import dtypes
from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.columnar.reader import Column, Reader, Unheld, shared_evenly

HEADER = fastavro.read.HEADER_SCHEMA
GROUP_SIZE = MB // 4
# Python's objects take this many times the room of their unpacked bytes.
GROWTH = 16
PRIMITIVES: dict[str, pl.DataType] = {
    "null": pl.Null(),
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "bytes": pl.Binary(),
    "fixed": pl.Binary(),
    "string": pl.String(),
    "enum": pl.String(),
}
# These are decoded as the integers that they are, since Python's times have a smaller range.
COUNTED_TIMES: dict[tuple[str, str], pl.DataType] = {
    ("int", "date"): pl.Date(),
    ("long", "timestamp-millis"): pl.Datetime("ms", "UTC"),
    ("long", "timestamp-micros"): pl.Datetime("us", "UTC"),
    ("long", "timestamp-nanos"): pl.Datetime("ns", "UTC"),
    ("long", "local-timestamp-millis"): pl.Datetime("ms"),
    ("long", "local-timestamp-micros"): pl.Datetime("us"),
    ("long", "local-timestamp-nanos"): pl.Datetime("ns"),
}
TIMES_OF_DAY = (("int", "time-millis"), ("long", "time-micros"))
# Stands for a logical type that fastavro is to leave alone.
COUNTED, UUID_AS_TEXT = "counted", "luigi-mapreduce-uuid"


class _NoPolarsType(Exception):
    """Its argument names the Avro type."""


class AvroReader(Reader):
    """A local Avro file. A schema that is not a record gives the one column `value`."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        header: Any = fastavro.schemaless_reader(file, HEADER)
        self._file, start = file, file.tell()
        schema = _for_decoding(json.loads(header["meta"]["avro.schema"]))
        header["meta"]["avro.schema"] = json.dumps(schema).encode()
        fastavro.schemaless_writer(rewritten := io.BytesIO(), HEADER, header)
        self._header = rewritten.getvalue()
        self._read_schema(schema)
        self._spans: dict[int, range] = {}
        self._decoded: tuple[range, list[Any]] = range(0), []
        self._index(start, header["sync"])

    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        """All of a record is decoded at once, so the last records are kept for further columns."""
        if self._decoded[0] != range(first, first + height):
            self._decoded = range(0), []
            self._decoded = range(first, first + height), self._records(first, height)
        return {name: self._column(name, self._decoded[1]) for name in names}

    def _read_schema(self, schema: Any) -> None:
        named: dict[str, Any] = {}
        parsed: Any = fastavro.parse_schema(schema, named)
        self._is_record = isinstance(parsed, dict) and parsed["type"] == "record"
        fields = parsed["fields"] if self._is_record else [{"name": "value", "type": parsed}]
        self.schema = {}
        self._unheld: dict[str, tuple[str, bool]] = {}
        for field in fields:
            try:
                self.schema[field["name"]] = _polars_type(field["type"], named, ())
            except _NoPolarsType as error:
                self.schema[field["name"]] = pl.Binary()
                self._unheld[field["name"]] = str(error), _counts_time(field["type"], named, set())

    def _index(self, start: int, sync: bytes) -> None:
        """Gather the blocks into groups. Only the first is unpacked, to see how well it packs."""
        self.groups = []
        first = rows = 0
        growth = 0.0
        size = self._file.seek(0, os.SEEK_END)
        for count, end in _blocks(self._file, start, size, sync):
            if count and not growth:
                block: Any = next(fastavro.block_reader(self._part(range(start, end))), None)
                unpacked = len(block.bytes_.getvalue()) if block else 0
                growth = GROWTH * max(1, unpacked / (end - start))
            rows += count
            if rows and (end - start >= GROUP_SIZE or end == size):
                decoded_size = int(growth * (end - start))
                self.groups.append(shared_evenly(first, rows, decoded_size, self.schema))
                self._spans[first] = range(start, end)
                first, rows, start = first + rows, 0, end

    def _part(self, span: range) -> IO[bytes]:
        """Some blocks as a file of their own."""
        return io.BytesIO(self._header + os.pread(self._file.fileno(), len(span), span.start))

    def _records(self, first: int, height: int) -> list[Any]:
        groups = self.groups_of(first, height)
        span = range(self._spans[groups[0].first].start, self._spans[groups[-1].first].stop)
        skipped = first - groups[0].first
        return list(islice(fastavro.reader(self._part(span)), skipped, skipped + height))

    def _column(self, name: str, records: list[Any]) -> Column:
        values = [record[name] for record in records] if self._is_record else records
        if name in self._unheld:
            type_name, counts_time = self._unheld[name]
            if counts_time:  # Such a time would pass for a number.
                values = [None if value is None else ... for value in values]
            return Unheld(type_name, values)
        try:
            return pl.Series(name, values, self.schema[name])
        except (TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
            if "Decimal" not in str(self.schema[name]):
                raise
            return Unheld("a decimal of more than 38 digits", values)


def _blocks(file: IO[bytes], start: int, size: int, sync: bytes) -> Iterator[tuple[int, int]]:
    """Yield each block's count of records, and the place where it ends."""
    while start < size:
        head = io.BytesIO(os.pread(file.fileno(), 20, start))
        count, length = (int(fastavro.schemaless_reader(head, "long")) for _ in range(2))  # type: ignore[arg-type]
        start += head.tell() + length + len(sync)
        if min(count, length) < 0 or os.pread(file.fileno(), len(sync), start - len(sync)) != sync:
            raise ValueError("a block does not end where it should")
        yield count, start


def _for_decoding(schema: Any) -> Any:
    """Return a schema by which fastavro gives times as integers, and UUIDs as text."""
    if isinstance(schema, list):
        return list(map(_for_decoding, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: _for_decoding(value) for key, value in schema.items() if key != "default"}
    logical = schema.get("logicalType")
    if (str(schema.get("type")), logical) in COUNTED_TIMES:
        schema[COUNTED] = schema.pop("logicalType")
    elif logical == "uuid":
        schema["logicalType"] = UUID_AS_TEXT
    return schema


def _polars_type(schema: Any, named: Mapping[str, Any], enclosing: tuple[str, ...]) -> pl.DataType:
    if isinstance(schema, list):
        return _union_type([_polars_type(each, named, enclosing) for each in schema])
    if isinstance(schema, str):
        if schema in enclosing:
            raise _NoPolarsType("a record that holds itself")
        return (
            _polars_type(named[schema], named, enclosing) if schema in named else PRIMITIVES[schema]
        )
    kind, logical = schema["type"], schema.get("logicalType")
    if kind in ("record", "error"):
        enclosing = (*enclosing, schema["name"])
        return pl.Struct(
            {
                each["name"]: _polars_type(each["type"], named, enclosing)
                for each in schema["fields"]
            }
        )
    if kind == "array":
        return pl.List(_polars_type(schema["items"], named, enclosing))
    if kind == "map":
        return pl.Map(pl.String, _polars_type(schema["values"], named, enclosing))
    if COUNTED in schema:
        return COUNTED_TIMES[kind, schema[COUNTED]]
    if (kind, logical) in TIMES_OF_DAY:
        return pl.Time()
    if logical == UUID_AS_TEXT:
        return pl.String()
    if logical == "decimal" and kind in ("bytes", "fixed"):
        if schema.get("scale", 0) > dtypes.DECIMAL_DIGITS:
            raise _NoPolarsType("a decimal of more than 38 digits")
        return pl.Decimal(min(schema["precision"], dtypes.DECIMAL_DIGITS), schema.get("scale", 0))
    if logical == "duration":
        raise _NoPolarsType("a duration in months")
    return _polars_type(kind, named, enclosing)


def _union_type(members: list[pl.DataType]) -> pl.DataType:
    kinds = {each for each in members if each != pl.Null}
    if len(kinds) <= 1:
        return next(iter(kinds), pl.Null())
    common = dtypes.common_of(kinds)
    is_number = all(each.is_integer() for each in kinds) or all(each.is_float() for each in kinds)
    if common is None or not is_number:
        raise _NoPolarsType(f"a union of {' and '.join(sorted(map(str, kinds)))}")
    return common


def _counts_time(schema: Any, named: Mapping[str, Any], seen: set[str]) -> bool:
    """Return True if any part of a type is a time that is decoded as an integer."""
    if isinstance(schema, str):
        is_new = schema in named and schema not in seen
        seen.add(schema)
        return is_new and _counts_time(named[schema], named, seen)
    if isinstance(schema, dict):
        inner = [schema[key] for key in ("type", "fields", "items", "values") if key in schema]
        return COUNTED in schema or _counts_time(inner, named, seen)
    return any(_counts_time(each, named, seen) for each in schema)


def _uuid_text(data: bytes, *_schemas: Any) -> str:
    return str(UUID(bytes=data))


fastavro.read.LOGICAL_READERS[f"fixed-{UUID_AS_TEXT}"] = _uuid_text
