"""From a block's cells to a job's typed rows. Polars takes the ordinary rows; Python judges the few odd ones."""

from typing import TYPE_CHECKING, Any

import polars as pl

from engine.counters import HEADINGS, NO_VALUE, TOTALS
from engine.errors import RecordError
from engine.reading.block import LINE_INDEX, Block, Layout, Tally, wording
from engine.reading.cells import OVERFLOW, cell, split_cells
from engine.reading.columns import fold, is_number
from engine.reading.remarks import is_lone_cell, is_note, is_remark
from engine.reading.survey import Ambiguous, Sample, join_quoted_lines, trimmed
from engine.reading.totals import is_total

if TYPE_CHECKING:
    from engine.reading.table import Table

LONGEST_SHOWN_RECORD = 100  # lines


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
        _check_unused(table, cells, at, block)
    # Such a header or title would pass for a record if it came again.
    if layout.header and all(table.is_value(layout.header[at]) for at in table.number_positions(layout)):
        odd |= pl.all_horizontal(cell(at).fill_null("") == heading for at, heading in enumerate(layout.header))
    if layout.title_labels:
        odd |= cell(0).is_in(layout.title_labels).fill_null(False)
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
    for at in layout.labels:
        if count := (totals := is_total(cells[str(at)], table.totals)).sum():
            tally.counters[TOTALS] += int(count)
            cells = cells.filter(~totals)
    return cells


def _check_unused(table: "Table", cells: pl.DataFrame, at: int, block: Block) -> None:
    """Stop as the survey would have, had it seen a number in this column."""
    numbers = cells.filter(~pl.col(OVERFLOW), cell(at).str.contains(r"^[-+]?\d+([.,]\d+)?$"))
    if numbers.height:
        line = numbers[LINE_INDEX][0]
        doubt = f"Column {at + 1} is empty at the top of the file, but holds a number here."
        raise RecordError(block.place(line), block.text(line), "Reading", f"{doubt} {table.advice([*table.numbers])}")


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
            elif not cells[at]:
                return f"the {name} is empty"
    return "a quote does not close where its field ends"
