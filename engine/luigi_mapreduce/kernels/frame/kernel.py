"""Frame jobs: the mapper, combiner and reducer each turn one LazyFrame into another."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.errors import RecordError, RunError, explain
from luigi_mapreduce.formats.base import Format, TypedRows
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.kernels.base import Kernel, ReduceContext, bucket_of
from luigi_mapreduce.kernels.frame.checks import check_combiner
from luigi_mapreduce.kernels.frame.combining import Combiner
from luigi_mapreduce.kernels.frame.job import FrameJob
from luigi_mapreduce.kernels.frame.one_pass import OnePass, has_one_pass
from luigi_mapreduce.kernels.frame.queries import Queries
from luigi_mapreduce.kernels.frame.whole_groups import TRIED_FROM, WholeGroups

SAMPLED_PAIRS = 2000


class FrameKernel(Kernel):
    """A frame job. Its pairs and rows are the job's own columns."""

    is_vectorised = True
    types_vary = True
    groups_by_hash = True
    shuffle_order = ()

    def __init__(self, job: FrameJob, form: Format, budget: Budget) -> None:
        super().__init__(form, budget)
        self.job = job
        self.group_by = self.result_order = job.key
        self.knows_files = bool(job.file_column)
        self.has_finish = job.finish is not None
        self.queries = queries = Queries(job)
        self.has_combiner = bool(queries.aggregation or queries.combiner)
        self.uses_core = bool(queries.aggregation and has_one_pass(job, queries.aggregation, form))
        distinct = queries.aggregation.distinct_columns if queries.aggregation else []
        self._combined_by = {*job.key, *distinct}
        self._combiner_needs_check = bool(queries.combiner) and job.check_combiner
        self._whole_groups = WholeGroups(queries, budget, self.key_text, job.check_reducer)

    def split_size(self, input_size: int) -> int:
        """Return a large size, since each split hands on all its keys.

        Where there are few splits they are equal, so that no core idles.
        """
        if input_size >= 640 * MB:
            return 128 * MB
        splits = 2 if input_size < 320 * MB else 4
        step = 16 * MB
        return step * (1 + input_size // (splits * step))

    def buckets_of(self, pairs: pl.DataFrame, buckets: int) -> pl.Series:
        """Return each pair's bucket. A key has the same one whichever type a block gave it."""
        schema = pairs.schema
        keys = pairs.select(dtypes.by_value(pl.col(name), schema[name]) for name in self.group_by)
        return pl.select(bucket_of(pl.lit(keys.hash_rows(seed=1)), buckets)).to_series()

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Map each block, and combine the pairs of as many as fit in memory."""
        mapped = self.group_by_key(self._map_blocks(blocks, context))
        for pairs in self._combined(mapped, to_the_end=True):
            count = pairs.height if self.queries.aggregation else self._count(pairs)
            context.counters[names.REDUCE_INPUT] += count
            context.counters[names.COMBINE_OUTPUT] += count * self.has_combiner
            yield pairs
            del pairs

    def combine(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Run the combiner, if there is one."""
        if not self.has_combiner:
            return pairs
        return Combiner(self._combined_by, self.queries.combine, self.budget).whole(pairs)

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the pairs as they are, checked for a key whose types have no common type."""
        common: dict[str, pl.DataType] = dict.fromkeys(self.group_by, pl.Null())
        for frame in pairs:
            for name, dtype in common.items():
                if frame[name].dtype != dtype:
                    common[name] = dtypes.unified(name, [dtype, frame[name].dtype])
            yield frame
            del frame

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Run the reducer on whole keys. Pairs are combined again only to make them fit."""
        return self._whole_groups.reduced(self._combined(pairs, to_the_end=False), load)

    def check_reducer(self, pairs: Iterable[pl.DataFrame]) -> None:
        """Raise RunError if the reducer's rows depend on how these keys are divided."""
        self._whole_groups.check(pairs)

    def finish(self, rows: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """Run the job's `finish`, if it has one and the result's columns are known."""
        if not self.has_finish:
            yield from rows()
            return
        held, rest = frames.take(rows(), self.budget.hashed)
        if rest is not None:
            spill = frames.Spill(chain(frames.drain(held), rest), self.budget.spill_folder)
            yield from self.queries.finish_stream(spill, self.budget.spill_folder)
        elif held:
            finished = self.queries.finish(frames.joined(frames.drain(held)).rechunk())
            yield finished.clear()
            yield from frames.slices(finished, self.budget.frame)

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """The key's fields, separated by commas."""
        fields = (
            tsv.as_text(name, pairs.schema[name]).cast(pl.String).fill_null("")
            for name in self.group_by
        )
        return pairs.select(pl.concat_str(fields, separator=",")).to_series()

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each pair's columns, but for the hidden ones."""
        others = [
            name for name in pairs.columns if name not in self.group_by and not name.startswith("_")
        ]
        for part in pairs.iter_slices(100):
            fields = part.with_columns(tsv.as_text(name, part.schema[name]) for name in others)
            for key, row in zip(self.key_text(part), fields.iter_rows(named=True), strict=True):
                # A zero byte is how a job joins texts, to send them as one.
                yield key, " ".join(f"{name}={row[name]}" for name in others).replace("\0", ",")

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Halve the rows until single ones are left."""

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

        rows = self._rows(block, MapContext())
        if rows.height:
            for part in self._fitting(
                rows.sort(LINE_INDEX, maintain_order=True), block, block.size
            ):
                yield from search(part)

    def _map_blocks(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Yield pairs, combined as far as that goes without holding any back."""
        one_pass = None
        if self.uses_core and self.queries.aggregation:
            one_pass = OnePass(self.job, self.queries.aggregation, self.form, self.budget)
        combiner = Combiner(self._combined_by, self.queries.combine_mapped, self.budget)
        for block in blocks:
            counts = one_pass.add(block) if one_pass else None
            if counts:
                context.counters[names.MAP_INPUT] += counts[0]
                self._count_mapped(counts[1], context)
            elif self.has_combiner:
                yield from chain.from_iterable(map(combiner.add, self._map_block(block, context)))
            else:
                yield from self._map_block(block, context)
            del block  # Or two would be held while the next is read.
            if one_pass and one_pass.is_full:
                yield one_pass.take()
        yield from combiner.flush()
        if one_pass and one_pass.has_totals:
            yield one_pass.take()

    def _map_block(self, block: Block, context: MapContext) -> Iterator[pl.DataFrame]:
        rows = self._rows(block, context)
        if not rows.width:
            return
        context.counters[names.MAP_INPUT] += rows.height
        for part in self._fitting(rows, block, block.size):
            pairs = self._map(part, block)
            self._count_mapped(self._count(pairs), context)
            if self._combiner_needs_check and pairs.height:
                check_combiner(self.queries, pairs.head(SAMPLED_PAIRS))
                self._combiner_needs_check = False
            yield pairs
            del pairs

    def _count_mapped(self, count: int, context: MapContext) -> None:
        context.counters[names.MAP_OUTPUT] += count
        context.counters[names.COMBINE_INPUT] += count * self.has_combiner

    def _combined(self, pairs: Iterable[pl.DataFrame], to_the_end: bool) -> Iterator[pl.DataFrame]:
        """Combine frames whenever they fill memory and, with `to_the_end`, the last ones too.

        Each has been combined by itself. Empty ones pass as they are, for their types.
        """

        def as_one(held: list[pl.DataFrame]) -> list[pl.DataFrame]:
            return [self.combine(frames.joined(held))] if len(held) > 1 else held

        held: list[pl.DataFrame] = []
        size = 0
        for frame in pairs:
            if frame.is_empty() or not self.has_combiner:
                yield frame
                del frame
                continue
            held.append(frame)
            size += frames.size(frame)
            del frame
            if size >= self.budget.hashed:
                held = as_one(held)
                size = frames.size(held[0])
                if size >= self.budget.hashed // 2:
                    size = 0
                    yield held.pop()
        held = as_one(held) if to_the_end else held
        yield from frames.drain(held)

    def _rows(self, block: Block, context: MapContext) -> pl.DataFrame:
        rows = self.form.rows(block, context)
        if self.needs_columns and isinstance(self.form, TypedRows) and not rows.width:
            rows = self.form.no_rows(block)
        if rows.width and (fault := self.job.fault()) is not None:
            reasons = self._lazy(rows, block).select(fault).collect().to_series()
            for line, reason in zip(
                rows[LINE_INDEX].filter(reasons.is_not_null()), reasons.drop_nulls(), strict=True
            ):
                context.reject(block.place(line), reason, block.text(line))
            rows = rows.filter(reasons.is_null()) if reasons.count() else rows
        return rows

    def _lazy(self, rows: pl.DataFrame, block: Block) -> pl.LazyFrame:
        """Return the rows as the mapper gets them."""
        lazy = self.form.lazy(rows, block)
        if not self.job.file_column:
            return lazy
        file = self.job.upstream_results.get(block.file, block.file)
        return lazy.with_columns(pl.lit(file).alias(self.job.file_column))

    def _fitting(self, rows: pl.DataFrame, block: Block, size: float) -> Iterator[pl.DataFrame]:
        """Halve the rows of `size` bytes of input, until a trial shows that their pairs fit."""
        if rows.height > 1 and size > TRIED_FROM:
            tried = rows.gather_every(max(16, rows.height // 256), offset=min(8, rows.height // 2))
            made = 0
            # Mapping all the rows meets the error again, at the first row that has it.
            with suppress(Exception):
                made = frames.size(self.queries.map(self._lazy(tried, block)))
            if made * rows.height > self.budget.mapped * tried.height:
                for half in _halves(rows):
                    yield from self._fitting(half, block, size / 2)
                return
        yield rows

    def _map(self, rows: pl.DataFrame, block: Block) -> pl.DataFrame:
        try:
            return self.queries.map(self._lazy(rows, block))
        except RunError:
            raise
        except Exception as caught:
            error = caught  # Raised again below, or each halving would add its own traceback.
        if rows.is_empty():
            if isinstance(block, TypedBlock):
                block.explain(error)
            raise error
        # Polars does not say which row failed: halve until one is left, or none is to blame.
        for half in _halves(rows) if rows.height > 1 else [rows.clear()]:
            self._map(half, block)
        if rows.height > 1:
            raise error
        line = rows[LINE_INDEX].item()
        raise RecordError(
            block.place(line), block.text(line), self.job.mapper_name, explain(error)
        ) from error

    def _count(self, pairs: pl.DataFrame) -> int:
        if self.job.counted is None:
            return pairs.height
        return int(pairs.select(self.job.counted.sum()).item())


def _halves(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return rows.iter_slices(-(-rows.height // 2))
