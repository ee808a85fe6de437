"""An Aggregate over frames, in three steps: add pairs up to states, merge states, extract rows.

A state is a column such as "sum(cents)", which any number of merges leaves right. `n_unique`
has none. Its column is grouped by, beside the key, until the rows are extracted, so the values of
a hot key never have to fit in one row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.kernels import core, sorting
from luigi_mapreduce.kernels.aggregate import Aggregate, Measure
from luigi_mapreduce.kernels.frame.overflow import MARGIN, could_wrap, largest_sum, too_large
from luigi_mapreduce.kernels.frame.repeatable import engine_for

# On one thread the core sums about as fast as Polars does on this many.
CORE_KEEPS_UP = 2
WHOLE = pl.Decimal(38, 0)
"""The type of a sum of integers that may not fit in Int64."""
STATES = {
    "sum": ("sum",),
    "count": ("count",),
    "min": ("min",),
    "max": ("max",),
    "mean": ("sum", "count"),
    "std": ("count", "mean", "squares"),
    "n_unique": (),
    "top_k": ("top",),
}


class State(NamedTuple):
    """What is kept of one column for each key. `squares` sums the squared distances to the mean."""

    kind: str
    column: str
    k: int = 0

    @property
    def name(self) -> str:
        """Return the state's column.

        >>> State("sum", "cents").name, State("top", "cents", 3).name
        ('sum(cents)', 'top 3(cents)')
        """
        kind = f"top {self.k}" if self.k else self.kind
        return f"{kind}({self.column})"

    def added(self) -> pl.Expr:
        """Return the state of a group of pairs, whose values are in the state's own column."""
        values = pl.col(self.name)
        match self.kind:
            case "count":
                return values.count().cast(pl.Int64)
            case "mean":
                return values.mean().fill_null(0.0)
            case "squares":
                return values.var(ddof=0).fill_null(0.0) * values.count()
            case "top":
                return values.drop_nulls().sort(descending=True).head(self.k)
        return self.merged()

    def merged(self) -> pl.Expr:
        """Return the state of a group of states."""
        states = pl.col(self.name)
        counts, means = _state("count", self.column), _state("mean", self.column)
        mean = (means * counts).sum() / counts.sum().clip(1)
        match self.kind:
            case "min":
                return states.min()
            case "max":
                return states.max()
            case "mean":
                return mean
            case "squares":
                return states.sum() + (counts * (means - mean) ** 2).sum()
            case "top":
                return states.explode().drop_nulls().sort(descending=True).head(self.k)
        return states.sum()


