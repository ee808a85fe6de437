"""Text as rows of cells, in plain Python, for working out how a table is laid out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from luigi_mapreduce.budget import KB
from luigi_mapreduce.formats.text.dialect import HIDDEN_BREAKS, Dialect

SAMPLE_BYTES, SAMPLE_ROWS = 64 * KB, 50
# A ruled line, a comment, a code fence, Excel's hint of the separator, a labelled note, a page
# number, or the count of rows that a database prints.
REMARK = re.compile(
    r"[-=_+*~|:\s\x1a]+$|#+ |```|sep=|(notes?|source|注|备注|说明)\s*[:：]|page \d+ of \d+$"
    r"|\(\d+ rows?( affected)?\)$|\d+ rows? (in set \(.*\)|selected\.?)$",
    re.IGNORECASE,
)


SHOWN_BREAKS = {hidden: shown for shown, hidden in HIDDEN_BREAKS.items()}


class Row(NamedTuple):
    """A record that is not blank. `number` counts records and `line` the file's lines, from 1."""

    number: int
    line: int
    text: str
    cells: list[str]


def read_rows(data: bytes, dialect: Dialect, first_line: int, limit: int | None) -> list[Row]:
    """Return every row, or up to `limit` of those that start in the first 64 KB."""
    if limit is not None:
        data = data[: data.find(b"\n", SAMPLE_BYTES) + 1 or len(data)]
    rows = list(islice(_rows(data, dialect, first_line), limit))
    if rows and _is_from_r(rows, dialect):
        rows[0].cells.insert(0, "")
    return rows


def _rows(data: bytes, dialect: Dialect, line: int) -> Iterator[Row]:
    for number, found in enumerate(re.finditer(rb".*\n", dialect.one_line_each(data)), 1):
        text = found[0][:-1].decode(errors="replace")
        breaks = text.count("\r")
        if breaks:
            text = re.sub("\r.", lambda mark: SHOWN_BREAKS[mark[0]], text)
        cells = dialect.cells(unicodedata.normalize("NFC", text))
        if any(cells):
            yield Row(number, line, text, cells)
        line += 1 + breaks


def _is_from_r(rows: list[Row], dialect: Dialect) -> bool:
    """R leaves out the heading of its row names, and quotes every other."""
    top = rows[0]
    if top.text != dialect.separator.join(f'"{cell}"' for cell in top.cells):
        return False
    shapes = {(len(row.cells), row.text[0]) for row in rows[1:SAMPLE_ROWS]}
    return shapes == {(len(top.cells) + 1, '"')}


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a line is there for the reader."""
    return bool(REMARK.match(" ".join(cells).strip()))


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that trailing separators leave."""
    return list(cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)])


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Return how many cells most rows have, of those with several.

    The wider wins a tie, since a row may lack its last value.
    """
    widths = Counter(
        len(row if row[-1] else trimmed(row)) for row in rows if len(row) - row.count("") > 1
    )
    return max(widths, key=lambda width: (widths[width], width), default=0)
