"""The result as a file of any format."""

import codecs
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import IO, Any, cast

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.columnar.python_values import check_for_python
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.formats.write.result_types import ResultTable
from luigi_mapreduce.plan import FileType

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
ZSTD_LEVEL = 1
"""As in Arrow. Polars' own level takes half as long again, for a file that is 5% smaller."""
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
            groups.sink_parquet(file, row_group_size=rows, compression_level=ZSTD_LEVEL)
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
