"""How a table's text is cut into records and cells.

A cell is quoted only if a quote opens it and a quote closes it. Any other is just a character.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec

SPACES = " \t\u3000\xa0"
PADDING = SPACES + "\ufeff\u200b"
FULL_WIDTH = {",": "，", ";": "；", ":": "："}
QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')
# While each record is one line, these stand for the line breaks within its quotes. Each has one CR.
HIDDEN_BREAKS = {"\r\n": "\rb", "\r": "\rr", "\n": "\rn"}


class Dialect(msgspec.Struct, frozen=True):
    """Cells are separated by any one of `separators` or, with `runs`, by any run of them."""

    name: str
    separators: str
    runs: bool = False
    is_aligned: bool = False
    """Whether the columns are lined up, so that a cell may hold single spaces."""

    @property
    def separator(self) -> str:
        """One character that always separates."""
        return "\t" if self.is_aligned else self.separators[0]

    @property
    def separator_pattern(self) -> str:
        """Matches what lies between two cells."""
        return (
            f"(?:[{self._escaped}]{{2,}}|\t)"
            if self.is_aligned
            else f"[{self._escaped}]" + "+" * self.runs
        )

    @property
    def cell_pattern(self) -> str:
        """Matches a cell and the separator after it, in Python and in Polars alike."""
        padding = "" if " " in self.separators else " *"
        return f'({padding}"(?:[^"]|"")*"{padding}|(?s:.)*?){self.separator_pattern}'

    @property
    def _escaped(self) -> str:
        return "".join("\\" + each if each in "\\^-[]&~|" else each for each in self.separators)

    def cells(self, record: str) -> list[str]:
        """A record's cells, without their quotes and padding."""
        record = record.strip(SPACES) if self.runs else record
        if '"' not in record:
            cells = (
                re.split(self.separator_pattern, record)
                if self.separators[1:]
                else record.split(self.separators)
            )
            return [cell.strip(PADDING) for cell in cells]
        cells = [
            cell.strip(PADDING) for cell in re.findall(self.cell_pattern, record + self.separator)
        ]
        return [
            c[1:-1].replace('""', '"').strip(PADDING) if QUOTED.fullmatch(c.encode()) else c
            for c in cells
        ]

    def retyped(self, record: str, width: int, has_header: bool) -> list[str] | None:
        """Return the cells of a record typed with a full-width separator, or spaces for a tab."""
        if twins := next(
            (
                plain + wide
                for plain, wide in FULL_WIDTH.items()
                if self.separators in (plain, wide)
            ),
            "",
        ):
            readings = [
                each.cells(record)
                for each in (Dialect("", twins.strip(self.separators)), Dialect("", twins))
            ]
        elif self in (TAB, WHITESPACE, ALIGNED):
            # Below a header with tabs, `Term 2` is as likely a title.
            by_spaces = "\t" not in record and not (has_header and self == TAB)
            readings = [ALIGNED.cells(record), WHITESPACE.cells(record) if by_spaces else []]
            readings = [cells for cells in readings if not joins_cells(cells)]
        else:
            return None
        return next((cells for cells in readings if len(cells) == width), None)

    def one_line_each(self, data: bytes) -> bytes:
        """Return each record as one line ended by LF, with HIDDEN_BREAKS within quotes."""
        parts, at = [], 0
        for start, end in self.quoted_line_breaks(data):
            hidden = re.sub(
                rb"\r\n?|\n",
                lambda found: HIDDEN_BREAKS[found[0].decode()].encode(),
                data[start:end],
            )
            parts += [_line_feeds(data[at:start]), hidden]
            at = end
        text = b"".join([*parts, _line_feeds(data[at:])])
        return text if text.endswith(b"\n") or not text else text + b"\n"

    def next_long_quote(self, data: bytes, start: int, stop: int) -> int:
        """Where the next quote opens that does not close on its line, or `stop`."""
        start = data.find(b'"', start, stop)
        match = _short_quotes(self).match(data, start, stop) if start >= 0 else None
        return match.end() if match else stop

    def closes_cell(self, data: bytes, at: int) -> bool:
        """Whether a cell ends here."""
        return bool(_cell_end(self).match(data, at))

    def quoted_line_breaks(self, data: bytes) -> Iterator[tuple[int, int]]:
        """The span of each quoted cell that holds a line break."""
        at = 0
        while (at := self.next_long_quote(data, at, len(data))) < len(data):
            cell = QUOTED.match(data, at)
            if cell and self.closes_cell(data, cell.end()):
                yield cell.span()
                at = cell.end()
            else:
                at += 1


COMMA, FULL_WIDTH_COMMA = Dialect("comma", ","), Dialect("full-width comma", "，")
TAB, SEMICOLON, PIPE = Dialect("tab", "\t"), Dialect("semicolon", ";"), Dialect("pipe", "|")
WHITESPACE = Dialect("spaces", SPACES, runs=True)
ALIGNED = Dialect("spaces", SPACES, runs=True, is_aligned=True)
# In order of preference: a comma may be a decimal comma, and a space may be part of a name.
DIALECTS = (
    TAB,
    SEMICOLON,
    PIPE,
    COMMA,
    FULL_WIDTH_COMMA,
    Dialect("full-width semicolon", "；"),
    WHITESPACE,
    ALIGNED,
)


def dialect_for(delimiter: str) -> Dialect:
    """The dialect that a user means by a character or its name."""
    delimiter = {"\\t": "\t", " ": "spaces", "space": "spaces"}.get(delimiter, delimiter)
    for dialect in DIALECTS:
        if delimiter in (dialect.name, dialect.separators):
            return dialect
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("give one character, or one of comma, tab, semicolon, pipe and space")
    return Dialect(repr(delimiter), delimiter)


def joins_cells(cells: Sequence[str]) -> bool:
    """A number beside a single space is more likely two cells than one."""
    return any(re.search(f"^[0-9.,]+[{SPACES}]|[{SPACES}][0-9.,]+$", cell) for cell in cells)


def _line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


@cache
def _short_quotes(dialect: Dialect) -> re.Pattern[bytes]:
    before = [
        re.escape(each.encode()) + space
        for each in dialect.separators + "\r\n"
        for space in (b"", b" ")
    ]
    opens_cell = b"|".join([rb"\A", *(b"(?<=%b)" % each for each in before)])
    return re.compile(rb'(?:[^"]++|(?!%b)"|"(?:[^"\r\n]++|"")*+")*+' % opens_cell)


@cache
def _cell_end(dialect: Dialect) -> re.Pattern[bytes]:
    return re.compile(
        rb" *(?:%b|\Z)"
        % b"|".join(re.escape(each.encode()) for each in dialect.separators + "\r\n")
    )
