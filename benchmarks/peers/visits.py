"""The parsing and arithmetic of the Visits job, for the peers."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any


def visit(line: str) -> tuple[str, tuple[int, str]]:
    user, second, page, _ = line.split()
    return user, (int(second), page)


def summary(unsorted: Iterable[Sequence[Any]]) -> str:
    """Sessions, and the first page."""
    visits = sorted(unsorted)  # type: ignore[type-var]
    return f"{1 + sum(b[0] - a[0] > 1800 for a, b in pairwise(visits))}\t{visits[0][1]}"
