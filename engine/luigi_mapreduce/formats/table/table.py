"""The format of tables. Split has `lay_out` make a schema of each file, and Map reads by it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import polars as pl
from msgspec.structs import replace

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Format, Sheets
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext, Schema
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.dict_rows import dict_rows, python_values
from luigi_mapreduce.formats.table import matching
from luigi_mapreduce.formats.table.cells import as_record
from luigi_mapreduce.formats.table.columns import Column, Number, is_number
from luigi_mapreduce.formats.table.head import Head, describe
from luigi_mapreduce.formats.table.reader import BlockReader
from luigi_mapreduce.formats.table.rows import SAMPLE_BYTES
from luigi_mapreduce.formats.text.dialect import (
    COMMA,
    DIALECTS,
    TAB,
    WHITESPACE,
    Dialect,
    dialect_for,
)
from luigi_mapreduce.formats.text.records import Records
from luigi_mapreduce.plan import ReadOptions

MARKUP = re.compile(rb"\s*<(!doctype|html|head|meta|table|\?xml)[\s>]", re.IGNORECASE)
# A subclass's `lay_out` sees a typed file whole up to this many cells, and else its first rows.
TYPED_CELLS, TYPED_ROWS = 100_000, 2000
SHOWN_SPELLINGS = 12


class Table(Format):
    """Reads CSV or other delimited text, a workbook, or a typed file such as Parquet.

    `Table()` gives every column under its heading. The cells of text files and workbooks are text.
    `Table(user=Text(), amount=Number())` finds and checks just those columns. A subclass that
    knows more about its files overrides `lay_out`.
    """

    dialects: Sequence[Dialect] = DIALECTS
    """The dialects to try, in order."""
    patterns: Mapping[str, str] = MappingProxyType({})
    """Long patterns that rules give by name, since a schema is stored for every file."""

    def __init__(self, **columns: Column) -> None:
        self.columns = columns

    def lay_out(self, head: Head) -> Schema:
        """Return how a file is read, given its first rows. Raises RunError rather than guess."""
        return matching.text_schema(head)

    @property
    def keeps_types(self) -> bool:
        """Only with no columns named, since each of those has a type of its own."""
        return not self.columns

    def sniff(self, records: Records, name: str, options: ReadOptions, sheets: Sheets) -> Schema:
        """Find the dialects that the file may be in, and leave the rest to `lay_out`."""
        data = records.peek(SAMPLE_BYTES)
        if MARKUP.match(data):
            raise RunError(
                f"{name} is a web page or XML, whatever its name. "
                "Open it in Excel, and save it as .xlsx."
            )
        is_sheet = bool(sheets) and b"\t" in data
        dialects = [TAB] if is_sheet else self._dialects(data[:SAMPLE_BYTES], name, options)
        head = Head(
            name,
            self.columns,
            data,
            len(data) < SAMPLE_BYTES,
            dialects,
            is_sheet,
            first_line=options.skip_rows + 1,
            sheets=sheets,
            peek=records.peek,
        )
        return self.lay_out(head)

    def _dialects(self, top: bytes, name: str, options: ReadOptions) -> list[Dialect]:
        if options.delimiter:
            return [dialect_for(options.delimiter)]
        found = [
            each for each in self.dialects if any(mark.encode() in top for mark in each.separators)
        ]
        if len(self.columns) < 2:  # One column needs no separator.
            is_csv = re.search(r"\.[ct]sv(\.\w+)?$", name.lower())
            return [*(each for each in found if not (is_csv and each.runs)), COMMA]
        return found or [WHITESPACE if WHITESPACE in self.dialects else self.dialects[0]]

    def review(self, layout: Schema | None, tail: bytes, name: str) -> Schema | None:
        """Give `lay_out` the last rows of a file, if it asked for them."""
        if not (layout and layout.wants_end):
            return layout
        last_rows = re.sub(rb"\A[^\r\n]*", b"", tail)  # The tail may start within a row.
        end = Head(name, self.columns, last_rows, False, [layout.dialect], earlier=layout)
        return self.lay_out(end)

    def sniff_frame(self, rows: pl.LazyFrame, name: str) -> Schema:
        """Find a typed file's columns by name. A `lay_out` of one's own gets its rows as text."""
        types = rows.collect_schema()
        if type(self).lay_out is Table.lay_out or not self.columns:
            return matching.typed_schema(Head(name, self.columns, b"", False, [TAB]), types.names())
        is_whole = rows.select(pl.len()).collect().item() * len(types) <= TYPED_CELLS
        seen = rows if is_whole else rows.head(TYPED_ROWS)
        header = "\t".join(re.sub(r'[\t\r\n"]', " ", each) for each in types)
        lines = [header, *seen.select(as_record(types)).collect().to_series(), ""]
        data = "\n".join(lines).encode()
        layout = self.lay_out(Head(name, self.columns, data, is_whole, [TAB], True, first_line=0))
        if layout.top != 1 or layout.is_indivisible:
            wanted = ", ".join(self.columns)
            raise RunError(f"{name}: cannot find {wanted} among the columns {', '.join(types)}.")
        return replace(layout, header=tuple(types))

    def describe(self, layout: Schema | None) -> str:
        """Return the separator, and where each column was found."""
        assert layout
        return describe(self.columns, layout)

    def headings(self, layouts: Iterable[Schema | None]) -> Mapping[str, str]:
        """Return the headings of the first file that has any."""
        return dict(next((each.headings for each in layouts if each and each.headings), ()))

    def notes(self, layouts: Iterable[Schema | None]) -> list[str]:
        """Return a line on the files' `spellings` that differ only by case or width, if any do."""
        alike = defaultdict(set)
        for text in {text for each in layouts if each for text in each.spellings}:
            alike[unicodedata.normalize("NFKC", text).casefold()].add(text)
        twins = sorted(" and ".join(sorted(each)) for each in alike.values() if len(each) > 1)
        if not twins:
            return []
        listed = "; ".join(twins[:SHOWN_SPELLINGS])
        if len(twins) > SHOWN_SPELLINGS:
            listed += f" and {len(twins) - SHOWN_SPELLINGS:,} more"
        return [f"These differ only by case or width, and are kept apart: {listed}."]

    def frame(self, block: Block, context: MapContext) -> pl.DataFrame:
        """Return the job's columns."""
        return BlockReader(self.columns, self.patterns, block, context).rows()

    def records(
        self, block: Block, context: MapContext, only: Collection[str] | None = None
    ) -> Iterable[tuple[int, dict[str, Any]]]:
        """Return a dict for each row. With `only`, other columns are left out."""
        if self.keeps_types and isinstance(block, TypedBlock):
            return enumerate(block.records(only))
        rows = self.frame(block, context).sort(LINE_INDEX, maintain_order=True)
        columns = rows.drop(LINE_INDEX).to_dict()
        wanted = {name: each for name, each in columns.items() if only is None or name in only}
        return zip(python_values(rows[LINE_INDEX]), dict_rows(wanted, rows.height), strict=True)

    def plain_separator(self, layout: Schema | None) -> str | None:
        """Return the separator, if every line is just a text and a number, read as they stand.

        The caller must still have `frame` read each distinct text that a rule may match.
        """
        if not layout or layout.width != 2 or len(layout.fields) != 2:
            return None
        if layout.skipped or layout.titles or layout.maxima or layout.labels:
            return None
        if any(rule.positions != (0,) for rule in layout.rules):
            return None
        found = {positions: self.columns.get(name) for name, positions in layout.fields}
        text, number = found.get((0,)), found.get((1,))
        if text is None or isinstance(text, Number) or not isinstance(number, Number):
            return None
        if number.numeric_marks or any(map(is_number, layout.header)):
            return None
        separator = layout.dialect.separator
        return separator if separator.isascii() and not layout.dialect.is_aligned else None
