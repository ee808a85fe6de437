"""A record job's Aggregate, as a combiner and a reducer.

The combiner turns some of a key's values into a state, and the reducer merges the key's states.
States are exact, so the result does not depend on how the input was split.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import MAX_PREC, Decimal, localcontext
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from operator import neg
from typing import Any, NamedTuple

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.write.values import Unsupported
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.aggregate import Aggregate, Measure
from luigi_mapreduce.kernels.core import keys

MERGED_AT_ONCE = 16
PLAIN = frozenset({int, float, str})
Number = int | float | Decimal


class Function(NamedTuple):
    """One of an Aggregate's functions. It is given no None."""

    create: Callable[[list[Any]], Any]
    merge: Callable[[Sequence[Any]], Any]
    extract: Callable[[Any], Any]


class Aggregator:
    """The combiner and the reducer that follow from an Aggregate.

    >>> aggregator = Aggregator(Aggregate("sum", "mean"))
    >>> states = [state for part in ([1, 2], [6]) for _, state in aggregator.combine("a", part)]
    >>> aggregator.reduce("a", iter(states))
    [('a', 9, 3.0)]
    """

    def __init__(self, aggregate: Aggregate) -> None:
        measures = aggregate.measures
        self._columns = [measure.column for measure in measures]
        self._functions = [_function(each, each is measures[-1]) for each in measures]
        self._is_one_sum = [(each.column, each.function) for each in measures] == [(None, "sum")]

    def combine(self, key: Any, values: Iterable[Any]) -> list[tuple[Any, Any]]:
        """Return the key with the state of some values. A lone sum of integers is its own state."""
        given = list(values)
        if self._is_one_sum and _are_integers(given):
            return [(key, sum(given))]
        parts = zip(self._functions, self._columns, strict=True)
        return [(key, [function.create(_column(given, column)) for function, column in parts])]

    def reduce(self, key: Any, states: Iterator[Any]) -> list[tuple[Any, ...]]:
        """Return the key's row: the key, and then each measure."""
        held = list(islice(states, MERGED_AT_ONCE))
        if self._is_one_sum and len(held) < MERGED_AT_ONCE and _are_integers(held):
            return [(key, sum(held))]
        merged = self._merge(held)
        while held := list(islice(states, MERGED_AT_ONCE)):
            merged = self._merge([merged, *held])
        parts = zip(self._functions, merged, strict=True)
        return [(key, *[function.extract(state) for function, state in parts])]

    def _merge(self, states: list[Any]) -> list[Any]:
        if self._is_one_sum:
            states = [[[state]] if type(state) is int else state for state in states]
        if len(states) == 1:
            return list(states[0])
        parts = zip(self._functions, zip(*states, strict=True), strict=True)
        return [function.merge(some) for function, some in parts]


def exact_terms(numbers: Sequence[Any]) -> list[Number]:
    """Return a few numbers whose sum is exactly that of the given ones.

    >>> exact_terms([1e100, 1.0, 7, -1e100, 0.5])
    [1.5, 7]
    """
    kinds = _kinds(numbers)
    if float not in kinds:
        if Decimal not in kinds:
            return [sum(numbers)]
        with localcontext(prec=MAX_PREC):
            return [sum(numbers)]
    floats, others = numbers, []
    if len(kinds) > 1:
        floats = [each for each in numbers if type(each) is float]
        others = [sum(each for each in numbers if type(each) is not float)]
    if not all(map(math.isfinite, floats)):
        return [sum(each for each in floats if not math.isfinite(each))]
    terms = [math.fsum(floats)]
    while rest := math.fsum(chain(floats, map(neg, terms))):
        terms.append(rest)
    return [*terms, *others]


def _total(terms: Sequence[Any]) -> Any:
    """Return the sum of `exact_terms`, rounded once."""
    if type(terms[-1]) is float or len(terms) == 1:
        return terms[0]
    return float(sum(map(Fraction, terms)))


def _kinds(numbers: Sequence[Any]) -> set[type]:
    kinds = set(map(type, numbers))
    if not kinds <= {int, bool, float, Decimal}:
        odd = next(each for each in numbers if type(each) not in (int, bool, float, Decimal))
        raise Unsupported(
            f"Aggregate adds numbers or tuples of numbers, but was given {excerpt(odd)}."
        )
    if kinds >= {float, Decimal}:
        raise Unsupported("Aggregate cannot add floats and decimals. Yield one of the two types.")
    return kinds


