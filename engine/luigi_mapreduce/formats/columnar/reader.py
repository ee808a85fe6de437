"""What the reader of each kind of typed file provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB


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


class Unheld(NamedTuple):
    """Some rows of a column that no Polars type holds exactly. Only using it is an error."""

    type_name: str
    values: list[Any]
    """Each value for a record job, or `...` where Python cannot hold it either."""


Column = pl.Series | Unheld


class Reader(ABC):
    """Decodes any rows and columns of one file. A damaged file raises ValueError, or the like."""

    schema: dict[str, pl.DataType]
    """A column that will be Unheld has the nearest type, so that a query on it can be planned."""
    groups: list[RowGroup]
    """The runs of rows between which the file may be cut."""
    can_be_cut = True
    """Whether a map task can read some of the groups without loading the whole file."""
    field_ids: Mapping[int, str] = {}
    """The columns' names by their numbers, in a file that numbers them."""
    all_null: Collection[str] = ()
    """The columns that are known to hold no value, whatever their type."""

    @abstractmethod
    def read(self, first: int, height: int, names: Sequence[str]) -> Mapping[str, Column]:
        """Decode `height` rows of some columns, from row `first` on."""

    def groups_of(self, first: int, height: int) -> list[RowGroup]:
        """Return the groups that some rows lie in."""
        return [group for group in self.groups if first - group.rows < group.first < first + height]


def even_groups(height: int, sample: pl.DataFrame) -> Iterator[RowGroup]:
    """Make groups of about a megabyte for a file that shows none, by a sample of its rows."""
    sizes = {each.name: frames.size(each.to_frame()) / max(1, len(each)) for each in sample}
    step = max(1, int(MB / max(1, sum(sizes.values()))))
    for first in range(0, height, step):
        rows = min(step, height - first)
        chunks = [ColumnChunk(name, 0, 0, int(size * rows)) for name, size in sizes.items()]
        yield RowGroup(first, rows, chunks)


def shared_evenly(first: int, rows: int, size: int, names: Collection[str]) -> RowGroup:
    """Make a group of which only the whole decoded size is known."""
    return RowGroup(first, rows, [ColumnChunk(name, 0, 0, size // len(names)) for name in names])