class Aggregation:
    """One Aggregate under one key. Call its methods within `repeatable`."""

    def __init__(self, aggregate: Aggregate, key: Sequence[str], keeps_hidden: bool) -> None:
        """With `keeps_hidden`, rows that differ in a column whose name starts with _ stay apart."""
        for measure in aggregate.measures:
            if not isinstance(measure.column, str):
                example = 'Aggregate(total=("cents", "sum"))'
                raise RunError(f"A frame job's Aggregate names its columns, as in {example}.")
            if measure.name in key:
                raise RunError(f"Aggregate gives {measure.name!r}, which is a key. Rename it.")
        self.key = list(key)
        self._measures = aggregate.measures
        self._keeps_hidden = keeps_hidden
        states = (
            State(kind, str(measure.column), measure.k)
            for measure in self._measures
            for kind in STATES[measure.function]
        )
        self._states = list(dict.fromkeys(states))
        self._distinct = {
            _values_of(each): str(each.column)
            for each in self._measures
            if each.function == "n_unique"
        }

    @property
    def distinct_columns(self) -> list[str]:
        """Return the columns that are grouped by beside the key, in the pairs and in the states."""
        return [*self._distinct.values(), *self._distinct]

    def needed(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """Return only the columns that the states are made of, so that no other is read."""
        schema = pairs.collect_schema()
        for measure in self._measures:
            _check_column(measure, schema)
        measured = [measure.column for measure in self._measures]
        wanted = {*self.key, *measured, *self._hidden(schema.names())}
        return pairs.select(pl.selectors.by_name([name for name in schema if name in wanted]))

    def add(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the states of the mapper's pairs."""
        for measure in self._measures:
            _check_column(measure, pairs.schema)
        measured = {measure.column for measure in self._measures}
        kept = [*self.key, *(name for name in self._hidden(pairs.columns) if name not in measured)]
        values = pl.DataFrame(
            [
                *pairs.select(kept),
                *(pairs[column].alias(name) for name, column in self._distinct.items()),
                *(_addable(each, pairs[each.column]).alias(each.name) for each in self._states),
            ]
        )
        only_sums = all(state.kind == "sum" for state in self._states)
        return self._grouped(values, [state.added() for state in self._states], only_sums)

    def merge(self, states: pl.DataFrame) -> pl.DataFrame:
        """Return fewer states."""
        only_sums = all(state.kind in ("sum", "count") for state in self._states)
        return self._grouped(states, [state.merged() for state in self._states], only_sums)

    def extract(self, states: pl.LazyFrame) -> pl.DataFrame:
        """Return the result's rows, from all the states of some keys."""
        distinct = [pl.col(name).drop_nulls().n_unique().cast(pl.Int64) for name in self._distinct]
        return self._measured(self._totals(states, distinct))

    def extract_spilled(self, states: frames.Spill, budget: Budget) -> pl.DataFrame:
        """Return what `extract` does, for states that do not fit in memory."""
        batches = frames.batches(states, budget.groups)
        merged = frames.joined(self.merge(batch.drop(self._distinct)) for batch in batches)
        totals = self._totals(merged.lazy(), [])
        groups = self._groups(totals.columns)
        for name in self._distinct:
            counts = _count_distinct(states, groups, name, budget)
            totals = totals.join(counts, groups, "left", nulls_equal=True, maintain_order="left")
        return self._measured(totals)

    def _totals(self, states: pl.LazyFrame, others: list[pl.Expr]) -> pl.DataFrame:
        groups = self._groups(states.collect_schema().names())
        merged = [state.merged() for state in self._states]
        return self._with_room(states).group_by(groups).agg(*merged, *others).collect()

    def _measured(self, totals: pl.DataFrame) -> pl.DataFrame:
        measures = (_extracted(each, totals).alias(each.name) for each in self._measures)
        return totals.select(*self._groups(totals.columns), *measures)

    def _groups(self, names: Sequence[str]) -> list[str]:
        return [*self.key, *self._hidden(names)]

    def needs_only_totals(self, column: str) -> bool:
        """Return True if each key's count of pairs, and its sum of this column, give the states."""
        allowed = {State("sum", column), State("count", column), State("count", self.key[0])}
        return len(self.key) == 1 and not self._distinct and allowed.issuperset(self._states)

    def from_totals(self, keys: pl.Series, sums: pl.Series, counts: pl.Series) -> pl.DataFrame:
        """Return the states of an aggregate that `needs_only_totals`."""
        totals = {"sum": sums, "count": counts}
        states = (totals[state.kind].alias(state.name) for state in self._states)
        return pl.DataFrame([keys.alias(self.key[0]), *states])

    def _hidden(self, names: Sequence[str]) -> list[str]:
        if not self._keeps_hidden:
            return []
        return [name for name in names if name.startswith("_") and name not in self.key]

    def _grouped(self, frame: pl.DataFrame, states: list[pl.Expr], only_sums: bool) -> pl.DataFrame:
        """Return a row for each value of the columns that hold no state."""
        names = [state.name for state in self._states]
        groups = [name for name in frame.columns if name not in names]
        frame = self._with_room(frame.lazy()).collect()
        suits_core = frame.dtypes == [pl.String, *[pl.Int64] * len(names)]
        if only_sums and names and suits_core and pl.thread_pool_size() <= CORE_KEEPS_UP:
            return core.sum_by_key(frame)
        query = frame.lazy().group_by(groups).agg(states)
        return query.collect(engine=engine_for(query))

    def _with_room(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Widen the integers whose sums could wrap, and refuse a sum that no type holds."""
        sums = {state.name: state for state in self._states if state.kind == "sum"}
        for name in could_wrap(frame, list(sums)):
            if frame.collect_schema()[name].is_integer():
                frame = frame.cast({name: WHOLE})
            dtype = frame.collect_schema()[name]
            sizes = frame.group_by(self.key).agg(pl.col(name).cast(pl.Float64).abs().sum())
            if sizes.select(pl.max(name)).collect().item() >= MARGIN * (largest_sum(dtype) or 0):
                raise too_large(f"The sum of {sums[name].column!r}", dtype)
        return frame


def _count_distinct(
    states: frames.Spill, groups: list[str], name: str, budget: Budget
) -> pl.DataFrame:
    """Return each group's number of distinct values in a column, by an external sort."""
    by = [*groups, name]
    ordered = sorting.sort((frame.select(by) for frame in states), by, budget, Counters())
    counts: list[pl.DataFrame] = []
    last: list[pl.DataFrame] = []
    for batch in frames.batches(ordered, budget.groups):
        # The last value of one batch may go on in the next.
        new = frames.joined([*last, batch]).unique(maintain_order=True).slice(len(last))
        counts.append(new.group_by(groups).agg(pl.col(name).count().cast(pl.Int64)))
        last = [batch.tail(1)]
    return frames.joined(counts).group_by(groups).sum()


def _state(kind: str, column: object) -> pl.Expr:
    return pl.col(State(kind, str(column)).name)


def _values_of(measure: Measure) -> str:
    return f"value({measure.column})"


def _check_column(measure: Measure, schema: pl.Schema) -> None:
    """Refuse a column that the pairs lack, or whose type the function does not take."""
    column, function = str(measure.column), measure.function
    if column not in schema:
        raise RunError(f"Aggregate needs the column {column!r}, but got only {schema.names()}.")
    dtype = schema[column]
    is_number = dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
    if function in ("sum", "mean", "std"):
        is_taken = is_number or (dtype == pl.Duration and function != "std")
    else:
        is_taken = function in ("count", "n_unique") or not dtype.is_nested()
    if not is_taken:
        raise RunError(
            f"Aggregate cannot take the {function} of {column!r}, which is {dtype}. "
            "Cast it to a number in the mapper."
        )


def _addable(state: State, values: pl.Series) -> pl.Series:
    """Return the values in the type in which this state adds them up."""
    dtype = values.dtype
    if state.kind in ("mean", "squares") or (state.kind == "sum" and dtype.is_float()):
        return values.cast(pl.Float64)
    if state.kind != "sum" or dtype == pl.Duration:
        return values
    if dtype == pl.Decimal:
        return values.cast(pl.Decimal(38, getattr(dtype, "scale", 0)))
    return values.cast(WHOLE if dtype in (pl.UInt64, pl.Int128, pl.UInt128) else pl.Int64)


def _extracted(measure: Measure, totals: pl.DataFrame) -> pl.Expr:
    """Return a result column, from one row of states for each key."""
    column = str(measure.column)
    count = _state("count", column)
    if measure.function == "n_unique":
        return pl.col(_values_of(measure))
    if measure.function == "std":
        return pl.when(count > 1).then((_state("squares", column) / (count - 1)).sqrt())
    values = totals[State(STATES[measure.function][0], column, measure.k).name]
    state = pl.col(values.name)
    if measure.function == "mean":
        total = state if values.dtype == pl.Duration else state.cast(pl.Float64)
        return pl.when(count > 0).then(total / count)
    is_whole_sum = measure.function == "sum" and values.dtype == WHOLE
    if is_whole_sum and not values.cast(pl.Int64, strict=False).has_nulls():
        return state.cast(pl.Int64)
    return state
