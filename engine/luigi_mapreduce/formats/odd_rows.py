"""Rows that are no plain record, one by one: each is skipped, rejected, or stops the run."""

from typing import TYPE_CHECKING, Any

import polars as pl

from luigi_mapreduce.counters import HEADINGS
from luigi_mapreduce.errors import RecordError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Layout, Tally, wording
from luigi_mapreduce.formats.cells import OVERFLOW
from luigi_mapreduce.formats.columns import SHEET_ERRORS, fold, is_number
from luigi_mapreduce.formats.remarks import is_lone_cell, is_note, is_remark
from luigi_mapreduce.formats.sample import Ambiguous, Sample, trimmed
from luigi_mapreduce.formats.survey import join_quoted_lines

if TYPE_CHECKING:
    from luigi_mapreduce.formats.table import Table

LONGEST_SHOWN_RECORD = 100  # lines


def judge(table: "Table", odd: pl.DataFrame, block: Block, tally: Tally) -> None:
    """Skip repeated headers, the titles above them and notes. Every other odd row is a bad record."""
    layout = block.layout
    assert layout
    # Where a value may be left out, a line without one loses nothing by being skipped.
    has_notes = layout.header and table.numbers and all("" in column.absent for column in table.numbers.values())
    # Lone cells, which are titles if a header follows.
    waiting: list[dict[str, Any]] = []

    def reject(rows: list[dict[str, Any]]) -> None:
        for row in rows:
            line = row[LINE_INDEX]
            tally.reject(block.place(line), _fault(table, layout, row, _cells(row, block)), _text(block, line))
        rows.clear()

    previous = -1
    for row in odd.iter_rows(named=True):
        if row["_row"] != previous + 1:
            reject(waiting)
        previous, cells = row["_row"], _cells(row, block)
        if wording(cells) in layout.titles:
            tally.counters[HEADINGS] += 1
        elif _repeats_header(table, cells, block, row[LINE_INDEX]):
            tally.counters[HEADINGS] += 1 + len(waiting)
            waiting.clear()
        elif layout.repeats_title(cells) or is_remark(cells) or (has_notes and is_note(cells)):
            tally.counters[HEADINGS] += 1
        elif layout.titles and is_lone_cell(cells) and not is_number("".join(cells)):
            waiting.append(row)
            if len(waiting) > len(layout.titles):
                reject([waiting.pop(0)])
        else:
            waiting.append(row)
            reject(waiting)
    reject(waiting)


def _text(block: Block, line: int) -> str:
    """The record that starts on a line, with any line breaks that it has within quotes."""
    assert block.layout
    if not (text := block.text(line)).count('"') % 2:
        return text
    joined = join_quoted_lines(block.text(line, LONGEST_SHOWN_RECORD).encode(), block.layout.dialect)
    return joined.partition(b"\n")[0].decode().replace("\r", "\n")


def _cells(row: dict[str, Any], block: Block) -> list[str]:
    assert block.layout
    cells = [row[str(at)] for at in range(block.layout.width)]
    return block.layout.dialect.cells(_text(block, row[LINE_INDEX])) if row[OVERFLOW] or None in cells else cells


def _repeats_header(table: "Table", cells: list[str], block: Block, line: int) -> bool:
    layout = block.layout
    assert layout
    header = [" ".join(each.split()) for each in trimmed(cells)]
    pairs = zip(header, layout.header, strict=False)
    if len(header) == len(trimmed(layout.header)) and all(not new or fold(new) == fold(old) for new, old in pairs):
        return True
    if not table.is_header(cells):
        return False
    try:
        fields = table.assign(Sample(header, [["0"] * len(header)]))
    except Ambiguous:
        if sum(map(table.is_heading, header)) < 2 or any(map(table.is_label, header[:1])):
            return False
        fields = {}
    by_heading = not all(fields.values())
    if tuple(fields.items()) != layout.fields or by_heading:
        # No allowance for bad records may let this through: every row below would be misread.
        detail = "A second table starts here, with other columns than the first. Save it as a file of its own."
        raise RecordError(block.place(line), block.text(line), "Reading", detail)
    return True


def _fault(table: "Table", layout: Layout, row: dict[str, Any], cells: list[str]) -> str:
    if any(each.startswith('"') and each.count('"') == 1 for each in cells):
        return "a quote opens and never closes"
    if row[OVERFLOW] or len(cells) < layout.required:
        return f"expected {layout.width} fields parted by {layout.dialect.name}, found {len(trimmed(cells))}"
    for name, positions in layout.fields:
        for at in positions:
            if name in table.numbers:
                try:
                    table.numbers[name].parse(cells[at], layout.dialect)
                except ValueError as error:
                    return f"the {name} {error}"
            elif not any(cells[each] for each in positions):
                return f"the {name} is empty"
            elif cells[at] in SHEET_ERRORS:
                return f"the {name} is the spreadsheet error {cells[at]}"
    return "a quote does not close where its field ends"
