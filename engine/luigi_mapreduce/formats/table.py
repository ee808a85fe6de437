"""Tables: the columns that a job asks for, and the rules by which a file's columns are matched to them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from luigi_mapreduce.formats.alike import look_of
from luigi_mapreduce.formats.base import Format, Hints
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Layout, Tally
from luigi_mapreduce.formats.columns import Column, Number, fold, is_number
from luigi_mapreduce.formats.dialect import DIALECTS, Dialect
from luigi_mapreduce.formats.records import Records
from luigi_mapreduce.formats.remarks import is_remark
from luigi_mapreduce.formats.sample import Ambiguous, Fields, Sample
from luigi_mapreduce.formats.survey import HEAD, survey
from luigi_mapreduce.formats.table_rows import read_rows

# Not on the table itself, whose attributes are part of a job's fingerprint.
_surveyed: "WeakKeyDictionary[Table, dict[object, tuple[Layout, int]]]" = WeakKeyDictionary()


class Table(Format):
    """Delimited text or a workbook. With no columns named, the first row is the header and every cell is text."""

    dialects: Sequence[Dialect] = DIALECTS
    totals: frozenset[str] = frozenset()
    """Labels of rows that sum up the others, which are skipped."""
    total_endings: frozenset[str] = frozenset()
    """How longer labels end, as `Class 3 average` does."""

    def __init__(self, **columns: Column) -> None:
        self.columns = columns

    def is_heading(self, cell: str) -> bool:
        return fold(cell) in self._headings

    def is_header(self, cells: Sequence[str]) -> bool:
        """A header holds a known heading and, unless the user named one as a heading, no value."""
        values = [cell for cell in cells if cell and self.is_value(cell)]
        return not values and any(map(self.is_heading, cells)) and sum(map(bool, cells)) >= min(2, len(self.columns))

    def is_label(self, cell: str) -> bool:
        """Whether a cell opens a title such as `Class:, 3`, and so no record."""
        return cell.endswith((":", "："))

    def is_value(self, cell: str) -> bool:
        return cell.isdecimal() or any(column.accepts(cell) for column in self.numbers.values())

    def assign(self, sample: Sample) -> Fields:
        """The positions of each column. Raises Ambiguous rather than guess."""
        if not self.columns:
            return {heading: (at,) for at, heading in enumerate(sample.header) if heading}
        if not sample.header:
            return self.assign_by_position(sample)
        fields = {name: self.find(name, sample) for name in self.columns}
        if missing := [name for name, positions in fields.items() if not positions]:
            raise Ambiguous(f"no column is headed {missing[0]!r}. {self.advice(missing)}")
        return fields

    def assign_by_position(self, sample: Sample) -> Fields:
        """With no header, only the job's own layout is assumed: its columns, in order, and no others."""
        fields = {name: self.find(name, sample) for name in self.columns}
        taken = {at for positions in fields.values() for at in positions}
        free = [at for at in sample.filled if at not in taken]
        missing = [name for name, positions in fields.items() if not positions]
        if missing and len(free) > len(missing):
            raise Ambiguous(
                f"there is no header, and {len(sample.filled)} columns where {', '.join(self.columns)} "
                f"were expected. {self.advice(missing)}"
            )
        if len(free) < len(missing):  # Each short row is then a bad record, with its line.
            free = [at for at in range(len(self.columns)) if at not in taken]
        return fields | {name: (at,) for name, at in zip(missing, free, strict=False)}

    def find(self, name: str, sample: Sample) -> tuple[int, ...]:
        """Where the user says that a column is, or else where the header does."""
        column = self.columns[name]
        if column.chosen:
            is_one = fold(column.chosen) in map(fold, sample.header)
            return sample.positions([column.chosen] if is_one else column.chosen.replace("，", ",").split(","))
        headings = set(map(fold, (name, *column.headings)))
        found = tuple(at for at, heading in enumerate(sample.header) if fold(heading) in headings)
        if len(found) > 1:
            raise Ambiguous(f"{sample.names(found)} could each be the {name}. {self.advice([name])}")
        return found

    def heading_of(self, upper: str, lower: str) -> str:
        """The one heading that a header of two rows gives a column."""
        return lower

    def extras(self, sample: Sample, fields: Fields) -> dict[str, int]:
        """Columns that the job can use if a file has them. Their names start with `_`."""
        return {}

    def labels(self, sample: Sample, fields: Fields) -> Iterable[int]:
        """The columns in which a totals row may have its label, besides the job's own."""
        return []

    def doubtful_labels(self, sample: Sample) -> Iterable[int]:
        """The columns in which a word such as `Average` may be a totals row's label, or part of a record."""
        return []

    def advice(self, names: Sequence[str]) -> str:
        return f"Give the file a header that names {', '.join(names)}."

    def number_positions(self, layout: Layout) -> list[int]:
        return [at for name, positions in layout.fields if name in self.numbers for at in positions]

    @cached_property
    def numbers(self) -> dict[str, Number]:
        return {name: column for name, column in self.columns.items() if isinstance(column, Number)}

    @cached_property
    def _headings(self) -> set[str]:
        chosen = [column.chosen for column in self.columns.values()]
        parts = [part for each in chosen for part in (each, *each.replace("，", ",").split(","))]
        known = [heading for name, column in self.columns.items() for heading in (name, *column.headings)]
        return {fold(heading) for heading in (*known, *parts) if heading and not is_number(heading)}

    def survey(self, records: Records, name: str, hints: Hints, is_sheet: bool) -> tuple[Layout, int]:
        look = look_of(records.peek(HEAD), len(self.columns))
        if look is None:
            return survey(self, records, name, hints, is_sheet)
        known = _surveyed.setdefault(self, {})
        if (key := (look, hints, is_sheet)) not in known:
            known[key] = survey(self, records, name, hints, is_sheet)
        return known[key]

    def is_data(self, layout: Layout | None, line: bytes) -> bool:
        if layout is None or not layout.header:
            return True
        cells = layout.dialect.cells(line.decode(errors="ignore"))
        return sum(map(bool, cells)) > 1 and not (layout.repeats_title(cells) or is_remark(cells))

    def describe(self, layout: Layout | None) -> str:
        assert layout
        columns = (
            f"{name} = " + (", ".join(layout.header[at] if layout.header else f"column {at + 1}" for at in positions))
            if positions
            else f"{name} = the heading"
            for name, positions in layout.fields
        )
        separator = [] if layout.is_sheet else [f"parted by {layout.dialect.name}"]
        return "; ".join([*separator, *(columns if self.columns else [", ".join(layout.header)])])

    def frame(self, block: Block, tally: Tally) -> pl.DataFrame:
        return read_rows(self, block, tally)

    def records(self, block: Block, tally: Tally) -> Iterable[tuple[int, dict[str, Any]]]:
        rows = self.frame(block, tally).sort(LINE_INDEX, maintain_order=True)
        return zip(rows[LINE_INDEX], rows.drop(LINE_INDEX).iter_rows(named=True), strict=True)
