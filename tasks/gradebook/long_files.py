"""Sparing a long, regular file the judging of every row. Titles come first and footers last, so its ends tell."""

import re
from typing import NamedTuple

from luigi_mapreduce import Head, Layout
from tasks.gradebook.cells import is_total, may_be_total, value
from tasks.gradebook.footers import MOST_FOOTERS, is_beyond
from tasks.gradebook.headings import kind_of
from tasks.gradebook.sheet import Choices

FIRST_ROWS, END_BYTES = 50, 1024
BARE_ROW = re.compile(r"[^\W\d]\w*+([ ,\t])(?:[^\W\d]\w*+\1)?(\d{1,3})\r?\n")


class LastRow(NamedTuple):
    """A row near the end that may be a footer."""

    text: str
    name: str
    is_sure: bool


def bare_list(head: Head, choices: Choices) -> Layout | None:
    """The job's own layout, with no header. Such files come by the thousand, so one pattern knows them."""
    lines = head.data[:END_BYTES].decode(errors="replace").splitlines(keepends=True)[:-1]
    first = BARE_ROW.fullmatch(lines[0]) if lines and not any(choices.columns.values()) else None
    if not first:
        return None
    separator, width, name = first[1], len(choices.columns), lines[0].split(first[1])[-2]
    may_be_title = int(first[2]) <= 20 or kind_of(name) or may_be_total(name)
    dialects = [each for each in head.dialects if separator in each.separators]
    if may_be_title or not dialects or not all(line.count(separator) == width - 1 for line in lines):
        return None
    fields = tuple((role, (at,)) for at, role in enumerate(choices.columns))
    return Layout(dialects[0], (), width, fields, width) if all(map(BARE_ROW.fullmatch, lines)) else None


def last_rows(layout: Layout, choices: Choices, tail: bytes, whole: bytes = b"") -> list[LastRow]:
    """The rows from the first that may be a footer. Given the `whole` file, which can be judged, less doubt counts."""
    fields = dict(layout.fields)
    texts = re.split(r"[\r\n]+", tail.decode(errors="replace"))[1:]
    rows = [(text, cells) for text in texts if layout.fits(cells := layout.cells(text)) and any(cells)]
    above = {
        at: [n for _, cells in rows[:-MOST_FOOTERS] if (n := value(cells[at])) is not None] for at in fields["score"]
    }
    found: list[LastRow] = []
    for text, cells in rows[-MOST_FOOTERS:]:
        name = " ".join(cells[at] for at in fields["name"]).strip()
        numbers = [(n, others) for at, others in above.items() if (n := value(cells[at])) is not None and others]
        if choices.keeps(name) or any(re.search(r"\d", cells[at]) for at in fields.get("_id", ())):
            continue
        is_odd = any(is_beyond(*each) for each in numbers)
        is_extreme = all(n >= max(others) for n, others in numbers) or all(n <= min(others) for n, others in numbers)
        is_last = text == rows[-1][0]
        is_sure = is_total(name or cells[0]) or (may_be_total(name) and (is_odd or bool(found))) or choices.skips(name)
        is_suspect = is_odd or (is_last and may_be_total(name)) or (is_extreme and len(numbers) > 2)
        is_suspect |= bool(whole) and is_last and layout.width > 2 and bool(layout.header)
        is_once = (found or is_sure or is_suspect) and (whole or tail).count(name.encode()) == 1
        if is_sure or (is_once and numbers) or (whole and (is_odd or not name or any(map(is_total, cells)))):
            found.append(LastRow(text, name or cells[0], is_sure))
    return found
