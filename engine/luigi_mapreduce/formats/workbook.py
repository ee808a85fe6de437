"""A sheet of an Excel workbook as delimited text, a line a row."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.remarks import is_note
from luigi_mapreduce.formats.table import Table

ROWS_AT_ONCE = 10_000


def read_sheet(file: IO[bytes], name: str, wanted: str, table: Table | None) -> tuple[str, Iterator[bytes]]:
    """The names of the sheets that are read, and their rows with tabs between the cells."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        listed = [wanted] if wanted in book.sheet_names else re.split(r"\s*[,，]\s*", wanted)
        sheets = {sheet.name: sheet for sheet in (_choose(book, name, each, table is not None) for each in listed)}
        each_rows = list(map(_rows, sheets.values()))
    except CalamineError as error:
        raise RunError(
            f"{name} is not text, and cannot be opened as a workbook ({error}). "
            "If it is a zip archive, unpack it; if it has a password, save a copy without."
        ) from None
    # Where every cell is text, another header further down would pass for a record.
    if table and not table.numbers and any(rows[:1] != each_rows[0][:1] for rows in each_rows):
        raise RunError(f"{name}: the sheets {', '.join(sheets)} do not start with the same row. Read one at a time.")
    rows = list(chain.from_iterable(each_rows))
    # Lines pasted into one column are still lines, and have separators of their own.
    quoted = table is not None and any(len(row) > 1 for row in rows[:1])
    starts = range(0, len(rows), ROWS_AT_ONCE)
    return ", ".join(sheets), (_text(rows[at : at + ROWS_AT_ONCE], quoted) for at in starts)


def _rows(sheet: CalamineSheet) -> list[list[Any]]:
    """A cell merged downwards holds for each row that has a cell of its own. One merged sideways stands once."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    return rows


def _choose(book: CalamineWorkbook, name: str, wanted: str, is_table: bool) -> CalamineSheet:
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    if wanted in book.sheet_names:
        return load(wanted)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(book.sheet_names):
        return load(book.sheet_names[int(wanted) - 1])
    if wanted:
        raise RunError(f"{name} has no sheet {wanted!r}. Give --sheet one of: {', '.join(book.sheet_names)}.")
    visible = [
        load(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in visible if sheet.start is not None]
    if is_table and len(filled) > 1:
        filled = [sheet for sheet in filled if not _has_only_notes(sheet)] or filled
    if len(filled) > 1:
        names = ", ".join(sheet.name for sheet in filled)
        raise RunError(
            f"{name} has several sheets: {names}. "
            f"Choose one, as in --sheet {filled[0].name!r}, or several, parted by commas."
        )
    return filled[0] if filled else load(book.sheet_names[0])


def _has_only_notes(sheet: CalamineSheet) -> bool:
    return sheet.width == 1 and all(cell == "" or is_note([str(cell)]) for (cell,) in sheet.to_python())


def _text(rows: list[list[Any]], quoted: bool) -> bytes:
    cells = (map(_shown, row) for row in rows)
    if not quoted:
        return "".join("\t".join(row) + "\n" for row in cells).encode()
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(cells)
    return text.getvalue().encode()


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel shows 15 digits; the rest is binary noise.
    return cell.value if isinstance(cell, CellError) else str(cell)
