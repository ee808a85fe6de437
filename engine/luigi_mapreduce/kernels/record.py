"""Record jobs: the mapper, combiner and reducer are plain Python generators."""

import copy
import gc
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, ClassVar, Protocol

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import BadRecord, RecordError, RunError, excerpt, explain
from luigi_mapreduce.formats import tsv
from luigi_mapreduce.formats.base import Format, TypedRows
from luigi_mapreduce.formats.block import Block, Tally
from luigi_mapreduce.formats.rows import ROW, TEXT
from luigi_mapreduce.formats.values import Unsupported, frozen, pack, unpack
from luigi_mapreduce.kernels import keys
from luigi_mapreduce.kernels.base import HEAVY_KEYS, Kernel, Load, wrong_combiner
from luigi_mapreduce.kernels.combiner_check import agree
from luigi_mapreduce.kernels.pairs import Group, Pairs, runs, sample, thawed, to_frame

BYTES_A_PAIR = 250
ROWS_AT_ONCE = 10_000
CHECKED_KEYS, CHECKED_PARTS = 64, 16


class RecordJob(Protocol):
    mapper: ClassVar[Any]
    combiner: ClassVar[Any]
    reducer: ClassVar[Any]
    reader: ClassVar[Any]
    final_mapper: ClassVar[Any]
    final_combiner: ClassVar[Any]
    final_reducer: ClassVar[Any]
    sort_values: bool
    check_combiner: bool
    n_reduce_tasks: ClassVar[int | None]
    current_file: str
    _counters: Counters

    def init_hadoop(self) -> None: ...


