"""Sparing a long, regular file the judging of every row. Titles come first and footers last, so its ends tell."""

import re
from functools import cache
from typing import NamedTuple

from luigi_mapreduce import Head, Schema
from tasks.gradebook.cells import TOTALS, TOTALS_OR_NAMES, is_total, may_be_total, value
from tasks.gradebook.footers import LONG_LIST, MOST_FOOTERS, STATISTICS, is_beyond
from tasks.gradebook.headings import kind_of
from tasks.gradebook.sheet import TITLE_WORDS, Choices

FIRST_ROWS, END_BYTES = 50, 512
LABELS = TOTALS | TOTALS_OR_NAMES | TITLE_WORDS


class LastRow(NamedTuple):
    """A row near the end that may be a footer."""

    text: str
    name: str
    is_sure: bool


def plain_list(head: Head, choices: Choices) -> Schema | None:
    """The job's own layout, with nothing to judge at either end. Such files come by the thousand, so it is quick."""
    is_short = head.is_whole and len(head.data) <= 8 * END_BYTES
    top = head.data if is_short else head.data[:END_BYTES].rpartition(b"\n")[0] + b"\n"
    end = head.data[-END_BYTES:].partition(b"\n")[2] if head.is_whole and not is_short else b""
    text, roles = (top + end).decode(errors="replace"), tuple(choices.columns)
    dialect = next(
        (each for each in head.dialects if any(mark in text for mark in each.separators)), None
    )
    if (
        not dialect
        or any(choices.columns.values())
        or choices.skip_names
        or (is_short and choices.lists_ties)
    ):
        return None
    first, _, rest = text.partition("\n")
    header = tuple(dialect.cells(first.strip()))
    header = (
        header
        if tuple(map(kind_of, header)) == roles and head.data.count(b"\n") > 2 * LONG_LIST
        else ()
    )
    rows = _plain_rows(dialect.separator, len(roles)).findall(rest if header else text)
    if not rows or len(rows) + bool(header) != text.count("\n") or not text.endswith("\n"):
        return None
    names, numbers = [name for name, _ in rows], [int(number) for _, number in rows]
    has_label = not LABELS.isdisjoint(map(str.lower, names)) or any(
        map(is_total, () if text.isascii() else names)
    )
    may_be_title = numbers[0] <= 12 and min(numbers[1:21], default=0) >= 30
    may_be_footer = (
        is_short
        and numbers[1:]
        and any(abs(each(numbers[:-1]) - numbers[-1]) <= 0.5 for each in STATISTICS.values())
    )
    if has_label or may_be_title or may_be_footer or max(numbers) > 150 or kind_of(names[0]):
        return None
    return Schema(
        dialect,
        header,
        len(roles),
        tuple((role, (at,)) for at, role in enumerate(roles)),
        len(roles),
    )


@cache
def _plain_rows(separator: str, width: int) -> re.Pattern[str]:
    """Finds the name and the score of each line that is words and then a small whole number."""
    word, gap = r"[^\W\d][^\W_]*+", re.escape(separator)
    return re.compile(
        rf"^(?:{word}{gap}){{{width - 2}}}({word}){gap}([0-9]{{1,3}})\r?\n", re.MULTILINE
    )


def last_rows(layout: Schema, choices: Choices, tail: bytes, whole: bytes = b"") -> list[LastRow]:
    """The rows from the first that may be a footer. Given the `whole` file, which can be judged, less doubt counts."""
    fields = dict(layout.fields)
    texts = re.split(r"[\r\n]+", tail.decode(errors="replace"))[1:]
    rows = [
        (text, cells) for text in texts if layout.fits(cells := layout.cells(text)) and any(cells)
    ]
    above = {
        at: [n for _, cells in rows[:-MOST_FOOTERS] if (n := value(cells[at])) is not None]
        for at in fields["score"]
    }
    found: list[LastRow] = []
    for text, cells in rows[-MOST_FOOTERS:]:
        name = " ".join(cells[at] for at in fields["name"]).strip()
        numbers = [
            (n, others)
            for at, others in above.items()
            if (n := value(cells[at])) is not None and others
        ]
        if choices.keeps(name) or any(re.search(r"\d", cells[at]) for at in fields.get("_id", ())):
            continue
        is_odd = any(is_beyond(*each) for each in numbers)
        is_extreme = all(n >= max(others) for n, others in numbers) or all(
            n <= min(others) for n, others in numbers
        )
        is_last = text == rows[-1][0]
        is_sure = (
            is_total(name or cells[0])
            or (may_be_total(name) and (is_odd or bool(found)))
            or choices.skips(name)
        )
        is_suspect = is_odd or (is_last and may_be_total(name)) or (is_extreme and len(numbers) > 2)
        is_suspect |= bool(whole) and is_last and layout.width > 2 and bool(layout.header)
        is_once = (found or is_sure or is_suspect) and (whole or tail).count(name.encode()) == 1
        if (
            is_sure
            or (is_once and numbers)
            or (whole and (is_odd or not name or any(map(is_total, cells))))
        ):
            found.append(LastRow(text, name or cells[0], is_sure))
    return found
