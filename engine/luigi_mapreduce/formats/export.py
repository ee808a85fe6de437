"""The result as a workbook, Parquet or JSON Lines, with column names."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats import tsv
from luigi_mapreduce.formats.rows import TEXT, field_names, typed_frame
from luigi_mapreduce.store.commit import Draft

SHEET_ROWS, SHEET_COLUMNS, CELL_TEXT, CELL_DIGITS = 1_048_575, 16_384, 32_767, 15

Rows = Callable[[], Iterator[pl.DataFrame]]


def export(form: str, rows: Rows, columns: Sequence[str], count: int, draft: Draft) -> None:
    if form == "xlsx" and count > SHEET_ROWS:
        raise _too_large(f"it has {count:,} rows, and a sheet holds {SHEET_ROWS:,}")
    table = _one_schema(rows, columns)
    if form == "parquet":
        frames.lazy(table).sink_parquet(draft.file)
    elif form == "jsonl":
        _write_json_lines(table, draft)
    else:
        _write_workbook(table, draft)


def _one_schema(rows: Rows, columns: Sequence[str]) -> Rows:
    """A record job's rows vary in width and type, so a first pass finds a schema that fits them all."""
    first = next(rows(), None)
    if first is not None and TEXT not in first.columns:
        return lambda: map(typed_frame, rows())
    kinds: list[set[Any]] = [set() for _ in columns]
    for frame in filter(len, rows()):
        dtypes = typed_frame(frame).dtypes
        kinds += [set() for _ in dtypes[len(kinds) :]]
        for seen, dtype in zip(kinds, dtypes, strict=False):
            seen |= {dtype} - {pl.Null}
    names = [*columns, *field_names(len(kinds) or 2)[len(columns) :]]
    schema = {
        name: next(iter(seen)) if len(seen) == 1 else pl.Float64 if seen == {pl.Int64, pl.Float64} else pl.String
        for name, seen in zip(names, kinds or [set(), set()], strict=True)
    }

    def conformed() -> Iterator[pl.DataFrame]:
        yield (empty := pl.DataFrame(schema=schema))
        for frame in map(typed_frame, filter(len, rows())):
            named = frame.rename(dict(zip(frame.columns, names, strict=False)))
            yield pl.concat([empty, named.cast({name: schema[name] for name in named.columns})], how="diagonal")

    return conformed


def _write_json_lines(table: Rows, draft: Draft) -> None:
    import msgspec

    encoder = msgspec.json.Encoder(decimal_format="number")
    for frame in table():
        rows = ({name: _shortest(value) for name, value in row.items()} for row in frame.iter_rows(named=True))
        draft.write(encoder.encode_lines(rows))


def _write_workbook(table: Rows, draft: Draft) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(draft.file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = book.add_worksheet("result")
        number = 0
        for frame in table():
            if frame.width > SHEET_COLUMNS:
                raise _too_large(f"it has {frame.width:,} columns, and a sheet holds {SHEET_COLUMNS:,}")
            if not number:
                sheet.freeze_panes(1, 0)
                sheet.set_column(0, frame.width - 1, 16)
            for row in frame.iter_rows() if number else (frame.columns, *frame.iter_rows()):
                for column, value in enumerate(row):
                    _write_cell(sheet, number, column, value)
                number += 1
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if is_number and math.isfinite(value) and abs(value) < 10**CELL_DIGITS:
        sheet.write_number(row, column, float(value))
    elif value is not None:
        text = ",".join(map(tsv.field, value)) if isinstance(value, list) else tsv.field(value)
        if len(text) > CELL_TEXT:
            raise _too_large(f"row {row} has a field of {len(text):,} characters, and a cell holds {CELL_TEXT:,}")
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would pass this on as markup.
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text)  # Never a formula, a link or a number.


def _shortest(value: Any) -> Any:
    return Decimal(tsv.field(value)) if isinstance(value, Decimal) else value


def _too_large(why: str) -> RunError:
    return RunError(f"The result is too large for a workbook: {why}. Use --format parquet; finished work is kept.")
