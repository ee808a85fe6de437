"""Which of a sheet's number columns are scores. It stops rather than guess, lest a total or an ID be averaged in."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import correlation, median

from luigi_mapreduce import fold
from tasks.gradebook import words
from tasks.gradebook.cells import is_mark, value
from tasks.gradebook.headings import stem_of
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sheet import Entry

Values = list[float | None]
CODE, CONSTANT, SUM, MEAN, RANK = "a code or an ID", "constant", "the sum of others", "the mean of others", "a rank"
# No run of columns longer than this is tried as the parts of a sum, but for all of them.
LONGEST_RUN = 30


def candidates(columns: Columns, taken: Positions) -> list[int]:
    """The columns that may be scores, before the students are known."""
    kinds = (None, "score", "subject", "grade", "sum", "course", "name")
    numbers = [at for at in columns.headed(*kinds) if at in columns.numeric]
    numbers = [at for at in numbers if at not in columns.codes or columns.kinds[at] in ("score", "subject")] or numbers[
        -1:
    ]
    untaken = [at for at in columns.headed("score", "subject") if all(map(is_mark, columns.cells[at]))]
    return sorted({*numbers, *untaken} - {*taken})


def choose(columns: Columns, found: Sequence[int], students: Sequence[Entry], count: int) -> Positions:
    """The scores among `found`, by the rows of `count` students."""
    values = {at: [value(entry.cells[at]) for entry in students] for at in found}
    kinds, reasons = columns.kinds, _reasons(values, count) if len(found) > 1 else {}
    reasons |= {at: CODE for at in found if at in columns.codes and len(found) > 1}
    subjects, scores, sums, grades = (
        [at for at in found if kinds[at] == kind] for kind in ("subject", "score", "sum", "grade")
    )
    # A subject's grade is left out if its score is there too.
    scored = {stem_of(columns.header[at]) for at in subjects if "grade" not in fold(columns.header[at])}
    subjects = [
        at for at in subjects if "grade" not in fold(columns.header[at]) or stem_of(columns.header[at]) not in scored
    ]
    subjects = [at for at in subjects if reasons.get(at) != SUM]
    unknown = [at for at in found if kinds[at] in (None, "course", "name") and at not in reasons]
    if len(found) == 1:
        return tuple(found)
    if len(scores) == 1 and not subjects and scores[0] not in reasons:
        return tuple(scores)
    doubted = {
        at: reasons[at]
        for at in subjects
        if at in reasons and not (columns.sheet.choices.lists_ties and reasons[at] == CONSTANT)
    }
    doubted |= _counted_twice(columns, subjects)
    levels = {at: median(numbers) for at in subjects if (numbers := _numbers(values[at]))}
    top = max(levels.values(), default=0)
    doubted |= {
        at: "far off the others' scale" for at in levels if count > 2 and 0 < 20 * max(_numbers(values[at])) < top
    }
    if subjects and not (unknown or doubted or set(scores) - set(reasons)):
        return tuple(subjects)
    likely = sorted({*subjects, *unknown, *(at for at in (*scores, *grades) if at not in reasons)})
    is_explained = all(at in reasons for at in sums) and not doubted and not set(scores) & set(reasons)
    is_plain = is_explained and len(students) > 2 and likely and _are_alike([values[at] for at in likely])
    advice = "Name those that are with --score-column HEADING, or several separated by commas."
    if is_plain and len({students[0].cells[at].endswith("%") for at in likely}) == 1:
        advice = f"If these are the scores, give --score-column {columns.flag(likely)}."
    shown = sorted({*columns.numeric, *found}) if found else range(len(columns.cells))
    why = "cannot tell which columns are scores" if found else "no column holds scores"
    raise columns.refusal(why, shown, advice, reasons | doubted)


def _reasons(values: dict[int, Values], count: int) -> dict[int, str]:
    """Why a column's values are no scores, for those of which that is sure."""
    numbers = {at: _numbers(each) for at, each in values.items()}
    constant = [at for at, each in numbers.items() if min(count, len(each)) > 2 and len(set(each)) == 1]
    reasons = dict.fromkeys(constant if len(constant) < len(values) else (), CONSTANT)
    reasons |= {at: RANK for at, each in numbers.items() if len(each) > 5 and _is_ranking(each)}
    for at in values:
        others = [each for each in values if each not in reasons and each != at and numbers[each]]
        if at not in reasons and len(set(numbers[at])) > 1:
            # A part may be constant: a test that everyone got full marks in.
            pools = [others, [each for each in values if each != at]] if constant else [others]
            runs = ([values[each] for each in run] for pool in pools for run in _runs(pool, len(values)))
            reasons |= {at: reason for reason in islice(filter(None, (_derived(values[at], run) for run in runs)), 1)}
    return reasons


def _runs(positions: list[int], width: int) -> Iterator[list[int]]:
    yield from [positions] if len(positions) > 1 else []
    for start in range(len(positions) if width <= LONGEST_RUN else 0):
        yield from (positions[start:end] for end in range(start + 2, len(positions) + 1))


def _derived(column: Values, parts: list[Values]) -> str:
    """SUM or MEAN, if the column is that of the parts, to within rounding, in nine rows of ten."""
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
        (reason for reason, least in ((SUM, 2), (MEAN, 3)) if rows >= least and misses[reason] <= rows // 10), ""
    )


def _is_ranking(numbers: list[float]) -> bool:
    ordered = sorted(numbers)
    is_ranked = all(number in (at + 1, ordered[at - 1] if at else 1) for at, number in enumerate(ordered))
    return is_ranked and len(set(numbers)) > 2


def _are_alike(columns: list[Values]) -> bool:
    """Whether they share a scale and none follows from the others. People paste what is offered, so this is strict."""
    rows = [row for row in map(_numbers, zip(*columns, strict=True)) if len(row) == len(columns)]
    if len(rows) < 3:
        return False
    full = list(zip(*rows, strict=True))
    highs, spreads = [max(each) for each in full], [max(each) - min(each) for each in full]
    if max(highs) > 2.2 * min(highs) or max(spreads) >= 3 * min(spreads) or max(map(min, full)) > min(highs):
        return False
    for at, column in enumerate(full if len(full) > 1 else ()):
        others = [row[:at] + row[at + 1 :] for row in rows]
        totals = list(map(sum, others))
        lies_between = all(min(rest) <= number <= max(rest) for number, rest in zip(column, others, strict=True))
        is_highest = all(number >= max(rest) for number, rest in zip(column, others, strict=True))
        follows = len(set(totals)) > 1 and not -0.7 < correlation(column, totals) < 0.97
        if lies_between or follows or (is_highest and len(full) > 2) or _is_ranking(list(column)):
            return False
    return True


def _counted_twice(columns: Columns, subjects: Sequence[int]) -> dict[int, str]:
    stems = {at: stem_of(columns.header[at]) for at in subjects}
    twice = {at: "heads several columns" for at, stem in stems.items() if [*stems.values()].count(stem) > 1}
    return twice | {
        at: "may be the sum of others"
        for at, stem in stems.items()
        if {*words.PAPERS.get(stem, ())} & {*stems.values()}
    }


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [number for number in values if number is not None]
