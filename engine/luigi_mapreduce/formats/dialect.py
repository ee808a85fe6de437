"""How a table's text is parted into records and cells.

A cell is quoted only if a quote opens it and a quote closes it; any other quote is just a character.
"""

import re
from collections.abc import Iterator
from functools import cache

import msgspec

SPACES = " \t\u3000\xa0"
PADDING = SPACES + "\r\n\ufeff\u200b"
# What parts aligned columns, whose cells may hold single spaces.
GAP = f"[{SPACES}]{{2,}}|\t"
# A number and a single space in one such cell are more likely two cells.
NUMBER_BESIDE_SPACE = "(^|\t)[0-9.,]+[ \u3000\xa0]|[ \u3000\xa0][0-9.,]+(\t|$)"
FULL_WIDTH = {",": "，", ";": "；", ":": "："}
QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')


class Dialect(msgspec.Struct, frozen=True):
    """Cells are parted by the one character in `separators` or, with `runs`, by any run of them."""

    name: str
    separators: str
    runs: bool = False

    @property
    def twin(self) -> str:
        """The separator as a keyboard in the other mode types it."""
        return {**FULL_WIDTH, **{wide: plain for plain, wide in FULL_WIDTH.items()}}.get(self.separators, "")

    @property
    def separator_pattern(self) -> str:
        return f"[{self._escaped}]" + "+" * self.runs

    @property
    def cell_pattern(self) -> str:
        """Matches a cell and the separator after it, in Python and in Polars alike."""
        padding = "" if " " in self.separators else " *"
        return f'({padding}"(?:[^"]|"")*"{padding}|[^{self._escaped}]*){self.separator_pattern}'

    @property
    def _escaped(self) -> str:
        return "".join("\\" + each if each in "\\^-[]&~|" else each for each in self.separators)

    def cells(self, record: str) -> list[str]:
        if self.runs:
            record = record.strip(SPACES)
        elif self.twin and self.separators not in record:
            record = record.replace(self.twin, self.separators)
        if '"' not in record:
            return [cell.strip(PADDING) for cell in re.split(self.separator_pattern, record)]
        cells = (cell.strip(PADDING) for cell in re.findall(self.cell_pattern, record + self.separators[0]))
        return [c[1:-1].replace('""', '"').strip(PADDING) if QUOTED.fullmatch(c.encode()) else c for c in cells]

    def next_long_quote(self, data: bytes, start: int, stop: int) -> int:
        """Where the next quote opens that does not close on its line, or `stop`."""
        start = data.find(b'"', start, stop)
        match = _short_quotes(self).match(data, start, stop) if start >= 0 else None
        return match.end() if match else stop

    def closes_cell(self, data: bytes, at: int) -> bool:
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
# In order of preference: a comma may be a decimal comma, and a space may be part of a name.
DIALECTS = (TAB, SEMICOLON, PIPE, COMMA, FULL_WIDTH_COMMA, Dialect("full-width semicolon", "；"), WHITESPACE)


def dialect_for(delimiter: str) -> Dialect:
    """The dialect that a user means by a character or its name."""
    delimiter = {"\\t": "\t", " ": "spaces", "space": "spaces"}.get(delimiter, delimiter)
    for dialect in DIALECTS:
        if delimiter in (dialect.name, dialect.separators):
            return dialect
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("give one character, or one of comma, tab, semicolon, pipe and space")
    return Dialect(repr(delimiter), delimiter)


@cache
def _short_quotes(dialect: Dialect) -> re.Pattern[bytes]:
    before = [re.escape(each.encode()) + space for each in dialect.separators + "\r\n" for space in (b"", b" ")]
    opens_cell = b"|".join([rb"\A", *(b"(?<=%b)" % each for each in before)])
    return re.compile(rb'(?:[^"]++|(?!%b)"|"(?:[^"\r\n]++|"")*+")*+' % opens_cell)


@cache
def _cell_end(dialect: Dialect) -> re.Pattern[bytes]:
    return re.compile(rb" *(?:%b|\Z)" % b"|".join(re.escape(each.encode()) for each in dialect.separators + "\r\n"))
