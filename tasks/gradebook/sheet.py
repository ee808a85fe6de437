"""A score sheet's shape: its header, its titles, and the rows between them."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from luigi_mapreduce import Head, Row, Sample, Schema, fold
from tasks.gradebook import words
from tasks.gradebook.cells import is_note, value
from tasks.gradebook.headings import is_label, is_one_header, kind_of, known_headings, whole_header

TITLE = re.compile(r"(\D+?)[\s,;:：]*(\d+)")
TITLE_WORDS = frozenset(words.CLASSES + words.OCCASIONS)


class Choices(NamedTuple):
    """What the user said: the columns of each role, and the names of rows that are or are not students."""

    columns: dict[str, str]
    keep_totals: bool = False
    keep_names: str = ""
    skip_names: str = ""
    tells_students_apart: bool = True
    lists_ties: bool = False

    def keeps(self, *labels: str) -> bool:
        """Whether a row with these labels is a student, whatever it looks like."""
        return self.keep_totals or _lists(self.keep_names, labels)

    def skips(self, *labels: str) -> bool:
        """Whether a row with these labels is none."""
        return _lists(self.skip_names, labels)


class Entry(NamedTuple):
    """A row of the table, with a cell for each column. Each repeat of the header opens a section."""

    row: Row
    cells: list[str]
    section: int
    follows_gap: bool


class Sheet:
    """The rows of one file, sorted by their shape alone. `shape` is a layout with no columns named yet."""

    def __init__(self, head: Head, sample: Sample, choices: Choices, limit: int | None) -> None:
        self.head, self.choices = head, choices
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
        # `self.width` is the table's own. Whatever stands past an empty column is beside it, and no part of it.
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
        self._sort()

    def _sort(self) -> None:
        shape, section, previous = self.shape, 0, 0
        headers = {_folded(row.cells) for row in self.header_rows}
        openers = {row.cells[0] for row in self.above if is_label(row.cells[0])}
        for at, row in enumerate(self.body):
            cells = row.cells if len(row.cells) == shape.width else shape.cells(row.text)
            has_value = any(value(cell) is not None for cell in reversed(cells))
            may_head = not has_value or cells[0] == "".join(self.header[:1])
            is_misfit = any(cells[shape.width :]) or (
                shape.dialect.runs and len(cells) < shape.width
            )
            if headers and may_head and (_folded(cells) in headers or self._is_like_header(row)):
                self.headers.append(row)
                section += 1
                before = self.body[max(0, at - len(self.above) - len(headers) + 1) : at]
                self.titles += [
                    each for each in before if _is_lone_text(each.cells) or each.cells[0] in openers
                ]
            elif cells[0] in openers or self._is_title(at, cells):
                self.titles.append(row)
            elif not (_is_lone_text(cells) or is_misfit):
                follows_gap, previous = row.number > previous + 1, row.number
                self.entries.append(
                    Entry(row, (cells + [""] * shape.width)[: shape.width], section, follows_gap)
                )

    def _is_like_header(self, row: Row) -> bool:
        """Whether a row is the header in other words. Any other header stops the run: its rows would be misread."""
        if known_headings(row.cells) < 2 or (
            is_label(row.cells[0]) and kind_of(row.cells[0]) != kind_of(self.header[0])
        ):
            return False
        kinds = [kind_of(cell) for cell in row.cells if cell]
        unsure = {None, "subject"} if "course" in self.choices.columns else {None}
        if kinds != [kind_of(cell) for cell in self.header if cell] or unsure.intersection(kinds):
            why = "A second table starts here, with other columns than the first. Save it as a file of its own."
            raise self.head.refusal(why, row)
        return True

    def _is_title(self, at: int, cells: Sequence[str]) -> bool:
        """Whether a row such as `Class 1` is a title. One that may as well be a student stops the run."""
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

    def doubt(self, row: Row, label: str, other: str) -> Exception:
        """The error for a row that could be either."""
        return self.head.refusal(either(row.text, label, other), row)


def either(text: str, label: str, other: str) -> str:
    """Says that a row may be a student or `other`, and what settles it."""
    return (
        f"{text[:200]!r} may be a student, or {other}.\n"
        f"If it is a student, give --keep-names {quoted(label)}. If not, give --skip-names {quoted(label)}."
    )


def quoted(text: str) -> str:
    """For pasting into a shell."""
    return "'" + text.replace("'", "'\\''") + "'"


def _lists(names: str, labels: Collection[str]) -> bool:
    listed = re.sub(r"\s*[,，]\s*", ",", f",{names},") if names else ""
    return bool(listed) and any(
        label and re.sub(r"\s*[,，]\s*", ",", f",{label},") in listed for label in labels
    )


def _folded(cells: Sequence[str]) -> str:
    return "\t".join(map(fold, cells)).rstrip()


def _is_lone_text(cells: Sequence[str]) -> bool:
    return len(cells) - cells.count("") == 1 and value("".join(cells)) is None
