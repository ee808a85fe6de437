"""Giving a frame job's reducer whole keys, as many at once as memory allows.

Pairs that fit in memory go to the reducer as they come, with no sort. Only those that do not, or
whose rows would not, are sorted and cut at the ends of keys.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import KB, MB, Budget
from luigi_mapreduce.counters import REDUCE_GROUPS, SPILLED
from luigi_mapreduce.kernels import core, sorting
from luigi_mapreduce.kernels.base import HOT_KEYS, ReduceContext
from luigi_mapreduce.kernels.frame.checks import check_reducer
from luigi_mapreduce.kernels.frame.queries import Queries
from luigi_mapreduce.kernels.frame.repeatable import unflagged

TRIED_FROM = 16 * KB
"""A step that is given more is first tried on this much, to see how much larger its output is."""
SAMPLED_KEYS = 2000
SAMPLED_BYTES = MB // 2

KeyText = Callable[[pl.DataFrame], pl.Series]


class WholeGroups:
    """One task's calls of the reducer. What it made of earlier keys sets how many it gets next."""

    def __init__(
        self,
        queries: Queries,
        budget: Budget,
        key_text: KeyText,
        needs_check: bool,
    ) -> None:
        self._queries, self._key, self._budget = queries, list(queries.key), budget
        self._key_text = key_text
        self._needs_check = needs_check and queries.reducer is not None
        # The bytes of rows that the reducer makes of a byte of pairs.
        self._growth: float | None = None if queries.reducer else 1

    def reduced(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Yield the rows of all these pairs. Empty frames among them give types to cast to."""
        held, rest = frames.take(pairs, self._budget.hashed)
        if rest is None:
            if not held:
                return
            whole = frames.joined(held).rechunk()
            held.clear()
            if whole.is_empty():
                yield from self._no_rows(whole)
                return
            keys = self._keys_of(whole)
            self._try_reducer(whole, keys)
            if frames.size(whole) * (self._growth or 1) <= self._budget.mapped:
                yield from self._reduce(whole, keys, load)
                return
            held.append(whole)
            del whole
        yield from self._of_sorted(self._sorted(chain(frames.drain(held), rest or ()), load), load)

    def check(self, pairs: Iterable[pl.DataFrame]) -> None:
        """Check the reducer on these pairs, unless that is done."""
        if self._needs_check:
            sample = frames.joined(frame.head(SAMPLED_KEYS) for frame in pairs)
            self._try_reducer(sample, self._keys_of(sample))

    def _no_rows(self, no_pairs: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield the result's columns, unless the reducer cannot do without pairs."""
        try:
            rows = self._queries.reduce(no_pairs.lazy())
        except Exception:
            return
        if pl.Null not in rows.dtypes:
            yield rows.clear()

    def _reduce(
        self, pairs: pl.DataFrame, keys: pl.DataFrame, load: ReduceContext
    ) -> Iterator[pl.DataFrame]:
        load.counters[REDUCE_GROUPS] += keys.height
        hot = keys.top_k(HOT_KEYS, by=["size", "first"], reverse=[False, True])
        hot = hot.sort("first")
        load.weigh(zip(self._key_text(pairs[hot["first"]]), hot["size"], strict=True))
        made = 0
        for rows in self._rows_of(pairs, keys["size"]):
            made += frames.size(rows)
            yield rows
        self._growth = made / max(1, frames.size(pairs))

    def _rows_of(self, pairs: pl.DataFrame, sizes: pl.Series) -> Iterable[pl.DataFrame]:
        return [self._queries.reduce(pairs.lazy())]

    def _rows_of_hot_key(self, pairs: frames.Spill) -> Iterable[pl.DataFrame]:
        return self._queries.reduce_spilled(pairs, self._budget)

    def _keys_of(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return each key's `hash`, the `size` of its group, and the index of its `first` pair."""
        return core.count_hashes(self._hashes(pairs))

    def _hashes(self, pairs: pl.DataFrame) -> pl.Series:
        return pairs.select(self._key).hash_rows(seed=2)

    def _try_reducer(self, pairs: pl.DataFrame, keys: pl.DataFrame) -> None:
        """Learn on a sample how much the reducer makes, and check it, unless that is done."""
        if self._growth is None and frames.size(pairs) > TRIED_FROM:
            sample = self._sample(pairs, keys, TRIED_FROM)
            try:
                rows = self._queries.reduce(sample.lazy())
                self._growth = frames.size(rows) / max(1, frames.size(sample))
            except Exception:  # The sample may lack pairs that it needs. A real fault comes again.
                self._growth = 1
        if self._needs_check and keys.height > 1:
            size = min(SAMPLED_BYTES, self._budget.groups / max(1, self._growth or 1))
            sample = self._sample(pairs, keys, max(TRIED_FROM, size))
            self._needs_check = not check_reducer(self._queries, sample)

    def _sample(self, pairs: pl.DataFrame, keys: pl.DataFrame, size: float) -> pl.DataFrame:
        """Return about `size` bytes of whole keys or, if two keys are more, some of their pairs."""
        wanted = max(2, int(size * pairs.height / max(1, frames.size(pairs))))
        keys = keys.bottom_k(SAMPLED_KEYS, by="hash").sort("hash")
        count = max(2, int((keys["size"].cum_sum() <= wanted).sum()))
        keys, hashes = keys.head(count), self._hashes(pairs)
        if keys["size"].sum() <= wanted:
            return pairs.filter(hashes <= keys["hash"].tail(1))
        firsts = ((hashes == each).arg_true().head(wanted // 2) for each in keys["hash"])
        indexes: pl.Series = pl.concat(firsts)
        return pairs[indexes.sort()]

    def _sorted(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Yield the pairs in key order, in large frames that all have the same types."""
        types: list[pl.DataFrame] = []

        def with_rows() -> Iterator[pl.DataFrame]:
            for frame in pairs:
                types[:] = [frames.joined([*types, frame.clear()])]
                if frame.height:
                    yield frame

        ordered = sorting.sort(with_rows(), self._key, self._budget, load.counters)
        for batch in frames.batched(ordered, self._budget.groups):
            yield frames.joined([*types, *batch])

    def _of_sorted(
        self, batches: Iterator[pl.DataFrame], load: ReduceContext
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of sorted pairs. A key too large for memory streams from a spill."""
        held = next(batches, None)
        while held is not None:
            following = next(batches, None)
            ends = self._ends(held)
            if following is None:
                yield from self._in_steps(held, ends, load)
                return
            if len(ends) == 1 and frames.size(held) >= self._budget.groups:
                rest: list[pl.DataFrame] = []
                one_key = self._one_key(chain([held, following], batches), rest)
                spill = frames.Spill(one_key, self._budget.spill_folder)
                load.counters.update({REDUCE_GROUPS: 1, SPILLED: spill.rows})
                load.weigh([(self._key_text(held.head(1)).item(), spill.rows)])
                yield from self._rows_of_hot_key(spill)
                held = rest[0] if rest else None
                continue
            end = ends[-2] if len(ends) > 1 else 0  # The last key may go on.
            if end:
                yield from self._in_steps(held.head(end), ends[:-1], load)
            held = frames.joined([held.slice(end), following])

    def _in_steps(
        self, pairs: pl.DataFrame, ends: pl.Series, load: ReduceContext
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of some sorted, whole keys, in frames that fit the budget."""
        pairs = unflagged(pairs, self._key).rechunk()
        if self._growth is None or self._needs_check:
            self._try_reducer(pairs, self._keys_of(pairs))
        start, row_size = 0, max(1, frames.size(pairs)) / pairs.height
        while start < pairs.height:
            at_once = self._budget.groups / max(1, self._growth or 1)
            wanted = min(pairs.height, start + 1 + int(at_once / row_size))
            end = ends[ends.search_sorted(wanted, "left")]
            step = pairs[start:end]
            yield from self._reduce(step, self._keys_of(step), load)
            start = end

    def _one_key(
        self, batches: Iterator[pl.DataFrame], rest: list[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the first key's pairs. The rest of the batch in which it ends goes to `rest`."""
        first = None
        for batch in batches:
            first = batch.head(1) if first is None else first
            end = self._ends(frames.joined([first, batch]))[0] - 1
            yield from frames.slices(batch.head(end), self._budget.frame)
            if end < batch.height:
                rest.append(batch.slice(end))
                return

    def _ends(self, pairs: pl.DataFrame) -> pl.Series:
        """Return the index after each key's last pair, among sorted pairs."""
        is_new = (pl.col(name).ne_missing(pl.col(name).shift()) for name in self._key)
        starts = pairs.select(pl.any_horizontal(is_new)).to_series().slice(1).arg_true() + 1
        return pl.concat([starts.cast(pl.Int64), pl.Series([pairs.height])])
