"""Whether a row's numbers are a statistic of the rows above, and how likely that is by chance."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import fmean, median
from typing import NamedTuple

from tasks.gradebook.cells import value

Marks = Sequence[str]


def _deviation(numbers: Sequence[float], degrees: int) -> float:
    return math.dist(numbers, [fmean(numbers)] * len(numbers)) / math.sqrt(max(1, degrees))


STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "mean": fmean,
    "highest": max,
    "lowest": min,
    "median": median,
    "count": len,
    "standard deviation": lambda numbers: _deviation(numbers, len(numbers) - 1),
    "population's standard deviation": lambda numbers: _deviation(numbers, len(numbers)),
}


class Fit(NamedTuple):
    """A statistic of so many `rows`, and the chance that a student's marks would equal it."""

    chance: float
    statistic: str
    rows: int

    @property
    def counts_all(self) -> bool:
        """Whether one more row above it would change it."""
        return self.statistic in ("sum", "mean")


def fits(marks: Marks, above: Sequence[Marks], may_be_cut: bool = False) -> list[Fit]:
    """Return each statistic that two thirds of a row's numbers are, rounded or, if allowed, cut.

    >>> [fit.statistic for fit in fits(["71.7"], [["81"], ["60"], ["74"]])]
    ['mean']
    """
    columns = list(beside(marks, above))
    found = []
    for name, statistic in STATISTICS.items() if columns else ():
        chances = []
        for cell, number, others in columns:
            step = last_digit(cell)
            if -step / 2 <= statistic(others) - number <= (step if may_be_cut else step / 2):
                chances.append(_chance(number, others))
        if 3 * len(chances) >= 2 * len(columns):
            # Each column that disagrees takes away from the evidence.
            chance = math.prod(chances) * 10 ** (len(columns) - len(chances))
            found.append(Fit(min(1, chance), name, len(above)))
    return found


@lru_cache(maxsize=1 << 16)
def last_digit(cell: str) -> float:
    """Return what a number's last digit stands for, and a little more for the error of floats.

    >>> round(last_digit("71.7"), 3)
    0.1
    """
    return 1.0001 * 0.1 ** len(re.sub(r"^[^.,]*|\D", "", cell))


def beside(marks: Marks, above: Sequence[Marks]) -> list[tuple[str, float, list[float]]]:
    """Return each cell of a row that is a number, with that number and those above it."""
    columns = []
    for at, cell in enumerate(marks):
        number = value(cell)
        others = [each for each in (value(row[at]) for row in above) if each is not None]
        if others and number is not None:
            columns.append((cell, number, others))
    return columns


def is_huge(number: float, others: Sequence[float]) -> bool:
    """Return True if a number is far above the scale of the others."""
    return number > max(150, 2 * max(others))


def is_beyond(number: float, others: Sequence[float]) -> bool:
    """Return True if a number is huge, or has a finer fraction than any of the others."""
    is_finer = number * 4 % 1 > 0 and not any(each * 4 % 1 for each in others)
    return is_finer or is_huge(number, others)


def _chance(number: float, others: Sequence[float]) -> float:
    """Estimate how often a student has this mark: as often as the others do, plus once."""
    if len(others) > 2 and is_beyond(number, others):
        return 1e-12
    is_first_fraction = number % 1 and not any(each % 1 for each in others)
    if is_first_fraction or number > max(2 * max(others), 10):
        return 1e-3
    spread = max(others) - min(others)
    if spread <= 6 and number.is_integer() and number <= max(others):
        return 1  # On so short a scale, nearly every mark is some statistic.
    return (others.count(number) + 1) / (len(others) + spread + 1)
