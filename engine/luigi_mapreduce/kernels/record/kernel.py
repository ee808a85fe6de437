"""Record jobs: the mapper, combiner and reducer are plain Python generators.

The core calls them and keeps what they yield as bytes. `runs.py` says how those bytes travel.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, ClassVar, Protocol, Self

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import BadRecord, InputChanged, RecordError, RunError, excerpt, explain
from luigi_mapreduce.formats.base import Format, TypedRows
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.write import rows
from luigi_mapreduce.formats.write.values import Unsupported
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import Kernel, ReduceContext, wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree
from luigi_mapreduce.kernels.core.contract import CallFailed, as_pair
from luigi_mapreduce.kernels.record import runs
from luigi_mapreduce.kernels.record.runs import ORDER, key_text

AFTER_EVERY_KEY = b"\xff"
TOO_LATE_TO_REJECT = (
    "It raised BadRecord after yielding more for this one record than fits in memory, so that cannot be taken back. "
    "Check the record before yielding."
)

Sink = core.Collector | core.Rows


class RecordJob(Protocol):
    """What the kernel uses of a MapReduceTask."""

    mapper: ClassVar[Any]
    combiner: ClassVar[Any]
    reducer: ClassVar[Any]
    reader: ClassVar[Any]
    final_mapper: ClassVar[Any]
    final_combiner: ClassVar[Any]
    final_reducer: ClassVar[Any]
    sort_values: bool
    check_combiner: bool
    columns: ClassVar[Any]
    n_reduce_tasks: ClassVar[int | None]
    current_file: str
    _counters: Counters
    _upstream_results: Mapping[str, str]

    def _copy_for_role(self) -> Self:
        """A copy that shares only large attributes."""

    def init_hadoop(self) -> None:
        """Runs before each of the other `init_` hooks."""


class RecordKernel(Kernel):
    """A record job with a reducer."""

    group_by: Sequence[str] = ("slot",)
    shuffle_order: Sequence[str] = (ORDER,)
    result_order: Sequence[str] = (ORDER,)
    reduces_in_order = uses_core = True

    def __init__(
        self, job: RecordJob, form: Format, budget: Budget, passes_rows_on: bool = False
    ) -> None:
        """With `passes_rows_on`, an upstream job's rows go to the reducer as pairs, and no mapper runs."""
        super().__init__(form, budget)
        self.job, self._passes_rows_on = job, passes_rows_on
        self.has_combiner = callable(job.combiner) and callable(job.reducer)
        self.default_partitions = job.n_reduce_tasks

    def partition(self, pairs: pl.DataFrame, buckets: int) -> dict[int, pl.DataFrame]:
        """By the slot that the core gave each key."""
        return (
            runs.partition(pairs, buckets) if self.group_by else super().partition(pairs, buckets)
        )

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Collect the mapper's pairs, and combine and hand them on each time that memory is full."""
        counters = context.counters
        combiner = self._copy(counters) if self.has_combiner else None
        # A combiner gains from long runs, and the shuffle needs short ones.
        pairs = core.Collector(self.budget.packed, self.budget.run * (16 if combiner else 1))
        for _ in self._fill(pairs, blocks, context):
            counters[names.MAP_OUTPUT] += pairs.pairs()
            yield from (
                self._combine(combiner, pairs)
                if combiner
                else runs.flush(pairs, self.budget, counters)
            )

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """From bundles to a row for each run."""
        return runs.group_by_key(pairs, self.budget)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Call the reducer on each key, then check the combiner."""
        samples = runs.Samples()
        groups = runs.groups(pairs, samples, load)
        if (first := next(groups, None)) is not None:
            with _rare_collections():
                yield from self._reduce(
                    self._start("reducer", self._copy(load.counters)), chain([first], groups)
                )
        if samples:
            self._check_combiner(samples)

    def finish(self, result: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """Settle how many fields a None takes. The result is read through for that only if it holds one."""
        widths = None
        for frame in result():
            if widths is None and rows.none_widths(rows.shapes([frame]), 0):
                widths = rows.none_widths(rows.shapes(result()), len(self.job.columns))
            yield rows.with_none_widths(frame, widths) if widths else frame

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """Unless some partition would by itself give a None another width."""
        named = len(self.job.columns)
        whole = rows.none_widths(set().union(*shapes), named)
        return all(rows.none_widths(own, named).items() <= whole.items() for own in shapes)

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """The key's fields, separated by commas."""
        return pl.Series([key_text(core.unpack(key)) for key in pairs["key"]], dtype=pl.String)

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each value of each run."""
        for key, values in pairs.filter(pl.col("count") > 0).select("key", "values").iter_rows():
            yield from (
                (key_text(core.unpack(key)), excerpt(value, 80)) for value in core.Values([values])
            )

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Call the mapper on each record."""
        job = self._start("mapper", self._copy(Counters()))
        job.current_file = job._upstream_results.get(block.file, block.file)
        for line, record in self._records(job, block, MapContext()):
            try:
                yielded = self._mapper(job)(*record) if self._spreads else job.mapper(record)
                shown = [
                    (key_text(each), excerpt(value, 80))
                    for each, value in map(self._as_pair, yielded or ())
                ]
            except BadRecord:
                continue
            if key is None or (shown := [pair for pair in shown if pair[0] == key]):
                yield line, shown

    def _as_pair(self, yielded: Any) -> tuple[Any, Any]:
        return as_pair(yielded)

    def _copy(self, counters: Counters) -> RecordJob:
        """A job for one role in one task, so that what it keeps on itself reaches no other."""
        job = self.job._copy_for_role()
        job._counters = counters
        return job

    def _start(self, role: str, job: RecordJob) -> RecordJob:
        job.init_hadoop()
        getattr(job, f"init_{role}")()
        return job

    @property
    def _spreads(self) -> bool:
        """Whether a record's items are the mapper's arguments."""
        return callable(self.job.reader) or isinstance(self.form, TypedRows)

    def _records(
        self, job: RecordJob, block: Block, context: MapContext
    ) -> Iterator[tuple[int, Any]]:
        records = self.form.records(block, context)
        return _read_through(job.reader, records) if callable(job.reader) else iter(records)

    def _fill(self, sink: Sink, blocks: Iterable[Block], context: MapContext) -> Iterator[None]:
        """Run the mapper into a sink. Pauses each time that it is full and at the end, to empty it."""
        job = self._start("mapper", self._copy(context.counters))
        with _rare_collections():
            for block in blocks:
                job.current_file = job._upstream_results.get(block.file, block.file)
                records = self._records(job, block, context)
                while True:
                    try:
                        if sink.feed(records, self._mapper(job), self._spreads):
                            break
                    except CallFailed as failure:
                        self._reject(failure, block, context)
                    else:
                        yield
                del block, records  # Or two blocks would be held while the next is read.
            context.counters[names.MAP_INPUT] += sink.calls
            yield from _call_final(sink, job, "final_mapper")
            yield

    def _reject(self, failure: CallFailed, block: Block, context: MapContext) -> None:
        """Reject the record that the mapper failed on, if that is what it asked for."""
        line, error = failure.tag, failure.__cause__
        text = repr(failure.argument) if isinstance(self.form, TypedRows) else block.text(line)
        if not isinstance(error, BadRecord):
            raise RecordError(block.place(line), text, "mapper", _detail(error)) from error
        if not failure.is_undone:
            raise RecordError(block.place(line), text, "mapper", TOO_LATE_TO_REJECT) from error
        context.reject(block.place(line), str(error), text)

    def _combine(self, job: RecordJob, pairs: core.Collector) -> Iterator[pl.DataFrame]:
        """Hand on what the combiner leaves of some pairs."""
        counters, count = job._counters, pairs.pairs()
        if not count:
            return
        # A combiner that holds pairs back for final_combiner cannot be tried key by key.
        if job.check_combiner and not callable(job.final_combiner):
            yield runs.sample(pairs, self.budget)
        counters[names.COMBINE_INPUT] += count
        combined = core.Collector(self.budget.packed, self.budget.run)
        combining = _call_on_keys(
            combined, pairs.groups(), self._combiner(self._start("combiner", job)), "combiner"
        )
        for _ in chain(combining, _call_final(combined, job, "final_combiner"), [None]):
            counters[names.COMBINE_OUTPUT] += combined.pairs()
            yield from runs.flush(combined, self.budget, counters)
        pairs.clear()

    def _mapper(self, job: RecordJob) -> Callable[..., Any]:
        return (lambda *row: [row_as_pair(row)]) if self._passes_rows_on else job.mapper

    def _combiner(self, job: RecordJob) -> Callable[[Any, Iterator[Any]], Any]:
        return (
            (lambda key, values: job.combiner(key, iter(sorted(values))))
            if job.sort_values
            else job.combiner
        )

    def _reducer(self, job: RecordJob) -> Callable[[Any, Iterator[bytes]], Any]:
        """The reducer, taking a key's values as they are packed."""
        reducer = job.reducer
        if job.sort_values:
            return lambda key, packed: reducer(
                key, runs.sorted_values(packed, self.budget, job._counters)
            )
        return lambda key, packed: reducer(key, core.Values(packed))

    def _reduce(self, job: RecordJob, groups: Iterator[runs.Group]) -> Iterator[pl.DataFrame]:
        made = core.Rows(16 * self.budget.run)
        reducing = _call_on_keys(made, groups, self._reducer(job), "reducer")
        for _ in chain(reducing, _call_final(made, job, "final_reducer"), [None]):
            orders, *columns = made.take()
            yield _row_frame(columns).with_columns(pl.Series(ORDER, orders, pl.Binary))

    def _check_combiner(self, samples: runs.Samples) -> None:
        """Reduce each sampled key twice: as the mappers gave its values, and combined part by part."""
        plain_reducer, reducer = (
            self._reducer(self._start("reducer", self._copy(Counters()))) for _ in range(2)
        )
        combiner = self._combiner(self._start("combiner", self._copy(Counters())))
        for packed_key, parts in samples.items():
            key = core.unpack(packed_key)
            # Uneven parts, since an average of averages is right on equal ones.
            wholes = [list(core.Values([part])) for part in parts]
            uneven = [part for whole in wholes for part in (whole[:1], whole[1:]) if part]
            combined = [
                runs.packed(value for _, value in combiner(key, iter(part)) or ())
                for part in uneven
            ]
            answer = list(reducer(key, iter(combined)) or ()) if any(combined) else None
            try:
                plain: Any = list(plain_reducer(key, iter(parts)) or ())
            except Exception as error:
                plain = error
            if not agree(plain, answer or []):
                raise wrong_combiner(key, plain, answer or [])


