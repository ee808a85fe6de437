"""A stable external sort of frames. Reduce and Merge stream through it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

import polars as pl

from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import SPILLED, Counters
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.core import contract
from luigi_mapreduce.storage.remote import in_parallel

FAN_IN = 64
TEXTS = pl.String, pl.Binary
SMALL_FRAME = 1000  # rows
FIT_INT64 = {*dtypes.INTEGERS, pl.Boolean} - {pl.UInt64}

Key = list[tuple[Any, ...]]


def sort(
    unsorted: Iterable[pl.DataFrame], by: Sequence[str], budget: Budget, counters: Counters
) -> Iterator[pl.DataFrame]:
    """Sort into small frames, and spill what exceeds the budget. With no `by`, keep the order."""
    if not by:
        for batch in frames.batches(unsorted, budget.frame):
            yield from frames.slices(batch, budget.frame)
        return

    def spill(run: Iterable[pl.DataFrame]) -> frames.Spill:
        spilled = frames.Spill(run, budget.spill_folder)
        counters[SPILLED] += spilled.rows
        return spilled

    runs: list[frames.Spill] = []
    last: Iterable[pl.DataFrame] = ()
    for held in frames.batched(unsorted, budget.sort):
        is_full = sum(map(frames.size, held)) >= budget.sort
        last = _sorted(held, by, budget)
        if is_full:
            runs.append(spill(last))
            last = ()
    while len(runs) > FAN_IN:
        runs = [
            spill(merge(runs[at : at + FAN_IN], by, budget)) for at in range(0, len(runs), FAN_IN)
        ]
    yield from merge([*runs, last], by, budget)


def merge(
    runs: Sequence[Iterable[pl.DataFrame]], by: Sequence[str], budget: Budget, threads: int = 1
) -> Iterator[pl.DataFrame]:
    """Merge sorted runs. Equal keys keep their runs' order.

    It holds under two frames of each run, for each of the `threads` that put rows in order.
    """
    if not by:
        return (frame for run in runs for frame in run if frame.height)

    def in_order(ready: list[pl.DataFrame]) -> list[pl.DataFrame]:
        return ready if len(ready) == 1 else list(_sorted(ready, by, budget))

    rounds = _rounds(runs, by)
    ordered = in_parallel(in_order, rounds, threads) if threads > 1 else map(in_order, rounds)
    return chain.from_iterable(map(frames.drain, ordered))


def _rounds(
    runs: Sequence[Iterable[pl.DataFrame]], by: Sequence[str]
) -> Iterator[list[pl.DataFrame]]:
    """Yield the rows of one range of keys after another, as a frame from each run that has any."""
    cursors = [_Cursor(run, by) for run in runs]
    while len(cursors := [cursor for cursor in cursors if cursor.refill()]) > 1:
        # The run whose held rows end first sets the bound, as no row on disk can come before it.
        bound, first = min((cursor.last_key(), index) for index, cursor in enumerate(cursors))
        ready: list[pl.DataFrame] = []
        for index, cursor in enumerate(cursors):
            ready += [cursor.take_all()] if index == first else cursor.take(bound, index < first)
        yield ready
    for cursor in cursors:
        yield from ([frame] for frame in chain([cursor.held], cursor.rest))


def _sorted(held: list[pl.DataFrame], by: Sequence[str], budget: Budget) -> Iterator[pl.DataFrame]:
    """Empty a list of frames, and return their rows in stable order, as small frames.

    Each small frame is gathered only when it is wanted, so the rows are never held twice.
    """
    frame = frames.joined(frames.drain(held))
    first = frame[by[0]]
    # Polars takes a column for sorted with its nulls at either end.
    if len(by) == 1 and first.dtype.is_integer() and not first.has_nulls() and first.is_sorted():
        return frames.slices(frame, budget.frame)
    del first
    for index in range(frame.width):
        frame.replace_column(index, frame.to_series(index).rechunk())
    order = _order(frame.select(frame[name] for name in by))
    step = max(1, frame.height * budget.frame // max(1, frames.size(frame)))
    gathered = (frame[order.slice(start, step)] for start in range(0, frame.height, step))
    return chain.from_iterable(frames.slices(part, 2 * budget.frame) for part in gathered)


def _order(keys: pl.DataFrame) -> pl.Series:
    """Return the rows' indexes in order. The core sorts several times as fast as Polars."""
    are_flat = all(_is_plain(key) or key.dtype.is_numeric() for key in keys)
    if keys.height < SMALL_FRAME or not (are_flat and _is_plain(keys.to_series())):
        return contract.sort_order(keys)
    columns = chain.from_iterable(map(_for_core, keys))
    return core.sort_order(pl.DataFrame({str(at): column for at, column in enumerate(columns)}))


