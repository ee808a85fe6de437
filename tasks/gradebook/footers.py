"""Telling footers from students, by position and arithmetic.

Footers come last or after a group, and each is a statistic of the rows above. A student's scores may be one by chance,
so a match is weighed: a row is skipped if chance is ruled out, kept if chance explains it, and otherwise stops the run.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import fmean, median
from typing import NamedTuple

from tasks.gradebook.cells import is_total, may_be_total, value
from tasks.gradebook.sheet import Entry, Sheet

MOST_FOOTERS = 12
# In a longer list, a whole number that happens to be the mean stops nothing.
LONG_LIST = 200
RULED_OUT, UNLIKELY = 1e-5, 1e-2
STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "mean": fmean,
    "highest": max,
    "lowest": min,
    "median": median,
    "count": len,
    "standard deviation": lambda each: (
        math.dist(each, [fmean(each)] * len(each)) / max(1, len(each) - 1) ** 0.5
    ),
    "population's standard deviation": lambda each: (
        math.dist(each, [fmean(each)] * len(each)) / len(each) ** 0.5
    ),
}


class Line(NamedTuple):
    """A row, with what its other cells say of it."""

    entry: Entry
    name: str
    course: str
    marks: list[str]
    has_id: bool
    # Whether it has all that the students have besides name and scores. None if they have nothing more.
    is_complete: bool | None
    # A footer's label stands where nothing else explains it: as the course or the ID, or with no name.
    is_summary: bool
    # It stands as the class or the term, where `Average` may be a student's too.
    has_label_beside: bool


class Match(NamedTuple):
    """A statistic of so many `rows`, and the chance that a student's is too. `is_odd` if none has such a number."""

    chance: float
    statistic: str = ""
    is_odd: bool = False
    rows: int = 0

    @property
    def counts_all(self) -> bool:
        """Whether it would be another number with one row more above it."""
        return self.statistic in ("sum", "mean")


def is_beyond(number: float, others: Sequence[float]) -> bool:
    """Whether a number is far above the others, or has a fraction that none of them could."""
    return number > max(150, 2 * max(others)) or (
        number * 4 % 1 > 0 and not any(each * 4 % 1 for each in others)
    )


def match(line: Line, above: Sequence[Line]) -> Match | None:
    """The least likely statistic that two thirds or more of a row's numbers are."""
    columns = []
    for at, cell in enumerate(line.marks):
        others = [each for row in above if (each := value(row.marks[at])) is not None]
        if others and (number := value(cell)) is not None:
            columns.append((number, others, 0.5001 / 10 ** len(re.sub(r"^[^.,]*|\D", "", cell))))
    found = []
    for name, statistic in STATISTICS.items() if columns else ():
        agreeing = [
            (number, others)
            for number, others, slack in columns
            if abs(number - statistic(others)) <= slack
        ]
        if 3 * len(agreeing) >= 2 * len(columns):
            chance = math.prod(_chance(*each) for each in agreeing) * 10 ** (
                len(columns) - len(agreeing)
            )
            if any(
                row.marks == line.marks for row in above
            ):  # Two students may well have the same marks.
                chance = max(chance, UNLIKELY / 2)
            is_odd = any(
                n > max(100, *rest) or (n % 1 and not any(x % 1 for x in rest))
                for n, rest in agreeing
            )
            varies = any(min(others) < max(others) for _, others in agreeing)
            found.append(Match(min(chance, 0.5 if varies else 1), name, is_odd, len(above)))
    return min(found, key=lambda each: each.chance / (2 if each.counts_all else 1), default=None)


def _chance(number: float, others: Sequence[float]) -> float:
    if len(others) > 2 and is_beyond(number, others):
        return 1e-9
    spread = max(others) - min(others)
    if (
        spread <= 6 and not number % 1 and number <= max(others)
    ):  # On so short a scale, nearly every mark is some statistic.
        return 1
    return (others.count(number) + 1) / (len(others) + spread + 1)


