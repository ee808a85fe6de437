"""A score sheet's shape: its header, its titles, and the rows between them."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

from luigi_mapreduce import Head, Row, Schema, fold
from tasks.gradebook import words
from tasks.gradebook.cells import CLASS_NAME, is_mark, is_note, is_total, value
from tasks.gradebook.choices import Choices, either
from tasks.gradebook.headings import (
    find_header,
    is_label,
    is_one_header,
    kind_of,
    known_headings,
    whole_header,
)

TITLE = re.compile(r"(\D+?)[\s,;:：]*(\d+)")
TITLE_WORDS = frozenset(words.GROUPS + words.OCCASIONS)
SECOND_TABLE = (
    "A second table starts here, with other columns than the first. Save it as a file of its own."
)


class Entry(NamedTuple):
    """A row of the table, with a cell for each column and the index of its section."""

    row: Row
    cells: list[str]
    section: int
    follows_gap: bool


class Section(NamedTuple):
    """The rows from one title, repeated header or workbook sheet to the next."""

    line: int
    sheet: str
    titles: list[Row]
    header: Row | None


class Sheet:
    """The rows of one file, sorted by their shape alone. `shape` is a schema with no fields."""

    def __init__(self, head: Head, choices: Choices, limit: int | None) -> None:
        self.head, self.choices = head, choices
        sample = head.sample(partial(find_header, named=choices.headings()), has_score)
        rows = head.rows(sample.dialect, limit)
        self.is_whole = head.is_whole and limit is None
        top = end = len(sample.above)
        if sample.header:
            end += 1
            if top and is_one_header(rows[top - 1].cells, rows[top].cells):
                top -= 1
            elif rows[end:] and is_one_header(rows[top].cells, rows[end].cells):
                end += 1
        self.above, self.header_rows, self.body = rows[:top], rows[top:end], rows[end:]
        self.header = whole_header(rows[top].cells, rows[end - 1].cells) if sample.header else []
        # `self.width` is the table's own. What stands past an empty column is no part of it.
        self.width = width = max(
            (at + 1 for at, heading in enumerate(self.header) if heading), default=sample.width
        )
        has_gap = len(self.header) > width + 1 and not any(
            any(row.cells[width : width + 1]) for row in self.body
        )
        if rows and (head.is_sheet or has_gap):
            width = max(width, len(rows[0].cells), len(self.header))
            self.width = self.width if has_gap or not self.header else width
        self.header = self.header and [*self.header, *[""] * width][:width]
        titles = tuple(tuple(row.cells) for row in rows[: end if end - top > 1 else top])
        self.shape = Schema(
            sample.dialect, tuple(self.header), width, (), width, titles, is_sheet=head.is_sheet
        )
        self.entries: list[Entry] = []
        self.headers: list[Row] = []
        self.titles: list[Row] = []
        self.sections: list[Section] = []
        self._sort()

    def _sort(self) -> None:
        """Fill `entries`, `headers`, `titles` and `sections`."""
        shape, previous = self.shape, 0
        headers = {_folded(row.cells) for row in self.header_rows}
        # What has come since the last entry.
        titles, header = list(self.above), None
        for at, row in enumerate(self.body):
            cells = row.cells if len(row.cells) == shape.width else shape.cells(row.text)
            may_head = not has_number(cells) or cells[0] == "".join(self.header[:1])
            is_misfit = any(cells[shape.width :]) or (
                shape.dialect.runs and len(cells) < shape.width
            )
            if headers and may_head and (_folded(cells) in headers or self._is_like_header(row)):
                self.headers.append(row)
                above = self._titles_above(at)
                self.titles += above
                titles, header = titles + [each for each in above if each not in titles], row
            elif self._repeats_title(cells) or self._is_title(at, cells):
                self.titles.append(row)
                titles.append(row)
            elif not (_is_lone_text(cells) or is_misfit):
                self._open_section(row, titles, header)
                titles, header = [], None
                follows_gap, previous = row.number > previous + 1, row.number
                cells = (cells + [""] * shape.width)[: shape.width]
                self.entries.append(Entry(row, cells, len(self.sections) - 1, follows_gap))

    def _open_section(self, first: Row, titles: list[Row], header: Row | None) -> None:
        """Start a section at an entry, if it follows a title or a header, or is on a new sheet."""
        start, sheet = max(
            (each for each in self.head.sheets if each[0] <= first.line), default=(0, "")
        )
        if titles or header or not self.sections or sheet != self.sections[-1].sheet:
            titles = [row for row in titles if row.line >= start]
            self.sections.append(Section(first.line, sheet, titles, header))

    def _titles_above(self, at: int) -> list[Row]:
        """Return the lone texts over a repeated header, as many as the first header has."""
        room = len(self.above) + len(self.header_rows) - 1
        return [row for row in self.body[max(0, at - room) : at] if _is_lone_text(row.cells)]

    def _repeats_title(self, cells: Sequence[str]) -> bool:
        """Return True for a row worded as one above the header, or naming a class or a subject."""
        if cells[0] in self._openers:
            return True
        if not _is_lone_text(cells):
            return False
        text = "".join(cells)
        is_subject = kind_of(text) == "subject" and self._has_subject_on_top
        is_class = CLASS_NAME.search(text) and is_note([CLASS_NAME.sub("", text) or "-"])
        return bool(is_class or is_subject or _wording(text) in self._wordings)

    @cached_property
    def _openers(self) -> set[str]:
        return {row.cells[0] for row in self.above if is_label(row.cells[0])}

    @cached_property
    def _wordings(self) -> set[str]:
        return {_wording("".join(row.cells)) for row in self.above}

    @cached_property
    def _has_subject_on_top(self) -> bool:
        return any(kind_of("".join(row.cells)) == "subject" for row in self.above + self.body[:1])

    def _is_like_header(self, row: Row) -> bool:
        """Return True for the header in other words. Any other would have its rows misread."""
        first = row.cells[0]
        if known_headings(row.cells) < 2 or is_total(first):
            return False
        if is_label(first) and kind_of(first) != kind_of(self.header[0]):
            return False
        headings = zip(filter(None, row.cells), filter(None, self.header), strict=False)
        is_alike = all(
            fold(new) == fold(old) or (kind_of(new) and kind_of(new) == kind_of(old) != "other")
            for new, old in headings
        )
        if not is_alike or sum(map(bool, row.cells)) != sum(map(bool, self.header)):
            raise self.head.refusal(SECOND_TABLE, row)
        return True

    def _is_title(self, at: int, cells: Sequence[str]) -> bool:
        """Return True for a title such as `Class 1`. One that may be a student stops the run."""
        row = self.body[at]
        is_first = (
            not at
            or row.number > self.body[at - 1].number + 1
            or self.body[at - 1] in self.titles[-1:]
        )
        if (
            not (is_first or cells[0][:1].isupper() or not cells[0].isascii())
            or sum(map(bool, cells)) > 2
        ):
            return False
        if not (self.header or self.entries or self.shape.fits(cells)) and is_note(
            [" ".join(cells)]
        ):
            return any(
                value(cell) is not None for each in self.body[at:][:5] for cell in each.cells
            )
        found = TITLE.fullmatch(" ".join(filter(None, cells)))
        if (
            not found
            or not (is_first or fold(found[1]) in TITLE_WORDS)
            or self.choices.keeps(found[1])
        ):
            return False
        label, number, below = found[1], int(found[2]), self.body[at + 1 : at + 21]
        scores = [
            score
            for each in below
            if (score := value(each.cells[-1])) is not None and each.cells[0] != label
        ]
        is_year = 1900 < number < 2100 and max(scores, default=0) < 1000
        is_apart = is_year or (number <= 12 and min(scores, default=0) >= 3 * max(number, 10))
        is_known = fold(label) in TITLE_WORDS
        if self.choices.skips(label) or (is_known and (is_apart or not self.shape.fits(cells))):
            return True
        is_typed_apart = all(("\t" in each.text) != ("\t" in row.text) for each in below)
        stands_out = len(scores) == len(below) > 1 and (
            is_apart or (is_typed_apart and number < min(scores))
        )
        stands_out = (
            stands_out
            and not self.header
            and (is_year or is_typed_apart or not self._has_many_low_scores)
        )
        if self.shape.width == len(cells) == 2 and ((is_known and number <= 20) or stands_out):
            raise self.doubt(row, label, "a title")
        return False

    @cached_property
    def _has_many_low_scores(self) -> bool:
        """In a long list the next few scores are all high by chance, now and then."""
        scores = ((row.cells[0], value(row.cells[-1])) for row in self.body)
        return len({name for name, score in scores if score is not None and score <= 12}) > 20

    def other_headers(self) -> list[Row]:
        """Return the repeats of a header of one row, which may name other subjects."""
        return self.headers if len(self.header_rows) == 1 else []

    def doubt(self, row: Row, label: str, other: str) -> Exception:
        """The error for a row that could be either."""
        return self.head.refusal(either(row.text, label, other), row)


def row_cell(row: Row, at: int) -> str:
    """Return a row's cell, or nothing if the row is too short."""
    return "".join(row.cells[at : at + 1])


def has_number(cells: Sequence[str]) -> bool:
    """Return True if a row has a number."""
    return any(value(cell) is not None for cell in reversed(cells))


def has_score(cells: Sequence[str]) -> bool:
    """Return True if a row has a number, or says that there is none."""
    return any(map(is_mark, reversed(cells)))


def _wording(text: str) -> str:
    """Return a text with all numbers alike, since `Week 2` repeats the title `Week 1`."""
    return re.sub(r"[\d一二三四五六七八九十]+", "0", text)


def _folded(cells: Sequence[str]) -> str:
    return "\t".join(map(fold, cells)).rstrip()


def _is_lone_text(cells: Sequence[str]) -> bool:
    return len(cells) - cells.count("") == 1 and value("".join(cells)) is None
