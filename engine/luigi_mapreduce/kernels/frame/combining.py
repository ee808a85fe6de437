"""Combining pairs in parts that suit the processor's cache.

Polars' in-memory engine lists the rows of each group, and then gathers their values. With many keys
nearly every step of that misses the cache, so the pairs are first divided by their keys' hashes.
A key's pairs stay in their order. The parts follow from the pairs alone, as a sum of floats rounds
by where they end.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import bucket_of, by_bucket

Combine = Callable[[pl.DataFrame], pl.DataFrame]

SLICE_ROWS = 400_000
COUNTED_ROWS = 50_000
MANY_KEYS = 10_000
"""Among the rows that are counted."""
PARTS = 16


class Combiner:
    """Combines the pairs of one task. `key` has the columns that `combine` groups by."""

    def __init__(self, key: Container[str], combine: Combine, budget: Budget) -> None:
        self._key, self._combine, self._budget = key, combine, budget
        self._parts: dict[int, list[pl.DataFrame]] = defaultdict(list)
        self._schema = pl.Schema()
        self._size = 0

    def add(self, pairs: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield combined pairs. Those with many keys are held until they fill their share."""
        if self._parts and pairs.schema != self._schema:
            yield from self.flush()
        if not (self._parts or self._has_many_keys(pairs)):
            yield from map(self._combine, self._slices(pairs))
            return
        self._schema = pairs.schema
        for some in self._slices(pairs):
            self._hold(some)
            if self._size >= self._budget.uncombined:
                yield from self.flush()

    def flush(self) -> Iterator[pl.DataFrame]:
        """Yield the held pairs, combined. A hot key's part is too large to be combined at once."""
        slices = chain.from_iterable(map(self._slices, self._take()))
        return frames.batches(map(self._combine, slices), self._budget.groups)

    def whole(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the pairs combined, with all those of a key in one call."""
        if not self._has_many_keys(pairs):
            return self._combine(pairs)
        for some in self._slices(pairs):
            self._hold(some)
        return frames.joined(map(self._combine, self._take()))

    def _take(self) -> Iterator[pl.DataFrame]:
        parts, self._parts, self._size = self._parts, defaultdict(list), 0
        return (pl.concat(parts.pop(number)) for number in sorted(parts))

    def _slices(self, pairs: pl.DataFrame) -> Iterable[pl.DataFrame]:
        """Return equal slices, since grouping takes several times the room of the pairs."""
        count = math.ceil(max(pairs.height / SLICE_ROWS, frames.size(pairs) / self._budget.groups))
        return pairs.iter_slices(math.ceil(pairs.height / count)) if count > 1 else [pairs]

    def _hold(self, pairs: pl.DataFrame) -> None:
        numbers = pl.select(bucket_of(pl.lit(self._hashes(pairs)), PARTS)).to_series()
        for number, part in by_bucket(pairs, numbers, PARTS).items():
            self._parts[number].append(part)
        self._size += frames.size(pairs)

    def _has_many_keys(self, pairs: pl.DataFrame) -> bool:
        if pairs.height < COUNTED_ROWS:
            return False
        return core.count_hashes(self._hashes(pairs.head(COUNTED_ROWS))).height > MANY_KEYS

    def _hashes(self, pairs: pl.DataFrame) -> pl.Series:
        return pl.DataFrame([each for each in pairs if each.name in self._key]).hash_rows(seed=3)
