"""Parting a block into cells, vectorised. Each step runs only on blocks, or rows, that need it."""

import unicodedata
from collections.abc import Collection, Iterable
from itertools import pairwise

import msgspec
import polars as pl

from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.block import LINE_INDEX, Layout, read_lines, shielded
from luigi_mapreduce.formats.dialect import GAP, NUMBER_BESIDE_SPACE, PADDING, SPACES, TAB, WHITESPACE, Dialect
from luigi_mapreduce.formats.survey import join_quoted_lines

OVERFLOW = "_overflow"
PART = 2 * MB
line, every_cell = pl.col("line"), pl.col(pl.String)


def cell(at: int) -> pl.Expr:
    return pl.col(str(at)).cast(pl.String)


def joined_text(cells: Iterable[pl.Expr]) -> pl.Expr:
    """The text of one cell, or of several, such as a first and a last name."""
    first, *others = cells
    return pl.concat_str(first, *others, separator=" ").str.strip_chars(" ") if others else first


def split_cells(data: bytes, layout: Layout, numbers: Collection[int] = ()) -> pl.DataFrame:
    """A row for each record: its line's index, its cells by position, null where it is short, and OVERFLOW.

    The columns at `numbers` come as integers if that is all they hold, which spares making text of them first.
    """
    marks = _marks_in(data, PADDING + layout.dialect.separators + '"')
    cells = _split_regular(data, layout, marks, numbers)
    if cells is None and len(parts := _parts(data, layout.dialect)) > 1:
        return _stacked(split_cells(part, layout) for part in parts)
    if cells is None:
        cells = _split_any(data, layout)
    if marks - {"\n", *layout.dialect.separators}:
        cells = cells.with_columns(every_cell.str.strip_chars(PADDING))
    if "\xa0" in marks or not (data.isascii() or unicodedata.is_normalized("NFC", data.decode())):
        cells = cells.with_columns(every_cell.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True))
    return cells


def _marks_in(data: bytes, marks: str) -> set[str]:
    is_ascii = data.isascii()
    encoded = (mark.encode() for mark in set(marks) if mark.isascii() or not is_ascii)
    return {mark.decode() for mark in encoded if mark[:1] in data and mark in data}  # One byte is found far sooner.


def _parts(data: bytes, dialect: Dialect) -> list[bytes]:
    """A large block in parts, so that an odd row sends only its own the slow way."""
    if len(data) < 2 * PART or any(dialect.quoted_line_breaks(data)):
        return [data]
    ends = {data.find(b"\n", at) + 1 for at in range(PART, len(data), PART)}
    return [data[start:end] for start, end in pairwise(sorted({0, *ends, len(data)}))]


