"""A workbook's sheet in memory, and the limits that keep a small file from filling it."""

import re
from dataclasses import dataclass, field

from luigi_mapreduce.budget import MB

# Excel's own limits.
MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384
# Those of all the sheets that are loaded. An area counts rows times columns, with the empty cells.
MOST_CELLS, MOST_TEXT, MOST_AREA = 5_000_000, 100_000_000, 50_000_000
# Unpacked XML that is parsed as a tree takes about ten times its size.
LARGEST_TREE, LARGEST_STREAM = 64 * MB, 512 * MB


class TooLarge(Exception):
    """A workbook passes a limit. The message follows the file's name."""

    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"passes the limit of {limit:,} {what}")


@dataclass
class Quota:
    """What the sheets of one workbook have taken so far."""

    cells: int = 0
    text: int = 0
    area: int = 0

    def take(self, cells: int, text: int) -> None:
        """Count some cells and characters."""
        self.cells += cells
        self.text += text
        if self.cells > MOST_CELLS:
            raise TooLarge(MOST_CELLS, "cells in a workbook")
        if self.text > MOST_TEXT:
            raise TooLarge(MOST_TEXT, "characters in a workbook")

    def take_area(self, cells: int) -> None:
        """Count cells that take time but no memory."""
        self.area += cells
        if self.area > MOST_AREA:
            raise TooLarge(MOST_AREA, "cells, with the empty ones between them")


@dataclass
class Sheet:
    """Rows and columns count from 0. Each of `merges` is a top row, a bottom row and a column.

    A row is a list with a slot for each column that is in use, so a cell far away costs little.
    """

    quota: Quota
    rows: dict[int, list[str]] = field(default_factory=dict)
    slots: dict[int, int] = field(default_factory=dict)
    merges: list[tuple[int, int, int]] = field(default_factory=list)

    def get(self, row: int, column: int) -> str:
        """Return a cell's text."""
        slot = self.slots.get(column, MOST_COLUMNS)
        return "".join(self.rows.get(row, [])[slot : slot + 1])

    def put(self, row: int, column: int, text: str) -> None:
        """Set a cell, unless it has nothing in it."""
        if not text.strip():
            return
        check_place(row, column)
        slot = self.slots.setdefault(column, len(self.slots))
        cells = self.rows.setdefault(row, [])
        added = max(0, slot + 1 - len(cells))
        self.quota.take(added, len(text))
        cells += [""] * added
        cells[slot] = text

    def count_line_breaks(self) -> int:
        """Return how many line breaks lie within the cells."""
        texts = ("\t".join(cells) for cells in self.rows.values())
        return sum(len(re.findall(r"\r\n?|\n", text)) for text in texts)


def check_place(row: int, column: int) -> None:
    """Refuse a cell where no spreadsheet has one."""
    if not 0 <= row < MOST_ROWS:
        raise TooLarge(MOST_ROWS, "rows in a sheet")
    if not 0 <= column < MOST_COLUMNS:
        raise TooLarge(MOST_COLUMNS, "columns in a sheet")
