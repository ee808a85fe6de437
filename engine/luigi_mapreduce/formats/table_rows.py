"""From a block's cells to a job's typed rows, vectorised. The few odd rows are handed on to be judged."""

from typing import TYPE_CHECKING

import polars as pl

from luigi_mapreduce.counters import NO_VALUE
from luigi_mapreduce.errors import RecordError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Layout, Tally
from luigi_mapreduce.formats.cells import OVERFLOW, cell, joined_text, split_cells
from luigi_mapreduce.formats.columns import SHEET_ERRORS, Text
from luigi_mapreduce.formats.odd_rows import judge
from luigi_mapreduce.formats.totals import without_totals

if TYPE_CHECKING:
    from luigi_mapreduce.formats.table import Table


def read_rows(table: "Table", block: Block, tally: Tally) -> pl.DataFrame:
    layout = block.layout
    assert layout
    number_positions = table.number_positions(layout)
    # Such a header would pass for a record if it came again, and must be compared as text.
    has_numbered_header = layout.header and all(table.is_value(layout.header[at]) for at in number_positions)
    has_marks = any(column.numeric_marks for column in table.numbers.values())
    cells = split_cells(block.data, layout, () if has_numbered_header or has_marks else number_positions)
    cells = without_totals(_without_blank_rows(cells, layout), table, block, tally)
    odd = pl.col(OVERFLOW) | pl.col(str(layout.required - 1)).is_null()
    numbers = {}
    for name, positions in layout.fields:
        for at in positions if name in table.numbers else ():
            numbers[f"number {at}"], faulty = table.numbers[name].read(cells[str(at)], layout.dialect)
            odd |= cell(at).is_null() | cell(at).is_in(faulty) if faulty or cells[str(at)].has_nulls() else False
    has_value = pl.any_horizontal(pl.col(name).is_not_null() for name in numbers) if numbers else pl.lit(True)
    for name, positions in layout.fields:
        if positions and name not in table.numbers:
            text = joined_text(map(cell, positions))
            lacks_text = (text == "") | text.is_in(SHEET_ERRORS) if b"#" in block.data else text == ""
            odd |= text.is_null() | (lacks_text & has_value & bool(table.columns))
    for at in layout.unused:
        _check_unused(table, cells, at, block)
    if has_numbered_header:
        odd |= pl.all_horizontal(cell(at).fill_null("") == heading for at, heading in enumerate(layout.header))
    if layout.title_labels:
        odd |= cell(0).is_in(layout.title_labels).fill_null(False)
    cells = cells.with_columns(**numbers)
    is_odd = cells.select(odd).to_series()
    if is_odd.any():
        odd_rows = cells.with_row_index("_row").filter(is_odd).with_columns(map(cell, range(layout.width)))
        judge(table, odd_rows, block, tally)
        cells = cells.filter(~is_odd)
    return _select(table, cells, block, tally)


def _without_blank_rows(cells: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    if cells["0"].dtype == pl.String and (cells["0"] == "").any():
        empty = (cell(at).fill_null("") == "" for at in range(1, layout.width))
        return cells.filter(pl.col(OVERFLOW) | ~pl.all_horizontal(cell(0).eq_missing(""), *empty))
    return cells


def _check_unused(table: "Table", cells: pl.DataFrame, at: int, block: Block) -> None:
    """Stop as the survey would have, had it seen a number in this column."""
    numbers = cells.filter(~pl.col(OVERFLOW), cell(at).str.contains(r"^[-+]?\d+([.,]\d+)?$"))
    if numbers.height:
        line = numbers[LINE_INDEX][0]
        doubt = f"Column {at + 1} is empty at the top of the file, but holds a number here."
        raise RecordError(block.place(line), block.text(line), "Reading", f"{doubt} {table.advice([*table.numbers])}")


def _select(table: "Table", cells: pl.DataFrame, block: Block, tally: Tally) -> pl.DataFrame:
    """The job's columns, with a row for each of a wide table's number columns."""
    layout = block.layout
    assert layout
    wide = max((positions for name, positions in layout.fields if name in table.numbers), key=len, default=(0,))

    def field(name: str, positions: tuple[int, ...], turn: int) -> pl.Expr:
        if not positions:
            return pl.lit(layout.header[wide[turn]])
        if name in table.numbers:
            return pl.col(f"number {positions[turn % len(positions)]}")
        column = table.columns.get(name)
        return joined_text(
            column.read(cell(at), block.data) if isinstance(column, Text) else cell(at) for at in positions
        )

    extras = {name: cell(at) for name, at in layout.extras}
    rows = pl.concat(
        cells.select(LINE_INDEX, *(field(name, at, turn).alias(name) for name, at in layout.fields), **extras)
        for turn in range(len(wide))
    )
    if any(rows[name].has_nulls() for name in table.numbers):
        present = rows.drop_nulls(list(table.numbers))
        tally.counters[NO_VALUE] += rows.height - present.height
        return present
    return rows
