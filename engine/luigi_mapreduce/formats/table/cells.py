"""Cutting a block into cells, vectorised. Each step runs only on blocks, or rows, that need it."""

import unicodedata
from collections.abc import Collection
from itertools import pairwise

import polars as pl

from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Schema, read_lines, shielded
from luigi_mapreduce.formats.text.dialect import HIDDEN_BREAKS, PADDING, SPACES

RECORD, MISFIT = "_record", "_misfit"
PART = 2 * MB
record, every_cell = pl.col(RECORD), pl.col(r"^\d+$")


def cell(at: int) -> pl.Expr:
    """The cells at a position, as text."""
    return pl.col(str(at)).cast(pl.String)


def split_cells(block: Block, layout: Schema, numbers: Collection[int] = ()) -> pl.DataFrame:
    """Return each record's line index, cells by position, MISFIT, and RECORD if it was irregular.

    The columns at `numbers` come as integers if that is all they hold, which is quicker than text.
    """
    data = block.data
    marks = _marks_in(data, PADDING + layout.dialect.separators + '"')
    cells = _split_regular(data, layout, marks, numbers)
    if cells is None and '"' in marks and any(layout.dialect.quoted_line_breaks(data)):
        cells = _split_any(b"".join(map(layout.dialect.one_line_each, block.parts)), layout)
    elif cells is None:
        # In parts, so that an odd row sends only its own the slow way.
        ends = {data.find(b"\n", at) + 1 for at in range(PART, len(data), PART)}
        parts, lines = [], 0
        for start, end in pairwise(sorted({0, *ends, len(data)}) if data else [0, 0]):
            regular = _split_regular(data[start:end], layout, marks, ()) if ends else None
            part = _split_any(data[start:end], layout) if regular is None else regular
            parts.append(part.with_columns(pl.col(LINE_INDEX) + lines))
            lines += data.count(b"\n", start, end) if regular is None else regular.height
        cells = pl.concat(parts)
    texts = pl.selectors.string() - pl.selectors.by_name(RECORD)
    if marks - {*layout.dialect.separators}:
        cells = cells.with_columns(texts.str.strip_chars(PADDING))
    if "\xa0" in marks or not (data.isascii() or unicodedata.is_normalized("NFC", data.decode())):
        cells = cells.with_columns(_composed(texts))
    if cells["0"].dtype == pl.String and (cells["0"] == "").any():
        is_blank = pl.all_horizontal(every_cell.cast(pl.String) == "") & ~pl.col(MISFIT)
        cells = cells.filter(~is_blank)
    return cells


def typed_cells(rows: pl.LazyFrame, layout: Schema, numbers: Collection[int]) -> pl.DataFrame:
    """What `split_cells` gives, for the columns of a typed file that the job uses."""
    schema, cells = rows.collect_schema(), {}
    used = [positions for _, positions in layout.fields] + [rule.positions for rule in layout.rules]
    for at in sorted({at for positions in used for at in positions if at >= 0}):
        text = _as_text(layout.header[at], schema)
        cells[str(at)] = text if at in numbers else _composed(text.str.strip_chars(PADDING))
    text = as_record(schema) if layout.skipped else pl.lit(None, pl.String)
    return rows.select(
        LINE_INDEX, text.alias(RECORD), pl.lit(False).alias(MISFIT), **cells
    ).collect()


def as_record(schema: pl.Schema) -> pl.Expr:
    """A typed file's row as one line, with tabs between its cells."""
    cells = (
        _as_text(name, schema).str.replace_all('[\t\r\n"]', " ")
        for name in schema
        if name != LINE_INDEX
    )
    return pl.concat_str(cells, separator="\t")


def _as_text(name: str, schema: pl.Schema) -> pl.Expr:
    column, dtype = pl.selectors.by_name(name).as_expr(), schema[name]
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        return (
            pl.when(column.is_null()).then(pl.lit("")).otherwise(pl.lit(f"({dtype.base_type()})"))
        )
    return (column.fill_nan(None) if dtype.is_float() else column).cast(pl.String).fill_null("")


def _composed(text: pl.Expr) -> pl.Expr:
    """With each accent joined to its letter, and plain spaces for those that do not break."""
    return text.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)


def _marks_in(data: bytes, marks: str) -> set[str]:
    is_ascii = data.isascii()
    encoded = (mark.encode() for mark in set(marks) if mark.isascii() or not is_ascii)
    # One byte is found far sooner than several.
    return {mark.decode() for mark in encoded if mark[:1] in data and mark in data}


