"""A result as a folder for each value of some columns, as Hive lays out a table."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import IO

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.write import export, tsv
from luigi_mapreduce.formats.write.result_types import ResultTable
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.storage.listing import NULL_FOLDER

LONGEST_NAME = 255  # bytes
FOLDER = "_folder"
# What Hive escapes in a folder's name. Spark reads each escape as one character, so an escaped
# letter beyond ASCII would be garbled.
HIVE_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")


def write_partitions(
    form: str,
    table: ResultTable,
    partition_by: Sequence[str],
    budget: Budget,
    create: Callable[[str], AbstractContextManager[IO[bytes]]],
    are_together: bool = False,
) -> None:
    """Write a file for each value of `partition_by`. `create` opens it, given `day=1/shop=a`.

    As in Hive, those columns are left out of the files, since pandas refuses a folder that has them
    in both places. If the rows of each value `are_together`, they need no sort. A folder whose rows
    are apart after all is then created more than once.
    """
    if not table.height:
        return
    _check_partition_by(partition_by, table.schema.names())
    empty = pl.DataFrame(schema=table.schema).drop(partition_by)
    numbers: dict[str, int] = {}
    batches = frames.batches(filter(len, table.frames()), budget.groups)
    numbered = (_with_folders(frame, partition_by, numbers) for frame in batches)
    in_order = numbered if are_together else sorting.sort(numbered, [FOLDER], budget, Counters())
    folders: list[str] = []
    for number, run in groupby(_runs(in_order), itemgetter(0)):
        if number >= len(folders):
            folders = list(numbers)
        # A folder's rows come by only once, but a reader that peeks at the schema takes none.
        rows = partial(chain, [empty], map(itemgetter(1), run))
        with create(folders[number]) as file:
            export.write(form, table._replace(schema=empty.schema, frames=rows), file)


def _runs(numbered: Iterable[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each run of rows that have one folder, after the folder's number."""
    for frame in numbered:
        rows, start = frame.drop(FOLDER), 0
        for length, number in frame[FOLDER].rle().struct.unnest().iter_rows():
            yield number, rows.slice(start, length)
            start += length


def _check_partition_by(partition_by: Sequence[str], names: Sequence[str]) -> None:
    """Refuse columns that the result lacks, or that would leave nothing for the files."""
    if unknown := [name for name in partition_by if name not in names]:
        raise RunError(
            f"partition_by names {unknown[0]!r}, but the result's columns are {', '.join(names)}."
        )
    if set(partition_by) == set(names):
        raise RunError("partition_by names every column, which leaves none for the files.")


def _with_folders(
    frame: pl.DataFrame, partition_by: Sequence[str], numbers: dict[str, int]
) -> pl.DataFrame:
    """Replace the `partition_by` columns by their folder's number. New folders join `numbers`."""
    values = frame.select(partition_by)
    distinct = values.unique(maintain_order=True)
    types = distinct.schema.items()
    texts = distinct.select(tsv.as_text(name, dtype).cast(pl.String) for name, dtype in types)
    folders = ("/".join(map(_folder, partition_by, row)) for row in texts.iter_rows())
    own = pl.Series(FOLDER, [numbers.setdefault(each, len(numbers)) for each in folders], pl.UInt32)
    numbered = values.join(
        distinct.with_columns(own), partition_by, "left", nulls_equal=True, maintain_order="left"
    )
    return frame.drop(partition_by).with_columns(numbered[FOLDER])


def _folder(name: str, text: str | None) -> str:
    """Name a partition's folder as Hive does, for which empty text is null.

    >>> _folder("city", "北京（东）/2"), _folder("city", "")
    ('city=北京（东）%2F2', 'city=__HIVE_DEFAULT_PARTITION__')
    """

    def escaped(text: str) -> str:
        return HIVE_ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)

    folder = f"{escaped(name)}={escaped(text) if text else NULL_FOLDER}"
    if len(folder.encode()) > LONGEST_NAME:
        raise RunError(
            f"The {name} {excerpt(text, 40)} is too long for a folder's name, "
            f"of {LONGEST_NAME} bytes."
        )
    return folder
