"""Giving a frame job's reducer whole keys, as many at once as memory allows."""

from collections.abc import Callable, Iterator
from itertools import chain

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import KB
from luigi_mapreduce.counters import REDUCE_GROUPS, SPILLED
from luigi_mapreduce.kernels.base import HOT_KEYS, Kernel, ReduceContext

TRIED_FROM = 16 * KB
"""A step that is given more than this is first tried on a part, to see how much larger its output is."""

Reducer = Callable[[pl.LazyFrame], pl.DataFrame]


class WholeGroups:
    """Recuts one partition's sorted pairs at key ends."""

    def __init__(self, kernel: Kernel, load: ReduceContext) -> None:
        self.kernel, self.budget, self.load = kernel, kernel.budget, load
        self._at_once: float = TRIED_FROM

    def reduced(self, batches: Iterator[pl.DataFrame], reducer: Reducer) -> Iterator[pl.DataFrame]:
        """The reducer's rows. A key too large for memory streams to it from a spill."""
        held = next(batches, None)
        while held is not None:
            following = next(batches, None)
            sizes = self._sizes(held)
            if (
                following is not None
                and len(sizes) == 1
                and frames.size(held) >= self.budget.groups
            ):
                rest: list[pl.DataFrame] = []
                spill = frames.Spill(
                    self._one_key(chain([held, following], batches), rest), self.budget.spill_folder
                )
                self._weigh(held, pl.Series([spill.rows]))
                self.load.counters[SPILLED] += spill.rows
                yield reducer(spill.lazy())
                held = rest[0] if rest else None
                continue
            whole = sizes if following is None else sizes[:-1]
            end = int(whole.sum())
            if end:
                self._weigh(held, whole)
                yield from self._in_steps(held.head(end), whole.cum_sum(), reducer)
            held = None if following is None else frames.joined([held.slice(end), following])

    def _in_steps(
        self, pairs: pl.DataFrame, ends: pl.Series, reducer: Reducer
    ) -> Iterator[pl.DataFrame]:
        """What the reducer made of the last keys sets how many it gets next."""
        start, row_size = 0, frames.size(pairs) / pairs.height
        while start < pairs.height:
            end = ends[
                ends.search_sorted(
                    min(pairs.height, start + 1 + int(self._at_once / row_size)), "left"
                )
            ]
            rows = reducer(pairs[start:end].lazy())
            growth = frames.size(rows) / ((end - start) * row_size)
            self._at_once, start = min(32 * self._at_once, self.budget.groups / max(1, growth)), end
            yield rows

    def _one_key(
        self, batches: Iterator[pl.DataFrame], rest: list[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """The pairs of the first key. What is left of the batch in which it ends goes to `rest`."""
        first = None
        for batch in batches:
            first = batch.head(1) if first is None else first
            end = self._sizes(frames.joined([first, batch]))[0] - 1
            yield from frames.slices(batch.head(end), self.budget.frame)
            if end < batch.height:
                rest.append(batch.slice(end))
                return

    def _sizes(self, pairs: pl.DataFrame) -> pl.Series:
        changed = pl.any_horizontal(
            pl.col(name).ne_missing(pl.col(name).shift()) for name in self.kernel.group_by
        )
        starts = pairs.select(changed).to_series().slice(1).arg_true() + 1
        return (
            pl.concat([pl.Series([0]), starts.cast(pl.Int64), pl.Series([pairs.height])])
            .diff()
            .slice(1)
        )

    def _weigh(self, pairs: pl.DataFrame, sizes: pl.Series) -> None:
        self.load.counters[REDUCE_GROUPS] += len(sizes)
        heaviest = pl.DataFrame({"size": sizes, "start": sizes.cum_sum() - sizes}).top_k(
            HOT_KEYS, by="size"
        )
        self.load.weigh(
            zip(self.kernel.key_text(pairs[heaviest["start"]]), heaviest["size"], strict=True)
        )
