"""Record jobs: the mapper, combiner and reducer are plain Python generators.

The core calls them and keeps what they yield as bytes. `runs.py` says how those bytes travel.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, repeat, starmap
from typing import Any

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import BadRecord, InputChanged, RecordError, RunError, excerpt, explain
from luigi_mapreduce.formats.base import Format, TypedRows
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.write import rows
from luigi_mapreduce.formats.write.values import Unsupported
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import Kernel, ReduceContext, wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree
from luigi_mapreduce.kernels.core.contract import CallFailed, as_pair
from luigi_mapreduce.kernels.record import runs
from luigi_mapreduce.kernels.record.costly import BatchFailed, CostlyMapper, Numbered, calls_of
from luigi_mapreduce.kernels.record.job import RecordJob, Role, StartRole
from luigi_mapreduce.kernels.record.projection import columns_read
from luigi_mapreduce.kernels.record.runs import ORDER, key_text

PACKED_DENSITY = 2
AFTER_EVERY_KEY = b"\xff"
TOO_LATE_TO_REJECT = (
    "It raised BadRecord after yielding more for this one record than fits in memory, "
    "so that cannot be taken back. Check the record before yielding."
)

Sink = core.Collector | core.Rows


class RecordKernel(Kernel):
    """A record job with a reducer."""

    group_by: Sequence[str] = ("slot",)
    shuffle_order: Sequence[str] = (ORDER,)
    result_order: Sequence[str] = (ORDER,)
    reduces_in_order = uses_core = True

    def __init__(self, job: RecordJob, form: Format, budget: Budget) -> None:
        super().__init__(form, budget)
        self.job = job
        self.has_combiner = job.has_combiner
        self.default_partitions = job.default_partitions

    def split_size(self, input_size: int) -> int:
        """Return the default. An upstream job's packed rows hold more work in each byte."""
        density = PACKED_DENSITY if isinstance(self.form, TypedRows) else 1
        usual = super().split_size(input_size * density) // density
        return min(usual, self.job.calls.split_size(input_size)) if self.job.calls else usual

    def partition(self, pairs: pl.DataFrame, buckets: int) -> dict[int, pl.DataFrame]:
        """Divide pairs by the slot that the core gave each key."""
        if self.group_by:
            return runs.partition(pairs, buckets)
        return super().partition(pairs, buckets)

    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Collect the mapper's pairs. Combine and flush them each time that memory is full."""
        counters = context.counters
        combiner = self.job.new_copy(counters) if self.has_combiner else None
        # A combiner gains from long runs, and the shuffle needs short ones.
        pairs = core.Collector(self.budget.packed, self.budget.run * (16 if combiner else 1))
        for _ in self._fill(pairs, blocks, context):
            counters[names.MAP_OUTPUT] += pairs.pairs()
            if combiner:
                yield from self._combine(combiner, pairs, counters)
            else:
                yield from runs.flush(pairs, self.budget, counters)

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """From bundles to a row for each run."""
        return runs.group_by_key(pairs, self.budget)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """Call the reducer on each key, then check the combiner."""
        samples = runs.Samples()
        batches = runs.batches(pairs, samples, load)
        groups = core.Groups(batches, not self.job.sorts_values)
        if (first := next(groups, None)) is not None:
            with _rare_collections():
                yield from self._reduce(self._start_reducer(load.counters), chain([first], groups))
        if samples:
            self._check_combiner(samples)

    def finish(self, result: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """Settle how many fields a None takes. Only a result that holds one is read twice."""
        widths = None
        for frame in result():
            if widths is None and rows.none_widths(rows.shapes([frame]), 0):
                widths = rows.none_widths(rows.shapes(result()), self.job.named_columns)
            yield rows.with_none_widths(frame, widths) if widths else frame

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """Return True unless some partition would by itself give a None another width."""
        named = self.job.named_columns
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
        mapper = self.job.new_copy(Counters())("mapper")
        spreads = self._spreads(mapper)
        records, call = self._calls(mapper, block, MapContext())
        for line, record in records:
            try:
                yielded = call(*record) if spreads else call(record)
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

    def _spreads(self, mapper: Role) -> bool:
        """Return True if a record's items are the mapper's arguments."""
        return mapper.reader is not None or isinstance(self.form, TypedRows)

    def _calls(
        self, mapper: Role, block: Block, context: MapContext
    ) -> tuple[Iterator[tuple[int, Any]], Callable[..., Any]]:
        """Return a block's records, and the function to call on each."""
        records = self._records(mapper, block, context)
        calls = calls_of(mapper.call)
        if calls is None:
            return records, mapper.call
        costly = CostlyMapper(mapper.call, calls, self._spreads(mapper), self._file_of(block))
        return self._answered(costly.records(records), block), costly.replay

    def _answered(self, records: Iterator[Numbered], block: Block) -> Iterator[Numbered]:
        """Pass a costly mapper's records on, and say where a batch lies if it fails."""
        try:
            yield from records
        except BatchFailed as failure:
            first, last = failure.batch[0], failure.batch[-1]
            text = self._text(block, *first)
            error = RecordError(block.place(first.line), text, "mapper", _detail(failure.__cause__))
            error.last_place = block.place(last.line)
            raise error from failure.__cause__

    def _file_of(self, block: Block) -> str:
        return self.job.upstream_results.get(block.file, block.file)

    def _text(self, block: Block, line: int, record: Any) -> str:
        return repr(record) if isinstance(self.form, TypedRows) else block.text(line)

    def _records(
        self, mapper: Role, block: Block, context: MapContext
    ) -> Iterator[tuple[int, Any]]:
        """Return a block's records, each after its line, and tell the mapper their file."""
        mapper.enter_file(self._file_of(block))
        form = self.form
        if isinstance(form, TypedRows):
            numbered = enumerate(form.stored_frames(block))
            return chain.from_iterable(starmap(_typed_records, numbered))
        # A `records` of one's own may need columns that the mapper never sees.
        if isinstance(form, Table) and type(form).records is Table.records and not mapper.reader:
            return iter(form.records(block, context, only=columns_read(mapper.call)))
        records = form.records(block, context)
        return _read_through(mapper.reader, records) if mapper.reader else iter(records)

    def _fill(self, sink: Sink, blocks: Iterable[Block], context: MapContext) -> Iterator[None]:
        """Run the mapper into a sink, pausing each time that it is full and at the end."""
        mapper = self.job.new_copy(context.counters)("mapper")
        spreads = self._spreads(mapper)
        with _rare_collections():
            for block in blocks:
                records, call = self._calls(mapper, block, context)
                while True:
                    try:
                        if sink.feed(records, call, spreads):
                            break
                    except CallFailed as failure:
                        self._reject(failure, block, context)
                    else:
                        yield
                del block, records, call  # Or two blocks would be held while the next is read.
            context.counters[names.MAP_INPUT] += sink.calls
            yield from _call_final(sink, mapper, "final_mapper")
            yield

    def _reject(self, failure: CallFailed, block: Block, context: MapContext) -> None:
        """Reject the record that the mapper failed on, if that is what it asked for."""
        line, error = failure.tag, failure.__cause__
        text = self._text(block, line, failure.argument)
        if not isinstance(error, BadRecord):
            raise RecordError(block.place(line), text, "mapper", _detail(error)) from error
        if not failure.is_undone:
            raise RecordError(block.place(line), text, "mapper", TOO_LATE_TO_REJECT) from error
        context.reject(block.place(line), str(error), text)

    def _combine(
        self, start: StartRole, pairs: core.Collector, counters: Counters
    ) -> Iterator[pl.DataFrame]:
        """Flush what the combiner leaves of some pairs."""
        count = pairs.pairs()
        if not count:
            return
        if self.job.checks_combiner:
            yield runs.sample(pairs, self.budget)
        counters[names.COMBINE_INPUT] += count
        combiner = self._start_combiner(start)
        combined = core.Collector(self.budget.packed, self.budget.run)
        combining = _call_on_keys(combined, pairs.groups(), combiner.call, "combiner")
        for _ in chain(combining, _call_final(combined, combiner, "final_combiner"), [None]):
            counters[names.COMBINE_OUTPUT] += combined.pairs()
            yield from runs.flush(combined, self.budget, counters)
        pairs.clear()

    def _start_combiner(self, start: StartRole) -> Role:
        combiner = start("combiner")
        if not self.job.sorts_values:
            return combiner
        return replace(combiner, call=lambda key, values: combiner.call(key, iter(sorted(values))))

    def _start_reducer(self, counters: Counters) -> Role:
        """Start a reducer. If it sorts its values, it takes them as packed runs."""
        reducer = self.job.new_copy(counters)("reducer")
        if not self.job.sorts_values:
            return reducer

        def call(key: Any, packed: Iterable[bytes]) -> Any:
            return reducer.call(key, runs.sorted_values(packed, self.budget, counters))

        return replace(reducer, call=call)

    def _reduce(self, reducer: Role, groups: Iterator[runs.Group]) -> Iterator[pl.DataFrame]:
        made = core.Rows(16 * self.budget.run)
        reducing = _call_on_keys(made, groups, reducer.call, "reducer")
        for _ in chain(reducing, _call_final(made, reducer, "final_reducer"), [None]):
            orders, *columns = made.take()
            yield _row_frame(columns).hstack([orders.alias(ORDER)])

    def _check_combiner(self, samples: runs.Samples) -> None:
        """Reduce each sampled key twice: as it was mapped, and combined part by part."""
        plain_reducer = self._start_reducer(Counters()).call
        reducer = self._start_reducer(Counters()).call
        combiner = self._start_combiner(self.job.new_copy(Counters())).call
        read = iter if self.job.sorts_values else core.Values
        for packed_key, parts in samples.items():
            key = core.unpack(packed_key)
            # Uneven parts, since an average of averages is right on equal ones.
            wholes = [list(core.Values([part])) for part in parts]
            uneven = [part for whole in wholes for part in (whole[:1], whole[1:]) if part]
            combined = [
                runs.packed(value for _, value in combiner(key, iter(part)) or ())
                for part in uneven
            ]
            answer = list(reducer(key, read(combined)) or ()) if any(combined) else None
            try:
                plain: Any = list(plain_reducer(key, read(parts)) or ())
            except Exception as error:
                plain = error
            if not agree(plain, answer or []):
                raise wrong_combiner(key, plain, answer or [])


class MapOnlyKernel(RecordKernel):
    """A record job with no reducer. The mapper yields the rows, which keep the input's order."""

    group_by = shuffle_order = result_order = ()
    has_reducer = False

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


def _call_final(sink: Sink, role: Role, method: str) -> Iterator[None]:
    """Run a `final_` hook into a sink, pausing each time that it is full."""
    once = iter([(AFTER_EVERY_KEY, ())])
    try:
        while role.final and not sink.feed(once, role.final, True):
            yield
    except CallFailed as failure:
        raise RunError(f"{method} failed\n{_detail(failure.__cause__)}") from failure.__cause__


def _row_frame(columns: Sequence[pl.Series]) -> pl.DataFrame:
    texts, packed, shapes = map(pl.Series.alias, columns, (rows.TEXT, rows.ROW, rows.SHAPE))
    return pl.DataFrame([texts.cast(pl.String), packed, shapes])


def _typed_records(index: int, stored: pl.DataFrame) -> Iterator[tuple[int, Any]]:
    """Return what `TypedRows.records` would for one frame, but unpacked in the core."""
    if rows.is_all_packed(stored):
        return zip(repeat(index), core.Values(stored[rows.ROW].to_list()))
    return zip(repeat(index), rows.typed_rows(stored))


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
    """Values form no cycles, yet the collector would walk those of a reducer again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