def _is_plain(key: pl.Series) -> bool:
    """Return True if a column sorts as its bytes or its 64-bit integers do."""
    return key.dtype in TEXTS or key.dtype.is_temporal() or key.dtype.base_type() in FIT_INT64


def _for_core(key: pl.Series) -> Iterator[pl.Series]:
    """Yield columns with no nulls that sort as this one does."""
    if key.has_nulls():
        yield key.is_not_null().cast(pl.Int64)
    if key.dtype in TEXTS:
        yield key.cast(pl.Binary).fill_null(b"")
    else:
        numbers = key.to_physical() if _is_plain(key) else key.rank("dense")
        yield numbers.cast(pl.Int64).fill_null(0)


class _Cursor:
    """The rows of a run that a merge holds, and the rest of that run."""

    def __init__(self, run: Iterable[pl.DataFrame], by: Sequence[str]) -> None:
        self.rest = (frame for frame in run if frame.height)
        self._by = by
        self._frame = pl.DataFrame()
        self._start = self._low = 0

    @property
    def held(self) -> pl.DataFrame:
        """Return the rows that have been read and not yet taken."""
        return self._frame.slice(self._start)

    def refill(self) -> bool:
        """Top up when half is gone, so that every round of the merge moves many rows."""
        left = self._frame.height - self._start
        if left <= self._low and (frame := next(self.rest, None)) is not None:
            self._frame = frames.joined([self.held, frame]) if left else frame
            self._start, self._low = 0, frame.height // 2
            # An enum sorts by its number, and a time has more digits than Python's.
            keys = [_ordered_form(self._frame[name]) for name in self._by]
            self._key_at = cache(partial(_key, keys))
        return self._start < self._frame.height

    def last_key(self) -> Key:
        """Return the key of the last held row."""
        return self._key_at(self._frame.height - 1)

    def take_all(self) -> pl.DataFrame:
        """Give up all the held rows."""
        taken, self._start = self.held, self._frame.height
        return taken

    def take(self, bound: Key, inclusive: bool) -> list[pl.DataFrame]:
        """Give up the held rows that come before a key, or up to it. There may be no frame."""
        if self._key_at(self._start) > bound:
            return []
        bisect = bisect_right if inclusive else bisect_left
        end = bisect(range(self._frame.height), bound, self._start, key=self._key_at)
        start, self._start = self._start, end
        return [self._frame.slice(start, end - start)] if start < end else []


def _ordered_form(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in TEXTS:
        return column
    # Each run may have its times in another unit.
    times = dtypes.in_one_unit(pl.first(), column.dtype)
    return column.to_frame().select(times).to_series().to_physical()


def _key(columns: list[pl.Series], row: int) -> Key:
    return [_comparable(column[row]) for column in columns]


def _comparable(value: Any) -> tuple[Any, ...]:
    """What Python orders as Polars does the value: null first, NaN last."""
    if isinstance(value, dict | list | pl.Series):
        return 1, list(map(_comparable, value.values() if isinstance(value, dict) else value))
    return (0,) if value is None else (2,) if value != value else (1, value)
