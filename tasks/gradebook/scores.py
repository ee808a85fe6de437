"""Which of a sheet's number columns are scores. In doubt it stops, lest an ID be averaged in."""

from collections.abc import Collection, Iterator, Sequence
from statistics import correlation, median

from luigi_mapreduce import fold
from tasks.gradebook import words
from tasks.gradebook.cells import value
from tasks.gradebook.choices import quoted
from tasks.gradebook.footers import Line
from tasks.gradebook.headings import stem_of
from tasks.gradebook.roles import Columns, Positions

Values = list[float | None]
CODE, CONSTANT, SUM, MEAN, RANK = (
    "a code or an ID",
    "constant",
    "the sum of others",
    "the mean of others",
    "a rank",
)
# A column of numbers is neither courses nor names, whatever its heading says.
UNKNOWN = (None, "course", "name")
# Among more columns than this, only all of them together are tried as the parts of a sum.
LONGEST_RUN = 30


def candidates(columns: Columns, taken: Positions) -> list[int]:
    """The columns that may be scores, before the students are known."""
    unknown = {*columns.headed(*UNKNOWN, "grade", "sum")}.intersection(columns.numeric) - {
        *columns.codes
    }
    headed = (
        at
        for at in columns.headed("score", "subject")
        if at in columns.numeric or columns.is_blank(at)
    )
    return sorted({*unknown, *headed} - {*taken})


def choose(columns: Columns, found: Sequence[int], students: Sequence[Line]) -> Positions:
    """The scores among `found`."""
    if len(found) == 1:
        return tuple(found)
    values = {at: [value(line.entry.cells[at]) for line in students] for at in found}
    reasons = _reasons(values, len({line.name for line in students}))
    reasons |= {at: CODE for at in found if at in columns.codes}

    def headed(*kinds: str | None, but: Collection[int] = ()) -> list[int]:
        return [at for at in found if columns.kinds[at] in kinds and at not in but]

    subjects = [at for at in _without_grades(columns, headed("subject")) if reasons.get(at) != SUM]
    scores, unknown = headed("score", but=reasons), headed(*UNKNOWN, but=reasons)
    if not subjects and len(scores) == 1:
        return tuple(scores)
    doubts = _doubts(columns, {at: _numbers(values[at]) for at in subjects}, reasons)
    if subjects and not (scores or unknown or doubts):
        return tuple(subjects)
    likely = sorted({*subjects, *scores, *unknown, *headed("grade", but=reasons)})
    is_explained = not (headed("sum", but=reasons) or doubts) and scores == headed("score")
    in_percent = {line.entry.cells[at].endswith("%") for line in students[:1] for at in likely}
    advice = "Name those that are with --score-column HEADING, or several separated by commas."
    if is_explained and len(in_percent) == 1 and _are_alike([values[at] for at in likely]):
        advice = f"If these are the scores, give --score-column {quoted(columns.flag(likely))}."
    if not found:
        raise columns.refusal("no column holds scores", advice)
    raise columns.refusal(
        "cannot tell which columns are scores", advice, {*columns.numeric, *found}, reasons | doubts
    )


def _without_grades(columns: Columns, subjects: list[int]) -> list[int]:
    """A subject's grade is left out if its score is there too."""
    scored = {
        at: stem_of(columns.header[at])
        for at in subjects
        if "grade" not in fold(columns.header[at])
    }
    return [
        at for at in subjects if at in scored or stem_of(columns.header[at]) not in scored.values()
    ]


def _doubts(
    columns: Columns, subjects: dict[int, list[float]], reasons: dict[int, str]
) -> dict[int, str]:
    """Why a column that is headed as a subject may be none."""
    stems, doubts = [stem_of(columns.header[at]) for at in subjects], {}
    level = max((median(numbers) for numbers in subjects.values() if numbers), default=0)
    for (at, numbers), stem in zip(subjects.items(), stems, strict=True):
        if stems.count(stem) > 1:
            doubts[at] = "heads several columns"
        elif {*words.PAPERS.get(stem, ())} & {*stems}:
            doubts[at] = "may be the sum of others"
        elif len(numbers) > 2 and 0 < 20 * max(numbers) < level:
            doubts[at] = "far off the others' scale"
        elif at in reasons and not (reasons[at] == CONSTANT and columns.sheet.choices.lists_ties):
            doubts[at] = reasons[at]
    return doubts


