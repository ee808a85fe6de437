"""Reading a block by its schema. Cells are read vectorised, and only odd rows one by one."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl

from luigi_mapreduce.counters import NO_VALUE
from luigi_mapreduce.errors import RecordError
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext, Schema
from luigi_mapreduce.formats.table.cells import MISFIT, RECORD, cell, split_cells, typed_cells
from luigi_mapreduce.formats.table.columns import (
    SHEET_ERRORS,
    UNSAVED,
    UNSAVED_REASON,
    Text,
    fold,
    is_number,
)
from luigi_mapreduce.formats.table.head import Columns, fault, number_fields, text_fields
from luigi_mapreduce.formats.table.matching import has_all
from luigi_mapreduce.formats.table.rows import is_remark, trimmed

SAMPLED_CELLS = 10_000
SECOND_TABLE = (
    "A second table starts here, with other columns than the first. Save it as a file of its own."
)


class BlockReader:
    """Turns one block into the job's columns, and counts or rejects the rows that it leaves out."""

    def __init__(
        self, columns: Columns, patterns: Mapping[str, str], block: Block, context: MapContext
    ) -> None:
        assert block.layout
        self._columns, self._block, self._context = columns, block, context
        self._patterns = patterns
        self._schema: Schema = block.layout
        self._numbers = number_fields(columns, self._schema)

    def rows(self) -> pl.DataFrame:
        """Return the job's columns and LINE_INDEX."""
        cells = self._cells()
        if self._schema.rules:
            cells = self._by_rules(cells)
        self._refuse_unsaved_formulas(cells)
        rows = self._selected(self._sound(cells))
        gappy = [name for name, _, _ in self._numbers if rows[name].has_nulls()]
        if not gappy:
            return rows
        present = rows.drop_nulls(gappy)
        self._context.counters[NO_VALUE] += rows.height - present.height
        return present

    @cached_property
    def _may_have_errors(self) -> bool:
        return self._block.frame is not None or b"#" in self._block.data

    def _cells(self) -> pl.DataFrame:
        block, schema = self._block, self._schema
        numbers = [at for _, column, at in self._numbers if not column.numeric_marks]
        if block.frame is None:
            cells = split_cells(block, schema, numbers)
        else:
            cells = typed_cells(block.frame, schema, numbers)
        if not schema.skipped:
            return cells
        return self._skipping(cells, cells[RECORD].is_in(schema.skipped))

    def _skipping(self, cells: pl.DataFrame, is_skipped: pl.Series) -> pl.DataFrame:
        self._context.skip(int(is_skipped.sum()))
        return cells.filter(~is_skipped) if is_skipped.any() else cells

    def _by_rules(self, cells: pl.DataFrame) -> pl.DataFrame:
        is_open = pl.repeat(True, cells.height, eager=True)
        is_skipped = ~is_open
        for rule in self._schema.rules:
            matches = is_open & _matches(cells, rule.positions, rule.expanded(self._patterns))
            if rule.action == "stop" and matches.any():
                raise self._stop(cells.filter(matches)[LINE_INDEX][0], rule.reason)
            if rule.action == "skip":
                is_skipped |= matches
            is_open &= ~matches
        return self._skipping(cells, is_skipped)

    def _refuse_unsaved_formulas(self, cells: pl.DataFrame) -> None:
        """Such a cell has a value that we cannot see, so it is never just a bad record."""
        if not (self._may_have_errors and self._block.frame is None):
            return
        used = {at for _, positions in self._schema.fields for at in positions if at >= 0}
        for at in sorted(used):
            lines = cells.filter(cell(at) == UNSAVED)[LINE_INDEX]
            if len(lines):
                raise self._stop(lines[0], f"Column {at + 1} {UNSAVED_REASON}.")

    def _stop(self, line: int, reason: str) -> RecordError:
        return RecordError(self._block.place(line), self._block.text(line), "Reading", reason)

    def _sound(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that are records, with the number at position 2 as `number 2`."""
        schema, odd, numbers = self._schema, [pl.col(MISFIT)], {}
        for _, column, at in self._numbers:
            numbers[f"number {at}"], faulty = column.read(cells[str(at)], schema.dialect)
            if faulty:
                odd.append(cell(at).is_in(faulty))
        odd += [pl.col(f"number {at}") > Decimal(most) for at, most in schema.maxima]
        for _, (at, *_) in text_fields(self._columns, schema):
            odd.append(cell(at) == "")
            if self._may_have_errors:
                odd.append(cell(at).is_in(SHEET_ERRORS))
        if self._block.frame is None:
            for top in filter(any, (schema.header, *schema.titles)):
                # Its first cell is enough to notice such a row when it comes again.
                at, first = next(each for each in enumerate(top) if each[1])
                if at < schema.width and cells[str(at)].dtype == pl.String:
                    odd.append(cell(at) == first)
        cells = cells.with_columns(**numbers)
        odd_rows = cells.filter(pl.any_horizontal(odd)).iter_rows(named=True)
        dropped = [row[LINE_INDEX] for row in odd_rows if self._drops(row)]
        return cells.filter(~pl.col(LINE_INDEX).is_in(dropped)) if dropped else cells

    def _drops(self, row: dict[str, Any]) -> bool:
        """Skip or reject an odd row and return True, unless it proves sound."""
        schema, block, line = self._schema, self._block, row[LINE_INDEX]
        if row[MISFIT]:
            cells = schema.cells(row[RECORD])
        else:
            values = (row.get(str(at)) for at in range(schema.width))
            cells = ["" if value is None else str(value) for value in values]
        if not any(cells):
            return True
        reason = fault(self._columns, schema, cells)
        if row[MISFIT] and not reason:
            reason = "a quote does not close where its field ends"
        if self._is_header_or_title(cells, bool(reason)) or (reason and is_remark(cells)):
            self._context.skip()
        elif not reason:
            return False
        elif self._is_other_header(cells):
            # No limit on bad records may let this through: every row below would be misread.
            raise self._stop(line, SECOND_TABLE)
        else:
            self._context.reject(block.place(line), reason, row[RECORD] or block.text(line))
        return True

    def _is_header_or_title(self, cells: Sequence[str], is_faulty: bool) -> bool:
        """A row that could be a record must repeat one to the letter."""
        schema = self._schema
        headings = [" ".join(each.split()) for each in trimmed(cells)]
        if headings == list(schema.header) or tuple(trimmed(cells)) in schema.titles:
            return True
        return is_faulty and (
            list(map(fold, headings)) == list(map(fold, schema.header))
            or _wording(cells) in map(_wording, schema.titles)
        )

    def _is_other_header(self, cells: Sequence[str]) -> bool:
        if len(self._columns) < 2 or any(map(is_number, cells)):
            return False
        shared = {*map(fold, cells)} & {*map(fold, self._schema.header)} - {""}
        return has_all(self._columns, cells) or (bool(shared) and sum(map(bool, cells)) > 1)

    def _selected(self, cells: pl.DataFrame) -> pl.DataFrame:
        schema, block = self._schema, self._block
        fields, labels = dict(schema.fields), dict(schema.labels)
        cells = self._with_sections(self._tidied(cells))
        numbers = {name for name, _, _ in self._numbers}

        def column(name: str, turn: int) -> pl.Expr:
            if name in labels:
                return pl.lit(labels[name][turn])
            if name not in fields:
                return pl.lit(block.folders[name], pl.String)
            positions = fields[name]
            if name in numbers:
                return pl.col(f"number {positions[turn % len(positions)]}")
            if len(positions) == 1:
                return pl.col(str(positions[0]))
            return pl.concat_str(map(str, positions), separator=" ").str.strip_chars(" ")

        folders = () if self._columns else block.folders
        names = dict.fromkeys([*self._columns, *fields, *labels, *folders])
        turns = max((len(fields[name]) for name in numbers), default=1)
        return pl.concat(
            cells.select(LINE_INDEX, *(column(name, turn).alias(name) for name in names))
            for turn in range(turns)
        )

    def _tidied(self, cells: pl.DataFrame) -> pl.DataFrame:
        block = self._block
        for name, positions in text_fields(self._columns, self._schema):
            column = self._columns[name]
            if not (isinstance(column, Text) and column.tidy):
                continue
            if block.frame is not None or b'"' in block.data or not block.data.isascii():
                cells = cells.with_columns(column.tidy(cells[str(at)]) for at in positions)
        return cells

    def _with_sections(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Add the cells of each row's section, at the positions -1, -2 and so on."""
        if not self._schema.sections:
            return cells
        starts, texts = zip(*self._schema.sections, strict=True)
        positions = range(-len(texts[0]), 0)
        if len(starts) == 1:
            return cells.with_columns(pl.lit(texts[0][at]).alias(str(at)) for at in positions)
        lines = self._block.lines_in_chunk(cells[LINE_INDEX])
        sections = pl.Series(starts[1:]).search_sorted(lines, "right")
        return cells.with_columns(
            pl.Series(str(at), [each[at] for each in texts]).gather(sections) for at in positions
        )


def _matches(cells: pl.DataFrame, positions: Sequence[int], pattern: str) -> pl.Series:
    """Return whether each row's cells at some positions match a pattern."""
    first, *others = map(cell, positions)
    text = pl.concat_str(first, *others, separator=" ").str.strip_chars(" ") if others else first
    texts = cells.select(text).to_series()
    # Where there are few distinct texts, finding them is quicker than matching every row.
    are_few = 10 * texts.head(SAMPLED_CELLS).n_unique() < SAMPLED_CELLS
    if are_few and not texts.unique().str.contains(pattern).any():
        return pl.repeat(False, len(texts), eager=True)
    return texts.str.contains(pattern).fill_null(False)


def _wording(cells: Sequence[str]) -> str:
    """Return a row's text with all numbers alike, since `Week 2` repeats the title `Week 1`."""
    return re.sub(r"\d+", "0", "\t".join(cells).rstrip())
