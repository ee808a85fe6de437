"""A sheet of a workbook as delimited text, a line a row."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.table.spreadsheets import Sheet, sheets_of
from luigi_mapreduce.formats.table.table import Table

ROWS_AT_ONCE = 10_000
# A wider gap between columns is closed up, or one stray cell would lengthen every row.
WIDEST_GAP = 30


def read_sheet(
    file: IO[bytes], name: str, wanted: str, table: Table | None
) -> tuple[str, Iterator[bytes]]:
    """The names of the sheets that are read, and their rows with tabs between the cells."""
    try:
        listed = list(sheets_of(file, bool(table and table.shows_percent)))
        sheets = (
            _chosen(listed, name, wanted) if wanted else _only_one(listed, name, table is not None)
        )
    except (RunError, OSError, MemoryError):
        raise
    except Exception as error:  # Zip, XML and xlrd each have errors of their own.
        raise RunError(
            f"{name} is not text, and cannot be opened as a workbook ({error}). "
            "If it is a zip archive, unpack it; otherwise save a copy as .xlsx, with no password."
        ) from None
    for title, sheet in sheets.items():
        for row, column in sheet.uncalculated[:1]:
            raise RunError(
                f"{name}:{row + 1}: the formula in column {column + 1} of sheet {title} has no saved value. "
                "Open the file in a spreadsheet, let it calculate, and save it."
            )
    # Where every cell is text, another header further down would pass for a record.
    if (
        table
        and not table.numbers
        and len({tuple(sheet.rows.get(0, ())) for sheet in sheets.values()}) > 1
    ):
        raise RunError(
            f"{name}: the sheets {', '.join(sheets)} do not start with the same row. Read one at a time."
        )
    return ", ".join(sheets), _text(
        chain.from_iterable(map(_rows, sheets.values())), table is not None
    )


def _chosen(
    listed: list[tuple[str, bool, Callable[[], Sheet]]], name: str, wanted: str
) -> dict[str, Sheet]:
    loads = {title: load for title, _, load in listed}
    titles = {str(number): title for number, title in enumerate(loads, 1)} | {
        title: title for title in loads
    }
    parts = [wanted] if wanted in titles else re.split(r"\s*[,，]\s*", wanted)
    if unknown := [each for each in parts if each not in titles]:
        raise RunError(
            f"{name} has no sheet {unknown[0]!r}. Give --sheet one of: {', '.join(loads)}."
        )
    return {titles[each]: loads[titles[each]]() for each in parts}


def _only_one(
    listed: list[tuple[str, bool, Callable[[], Sheet]]], name: str, is_table: bool
) -> dict[str, Sheet]:
    filled = {
        title: sheet for title, is_visible, load in listed if is_visible and (sheet := load()).rows
    }
    if is_table:
        filled = {
            title: sheet for title, sheet in filled.items() if not _has_only_notes(sheet)
        } or filled
    if len(filled) > 1:
        raise RunError(
            f"{name} has several sheets: {', '.join(filled)}. "
            f"Choose one, as in --sheet {next(iter(filled))!r}, or several, separated by commas."
        )
    return filled or {listed[0][0]: listed[0][2]()}


def _has_only_notes(sheet: Sheet) -> bool:
    """One column of prose, with no number in it but years and dates."""
    prose = (
        re.sub(r"\d+([-/.])\d+\1\d+|(19|20)\d\d|\d+[月日]", "", cells[-1])
        for cells in sheet.rows.values()
    )
    is_one_column = not any(any(cells[:-1]) for cells in sheet.rows.values())
    return is_one_column and not re.search(r"\d", "".join(prose))


def _rows(sheet: Sheet) -> Iterator[list[str]]:
    """A cell merged downwards holds for each row that has a cell of its own. One merged sideways stands once."""
    for top, bottom, column in sheet.merges:
        text = "".join(sheet.rows.get(top, [])[column : column + 1])
        for row in filter(sheet.rows.__contains__, range(top + 1, bottom + 1)):
            sheet.put(row, column, text)
    filled = {at for cells in sheet.rows.values() for at, text in enumerate(cells) if text}
    columns = sorted({at for each in filled for at in range(max(0, each - WIDEST_GAP), each + 1)})
    for row in range(max(sheet.rows, default=-1) + 1):
        cells = sheet.rows.get(row, [])
        yield cells and [cells[at] if at < len(cells) else "" for at in columns]


def _text(rows: Iterator[list[str]], is_table: bool) -> Iterator[bytes]:
    while some := list(islice(rows, ROWS_AT_ONCE)):
        text = io.StringIO()
        # Lines pasted into one column are still lines, and have separators of their own.
        if is_table and max(map(len, some)) > 1:
            csv.writer(text, delimiter="\t").writerows(some)
        else:
            text.writelines("\t".join(row) + "\n" for row in some)
        yield text.getvalue().encode()
