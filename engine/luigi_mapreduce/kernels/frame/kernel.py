"""Frame jobs: the mapper, combiner and reducer each turn one LazyFrame into another."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.errors import RecordError, RunError, explain
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.formats.write.rows import RESERVED
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import Kernel, ReduceContext, wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree
from luigi_mapreduce.kernels.frame.job import FrameJob
from luigi_mapreduce.kernels.frame.one_pass import OnePass
from luigi_mapreduce.kernels.frame.ordered_queries import ordered_queries
from luigi_mapreduce.kernels.frame.whole_groups import TRIED_FROM, WholeGroups

SAMPLED, KEYS_COUNTED = 2000, 100_000
# On one thread the core sums about as fast as Polars does on this many.
CORE_KEEPS_UP = 2
ALL_ROWS = 2**32 - 77


class FrameKernel(Kernel):
    """A frame job. Its pairs and rows are the job's own columns."""

    is_vectorised = True
    types_vary = True

    def __init__(self, job: FrameJob, form: Format, budget: Budget) -> None:
        super().__init__(form, budget)
        self.job = job
        self.group_by = self.shuffle_order = self.result_order = job.key
        self.knows_files = bool(job.file_column)
        self.has_combiner = job.combiner is not None
        self._is_checked = not (self.has_combiner and job.check_combiner)
        self.uses_core = job.from_totals is not None
        self.has_finish = job.finish is not None

    def split_size(self, input_size: int) -> int:
        """Large, since each split hands on all its keys. Where there are few, they are equal, so that no core idles."""
        if input_size >= 640 * MB:
            return 128 * MB
        splits, step = 2 if input_size < 320 * MB else 4, 16 * MB
        return step * (1 + input_size // (splits * step))

    def hashed_keys(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """The key columns, in types that hash alike in every block."""
        return pairs.select(
            dtypes.by_value(pl.col(name), pairs.schema[name]) for name in self.group_by
        )

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Map each block, and combine the pairs of as many as fit in memory."""
        for pairs in self.combine_stream(self._map_blocks(blocks, context)):
            count = self._count(pairs)
            context.counters.update(
                {names.REDUCE_INPUT: count, names.COMBINE_OUTPUT: count * self.has_combiner}
            )
            yield pairs
            del pairs

    def combine(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Run the combiner, if there is one."""
        if not (self.has_combiner and pairs.height):
            return pairs
        # The odd slice shows in a plan, and tells these pairs from any frame that the combiner may have made of them.
        given = pairs.lazy().head(ALL_ROWS)
        query = self._query("combiner", given)
        if pl.thread_pool_size() <= CORE_KEEPS_UP and self._only_sums(query, given):
            return core.sum_by_key(pairs.select(*self.group_by, pl.col(pl.Int64)))
        return self._widened(self._collect("combiner", query))

    def combine_stream(self, pairs: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Each frame has been combined by itself. Empty ones pass as they are, for their types."""
        held: list[pl.DataFrame] = []
        size, limit = 0, 2 * self.budget.groups
        for frame in self.group_by_key(pairs):
            if frame.is_empty() or not self.has_combiner:
                yield frame
                continue
            held.append(frame)
            size += frames.size(frame)
            del frame
            if size >= limit:
                held = [self.combine(frames.joined(held))] if len(held) > 1 else held
                if (size := frames.size(held[0])) >= limit // 2:
                    size = 0
                    yield held.pop()
        if held:
            yield self.combine(frames.joined(held)) if len(held) > 1 else held[0]

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The pairs as they are, checked for a key whose types have no common type."""
        common: dict[str, pl.DataType] = dict.fromkeys(self.group_by, pl.Null())
        for frame in pairs:
            for name, dtype in common.items():
                common[name] = dtypes.unified(name, [dtype, frame[name].dtype])
            yield frame

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Run the reducer on whole keys."""
        batches = frames.batches(pairs, self.budget.groups)
        if (first := next(batches, None)) is None:
            return
        if first.height:
            yield from WholeGroups(self, load).reduced(
                chain([first], batches), partial(self._run, "reducer")
            )
            return
        # A result with no rows still has columns, unless the reducer cannot do without pairs.
        with suppress(Exception):
            if pl.Null not in (rows := self._run("reducer", first.lazy())).dtypes:
                yield rows.clear()

    def finish(self, rows: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """Run the job's `finish`, if it has one and the result's columns are known."""
        if not self.has_finish or next(rows(), None) is None:
            return rows()
        finished = self._query("finish", frames.lazy(rows)).drop(RESERVED, strict=False)
        return chain([pl.DataFrame(schema=finished.collect_schema())], finished.collect_batches())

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
        """Pairs, combined as far as that goes without holding any back."""
        one_pass = OnePass(self.form, self.budget) if self.uses_core else None
        counters = context.counters
        for block in blocks:
            if one_pass and (counts := one_pass.add(block)):
                lines, count = counts
                counters.update(
                    {names.MAP_INPUT: lines, names.MAP_OUTPUT: count, names.COMBINE_INPUT: count}
                )
            elif (rows := self._rows(block, context)).width:
                counters[names.MAP_INPUT] += rows.height
                for part in self._fitting(rows, block, block.size):
                    count = self._count(pairs := self._map(part, block))
                    counters.update(
                        {names.MAP_OUTPUT: count, names.COMBINE_INPUT: count * self.has_combiner}
                    )
                    if count and not self._is_checked:
                        self._check_combiner(pairs.head(SAMPLED))
                        self._is_checked = True
                    yield from map(self.combine, self._combinable(pairs))
                    del pairs
                del rows, part
            del block  # Or two would be held while the next is read.
            if one_pass and one_pass.is_full:
                yield self._run("from_totals", one_pass.take().lazy())
        if one_pass and one_pass.has_totals:
            yield self._run("from_totals", one_pass.take().lazy())

    def _rows(self, block: Block, context: MapContext) -> pl.DataFrame:
        rows = self.form.rows(block, context)
        if rows.width and (fault := self.job.fault()) is not None:
            reasons = self._lazy(rows, block).select(fault).collect().to_series()
            for line, reason in zip(
                rows[LINE_INDEX].filter(reasons.is_not_null()), reasons.drop_nulls(), strict=True
            ):
                context.reject(block.place(line), reason, block.text(line))
            rows = rows.filter(reasons.is_null()) if reasons.count() else rows
        return rows

    def _lazy(self, rows: pl.DataFrame, block: Block) -> pl.LazyFrame:
        lazy, file = (
            self.form.lazy(rows, block),
            self.job.upstream_results.get(block.file, block.file),
        )
        return (
            lazy.with_columns(pl.lit(file).alias(self.job.file_column))
            if self.job.file_column
            else lazy
        )

    def _fitting(self, rows: pl.DataFrame, block: Block, size: float) -> Iterator[pl.DataFrame]:
        """Rows from `size` bytes of input, halved until a trial shows that their pairs will fit in memory."""
        if rows.height > 1 and size > TRIED_FROM:
            tried = rows.gather_every(max(16, rows.height // 256), offset=min(8, rows.height // 2))
            made = 0
            with suppress(
                Exception
            ):  # Mapping all the rows meets the error again, at the first row that has it.
                made = frames.size(self._run("mapper", self._lazy(tried, block)))
            if made * rows.height > self.budget.mapped * tried.height:
                for half in _halves(rows):
                    yield from self._fitting(half, block, size / 2)
                return
        yield rows

    def _combinable(self, pairs: pl.DataFrame) -> Iterable[pl.DataFrame]:
        """Grouping takes several times the room of its keys, so pairs whose keys seldom repeat go in slices."""
        if self.has_combiner and frames.size(pairs) > self.budget.groups:
            first = pairs.head(KEYS_COUNTED).select(self.group_by)
            if first.hash_rows().approx_n_unique() > 0.8 * first.height:  # type: ignore[operator]
                return frames.slices(pairs, self.budget.groups)
        return [pairs]

    def _map(self, rows: pl.DataFrame, block: Block) -> pl.DataFrame:
        try:
            return self._widened(self._run("mapper", self._lazy(rows, block)))
        except RunError:
            raise
        except Exception as error:
            if rows.is_empty():
                if isinstance(block, TypedBlock):
                    block.explain(error)
                raise
            # Polars does not say which row failed: halve until one is left, or none is to blame.
            for half in _halves(rows) if rows.height > 1 else [rows.clear()]:
                self._map(half, block)
            if rows.height > 1:
                raise
            line = rows[LINE_INDEX].item()
            raise RecordError(
                block.place(line), block.text(line), "mapper", explain(error)
            ) from error

    def _query(self, method: str, frame: pl.LazyFrame) -> pl.LazyFrame:
        with ordered_queries():
            made = getattr(self.job, method)(frame)
        if not isinstance(made, pl.LazyFrame | pl.DataFrame):
            raise RunError(f"{method} must return a LazyFrame, not a {type(made).__name__}.")
        return made.lazy()

    def _only_sums(self, query: pl.LazyFrame, pairs: pl.LazyFrame) -> bool:
        """Whether a query adds up integers under a text key, and does nothing else."""
        types, key = pairs.collect_schema(), self.group_by[0]
        if len(self.group_by) > 1 or any(
            types[name] != (pl.String if name == key else pl.Int64) for name in types
        ):
            return False
        sums = pairs.group_by(key, maintain_order=True).sum()
        return query.explain(optimized=False) == sums.explain(optimized=False)

    def _run(self, method: str, frame: pl.LazyFrame) -> pl.DataFrame:
        return self._collect(method, self._query(method, frame))

    def _collect(self, method: str, query: pl.LazyFrame) -> pl.DataFrame:
        result = query.collect()
        if missing := [name for name in self.group_by if name not in result.columns]:
            raise RunError(
                f"{method} must keep the key column {missing[0]!r}; it gave {result.columns}."
            )
        if reserved := [name for name in RESERVED if name in result.columns]:
            result = result.drop(
                reserved
            )  # Or an input's column could pass for packed rows, and be unpickled.
        # Categories sort and hash by process, and Polars releases differ on how; text does not.
        has_categories = pl.Categorical in result.dtypes
        return (
            result.with_columns(pl.col(pl.Categorical).cast(pl.String))
            if has_categories
            else result
        )

    def _widened(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Polars adds 32-bit integers in 32 bits, and the sum wraps. It widens smaller ones itself."""
        narrow = [name for name, dtype in pairs.schema.items() if dtype in (pl.Int32, pl.UInt32)]
        values = [name for name in narrow if name not in self.group_by]
        return pairs.cast(dict.fromkeys(values, pl.Int64)) if values else pairs

    def _count(self, pairs: pl.DataFrame) -> int:
        return (
            pairs.height
            if self.job.counted is None
            else int(pairs.select(self.job.counted.sum()).item())
        )

    def _check_combiner(self, pairs: pl.DataFrame) -> None:
        # Uneven parts, since an average of averages is right on equal ones.
        is_first = pl.int_range(pl.len()).over(self.group_by) == 0
        combined = frames.joined(
            filter(
                len, [self.combine(pairs.filter(is_first)), self.combine(pairs.filter(~is_first))]
            )
        )
        inputs = (
            each.sort(self.group_by, maintain_order=True).lazy() for each in (pairs, combined)
        )
        plain, with_combiner = (
            self._run("reducer", each).sort(self.group_by, maintain_order=True) for each in inputs
        )
        if not plain.equals(with_combiner):
            for one, other in zip_longest(
                plain.iter_rows(named=True), with_combiner.iter_rows(named=True)
            ):
                if not agree(one, other):
                    raise wrong_combiner(
                        ", ".join(str((one or other)[name]) for name in self.group_by), one, other
                    )


def _halves(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return rows.iter_slices(-(-rows.height // 2))
