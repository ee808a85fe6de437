"""The top of a table, from which its columns are told."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from luigi_mapreduce.formats.columns import fold, is_number

Fields = dict[str, tuple[int, ...]]


class Ambiguous(Exception):
    """The layout cannot be told for sure. The message says why, and what settles it."""


@dataclass
class Sample:
    """A file's header, which is empty if it has none, and some rows below it."""

    header: list[str]
    rows: list[list[str]]
    lower: Sequence[str] = ()
    """The lower row of a header of two, by which a user may name a column too."""

    @cached_property
    def width(self) -> int:
        if self.header:
            return len(self.header)
        widths = Counter(len(trimmed(row)) for row in self.rows if sum(map(bool, row)) > 1)
        # The wider wins a tie: a row may lack its last value.
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @cached_property
    def filled(self) -> list[int]:
        return [at for at in range(self.width) if any(at < len(row) and row[at] for row in self.rows)]

    def column(self, at: int) -> list[str]:
        """A column's cells that are not empty."""
        return [row[at] for row in self.rows if at < len(row) and row[at]]

    def has_numbers(self, at: int) -> bool:
        return any(map(is_number, self.column(at)))

    def positions(self, wanted: Sequence[str]) -> tuple[int, ...]:
        """The columns that a user means by headings or by positions from 1."""
        wanted = [each.strip() for each in wanted]
        headings = list(map(fold, self.header))
        # Headings may be numbers too. If one number given is no heading, all are positions.
        by_position = any(each.isdecimal() and fold(each) not in headings for each in wanted)
        found = (self._position(each, [] if by_position and each.isdecimal() else headings) for each in wanted)
        return tuple(dict.fromkeys(found))

    def _position(self, wanted: str, headings: list[str]) -> int:
        found = [at for at, heading in enumerate(headings) if heading == fold(wanted)]
        if not (found or wanted.isdecimal()):
            found = [at for at, heading in enumerate(self.lower) if fold(heading) == fold(wanted)]
        if len(found) > 1:
            raise Ambiguous(f"{len(found)} columns are headed {wanted!r}. Give a position from 1 instead.")
        width = max([self.width, *map(len, self.rows)])
        if not found and not (wanted.isdecimal() and 1 <= int(wanted) <= (width or int(wanted))):
            raise Ambiguous(f"there is no column {wanted!r}. Give a heading, or a position from 1 to {width}.")
        return found[0] if found else int(wanted) - 1

    def choice(self, at: int) -> str:
        """How a user would name a column: by its heading, if that is enough."""
        heading = self.header[at]
        return heading if heading and "," not in heading and self.header.count(heading) == 1 else str(at + 1)

    def names(self, positions: Iterable[int]) -> str:
        return ", ".join(repr(self.header[at]) if self.header[at] else f"column {at + 1}" for at in positions)


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that trailing separators leave."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return list(cells[:end])