class RecordKernel(Kernel):
    group_by = shuffle_order = ("order",)
    result_order = ("_order",)

    def __init__(self, job: RecordJob, form: Format, budget: Budget) -> None:
        super().__init__(form, budget)
        self.job = job
        self.has_combiner = callable(job.combiner) and callable(job.reducer)
        self.default_partitions = job.n_reduce_tasks
        self._held_pairs = max(1, budget.objects // BYTES_A_PAIR)

    def map(self, blocks: Iterable[Block], tally: Tally) -> Iterator[pl.DataFrame]:
        job = self._start("mapper", tally.counters)
        mapper, pairs = self._mapper(job), Pairs()
        slots, extend, limit = pairs.slots, pairs.extend, self._held_pairs
        with _rare_collections():
            for block in blocks:
                job.current_file = block.file
                count = 0
                for line, record in self._records(job, block, tally):
                    if (before := len(slots)) >= limit:
                        yield from self._hand_on(job, pairs, tally.counters)
                        before = 0
                    try:
                        extend(mapper(record))
                        count += 1
                    except BadRecord as reason:
                        pairs.drop_from(before)
                        tally.reject(block.place(line), str(reason), self._text(block, line, record))
                    except Exception as error:
                        text = self._text(block, line, record)
                        raise RecordError(block.place(line), text, "mapper", _detail(error)) from None
                tally.counters[names.MAP_INPUT] += count
            if callable(job.final_mapper):
                with _blame("final_mapper"):
                    extend(self._as_pairs(job.final_mapper()))
            yield from self._hand_on(job, pairs, tally.counters)

    def reduce(self, pairs: Iterable[pl.DataFrame], load: Load) -> Iterator[pl.DataFrame]:
        samples: dict[bytes, list[tuple[Any, ...]]] = defaultdict(list)
        pieces = chain.from_iterable(runs(_without_samples(frame, samples)) for frame in pairs)
        with _rare_collections():
            rows = self._reduce(pieces, load)
            while some := list(islice(rows, ROWS_AT_ONCE)):
                yield pl.DataFrame(some, {"_order": pl.Binary, TEXT: pl.String, ROW: pl.Binary}, orient="row")
        if samples:
            self._check_combiner(samples)

    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        return pl.Series([_key_text(unpack(key)) for key in pairs["key"]], dtype=pl.String)

    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        for _, key, values in runs(pairs.filter(~pl.col("is_sample"))):
            yield from ((_key_text(unpack(key)), excerpt(value, 80)) for value in values)

    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        job = self._start("mapper", Counters())
        job.current_file = block.file
        mapper = self._mapper(job)
        for line, record in self._records(job, block, Tally()):
            try:
                shown = [(_key_text(each), excerpt(value, 80)) for each, value in mapper(record) or ()]
            except BadRecord:
                continue
            if key is None or (shown := [pair for pair in shown if pair[0] == key]):
                yield line, shown

    def _start(self, role: str, counters: Counters) -> RecordJob:
        """A copy for one task, so that what a job keeps on itself never reaches the next."""
        job = copy.deepcopy(self.job)
        job._counters = counters
        with _blame(f"init_{role}"):
            job.init_hadoop()
            getattr(job, f"init_{role}")()
        return job

    def _records(self, job: RecordJob, block: Block, tally: Tally) -> Iterable[tuple[int, Any]]:
        records = self.form.records(block, tally)
        return _read_through(job.reader, records) if callable(job.reader) else records

    def _mapper(self, job: RecordJob) -> Callable[[Any], Any]:
        spread = callable(job.reader) or isinstance(self.form, TypedRows)
        mapper: Callable[[Any], Any] = (lambda record: job.mapper(*record)) if spread else job.mapper
        return mapper if callable(job.reducer) else lambda record: self._as_pairs(mapper(record))

    def _as_pairs(self, yielded: Any) -> Any:
        """With no reducer, what the mapper yields are rows: each travels as its first item and the rest."""
        return yielded if callable(self.job.reducer) else ((_row(row)[0], row[1:]) for row in yielded or ())

    def _text(self, block: Block, line: int, record: Any) -> str:
        return repr(record) if isinstance(self.form, TypedRows) else block.text(line)

    def _hand_on(self, job: RecordJob, pairs: Pairs, counters: Counters) -> Iterator[pl.DataFrame]:
        count = len(pairs.slots)
        counters[names.MAP_OUTPUT] += count
        groups = pairs.take_groups()
        if self.has_combiner and groups:
            # A combiner that holds pairs back for final_combiner cannot be tried key by key.
            if job.check_combiner and not callable(job.final_combiner):
                yield to_frame(sample(groups), is_sample=True)
            combined = self._combine(groups, counters)
            counters.update({names.COMBINE_INPUT: count, names.COMBINE_OUTPUT: len(combined.slots)})
            count, groups = len(combined.slots), combined.take_groups()
        counters[names.REDUCE_INPUT] += count
        yield to_frame(groups)

    def _combine(self, groups: Iterable[Group], counters: Counters) -> Pairs:
        job, combined = self._start("combiner", counters), Pairs()
        for key, values in groups:
            try:
                combined.extend(job.combiner(key, iter(self._in_order(thawed(values)))))
            except Exception as error:
                raise _failure("combiner", key, error) from None
        if callable(job.final_combiner):
            with _blame("final_combiner"):
                combined.extend(job.final_combiner())
        return combined

    def _reduce(self, pieces: Iterable[tuple[bytes, bytes, Any]], load: Load) -> Iterator[tuple[bytes, str, bytes]]:
        job = None
        groups = lightest = size = 0

        def counted(values: tuple[Any, ...]) -> tuple[Any, ...]:
            nonlocal size
            size += len(values)
            return values

        for order, parts in groupby(pieces, itemgetter(0)):
            job = job or self._start("reducer", load.counters)
            _, packed, first = next(parts)
            key, size = unpack(packed), len(first)
            rest = map(counted, map(itemgetter(2), parts))  # noqa: B031
            try:
                for row in self._reduce_key(job, key, chain(first, chain.from_iterable(rest))):
                    # The key that made a row settles ties, so the order never depends on the partitions.
                    made = order if _row(row)[0] is key else keys.encode(row[0])
                    yield made + order, tsv.line(row), pack(frozen(tuple(row)))
            except Exception as error:
                raise _failure("reducer", key, error) from None
            for _ in rest:
                pass
            groups += 1
            if size > lightest:
                load.weigh([(_key_text(key), size)])
                lightest = load.heavy_keys[-1][1] if len(load.heavy_keys) == HEAVY_KEYS else 0
        load.counters[names.REDUCE_GROUPS] += groups
        if job and callable(job.final_reducer):
            with _blame("final_reducer"):
                for row in job.final_reducer() or ():
                    yield keys.encode(_row(row)[0]), tsv.line(row), pack(frozen(tuple(row)))

    def _reduce_key(self, job: RecordJob, key: Any, values: Iterable[Any]) -> Iterable[Any]:
        if not callable(job.reducer):
            return ((key, *rest) for rest in values)
        return job.reducer(key, iter(self._in_order(values, job._counters))) or ()

    def _in_order(self, values: Iterable[Any], counters: Counters | None = None) -> Iterable[Any]:
        if not self.job.sort_values:
            return values
        values = iter(values)
        spills = []
        while len(held := sorted(islice(values, self._held_pairs))) == self._held_pairs:
            parts = (tuple(held[at : at + 1000]) for at in range(0, len(held), 1000))
            packed = (pl.DataFrame([pl.Series([pack(frozen(part))])]) for part in parts)
            spills.append(frames.Spill(packed, self.budget.spill_folder))
            if counters is not None:
                counters[names.SPILLED] += len(held)
            held.clear()
        if not spills:
            return held
        earlier = (chain.from_iterable(unpack(frame.item()) for frame in spill) for spill in spills)
        return heapq.merge(*earlier, held)

    def _check_combiner(self, samples: dict[bytes, list[tuple[Any, ...]]]) -> None:
        """Reduce each sampled key twice: as the mappers gave its values, and combined part by part."""
        plain_job, combined_job, combiner = (
            self._start(role, Counters()) for role in ("reducer", "reducer", "combiner")
        )
        for packed, parts in samples.items():
            key = unpack(packed)
            # Uneven parts, since an average of averages is right on equal ones.
            uneven = [part for whole in copy.deepcopy(parts) for part in (whole[:1], whole[1:]) if part]
            combined = Pairs()
            for part in uneven:
                combined.extend(combiner.combiner(key, iter(self._in_order(part))))
            answer = list(self._reduce_key(combined_job, key, thawed(combined.values)))
            try:
                plain: Any = list(self._reduce_key(plain_job, key, chain.from_iterable(parts)))
            except Exception as error:
                plain = error
            if not agree(plain, answer):
                raise wrong_combiner(key, plain, answer)


def _without_samples(frame: pl.DataFrame, samples: dict[bytes, list[tuple[Any, ...]]]) -> pl.DataFrame:
    if not frame["is_sample"].any():
        return frame
    for row in frame.filter("is_sample").iter_slices(1):
        ((_, key, values),) = runs(row)
        if (key in samples or len(samples) < CHECKED_KEYS) and len(samples[key]) < CHECKED_PARTS:
            samples[key].append(values)
    return frame.filter(~pl.col("is_sample"))


def _read_through(reader: Any, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Pass records through a job's own `reader`, keeping the line that it has got to."""
    line = 0

    def plain() -> Iterator[Any]:
        nonlocal line
        for line, record in records:  # noqa: B007
            yield record

    for record in reader(plain()):
        yield line, record


def _row(row: Any) -> Any:
    if not isinstance(row, (tuple, list)) or not row:
        raise Unsupported(f"It must yield tuples such as (key, value), but gave {excerpt(row)}.")
    return row


def _key_text(key: Any) -> str:
    return ",".join(map(tsv.field, tsv.flatten([key]))) if key is not None else "None"


def _detail(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else explain(error)


def _failure(method: str, key: Any, error: Exception) -> RunError:
    return RunError(f"{method} failed on key {excerpt(key)}\n{_detail(error)}")


@contextmanager
def _blame(method: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise RunError(f"{method} failed\n{error}") from None


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Held pairs form no cycles, yet the collector would walk them all again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000, 50, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
