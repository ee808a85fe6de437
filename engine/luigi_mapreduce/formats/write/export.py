"""The result as a file of any format, or as a folder for each value of some columns."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import IO, Any, cast

import msgspec
import polars as pl

from luigi_mapreduce import frames, sorting
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.columnar.python_values import check_for_python
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.formats.write.result_types import ResultTable
from luigi_mapreduce.plan import FileType
from luigi_mapreduce.storage.listing import NULL_FOLDER

SUFFIXES = {
    "tsv": ("tsv",),
    "csv": ("csv",),
    "jsonl": ("jsonl", "ndjson", "json"),
    "parquet": ("parquet", "parq", "pq"),
    "arrow": ("arrow", "feather", "ipc"),
    "xlsx": ("xlsx",),
}
TEXT_FORMS = ("tsv", "csv", "jsonl")
COMPRESSIONS = ("gz", "bz2", "xz", "zst")
# A file of such a name would be opened as what it is not.
NOT_WRITTEN = ("avro", "orc", "xls", "ods", "zip", "lz4", "snappy")

MOST_GROUP_ROWS, MOST_GROUP_BYTES = 1 << 17, 64 * MB
LONGEST_NAME = 255  # bytes
FOLDER = "_folder"
# What Hive escapes in a folder's name. Spark reads each escape as one character, so an escaped
# letter beyond ASCII would be garbled.
HIVE_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
FORMULA = r"^\s*[-=+@＝＋－＠]|^[\t\r]"
PLAIN_NUMBER = r"^[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def file_type(path: str, form: str = "tsv") -> FileType:
    """What a name such as `x.csv.gz` says of a file. `form` is for a name that gives none."""
    suffixes = os.path.basename(path.rstrip("/")).lower().split(".")[1:]
    compression = suffixes.pop() if suffixes and suffixes[-1] in COMPRESSIONS else ""
    last = suffixes[-1] if suffixes else ""
    if last in NOT_WRITTEN:
        raise RunError(
            f"A job cannot write a .{last} file. "
            f"End the name of its output() in .{', .'.join(SUFFIXES)}."
        )
    return FileType(
        next((name for name, known in SUFFIXES.items() if last in known), form), compression
    )


@contextmanager
def packed(file: IO[bytes], kind: FileType) -> Iterator[IO[bytes]]:
    """Return a file that encodes and compresses. Each write must be of whole characters."""
    if kind.compression:
        from xopen import xopen

        plain = kind._replace(compression="")
        with (
            xopen(file, "wb", threads=0, format=kind.compression) as inner,
            packed(inner, plain) as outer,
        ):
            yield outer
    elif kind.encoding == "utf-8" or kind.form not in TEXT_FORMS:
        yield file
    else:
        try:
            yield cast(IO[bytes], codecs.EncodedFile(file, "utf-8", kind.encoding))
        except UnicodeEncodeError as error:
            raise RunError(
                f"output() is in {kind.encoding}, which has no {error.object[error.start]!r}."
            ) from None


def write_partitions(
    form: str,
    table: ResultTable,
    partition_by: Sequence[str],
    budget: Budget,
    create: Callable[[str], AbstractContextManager[IO[bytes]]],
) -> None:
    """Write a file for each value of `partition_by`. `create` opens it, given `day=1/shop=a`.

    As in Hive, those columns are left out of the files, since pandas refuses a folder that has them
    in both places.
    """
    if not table.height:
        return
    _check_partition_by(partition_by, table.schema.names())
    empty = pl.DataFrame(schema=table.schema).drop(partition_by)
    numbers: dict[str, int] = {}
    batches = frames.batches(filter(len, table.frames()), budget.groups)
    numbered = (_with_folders(frame, partition_by, numbers) for frame in batches)
    in_order = sorting.sort(numbered, [FOLDER], budget, Counters())
    folders: list[str] = []
    for number, run in groupby(_runs(in_order), itemgetter(0)):
        folders = folders or list(numbers)  # The sort has now seen every row.
        # A folder's rows come by only once, but a reader that peeks at the schema takes none.
        rows = partial(chain, [empty], map(itemgetter(1), run))
        with create(folders[number]) as file:
            write(form, table._replace(schema=empty.schema, frames=rows), file)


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


def write(
    form: str, table: ResultTable, file: IO[bytes], headings: Mapping[str, str] | None = None
) -> None:
    """Write a result as one file. `headings` stand for the columns' names in a workbook."""
    if form == "xlsx":
        from luigi_mapreduce.formats.write.excel import write_workbook

        write_workbook(table.frames, file, table.height, headings)
    elif form in ("parquet", "arrow"):
        rows = _group_rows(table)
        groups = frames.lazy(lambda: _regrouped(table.frames(), rows))
        if form == "parquet":
            groups.sink_parquet(file, row_group_size=rows)
        else:
            groups.sink_ipc(file, record_batch_size=rows)
    else:
        encode = {"tsv": tsv.frame_bytes, "csv": _csv, "jsonl": _json_lines}[form]
        if form == "csv":
            file.write(_csv(pl.DataFrame({name: [name] for name in table.schema})))
        for frame in filter(len, table.frames()):
            file.write(encode(frame))


def _group_rows(table: ResultTable) -> int:
    """Return the rows in a row group: a power of two, which small changes in size leave alone."""
    fitting = min(MOST_GROUP_ROWS, MOST_GROUP_BYTES * table.height // max(1, table.size))
    return 1 << max(1, fitting).bit_length() - 1


def _regrouped(parts: Iterator[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Yield the empty first frame, then frames of `rows` rows, so equal rows give equal bytes."""
    yield (held := next(parts))
    for part in parts:
        held = held.vstack(part)
        while held.height >= rows:
            yield held.head(rows).rechunk()
            held = held.slice(rows)
    yield held.rechunk()


def _csv(frame: pl.DataFrame) -> bytes:
    cells = frame.select(tsv.as_text(name, dtype) for name, dtype in frame.schema.items())
    text = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    is_formula = text.str.contains(FORMULA) & ~text.str.contains(PLAIN_NUMBER)
    inert = cells.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    return inert.write_csv(include_header=False).encode()


def _json_lines(frame: pl.DataFrame) -> bytes:
    for column in frame:
        check_for_python(column)
    rows = (
        {name: _shortest(value) for name, value in row.items()}
        for row in frame.iter_rows(named=True)
    )
    return msgspec.json.Encoder(decimal_format="number").encode_lines(rows)


def _shortest(value: Any) -> Any:
    return Decimal(tsv.field(value)) if isinstance(value, Decimal) else value