class Footers:
    """Reads down a table once. `students` and `footers` are the verdict."""

    def __init__(self, sheet: Sheet, lines: Sequence[Line]) -> None:
        self.students: list[Line] = []
        self.footers: list[Line] = []
        self._sheet, self._lines, self._choices = sheet, lines, sheet.choices
        self._labels: set[str] = set()  # The students' names and courses so far.
        self._start = self._gap = (
            0  # Among the students: the first since a footer, and since a blank line.
        )
        self._total, self._count = 0.0, 0  # Of the first marks since a footer.
        at = 0
        while at < len(lines):
            line, run = lines[at], self._run_from(at) if self._stands_out(at) else []
            if run:
                self.footers += run
                self._start, self._total, self._count = len(self.students), 0.0, 0
            else:
                self._gap = len(self.students) if line.entry.follows_gap else self._gap
                if (first := value(line.marks[0])) is not None:
                    self._total, self._count = self._total + first, self._count + 1
                self.students.append(line)
                self._labels.update(filter(None, (line.name, line.course)))
            at += len(run) or 1

    def _window(self, at: int) -> tuple[list[Line], bool]:
        """The rows from here that could be footers together, and whether the table or its section ends with them."""
        section, ahead = self._lines[at].entry.section, self._lines[at : at + MOST_FOOTERS + 1]
        rows = list(takewhile(lambda line: line.entry.section == section, ahead))
        return rows[:MOST_FOOTERS], len(rows) <= MOST_FOOTERS and (
            len(rows) < len(ahead) or self._sheet.is_whole
        )

    def _stands_out(self, at: int) -> bool:
        """Arithmetic on every row would take quadratic time, so a running total picks those that are worth it."""
        line, lines = self._lines[at], self._lines
        if (
            line.is_summary
            or line.has_label_beside
            or may_be_total(line.name)
            or self._is_skipped(line)
        ):
            return True
        if not self._is_new(line):
            return False
        last = min(at + MOST_FOOTERS, len(lines) - 1)
        if (
            not at
            or (last == len(lines) - 1 and self._sheet.is_whole)
            or lines[last].entry.section != line.entry.section
        ):
            return True
        total, mean = self._total, self._total / max(1, self._count)
        ahead = [
            number for each in lines[at : at + 4] if (number := value(each.marks[0])) is not None
        ]
        slack = 0.5 if self._count <= LONG_LIST else 0.05
        return self._count > 1 and any(
            abs(number - total) < 0.01 or abs(number - mean) <= slack for number in ahead
        )

    def _is_skipped(self, line: Line) -> bool:
        return self._choices.skips(line.name, line.course)

    def _is_new(self, line: Line) -> bool:
        """Whether a row has a label that no student's row has had. A row with its own ID is a student's."""
        is_known = (line.has_id or line.name in self._labels) and (
            not line.course or line.course in self._labels
        )
        return not (is_known or self._choices.keeps(line.name, line.course))

    def _run_from(self, at: int) -> list[Line]:
        """The footers that start at a row, if any do."""
        rows, ends = self._window(at)
        starts = (
            {self._start, self._gap, 0}
            if ends or len(self.students) < 10 * LONG_LIST
            else {self._start}
        )
        bases = [self.students[start:] for start in starts]
        first = self._weigh(rows[0], bases)
        if not first and not (ends and len(self.students) > 2):
            return []
        matches = (
            [first, *(self._weigh(line, bases) for line in rows[1:])]
            if first or len(rows) < 6
            else []
        )
        run = list(takewhile(bool, matches))
        if not first:
            self._check_unmatched(rows, matches)
            return []
        return self._judge(rows, [each for each in run if each], ends)

    def _weigh(self, line: Line, bases: Sequence[Sequence[Line]]) -> Match | None:
        """How much a row looks like a footer of one of these groups of students."""
        is_labelled = may_be_total(line.name) and self._is_new(line)
        is_open = self._is_new(line) or (
            line.has_label_beside and not self._choices.keeps(line.name)
        )
        is_sure = self._is_skipped(line) or (
            line.is_summary and not self._choices.keeps(line.name, line.course)
        )
        if line.course in self._labels:
            bases = [[each for each in base if each.course == line.course] for base in bases]
        found = min(
            filter(None, (match(line, base) for base in bases if is_open or is_sure)), default=None
        )
        if is_sure or (
            is_labelled and is_total(line.name) and (found or self._is_full_marks(line))
        ):
            return (found or Match(0))._replace(chance=0)
        if found is None or (found.chance == 1 and not (is_labelled or line.has_label_beside)):
            is_proposed = (is_labelled and is_total(line.name)) or (
                is_open and self._is_full_marks(line)
            )
            return Match(0 if line.is_complete is False else UNLIKELY / 2) if is_proposed else None
        if line.has_label_beside and (line.name in self._labels or found.is_odd):
            return found._replace(chance=0)
        is_bare = not line.name or line.is_complete is False
        return found._replace(
            chance=found.chance * (UNLIKELY if is_labelled else 1) * (UNLIKELY**2 if is_bare else 1)
        )

    def _judge(self, rows: list[Line], run: list[Match], ends: bool) -> list[Line]:
        """Which of the first `rows`, that each look like a footer, are footers."""
        line, first, rest = rows[0], run[0], rows[len(run) :]
        is_last = (ends and not rest) or any(each.entry.follows_gap for each in rest[:1])
        is_labelled = may_be_total(line.name) or line.has_label_beside
        odds = 1 if is_last or is_labelled else len(self._lines)
        together = (
            math.prod({each.statistic or at: each.chance for at, each in enumerate(run)}.values())
            * odds
        )
        # Of two students, a third is too often the mean.
        is_few = first.rows < 3 and not (is_labelled or first.chance == 0 or not line.name)
        if is_few or together >= RULED_OUT:
            # Before footers that are labelled, an unlabelled row is the last student.
            is_last &= not (is_few and any(may_be_total(each.name) for each in rows[1:]))
            if (first.rows > 1 or not first.statistic) and self._is_doubtful(
                line, first, is_last, together
            ):
                raise self._doubt(line, first)
            return []
        # A sum or a mean of the rows above proves that those between are no students either.
        proved = max(
            (at for at, each in enumerate(run) if each.counts_all and each.chance < UNLIKELY),
            default=0,
        )
        footers: list[Line] = []
        for at, (line, found) in enumerate(zip(rows, run, strict=False)):
            is_placed = (at < proved and found.statistic != "mean") or (
                at and is_last and not line.is_complete
            )
            is_repeat = any(line.name == each.name for each in self.footers[-MOST_FOOTERS:])
            if not (
                found.chance * odds < RULED_OUT or may_be_total(line.name) or is_placed or is_repeat
            ):
                if line.is_complete and not found.counts_all:
                    return footers
                raise self._doubt(line, found)
            footers.append(line)
        return footers + (
            self._after_last_footer(rest) if ends and first.statistic and not is_last else []
        )

    def _after_last_footer(self, rows: Sequence[Line]) -> list[Line]:
        """The footers among the table's last rows, unless those are a group with a sum or a mean of their own."""
        for at, line in enumerate(rows[1:], 1):
            found = [match(line, above) for above in (rows[:at], [*self.students, *rows[:at]])]
            is_labelled = line.is_summary or line.has_label_beside or may_be_total(line.name)
            if any(each and each.counts_all and (each.rows > 1 or is_labelled) for each in found):
                return []
        footers = list(
            takewhile(lambda each: is_total(each.name) or each.is_complete is False, rows)
        )
        for line in rows[len(footers) :][:1]:
            if self._is_new(line) and not line.is_complete:
                raise self._sheet.doubt(line.entry.row, line.name, "a footer, since it follows one")
        return footers

    def _is_doubtful(self, line: Line, found: Match, is_last: bool, together: float) -> bool:
        """Whether a match that chance may explain should yet stop the run. A list with no header seldom has footers."""
        has_header, is_wide = bool(self._sheet.header), len(line.marks) > 1
        if not found.statistic or (
            found.is_odd and found.statistic == "sum" and (is_last or has_header)
        ):
            return True
        if may_be_total(line.name) or line.has_label_beside:
            return is_last or (found.counts_all and has_header)
        if is_last and (
            self._is_unlike(line)
            or (found.counts_all and (found.is_odd or (is_wide and together < 0.1)))
        ):
            return True
        is_mean = found.counts_all and found.rows <= LONG_LIST and not is_wide
        is_telling = together < UNLIKELY / 2 or (is_last and (is_mean or together < UNLIKELY))
        return (
            is_telling
            and has_header
            and found.rows > 2
            and (not line.is_complete or (is_wide and found.counts_all))
        )

    def _check_unmatched(self, rows: Sequence[Line], matches: Sequence[Match | None]) -> None:
        """Stop at a last row that is no statistic, if it is labelled or sized as one, or a later one leaves it out."""
        line, is_last = rows[0], not rows[1:]
        if not self._is_new(line) or line.is_complete:
            return
        is_left_out = any(
            each and each.counts_all and each.chance < RULED_OUT for each in matches[1:4]
        )
        columns = [
            (
                number,
                [each for row in self.students if (each := value(row.marks[at])) is not None]
                or [number],
            )
            for at, number in enumerate(map(value, line.marks))
            if number is not None and self._sheet.header
        ]
        is_huge = is_last and any(number > max(150, 2 * max(others)) for number, others in columns)
        # Such as `80-89`, with the number of students in that band.
        is_tally = (
            columns
            and all(3 * number < min(others) for number, others in columns)
            and self._is_unlike(line)
        )
        if is_left_out or is_huge or is_tally or (is_last and line.name.lower() in ("sum", "mean")):
            raise self._doubt(line, Match(1))

    def _is_full_marks(self, line: Line) -> bool:
        """Whether a first or last row has round numbers that nobody exceeds."""
        numbers = [
            (at, number)
            for at, cell in enumerate(line.marks)
            if (number := value(cell)) is not None
        ]
        is_named = is_total(line.name) or line.is_complete is False
        if (
            not numbers
            or any(number % 5 for _, number in numbers)
            or (self.students and not is_total(line.name))
        ):
            return False
        if not is_named and (
            line.is_complete or len(numbers) < 2 or any(n > 25 and n % 50 for _, n in numbers)
        ):
            return False
        others = [
            each
            for each in self._lines[:LONG_LIST]
            if each is not line and not may_be_total(each.name)
        ]
        return bool(others) and all(
            (value(each.marks[at]) or 0) <= n for each in others for at, n in numbers
        )

    def _is_unlike(self, line: Line) -> bool:
        """Whether a label looks like none of the names above: far longer, or with signs or a script that they lack."""

        def scripts(text: str) -> set[str]:
            return {unicodedata.name(each, "?").split()[0] for each in set(text) - set(" -'.")}

        names = [each.name for each in self.students[-LONG_LIST:]]
        is_longer = len(line.name) > max(7, 2 + max(map(len, names), default=0))
        return is_longer or not scripts(line.name) <= scripts("".join(names))

    def _doubt(self, line: Line, found: Match) -> Exception:
        label = line.course if line.course and line.name in self._labels else line.name
        other = (
            f"the {found.statistic} of the rows above"
            if found.statistic
            else "a footer or the full marks"
        )
        return self._sheet.doubt(line.entry.row, label, other)
