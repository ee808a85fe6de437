"""Read Arrow files and streams: by Polars, or by pyarrow if they have a type that Polars lacks."""

from collections.abc import Mapping, Sequence
from typing import IO

import polars as pl

from luigi_mapreduce.formats.columnar import arrow_schema
from luigi_mapreduce.formats.columnar.reader import Column, Reader, even_groups, shared_evenly

SAMPLED_ROWS = 1000


def open_arrow_file(file: IO[bytes]) -> Reader:
    """Open a local Arrow file."""
    is_plain = arrow_schema.is_plain_file(file)
    file.seek(0)
    if is_plain:
        return _ByPolars(pl.scan_ipc(file, hive_partitioning=False))
    return _ByPyarrow(file, is_stream=False)


def open_arrow_stream(file: IO[bytes]) -> Reader:
    """Load a local Arrow stream, which has no index to its rows."""
    is_plain = arrow_schema.is_plain_stream(file)
    file.seek(0)
    reader = _ByPolars(pl.read_ipc_stream(file).lazy()) if is_plain else _ByPyarrow(file, True)
    reader.can_be_cut = False
    return reader


class _ByPolars(Reader):
    def __init__(self, rows: pl.LazyFrame) -> None:
        self._rows = rows
        self.schema = dict(rows.collect_schema())
        height = rows.select(pl.len()).collect().item()
        self.groups = list(even_groups(height, rows.head(SAMPLED_ROWS).collect()))

    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        rows = self._rows.slice(first, height).select(pl.selectors.by_name(names))
        return rows.collect().to_dict()


class _ByPyarrow(Reader):
    can_be_cut = False  # Only reading a record batch shows how many rows it has.

    def __init__(self, file: IO[bytes], is_stream: bool) -> None:
        from pyarrow import ipc

        from luigi_mapreduce.formats.columnar import from_pyarrow

        if is_stream:
            source = ipc.open_stream(file)
            batches = list(source)
            self._batch, count = batches.__getitem__, len(batches)
        else:
            source = ipc.open_file(file)
            self._batch, count = source.get_batch, source.num_record_batches
        self.schema = from_pyarrow.polars_schema(source.schema)
        self.groups, self._numbers = [], {}
        first = 0
        for number in range(count):
            batch = self._batch(number)
            if batch.num_rows:
                size = batch.get_total_buffer_size()
                self.groups.append(shared_evenly(first, batch.num_rows, size, self.schema))
                self._numbers[first] = number
            first += batch.num_rows

    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        from luigi_mapreduce.formats.columnar import from_pyarrow

        groups = self.groups_of(first, height)
        batches = (self._batch(self._numbers[group.first]).select(names) for group in groups)
        table = from_pyarrow.sliced(batches, first - groups[0].first, height)
        return {name: from_pyarrow.column(table[name]) for name in names}
