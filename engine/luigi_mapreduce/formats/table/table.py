"""Regular tables: the columns that a job asks for, matched to a file's and read vectorised."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import polars as pl
from msgspec.structs import replace

from luigi_mapreduce.counters import NO_VALUE
from luigi_mapreduce.errors import RecordError, RunError, excerpt
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext, Schema
from luigi_mapreduce.formats.table.cells import (
    MISFIT,
    RECORD,
    as_record,
    cell,
    split_cells,
    typed_cells,
)
from luigi_mapreduce.formats.table.columns import SHEET_ERRORS, Column, Number, fold, is_number
from luigi_mapreduce.formats.table.head import SAMPLE, Head, Row, is_remark, trimmed, usual_width
from luigi_mapreduce.formats.table.sniff import Sample, best_sample
from luigi_mapreduce.formats.text.dialect import (
    COMMA,
    DIALECTS,
    TAB,
    WHITESPACE,
    Dialect,
    dialect_for,
)
from luigi_mapreduce.formats.text.records import SNIFFED, Records
from luigi_mapreduce.plan import ReadOptions

MARKUP = re.compile(rb"\s*<(!doctype|html|head|meta|table|\?xml)[\s>]", re.IGNORECASE)
Fields = dict[str, tuple[int, ...]]


class Table(Format):
    """Delimited text, a workbook or a typed file. With no columns named, a header names them all.

    A subclass that knows more of its files overrides `lay_out`, and `select` to shape the rows.
    """

    dialects: Sequence[Dialect] = DIALECTS
    sees_whole_file = False
    """Whether `lay_out` gets a file's first 4 MB, and not 64 KB."""
    shows_percent = False
    """Whether a workbook's cell that shows 85% is read so, and not as 0.85."""

    def __init__(self, **columns: Column) -> None:
        self.columns = columns
        self.numbers = {
            name: column for name, column in columns.items() if isinstance(column, Number)
        }

    @property
    def keeps_types(self) -> bool:
        """Only with no columns named, since each of those has a type of its own."""
        return not self.columns

    def sniff(
        self, records: Records, name: str, read_options: ReadOptions, is_sheet: bool
    ) -> tuple[Schema, int]:
        """Find the dialects that the file may be in, and leave the rest to `lay_out`."""
        size = SNIFFED if self.sees_whole_file else SAMPLE
        data = records.peek(size)
        if MARKUP.match(top := data[:SAMPLE]):
            raise RunError(
                f"{name} is a web page or XML, whatever its name. Open it in Excel, and save it as .xlsx."
            )
        is_sheet = is_sheet and b"\t" in top
        dialects = [
            each for each in self.dialects if any(mark.encode() in top for mark in each.separators)
        ]
        if is_sheet or read_options.delimiter:
            dialects = [TAB if is_sheet else dialect_for(read_options.delimiter)]
        elif len(self.columns) < 2:  # One column needs no separator.
            is_csv = re.search(r"\.[ct]sv(\.\w+)?$", name.lower())
            dialects = [*(each for each in dialects if not (is_csv and each.runs)), COMMA]
        dialects = dialects or [WHITESPACE if WHITESPACE in self.dialects else self.dialects[0]]
        return self.lay_out(
            Head(name, data, len(data) < size, dialects, is_sheet, read_options.skip_rows + 1)
        )

    def sniff_frame(self, rows: pl.LazyFrame, name: str) -> Schema:
        """A typed file's columns are found by name, and nothing is read."""
        header = rows.collect_schema().names()
        head = Head(name, b"", False, [TAB], is_sheet=True)
        fields = (
            self._by_heading(head, header)
            if self.columns
            else {each: (at,) for at, each in enumerate(header)}
        )
        return Schema(TAB, tuple(header), len(header), tuple(fields.items()), is_sheet=True)

    def lay_out(self, head: Head) -> tuple[Schema, int]:
        """A file's layout, and the number of records down to its header. Raises RunError rather than guess."""
        sample = self.sample(head)
        header, last, titles, body = sample.headings, sample.header, sample.above, sample.body
        if (
            last
            and body
            and not self._has_all(header)
            and self._has_all(both := _joined(header, body[0].cells))
        ):
            header, last, titles, body = both, body[0], [*titles, last, body[0]], body[1:]
        if not self.columns:
            fields = _all_columns(head, header, body)
        else:
            fields = self._by_heading(head, header) if header else self.by_position(head, body, {})
        required = max((at + 1 for (at,) in fields.values()), default=1)
        width = max(required, len(header) or sample.width)
        layout = Schema(
            sample.dialect,
            tuple(header),
            width,
            tuple(fields.items()),
            required,
            is_sheet=head.is_sheet,
        )
        layout = replace(layout, titles=tuple(tuple(trimmed(row.cells)) for row in titles))
        self.check(head, layout, sample.above, body if len(body) > 1 else [])
        return layout, last.number if last else 0

    def sample(self, head: Head) -> Sample:
        """The first rows, in the dialect that fits them best."""
        return best_sample(head, self.find_header, self.has_value)

    def has_value(self, cells: Sequence[str]) -> bool:
        """Whether a row has a number, if the table needs one."""
        numbers = self.numbers.values()
        return not numbers or any(
            column.accepts(each) for each in reversed(cells) for column in numbers
        )

    def find_header(self, rows: Sequence[list[str]]) -> int | None:
        """The index of the header among the first rows, if there is one."""
        if self.columns:
            known = [
                0 if any(map(is_number, row)) else sum(map(bool, self._find(row).values()))
                for row in rows
            ]
            known = [
                count * (sum(map(bool, row)) >= min(2, len(self.columns)))
                for count, row in zip(known, rows, strict=True)
            ]
            return known.index(max(known)) if any(known) else None
        # A title is a lone cell. So is the header of two columns, if the first has no heading.
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda each: (widths[each], each), default=0)
        is_header = (
            sum(map(bool, row)) >= min(2, width) or (len(row) == width == 2 and not row[0])
            for row in rows
        )
        return next((at for at, found in enumerate(is_header) if found), 0) if rows else None

    def by_position(self, head: Head, body: Sequence[Row], known: Fields) -> Fields:
        """With no header, only the job's own layout is assumed: its columns, in order, and no others."""
        width = usual_width([row.cells for row in body])
        taken = {at for positions in known.values() for at in positions}
        free = [
            at
            for at in range(width)
            if at not in taken and any(any(row.cells[at : at + 1]) for row in body)
        ]
        missing = [name for name in self.columns if name not in known]
        if missing and len(free) > len(missing):
            why = f"there is no header, and {len(free) + len(taken)} columns, not just {', '.join(self.columns)}"
            raise head.refusal(
                f"{why}. {self.advice(missing)}\nIts first row is {excerpt(body[0].text)}"
            )
        if len(free) < len(missing):  # Each short row is then a bad record, with its line.
            free = [at for at in range(len(self.columns) + len(taken)) if at not in taken]
        return known | {name: (at,) for name, at in zip(missing, free, strict=False)}

    def advice(self, names: Sequence[str]) -> str:
        """What a user can do when these columns cannot be found."""
        return f"Give the file a header that names {', '.join(names)}."

    def check(self, head: Head, layout: Schema, above: Sequence[Row], body: Sequence[Row]) -> None:
        """Refuse a layout that reads none of `body`, or that would skip what may be a record."""
        for row in above:
            numbers = [
                row.cells[at] for _, at in self._number_fields(layout) if at < len(row.cells)
            ]
            is_title = (
                self.is_label(row.cells[0])
                or is_remark(row.cells)
                or not any(map(is_number, numbers))
            )
            if (
                not is_title
                and len(trimmed(row.cells)) == layout.width
                and not self.fault(layout, row.cells)
            ):
                why = f"{excerpt(row.text)} stands above the header, and may be a title or data"
                raise head.refusal(
                    f"{why}. Move it below the header, or skip it with --skip-rows {above[-1].line}.",
                    row,
                )
        if body and all(self.fault(layout, layout.cells(row.text)) for row in body):
            raise head.refusal(
                f"{self.fault(layout, layout.cells(body[0].text))}: {excerpt(body[0].text)}\nEvery row fails, so the "
                f"layout is wrong. It was read as {self.describe(layout)}. {self.advice(list(self.columns))}",
                body[0],
            )

    def is_label(self, text: str) -> bool:
        """Whether a cell opens a title such as `Week:, 3`, and so no record."""
        return text.endswith((":", "："))

    def describe(self, layout: Schema | None) -> str:
        """The separator, and where each column was found."""
        assert layout
        said = [] if layout.is_sheet else [f"separated by {layout.dialect.name}"]
        for name, positions in layout.fields if self.columns else ():
            headings = (
                layout.header[at] if any(layout.header[at : at + 1]) else f"column {at + 1}"
                for at in positions
            )
            said += (
                [f"{name} = {', '.join(headings) or 'the heading'}"] if name in self.columns else []
            )
        return "; ".join(
            [*said, *([] if self.columns else [", ".join(layout.header)]), *layout.notes]
        )

    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """Every cell is read vectorised. Only the few odd rows are looked at one by one."""
        layout = block.layout
        assert layout
        cells = self._cells(block, layout, context)
        odd = [pl.col(MISFIT)]
        numbers = {}
        for name, at in self._number_fields(layout):
            numbers[f"number {at}"], faulty = self.numbers[name].read(
                cells[str(at)], layout.dialect
            )
            odd += [cell(at).is_in(faulty)] if faulty else []
        no_text = ["", *SHEET_ERRORS] if block.frame is not None or b"#" in block.data else [""]
        for name, positions in layout.fields:
            for at in positions[:1] if name in self.columns and name not in self.numbers else ():
                odd.append(cell(at).is_in(no_text) if no_text[1:] else cell(at) == "")
        for top in filter(any, (layout.header, *layout.titles)) if block.frame is None else ():
            at, first = next(
                each for each in enumerate(top) if each[1]
            )  # Enough to know it when it comes again.
            odd += (
                [cell(at) == first]
                if at < layout.width and cells[str(at)].dtype == pl.String
                else []
            )
        cells = cells.with_columns(**numbers)
        if (odd_rows := cells.filter(pl.any_horizontal(odd))).height:
            dropped = [
                row[LINE_INDEX]
                for row in odd_rows.iter_rows(named=True)
                if self._drops(row, block, context)
            ]
            cells = cells.filter(~pl.col(LINE_INDEX).is_in(dropped)) if dropped else cells
        rows = self.select(cells, block, context)
        present = (
            rows.drop_nulls(list(self.numbers))
            if any(rows[name].has_nulls() for name in self.numbers)
            else rows
        )
        if present.height < rows.height:
            context.counters[NO_VALUE] += rows.height - present.height
        return present

    def select(self, cells: pl.DataFrame, block: Block, context: MapContext) -> pl.DataFrame:
        """The job's columns and LINE_INDEX, from the sound rows. Position 2 is the column `2`, or `number 2`."""
        assert block.layout
        fields = {
            name: pl.col(f"number {at}" if name in self.numbers else str(at))
            for name, (at,) in block.layout.fields
        }
        folders: Mapping[str, str | None] = {} if self.columns else block.folders
        fields |= {
            name: pl.lit(value, pl.String) for name, value in folders.items() if name not in fields
        }
        return cells.select(LINE_INDEX, *(column.alias(name) for name, column in fields.items()))

    def records(self, block: Block, context: MapContext) -> Iterable[tuple[int, dict[str, Any]]]:
        """A dict for each row."""
        rows = (
            block.frame.collect()
            if block.frame is not None and self.keeps_types
            else self.frame(block, context)
        )
        rows = rows.sort(LINE_INDEX, maintain_order=True)
        return zip(rows[LINE_INDEX], rows.drop(LINE_INDEX).iter_rows(named=True), strict=True)

    def plain_separator(self, layout: Schema | None) -> str | None:
        """The separator, if a file's lines are just a text and then a number, and are all to be read as they stand."""
        if (
            not layout
            or layout.width != 2
            or layout.skipped
            or layout.titles
            or layout.dialect.is_aligned
        ):
            return None
        kinds = {positions: name in self.numbers for name, positions in layout.fields}
        is_plain = (
            kinds == {(0,): False, (1,): True}
            and len(layout.fields) == 2
            and layout.dialect.separator.isascii()
        )
        has_marks = any(column.numeric_marks for column in self.numbers.values()) or any(
            map(is_number, layout.header)
        )
        return layout.dialect.separator if is_plain and not has_marks else None

    @staticmethod
    def as_record(schema: pl.Schema) -> pl.Expr:
        """A typed file's row as one line with tabs, by which a layout can skip it."""
        return as_record(schema)

    def fault(self, layout: Schema, cells: Sequence[str]) -> str:
        """Why a row is a bad record, or nothing."""
        if not layout.fits(cells):
            if any(each[:1] == '"' and each.count('"') == 1 for each in cells):
                return "a quote opens and never closes"
            return f"expected {layout.width} fields separated by {layout.dialect.name}, found {len(trimmed(cells))}"
        has_value = not self.numbers
        for name, at in self._number_fields(layout):
            try:
                has_value |= self.numbers[name].parse(cells[at], layout.dialect) is not None
            except ValueError as error:
                return f"the {name} {error}"
        for name, positions in layout.fields if has_value else ():
            if positions and name in self.columns and name not in self.numbers:
                if not (text := "".join(cells[at] for at in positions)):
                    return f"the {name} is empty"
                if text in SHEET_ERRORS:
                    return f"the {name} is the spreadsheet error {text}"
        return ""

    def is_aside(self, layout: Schema, cells: Sequence[str]) -> bool:
        """Whether a row that is no sound record is there for the reader."""
        return is_remark(cells) or _wording(cells) in map(_wording, layout.titles)

    def _drops(self, row: dict[str, Any], block: Block, context: MapContext) -> bool:
        """Skip or reject an odd row, unless it proves sound."""
        layout, line = block.layout, row[LINE_INDEX]
        assert layout
        cells = [
            "" if (value := row.get(str(at))) is None else str(value) for at in range(layout.width)
        ]
        cells = layout.cells(row[RECORD]) if row[MISFIT] else cells
        if not any(cells):
            return True
        fault = self.fault(layout, cells) or (
            "a quote does not close where its field ends" if row[MISFIT] else ""
        )
        same = fold if fault else str  # A sound row must be the header to the letter.
        is_repeat = [same(" ".join(each.split())) for each in trimmed(cells)] == list(
            map(same, layout.header)
        )
        is_title = tuple(trimmed(cells)) in layout.titles
        if is_repeat or is_title or (fault and self.is_aside(layout, cells)):
            context.skip()
        elif fault and len(self.columns) > 1 and self.is_other_header(cells):
            # No allowance for bad records may let this through: every row below would be misread.
            detail = "A second table starts here, with other columns than the first. Save it as a file of its own."
            raise RecordError(block.place(line), block.text(line), "Reading", detail)
        elif fault:
            context.reject(block.place(line), fault, row[RECORD] or block.text(line))
        else:
            return False
        return True

    def is_other_header(self, cells: Sequence[str]) -> bool:
        """Whether a row that is no sound record heads a table."""
        return self._has_all(cells)

    def _cells(self, block: Block, layout: Schema, context: MapContext) -> pl.DataFrame:
        numbers = [
            at for name, at in self._number_fields(layout) if not self.numbers[name].numeric_marks
        ]
        cells = (
            split_cells(block, layout, numbers)
            if block.frame is None
            else typed_cells(block.frame, layout, numbers)
        )
        if layout.skipped and (skipped := cells[RECORD].is_in(layout.skipped)).any():
            context.skip(int(skipped.sum()))
            return cells.filter(~skipped)
        return cells

    def _number_fields(self, layout: Schema) -> list[tuple[str, int]]:
        return [
            (name, at)
            for name, positions in layout.fields
            if name in self.numbers
            for at in positions
        ]

    def _find(self, header: Sequence[str]) -> Fields:
        wanted = {
            name: {fold(each) for each in (name, *column.headings)}
            for name, column in self.columns.items()
        }
        return {
            name: tuple(at for at, text in enumerate(header) if fold(text) in wanted[name])
            for name in wanted
        }

    def _has_all(self, header: Sequence[str]) -> bool:
        return all(self._find(header).values())

    def _by_heading(self, head: Head, header: Sequence[str]) -> Fields:
        for name, positions in (fields := self._find(header)).items():
            if len(positions) != 1:
                why = f"{len(positions) or 'no'} columns are headed {name!r}"
                raise head.refusal(
                    f"{why}. {self.advice([name])}\nIts header is: {', '.join(header)}"
                )
        return fields


def _all_columns(head: Head, header: list[str], body: Sequence[Row]) -> Fields:
    """A first column with no heading is called nothing, as in pandas' files, and a later one `column_3`."""
    filled = [
        at
        for at, text in enumerate(header)
        if text or any(any(row.cells[at : at + 1]) for row in body)
    ]
    fields: Fields = {header[at] or (f"column_{at + 1}" if at else ""): (at,) for at in filled}
    if len(fields) < len(filled):
        raise head.refusal(
            f"one heading would be read twice. Give each column its own.\nIts header is: {', '.join(header)}"
        )
    return fields


def _joined(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """One header from two rows."""
    return trimmed([below or above for above, below in zip_longest(upper, lower, fillvalue="")])


def _wording(cells: Sequence[str]) -> str:
    """A row's text with all numbers alike, since `Week 2` repeats the title `Week 1`."""
    return re.sub(r"\d+", "0", "\t".join(cells).rstrip())
