"""Map: one file for each split, with its pairs by hash bucket, its counters and its bad records."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import Protocol

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import summed
from luigi_mapreduce.errors import Place, RecordError, RunError, excerpt
from luigi_mapreduce.formats.block import (
    SHOWN_REJECTIONS,
    Block,
    MapContext,
    Rejection,
    TooManyRejected,
    exceeds,
    too_many_rejected,
)
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import BadRecordLimit
from luigi_mapreduce.stages.splits import SplitReader
from luigi_mapreduce.storage.record import RejectedRecord

# Beside the buckets: the rejected records, and an empty frame for each schema that the pairs have.
REJECTIONS, SCHEMAS = -1, -2


class Locator(Protocol):
    """Knows the splits of some maps, and where those are stored."""

    store: Store

    def locate(self, split: int, place: Place) -> tuple[str, int]:
        """Return a record's file and line."""


class MapFailed(Exception):
    """`method` failed on a record, or a batch's first and last. With none, too many were bad."""

    def __init__(self, method: str, records: list[Rejection]) -> None:
        self.method, self.records = method, records


def map_split(
    kernel: Kernel,
    reader: SplitReader,
    split: int,
    buckets: int,
    bad_record_limit: BadRecordLimit,
    writer: Writer,
    advance: Callable[[float], None],
) -> None:
    """Map one split into its target."""

    def blocks() -> Iterator[Block]:
        done, total = 0, reader.plan.size(split)
        for block in reader.blocks(split):
            done += block.size
            yield block
            del block
            advance(done / max(1, total))

    reject = partial(add_rejections, writer)
    context = MapContext(writer.counters, bad_record_limit)
    try:
        for bucket, pairs in map_blocks(kernel, blocks(), buckets, context, reject):
            if pairs.height or bucket == 0:
                writer.add_frame(pairs, bucket if pairs.height else SCHEMAS)
    except MapFailed as error:
        records = map(partial(_located, reader, split), error.records)
        raise failure(error.method, records, bad_record_limit) from error.__cause__


def map_blocks(
    kernel: Kernel,
    blocks: Iterable[Block],
    buckets: int,
    context: MapContext,
    reject: Callable[[list[Rejection]], None],
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield pairs with their bucket. Bad records go to `reject`, or raise MapFailed.

    Where types can vary, every bucket also gets an empty frame of each schema.
    """
    schemas: list[pl.Schema] = []
    try:
        for pairs in kernel.map(map(lambda block: block.screen(context), blocks), context):  # noqa: C417 - holds no block
            if kernel.types_vary and pairs.schema not in schemas:
                schemas.append(pairs.schema)
                yield from zip(range(buckets), repeat(pairs.clear()))
            yield from bucketed(kernel, pairs, buckets)
            del pairs
            if context.rejections:
                reject(context.take_rejections())
    except RecordError as error:
        places = dict.fromkeys([error.place, error.last_place])
        records = [Rejection(place, error.detail, error.text[:1000]) for place in places]
        raise MapFailed(error.method, records) from error.__cause__
    except TooManyRejected:
        raise MapFailed("", context.examples) from None
    if context.rejections:
        reject(context.take_rejections())


def failure(
    method: str, records: Iterable[RejectedRecord], bad_record_limit: BadRecordLimit
) -> RunError:
    """What to tell of a MapFailed, once its records have a file and a line."""
    first = list(islice(records, SHOWN_REJECTIONS))
    if method:
        record, last = first[0], first[-1]
        lines = record.line if last.line == record.line else f"{record.line}-{last.line}"
        return RunError(
            f"{method} failed on {record.file}:{lines}: {excerpt(record.text)}\n{record.reason}"
        )
    return too_many_rejected(
        [f"{r.file}:{r.line}: {r.reason}: {excerpt(r.text)}" for r in first], bad_record_limit
    )


def bucketed(
    kernel: Kernel, pairs: pl.DataFrame, buckets: int
) -> Iterator[tuple[int, pl.DataFrame]]:
    """The pairs of each bucket, in frames small enough to store."""
    for bucket, whole in kernel.partition(pairs, buckets).items():
        yield from ((bucket, part) for part in frames.slices(whole, 4 * kernel.budget.frame))


def add_rejections(writer: Writer, rejections: list[Rejection], split: int = 0) -> None:
    """Store bad records. `split` counts from the target's first."""
    writer.add(msgspec.msgpack.encode((split, rejections)), REJECTIONS)


def rejections_in(
    store: Store, maps: Iterable[tuple[int, str]]
) -> Iterator[tuple[int, list[Rejection]]]:
    """The bad records of some maps, by split. Each map comes with the number of its first."""
    for first, name in maps:
        for data in store.read(name, [REJECTIONS]):
            split, rejections = msgspec.msgpack.decode(data, type=tuple[int, list[Rejection]])
            yield first + split, rejections


def rejected_records(reader: Locator, maps: list[tuple[int, str]]) -> Iterator[RejectedRecord]:
    """Those of all the maps, in input order."""
    for split, rejections in rejections_in(reader.store, maps):
        yield from map(partial(_located, reader, split), rejections)


def check_bad_record_limit(
    reader: Locator, maps: list[tuple[int, str]], bad_record_limit: BadRecordLimit
) -> None:
    """Raise RunError if all the maps together have rejected more records than the limit."""
    if exceeds(summed(reader.store.entry(name).counters for _, name in maps), bad_record_limit):
        raise failure("", rejected_records(reader, maps), bad_record_limit)


def _located(reader: Locator, split: int, rejection: Rejection) -> RejectedRecord:
    file, line = reader.locate(split, rejection.place)
    return RejectedRecord(file, str(line), rejection.reason, rejection.text)
