"""Map: one file a split, its pairs ordered by hash bucket, with its counters and rejected records."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import msgspec
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.counters import REJECTED, summed
from luigi_mapreduce.errors import RecordError
from luigi_mapreduce.formats.block import SHOWN_REJECTIONS, Block, Rejection, Tally, TooManyRejected, too_many_rejected
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.run import Run
from luigi_mapreduce.stages.plan import Plan, PlanReader

# Fixed, so that map output holds whatever the number of partitions: each is a range of buckets.
BUCKETS = 64
REJECTIONS = -1


def targets(run: Run, plan: Plan) -> list[str]:
    def read_as(split: int) -> list[object]:
        named = run.kernel.knows_files
        return [(piece.digest, file.reading.layout, named and file.path) for file, piece in plan.pieces(split)]

    memory = run.kernel.budget.memory  # It sets how much is combined at once, and so the counters.
    return ["map-" + digest(run.fingerprints.map, memory, read_as(split)) for split in range(len(plan.splits))]


def map_split(run: Run, plan: Plan, split: int, target: str, advance: Callable[[float], None]) -> None:
    reader = PlanReader(run, plan)

    def blocks() -> Iterator[Block]:
        done, total = 0, plan.size(split)
        for block in reader.blocks(split):
            done += len(block.data)
            yield block
            del block
            advance(done / total)

    with run.store.writing(target) as writer:
        tally = Tally(writer.counters, run.settings.max_bad_records)
        try:
            for pairs in run.kernel.map(blocks(), tally):
                for bucket, part in bucketed(run.kernel, pairs, BUCKETS):
                    writer.add(frames.encode(part), bucket)
                if tally.rejections:
                    writer.add(msgspec.msgpack.encode(tally.take_rejections()), REJECTIONS)
        except RecordError as error:
            raise error.at(reader.where(split, error.place)) from None
        except TooManyRejected:
            examples = [each.at(reader.where(split, each.place)) for each in tally.examples]
            raise too_many_rejected(examples, run.settings.max_bad_records) from None
        if tally.rejections:
            writer.add(msgspec.msgpack.encode(tally.take_rejections()), REJECTIONS)
        run.check_side_files()


def bucketed(kernel: Kernel, pairs: pl.DataFrame, buckets: int) -> Iterator[tuple[int, pl.DataFrame]]:
    if kernel.emits_in_any_order:
        # Equal pairs must give equal bytes, or an unchanged partition would be reduced again.
        pairs = pairs.sort(kernel.key_hash())
    for bucket, whole in kernel.deal(pairs, buckets).items():
        yield from ((bucket, part) for part in frames.slices(whole, 4 * kernel.budget.frame))


def rejections(run: Run, maps: Iterable[str]) -> Iterator[tuple[int, Rejection]]:
    """Each rejected record with its split, in input order."""
    for split, name in enumerate(maps):
        for data in run.store.read(name, [REJECTIONS]):
            yield from ((split, each) for each in msgspec.msgpack.decode(data, type=list[Rejection]))


def check_allowance(run: Run, plan: Plan, maps: list[str]) -> None:
    """The allowance for bad records is for the whole job, so it is checked again when every map is in."""
    if summed(run.store.entry(name).counters for name in maps)[REJECTED] > run.settings.max_bad_records:
        reader = PlanReader(run, plan)
        first = islice(rejections(run, maps), SHOWN_REJECTIONS)
        examples = [each.at(reader.where(split, each.place)) for split, each in first]
        raise too_many_rejected(examples, run.settings.max_bad_records)
