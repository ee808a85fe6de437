"""The Split stage, which every runner shares, and the splits that it leaves."""

from collections.abc import Iterable
from functools import cached_property

from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.errors import Place
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.kernels.base import BUCKETS
from luigi_mapreduce.plan import ONLY_INPUT, JobSpec
from luigi_mapreduce.runners.base import RunContext
from luigi_mapreduce.stages import shuffle, split
from luigi_mapreduce.stages.splits import InputSplits, SplitReader
from luigi_mapreduce.stages.task import Advance, Task

SCALE_FOR_CLUSTERS = 16
"""A job that asks for very many partitions is meant for many workers, and gets more splits."""


class SplitInput:
    """One input that this machine reads. Its splits are known once `task` is done."""

    def __init__(self, spec: JobSpec, context: RunContext, name: str = ONLY_INPUT) -> None:
        self.name = name
        self.kernel = context.kernel.named_inputs.get(name, context.kernel)
        """The kernel that maps this input."""
        self._spec = spec
        self._context = context
        self.files = context.inputs[name]
        self._fingerprint = context.fingerprints.named_maps.get(name, context.fingerprints.map)

    @cached_property
    def size(self) -> int:
        """Return the input's bytes, as the files lie."""
        return sum(file.stamp.size for file in self.files)

    @cached_property
    def options(self) -> split.SplitOptions:
        """Return how Split reads and cuts the input."""
        kernel = self.kernel
        return split.SplitOptions(
            kernel.form,
            self._fingerprint,
            self._spec.inputs[self.name].read_options,
            self._spec.split_size or kernel.split_size(self.size),
            kernel.budget.block,
            SCALE_FOR_CLUSTERS if (self._spec.partitions or 0) > BUCKETS else 1,
        )

    @cached_property
    def task(self) -> Task:
        """Return the input's task in the Split stage."""
        number = list(self._spec.inputs).index(self.name)
        return Task("split", number, split.target(self.files, self.options), self.size)

    def execute(
        self, advance: Advance, known: split.Planned | None = None, of_known: Iterable[Reads] = ()
    ) -> None:
        """Split the input, and commit the list of splits. Some files may have been cut already."""
        store = self._context.store
        with store.writing(self.task.target) as writer:
            with self._context.recording(self.task.target) as reads:
                plan = split.make_plan(self.files, self.options, store, advance, True, known)
                split.save(plan, writer)
            for each in (*of_known, reads):
                writer.entry.reads |= each

    def plan_without_writing(self) -> None:
        """Find the splits as Split would, for a dry run."""
        context = self._context
        self.splits = split.make_plan(
            self.files, self.options, context.store, lambda _: None, keep_copies=False
        )

    @cached_property
    def splits(self) -> InputSplits:
        """Return what Split stored."""
        return split.load(self._context.store, self.task.target, self.files)

    @cached_property
    def reader(self) -> SplitReader:
        """Return the reader of the splits."""
        return SplitReader(self.splits, self._context.store, self.kernel)

    @cached_property
    def buckets(self) -> int:
        """Return the number of hash buckets into which a map on this machine divides its pairs."""
        size = sum(chunk.size for file in self.splits.files for chunk in file.chunks)
        return shuffle.count_buckets(self.kernel, size, self._spec.partitions)

    @cached_property
    def map_targets(self) -> list[str]:
        """Return the name of each split's map output, in a job that has no other input."""
        return self.map_targets_for(self.buckets)

    def map_targets_for(self, buckets: int) -> list[str]:
        """Return the name of each split's map output: a hash of its content and of the code."""
        # The budget sets how much is combined at once, and so the counters.
        code = (self._fingerprint, self._spec.memory, buckets)
        numbers = range(len(self.splits.splits))
        identities = (self.reader.identity(each, self._context.sees_full_paths) for each in numbers)
        return ["map-" + digest(*code, identity) for identity in identities]


class SplitInputs:
    """All of a job's inputs. Their splits are numbered in one run, input after input."""

    def __init__(self, spec: JobSpec, context: RunContext) -> None:
        names = context.kernel.named_inputs or spec.inputs
        self.each = [SplitInput(spec, context, name) for name in names]
        self.store = context.store

    @cached_property
    def tasks(self) -> list[Task]:
        """Return the tasks of the Split stage."""
        return sorted(each.task for each in self.each)

    @cached_property
    def splits(self) -> list[tuple[SplitInput, int]]:
        """Return the input of each split, and the split's number within that."""
        return [(each, number) for each in self.each for number in range(len(each.splits.splits))]

    @cached_property
    def buckets(self) -> int:
        """Return the number of hash buckets, which the maps of all the inputs must share."""
        return max(each.buckets for each in self.each)

    @cached_property
    def map_targets(self) -> list[str]:
        """Return the name of each split's map output."""
        return [name for each in self.each for name in each.map_targets_for(self.buckets)]

    def size(self, split: int) -> int:
        """Return a split's bytes, as unpacked text."""
        source, number = self.splits[split]
        return source.splits.size(number)

    def locate(self, split: int, place: Place) -> tuple[str, int]:
        """Return a record's file and line."""
        source, number = self.splits[split]
        return source.reader.locate(number, place)
