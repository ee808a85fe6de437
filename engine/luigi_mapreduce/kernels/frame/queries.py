"""Running a frame job's mapper, combiner, reducer and finish, each on one frame."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.errors import QUERY_NOTE, RunError
from luigi_mapreduce.formats.write.rows import RESERVED
from luigi_mapreduce.kernels.aggregate import Aggregate
from luigi_mapreduce.kernels.frame import overflow
from luigi_mapreduce.kernels.frame.aggregation import Aggregation
from luigi_mapreduce.kernels.frame.job import FrameJob, Query
from luigi_mapreduce.kernels.frame.repeatable import Engine, engine_for, has_floats, repeatable

CHECKED_ROWS = 1000


class Queries:
    """A job's steps. Where an Aggregate does the combining, the pairs travel as its states."""

    def __init__(self, job: FrameJob) -> None:
        self.key = job.key
        self._mapper, self._finish, self._counted = job.mapper, job.finish, job.counted
        self._mapper_name = job.mapper_name
        self.aggregation: Aggregation | None = None
        self.combiner: Query | None = None
        self.reducer: Query | None = None

        combiner, reducer = job.combiner, job.reducer
        if isinstance(reducer, Aggregate) and combiner in (None, reducer):
            combiner, reducer = reducer, None
        if isinstance(combiner, Aggregate):
            self.aggregation = Aggregation(combiner, job.key, keeps_hidden=reducer is not None)
        else:
            self.combiner = combiner
        if isinstance(reducer, Aggregate):
            self.reducer = partial(_aggregated, Aggregation(reducer, job.key, keeps_hidden=False))
        else:
            self.reducer = reducer

    def map(self, rows: pl.LazyFrame) -> pl.DataFrame:
        """Return the mapper's pairs."""
        with _running(self._mapper_name, "in-memory"):
            if not self.aggregation:
                return self._widened(self._run_on_any_rows(self._mapper_name, self._mapper, rows))
            pairs = _built("mapper", self._mapper, rows)
            if self._counted is None:  # It may use any column.
                pairs = self.aggregation.needed(pairs)
            return self._run_on_any_rows("mapper", None, pairs)

    def combine_mapped(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the mapper's pairs as they travel."""
        if not self.aggregation:
            return self.combine(pairs)
        with repeatable("in-memory"):
            return self.aggregation.add(pairs)

    def combine(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return fewer pairs, if the job has a way to combine them."""
        if pairs.is_empty() or not (self.aggregation or self.combiner):
            return pairs
        with _running("combiner", "in-memory"):
            if self.aggregation:
                return self.aggregation.merge(pairs)
            run = partial(self._run_on_any_rows, "combiner", self.combiner)
            return self._widened(overflow.checked("combiner", run, pairs.lazy(), self.key))

    def reduce(self, pairs: pl.LazyFrame) -> pl.DataFrame:
        """Return the result's rows, from all the pairs of some keys."""
        with _running("reducer", "in-memory"):
            if self.aggregation:
                pairs = self.aggregation.extract(pairs).lazy()
            return self._reduced(pairs)

    def reduce_spilled(self, pairs: frames.Spill, budget: Budget) -> Iterable[pl.DataFrame]:
        """Return the rows of a key whose pairs do not fit in memory."""
        if self.aggregation:
            with _running("reducer", "in-memory"):
                return [self._reduced(self.aggregation.extract_spilled(pairs, budget).lazy())]
        if not self.reducer:
            return pairs
        lazy = _of_one_key(pairs, self.key, budget)
        with _running("reducer", "streaming"):
            if overflow.could_wrap(lazy, self._values(lazy)):  # Every row must then be compared.
                return [self._reduced(lazy)]
        return self._streamed(self.reducer, lazy, budget.spill_folder)

    def reduce_stream(
        self, pairs: pl.LazyFrame, folder: str | None, reducer: Query | None = None
    ) -> Iterator[pl.DataFrame]:
        """Return rows that may not fit in memory. `reducer` is another form of the job's own."""

        def first_rows(some: pl.LazyFrame) -> pl.DataFrame:
            return _built("reducer", self.reducer, some).head(CHECKED_ROWS).collect()

        with _running("reducer", "streaming"):
            if overflow.could_wrap(pairs, self._values(pairs)):
                overflow.checked("reducer", first_rows, pairs, self.key)
        return self._streamed(reducer or self.reducer, pairs, folder)

    def _streamed(
        self, reducer: Query | None, pairs: pl.LazyFrame, folder: str | None
    ) -> Iterator[pl.DataFrame]:
        with _running("reducer", "streaming"):
            query = _built("reducer", reducer, pairs)
            no_rows = self._tidied("reducer", pl.DataFrame(schema=query.collect_schema()))
            rows = frames.Spill(query.collect_batches(), folder)
        yield no_rows
        yield from (self._tidied("reducer", part) for part in rows)

    def finish(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return what is written of a result that fits in memory."""
        with _running("finish", "in-memory"):
            return overflow.checked("finish", self._run_finish, rows.lazy(), ())

    def finish_stream(self, rows: frames.Spill, folder: str | None) -> Iterator[pl.DataFrame]:
        """Yield what is written of a result of any size. The first frame has only the columns."""
        with _running("finish", "streaming"):
            lazy = rows.lazy()
            query = self._finish_query(lazy)
            if overflow.could_wrap(lazy, lazy.collect_schema().names()):
                # A sum that has wrapped shows in the first rows, whether as a total or a share.
                overflow.checked("finish", partial(self._run_finish, limit=CHECKED_ROWS), lazy, ())
            finished = frames.Spill(query.collect_batches(), folder)
        yield pl.DataFrame(schema=query.collect_schema())
        yield from finished

    def _finish_query(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return _built("finish", self._finish, rows).drop(RESERVED, strict=False)

    def _run_finish(self, rows: pl.LazyFrame, limit: int | None = None) -> pl.DataFrame:
        return self._finish_query(rows).slice(0, limit).collect()

    def _values(self, pairs: pl.LazyFrame) -> list[str]:
        return [name for name in pairs.collect_schema() if name not in self.key]

    def _reduced(self, pairs: pl.LazyFrame) -> pl.DataFrame:
        if not self.reducer:
            return pairs.collect()
        return overflow.checked("reducer", self._run_reducer, pairs, self.key)

    def _run_reducer(self, pairs: pl.LazyFrame) -> pl.DataFrame:
        return self._tidied("reducer", _built("reducer", self.reducer, pairs).collect())

    def _run_on_any_rows(self, method: str, step: Query | None, rows: pl.LazyFrame) -> pl.DataFrame:
        query = _built(method, step, rows)
        return self._tidied(method, query.collect(engine=engine_for(query)))

    def _tidied(self, method: str, result: pl.DataFrame) -> pl.DataFrame:
        """Return what a step gave, in columns that the stages can carry."""
        columns = result.columns
        if missing := [name for name in self.key if name not in columns]:
            raise RunError(f"{method} must keep the key column {missing[0]!r}; it gave {columns}.")
        # Or an input's column could pass for packed rows, and be unpickled.
        if reserved := [name for name in RESERVED if name in columns]:
            result = result.drop(reserved)
        # Categories sort and hash by process, and Polars releases differ on how. Text does not.
        if pl.Categorical in result.dtypes:
            result = result.with_columns(pl.col(pl.Categorical).cast(pl.String))
        return result

    def _widened(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Widen 32-bit integers, which Polars adds in 32 bits. It widens smaller ones itself."""
        narrow = [name for name, dtype in pairs.schema.items() if dtype in (pl.Int32, pl.UInt32)]
        values = [name for name in narrow if name not in self.key]
        return pairs.cast(dict.fromkeys(values, pl.Int64)) if values else pairs


@contextmanager
def _running(method: str, engine: Engine) -> Iterator[None]:
    """Run a step's queries, and note on an error of Polars' whose query it was."""
    try:
        with repeatable(engine):
            yield
    except pl.exceptions.PolarsError as error:
        error.add_note(QUERY_NOTE.format(method))
        raise


def _built(method: str, step: Query | None, frame: pl.LazyFrame) -> pl.LazyFrame:
    made = step(frame) if step else frame
    if not isinstance(made, pl.LazyFrame | pl.DataFrame):
        raise RunError(f"{method} must return a LazyFrame, not a {type(made).__name__}.")
    return made.lazy()


def _of_one_key(pairs: frames.Spill, key: Sequence[str], budget: Budget) -> pl.LazyFrame:
    """Return one key's pairs, in the form in which Polars needs least memory to group them.

    A constant key takes no room. If it is marked as sorted, Polars holds the values and hashes
    nothing, which makes a median fit. If the values are too many for that, a sum can still stream.
    """
    first = next(iter(pairs)).select(key).head(1)
    if any(map(has_floats, first.dtypes)):  # One key may be 0.0 in one row and -0.0 in another.
        return pairs.lazy()
    lazy = pairs.lazy().with_columns(pl.lit(each).first().alias(each.name) for each in first)
    size = sum(frames.size(part.drop(key)) - frames.ROW_ROOM * part.height for part in pairs)
    return lazy.set_sorted(*key) if size <= budget.hot_key else lazy


def _aggregated(aggregation: Aggregation, pairs: pl.LazyFrame) -> pl.LazyFrame:
    """Apply an Aggregate as a plain reducer, to pairs that another combiner has made few."""
    return aggregation.extract(aggregation.add(pairs.collect()).lazy()).lazy()
