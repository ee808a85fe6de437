"""Making a job's Polars queries give the same rows in the same order on every run.

By default Polars' group_by, unique, join and sort give rows in an order that depends on a random seed and on threads.
Sorting the result afterwards would undo an order that the job chose, and could not say which of two ties a `head`
kept. So while a job builds a query, `maintain_order` is on wherever the job does not set it.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

OPTION = "maintain_order"
# A join's default is None.
KEPT = {False: True, None: "left_right"}


@contextmanager
def ordered_queries() -> Iterator[None]:
    """Turn `maintain_order` on as the default of every Polars method that has it."""
    for defaults, usual in UNORDERED:
        defaults[OPTION] = KEPT[usual]
    try:
        yield
    finally:
        for defaults, usual in UNORDERED:
            defaults[OPTION] = usual


def _unordered() -> list[tuple[dict[str, Any], Any]]:
    classes = pl.LazyFrame, pl.DataFrame, pl.Expr, type(pl.element().list), type(pl.element().arr)
    methods = (
        inspect.unwrap(each)
        for kind in classes
        for each in vars(kind).values()
        if inspect.isfunction(each)
    )
    every = (getattr(method, "__kwdefaults__", None) or {} for method in methods)
    return [
        (defaults, defaults[OPTION]) for defaults in every if defaults.get(OPTION, True) in KEPT
    ]


UNORDERED = _unordered()