class MapOnlyKernel(RecordKernel):
    """A record job with no reducer. What the mapper yields are the rows, and they stay in the input's order."""

    group_by = shuffle_order = result_order = ()

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """The mapper's rows, ready to be written."""
        made = core.Rows(self.budget.packed // 4)
        for _ in self._fill(made, blocks, context):
            frame = _row_frame(made.take()[1:])
            context.counters.update(
                {names.MAP_OUTPUT: frame.height, names.REDUCE_INPUT: frame.height}
            )
            yield frame

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """The rows as they are."""
        return pairs

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """The rows as they are."""
        return iter(pairs)

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """Each row's first item."""
        return pl.Series([key for key, _ in self.show(pairs)], dtype=pl.String)

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each row's first item, and the rest."""
        return (
            (key_text(key), excerpt(rest, 80))
            for key, rest in map(row_as_pair, rows.typed_rows(pairs))
        )

    def _as_pair(self, yielded: Any) -> tuple[Any, Any]:
        return row_as_pair(yielded if isinstance(yielded, tuple | list) else [yielded])


def row_as_pair(row: Sequence[Any]) -> tuple[Any, Any]:
    """A row's first item, and the rest: None, one item or a tuple."""
    return row[0], None if len(row) == 1 else row[1] if len(row) == 2 else tuple(row[1:])


def _call_on_keys(
    sink: Sink, groups: Iterator[Any], function: Callable[..., Any], method: str
) -> Iterator[None]:
    """Run a combiner or a reducer into a sink, pausing each time that it is full."""
    try:
        while not sink.feed(groups, function, True):
            yield
    except CallFailed as failure:
        if isinstance(error := failure.__cause__, InputChanged):
            raise error from None
        raise RunError(
            f"{method} failed on key {excerpt(failure.argument[0])}\n{_detail(error)}"
        ) from error


def _call_final(sink: Sink, job: RecordJob, method: str) -> Iterator[None]:
    """Run a `final_` hook into a sink, pausing each time that it is full."""
    once = iter([(AFTER_EVERY_KEY, ())])
    try:
        while callable(hook := getattr(job, method)) and not sink.feed(once, hook, True):
            yield
    except CallFailed as failure:
        raise RunError(f"{method} failed\n{_detail(failure.__cause__)}") from failure.__cause__


def _row_frame(columns: Sequence[list[bytes]]) -> pl.DataFrame:
    schema = dict.fromkeys([rows.TEXT, rows.ROW, rows.SHAPE], pl.Binary)
    return pl.DataFrame(list(columns), schema, orient="col").cast({rows.TEXT: pl.String})


def _read_through(reader: Any, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Pass records through a job's own `reader`, keeping the line that it has got to."""
    line = 0

    def plain() -> Iterator[Any]:
        nonlocal line
        for line, record in records:  # noqa: B007
            yield record

    for record in reader(plain()):
        yield line, record


def _detail(error: Any) -> str:
    return str(error) if isinstance(error, Unsupported) else explain(error)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Values form no cycles, yet the collector would walk those that a reducer holds again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
