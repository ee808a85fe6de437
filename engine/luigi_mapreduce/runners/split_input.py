"""The Split stage, which every runner shares, and the splits that it leaves."""

from functools import cached_property

from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import RunContext
from luigi_mapreduce.stages import shuffle, split
from luigi_mapreduce.stages.splits import InputSplits, SplitReader
from luigi_mapreduce.stages.task import Advance, Task


class SplitInput:
    """The input that this machine reads. Its splits are known once `task` is done."""

    def __init__(self, spec: JobSpec, context: RunContext) -> None:
        self._spec = spec
        self._context = context

    @cached_property
    def size(self) -> int:
        """Return the input's bytes, as the files lie."""
        return sum(file.stamp.size for file in self._context.inputs)

    @cached_property
    def options(self) -> split.SplitOptions:
        """Return how Split reads and cuts the input."""
        kernel = self._context.kernel
        return split.SplitOptions(
            kernel.form,
            self._context.fingerprints.map,
            self._spec.source.read_options,
            self._spec.split_size or kernel.split_size(self.size),
            kernel.budget.block,
        )

    @cached_property
    def task(self) -> Task:
        """Return the one task of the Split stage."""
        return Task("split", 0, split.target(self._context.inputs, self.options), self.size)

    def execute(self, advance: Advance) -> None:
        """Split the input, and commit the list of splits."""
        context = self._context
        with context.store.writing(self.task.target) as writer:
            with context.recording(self.task.target) as reads:
                split.split(context.inputs, self.options, context.store, writer, advance)
            writer.entry.reads = reads

    def plan_without_writing(self) -> None:
        """Find the splits as Split would, for a dry run."""
        context = self._context
        self.splits = split.make_plan(
            context.inputs, self.options, context.store, lambda _: None, keep_copies=False
        )

    @cached_property
    def splits(self) -> InputSplits:
        """Return what Split stored."""
        return split.load(self._context.store, self.task.target, self._context.inputs)

    @cached_property
    def reader(self) -> SplitReader:
        """Return the reader of the splits."""
        return SplitReader(self.splits, self._context.store, self._context.kernel)

    @cached_property
    def buckets(self) -> int:
        """Return the number of hash buckets into which a map on this machine divides its pairs."""
        size = sum(chunk.size for file in self.splits.files for chunk in file.chunks)
        return shuffle.count_buckets(self._context.kernel, size, self._spec.partitions)

    @cached_property
    def map_targets(self) -> list[str]:
        """Return the name of each split's map output: a hash of its content and of the code."""
        # The budget sets how much is combined at once, and so the counters.
        code = (self._context.fingerprints.map, self._spec.memory, self.buckets)
        numbers = range(len(self.splits.splits))
        identities = (self.reader.identity(each, self._context.sees_full_paths) for each in numbers)
        return ["map-" + digest(*code, identity) for identity in identities]
