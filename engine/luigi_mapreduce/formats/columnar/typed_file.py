"""Files with types of their own: Parquet, Arrow, Avro and ORC, as the job is to see them."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import IO

import polars as pl

from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.reads import unrecorded
from luigi_mapreduce.errors import InputChanged, Place, RunError
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.columnar.arrow import open_arrow_file, open_arrow_stream
from luigi_mapreduce.formats.columnar.parquet import open_parquet
from luigi_mapreduce.formats.columnar.reader import Column, Reader, RowGroup, Unheld
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock, as_frame, scan
from luigi_mapreduce.formats.text.containers import ARROW, ARROW_STREAM, AVRO, ORC, PARQUET
from luigi_mapreduce.storage.downloads import RemoteFile
from luigi_mapreduce.storage.paths import FolderColumn
from luigi_mapreduce.storage.stamps import stamp_of
from luigi_mapreduce.storage.tables import TableColumn, TableFile

# An Arrow stream can only be read whole.
LARGEST_READ_WHOLE = 128 * MB
# Text is held as bytes, as cells and as typed columns. A typed file needs only the last, so its
# blocks are larger.
TYPED_BLOCKS = 4
FOLDER_TYPES = {"int": pl.Int64(), "bool": pl.Boolean(), "date": pl.Date(), "text": pl.String()}


class TypedFile:
    """An open typed file.

    Its columns are those of its Delta or Iceberg `table`, or else its own and then those that the
    `folders` above it give. `wider` has the types that some take, to match other files.
    """

    def __init__(
        self,
        file: IO[bytes],
        name: str,
        container: str,
        folders: Sequence[FolderColumn],
        table: bytes = b"",
        wider: Mapping[str, pl.DataType] | None = None,
    ) -> None:
        self.name, self.container = name, container
        self._file = file
        self._is_remote = isinstance(file, RemoteFile)
        # Polars reads only real files, so an object gets a local one.
        self._local: IO[bytes] = tempfile.TemporaryFile(buffering=0) if self._is_remote else file  # noqa: SIM115
        self._stamp = None if self._is_remote else stamp_of(os.fstat(file.fileno()))
        with self._reading():
            self._reader = self._open()
        self.groups = self._reader.groups
        self.height = sum(group.rows for group in self.groups)
        # Each map would have to download the whole of these.
        is_copied = self._is_remote and container not in (PARQUET, ORC)
        self.can_be_cut = self._reader.can_be_cut and not is_copied
        described: TableFile = pickle.loads(table) if table else self._own_columns(folders)
        self._columns = {each.name: self._located(each) for each in described.columns}
        self._is_kept = self._kept_rows(described.deleted)
        own = {name: each.dtype for name, each in self._columns.items()}
        self.schema = pl.Schema(own | dict(wider or {}))

    @property
    def types(self) -> dict[str, pl.DataType]:
        """The types of the columns that it stores. One that holds no value has the type Null."""
        return {
            name: pl.Null() if each.stored_as in self._reader.all_null else each.dtype
            for name, each in self._columns.items()
            if each.stored_as is not None
        }

    def close(self) -> None:
        """Give up the local copy, if there is one."""
        if self._is_remote:
            self._local.close()

    def scan(self) -> pl.LazyFrame:
        """Return the whole file."""

        def read(names: Sequence[str], limit: int | None) -> pl.DataFrame:
            is_limited = limit is not None and self._is_kept is None
            height = min(self.height, limit or 0) if is_limited else self.height
            return as_frame(self._read(0, height, names), self.name)

        return scan(self.schema, read)

    def blocks(
        self, rows: range, limit: int, layout: Schema | None, file: str, chunk: int
    ) -> Iterator[TypedBlock]:
        """Yield rows in blocks of about `limit` decoded bytes, in the columns that are in use."""
        used: Collection[str] = ()
        first = rows.start
        while first < rows.stop:
            stored = {self._columns[name].stored_as for name in used} - {None}
            height, size = self._fitting(first, rows.stop, limit, stored)
            lines = None
            if self._is_kept is not None:
                lines = self._is_kept.slice(first, height).arg_true().to_list()
            read, start = partial(self._read, first, height), Place(chunk, first - rows.start)
            count = height if lines is None else len(lines)
            made = [TypedBlock(read, self.schema, count, layout, file, start, size, lines)]
            used, first = made[0].used, first + height
            yield made.pop()  # So that a block's columns are gone before the next are read.

    def _open(self) -> Reader:
        if self.container == PARQUET:
            return open_parquet(self._file, self._local)
        if self.container == ORC:
            from luigi_mapreduce.formats.columnar.orc import OrcReader

            return OrcReader(self._file, self.name)
        if self.container == ARROW_STREAM and self._file.seek(0, os.SEEK_END) > LARGEST_READ_WHOLE:
            raise RunError(
                f"{self.name} is over {LARGEST_READ_WHOLE // MB} MB, the limit for an Arrow "
                "stream, which is read whole. Save it as Parquet, or as several files."
            )
        if self._is_remote:
            self._file.seek(0)
            shutil.copyfileobj(self._file, self._local, MB)
        if self.container == AVRO:
            from luigi_mapreduce.formats.columnar.avro import AvroReader

            return AvroReader(self._local)
        return (open_arrow_file if self.container == ARROW else open_arrow_stream)(self._local)

    def _own_columns(self, folders: Sequence[FolderColumn]) -> TableFile:
        stored = self._reader.schema
        columns = [TableColumn(name, dtype, name) for name, dtype in stored.items()]
        columns += [
            TableColumn(each.name, FOLDER_TYPES[each.kind], None, value=each.value)
            for each in folders
            if each.name not in stored
        ]
        return TableFile(columns)

    def _located(self, column: TableColumn) -> TableColumn:
        """Settle a column's type, and the name under which this file stores it, if it does."""
        stored, field_ids = self._reader.schema, self._reader.field_ids
        name = next((each for each in column.aliases if each in stored), column.stored_as)
        if column.field_id is not None and field_ids:
            name = field_ids.get(column.field_id)
        if name is None or name not in stored:
            return column._replace(stored_as=None, dtype=column.dtype or pl.Null())
        return column._replace(stored_as=name, dtype=column.dtype or stored[name])

    def _kept_rows(self, deleted: bytes) -> pl.Series | None:
        if not deleted:
            return None
        is_deleted = frames.decode(deleted).to_series()  # It may end at the last deleted row.
        return ~is_deleted.extend_constant(False, max(0, self.height - len(is_deleted)))

    def _fitting(
        self, first: int, stop: int, limit: int, names: Collection[str | None]
    ) -> tuple[int, int]:
        """Return how many rows the next block has, and their whole size.

        A group is cut only if it passes the limit. Small ones are gathered up to a share of that,
        since a small block's memory is used again while it is still in the processor's cache.
        """
        height = held = size = 0
        for group in self._reader.groups_of(first, stop - first):
            chunks = group.column_chunks
            needed = sum(each.decoded_size for each in chunks if not names or each.column in names)
            rows = min(stop, group.first + group.rows) - max(first, group.first)
            if height and held + needed > limit // TYPED_BLOCKS:
                break
            rows = min(rows, -(-group.rows // (needed // limit + 1)))
            height, held = height + rows, held + needed
            size += size_as_text(group) * rows // group.rows
        return height, size

    def _read(self, first: int, height: int, names: Sequence[str]) -> dict[str, Column]:
        if not height:
            return {name: pl.Series(name, dtype=self.schema[name]) for name in names}
        wanted = [self._columns[name] for name in names]
        stored_names = [each.stored_as for each in wanted if each.stored_as is not None]
        with self._reading():
            stored = self._reader.read(first, height, stored_names) if stored_names else {}
        columns = {each.name: self._column(each, stored, height) for each in wanted}
        if self._is_kept is None:
            return columns
        is_kept = self._is_kept.slice(first, height)
        return {name: _filtered(column, is_kept) for name, column in columns.items()}

    def _column(self, column: TableColumn, stored: Mapping[str, Column], height: int) -> Column:
        dtype = self.schema[column.name]
        if column.stored_as is None:
            return pl.Series(column.name, [column.value], dtype).new_from_index(0, height)
        if column.refusal:
            return Unheld(f"{dtype} ({column.refusal})", [...] * height)
        values = stored[column.stored_as]
        if isinstance(values, Unheld):
            return values
        try:
            return dtypes.cast_exactly(values.alias(column.name), dtype)
        except dtypes.TypeConflict:
            return Unheld(f"{values.dtype} where {dtype} is needed", [...] * height)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            # A mapper may be waiting for this, but the imports and requests are not the job's.
            with unrecorded():
                yield
        except (RunError, MemoryError):
            raise
        except pl.exceptions.DuplicateError as error:
            raise RunError(f"{self.name} has two columns of one name ({error}).") from None
        except ModuleNotFoundError as error:
            what = "is ORC" if self.container == ORC else "has a type that Polars does not read"
            raise RunError(
                f"{self.name} {what}, so it needs {error.name}. "
                "Install the lake extra: pip install '.[lake]'"
            ) from None
        except (Exception, pl.exceptions.PanicException) as error:  # Each library has its own.
            self._check_unchanged()
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).partition("\n")[0] or "it ends too soon"
            raise RunError(
                f"{self.name} is a truncated or damaged {self.container} file ({cause})."
            ) from None
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._stamp and stamp_of(os.fstat(self._file.fileno())) != self._stamp:
            raise InputChanged(f"{self.name} changed while it was being read.")


def size_as_text(group: RowGroup) -> int:
    """Return the bytes of text that take as much time and memory to map as a group does."""
    return sum(each.decoded_size for each in group.column_chunks) // TYPED_BLOCKS + 1


def _filtered(column: Column, is_kept: pl.Series) -> Column:
    if isinstance(column, Unheld):
        return column._replace(values=list(compress(column.values, is_kept)))
    return column.filter(is_kept)
