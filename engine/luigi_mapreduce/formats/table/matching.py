"""The schema of a regular table: the columns that a job asks for, matched to those of a file."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.table.columns import Number, fold, is_number
from luigi_mapreduce.formats.table.head import Columns, Fields, Head
from luigi_mapreduce.formats.table.rows import Row, trimmed


def text_schema(head: Head) -> Schema:
    """Find the header and the columns in the first rows. Raises RunError rather than guess."""
    columns = head.columns
    sample = head.sample(partial(_find_header, columns), partial(_has_value, columns))
    header, last, titles, body = sample.headings, sample.header, sample.above, sample.body
    if last and body and not has_all(columns, header):
        two_rows = _joined(header, body[0].cells)
        if has_all(columns, two_rows):
            header, last, titles, body = two_rows, body[0], [*titles, last, body[0]], body[1:]
    if not columns:
        fields = _all_columns(head, header, body)
    elif header:
        fields = _by_heading(head, header)
    else:
        fields = head.by_position(body, {}, _advice(list(columns)))
    required = max((at + 1 for (at,) in fields.values()), default=1)
    schema = Schema(
        sample.dialect,
        tuple(header),
        max(required, len(header) or sample.width),
        tuple(fields.items()),
        required,
        titles=tuple(tuple(trimmed(row.cells)) for row in titles),
        is_sheet=head.is_sheet,
        top=last.number if last else 0,
    )
    head.check(schema, sample.above, body if len(body) > 1 else [], _advice(list(columns)))
    return schema


def typed_schema(head: Head, header: Sequence[str]) -> Schema:
    """Find a typed file's columns by their names."""
    if head.columns:
        fields = _by_heading(head, header)
    else:
        fields = {name: (at,) for at, name in enumerate(header)}
    dialect = head.dialects[0]
    return Schema(dialect, tuple(header), len(header), tuple(fields.items()), is_sheet=True)


def has_all(columns: Columns, header: Sequence[str]) -> bool:
    """Return True if a header names every column."""
    return all(_find(columns, header).values())


def _advice(names: Sequence[str]) -> str:
    return f"Give the file a header that names {', '.join(names)}."


def _has_value(columns: Columns, cells: Sequence[str]) -> bool:
    """Return True if a row has a number, or the table needs none."""
    numbers = [column for column in columns.values() if isinstance(column, Number)]
    return not numbers or any(number.accepts(each) for each in cells[::-1] for number in numbers)


def _find_header(columns: Columns, rows: Sequence[list[str]]) -> int | None:
    """Return the index of the row that names most columns, or of the first that is no title."""
    if not rows:
        return None
    if columns:
        counts = [_count_headings(columns, row) for row in rows]
        return counts.index(max(counts)) if any(counts) else None
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda each: (widths[each], each))
    for at, row in enumerate(rows):
        # A title is a lone cell. So is the header of two columns, if the first has no heading.
        if sum(map(bool, row)) >= min(2, width) or (len(row) == width == 2 and not row[0]):
            return at
    return 0


def _count_headings(columns: Columns, row: Sequence[str]) -> int:
    if any(map(is_number, row)) or sum(map(bool, row)) < min(2, len(columns)):
        return 0
    return sum(map(bool, _find(columns, row).values()))


def _find(columns: Columns, header: Sequence[str]) -> Fields:
    found = {}
    for name, column in columns.items():
        wanted = set(map(fold, (name, *column.headings)))
        found[name] = tuple(at for at, text in enumerate(header) if fold(text) in wanted)
    return found


def _by_heading(head: Head, header: Sequence[str]) -> Fields:
    fields = _find(head.columns, header)
    for name, positions in fields.items():
        if len(positions) != 1:
            why = f"{len(positions) or 'no'} columns are headed {name!r}"
            raise head.refusal(f"{why}. {_advice([name])}\nIts header is: {', '.join(header)}")
    return fields


def _all_columns(head: Head, header: list[str], body: Sequence[Row]) -> Fields:
    """A first column with no heading is called "", as pandas has it, and a later one `column_3`."""
    filled = [
        at
        for at, text in enumerate(header)
        if text or any(any(row.cells[at : at + 1]) for row in body)
    ]
    fields: Fields = {header[at] or (f"column_{at + 1}" if at else ""): (at,) for at in filled}
    if len(fields) < len(filled):
        raise head.refusal(
            "one heading would be read twice. Give each column its own.\n"
            f"Its header is: {', '.join(header)}"
        )
    return fields


def _joined(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """Make one header of two rows.

    >>> _joined(["user", "price"], ["", "amount"])
    ['user', 'amount']
    """
    return trimmed([below or above for above, below in zip_longest(upper, lower, fillvalue="")])
