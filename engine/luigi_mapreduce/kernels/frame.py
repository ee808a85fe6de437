"""Frame jobs: the mapper, combiner and reducer each turn one LazyFrame into another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Any, ClassVar, Protocol

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.counters import (
    COMBINE_INPUT,
    COMBINE_OUTPUT,
    MAP_INPUT,
    MAP_OUTPUT,
    REDUCE_GROUPS,
    REDUCE_INPUT,
    SPILLED,
)
from luigi_mapreduce.errors import RecordError, RunError, explain
from luigi_mapreduce.formats import tsv
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import LINE_INDEX, Block, Tally
from luigi_mapreduce.kernels.base import HEAVY_KEYS, Kernel, Load, wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree

Step = Callable[[pl.LazyFrame], pl.LazyFrame]
SAMPLED = 2000
DEALT_FROM, DEALT_INTO = 300_000, 16


class FrameJob(Protocol):
    key: ClassVar[Sequence[str]]
    counted: ClassVar[pl.Expr | None]
    check_combiner: bool
    combiner: ClassVar[Any]
    finish: ClassVar[Any]

    def fault(self) -> pl.Expr | None: ...
    def mapper(self, rows: pl.LazyFrame, /) -> pl.LazyFrame: ...
    def reducer(self, pairs: pl.LazyFrame, /) -> pl.LazyFrame: ...


class FrameKernel(Kernel):
    knows_files = False
    is_vectorised = True

    def __init__(self, job: FrameJob, form: Format, budget: Budget) -> None:
        super().__init__(form, budget)
        self.job = job
        self.group_by = self.shuffle_order = self.result_order = [job.key] if isinstance(job.key, str) else [*job.key]
        self.has_combiner = self.emits_in_any_order = job.combiner is not None
        self.has_finish = job.finish is not None and not _passes_through(job.finish)
        if not self.group_by:
            raise RunError(f"{type(job).__name__} must name its key columns, as in key = ['word'].")

    def split_size(self, input_size: int) -> int:
        """Polars spreads even one split over every core, and each new worker pays to warm its memory."""
        return 128 * MB

    def map(self, blocks: Iterable[Block], tally: Tally) -> Iterator[pl.DataFrame]:
        # One block's frames must be gone before the next is read, so none is held in this generator.
        return filter(lambda pairs: pairs.width, map(partial(self._map_block, tally), blocks))

    def _map_block(self, tally: Tally, block: Block) -> pl.DataFrame:
        rows = self._rows(block, tally)
        if not rows.width:
            return rows
        if self.has_combiner:
            mapped, pairs = self._map_and_combine(rows, block)
            tally.counters.update({COMBINE_INPUT: mapped, COMBINE_OUTPUT: self._count(pairs)})
        else:
            mapped = self._count(pairs := self._map(rows, block))
        tally.counters.update({MAP_INPUT: rows.height, MAP_OUTPUT: mapped, REDUCE_INPUT: self._count(pairs)})
        return pairs

    def _map_and_combine(self, rows: pl.DataFrame, block: Block) -> tuple[int, pl.DataFrame]:
        """How many pairs the mapper made, and what the combiner left of them."""
        first = self._map(rows.head(SAMPLED), block)
        sample = first.head(SAMPLED)
        if self.job.check_combiner and block.first_piece == 0:
            self._check_combiner(sample)
        if rows.height > SAMPLED and sample.n_unique(self.group_by) < 0.99 * sample.height:
            # Keys repeat so much that it pays to combine pairs as they are made, and never hold them all.
            with suppress(Exception):  # The other way meets the error again, and finds its row.
                made = self.job.mapper(rows.lazy().drop(LINE_INDEX)).cache()
                count, combined = pl.collect_all([made.select(self._counting), self.job.combiner(made)])
                return count.item(), self._checked("combiner", combined)
        pairs = self._map(rows, block) if rows.height > SAMPLED else first
        return self._count(pairs), self.shrink(pairs)

    def shrink(self, pairs: pl.DataFrame) -> pl.DataFrame:
        if not self.has_combiner:
            return pairs
        # Grouping is bound by cache misses, so many pairs are first dealt into parts whose keys fit the cache.
        parts = self.deal(pairs, DEALT_INTO).values() if pairs.height > DEALT_FROM else [pairs]
        return frames.joined(self._run(self.job.combiner, part.lazy()) for part in parts)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: Load) -> Iterator[pl.DataFrame]:
        for groups in self._whole_groups(frames.batches(pairs, self.budget.groups), load):
            yield self._run(self.job.reducer, groups)

    def finish(self, rows: Callable[[], Iterator[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
        if not self.has_finish or next(rows(), None) is None:
            return rows()
        finished: pl.LazyFrame = self.job.finish(frames.lazy(rows)).lazy()
        return iter(finished.collect_batches())

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        fields = (tsv.as_text(name, pairs.schema[name]).cast(pl.String).fill_null("") for name in self.group_by)
        return pairs.select(pl.concat_str(fields, separator=",")).to_series()

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        others = [name for name in pairs.columns if name not in self.group_by]
        for part in pairs.iter_slices(100):
            fields = part.with_columns(tsv.as_text(name, part.schema[name]) for name in others)
            for key, row in zip(self.key_text(part), fields.iter_rows(named=True), strict=True):
                yield key, " ".join(f"{name}={row[name]}" for name in others)

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        def search(rows: pl.DataFrame) -> Iterator[tuple[int, list[tuple[str, str]]]]:
            pairs = self._map(rows, block) if key is not None or rows.height == 1 else None
            if pairs is not None and key is not None:
                pairs = pairs.filter(self.key_text(pairs) == key)
                if pairs.is_empty():
                    return
            if pairs is not None and rows.height == 1:
                yield rows[LINE_INDEX].item(), list(self.show(pairs.head(100)))
            else:
                for half in _halves(rows):
                    yield from search(half)

        rows = self._rows(block, Tally())
        return search(rows.sort(LINE_INDEX, maintain_order=True)) if rows.height else iter(())

    def _rows(self, block: Block, tally: Tally) -> pl.DataFrame:
        rows = self.form.frame(block, tally)
        if rows.width and (fault := self.job.fault()) is not None:
            reasons = rows.select(fault).to_series()
            for line, reason in zip(rows[LINE_INDEX].filter(reasons.is_not_null()), reasons.drop_nulls(), strict=True):
                tally.reject(block.place(line), reason, block.text(line))
            rows = rows.filter(reasons.is_null()) if reasons.count() else rows
        return rows

    def _map(self, rows: pl.DataFrame, block: Block) -> pl.DataFrame:
        try:
            return self._run(self.job.mapper, rows.lazy().drop(LINE_INDEX))
        except RunError:
            raise
        except Exception as error:
            if rows.is_empty():
                raise
            # Polars does not say which row failed: halve until one is left, or none is to blame.
            for half in _halves(rows) if rows.height > 1 else [rows.clear()]:
                self._map(half, block)
            if rows.height > 1:
                raise
            line = rows[LINE_INDEX].item()
            raise RecordError(block.place(line), block.text(line), "mapper", explain(error)) from None

    def _run(self, step: Step, frame: pl.LazyFrame) -> pl.DataFrame:
        made = step(frame)
        if not isinstance(made, pl.LazyFrame | pl.DataFrame):
            raise RunError(f"{step.__name__} must return a LazyFrame, not a {type(made).__name__}.")
        return self._checked(step.__name__, made.lazy().collect())

    def _checked(self, method: str, result: pl.DataFrame) -> pl.DataFrame:
        if missing := [name for name in self.group_by if name not in result.columns]:
            raise RunError(f"{method} must keep the key column {missing[0]!r}; it gave {result.columns}.")
        # Categories sort and hash by process, and Polars releases differ on how; text does not.
        return (
            result.with_columns(pl.col(pl.Categorical).cast(pl.String)) if pl.Categorical in result.dtypes else result
        )

    def _count(self, pairs: pl.DataFrame) -> int:
        return int(pairs.select(self._counting).item())

    @property
    def _counting(self) -> pl.Expr:
        return pl.len() if self.job.counted is None else self.job.counted.sum()

    def _whole_groups(self, batches: Iterator[pl.DataFrame], load: Load) -> Iterator[pl.LazyFrame]:
        """Sorted pairs, recut at key ends. A key too large for memory streams from a spill."""
        held = next(batches, None)
        while held is not None:
            following = next(batches, None)
            sizes = self._group_sizes(held)
            if following is not None and len(sizes) == 1 and frames.size(held) >= self.budget.groups:
                rest: list[pl.DataFrame] = []
                spill = frames.Spill(self._one_key(chain([held, following], batches), rest), self.budget.spill_folder)
                self._weigh(held, pl.Series([spill.rows]), load)
                load.counters[SPILLED] += spill.rows
                yield spill.lazy()
                held = rest[0] if rest else None
                continue
            whole = sizes if following is None else sizes[:-1]
            end = int(whole.sum())
            if end:
                self._weigh(held, whole, load)
                yield held.head(end).lazy()
            held = None if following is None else frames.joined([held.slice(end), following])

    def _one_key(self, batches: Iterator[pl.DataFrame], rest: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The pairs of the first key. What is left of the batch in which it ends goes to `rest`."""
        first = None
        for batch in batches:
            first = batch.head(1) if first is None else first
            end = self._group_sizes(frames.joined([first, batch]))[0] - 1
            yield from frames.slices(batch.head(end), self.budget.frame)
            if end < batch.height:
                rest.append(batch.slice(end))
                return

    def _group_sizes(self, pairs: pl.DataFrame) -> pl.Series:
        changed = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in self.group_by)
        starts = pairs.select(changed).to_series().slice(1).arg_true() + 1
        return pl.concat([pl.Series([0]), starts.cast(pl.Int64), pl.Series([pairs.height])]).diff().slice(1)

    def _weigh(self, pairs: pl.DataFrame, sizes: pl.Series, load: Load) -> None:
        load.counters[REDUCE_GROUPS] += len(sizes)
        heaviest = pl.DataFrame({"size": sizes, "start": sizes.cum_sum() - sizes}).top_k(HEAVY_KEYS, by="size")
        load.weigh(zip(self.key_text(pairs[heaviest["start"]]), heaviest["size"], strict=True))

    def _check_combiner(self, pairs: pl.DataFrame) -> None:
        # Uneven parts, since an average of averages is right on equal ones.
        is_first = pl.int_range(pl.len()).over(self.group_by) == 0
        combined = frames.joined([self.shrink(pairs.filter(is_first)), self.shrink(pairs.filter(~is_first))])
        answers = [self._run(self.job.reducer, each.sort(self.group_by).lazy()) for each in (pairs, combined)]
        plain, with_combiner = (answer.sort(self.group_by, maintain_order=True) for answer in answers)
        if not plain.equals(with_combiner):
            for one, other in zip_longest(plain.iter_rows(named=True), with_combiner.iter_rows(named=True)):
                if not agree(one, other):
                    raise wrong_combiner(", ".join(str((one or other)[name]) for name in self.group_by), one, other)


def _passes_through(step: Step) -> bool:
    """Whether, with the options that it has, a step hands back the very frame that it is given."""
    with suppress(Exception):
        return step(probe := pl.LazyFrame()) is probe
    return False


def _halves(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return rows.iter_slices(-(-rows.height // 2))
