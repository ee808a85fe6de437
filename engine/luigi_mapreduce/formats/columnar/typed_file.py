"""Files with types of their own: Parquet, Arrow and Avro. A column is read only when a query asks for it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property, partial
from typing import IO, Any

import polars as pl
from polars.io.plugins import register_io_source

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.reads import unrecorded
from luigi_mapreduce.errors import InputChanged, Place, RunError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Schema
from luigi_mapreduce.formats.columnar import parquet
from luigi_mapreduce.formats.columnar.parquet import ColumnChunk, RowGroup
from luigi_mapreduce.formats.text.containers import ARROW, AVRO, PARQUET
from luigi_mapreduce.storage.listing import FolderColumn
from luigi_mapreduce.storage.remote import RemoteFile
from luigi_mapreduce.storage.stamps import stamp_of

# Polars reads an Arrow stream or an Avro file only whole.
LARGEST_READ_WHOLE = 128 * MB
SAMPLED_ROWS = 1000
# Text is held as bytes, as cells and as typed columns. A typed file needs only the last, so its blocks are larger.
TYPED_BLOCKS = 4
FOLDER_TYPES: dict[str, tuple[Callable[[str], Any], Any]] = {
    "int": (int, pl.Int64),
    "date": (date.fromisoformat, pl.Date),
    "text": (str, pl.String),
}

Read = Callable[[Sequence[str]], pl.DataFrame]


class TypedBlock(Block):
    """A run of a typed file's rows, from row `first_row` of its chunk. Each column is decoded once, on first use."""

    def __init__(
        self,
        read: Read,
        schema: pl.Schema,
        height: int,
        layout: Schema | None,
        file: str,
        start: Place,
        size: int,
    ) -> None:
        super().__init__([], layout, file, start.chunk)
        self.height, self.start, self.size = height, start, size
        self._columns = _Columns(read, schema)
        self.frame = self.scan().with_row_index(LINE_INDEX)

    @property
    def used(self) -> Collection[str]:
        """The columns that have been asked for. It outlives the block, and keeps no data alive."""
        return self._columns.used

    def scan(self, lines: pl.Series | None = None) -> pl.LazyFrame:
        """All the rows, or those with these indexes."""
        columns = self._columns  # Not `self`, which would then wait for the garbage collector.
        return _scan(columns.schema, lambda names: _pick(columns.read(names), lines))

    def place(self, line: int) -> Place:
        """Where the row with this index is in the split."""
        return Place(self.start.chunk, self.start.line + line)

    def text(self, line: int, count: int = 1) -> str:
        """A row for a message, with only the columns that have been read."""
        names = [name for name in self._columns.schema if name in self.used]
        return ", ".join(
            f"{name}={column[line]!s}"
            for name, column in self._columns.read(names).to_dict().items()
        )


class _Columns:
    def __init__(self, read: Read, schema: pl.Schema) -> None:
        self.schema = schema
        self.used: set[str] = set()
        self._read = read
        self._held: dict[str, pl.Series] = {}

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        if missing := [name for name in names if name not in self._held]:
            self._held |= self._read(missing).to_dict()
            self.used.update(missing)
        return pl.DataFrame({name: self._held[name] for name in names})


