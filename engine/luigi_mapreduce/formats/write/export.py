"""The result as a file of any format, or as a folder for each value of some columns."""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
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
from luigi_mapreduce.formats.write.result_types import Columns, ResultTable, Rows, result_table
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
FORMULA, PLAIN_NUMBER = r"^\s*[-=+@＝＋－＠]|^[\t\r]", r"^[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def file_type(path: str, form: str = "tsv") -> FileType:
    """What a name such as `x.csv.gz` says of a file. `form` is for a name that gives none."""
    suffixes = os.path.basename(path.rstrip("/")).lower().split(".")[1:]
    compression = suffixes.pop() if suffixes and suffixes[-1] in COMPRESSIONS else ""
    last = suffixes[-1] if suffixes else ""
    if last in NOT_WRITTEN:
        raise RunError(
            f"A job cannot write a .{last} file. End the name of its output() in .{', .'.join(SUFFIXES)}."
        )
    return FileType(
        next((name for name, known in SUFFIXES.items() if last in known), form), compression
    )


@contextmanager
def packed(file: IO[bytes], kind: FileType) -> Iterator[IO[bytes]]:
    """A file that encodes and compresses what is written to it. Each write must be of whole characters."""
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


def write(
    form: str,
    rows: Rows,
    columns: Columns,
    file: IO[bytes],
    headings: Mapping[str, str] | None = None,
) -> None:
    """Write result rows as one file. `headings` stand for the columns' names in a workbook."""
    _write_table(form, result_table(rows, columns), file, headings)


def write_partitions(
    form: str,
    rows: Rows,
    columns: Columns,
    partition_by: Sequence[str],
    budget: Budget,
    create: Callable[[str], AbstractContextManager[IO[bytes]]],
) -> None:
    """Write a file for each value of `partition_by`. `create` opens it, given its folder, such as `day=1/shop=a`.

    As in Hive, those columns are left out of the files: pandas refuses a folder that has them in both places.
    """
    table = result_table(rows, columns)
    if not table.height:
        return
    _check_partition_by(partition_by, table.schema.names())
    empty = pl.DataFrame(schema=table.schema).drop(partition_by)
    placed = (_with_folders(frame, partition_by) for frame in table.frames() if frame.height)
    in_order = sorting.sort(placed, [FOLDER], budget, Counters())
    runs = chain.from_iterable(
        frame.partition_by(FOLDER, as_dict=True, include_key=False).items() for frame in in_order
    )
    for (folder,), run in groupby(runs, itemgetter(0)):
        # A partition's rows come by only once, but a reader that peeks at the schema takes none of them.
        parts = map(itemgetter(1), run)
        partition = table._replace(
            schema=empty.schema,
            frames=lambda parts=parts: chain([empty], parts),  # type: ignore[misc]
        )
        with create(folder) as file:
            _write_table(form, partition, file, None)


def _check_partition_by(partition_by: Sequence[str], names: Sequence[str]) -> None:
    """Refuse columns that the result lacks, or that would leave nothing for the files."""
    if unknown := [name for name in partition_by if name not in names]:
        raise RunError(
            f"partition_by names {unknown[0]!r}, but the result's columns are {', '.join(names)}."
        )
    if set(partition_by) == set(names):
        raise RunError("partition_by names every column, which leaves none for the files.")


def _with_folders(frame: pl.DataFrame, partition_by: Sequence[str]) -> pl.DataFrame:
    levels = []
    for name in partition_by:
        texts = frame.select(tsv.as_text(name, frame.schema[name]).cast(pl.String)).to_series()
        distinct = texts.unique()
        levels.append(
            texts.replace_strict(
                distinct, [_folder(name, text) for text in distinct], return_dtype=pl.String
            )
        )
    return frame.drop(partition_by).with_columns(pl.concat_str(levels, separator="/").alias(FOLDER))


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
            f"The {name} {excerpt(text, 40)} is too long for a folder's name, of {LONGEST_NAME} bytes."
        )
    return folder


def _write_table(
    form: str, table: ResultTable, file: IO[bytes], headings: Mapping[str, str] | None
) -> None:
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
    """Rows in a row group: a power of two, so that it does not follow the small ways in which sizes vary."""
    fitting = min(MOST_GROUP_ROWS, MOST_GROUP_BYTES * table.height // max(1, table.size))
    return 1 << max(1, fitting).bit_length() - 1


def _regrouped(parts: Iterator[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """The first frame, which is empty, then frames of `rows` rows: equal rows must give equal bytes."""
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