def _split_regular(
    data: bytes, layout: Schema, marks: set[str], numbers: Collection[int]
) -> pl.DataFrame | None:
    """Cut a block that has one separator, full rows, and quotes only round whole cells."""
    dialect = layout.dialect
    separator = "".join(marks.intersection(dialect.separators)) or dialect.separator
    if len(separator.encode()) != 1 or (dialect.is_aligned and separator != "\t") or layout.skipped:
        return None
    if layout.width > 8 and data.count(b"\n") * layout.width > len(data):
        return None  # Short lines would each take the room of a full row.
    has_quotes = '"' in marks
    if has_quotes and not _is_quoted_strictly(data, separator):
        return None
    text, added = shielded(data)
    schema = {str(at): pl.Int32 if at in numbers else pl.String for at in range(layout.width)}
    try:
        cells = pl.read_csv(
            text,
            has_header=False,
            separator=separator,
            quote_char='"' if has_quotes else None,
            schema=schema,
            skip_lines=added,
        )
    except pl.exceptions.PolarsError:
        return _split_regular(data, layout, marks, ()) if numbers else None
    if gappy := [column.name for column in cells if column.has_nulls()]:
        # Polars gives null for an empty cell and for a missing one alike.
        between_cells = data.count(separator.encode())
        if has_quotes:
            within = pl.col(pl.String).str.count_matches(separator, literal=True)
            between_cells -= cells.select(pl.sum_horizontal(pl.lit(0), within.sum())).item()
        if dialect.runs or between_cells != cells.height * (layout.width - 1):
            return None
        cells = cells.with_columns(pl.col(gappy).cast(pl.String).fill_null(""))
    return cells.with_row_index(LINE_INDEX).with_columns(
        pl.lit(None, pl.String).alias(RECORD), pl.lit(False).alias(MISFIT)
    )


def _is_quoted_strictly(data: bytes, separator: str) -> bool:
    """Return True if each quote opens a cell, closes it on the same line, or is doubled within it.

    >>> [_is_quoted_strictly(line, ",") for line in (b'1,"a, ""b"" c"\\n', b'1,5" nail\\n')]
    [True, False]
    """
    end = rf"\x{ord(separator):02x}\n"
    any_cell = rf'[^"{end}]*|"(?:[^"\n]|"")*"'
    text = pl.Series([data]).cast(pl.String)
    return bool(text.str.contains(rf"\A(?:(?:{any_cell})[{end}])*\z").item())


def _split_any(data: bytes, layout: Schema) -> pl.DataFrame:
    lines = read_lines(data).to_frame(RECORD).with_row_index(LINE_INDEX).filter(record != "")
    if b"\r" in data:
        breaks = record.str.count_matches("\r", literal=True)
        shown = record.str.replace_many(list(HIDDEN_BREAKS.values()), list(HIDDEN_BREAKS))
        lines = lines.with_columns(pl.col(LINE_INDEX) + breaks.cum_sum() - breaks, shown)
    quoted = record.str.contains('"', literal=True)
    cells = _split_plain(lines.filter(~quoted), layout)
    if b'"' in data:
        cells = pl.concat([cells, _split_quoted(lines.filter(quoted), layout)]).sort(LINE_INDEX)
    misfits = pl.col(MISFIT) | cell(layout.required - 1).is_null()
    cells = cells.with_columns(misfits.alias(MISFIT), every_cell.fill_null(""))
    return _with_retyped(cells, layout) if cells[MISFIT].any() else cells


def _split_plain(lines: pl.DataFrame, layout: Schema) -> pl.DataFrame:
    dialect, width = layout.dialect, layout.width
    text = record.str.strip_chars(SPACES) if dialect.runs else record
    text = (
        text.str.replace_all(dialect.separator_pattern, dialect.separator) if dialect.runs else text
    )
    cells = text.str.splitn(dialect.separator, width + 1).struct.rename_fields(
        [*map(str, range(width)), MISFIT]
    )
    overflows = (pl.col(MISFIT).str.strip_chars(PADDING + dialect.separator) != "").fill_null(False)
    cut = lines.with_columns(cells=cells).unnest("cells")
    return cut.select(LINE_INDEX, every_cell, RECORD, overflows)


def _split_quoted(lines: pl.DataFrame, layout: Schema) -> pl.DataFrame:
    dialect, found = layout.dialect, pl.col("found")
    text = pl.element().str.strip_chars_end(dialect.separators).str.strip_chars(" ")
    inside = (
        text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    )
    # A quote that never closes hides where the record ends, so its cell counts as missing.
    is_closed, is_unclosed = text.str.contains(r'^"(?:[^"]|"")*"$'), text.str.contains(r'^"[^"]*$')
    unquoted = pl.when(is_closed).then(inside).when(~is_unclosed).then(text)
    whole = (record.str.strip_chars(SPACES) if dialect.runs else record) + dialect.separator
    lines = lines.with_columns(
        found=whole.str.extract_all(dialect.cell_pattern).list.eval(unquoted)
    )
    overflows = found.list.slice(layout.width).list.join("").str.strip_chars(PADDING) != ""
    is_open = found.list.head(layout.required).list.drop_nulls().list.len() < layout.required
    cells = (found.list.get(at, null_on_oob=True).alias(str(at)) for at in range(layout.width))
    return lines.select(LINE_INDEX, *cells, RECORD, (overflows | is_open).alias(MISFIT))


def _with_retyped(cells: pl.DataFrame, layout: Schema) -> pl.DataFrame:
    """With those misfits put right in which someone typed a like separator."""
    parts = [cells.filter(~pl.col(MISFIT))]
    for misfits in cells.filter(MISFIT).iter_slices():
        rows = []
        for line, *old, text, _ in misfits.iter_rows():
            fits = layout.fits(new := layout.cells(text)) and len(new) == layout.width
            rows.append((line, *(new if fits else old), text, not fits))
        parts.append(pl.DataFrame(rows, cells.schema, orient="row"))
    return pl.concat(parts).sort(LINE_INDEX)
