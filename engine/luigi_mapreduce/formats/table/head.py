"""What `Table.lay_out` is given: the top of a file, and the means to make a schema of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.base import Sheets
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.table.columns import (
    SHEET_ERRORS,
    UNSAVED_REASON,
    Column,
    Number,
    is_number,
)
from luigi_mapreduce.formats.table.rows import (
    SAMPLE_ROWS,
    Row,
    is_remark,
    read_rows,
    trimmed,
    usual_width,
)
from luigi_mapreduce.formats.table.sniff import FindHeader, HasValue, Sample, best_sample, sample_of
from luigi_mapreduce.formats.text.dialect import Dialect

Columns = Mapping[str, Column]
Fields = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Head:
    """The start of a file, which `Table.lay_out` gets. A typed file comes as text with tabs."""

    name: str
    """The file's name."""
    columns: Columns
    data: bytes
    """The whole records in the first 64 KB, in UTF-8."""
    is_whole: bool
    """Whether `data` is the whole file."""
    dialects: Sequence[Dialect]
    is_sheet: bool = False
    first_line: int = 1
    sheets: Sheets = ()
    """The first line and the name of each sheet of a workbook."""
    earlier: Schema | None = None
    """The schema that said `wants_end`, if `data` is the end of the file."""
    peek: Callable[[int], bytes] | None = None

    def extended(self, size: int) -> "Head":
        """Return a head of about `size` bytes, or of the whole file if that is shorter."""
        if self.is_whole or not self.peek:
            return self
        data = self.peek(size)
        return replace(self, data=data, is_whole=len(data) < size)

    def rows(self, dialect: Dialect, limit: int | None = None) -> list[Row]:
        """Return each Row that is not blank, up to `limit` of them."""
        return read_rows(self.data, dialect, self.first_line, limit)

    def sample(self, find_header: FindHeader, has_value: HasValue) -> Sample:
        """Return the first 50 rows as `dialect`, `above`, `header` and `body`, in the best dialect.

        `find_header` gives the header's index among rows of cells, and `has_value` says whether a
        row has a value.
        """
        samples = {
            dialect: sample_of(self.rows(dialect, SAMPLE_ROWS), dialect, find_header, has_value)
            for dialect in self.dialects
        }
        try:
            return best_sample(samples)
        except ValueError as error:
            raise self.refusal(str(error)) from None

    def by_position(self, body: Sequence[Row], known: Fields, advice: str) -> Fields:
        """Give the columns that are not `known` the free positions, in order.

        With no header, only the job's own layout is assumed, so a further column is refused.
        """
        width = usual_width([row.cells for row in body])
        taken = {at for positions in known.values() for at in positions if at >= 0}
        filled = [at for at in range(width) if any(any(row.cells[at : at + 1]) for row in body)]
        free = [at for at in filled if at not in taken]
        missing = [name for name in self.columns if name not in known]
        if missing and len(free) > len(missing):
            raise self.refusal(
                f"there is no header, and {len(free) + len(taken)} columns, not just "
                f"{', '.join(self.columns)}. {advice}\nIts first row is {excerpt(body[0].text)}"
            )
        if len(free) < len(missing):  # Each short row is then a bad record, with its line.
            free = [at for at in range(len(self.columns) + len(taken)) if at not in taken]
        return known | {name: (at,) for name, at in zip(missing, free, strict=False)}

    def fault(self, schema: Schema, cells: Sequence[str]) -> str:
        """Return why a row would be a bad record, or nothing."""
        return fault(self.columns, schema, cells)

    def is_remark(self, cells: Sequence[str]) -> bool:
        """Return True for a ruled line, a comment, a page number or the like."""
        return is_remark(cells)

    def check(self, schema: Schema, above: Sequence[Row], body: Sequence[Row], advice: str) -> None:
        """Refuse a schema that skips what may be a record `above` its header, or reads no row."""
        for row in above:
            if self._may_be_record(schema, row.cells):
                raise self.refusal(
                    f"{excerpt(row.text)} stands above the header, and may be a title or data. "
                    f"Move it below the header, or skip it with --skip-rows {above[-1].line}.",
                    row,
                )
        if body and all(self.fault(schema, schema.cells(row.text)) for row in body):
            first = body[0]
            reason = self.fault(schema, schema.cells(first.text))
            if reason.endswith(UNSAVED_REASON):
                raise self.refusal(f"{reason}.", first)
            raise self.refusal(
                f"{reason}: {excerpt(first.text)}\nEvery row fails, so the layout is wrong. "
                f"It was read as {describe(self.columns, schema)}. {advice}",
                first,
            )

    def refusal(self, why: str, row: Row | None = None) -> RunError:
        """Return an error that names the file, and the row's line."""
        return RunError(f"{self.name}:{row.line}: {why}" if row else f"{self.name}: {why}")

    def _may_be_record(self, schema: Schema, cells: Sequence[str]) -> bool:
        if cells[0].endswith((":", "：")) or is_remark(cells):
            return False
        if len(trimmed(cells)) != schema.width or self.fault(schema, cells):
            return False
        return any(is_number(cells[at]) for _, _, at in number_fields(self.columns, schema))


def number_fields(columns: Columns, schema: Schema) -> list[tuple[str, Number, int]]:
    """Return each position that holds a number, after its column's name and the column."""
    return [
        (name, column, at)
        for name, positions in schema.fields
        if isinstance(column := columns.get(name), Number)
        for at in positions
    ]


def text_fields(columns: Columns, schema: Schema) -> list[tuple[str, list[int]]]:
    """Return each text column that is read from a row's own cells, with their positions."""
    return [
        (name, own)
        for name, positions in schema.fields
        if name in columns and not isinstance(columns[name], Number)
        if (own := [at for at in positions if at >= 0])
    ]


def fault(columns: Columns, schema: Schema, cells: Sequence[str]) -> str:
    """Return why a row is a bad record, or nothing."""
    if not schema.fits(cells):
        if any(each[:1] == '"' and each.count('"') == 1 for each in cells):
            return "a quote opens and never closes"
        expected = f"{schema.width} fields separated by {schema.dialect.name}"
        return f"expected {expected}, found {len(trimmed(cells))}"
    numbers, maxima = number_fields(columns, schema), dict(schema.maxima)
    has_value = not numbers
    for name, column, at in numbers:
        try:
            number = column.parse(cells[at], schema.dialect)
        except ValueError as error:
            return f"the {name} {error}"
        if number is not None and at in maxima and number > Decimal(maxima[at]):
            return f"the {name} {cells[at]} is above its maximum of {maxima[at]}"
        has_value |= number is not None
    if not has_value:
        return ""
    for name, positions in text_fields(columns, schema):
        text = "".join(cells[at] for at in positions)
        if not text:
            return f"the {name} is empty"
        if text in SHEET_ERRORS:
            return f"the {name} is the spreadsheet error {text}"
    return ""


def describe(columns: Columns, schema: Schema) -> str:
    """Return the separator, and where each column was found."""

    def title(at: int) -> str:
        if at < 0:
            return ", ".join(dict.fromkeys(repr(cells[at]) for _, cells in schema.sections[:12]))
        return "".join(schema.header[at : at + 1]) or f"column {at + 1}"

    said = [] if schema.is_sheet else [f"separated by {schema.dialect.name}"]
    if not columns:
        said.append(", ".join(schema.header))
    found = {name: ", ".join(map(title, positions)) for name, positions in schema.fields}
    said += [f"{name} = {found.get(name, 'the heading')}" for name in columns]
    return "; ".join([*said, *schema.notes])
