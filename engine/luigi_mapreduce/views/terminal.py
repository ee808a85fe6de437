"""Text for a terminal, in which users' text is shown and never obeyed."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

# Control characters but for LF, and the marks that reorder or break a line.
UNPRINTABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
WIDEST_CELL = 60

relay: Callable[[Sequence[str], bool], None] | None = None
"""In a child process, what takes the lines to the process that the user is watching."""


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(*lines: str, error: bool = False) -> None:
    """Print some lines for the user."""
    if relay:
        relay(lines, error)
        return
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = printable("\n".join(lines)).encode(encoding, "backslashreplace").decode(encoding)
    with suppress(OSError):  # A closed pipe or a full log must not fail the run.
        print(text, file=stream, flush=True)


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Return rows in columns, by their width on screen: a Chinese character takes two cells."""
    from rich.cells import cell_len, set_cell_size

    def fitted(cell: str) -> str:
        cell = printable(cell).replace("\n", "\\n")
        return cell if cell_len(cell) <= WIDEST_CELL else set_cell_size(cell, WIDEST_CELL - 1) + "…"

    cells = [list(map(fitted, row)) for row in rows]
    widths = [
        max(cell_len(row[at]) for row in cells if at < len(row))
        for at in range(max(map(len, cells), default=0))
    ]
    return [(indent + "  ".join(map(set_cell_size, row, widths))).rstrip() for row in cells]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(amount: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if amount < 1024:
            return f"{amount:.0f} B" if unit == "B" else f"{amount:.1f} {unit}"
        amount /= 1024
    return f"{amount:.1f} TB"
