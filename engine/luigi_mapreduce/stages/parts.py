"""The files of a partitioned result, written by the reducers.

Where the key is among the columns of `partition_by`, all the rows of a folder meet in one reducer.
It stores that folder's file in its target, after its rows, and Merge only copies the bytes.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.formats.write import export
from luigi_mapreduce.formats.write.result_types import Columns, result_table
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import FileType, Sink
from luigi_mapreduce.stages.folders import write_partitions
from luigi_mapreduce.storage.layout import Layout

# Beside the rows, which are in bucket 0: the bytes of the files, and the list of them.
FILES, CONTENTS = 1, 2


class PartOptions(NamedTuple):
    """How the files of a partitioned result are written."""

    partition_by: tuple[str, ...]
    file_type: FileType
    columns: Columns
    is_by_key: bool
    """Whether the key alone names the folders, so that sorted rows come folder by folder."""


class Contents(NamedTuple):
    """What one reducer wrote. Each folder comes with the number of segments that its file takes."""

    schema: str
    rows: int
    folders: list[tuple[str, int]]


class Parts(NamedTuple):
    """A whole result's files. `files()` yields each folder with its bytes, to be read in turn."""

    rows: int
    files: Callable[[], Iterator[tuple[str, Iterator[bytes]]]]


def file_type(sink: Sink, export_format: str | None) -> FileType:
    """Return the type of the files in a partitioned result."""
    if Layout.of(sink).partitions == sink.result:
        return sink.result_type
    return FileType(export_format or "tsv")


def options_for(
    kernel: Kernel, sink: Sink, export_format: str | None, columns: Columns
) -> PartOptions | None:
    """Return how the reducers write their files, or None if only Merge can."""
    has_whole_folders = kernel.groups_by_hash and set(kernel.group_by) <= set(sink.partition_by)
    if kernel.has_finish or not has_whole_folders:
        return None
    is_by_key = set(kernel.group_by) == set(sink.partition_by)
    return PartOptions(sink.partition_by, file_type(sink, export_format), columns, is_by_key)


def store_with_rows(
    rows: Iterable[pl.DataFrame], options: PartOptions, budget: Budget, writer: Writer
) -> None:
    """Store a partition's rows, and then its files."""
    kept = frames.kept(rows, budget)
    writer.add_frames(kept)
    folders: list[tuple[str, int]] = []

    @contextmanager
    def create(folder: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=budget.spill_folder) as scratch:
            with export.packed(scratch, options.file_type) as file:
                yield file
            scratch.seek(0)
            first = len(writer.entry.segments)
            for data in iter(partial(scratch.read, budget.groups), b""):
                writer.add(data, FILES)
            folders.append((folder, len(writer.entry.segments) - first))

    table = result_table(kept.__iter__, options.columns)
    write_partitions(
        options.file_type.form, table, options.partition_by, budget, create, options.is_by_key
    )
    contents = Contents(str(table.schema), table.height, folders)
    writer.add(msgspec.msgpack.encode(contents), CONTENTS)


def stored(store: Store, reduces: Sequence[str]) -> Parts | None:
    """Return the reducers' files, or None if they differ in their types or share a folder.

    That takes a reducer that changes its key or its types, or two keys with one folder's name.
    Merge then writes the files by itself.
    """
    contents = [
        msgspec.msgpack.decode(b"".join(store.read(name, [CONTENTS])), type=Contents)
        for name in reduces
    ]
    schemas = {each.schema for each in contents if each.rows}
    folders = [folder for each in contents for folder, _ in each.folders]
    if len(schemas) > 1 or len(set(folders)) < len(folders):
        return None

    def files() -> Iterator[tuple[str, Iterator[bytes]]]:
        for name, each in zip(reduces, contents, strict=True):
            segments = store.read(name, [FILES])
            for folder, count in each.folders:
                yield folder, islice(segments, count)

    return Parts(sum(each.rows for each in contents), files)
