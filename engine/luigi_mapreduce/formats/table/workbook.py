"""The sheets of a workbook as one delimited text, a line a row."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Sheets
from luigi_mapreduce.formats.table.columns import UNSAVED, UNSAVED_REASON, Number
from luigi_mapreduce.formats.table.sheet import Quota, Sheet, TooLarge
from luigi_mapreduce.formats.table.spreadsheets import sheets_of
from luigi_mapreduce.formats.table.table import Table

CELLS_AT_ONCE = 100_000
# A wider gap between columns is closed up, or one stray cell would lengthen every row.
WIDEST_GAP = 30
ALL = "all"

Listed = list[tuple[str, bool, Callable[[], Sheet]]]


def read_sheets(
    file: IO[bytes], name: str, wanted: str, table: Table | None
) -> tuple[Sheets, Iterator[bytes]]:
    """Return the sheets that are read, and their rows with tabs between the cells."""
    columns = table.columns.values() if table else ()
    numbers = [column for column in columns if isinstance(column, Number)]
    try:
        listed = list(sheets_of(file, Quota(), any("%" in each.units for each in numbers)))
        sheets = _chosen(listed, name, wanted, table is not None)
        for sheet in sheets.values():
            _fill_merged_cells(sheet)
            sheet.quota.take_area(len(sheet.rows) * len(_kept_columns(sheet)))
    except (RunError, OSError, MemoryError):
        raise
    except TooLarge as error:
        raise RunError(f"{name} {error}. Save the table alone, or save it as CSV.") from None
    except Exception as error:  # Zip, XML and xlrd each have errors of their own.
        raise RunError(
            f"{name} is not text, and cannot be opened as a workbook ({error}). "
            "If it is a zip archive, unpack it; otherwise save a copy as .xlsx, with no password."
        ) from None
    if table is None or not table.columns:  # Every cell is used.
        _refuse_unsaved_formulas(name, sheets)
    # Where every cell is text, another header further down would pass for a record.
    if (
        table
        and not numbers
        and len({tuple(next(_rows(each), ())) for each in sheets.values()}) > 1
    ):
        raise RunError(
            f"{name}: the sheets {', '.join(sheets)} do not start with the same row. "
            "Read one at a time."
        )
    starts, line = [], 1
    for title, sheet in sheets.items():
        starts.append((line, title))
        line += max(sheet.rows, default=-1) + 1 + sheet.count_line_breaks()
    return starts, chain.from_iterable(_text(each, table is not None) for each in sheets.values())


def _chosen(listed: Listed, name: str, wanted: str, is_table: bool) -> dict[str, Sheet]:
    loads = {title: load for title, _, load in listed}
    titles = {str(number): title for number, title in enumerate(loads, 1)}
    titles.update({title: title for title in loads})
    if wanted in titles:
        parts = [wanted]
    elif wanted.lower() in ("", ALL):
        return _with_data(listed, name, is_table, may_be_several=bool(wanted))
    else:
        parts = re.split(r"\s*[,，]\s*", wanted)
    for part in parts:
        if part not in titles:
            raise RunError(
                f"{name} has no sheet {part!r}. Give --sheet one of: {', '.join(loads)}; or all."
            )
    return {titles[part]: loads[titles[part]]() for part in parts}


def _with_data(listed: Listed, name: str, is_table: bool, may_be_several: bool) -> dict[str, Sheet]:
    visible = {title: load() for title, is_visible, load in listed if is_visible}
    filled = {title: sheet for title, sheet in visible.items() if sheet.rows}
    if is_table:
        tables = {title: sheet for title, sheet in filled.items() if not _has_only_notes(sheet)}
        filled = tables or filled
    if len(filled) > 1 and not may_be_several:
        raise RunError(
            f"{name} has several sheets: {', '.join(filled)}. Choose one, as in "
            f"--sheet {next(iter(filled))!r}, or several, separated by commas, or give --sheet all."
        )
    first_title, _, load_first = listed[0]
    return filled or {first_title: load_first()}


def _has_only_notes(sheet: Sheet) -> bool:
    """Return True for one column of prose, with no number in it but years and dates."""
    if any(any(cells[:-1]) for cells in sheet.rows.values()):
        return False
    prose = " ".join(cells[-1] for cells in sheet.rows.values())
    return not re.search(r"\d", re.sub(r"\d+([-/.])\d+\1\d+|(19|20)\d\d|\d+[月日]", "", prose))


def _refuse_unsaved_formulas(name: str, sheets: dict[str, Sheet]) -> None:
    for title, sheet in sheets.items():
        for row, cells in sheet.rows.items():
            if UNSAVED in cells:
                column = list(sheet.slots)[cells.index(UNSAVED)] + 1
                raise RunError(f"{name}:{row + 1}: column {column} of {title} {UNSAVED_REASON}.")


def _fill_merged_cells(sheet: Sheet) -> None:
    """A cell merged downwards holds for each row that has a cell of its own."""
    filled = sorted(sheet.rows)
    for top, bottom, column in sheet.merges:
        rows = filled[bisect_right(filled, top) : bisect_right(filled, bottom)]
        sheet.quota.take_area(len(rows))
        for row in rows:
            sheet.put(row, column, sheet.get(top, column))


def _kept_columns(sheet: Sheet) -> list[int]:
    return sorted({at for each in sheet.slots for at in range(max(0, each - WIDEST_GAP), each + 1)})


def _rows(sheet: Sheet) -> Iterator[list[str]]:
    unused = len(sheet.slots)
    slots = [sheet.slots.get(column, unused) for column in _kept_columns(sheet)]
    for row in range(max(sheet.rows, default=-1) + 1):
        cells = sheet.rows.get(row, [])
        yield cells and [cells[slot] if slot < len(cells) else "" for slot in slots]


def _text(sheet: Sheet, is_table: bool) -> Iterator[bytes]:
    rows, width = _rows(sheet), len(_kept_columns(sheet))
    while some := list(islice(rows, CELLS_AT_ONCE // max(10, width))):
        text = io.StringIO()
        # Lines pasted into one column are still lines, and have separators of their own.
        if is_table and width > 1:
            csv.writer(text, delimiter="\t").writerows(some)
        else:
            text.writelines("\t".join(row) + "\n" for row in some)
        yield text.getvalue().encode()
