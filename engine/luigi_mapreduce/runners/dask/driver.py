"""The five stages of a local run, with each task handed to a worker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from luigi_mapreduce.budget import MB
from luigi_mapreduce.counters import summed
from luigi_mapreduce.formats.chunks import PlannedFile, changed
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Progress, RunContext
from luigi_mapreduce.runners.dask import packs, tasks
from luigi_mapreduce.runners.dask.dispatcher import Dispatcher
from luigi_mapreduce.runners.dask.wire import Order, Parcel, Summary
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.runners.split_input import SplitInput
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages import merge, split
from luigi_mapreduce.stages.splits import InputSplits
from luigi_mapreduce.stages.task import Task
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.commit import new_draft_name
from luigi_mapreduce.storage.listing import folder_columns
from luigi_mapreduce.storage.stamps import stamp

Work = Callable[[tasks.Workplace], Summary]

SMALLEST_CUT = 32 * MB
MOST_CUTS = 1024
COST_OF_OPENING = MB // 4
"""The bytes that could be read in the time that it takes to ask for an object."""


class Driver(LocalRunner):
    """Names the tasks as a local run does, and so makes the same work files and the same bytes."""

    def __init__(
        self, spec: JobSpec, context: RunContext, dispatcher: Dispatcher, progress: Progress
    ) -> None:
        super().__init__(spec, context)
        self._dispatcher = dispatcher
        self._progress = progress

    def drive(self) -> str:
        """Run every stage. Returns the list of the result's files, if a worker wrote those."""
        self._split()
        plans = self._map_all()
        limit = self.spec.max_bad_records
        mapping.check_bad_record_limit(self.inputs, self._numbered_map_outputs, limit)
        sources = self._shuffle()
        works = [
            partial(tasks.reduce_partition, target, plans, each, index)
            for target, each, index in zip(self.reduces, sources, self.shuffles, strict=True)
        ]
        share = sum(map(self.store.size, self.map_outputs)) // len(sources)
        reduces = [Task("reduce", *each, share) for each in enumerate(self.reduces)]
        self._make(reduces, works, self._dispatcher.missing(self.reduces))
        return self._write_result() if self.spec.sink.partition_by else ""

    def _split(self) -> None:
        """The workers cut the objects. Local files are cut here, where alone they can be read."""
        store, sources = self.store, self.inputs.each
        known = {
            each.name: split.known_files(store, each.options, each.files)
            for each in sources
            if not store.holds(each.task.target)
        }
        cuts = [
            cut for each in sources if each.name in known for cut in _cuts(each, known[each.name])
        ]
        sizes = [sum(file.stamp.size for file in each.files) for each in cuts]
        local = [file for each in sources for file in each.files if not remote.is_url(file.path)]
        self._begin("split", [*sizes, sum(file.stamp.size for file in local)])
        self._run("split", {number: partial(tasks.cut, each) for number, each in enumerate(cuts)})
        of_cuts = [self._dispatcher.summaries.pop(each.target).entry.reads for each in cuts]

        def fetch(cut: tasks.Cut) -> None:
            store.forget(cut.target)  # Its summary lacks the plan.
            for file in split.load(store, cut.target, list(cut.files)).files:
                known[cut.input_name][file.listed] = file

        list(remote.in_parallel(fetch, cuts))
        with self._progress.task(Task("split", len(cuts), "", 0)) as advance:
            for source in sources:
                if source.name in known:
                    source.execute(advance, known[source.name], of_cuts)

    def _map_all(self) -> Parcel:
        """Map each split by itself, and then combine any batches. Returns the plans."""
        inputs, buckets = self.inputs, self.inputs.buckets
        splits = list(zip(inputs.map_targets, inputs.splits, strict=True))
        missing = self._dispatcher.missing(inputs.map_targets)
        self._upload(
            file
            for target, (source, number) in splits
            if target in missing
            for file in tasks.files_read_by(source.kernel, source.splits, number)
        )
        plans = self._dispatcher.send(
            {each.name: self._as_sent(each.splits) for each in inputs.each}
        )
        works = [
            partial(tasks.map_split, target, plans, source.name, number, buckets)
            for target, (source, number) in splits
        ]
        maps = [Task("map", n, name, inputs.size(n)) for n, name in enumerate(inputs.map_targets)]
        self._make(maps, works, missing)

        batches = {task.target: self._batched_maps(task) for task in self.map_tasks}
        orders = {}
        for name in self._dispatcher.missing(batches):
            members = [each.target for each in batches[name]]
            work = partial(tasks.combine, name, plans, members, buckets)
            orders[name] = Order("A batch of maps", work)
        self._dispatcher.run("combine", orders)
        return plans

    def _upload(self, files: Iterator[PlannedFile]) -> None:
        """Copy local input to the work directory, unless an earlier run has."""
        copies = {_name_of_copy(file): file for file in files if not remote.is_url(file.path)}

        def upload(name: str) -> None:
            file = copies[name]
            self.store.add_file(name, file.path)
            if stamp(file.path) != file.stamp:
                self.store.remove([name])
                raise changed(file.path)

        new = copies.keys() - self._dispatcher.present
        list(remote.in_parallel(upload, new, remote.UPLOADS_AT_ONCE))

    def _as_sent(self, plan: InputSplits) -> InputSplits:
        """Return a plan whose local files are read from their copies."""
        files = list(plan.files)
        for number, file in enumerate(files):
            if not remote.is_url(file.path):
                files[number] = replace(file, copy=self.store.location_of(_name_of_copy(file)))
        return replace(plan, files=files)

    def _shuffle(self) -> list[packs.Sources]:
        """Pack the maps if they are many, and index each partition. Returns where those lie."""
        summaries, partitions = self._dispatcher.summaries, self.partitions
        maps = [summaries[name] for name in self.map_outputs]
        files = list(map(packs.MapFile.of, maps))
        groups = list(packs.groups(maps, len(partitions), self.spec.memory))
        members = [files[group.start : group.stop] for group in groups]
        share = sum(file.stored_size for file in files) // (len(partitions) + len(groups))
        self._begin("shuffle", [share] * (len(partitions) + len(groups)))

        names = [packs.target(each, partitions) for each in members]
        missing = self._dispatcher.missing(names)
        orders = {}
        for number, (name, each) in enumerate(zip(names, members, strict=True), len(partitions)):
            if name in missing:
                work = partial(packs.pack, each, partitions)
                orders[number] = Order("A pack of maps", work, needs_job=False)
            else:
                self._tick("shuffle", number)
        self._dispatcher.run("pack", orders, partial(self._tick, "shuffle"))

        direct = packs.read_by_all(maps) if groups else dict(enumerate(files))
        firsts = [(summaries[name], group.start) for name, group in zip(names, groups, strict=True)]
        sources = []
        works: dict[int, Work] = {}
        for number, buckets in enumerate(partitions):
            slices = [packs.Slice.of(pack, first, number) for pack, first in firsts]
            sources.append(packs.Sources(direct, slices))
            works[number] = partial(tasks.index_partition, sources[number], buckets)
        indexes = self._run("shuffle", works)
        self.shuffles = [indexes[number] for number in works]
        return sources

    def _write_result(self) -> str:
        counters = summed(self.store.entry(name).counters for name in self.reduces)
        is_typed = merge.keeps_typed_rows(self.spec, sum(map(self.store.size, self.row_files)))
        target = new_draft_name()
        work = partial(tasks.write_result, target, self.row_files, counters, is_typed)
        self._dispatcher.run("write", {0: Order("Writing the result", work)})
        return target

    def _make(self, every: Sequence[Task], works: Sequence[Work], missing: set[str]) -> None:
        """Run those of a stage's tasks whose targets are missing. Equal ones run once."""
        stage = every[0].stage
        pending = {task for task in every if task.target in missing}
        self._progress.begin(every, pending)
        distinct = {task.target: task.number for task in every if task in pending}
        self._run(stage, {number: works[number] for number in distinct.values()})
        for task in pending:
            self._tick(stage, task.number)

    def _run(self, stage: str, works: Mapping[int, Work]) -> dict[int, str]:
        """Run some of a stage's tasks, and return the name of each one's work file."""
        orders = {
            number: Order(f"{stage.title()} {number}", each) for number, each in works.items()
        }
        done = self._dispatcher.run(stage, orders, partial(self._tick, stage))
        return {number: summary.name for number, summary in done.items()}

    def _begin(self, stage: str, sizes: Sequence[int]) -> None:
        """Show a stage whose tasks have these sizes, and are all pending."""
        every = [Task(stage, number, "", size) for number, size in enumerate(sizes)]
        self._progress.begin(every, set(every))

    def _tick(self, stage: str, number: int) -> None:
        """Show a task as done."""
        with self._progress.task(Task(stage, number, "", 0)):
            pass


def _cuts(source: SplitInput, known: split.Planned) -> Iterator[tasks.Cut]:
    """Yield the tasks that cut those of an input's objects which no earlier plan has."""
    folders = folder_columns(file.path for file in source.files)
    new = [file for file in source.files if remote.is_url(file.path) and file not in known]
    costs = [file.stamp.size + COST_OF_OPENING for file in new]
    aim = max(SMALLEST_CUT, sum(costs) // MOST_CUTS)
    first = held = 0
    for end, cost in enumerate(costs, 1):
        held += cost
        if held >= aim or end == len(new):
            target = "split-" + digest(source.name, split.target(new[first:end], source.options))
            files = {file: folders[file.path] for file in new[first:end]}
            yield tasks.Cut(target, source.name, files, source.options[1:])
            first, held = end, 0


def _name_of_copy(file: PlannedFile) -> str:
    return "input-" + digest(ascii(file.path), file.stamp)
