"""From a block's cells to a job's typed rows. Polars takes the ordinary rows; Python judges the few odd ones."""

import re
from typing import TYPE_CHECKING, Any

import polars as pl

from engine.counters import HEADINGS, NO_VALUE, TOTALS
from engine.errors import RecordError
from engine.reading.block import LINE_INDEX, Block, Layout, Tally
from engine.reading.cells import OVERFLOW, cell, split_cells
from engine.reading.columns import is_number
from engine.reading.records import LONGEST_TITLE
from engine.reading.survey import Ambiguous, Sample, trimmed

if TYPE_CHECKING:
    from engine.reading.table import Table

# One cell that ends in a small number may be a record with a mistyped separator, so it is no note.
MISTYPED_RECORD = re.compile(r"\D+\d{1,3}([.,]\d+)?\D{0,2}")


def read_rows(table: "Table", block: Block, tally: Tally) -> pl.DataFrame:
    layout = block.layout
    assert layout
    cells = _without_filler(split_cells(block.data, layout), table, layout, tally)
    odd = pl.col(OVERFLOW) | cell(layout.required - 1).is_null()
    numbers = {}
    for name, positions in layout.fields:
        for at in positions if name in table.numbers else ():
            numbers[f"number {at}"], faulty = table.numbers[name].read(cells[str(at)], layout.dialect)
            odd |= cell(at).is_null() | cell(at).is_in(faulty) if faulty or cells[str(at)].has_nulls() else False
    has_value = pl.any_horizontal(pl.col(name).is_not_null() for name in numbers) if numbers else pl.lit(True)
    for name, positions in layout.fields:
        for at in positions if name not in table.numbers else ():
            odd |= cell(at).is_null() | ((cell(at) == "") & has_value & bool(table.columns))
    for at in layout.unused:
        odd |= cell(at).str.contains(r"^[-+]?\d+([.,]\d+)?$").fill_null(False)
    if layout.header and not numbers:
        odd |= pl.all_horizontal(cell(at).eq_missing(heading) for at, heading in enumerate(layout.header))
    cells = cells.with_columns(**numbers)
    is_odd = cells.select(odd).to_series()
    if is_odd.any():
        _judge(table, cells.with_row_index("_row").filter(is_odd), block, tally)
        cells = cells.filter(~is_odd)
    return _select(table, cells, layout, tally)


def _without_filler(cells: pl.DataFrame, table: "Table", layout: Layout, tally: Tally) -> pl.DataFrame:
    """Drop blank rows and totals."""
    if (cells["0"] == "").any():
        empty = (cell(at).fill_null("") == "" for at in range(1, layout.width))
        cells = cells.filter(pl.col(OVERFLOW) | ~pl.all_horizontal(cell(0).eq_missing(""), *empty))
    if layout.labels:
        cases = {spell(word) for word in table.totals for spell in (str, str.upper, str.title, str.capitalize)}
        spellings = [word + end for word in cases for end in ("", ":", "：")]
        is_total = pl.any_horizontal(cell(at).is_in(spellings) for at in layout.labels).fill_null(False)
        if count := (totals := cells.select(is_total).to_series()).sum():
            tally.counters[TOTALS] += int(count)
            cells = cells.filter(~totals)
    return cells


def _select(table: "Table", cells: pl.DataFrame, layout: Layout, tally: Tally) -> pl.DataFrame:
    """The job's columns, with a row for each of a wide table's number columns."""
    wide = max((positions for name, positions in layout.fields if name in table.numbers), key=len, default=(0,))

    def field(name: str, positions: tuple[int, ...], turn: int) -> pl.Expr:
        if not positions:
            return pl.lit(layout.header[wide[turn]])
        at = positions[turn % len(positions)]
        return pl.col(f"number {at}") if name in table.numbers else cell(at)

    rows = pl.concat(
        cells.select(LINE_INDEX, *(field(name, positions, turn).alias(name) for name, positions in layout.fields))
        for turn in range(len(wide))
    )
    if any(rows[name].has_nulls() for name in table.numbers):
        present = rows.drop_nulls(list(table.numbers))
        tally.counters[NO_VALUE] += rows.height - present.height
        return present
    return rows


def _judge(table: "Table", odd: pl.DataFrame, block: Block, tally: Tally) -> None:
    """Skip repeated headers, the titles above them and notes. Every other odd row is a bad record."""
    layout = block.layout
    assert layout
    waiting: list[dict[str, Any]] = []

    def settle(rows: list[dict[str, Any]], above_header: bool) -> None:
        for row in rows:
            cells = _cells(row, block)
            filled = list(filter(None, cells))
            is_note = len(filled) == 1 and '"' not in filled[0] and not MISTYPED_RECORD.fullmatch(filled[0])
            is_title = len(filled) == 1 or (layout.titles and len(trimmed(cells)) != layout.width)
            if table.numbers and layout.header and (is_note or (above_header and is_title)):
                tally.counters[HEADINGS] += 1
            else:
                line = row[LINE_INDEX]
                tally.reject(block.place(line), _fault(table, layout, row, cells), block.text(line))

    for row in odd.iter_rows(named=True):
        if waiting and (row["_row"] != waiting[-1]["_row"] + 1 or len(waiting) > LONGEST_TITLE):
            settle(waiting, above_header=False)
            waiting = []
        cells = _cells(row, block)
        if " ".join(cells) in layout.titles:
            tally.counters[HEADINGS] += 1
        elif _repeats_header(table, cells, block, row[LINE_INDEX]):
            settle(waiting, above_header=True)
            waiting = []
            tally.counters[HEADINGS] += 1
        else:
            waiting.append(row)
    settle(waiting, above_header=False)


def _cells(row: dict[str, Any], block: Block) -> list[str]:
    assert block.layout
    cells = [row[str(at)] for at in range(block.layout.width)]
    return block.layout.dialect.cells(block.text(row[LINE_INDEX])) if row[OVERFLOW] or None in cells else cells


def _repeats_header(table: "Table", cells: list[str], block: Block, line: int) -> bool:
    layout = block.layout
    assert layout
    header = [" ".join(each.split()) for each in trimmed(cells)]
    if layout.header and all(mine in ("", theirs) for mine, theirs in zip(header, layout.header, strict=False)):
        return len(header) == len(trimmed(layout.header))
    if not table.is_header(cells):
        return False
    try:
        fields = table.assign(Sample(header, [["0"] * len(header)]))
    except Ambiguous:
        return False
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
            elif not cells[at]:
                return f"the {name} is empty"
    at = next(at for at in layout.unused if at < len(cells) and is_number(cells[at]))
    return f"column {at + 1} is empty at the top of the file, but holds a number here"
