"""Several splits as one map task, for a frame job with a combiner and many splits.

Such a job maps a split in little more time than a process takes to start, and each split hands on the same keys. So a
task maps a few, keeping the pairs of each for reruns, and combines them once more for the shuffle.
"""

from collections.abc import Iterator

import xxhash

from luigi_mapreduce import frames
from luigi_mapreduce.kernels.base import BUCKETS, Kernel
from luigi_mapreduce.stages.map import SCHEMAS, bucketed
from luigi_mapreduce.stages.split import power_of_two
from luigi_mapreduce.store.work import Store, Writer

FEW_SPLITS, TASKS_A_CORE = 32, 8


def batches(kernel: Kernel, maps: list[str], cores: int) -> Iterator[range]:
    """The splits of each task. A batch ends at a split whose name draws the lot, so a new one disturbs only its own.

    Those that are left over form ever smaller batches, so the cores end together and the next day has few to join.
    """
    is_worth_it = kernel.is_vectorised and kernel.has_combiner and len(maps) > FEW_SPLITS
    usual = power_of_two(len(maps) / (TASKS_A_CORE * cores)) if is_worth_it else 1
    first = 0
    while usual:
        for end, name in enumerate(maps[first:], first + 1):
            if xxhash.xxh3_64_intdigest(name.encode()) % usual == 0 or end - first == 2 * usual:
                yield range(first, end)
                first = end
        usual //= 2


def combine(kernel: Kernel, store: Store, maps: list[str], writer: Writer) -> None:
    """Store the pairs of some maps combined, or nothing if they are too many to hold."""
    if sum(map(store.size, maps)) > kernel.budget.groups:
        return
    schemas = dict.fromkeys(data for name in maps for data in store.read(name, [SCHEMAS]))
    parts = list(kernel.regroup(frame for name in maps for frame in store.frames(name, range(BUCKETS))))
    if parts:
        pairs = kernel.shrink(frames.joined(parts))
        for data in schemas | {frames.encode(pairs.clear()): None}:
            writer.add(data, SCHEMAS)
        for bucket, part in bucketed(kernel, pairs, BUCKETS):
            writer.add(frames.encode(part), bucket)
