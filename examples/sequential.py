"""MapReduce in one process and in memory. The tests take its rows for the right answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

Step = Callable[..., Iterable[Any]]


def map_reduce(records: Iterable[Any], mapper: Step, reducer: Step) -> list[Any]:
    # Map: turn each record into (key, value) pairs.
    pairs = [pair for record in records for pair in mapper(record)]

    # Shuffle: bring together the values of each key.
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)

    # Reduce: turn each key and its values into rows, in the order of the keys.
    rows: list[Any] = []
    for key in sorted(groups):
        rows.extend(reducer(key, iter(groups[key])))
    return rows