def _moments(numbers: list[Any]) -> list[Any]:
    """Return the count, the sum and the sum of squares. Where one is not finite, sums are NaN."""
    if _kinds(numbers) <= {int, bool}:
        return [len(numbers), sum(numbers), sum([each * each for each in numbers])]
    try:
        ratios = [each.as_integer_ratio() for each in numbers]
    except (OverflowError, ValueError):
        return [len(numbers), math.nan, math.nan]
    sums, squares = Counter[int](), Counter[int]()
    for top, bottom in ratios:
        sums[bottom] += top
        squares[bottom] += top * top
    total = sum(Fraction(top, bottom) for bottom, top in sums.items())
    squared = sum(Fraction(top, bottom * bottom) for bottom, top in squares.items())
    return [len(numbers), total, squared]


def _deviation(moments: Sequence[Any]) -> float | None:
    count, total, squared = moments
    if count < 2:
        return None
    return math.sqrt((count * squared - total * total) / (count * (count - 1)))


def _mean(state: Sequence[Any]) -> Any:
    terms, count = state
    return _total(terms) / count if count else None


def _extreme(choose: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
    """Return the least or the greatest value in a list. It is NaN only if all are."""
    if _are_integers(values):
        return [choose(values)] if values else []
    comparable = [each for each in values if each == each]
    return [choose(comparable or values, key=core.order)]


def _largest(k: int, values: list[Any]) -> list[Any]:
    return heapq.nlargest(k, values, key=None if _are_integers(values) else core.order)


def _padded(k: int, values: list[Any]) -> list[Any]:
    """Fill a list up to k with None, so that the measures after it stay in their fields."""
    is_tuple = bool(values) and type(values[0]) is tuple
    blank = (None,) * len(values[0]) if is_tuple else None
    return values + [blank] * (k - len(values))


def _of_joined(create: Callable[[list[Any]], Any], extract: Callable[[Any], Any]) -> Function:
    """Return a function whose state is a shorter list that stands for the values."""
    return Function(create, lambda states: create(list(chain.from_iterable(states))), extract)


def _for_each_item(function: Function) -> Function:
    """Extend a function of numbers to tuples, item by item. Their state is a tuple of states."""
    empty = function.create([])

    def create(values: list[Any]) -> Any:
        if not values or type(values[0]) is not tuple:
            return function.create(values)
        return tuple(create(_column(items, None)) for items in _transposed(values))

    def merge(states: Sequence[Any]) -> Any:
        if tuple not in map(type, states):
            return function.merge(states)
        return tuple(map(merge, _transposed([each for each in states if each != empty])))

    def extract(state: Any) -> Any:
        return tuple(map(extract, state)) if type(state) is tuple else function.extract(state)

    return Function(create, merge, extract)


def _transposed(tuples: Sequence[Any]) -> Iterator[Sequence[Any]]:
    if set(map(type, tuples)) != {tuple} or len(set(map(len, tuples))) > 1:
        raise Unsupported("Aggregate needs a key's values to be numbers, or tuples of one length.")
    return zip(*tuples, strict=True)


def _function(measure: Measure, is_last: bool) -> Function:
    sums = _of_joined(exact_terms, _total)
    match measure.function:
        case "count":
            return Function(len, sum, int)
        case "sum":
            return _for_each_item(sums)
        case "mean":
            means = Function(
                lambda values: [exact_terms(values), len(values)],
                lambda states: [
                    sums.merge([terms for terms, _ in states]),
                    sum(count for _, count in states),
                ],
                _mean,
            )
            return _for_each_item(means)
        case "std":
            deviations = Function(
                _moments, lambda states: list(map(sum, zip(*states, strict=True))), _deviation
            )
            return _for_each_item(deviations)
        case "min" | "max":
            choose = min if measure.function == "min" else max
            return _of_joined(partial(_extreme, choose), lambda best: best[0] if best else None)
        case "n_unique":
            distinct = _of_joined(lambda orders: list(dict.fromkeys(orders)), len)
            return distinct._replace(create=lambda some: distinct.create([*map(core.order, some)]))
    extract = list if is_last else partial(_padded, measure.k)
    return _of_joined(partial(_largest, measure.k), extract)


def _column(values: Sequence[Any], column: str | int | None) -> list[Any]:
    """Return the values, or one item of each, in Python's own types and with no None."""
    if column is not None:
        try:
            values = [value[column] for value in values if value is not None]
        except (LookupError, TypeError):
            raise Unsupported(
                f"Aggregate takes item {column!r} of each value, but not all of "
                f"{excerpt(values)} have one."
            ) from None
    if PLAIN.issuperset(map(type, values)):
        return list(values)
    present = (each for each in values if each is not None)
    return [each if type(each) in PLAIN else keys.normal(each) for each in present]


def _are_integers(values: Iterable[Any]) -> bool:
    return {int}.issuperset(map(type, values))
