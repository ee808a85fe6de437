"""The order of the stages, and the names of their targets. Whoever runs or previews a job follows `rounds`."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from luigi_mapreduce import counters as names
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import summed
from luigi_mapreduce.formats.base import ReadOptions
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages import batch, merge, reduce, shuffle, split
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages.splits import InputSplits, SplitReader
from luigi_mapreduce.storage.listing import InputFile

Advance = Callable[[float], None]
"""Takes the share of a task that is done."""


def count_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Fingerprints(NamedTuple):
    """Of the code, options and side files that bear on a stage."""

    map: str
    reduce: str


class Settings(NamedTuple):
    """The options that steer the stages."""

    read_options: ReadOptions
    split_size: int | None
    partitions: int | None
    max_bad_records: int
    cores: int = count_cores()
    """Those of the command's machine. An assistant with more must still make the same partitions."""


class Task(NamedTuple):
    """One task of a stage, with the bytes that it has to get through."""

    stage: str
    number: int
    target: str
    size: int


@dataclass
class Pipeline:
    """A job's stages before Merge, on this machine. Each stage's names are known once the one before it is done."""

    kernel: Kernel
    inputs: list[InputFile]
    settings: Settings
    fingerprints: Fingerprints
    store: Store
    recording: Callable[[], AbstractContextManager[dict[str, str]]] = lambda: nullcontext({})
    """Wraps each task, and gives what the job's code read in it, or before it in this process."""

    def rounds(self) -> Iterator[list[Task]]:
        """The steps in order. Ask for the next round only when the one before is done."""
        yield [self.split_step]
        yield self.map_steps
        mapping.check_bad_record_limit(
            self.reader, self._mapped_from, self.settings.max_bad_records
        )
        share = sum(map(self.store.size, self.mapped)) // len(self.shuffles)
        yield [
            Task(stage, number, name, share)
            for stage, targets in (("shuffle", self.shuffles), ("reduce", self.reduces))
            for number, name in enumerate(targets)
        ]

    def is_done(self, step: Task) -> bool:
        """Whether the step's target can be reused."""
        if step.stage == "reduce" and self.store.is_outdated(self.shuffles[step.number]):
            return False
        return self.store.holds(step.target) and all(map(self.store.holds, self._outputs(step)))

    def execute(self, step: Task, advance: Advance = lambda _: None) -> None:
        """Do one step, and commit its target."""
        within, started = self._within(step), time.time()
        for number, each in enumerate(within):
            if not self.is_done(each):
                self._commit(
                    each, partial(_advance_within, advance, number, len(within)), time.time()
                )
        self._commit(step, advance, started)

    def _commit(self, step: Task, advance: Advance, started: float) -> None:
        with self.store.writing(step.target) as writer:
            writer.entry.started = started
            with self.recording() as reads:
                self.write(step, writer, advance)
            writer.entry.reads = reads | writer.entry.reads

    def write(self, step: Task, writer: Writer, advance: Advance) -> None:
        """Call the step's stage."""
        kernel, number = self.kernel, step.number
        match step.stage:
            case "split":
                split.split(self.inputs, self.split_options, self.store, writer, advance)
            case "map" if within := self._within(step):
                batch.combine(kernel, self.store, [each.target for each in within], writer)
            case "map":
                split_number = self.batches[number].start
                mapping.map_split(
                    kernel,
                    self.reader,
                    split_number,
                    self.settings.max_bad_records,
                    writer,
                    advance,
                )
            case "batched map":
                mapping.map_split(
                    kernel, self.reader, number, self.settings.max_bad_records, writer, advance
                )
            case "shuffle":
                shuffle.shuffle(
                    kernel, self.store, self.mapped, self.partitions[number], writer, advance
                )
            case "reduce":
                reduce.reduce(kernel, self.store, self.shuffles[number], writer, advance)

    def targets(self) -> set[str]:
        """What is worth keeping in the store after a success. Unpacked copies of the input are not."""
        return {
            self.split_step.target,
            *self.maps,
            *(step.target for step in self.map_steps),
            *self.shuffles,
            *self.reduces,
        }

    def outputs(self) -> list[str]:
        """The targets that the result is made from. Each of the finished steps' counters and reads is in one."""
        return [name for steps in self.rounds() for step in steps for name in self._outputs(step)]

    def work(self) -> merge.JobResult:
        """What Merge needs of the finished steps."""
        store, plan = self.store, self.plan
        steps = [step for steps in self.rounds() for step in steps]
        counters = summed(
            store.entry(name).counters for step in steps for name in self._outputs(step)
        )
        counters[names.BYTES_READ] = sum(file.stamp.size for file in plan.files)
        counters[names.MAP_TASKS], counters[names.REDUCE_TASKS] = (
            len(self.batches),
            len(self.reduces),
        )
        return merge.JobResult(
            counters,
            merge.describe_inputs(
                self.kernel, ((file.path, file.stamp.size, file.reading) for file in plan.files)
            ),
            [merge.task_record(store, step.stage, step.number, step.target) for step in steps],
            mapping.rejected_records(self.reader, self._mapped_from),
            [partial(store.frames, name) for name in self.reduces],
            [key for name in self.reduces for key in store.entry(name).hot_keys],
            layouts=[file.reading.layout for file in plan.files],
        )

    @cached_property
    def input_size(self) -> int:
        """In bytes, as the files lie."""
        return sum(file.stamp.size for file in self.inputs)

    @cached_property
    def split_options(self) -> split.SplitOptions:
        """How Split reads and cuts the input."""
        size = self.settings.split_size or self.kernel.split_size(self.input_size)
        return split.SplitOptions(
            self.kernel.form,
            self.fingerprints.map,
            self.settings.read_options,
            size,
            self.kernel.budget.block,
        )

    @cached_property
    def split_step(self) -> Task:
        """The one step of the first round."""
        return Task("split", 0, split.target(self.inputs, self.split_options), self.input_size)

    @cached_property
    def plan(self) -> InputSplits:
        """What Split stored."""
        return split.load(self.store, self.split_step.target)

    @cached_property
    def reader(self) -> SplitReader:
        """Reads the plan's splits."""
        return SplitReader(self.plan, self.store, self.kernel)

    @cached_property
    def maps(self) -> list[str]:
        """Each split's pairs, named by its content and the code that maps it."""
        memory = (
            self.kernel.budget.memory
        )  # It sets how much is combined at once, and so the counters.
        splits = range(len(self.plan.splits))
        return [
            "map-" + digest(self.fingerprints.map, memory, self.reader.identity(each))
            for each in splits
        ]

    @cached_property
    def batches(self) -> list[range]:
        """The splits of each map task. For most jobs that is one."""
        return list(batch.batches(self.kernel, self.maps, self.settings.cores))

    @cached_property
    def map_steps(self) -> list[Task]:
        """The steps of the second round."""
        steps = []
        for number, splits in enumerate(self.batches):
            maps = self.maps[splits.start : splits.stop]
            target = maps[0] if len(maps) == 1 else "map-" + digest(maps)
            steps.append(Task("map", number, target, sum(map(self.plan.size, splits))))
        return steps

    @cached_property
    def mapped(self) -> list[str]:
        """The targets that Shuffle gathers."""
        return [name for _, name in self._mapped_from]

    @cached_property
    def _mapped_from(self) -> list[tuple[int, str]]:
        """The same, each with the number of its first split."""
        steps = zip(self.map_steps, self.batches, strict=True)
        return [
            each for step, splits in steps for each in enumerate(self._outputs(step), splits.start)
        ]

    def _outputs(self, step: Task) -> list[str]:
        """A finished step's target or, if it is a batch that stored nothing, those of its splits."""
        within = [each.target for each in self._within(step)]
        return within if within and not self.store.size(step.target) else [step.target]

    def _within(self, step: Task) -> list[Task]:
        """The maps that a step does first, if it is a batch of several."""
        splits = self.batches[step.number] if step.stage == "map" else range(0)
        return [Task("batched map", each, self.maps[each], 0) for each in splits if len(splits) > 1]

    @cached_property
    def partitions(self) -> list[range]:
        """The hash buckets of each partition."""
        size = sum(map(self.store.size, self.mapped))
        return shuffle.partitions(self.kernel, size, self.settings.partitions, self.settings.cores)

    @cached_property
    def shuffles(self) -> list[str]:
        """The targets of Shuffle."""
        return [
            shuffle.target(self.kernel, self.store, self.mapped, each, self.fingerprints.map)
            for each in self.partitions
        ]

    @cached_property
    def reduces(self) -> list[str]:
        """The targets of Reduce."""
        return [reduce.target(name, self.fingerprints.reduce) for name in self.shuffles]


def _advance_within(advance: Advance, number: int, count: int, share: float) -> None:
    advance((number + share) / count)
