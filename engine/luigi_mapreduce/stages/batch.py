"""Several splits as one map task, for a frame job with a combiner and many splits.

Such a job maps a split in little more time than a process takes to start, and each split hands on
the same keys. So a task maps a few, keeps the pairs of each for when the batch changes, and
combines them once more for the shuffle. The batches follow from the input's content alone, since
a sum of floats rounds by where they end.
"""

from collections.abc import Iterator, Sequence

import xxhash

from luigi_mapreduce import frames
from luigi_mapreduce.cache.reads import differs
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import summed
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages.map import SCHEMAS, add_rejections, bucketed, rejections_in
from luigi_mapreduce.stages.shuffle import pairs_of, schemas_of
from luigi_mapreduce.stages.split import power_of_two

FEW_SPLITS = 32
USUAL_TASKS = 16
SMALL_BATCH = 4


def batches(contents: Sequence[str]) -> Iterator[range]:
    """Yield the splits of each task, given a hash of each split's content.

    A batch ends at a content-defined boundary, so a new split disturbs only its own. The splits
    left over form small batches, and the last stay alone, so most new days join none.

    >>> list(batches(["a", "b"]))
    [range(0, 1), range(1, 2)]
    """
    usual = power_of_two(len(contents) / USUAL_TASKS) if len(contents) > FEW_SPLITS else 1
    first = 0
    for size in (usual, min(usual, SMALL_BATCH), 1):
        for end, content in enumerate(contents[first:], first + 1):
            if xxhash.xxh3_64_intdigest(content.encode()) % size == 0 or end - first == 2 * size:
                yield range(first, end)
                first = end


def combine(kernel: Kernel, store: Store, maps: list[str], buckets: int, writer: Writer) -> None:
    """Store some maps as one, with their counters, reads and bad records.

    A rerun then need not open them. Nothing is stored if they are too large to hold, or if they
    found a file in two states.
    """
    entries = list(map(store.entry, maps))
    reads = {key: found for entry in entries for key, found in entry.reads.items()}
    reads_differ = any(
        differs(found, reads[key]) for entry in entries for key, found in entry.reads.items()
    )
    if reads_differ or sum(map(store.size, maps)) > kernel.budget.hashed:
        return
    stored = (frame for name in maps for frame in pairs_of(kernel, store, name, range(buckets)))
    parts = list(kernel.group_by_key(stored))
    if not parts:
        return
    pairs = kernel.combine(frames.joined(parts))
    for data in dict.fromkeys([*schemas_of(store, maps), frames.encode(pairs.clear())]):
        writer.add(data, SCHEMAS)
    for bucket, part in bucketed(kernel, pairs, buckets):
        writer.add_frame(part, bucket)
    for split, rejections in rejections_in(store, enumerate(maps)):
        add_rejections(writer, rejections, split)
    writer.counters.update(summed(entry.counters for entry in entries))
    writer.entry.reads = reads