def _stacked(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """With no quoted line break, each row is a line."""
    return pl.concat(parts).drop(LINE_INDEX).with_row_index(LINE_INDEX)


def _split_regular(data: bytes, layout: Layout, marks: set[str], numbers: Collection[int]) -> pl.DataFrame | None:
    """The quick way, for a block with one separator, a full row on every line, and quotes only round whole cells."""
    separator = "".join(marks.intersection(layout.dialect.separators))
    if len(separator) != 1 or not separator.isascii():
        return None
    text, added = shielded(data)
    schema = {str(at): pl.Int32 if at in numbers else pl.String for at in range(layout.width)}
    try:
        cells = pl.read_csv(
            text, has_header=False, separator=separator, quote_char=None, schema=schema, skip_lines=added
        )
    except pl.exceptions.PolarsError:
        return _split_regular(data, layout, marks, ()) if numbers else None
    if gappy := [column.name for column in cells if column.has_nulls()]:
        # Polars gives null for an empty cell and for a missing one alike.
        if layout.dialect.runs or data.count(separator.encode()) != cells.height * (layout.width - 1):
            return None
        cells = cells.with_columns(pl.col(gappy).cast(pl.String).fill_null(""))
    if '"' in marks:
        is_quoted = every_cell.str.starts_with('"') & every_cell.str.ends_with('"') & (every_cell != '"')
        if 2 * sum(cells.select(is_quoted.sum()).row(0)) != data.count(b'"'):
            return None
        cells = cells.with_columns(every_cell.str.strip_chars('"'))
    return cells.with_row_index(LINE_INDEX).with_columns(pl.lit(False).alias(OVERFLOW))


def _split_any(data: bytes, layout: Layout) -> pl.DataFrame:
    dialect = layout.dialect
    joined = join_quoted_lines(data, dialect)
    lines = read_lines(joined).to_frame("line").with_row_index(LINE_INDEX)
    if b"\r" in joined:
        breaks = line.str.count_matches("\r", literal=True)
        lines = lines.with_columns(
            pl.col(LINE_INDEX) + breaks.cum_sum() - breaks, line.str.replace_all("\r", "\n", literal=True)
        )
    if dialect.runs:
        lines = lines.with_columns(line.str.strip_chars(SPACES))
    elif dialect.twin and _marks_in(data, dialect.twin):
        unified = line.str.replace_all(dialect.twin, dialect.separators, literal=True)
        found, could_be = (each.str.count_matches(dialect.separators, literal=True) for each in (line, unified))
        mistyped = (found == 0) | ((found < layout.required - 1) & (could_be == layout.width - 1))
        lines = lines.with_columns(pl.when(mistyped).then(unified).otherwise(line))
    parts = []
    if b'"' in data:
        quoted = line.str.contains('"', literal=True)
        parts.append(_split_quoted(lines.filter(quoted), layout))
        lines = lines.filter(~quoted)
    cells = _split_plain(lines, layout)
    if dialect in (TAB, WHITESPACE) and not layout.is_sheet:
        misfits = cells.select(pl.col(OVERFLOW) | cell(layout.required - 1).is_null()).to_series()
        if (aligned := _split_aligned(lines.filter(misfits), layout)).height:
            parts.append(aligned)
            cells = cells.join(aligned, on=LINE_INDEX, how="anti")
    return pl.concat([cells, *parts]).sort(LINE_INDEX) if parts else cells


def _split_aligned(lines: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Those lines that make a full row if they are parted as the eye parts them: people mix tabs and spaces."""
    text = line.str.strip_chars(SPACES)
    ways = [text.str.replace_all(GAP, "\t")]
    if not layout.header:  # Below a header, `Term 2` is as likely a title.
        ways.append(pl.when(~text.str.contains("\t")).then(text.str.replace_all(WHITESPACE.separator_pattern, "\t")))
    full = (pl.when(way.str.count_matches("\t") == layout.width - 1).then(way) for way in ways)
    parted = lines.with_columns(line=pl.coalesce(full)).filter(~line.str.contains(NUMBER_BESIDE_SPACE))
    return _split_plain(parted, msgspec.structs.replace(layout, dialect=TAB))


def _split_plain(lines: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    dialect, width = layout.dialect, layout.width
    separator = dialect.separators[0]
    text = line.str.replace_all(dialect.separator_pattern, separator, literal=False) if dialect.runs else line
    cells = text.str.splitn(separator, width + 1).struct.rename_fields([*map(str, range(width)), OVERFLOW])
    overflows = (pl.col(OVERFLOW).str.strip_chars(PADDING + separator) != "").fill_null(False)
    return lines.lazy().select(LINE_INDEX, cells).unnest("line").with_columns(overflows).collect()


def _split_quoted(lines: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    dialect = layout.dialect
    found = lines.with_columns((line + dialect.separators[0]).str.extract_all(dialect.cell_pattern))
    rest = line.list.slice(layout.width).list.join("").str.strip_chars(PADDING + dialect.separators + '"')
    cells = (_unquoted(line.list.get(at, null_on_oob=True), dialect).alias(str(at)) for at in range(layout.width))
    return found.lazy().select(LINE_INDEX, *cells, (rest != "").alias(OVERFLOW)).collect()


def _unquoted(found: pl.Expr, dialect: Dialect) -> pl.Expr:
    text = found.str.strip_chars_end(dialect.separators).str.strip_chars(" ")
    inside = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    # A quote that opens and never closes hides where the record ends, so its cell counts as missing.
    return pl.when(text.str.contains(r'^"(?:[^"]|"")*"$')).then(inside).when(~text.str.contains(r'^"[^"]*$')).then(text)
