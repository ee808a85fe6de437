"""A frame job with named inputs, whose reducer gets a frame of each.

All the inputs' pairs travel as one table, so they are partitioned, sorted and spilled as any others
are. The key columns are shared. An input's other columns are named `_INPUT.COLUMN`, and are null in
the rows of the other inputs. Under such a name each key column leaves a flag, which marks the
input's rows and keeps the column's place.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import mul

import polars as pl

from luigi_mapreduce import dtypes, frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Format, Lines
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.kernels.frame.job import FrameJob, JoinQuery
from luigi_mapreduce.kernels.frame.kernel import FrameKernel
from luigi_mapreduce.kernels.frame.queries import Queries
from luigi_mapreduce.kernels.frame.repeatable import holding_smaller_side
from luigi_mapreduce.kernels.frame.whole_groups import KeyText, WholeGroups


class Side:
    """One input's part of the shared table.

    >>> users = Side("users", ["id"])
    >>> shared = users.marked(pl.DataFrame({"name": ["Amy"], "id": [1]}))
    >>> shared.columns, users.rows(shared.lazy()).collect().rows()
    (['id', '_users.name', '_users.id'], [('Amy', 1)])
    """

    def __init__(self, name: str, key: Sequence[str]) -> None:
        self.name = name
        self._key = key
        self._prefix = f"_{name}."
        self.flag = _column(self._prefix + key[0])

    def marked(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the input's pairs as they travel."""
        flag = pl.repeat(True, pairs.height, eager=True)
        own = [
            (flag if column.name in self._key else column).alias(self._prefix + column.name)
            for column in pairs
        ]
        return pl.DataFrame([*(pairs[name] for name in self._key), *own])

    def columns(self, shared: Iterable[str]) -> list[str]:
        """Return the input's own names for those of some columns that are its own."""
        return [name.removeprefix(self._prefix) for name in shared if name.startswith(self._prefix)]

    def is_in(self, shared: pl.DataFrame) -> bool:
        """Return True if some of these pairs are this input's."""
        flag = shared.get_column(self._prefix + self._key[0], default=None)
        return flag is not None and flag.count() > 0

    def rows(self, shared: pl.LazyFrame) -> pl.LazyFrame:
        """Return the input's pairs as its mapper gave them."""
        names = self.columns(shared.collect_schema())
        if not names:
            raise RunError(
                f"The input {self.name!r} is empty and names no columns, so the reducer cannot be "
                "given them. Give a file a header line, or name the columns in its format. If a "
                "job writes it, make that a frame job whose format names its columns."
            )
        return shared.filter(self.flag).select(
            _column(name if name in self._key else self._prefix + name).alias(name)
            for name in names
        )


class SideKernel(FrameKernel):
    """Maps one input of a join."""

    needs_columns = True

    def __init__(self, name: str, job: FrameJob, form: Format, budget: Budget) -> None:
        super().__init__(job, form, budget)
        self.side = Side(name, job.key)

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Yield the mapper's pairs, marked as this input's."""
        return map(self.side.marked, super().map(blocks, context))


class FrameJoinKernel(FrameKernel):
    """Reduces the pairs of several inputs. `inputs` is in the order of the reducer's arguments."""

    def __init__(
        self, job: FrameJob, reducer: JoinQuery, inputs: Mapping[str, SideKernel], budget: Budget
    ) -> None:
        self._sides = [kernel.side for kernel in inputs.values()]
        of_shared = partial(_reduce_shared, reducer, self._sides)
        super().__init__(replace(job, reducer=of_shared), Lines(), budget)
        self.named_inputs = inputs
        self._whole_groups = JoinedGroups(
            self.queries, budget, self.key_text, job.check_reducer, reducer, self._sides
        )

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the pairs as they are. The empty frames among them are checked for their types."""
        types: dict[str, pl.DataFrame] = {}
        for frame in pairs:
            if frame.is_empty():
                side = self._side_of(frame)
                own = side.rows(frame.lazy()).collect()
                # In the shared table, a column that only some files give would be a silent gap.
                types[side.name] = frames.joined([types.get(side.name, own), own])
                self._check_key_types(types)
            yield frame
            del frame

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Yield each pair's columns, after the name of its input."""
        side = self._side_of(pairs)
        for key, columns in super().show(side.rows(pairs.lazy()).collect()):
            yield key, f"{side.name}: {columns}"

    def _side_of(self, pairs: pl.DataFrame) -> Side:
        return next(side for side in self._sides if side.columns(pairs.columns))

    def _check_key_types(self, types: Mapping[str, pl.DataFrame]) -> None:
        for column in self.group_by:
            found = {name: frame[column].dtype for name, frame in types.items()}
            if dtypes.common_of(found.values()) is None:
                places = " and ".join(f"{dtype} in {name}" for name, dtype in found.items())
                methods = " or ".join(f"map_{name}" for name in found)
                raise RunError(f"The key {column!r} is {places}. Cast it to one type in {methods}.")


class JoinedGroups(WholeGroups):
    """A join may give far more rows than it takes, so those of a hot key are never held whole."""

    def __init__(
        self,
        queries: Queries,
        budget: Budget,
        key_text: KeyText,
        needs_check: bool,
        reducer: JoinQuery,
        sides: Sequence[Side],
    ) -> None:
        super().__init__(queries, budget, key_text, needs_check)
        self._reducer = reducer
        self._sides = sides

    def _rows_of(self, pairs: pl.DataFrame, sizes: pl.Series) -> Iterable[pl.DataFrame]:
        for side in self._sides:
            side.rows(pairs.lazy())  # This refuses an input that has no columns.
        room = self._budget.mapped * pairs.height / frames.size(pairs)
        # A key gives most rows when the inputs share its pairs equally. That is quick to find.
        count = len(self._sides)
        bound = (((sizes + count - 1) / count) ** count).sum()
        if bound <= room or self._most_rows(pairs) <= room:
            return super()._rows_of(pairs, sizes)
        return self._queries.reduce_stream(pairs.lazy(), self._budget.spill_folder)

    def _rows_of_hot_key(self, pairs: frames.Spill) -> Iterable[pl.DataFrame]:
        # Polars holds the rows of every input until one ends. So each has a scan of its own, which
        # skips the frames of the others.
        present = [{each.name for each in self._sides if each.is_in(frame)} for frame in pairs]

        def rows_of(side: Side) -> pl.LazyFrame:
            return side.rows(pairs.lazy(side.name in names for names in present))

        def query(_: pl.LazyFrame) -> pl.LazyFrame:
            with holding_smaller_side():
                return self._reducer(*map(rows_of, self._sides))

        return self._queries.reduce_stream(pairs.lazy(), self._budget.spill_folder, query)

    def _most_rows(self, pairs: pl.DataFrame) -> float:
        """Return the number of rows that a full join of these pairs gives."""
        counts = [side.flag.count().clip(1).cast(pl.Float64) for side in self._sides]
        product = reduce(mul, counts).alias("_rows")
        by_key = pairs.lazy().group_by(self._hashes(pairs).alias("_hash")).agg(product)
        return float(by_key.select(pl.sum("_rows")).collect().item())


def _reduce_shared(reducer: JoinQuery, sides: Sequence[Side], pairs: pl.LazyFrame) -> pl.LazyFrame:
    return reducer(*(side.rows(pairs) for side in sides))


def _column(name: str) -> pl.Expr:
    """Select a column by its very name, which `pl.col` might take for a pattern."""
    return pl.selectors.by_name(name).as_expr()
