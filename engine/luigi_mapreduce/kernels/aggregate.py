"""Aggregate: a reducer that is declared, so that its combiner and its fast path follow from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from luigi_mapreduce.errors import RunError

FUNCTIONS = ("sum", "count", "min", "max", "mean", "std", "n_unique", "top_k")


class Measure(NamedTuple):
    """One value that an Aggregate gives for each key."""

    name: str
    """The result's column. It is empty for a measure that was given by position."""
    column: str | int | None
    """A frame's column, or an index into a record job's tuple. None is the whole value."""
    function: str
    k: int = 0
    """How many values `top_k` keeps."""


@dataclass(frozen=True, init=False)
class Aggregate:
    """The sum, count, min, max, mean, std, n_unique or top_k of each key's values.

    A frame job names each result column, and gives the column that it is made of. A record job
    may give just the functions. Nulls are left out, `std` is that of a sample, and `top_k` lists
    the largest values first.

    Examples:
        >>> Aggregate(best=("cents", "top_k", 3)).measures
        (Measure(name='best', column='cents', function='top_k', k=3),)
        >>> [measure.function for measure in Aggregate("sum", ("top_k", 3)).measures]
        ['sum', 'top_k']
    """

    measures: tuple[Measure, ...]

    def __init__(self, /, *functions: str | tuple[str, int], **named: tuple[Any, ...]) -> None:
        if bool(functions) == bool(named):
            raise RunError(
                'Give Aggregate either functions, as in Aggregate("sum"), '
                'or named columns, as in Aggregate(total=("cents", "sum")).'
            )
        measures = [_measure("", None, function) for function in functions]
        for name, given in named.items():
            if not isinstance(given, tuple | list) or len(given) < 2:
                raise RunError(f'Give Aggregate a column and a function: {name}=("cents", "sum").')
            column, *function = given
            if not isinstance(column, str | int):
                raise RunError(f"Aggregate takes the name of a column for {name}, not {column!r}.")
            measures.append(_measure(name, column, function))
        object.__setattr__(self, "measures", tuple(measures))


def _measure(name: str, column: str | int | None, function: object) -> Measure:
    """Return a measure, once its function and any argument are checked."""
    parts = list(function) if isinstance(function, tuple | list) else [function]
    match parts:
        case ["top_k", int(k)] if k > 0:
            return Measure(name, column, "top_k", k)
        case ["top_k", *_]:
            example = f'{name}=({column!r}, "top_k", 3)' if name else '("top_k", 3)'
            raise RunError(f"Tell top_k how many values to keep, as in {example}.")
        case [str(known)] if known in FUNCTIONS:
            return Measure(name, column, known)
    given = ", ".join(map(repr, parts))
    raise RunError(f"Aggregate has no function {given}. It has {', '.join(FUNCTIONS)}.")
