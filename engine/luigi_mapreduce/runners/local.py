"""The runner whose tasks are Luigi's own, and run on the machine of the worker that takes them."""

import time
from collections.abc import Iterator
from functools import cached_property, partial

from luigi_mapreduce import counters as names
from luigi_mapreduce.cache.work import Writer
from luigi_mapreduce.counters import Counters, summed
from luigi_mapreduce.dtypes import TypeConflict
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Backend, RunContext, Runner
from luigi_mapreduce.runners.split_input import SplitInput, SplitInputs
from luigi_mapreduce.stages import batch, merge, parts, reduce, shuffle
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages.task import Advance, Task, codec_for, ignore_progress
from luigi_mapreduce.storage.record import InputRecord


class LocalBackend(Backend):
    """Runs a job on this machine."""

    def runner(self, context: RunContext) -> Runner:
        """Return a runner with a task for each split and two for each partition."""
        return LocalRunner(self.spec, context)


class LocalRunner(Runner):
    """Split, Map, Shuffle and Reduce. A stage's targets are named once the one before is done."""

    def __init__(self, spec: JobSpec, context: RunContext) -> None:
        self.spec = spec
        self.context = context
        self.kernel = context.kernel
        self.store = context.store
        self.inputs = SplitInputs(spec, context)

    def stages(self) -> Iterator[list[Task]]:
        """Yield Split, then the maps, then the shuffles together with their reduces."""
        shuffle.check_partitions(self.kernel, self.spec.partitions)
        yield self.inputs.tasks
        yield self.map_tasks
        limit = self.spec.max_bad_records
        mapping.check_bad_record_limit(self.inputs, self._numbered_map_outputs, limit)
        share = sum(map(self.store.size, self.map_outputs)) // len(self.shuffles)
        shuffles = [Task("shuffle", *each, share) for each in enumerate(self.shuffles)]
        reduces = [Task("reduce", *each, share) for each in enumerate(self.reduces)]
        yield shuffles + reduces

    def is_done(self, task: Task) -> bool:
        """Return True if the task's target is whole, and all that it read is unchanged."""
        return self.store.holds(task.target) and all(map(self.store.holds, self._outputs(task)))

    def execute(self, task: Task, advance: Advance = ignore_progress) -> None:
        """Run one task. A batch first maps those of its splits that are not done."""
        if task.stage == "split":
            next(each for each in self.inputs.each if each.task == task).execute(advance)
            return
        started = time.time()
        if task.stage != "map":
            # These names depend on the current folder, which a job with linked side files changes.
            _ = self.inputs.map_targets
        batched = self._batched_maps(task)
        try:
            for number, each in enumerate(batched):
                if not self.is_done(each):
                    advance_part = partial(_advance_part, advance, number, len(batched))
                    self._commit(each, advance_part, time.time())
            self._commit(task, advance, started)
        except TypeConflict as error:  # Only the splits know which files have which types.
            drift = "".join(each.splits.drift.describe(error.column) for each in self.inputs.each)
            raise RunError(f"{error}{drift}") from None

    def result(self) -> merge.JobResult:
        """Return the partitions' rows, with the counters and reads of every task."""
        store = self.store
        files = [file for each in self.inputs.each for file in each.splits.files]
        tasks = [task for stage in self.stages() for task in stage]
        entries = [store.entry(name) for task in tasks for name in self._outputs(task)]
        counters = summed(entry.counters for entry in entries)
        counters[names.BYTES_READ] = sum(file.stamp.size for file in files)
        counters[names.MAP_TASKS] = len(self.batches)
        counters[names.REDUCE_TASKS] = len(self.reduces)
        return merge.JobResult(
            counters,
            [record for each in self.inputs.each for record in self._described(each)],
            [merge.task_record(store, task.stage, task.number, task.target) for task in tasks],
            mapping.rejected_records(self.inputs, self._numbered_map_outputs),
            [partial(store.frames, name) for name in self.row_files],
            [key for name in self.reduces for key in store.entry(name).hot_keys],
            layouts=[file.reading.layout for file in files],
            reads=[entry.reads for entry in entries],
            targets={*self.inputs.map_targets, *(task.target for task in tasks)},
            size=sum(map(store.size, self.row_files)),
            parts=parts.stored(store, self.reduces) if self.part_options else None,
        )

    def notes(self) -> list[str]:
        """Return what the format of each input of a join has to say of that input."""
        notes: list[str] = []
        for source in self.inputs.each if self.spec.is_join else ():
            form = source.kernel.form
            lines = form.notes(file.reading.layout for file in source.splits.files)
            lines += form.counter_notes(self._map_counters(source))
            notes += (f"{source.name}: {line}" for line in lines)
        return notes

    @cached_property
    def batches(self) -> list[range]:
        """Return the splits of each map task. For most jobs that is one split."""
        numbers = range(len(self.inputs.splits))
        if not (self.kernel.is_vectorised and self.kernel.has_combiner):
            return [range(number, number + 1) for number in numbers]
        (source,) = self.inputs.each  # A join has no combiner.
        splits = source.splits
        contents = ["".join(chunk.digest for _, chunk in splits.chunks(each)) for each in numbers]
        return list(batch.batches(contents))

    @cached_property
    def map_tasks(self) -> list[Task]:
        """Return the tasks of the Map stage."""
        tasks = []
        for number, splits in enumerate(self.batches):
            targets = self.inputs.map_targets[splits.start : splits.stop]
            target = targets[0] if len(targets) == 1 else "map-" + digest(targets)
            size = sum(map(self.inputs.size, splits))
            tasks.append(Task("map", number, target, size))
        return tasks

    @cached_property
    def map_outputs(self) -> list[str]:
        """Return the work files that Shuffle gathers."""
        return [name for _, name in self._numbered_map_outputs]

    @cached_property
    def partitions(self) -> list[range]:
        """Return the hash buckets of each partition."""
        size = sum(map(self.store.size, self.map_outputs))
        return shuffle.partitions(self.kernel, size, self.spec.partitions, self.inputs.buckets)

    @cached_property
    def shuffles(self) -> list[str]:
        """Return the targets of Shuffle."""
        fingerprint = self.context.fingerprints.map
        return [
            shuffle.target(self.kernel, self.store, self.map_outputs, buckets, fingerprint)
            for buckets in self.partitions
        ]

    @cached_property
    def reduces(self) -> list[str]:
        """Return the targets of Reduce."""
        fingerprint = self.context.fingerprints.reduce
        return [reduce.target(name, fingerprint, self.part_options) for name in self.shuffles]

    @property
    def row_files(self) -> list[str]:
        """Return the work files that hold the result's rows."""
        return self.reduces if self.kernel.has_reducer else self.map_outputs

    @cached_property
    def part_options(self) -> parts.PartOptions | None:
        """Return how the reducers write the result's files, if they can."""
        columns = self.context.output_options.columns
        return parts.options_for(self.kernel, self.spec.sink, self.spec.export, columns)

    def _commit(self, task: Task, advance: Advance, started: float) -> None:
        with self.store.writing(task.target) as writer:
            writer.entry.started = started
            writer.codec = codec_for(self.kernel)
            with self.context.recording(task.target) as reads:
                self._call_stage(task, writer, advance)
            writer.entry.reads = reads | writer.entry.reads

    def _call_stage(self, task: Task, writer: Writer, advance: Advance) -> None:
        kernel, store, number = self.kernel, self.store, task.number
        match task.stage:
            case "map" if self._batched_maps(task):
                targets = [each.target for each in self._batched_maps(task)]
                batch.combine(kernel, store, targets, self.inputs.buckets, writer)
            case "map":
                self._map(self.batches[number].start, writer, advance)
            case "batched map":
                self._map(number, writer, advance)
            case "shuffle":
                shuffle.shuffle(store, self.map_outputs, self.partitions[number], writer)
            case "reduce":
                maps, index = self.map_outputs, self.shuffles[number]
                reduce.reduce(kernel, store, maps, index, self.part_options, writer, advance)

    def _map(self, split: int, writer: Writer, advance: Advance) -> None:
        source, number = self.inputs.splits[split]
        buckets, limit = self.inputs.buckets, self.spec.max_bad_records
        mapping.map_split(source.kernel, source.reader, number, buckets, limit, writer, advance)

    def _map_counters(self, source: SplitInput) -> Counters:
        targets = source.map_targets_for(self.inputs.buckets)
        return summed(self.store.entry(name).counters for name in targets)

    @cached_property
    def _numbered_map_outputs(self) -> list[tuple[int, str]]:
        """Return the map outputs, each with the number of its first split."""
        numbered: list[tuple[int, str]] = []
        for task, splits in zip(self.map_tasks, self.batches, strict=True):
            numbered += enumerate(self._outputs(task), splits.start)
        return numbered

    def _outputs(self, task: Task) -> list[str]:
        """Return a finished task's target or, for a batch that stored nothing, its splits'."""
        batched = self._batched_maps(task)
        if batched and not self.store.size(task.target):
            return [each.target for each in batched]
        return [task.target]

    def _batched_maps(self, task: Task) -> list[Task]:
        """Return the maps that a task does first, if it is a batch of several."""
        if task.stage != "map" or len(self.batches[task.number]) == 1:
            return []
        targets = self.inputs.map_targets
        return [Task("batched map", each, targets[each], 0) for each in self.batches[task.number]]

    def _described(self, source: SplitInput) -> list[InputRecord]:
        readings = ((file.path, file.stamp.size, file.reading) for file in source.splits.files)
        return merge.describe_inputs(source.kernel, self.spec.inputs[source.name], readings)


def _advance_part(advance: Advance, number: int, count: int, share: float) -> None:
    advance((number + share) / count)