class TypedFile:
    """An open typed file, with the `key=value` folders above it as its last columns."""

    def __init__(
        self, file: IO[bytes], name: str, container: str, folders: Sequence[FolderColumn]
    ) -> None:
        self.name, self.container = name, container
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._is_remote = isinstance(file, RemoteFile)
        # Polars reads a real file, so an object gets a sparse one, in which only the ranges in use are filled in.
        self._local: IO[bytes] = tempfile.TemporaryFile(buffering=0) if self._is_remote else file  # noqa: SIM115
        self._stamp = None if self._is_remote else stamp_of(os.fstat(file.fileno()))
        self._fetched: set[ColumnChunk] = set()
        with self._reading():
            self._rows = self._open_parquet() if container == PARQUET else self._open_other()
            own = self._rows.collect_schema()
        self._constants = {each.name: _constant(each) for each in folders if each.name not in own}
        self.schema = pl.Schema(own | {name: each.dtype for name, each in self._constants.items()})

    def close(self) -> None:
        """Give up the local copy, if there is one."""
        if self._is_remote:
            self._local.close()

    @cached_property
    def groups(self) -> list[RowGroup]:
        """The runs of rows between which the file may be cut."""
        with self._reading():
            return list(
                parquet.row_groups(self._footer)
                if self.container == PARQUET
                else self._even_groups()
            )

    def scan(self) -> pl.LazyFrame:
        """The whole file."""
        height = sum(group.rows for group in self.groups)
        return _scan(
            self.schema,
            partial(self._read, 0, height),
            lambda names, rows: self._read(0, rows, names),
        )

    def blocks(
        self, rows: range, limit: int, layout: Schema | None, file: str, chunk: int
    ) -> Iterator[TypedBlock]:
        """Some rows, in blocks of about `limit` decoded bytes. The first block shows which columns count."""
        used: Collection[str] = ()
        first = rows.start
        while first < rows.stop:
            height, size = self._fitting(
                first, rows.stop, limit, set(used) - self._constants.keys()
            )
            start = Place(chunk, first - rows.start)
            made = [
                TypedBlock(
                    partial(self._read, first, height),
                    self.schema,
                    height,
                    layout,
                    file,
                    start,
                    size,
                )
            ]
            used, first = made[0].used, first + height
            yield made.pop()  # So that a block's columns are gone before the next are read.

    def _fitting(
        self, first: int, stop: int, limit: int, names: Collection[str]
    ) -> tuple[int, int]:
        """How many rows from `first` fit the limit, as whole groups if any does; and the size of all their columns."""
        height = held = size = 0
        for group in self._groups_of(first, stop - first):
            needed = sum(
                column_chunk.decoded_size
                for column_chunk in group.column_chunks
                if not names or column_chunk.column in names
            )
            rows = min(stop, group.first + group.rows) - max(first, group.first)
            if height and held + needed > limit:
                break
            rows = min(rows, -(-group.rows // (needed // limit + 1)))
            height, held = height + rows, held + needed
            size += size_as_text(group) * rows // group.rows
        return height, size

    def _groups_of(self, first: int, height: int) -> list[RowGroup]:
        return [group for group in self.groups if first - group.rows < group.first < first + height]

    def _read(self, first: int, height: int, names: Sequence[str]) -> pl.DataFrame:
        stored = [name for name in names if name not in self._constants]
        height = min(height, sum(group.rows for group in self.groups) - first)
        with self._reading():
            if self._is_remote and self.container == PARQUET:
                self._fetch(
                    [
                        column_chunk
                        for group in self._groups_of(first, height)
                        for column_chunk in group.column_chunks
                    ],
                    stored,
                )
            columns = (
                self._rows.slice(first, height)
                .select(pl.selectors.by_name(stored))
                .collect()
                .to_dict()
            )
        repeated = {
            name: each.new_from_index(0, height)
            for name, each in self._constants.items()
            if name in names
        }
        return pl.DataFrame({name: (columns | repeated)[name] for name in names})

    def _fetch(self, column_chunks: list[ColumnChunk], names: Collection[str]) -> None:
        assert isinstance(self._file, RemoteFile)
        wanted = [
            column_chunk
            for column_chunk in column_chunks
            if column_chunk.column in names and column_chunk not in self._fetched
        ]
        with unrecorded():  # A mapper may be waiting for this, but the connection is not the job's.
            for start, data in self._file.read_ranges(
                [(column_chunk.start, column_chunk.size) for column_chunk in wanted]
            ):
                os.pwrite(self._local.fileno(), data, start)
        self._fetched.update(wanted)

    def _open_parquet(self) -> pl.LazyFrame:
        self._footer = parquet.read_footer(self._file)
        if self._is_remote:
            self._local.write(parquet.MAGIC)
            os.pwrite(self._local.fileno(), self._footer, self._size - len(self._footer))
        self._local.seek(0)
        return pl.scan_parquet(self._local, hive_partitioning=False)

    def _open_other(self) -> pl.LazyFrame:
        if self.container != ARROW and self._size > LARGEST_READ_WHOLE:
            raise RunError(
                f"{self.name} is over {LARGEST_READ_WHOLE // MB} MB, the limit for {self.container}, "
                "which is read whole. Save it as Parquet, or as several files."
            )
        self._file.seek(0)
        if self._is_remote:
            shutil.copyfileobj(self._file, self._local, MB)
            self._local.seek(0)
        if self.container == ARROW:
            return pl.scan_ipc(self._local, hive_partitioning=False)
        return (pl.read_avro if self.container == AVRO else pl.read_ipc_stream)(self._local).lazy()

    def _even_groups(self) -> Iterator[RowGroup]:
        """Groups for a file that shows none. One that each map would have to load whole is a single group."""
        height, sample = (
            self._rows.select(pl.len()).collect().item(),
            self._rows.head(SAMPLED_ROWS).collect(),
        )
        row_sizes = {
            name: frames.size(each.to_frame()) / max(1, len(each))
            for name, each in sample.to_dict().items()
        }
        can_be_cut = self.container == ARROW and not self._is_remote
        step = max(1, int(MB / max(1, sum(row_sizes.values()))) if can_be_cut else height)
        for first in range(0, height, step):
            rows = min(step, height - first)
            yield RowGroup(
                first,
                rows,
                [ColumnChunk(name, 0, 0, int(size * rows)) for name, size in row_sizes.items()],
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (
            ValueError,
            OSError,
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
        ) as error:
            self._check_unchanged()
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).partition("\n")[0]
            raise RunError(
                f"{self.name} is a truncated or damaged {self.container} file ({cause})."
            ) from None
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._stamp and stamp_of(os.fstat(self._file.fileno())) != self._stamp:
            raise InputChanged(f"{self.name} changed while it was being read.")


def size_as_text(group: RowGroup) -> int:
    """The bytes of text that take as much time and memory to map as a group does."""
    return (
        sum(column_chunk.decoded_size for column_chunk in group.column_chunks) // TYPED_BLOCKS + 1
    )


def _constant(folder: FolderColumn) -> pl.Series:
    parse, dtype = FOLDER_TYPES[folder.kind]
    return pl.Series(folder.name, [None if folder.text is None else parse(folder.text)], dtype)


def _pick(rows: pl.DataFrame, lines: pl.Series | None) -> pl.DataFrame:
    if lines is None or lines.is_empty():
        return rows if lines is None else rows.clear()
    is_run = lines[-1] - lines[0] == len(lines) - 1 and lines.is_sorted()
    return rows.slice(lines[0], len(lines)) if is_run else rows[lines]


def _scan(
    schema: pl.Schema,
    read: Read,
    read_head: Callable[[Sequence[str], int], pl.DataFrame] | None = None,
) -> pl.LazyFrame:
    """A LazyFrame that calls `read` with only the columns that its query needs."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        # A query that only counts rows names no column.
        names = schema.names() if columns is None else columns or schema.names()[:1]
        rows = (
            read(names)
            if limit is None
            else read_head(names, limit)
            if read_head
            else read(names).head(limit)
        )
        yield rows if predicate is None else rows.filter(predicate)

    return register_io_source(source, schema=schema)
