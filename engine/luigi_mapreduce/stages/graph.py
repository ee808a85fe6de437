"""The names of a local run's targets. Each stage's are known once the stage before it is done."""

import os
from functools import cached_property, partial

from luigi_mapreduce import counters as names
from luigi_mapreduce.counters import summed
from luigi_mapreduce.run import Run
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages import merge, reduce, shuffle, split
from luigi_mapreduce.stages.plan import Plan, PlanReader
from luigi_mapreduce.store.record import RejectedRecord


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Graph:
    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def split(self) -> str:
        return split.target(self.run)

    @cached_property
    def plan(self) -> Plan:
        return split.load(self.run, self.split)

    @cached_property
    def maps(self) -> list[str]:
        return mapping.targets(self.run, self.plan)

    @cached_property
    def partitions(self) -> list[range]:
        return shuffle.partitions(self.run, self.maps, count_cores())

    @cached_property
    def shuffles(self) -> list[str]:
        return [shuffle.target(self.run, self.maps, buckets) for buckets in self.partitions]

    @cached_property
    def reduces(self) -> list[str]:
        return [reduce.target(self.run, name) for name in self.shuffles]

    @cached_property
    def copies(self) -> set[str]:
        return self.plan.copies()

    def discard_unused(self) -> None:
        used = {self.split, *self.copies, *self.maps, *self.shuffles, *self.reduces}
        self.run.store.remove(set(self.run.store.names()) - used)

    def work(self) -> merge.Work:
        run, store = self.run, self.run.store
        stages = {"split": [self.split], "map": self.maps, "shuffle": self.shuffles, "reduce": self.reduces}
        counters = summed(store.entry(name).counters for targets in stages.values() for name in targets)
        counters[names.BYTES_READ] = sum(file.stamp.size for file in self.plan.files)
        counters[names.MAP_TASKS], counters[names.REDUCE_TASKS] = len(self.maps), len(self.reduces)
        reader = PlanReader(run, self.plan)
        return merge.Work(
            counters,
            merge.describe_inputs(run, ((file.path, file.stamp.size, file.reading) for file in self.plan.files)),
            [merge.task_record(run, stage, *task) for stage, targets in stages.items() for task in enumerate(targets)],
            (
                RejectedRecord(*map(str, reader.locate(index, each.place)), each.reason, each.text)  # type: ignore[call-arg]
                for index, each in mapping.rejections(run, self.maps)
            ),
            [partial(store.frames, name) for name in self.reduces],
            [key for name in self.reduces for key in store.entry(name).heavy_keys],
        )
