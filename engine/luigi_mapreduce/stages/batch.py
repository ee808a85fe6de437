"""Several splits as one map task, for a frame job with a combiner and many splits.

Such a job maps a split in little more time than a process takes to start, and each split hands on the same keys. So a
task maps a few, keeping the pairs of each for when the batch changes, and combines them once more for the shuffle.
"""

from collections.abc import Iterator

import xxhash

from luigi_mapreduce import frames
from luigi_mapreduce.cache.reads import differs
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import summed
from luigi_mapreduce.kernels.base import BUCKETS, Kernel
from luigi_mapreduce.stages.map import SCHEMAS, add_rejections, bucketed, rejections_in
from luigi_mapreduce.stages.shuffle import pairs_of
from luigi_mapreduce.stages.split import power_of_two

FEW_SPLITS, TASKS_A_CORE, SMALL_BATCH = 32, 4, 4


def batches(kernel: Kernel, maps: list[str], cores: int) -> Iterator[range]:
    """The splits of each task. A batch ends at a split whose name draws the lot, so a new one disturbs only its own.

    Those left over form small batches, and the last stay alone: the cores end together, and most new days join none.
    """
    is_worth_it = kernel.is_vectorised and kernel.has_combiner and len(maps) > FEW_SPLITS
    usual = power_of_two(len(maps) / (TASKS_A_CORE * cores)) if is_worth_it else 1
    first = 0
    for size in (usual, min(usual, SMALL_BATCH), 1):
        for end, name in enumerate(maps[first:], first + 1):
            if xxhash.xxh3_64_intdigest(name.encode()) % size == 0 or end - first == 2 * size:
                yield range(first, end)
                first = end


def combine(kernel: Kernel, store: Store, maps: list[str], writer: Writer) -> None:
    """Store some maps as one, with their counters, reads and bad records, so that a rerun need not open them.

    Nothing is stored if they are too large to hold, or found a file in two states. Nor is it if they hold floats, whose
    sums would round by where the batches end, and so by the machine's cores.
    """
    entries = list(map(store.entry, maps))
    reads = {key: found for entry in entries for key, found in entry.reads.items()}
    reads_agree = not any(
        differs(found, reads[key]) for entry in entries for key, found in entry.reads.items()
    )
    schemas = dict.fromkeys(data for name in maps for data in store.read(name, [SCHEMAS]))
    has_floats = any("Float" in repr(frames.decode(data).dtypes) for data in schemas)
    if has_floats or not reads_agree or sum(map(store.size, maps)) > 2 * kernel.budget.groups:
        return
    if parts := list(
        kernel.group_by_key(
            frame for name in maps for frame in pairs_of(kernel, store, name, range(BUCKETS))
        )
    ):
        pairs = kernel.combine(frames.joined(parts))
        for data in schemas | {frames.encode(pairs.clear()): None}:
            writer.add(data, SCHEMAS)
        for bucket, part in bucketed(kernel, pairs, BUCKETS):
            writer.add(frames.encode(part), bucket)
        for split, rejections in rejections_in(store, enumerate(maps)):
            add_rejections(writer, rejections, split)
        writer.counters.update(summed(entry.counters for entry in entries))
        writer.entry.reads = reads
