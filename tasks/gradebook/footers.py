"""Telling footers from students.

A row with a footer's label is one, and if it fits the rows above, they are all students. Any other
row is a footer only if arithmetic proves it. One that merely looks like a footer stops the run.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from luigi_mapreduce import fold
from tasks.gradebook.arithmetic import Fit, beside, fits, is_huge, last_digit
from tasks.gradebook.cells import is_chinese_name, is_total, is_unlike, may_be_total, value
from tasks.gradebook.choices import either
from tasks.gradebook.sheet import Entry, Sheet

MOST_FOOTERS = 12
# In a longer list, a whole number that happens to be the mean stops nothing.
LONG_LIST = 200
# A row is a footer if the chance that a student has it is below RULED_OUT, and may be one if it is
# below UNLIKELY. Each sign beside the numbers, such as a missing ID, multiplies the chance by SIGN.
RULED_OUT, UNLIKELY, SIGN = 1e-6, 5e-3, 1e-4
ALL_LABELLED = "If every footer is labelled Total, Average or the like, give --labelled-footers."


class Line(NamedTuple):
    """A row, with what its other cells say of it."""

    entry: Entry
    name: str
    course: str
    marks: list[str]
    has_id: bool
    # Whether it has all that students have besides name and scores. None if they have no more.
    is_complete: bool | None
    # A footer's label stands where nothing else explains it: as the course or ID, or with no name.
    is_summary: bool
    # It stands as the class or the term, where `Average` may be a student's too.
    has_label_beside: bool

    @property
    def is_labelled(self) -> bool:
        """Whether it has a label that only footers have."""
        return self.is_summary or (is_total(self.name) and not self.has_id)

    @property
    def is_marked(self) -> bool:
        """Whether it has a label that a student may have too, or lacks what students have."""
        is_bare = not self.name or self.is_complete is False
        return is_bare or self.has_label_beside or may_be_total(self.name)


class Footers:
    """Reads down a table once. `students` and `footers` are the verdict."""

    def __init__(self, sheet: Sheet, lines: Sequence[Line]) -> None:
        self.students: list[Line] = []
        self.footers: list[Line] = []
        self._sheet, self._lines, self._choices = sheet, lines, sheet.choices
        self._known: set[str] = set()  # The students' names and courses so far.
        self._start_group()
        for at, line in enumerate(lines):
            if at and line.entry.section != lines[at - 1].entry.section:
                self._start_group()
            if self._is_footer(at, line):
                self.footers.append(line)
                self._follows_footer = True
            else:
                self._add_student(line)

    def _start_group(self) -> None:
        self._group = self._page = len(self.students)  # The first since a footer, and since a gap.
        self._totals = [0.0] * len(self._lines[0].marks) if self._lines else []
        self._follows_footer = False

    def _add_student(self, line: Line) -> None:
        if self._follows_footer:
            self._start_group()
        if line.entry.follows_gap:
            self._page = len(self.students)
        for at, cell in enumerate(line.marks):
            self._totals[at] += value(cell) or 0
        self._known.update(filter(None, (line.name, line.course)))
        self.students.append(line)

    def _is_footer(self, at: int, line: Line) -> bool:
        if self._choices.skips(line.name, line.course):
            return True
        if self._choices.keeps(line.name, line.course):
            return False
        if line.is_labelled:
            self._check_label(at, line)
            return True
        if not self._is_candidate(at, line):
            return False
        below, ends = self._below(at)
        fit = self._fit(line)
        if fit and self._chance(line, fit, below, ends) < RULED_OUT:
            return True
        if other := self._doubt(line, fit, below, ends):
            label = line.course if line.course and line.name in self._known else line.name
            advice = "" if may_be_total(line.name) else f"\n{ALL_LABELLED}"
            text = either(line.entry.row.text, label, other) + advice
            raise self._sheet.head.refusal(text, line.entry.row)
        return False

    def _check_label(self, at: int, line: Line) -> None:
        """Stop at a lone `Count` or `Overall` whose numbers are no statistic: it may be a name."""
        is_word = line.name.isascii() and not line.is_summary and line.is_complete is not False
        if not is_word or self._follows_footer or not any(map(value, line.marks)):
            return
        is_in_run = any(may_be_total(each.name) for each in self._lines[at + 1 : at + 2])
        if not (is_in_run or self._fit(line) or self._is_full_marks(line)):
            raise self._sheet.doubt(line.entry.row, line.name, "a footer")

    def _is_candidate(self, at: int, line: Line) -> bool:
        """Arithmetic on every row would take quadratic time, so only a few are worth it."""
        if line.has_label_beside:
            return True
        is_known = line.has_id or line.name in self._known
        if is_known and (not line.course or line.course in self._known):
            return False
        if may_be_total(line.name) or not line.name:
            return True
        if self._choices.labelled_footers or is_chinese_name(line.name):
            return False
        below, ends = self._below(at)
        if not at or ends or self._follows_footer or any(each.is_labelled for each in below[:3]):
            return True
        return any(map(self._is_sum_or_mean, (line, *below[:3])))

    def _is_sum_or_mean(self, line: Line) -> bool:
        """Check a row against the running totals. A whole number or two prove nothing here."""
        count = len(self.students) - self._group
        sums, means = 0, []
        for cell, total in zip(line.marks, self._totals, strict=True):
            number = value(cell)
            if number and abs(number - total) < 0.01:
                sums += 1
            elif number and count and abs(number - total / count) <= last_digit(cell) / 2:
                means.append(number)
        has_fraction = any(number % 1 for number in means)
        return count > 1 and bool(sums or has_fraction or (len(means) > 2 and count <= LONG_LIST))

    def _below(self, at: int) -> tuple[list[Line], bool]:
        """Return the next few rows of the section, and whether it ends with them."""
        section, ahead = self._lines[at].entry.section, self._lines[at + 1 : at + MOST_FOOTERS]
        below = list(takewhile(lambda line: line.entry.section == section, ahead))
        is_last = self._sheet.is_whole and at + MOST_FOOTERS >= len(self._lines)
        return below, is_last or len(below) < len(ahead)

    def _fit(self, line: Line, more: Sequence[Line] = (), counts_all: bool = False) -> Fit | None:
        """Return the least likely statistic that a row is of the students and any `more`."""
        is_near_end = line.entry.row >= self._lines[-MOST_FOOTERS:][0].entry.row
        may_cover_all = is_near_end or len(self.students) <= LONG_LIST
        found = []
        for start in {self._group, self._page, 0 if may_cover_all else self._group}:
            rows = [*self.students[start:], *more]
            if line.course in self._known:
                rows = [each for each in rows if each.course == line.course]
            found += fits(line.marks, [each.marks for each in rows], line.is_labelled)
        found = [fit for fit in found if fit.counts_all or not counts_all]
        return min(found, key=lambda fit: (fit.chance, not fit.counts_all), default=None)

    def _run(self, below: Sequence[Line], ends: bool) -> tuple[list[Fit], bool]:
        """Return the fits of the next rows that have one, and whether the group ends with them."""
        found = (None if line.has_id else self._fit(line) for line in below)
        run = [fit for fit in takewhile(bool, found) if fit]
        return run, below[len(run)].entry.follows_gap if below[len(run) :] else ends

    def _chance(self, line: Line, fit: Fit, below: list[Line], ends: bool) -> float:
        """Return the chance that a student has this row, which is a statistic of those above."""
        is_repeat = any(line.name == each.name for each in self.footers[-MOST_FOOTERS:])
        is_beside = line.has_label_beside and (line.name in self._known or not line.name.isalpha())
        if is_repeat or is_beside or not line.name or (self._follows_footer and line.is_marked):
            return 0
        if fit.chance == 1 and not (line.is_marked or ends):
            return 1
        _, is_last = self._run(below, ends)
        signs = [line.is_marked, self._is_left_out(line, below), self._follows_footer and is_last]
        chance = fit.chance
        # Two students may well have the same marks, and a third is often the mean of two.
        is_copy = any(line.marks == each.marks for each in self.students[-LONG_LIST:])
        if is_copy or (fit.rows < 3 and not any(signs)):
            chance = max(chance, UNLIKELY / 2)
        places = 1 if is_last or any(signs) else len(self._lines)
        return chance * SIGN ** sum(signs) * places

    def _is_left_out(self, line: Line, below: list[Line]) -> bool:
        """Return True if a sum or a mean just below is surely one, and leaves this row out."""
        for at, each in enumerate(below[:4]):
            fit = self._fit(each, counts_all=True)
            if fit and fit.chance * (SIGN if each.is_marked or line.is_marked else 1) < RULED_OUT:
                with_it = ([line], [line, *below[:at]])
                return not any(self._fit(each, more, counts_all=True) for more in with_it)
        return False

    def _doubt(self, line: Line, fit: Fit | None, below: list[Line], ends: bool) -> str:
        """Return what else a row may be than a student, or nothing."""
        if not self.students:
            return "the full marks" if self._is_full_marks(line) else ""
        if not line.is_complete and self._is_left_out(line, below):
            return "a footer, since the one below leaves it out"
        is_odd = line.is_marked or self._is_unlike(line)
        for at, each in enumerate(below):
            if each.is_labelled and not (is_odd and not self._fit(each, [line, *below[:at]])):
                return ""  # It is among the rows that this footer sums up.
        if fit and fit.rows > 1 and self._is_telling(line, fit, below, ends):
            return f"the {fit.statistic} of the rows above"
        if line.is_complete or not ends:
            return ""
        if self._follows_footer and len(below) < 3 and self._fit(self.footers[-1]):
            labels = {each.name for each in self.footers}
            if not any(each.is_marked or each.name in labels for each in below):
                return "a footer, since it follows one"
        return "a footer" if not below and self._is_off_scale(line) else ""

    def _is_telling(self, line: Line, fit: Fit, below: list[Line], ends: bool) -> bool:
        """Return True if a fit that chance may explain should yet stop the run."""
        run, is_last = self._run(below, ends)
        has_header = bool(self._sheet.header)  # A list without one seldom has footers.
        if line.is_marked:
            return is_last or line.is_complete is False or (fit.counts_all and has_header)
        if self._follows_footer and not self.footers[-1].is_labelled:
            return True
        if is_last and fit.chance < 1 and self._is_unlike(line) and fit.rows > 2:
            return True
        if not has_header:
            return is_last and fit.counts_all and fit.chance < UNLIKELY
        if is_last and fit.counts_all and len(line.marks) > 1:
            return fit.chance < 0.1
        is_mean = fit.counts_all and 2 < fit.rows <= LONG_LIST and fit.chance < 1
        if is_last and is_mean and not line.is_complete:
            return True
        chance = math.prod({each.statistic: each.chance for each in (*run, fit)}.values())
        places = 1 if is_last else len(self._lines)
        return (
            chance * places < UNLIKELY and fit.rows > 2 and (fit.counts_all or not line.is_complete)
        )

    def _is_off_scale(self, line: Line) -> bool:
        """Return True for a last row that is labelled or sized as a total, or is a tally."""
        above = [each.marks for each in self.students] if self._sheet.header else []
        numbers = beside(line.marks, above)
        # Such as `80-89`, with the number of students in that band.
        is_tally = numbers and all(3 * number < min(others) for _, number, others in numbers)
        return (
            fold(line.name) in ("sum", "mean")
            or any(is_huge(number, others) for _, number, others in numbers)
            or bool(is_tally and self._is_unlike(line))
        )

    def _is_full_marks(self, line: Line) -> bool:
        """Return True if a row has round numbers that nobody exceeds."""
        others = [each for each in self._lines[:LONG_LIST] if not may_be_total(each.name)]
        numbers = beside(line.marks, [each.marks for each in others if each is not line])
        if not numbers or any(n % 5 or n < max(rest) for _, n, rest in numbers):
            return False
        is_round = len(numbers) > 1 and all(n <= 25 or n % 50 == 0 for _, n, _ in numbers)
        return line.is_labelled or line.is_complete is False or (is_round and not line.is_complete)

    def _is_unlike(self, line: Line) -> bool:
        return is_unlike(line.name, [each.name for each in self.students[-LONG_LIST:]])
