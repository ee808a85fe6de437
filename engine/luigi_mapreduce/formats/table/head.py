"""The top of a table, or all of a small one, as rows of cells. A layout is worked out from it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from luigi_mapreduce.budget import KB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.text.dialect import HIDDEN_BREAKS, Dialect

SAMPLE, SAMPLE_ROWS = 64 * KB, 50
# A ruled line, a comment, a code fence, Excel's hint of the separator, a labelled note, a page number,
# or the count of rows that a database prints.
REMARK = re.compile(
    r"[-=_+*~|:\s\x1a]+$|#+ |```|sep=|(notes?|source|注|备注|说明)\s*[:：]|page \d+ of \d+$"
    r"|\(\d+ rows?( affected)?\)$|\d+ rows? (in set \(.*\)|selected\.?)$",
    re.IGNORECASE,
)


class Row(NamedTuple):
    """A record that is not blank. `number` counts the head's records from 1, and `line` the file's lines."""

    number: int
    line: int
    text: str
    cells: list[str]


@dataclass
class Head:
    """Whole records in UTF-8, and the dialects that they may be in."""

    name: str
    data: bytes
    is_whole: bool
    dialects: Sequence[Dialect]
    is_sheet: bool = False
    first_line: int = 1

    def rows(self, dialect: Dialect, limit: int | None = None) -> list[Row]:
        """Every row, or the first few."""
        data = (
            self.data
            if limit is None
            else self.data[: SAMPLE + len(self.data[SAMPLE:].partition(b"\n")[0])]
        )
        rows = list(islice(self._rows(data, dialect), limit))
        top = rows[0].cells if rows else []
        # R leaves out the heading of its row names, and quotes every other.
        is_from_r = top and rows[0].text == dialect.separator.join(f'"{cell}"' for cell in top)
        if is_from_r and {(len(row.cells), row.text[0]) for row in rows[1:SAMPLE_ROWS]} == {
            (len(top) + 1, '"')
        }:
            top.insert(0, "")
        return rows

    def _rows(self, data: bytes, dialect: Dialect) -> Iterator[Row]:
        line = self.first_line
        for number, found in enumerate(re.finditer(rb".*\n", dialect.one_line_each(data)), 1):
            text = found[0][:-1].decode(errors="replace")
            if breaks := text.count("\r"):
                text = re.sub(
                    "\r.",
                    lambda mark: next(k for k, v in HIDDEN_BREAKS.items() if v == mark[0]),
                    text,
                )
            if text and any(cells := dialect.cells(unicodedata.normalize("NFC", text))):
                yield Row(number, line, text, cells)
            line += 1 + breaks

    def refusal(self, why: str, row: Row | None = None) -> RunError:
        """An error that names the file, and the row's line."""
        return RunError(f"{self.name}:{row.line}: {why}" if row else f"{self.name}: {why}")


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a line is there for the reader."""
    return bool(REMARK.match(" ".join(cells).strip()))


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that trailing separators leave."""
    return list(cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)])


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """How many cells most rows have, of those with several. The wider wins a tie: a row may lack its last value."""
    widths = Counter(
        len(row if row[-1] else trimmed(row)) for row in rows if len(row) - row.count("") > 1
    )
    return max(widths, key=lambda width: (widths[width], width), default=0)
