"""The result as an Excel workbook."""

import math
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import IO, Any

import polars as pl

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.write import tsv

SHEET_ROWS, SHEET_COLUMNS, CELL_TEXT, CELL_DIGITS = 1_048_575, 16_384, 32_767, 15
# Widths are in letters, and are fitted to the first rows.
NARROWEST, WIDEST, MEASURED_ROWS = 8, 60, 1000


def write_workbook(
    table: Callable[[], Iterator[pl.DataFrame]],
    file: IO[bytes],
    count: int,
    headings: Mapping[str, str] | None = None,
) -> None:
    """Write `count` rows below a header, in which `headings` stand for the columns' names."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    if count > SHEET_ROWS:
        raise _too_large(f"it has {count:,} rows, and a sheet holds {SHEET_ROWS:,}")
    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        )
        sheet = book.add_worksheet("result")
        sheet.freeze_panes(1, 0)
        number, widths, styles = 0, [0], []
        for frame in table():
            if frame.width > SHEET_COLUMNS:
                raise _too_large(
                    f"it has {frame.width:,} columns, and a sheet holds {SHEET_COLUMNS:,}"
                )
            if not number:
                header, bold = (
                    [(headings or {}).get(name, name) for name in frame.columns],
                    book.add_format({"bold": 1}),
                )
                widths = [
                    _width(_write_cell(sheet, 0, column, text, bold))
                    for column, text in enumerate(header)
                ]
                styles = [_style(book, dtype) for dtype in frame.dtypes]
                number = 1
            for row in frame.iter_rows():
                for column, value in enumerate(row):
                    text = _write_cell(sheet, number, column, value, styles[column])
                    if number <= MEASURED_ROWS:
                        widths[column] = max(widths[column], _width(text))
                number += 1
        for column, width in enumerate(widths):
            sheet.set_column(column, column, min(max(width + 2, NARROWEST), WIDEST))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _style(book: Any, dtype: pl.DataType) -> Any:
    """A decimal column shows all its places, as result.tsv does: 82.50 beside 76.67."""
    if isinstance(dtype, pl.Decimal) and dtype != tsv.NUMBER and dtype.scale:
        return book.add_format({"num_format": "0." + "0" * dtype.scale})
    return None


def _write_cell(sheet: Any, row: int, column: int, value: Any, style: Any) -> str:
    """Returns the text that the cell shows."""
    text = ",".join(map(tsv.field, value)) if isinstance(value, list) else tsv.field(value)
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if is_number and math.isfinite(value) and abs(value) < 10**CELL_DIGITS:
        sheet.write_number(row, column, float(value), style)
    elif len(text) > CELL_TEXT:
        raise _too_large(
            f"row {row} has a field of {len(text):,} characters, and a cell holds {CELL_TEXT:,}"
        )
    elif text.startswith("<r>") and text.endswith(
        "</r>"
    ):  # XlsxWriter would pass this on as markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif value is not None:
        sheet.write_string(row, column, text, style)  # Never a formula, a link or a number.
    return text


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text[:WIDEST])


def _too_large(why: str) -> RunError:
    return RunError(
        f"The result is too large for a workbook: {why}. "
        "Use --format parquet; finished work is kept."
    )