def _reasons(values: dict[int, Values], students: int) -> dict[int, str]:
    """Why a column's values are no scores, for those of which that is sure."""
    numbers = {at: _numbers(each) for at, each in values.items()}
    constant = [
        at for at, each in numbers.items() if min(students, len(each)) > 2 and len(set(each)) == 1
    ]
    reasons = dict.fromkeys(constant if len(constant) < len(values) else (), CONSTANT)
    reasons |= {at: RANK for at, each in numbers.items() if len(each) > 5 and _is_ranking(each)}
    for at in (at for at in values if at not in reasons and len(set(numbers[at])) > 1):
        others = [each for each in values if each not in reasons and each != at and numbers[each]]
        # A part may be constant: a test that everyone got full marks in.
        pools = [others, sorted({*others, *constant})] if constant else [others]
        runs = ([values[each] for each in run] for pool in pools for run in _runs(pool))
        if reason := next(filter(None, (_derived(values[at], run) for run in runs)), ""):
            reasons[at] = reason
    return reasons


def _runs(positions: list[int]) -> Iterator[list[int]]:
    yield from [positions] if len(positions) > 1 else []
    for start in range(len(positions) if len(positions) <= LONGEST_RUN else 0):
        yield from (positions[start:end] for end in range(start + 2, len(positions) + 1))


def _derived(column: Values, parts: list[Values]) -> str:
    """Return SUM or MEAN if the column is that of the parts, rounded, in nine rows of ten."""
    misses, rows = {SUM: 0, MEAN: 0}, 0
    for at, number in enumerate(column):
        if number is not None and (present := _numbers([part[at] for part in parts])):
            rows, total = rows + 1, sum(present)
            misses[SUM] += abs(number - total) > 0.051
            misses[MEAN] += min(abs(number - total / len(each)) for each in (present, parts)) > (
                0.51 if number % 1 == 0 else 0.051
            )
            if min(misses.values()) > len(column) // 10:
                return ""
    return next(
        (
            reason
            for reason, least in ((SUM, 2), (MEAN, 3))
            if rows >= least and misses[reason] <= rows // 10
        ),
        "",
    )


def _is_ranking(numbers: list[float]) -> bool:
    ordered = sorted(numbers)
    is_ranked = all(
        number in (at + 1, ordered[at - 1] if at else 1) for at, number in enumerate(ordered)
    )
    return is_ranked and len(set(numbers)) > 2


def _are_alike(columns: list[Values]) -> bool:
    """Return True if the columns share a scale and none follows from the others.

    People paste what is offered, so this is strict.
    """
    rows = [row for row in map(_numbers, zip(*columns, strict=True)) if len(row) == len(columns)]
    if len(rows) < 3:
        return False
    full = list(zip(*rows, strict=True))
    highs, spreads = [max(each) for each in full], [max(each) - min(each) for each in full]
    if (
        max(highs) > 2.2 * min(highs)
        or max(spreads) >= 3 * min(spreads)
        or max(map(min, full)) > min(highs)
    ):
        return False
    for at, column in enumerate(full if len(full) > 1 else ()):
        others = [row[:at] + row[at + 1 :] for row in rows]
        totals = list(map(sum, others))
        lies_between = all(
            min(rest) <= number <= max(rest) for number, rest in zip(column, others, strict=True)
        )
        is_highest = all(number >= max(rest) for number, rest in zip(column, others, strict=True))
        follows = len(set(totals)) > 1 and not -0.7 < correlation(column, totals) < 0.97
        if lies_between or follows or (is_highest and len(full) > 2) or _is_ranking(list(column)):
            return False
    return True


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [number for number in values if number is not None]
