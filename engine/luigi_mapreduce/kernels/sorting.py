"""A stable external sort of frames. Reduce and Merge stream through it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import SPILLED, Counters
from luigi_mapreduce.kernels import core

FAN_IN = 64
TEXTS = pl.String, pl.Binary
SMALL_FRAME = 1000  # rows
FIT_INT64 = {*dtypes.INTEGERS, pl.Boolean} - {pl.UInt64}


def sort(
    unsorted: Iterable[pl.DataFrame], by: Sequence[str], budget: Budget, counters: Counters
) -> Iterator[pl.DataFrame]:
    """Sort into small frames, and spill what exceeds the budget. With no `by`, keep the order."""
    if not by:
        for batch in frames.batches(unsorted, budget.frame):
            yield from frames.slices(batch, budget.frame)
        return

    def ordered(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        return frames.slices(_sorted(frame, by), budget.frame)

    def spill(run: Iterable[pl.DataFrame]) -> frames.Spill:
        spilled = frames.Spill(run, budget.spill_folder)
        counters[SPILLED] += spilled.rows
        return spilled

    runs: list[frames.Spill] = []
    last: Iterable[pl.DataFrame] = ()
    for held in frames.batched(unsorted, budget.sort):
        is_full = sum(map(frames.size, held)) >= budget.sort
        last = ordered(frames.joined(held))
        held.clear()
        if is_full:
            runs.append(spill(last))
            last = ()
    while len(runs) > FAN_IN:
        runs = [
            spill(merge(runs[at : at + FAN_IN], by, budget)) for at in range(0, len(runs), FAN_IN)
        ]
    yield from merge([*runs, last], by, budget)


def merge(
    runs: Sequence[Iterable[pl.DataFrame]], by: Sequence[str], budget: Budget
) -> Iterator[pl.DataFrame]:
    """Merge sorted runs, holding under two frames of each. Equal keys keep their runs' order."""
    if not by:
        yield from (frame for run in runs for frame in run if frame.height)
        return
    cursors = [_Cursor(run, by) for run in runs]
    while len(cursors := [cursor for cursor in cursors if cursor.refill()]) > 1:
        # The run whose held rows end first sets the bound, as no row on disk can come before it.
        bound, first = min((cursor.last_key(), index) for index, cursor in enumerate(cursors))
        ready = [
            cursor.take_all() if index == first else cursor.take(bound, inclusive=index < first)
            for index, cursor in enumerate(cursors)
        ]
        yield from frames.slices(_sorted(frames.joined(ready), by), budget.frame)
    for cursor in cursors:
        yield cursor.held
        yield from cursor.rest


def _sorted(frame: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Sort a frame stably. The core sorts texts and integers several times as fast as Polars."""
    frame = frame.rechunk()
    keys = frame.select(by)
    first = keys.to_series()
    # Polars takes a column for sorted with its nulls at either end.
    if len(by) == 1 and first.dtype.is_integer() and not first.has_nulls() and first.is_sorted():
        return frame
    suits_core = _is_plain(first) and all(_is_plain(key) or key.dtype.is_numeric() for key in keys)
    if frame.height < SMALL_FRAME or not suits_core:
        return frame.sort(by, maintain_order=True)
    columns = chain.from_iterable(map(_for_core, keys))
    numbered = {str(number): column for number, column in enumerate(columns)}
    return frame[core.sort_order(pl.DataFrame(numbered))]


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
    def __init__(self, run: Iterable[pl.DataFrame], by: Sequence[str]) -> None:
        self.rest = (frame for frame in run if frame.height)
        self.held = pl.DataFrame()
        self._by = by
        self._low = 0

    def refill(self) -> bool:
        """Top up when half is gone, so that every round of the merge moves many rows."""
        if self.held.height <= self._low and (frame := next(self.rest, None)) is not None:
            self.held = frames.joined([self.held, frame]) if self.held.height else frame
            self._low = frame.height // 2
        return self.held.height > 0

    def last_key(self) -> list[tuple[Any, ...]]:
        return _key(self._keys(), -1)

    def take(self, bound: list[tuple[Any, ...]], inclusive: bool) -> pl.DataFrame:
        key = partial(_key, self._keys())
        count = (bisect_right if inclusive else bisect_left)(
            range(self.held.height), bound, key=key
        )
        taken, self.held = self.held.head(count), self.held.slice(count)
        return taken

    def take_all(self) -> pl.DataFrame:
        taken, self.held = self.held, self.held.clear()
        return taken

    def _keys(self) -> list[pl.Series]:
        """An enum sorts by its number, and a time has more digits than Python's."""
        return [_ordered_form(self.held[name]) for name in self._by]


def _ordered_form(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in TEXTS:
        return column
    # Each run may have its times in another unit.
    times = dtypes.in_one_unit(pl.first(), column.dtype)
    return column.to_frame().select(times).to_series().to_physical()


def _key(columns: list[pl.Series], row: int) -> list[tuple[Any, ...]]:
    return [_comparable(column[row]) for column in columns]


def _comparable(value: Any) -> tuple[Any, ...]:
    """What Python orders as Polars does the value: null first, NaN last."""
    if isinstance(value, dict | list | pl.Series):
        return 1, list(map(_comparable, value.values() if isinstance(value, dict) else value))
    return (0,) if value is None else (2,) if value != value else (1, value)
