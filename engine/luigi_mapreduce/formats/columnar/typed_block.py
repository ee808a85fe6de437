"""A block of a typed file, whose columns are decoded only when a job asks for them."""

import io
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from luigi_mapreduce.errors import Place, RunError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Schema
from luigi_mapreduce.formats.columnar.python_values import Refused, for_python
from luigi_mapreduce.formats.columnar.reader import Column, Unheld
from luigi_mapreduce.formats.dict_rows import Cells, dict_rows
from luigi_mapreduce.storage.paths import shown

Read = Callable[[Sequence[str]], Mapping[str, Column]]


class TypedBlock(Block):
    """A run of a typed file's rows. Each column is decoded once, on first use."""

    def __init__(
        self,
        read: Read,
        schema: pl.Schema,
        height: int,
        layout: Schema | None,
        file: str,
        start: Place,
        size: int,
        lines: Sequence[int] | None = None,
    ) -> None:
        """`lines` gives each row's distance from `start`, where deleted rows lie between them."""
        super().__init__([], layout, file, start.chunk)
        self.height, self.start, self.size = height, start, size
        self._lines_of_rows = lines or range(height)
        self._columns = _Columns(read, schema, shown(file))
        self.frame = self.scan().with_row_index(LINE_INDEX)

    @property
    def used(self) -> Collection[str]:
        """The columns that have been asked for. It outlives the block, and keeps no data alive."""
        return self._columns.used

    def scan(self, lines: pl.Series | None = None) -> pl.LazyFrame:
        """Return all the rows, or those with these indexes."""
        columns = self._columns  # Not `self`, which would then wait for the garbage collector.
        return scan(columns.schema, lambda names, _: _pick(columns.frame(names), lines))

    def records(self, only: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
        """Yield a dict for each row. A value that Python cannot hold raises RunError on use."""
        names = [name for name in self._columns.schema if only is None or name in only]
        columns = self._columns.read(names)
        return dict_rows({name: self._cells(name, columns[name]) for name in names}, self.height)

    def place(self, line: int) -> Place:
        """Return where the row with this index is in the split."""
        return Place(self.start.chunk, self.start.line + self._lines_of_rows[line])

    def text(self, line: int, count: int = 1) -> str:
        """Return a row for a message, with only the columns that have been read."""
        names = [name for name in self._columns.schema if name in self.used]
        cells = []
        for name, column in self._columns.read(names).items():
            cell = for_python(column.slice(line, 1)) if isinstance(column, pl.Series) else None
            cells.append(f"{name}={cell[0] if isinstance(cell, pl.Series) else '…'}")
        return ", ".join(cells)

    def explain(self, error: Exception) -> None:
        """Raise RunError if a query failed for a column that the file lacks or no frame holds."""
        if not isinstance(error, pl.exceptions.PolarsError):
            return
        cause = str(error).partition("\n")[0]
        if isinstance(error, pl.exceptions.ColumnNotFoundError):
            raise RunError(
                f"mapper failed on {shown(self.file)}: {cause}\n"
                "If only some files have the column, test for it with rows.collect_schema()."
            ) from None
        self._columns.frame([name for name in self._columns.schema if f'"{name}"' in str(error)])

    def pack(self) -> bytes:
        """Return every column as bytes, for a process that cannot reach the file."""
        schema = self._columns.schema
        columns = self._columns.read(schema.names())
        unheld = {name: each for name, each in columns.items() if isinstance(each, Unheld)}
        held = pl.DataFrame({name: columns[name] for name in columns if name not in unheld})
        data = held.write_ipc(None, compression="lz4").getvalue()
        return pickle.dumps((data, unheld, schema, self.height, self.size, self._lines_of_rows))

    @classmethod
    def unpack(cls, packed: bytes, layout: Schema | None, file: str, start: Place) -> "TypedBlock":
        """Return the block that `pack` was called on."""
        data, unheld, schema, height, size, lines = pickle.loads(packed)
        columns = pl.read_ipc(io.BytesIO(data)).to_dict() | unheld
        return cls(lambda _: columns, schema, height, layout, file, start, size, lines)

    def _cells(self, name: str, column: Column) -> Cells:
        held = for_python(column)
        if not isinstance(held, Unheld):
            return held
        refused = Refused(
            f"The column {name!r} of {shown(self.file)} is {held.type_name}, "
            "which no Python value holds exactly. Convert it, or leave it unused."
        )
        return [refused if value is ... else value for value in held.values]


class _Columns:
    def __init__(self, read: Read, schema: pl.Schema, file: str) -> None:
        self.schema = schema
        self.used: set[str] = set()
        self._read, self._file = read, file
        self._held: dict[str, Column] = {}

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        if missing := [name for name in names if name not in self._held]:
            self._held |= self._read(missing)
        self.used.update(names)
        return {name: self._held[name] for name in names}

    def frame(self, names: Sequence[str]) -> pl.DataFrame:
        return as_frame(self.read(names), self._file)


def as_frame(columns: Mapping[str, Column], file: str) -> pl.DataFrame:
    """Return some columns as a frame. Raises RunError for one that no frame can hold."""
    for name, column in columns.items():
        if isinstance(column, Unheld):
            has_values = not any(value is ... for value in column.values)
            advice = "or read it in a record job" if has_values else "or convert it"
            raise RunError(
                f"The column {name!r} of {file} is {column.type_name}, which no Polars type holds "
                f"exactly. Select only other columns in the mapper, {advice}."
            )
    return pl.DataFrame(dict(columns))


def scan(
    schema: pl.Schema, read: Callable[[Sequence[str], int | None], pl.DataFrame]
) -> pl.LazyFrame:
    """Return a LazyFrame that calls `read` with the columns that a query needs, and its limit."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        # A query that only counts rows names no column.
        names = schema.names() if columns is None else columns or schema.names()[:1]
        rows = read(names, limit)
        rows = rows if limit is None else rows.head(limit)
        yield rows if predicate is None else rows.filter(predicate)

    return register_io_source(source, schema=schema)


def _pick(rows: pl.DataFrame, lines: pl.Series | None) -> pl.DataFrame:
    if lines is None:
        return rows
    if lines.is_empty():
        return rows.clear()
    is_run = lines[-1] - lines[0] == len(lines) - 1 and lines.is_sorted()
    return rows.slice(lines[0], len(lines)) if is_run else rows[lines]
