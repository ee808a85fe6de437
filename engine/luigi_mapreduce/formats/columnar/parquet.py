"""Read Parquet: by Polars, or by pyarrow if the file has a type that Polars does not know."""

import base64
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import IO, Any

import polars as pl

from luigi_mapreduce import dtypes
from luigi_mapreduce.formats.columnar import arrow_schema
from luigi_mapreduce.formats.columnar.parquet_footer import MAGIC, Footer, StoredColumn
from luigi_mapreduce.formats.columnar.reader import Column, ColumnChunk, Reader, Unheld
from luigi_mapreduce.storage.downloads import RemoteFile

# Polars gives these as bytes. They are text.
TEXT_TYPES = {"ENUM", "JSON", "UUID"}
OPAQUE_TYPES = {"INTERVAL", "VARIANT"}
UUID_PARTS = r"(.{8})(.{4})(.{4})(.{4})(.{12})"
# Spark's times are whole microseconds, so its INT96 columns need no second reading.
WRITTEN_BY_SPARK = b"org.apache.spark.version"


def open_parquet(file: IO[bytes], local: IO[bytes]) -> Reader:
    """Open a file. If it is remote, `local` is empty, and gets only the ranges that are read."""
    footer = Footer(file)
    arrow = footer.metadata.get(b"ARROW:schema")
    is_plain = not arrow or arrow_schema.is_plain_message(base64.b64decode(arrow))
    if is_plain and all(map(_suits_polars, footer.columns)):
        return _ByPolars(file, local, footer)
    return _ByPyarrow(file, local, footer)


class _Parquet(Reader):
    def __init__(self, file: IO[bytes], local: IO[bytes], footer: Footer) -> None:
        self.groups, self.all_null = footer.groups, footer.all_null
        self.field_ids = {
            each.field_id: each.name for each in footer.columns if each.field_id is not None
        }
        self._special = {each.name: each.special_types for each in footer.columns}
        self._may_have_nanoseconds = WRITTEN_BY_SPARK not in footer.metadata
        self._file, self._local = file, local
        self._fetched: set[ColumnChunk] = set()
        if local is not file:
            local.write(MAGIC)
            os.pwrite(local.fileno(), footer.data, file.seek(0, os.SEEK_END) - len(footer.data))
        local.seek(0)

    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        """INT96 times are read as microseconds, since nanoseconds end in the year 2262."""
        if isinstance(self._file, RemoteFile):
            self._fetch(self._file, first, height, names)
        columns = self._decode(first, height, names, "us")
        int96 = [name for name in names if "INT96" in self._special[name]]
        if int96 and self._may_have_nanoseconds:
            for name, precise in self._decode(first, height, int96, "ns").items():
                columns[name] = _unless_rounded(columns[name], precise)
        return columns

    @abstractmethod
    def _decode(
        self, first: int, height: int, names: Sequence[str], int96_unit: str
    ) -> dict[str, Column]: ...

    def _fetch(self, file: RemoteFile, first: int, height: int, names: Sequence[str]) -> None:
        chunks = (each for group in self.groups_of(first, height) for each in group.column_chunks)
        wanted = [each for each in chunks if each.column in names and each not in self._fetched]
        for start, data in file.read_ranges([(each.start, each.size) for each in wanted]):
            os.pwrite(self._local.fileno(), data, start)
        self._fetched.update(wanted)


class _ByPolars(_Parquet):
    def __init__(self, file: IO[bytes], local: IO[bytes], footer: Footer) -> None:
        super().__init__(file, local, footer)
        rows = pl.scan_parquet(local, hive_partitioning=False)
        self._scans = {"us": rows, "ns": rows}
        self.schema = dict(rows.collect_schema())
        if int96 := [name for name, special in self._special.items() if "INT96" in special]:
            self.schema |= {name: _in_microseconds(self.schema[name]) for name in int96}
            self._scans["us"] = pl.scan_parquet(local, hive_partitioning=False, schema=self.schema)
        self._texts = {
            name
            for name, special in self._special.items()
            if special & TEXT_TYPES and self.schema[name] == pl.Binary
        }
        self.schema |= dict.fromkeys(self._texts, pl.String())

    def _decode(
        self, first: int, height: int, names: Sequence[str], int96_unit: str
    ) -> dict[str, Column]:
        rows = self._scans[int96_unit].slice(first, height)
        columns = rows.select(pl.selectors.by_name(names)).collect().to_dict()
        for name in self._texts.intersection(names):
            if "UUID" in self._special[name]:
                digits = columns[name].bin.encode("hex")
                columns[name] = digits.str.replace(UUID_PARTS, "${1}-${2}-${3}-${4}-${5}")
            columns[name] = columns[name].cast(pl.String)
        return dict(columns)


class _ByPyarrow(_Parquet):
    def __init__(self, file: IO[bytes], local: IO[bytes], footer: Footer) -> None:
        from luigi_mapreduce.formats.columnar import from_pyarrow

        super().__init__(file, local, footer)
        opened = self._open("us")
        self.schema = from_pyarrow.polars_schema(opened.schema_arrow)
        # Our groups leave out the empty ones, which pyarrow counts.
        with_rows = (
            at for at in range(opened.num_row_groups) if opened.metadata.row_group(at).num_rows
        )
        self._numbers = {group.first: at for group, at in zip(self.groups, with_rows, strict=True)}

    def _open(self, int96_unit: str) -> Any:
        from pyarrow.parquet import ParquetFile

        return ParquetFile(
            self._local, coerce_int96_timestamp_unit=int96_unit, arrow_extensions_enabled=True
        )

    def _decode(
        self, first: int, height: int, names: Sequence[str], int96_unit: str
    ) -> dict[str, Column]:
        from luigi_mapreduce.formats.columnar import from_pyarrow

        groups = self.groups_of(first, height)
        numbers = [self._numbers[group.first] for group in groups]
        batches = self._open(int96_unit).iter_batches(
            row_groups=numbers, columns=names, use_threads=False
        )
        table = from_pyarrow.sliced(batches, first - groups[0].first, height)
        columns: dict[str, Column] = {}
        for name in names:
            if opaque := self._special[name] & OPAQUE_TYPES:
                columns[name] = from_pyarrow.opaque(min(opaque), table[name])
            else:
                columns[name] = from_pyarrow.column(table[name])
        return columns


def _suits_polars(column: StoredColumn) -> bool:
    return column.special_types <= {"INT96", "ENUM", *(() if column.is_nested else TEXT_TYPES)}


def _in_microseconds(dtype: Any) -> pl.DataType:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _in_microseconds(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Map):
        return pl.Map(_in_microseconds(dtype.key), _in_microseconds(dtype.value))
    if isinstance(dtype, pl.Array):
        return pl.Array(_in_microseconds(dtype.inner), dtype.size)
    if isinstance(dtype, pl.List):
        return pl.List(_in_microseconds(dtype.inner))
    return pl.Datetime("us", dtype.time_zone) if dtype == pl.Datetime else dtype


def _unless_rounded(column: Column, precise: Column) -> Column:
    """Return INT96 times in microseconds, unless the same in nanoseconds have more digits."""
    if isinstance(column, Unheld) or isinstance(precise, Unheld):
        return column
    for micro, nano in zip(dtypes.leaves(column), dtypes.leaves(precise), strict=True):
        if micro.dtype != nano.dtype:
            is_in_range = micro.to_physical().abs() < 2**63 // 1000
            if (is_in_range & (nano.to_physical() % 1000 != 0)).any():
                values = [None if null else ... for null in column.is_null()]
                return Unheld("INT96 with nanoseconds", values)
    return column
