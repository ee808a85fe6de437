"""What a worker does. Each task commits a work file, and returns its Summary."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dtypes import TypeConflict
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.chunks import PlannedFile, changed
from luigi_mapreduce.hashing import file_digest
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Fingerprints
from luigi_mapreduce.runners.dask import packs
from luigi_mapreduce.runners.dask.wire import Parcel, Summary
from luigi_mapreduce.stages import batch, merge, parts, reduce, shuffle, split
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages.splits import InputSplits, SplitReader
from luigi_mapreduce.stages.task import codec_for, ignore_progress
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.commit import TemporaryFile, new_draft_name
from luigi_mapreduce.storage.committer import OutputCommitter
from luigi_mapreduce.storage.listing import FolderColumn, InputFile, current_stamp
from luigi_mapreduce.storage.output import Output


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """The loaded job, in a task's own process on a worker."""

    spec: JobSpec
    fingerprints: Fingerprints
    kernel: Kernel
    output_options: merge.OutputOptions
    store: Store
    cache: Path
    """The folder in which this worker keeps the parcels."""
    recording: Callable[[str], AbstractContextManager[Reads]]
    """As in RunContext, but the reads have the names that the client knows."""

    def mapper_of(self, input_name: str) -> Kernel:
        """Return the kernel that maps one input."""
        return self.kernel.named_inputs.get(input_name, self.kernel)

    @contextmanager
    def writing(self, target: str, plans: Parcel | None = None) -> Iterator[Writer]:
        """Commit a target with what the job's code has read for it."""
        try:
            with self.store.writing(target) as writer:
                writer.codec = codec_for(self.kernel)
                with self.recording(target) as reads:
                    yield writer
                writer.entry.reads = reads | writer.entry.reads
        except TypeConflict as error:  # Only the splits know which files have which types.
            inputs = plans.open(self.store, self.cache).values() if plans else ()
            drift = "".join(each.drift.describe(error.column) for each in inputs)
            raise RunError(f"{error}{drift}") from None


def probe(name: str, store: Store) -> None:
    """Write a file, to show that this worker can."""
    with store.writing(name):
        pass


def summarise(names: Sequence[str], store: Store) -> list[Summary]:
    """Return the summaries of those of some work files that are whole."""

    def of_file(name: str) -> Summary | None:
        return Summary.of(store, name) if store.is_whole(name) else None

    return list(filter(None, remote.in_parallel(of_file, names)))


class Cut(NamedTuple):
    """Some files of one input, each with the `key=value` folders above it."""

    target: str
    input_name: str
    files: Mapping[InputFile, tuple[FolderColumn, ...]]
    settings: Sequence[Any]
    """The SplitOptions but for the format, which is the job's own object."""


def cut(share: Cut, place: Workplace) -> Summary:
    """Cut some files into chunks, and store those as a plan of their own."""
    store = place.store
    options = split.SplitOptions(place.mapper_of(share.input_name).form, *share.settings)
    with place.writing(share.target) as writer:
        planned = split.cut_files(share.files, options, store, ignore_progress, keep_copies=True)
        split.save(split.plan_of(list(planned.values()), options), writer)
    return Summary.of(store, share.target)


def map_split(
    target: str, plans: Parcel, input_name: str, number: int, buckets: int, place: Workplace
) -> Summary:
    """Map one split."""
    kernel, limit = place.mapper_of(input_name), place.spec.max_bad_records
    plan: InputSplits = plans.open(place.store, place.cache)[input_name]
    uploaded = [file for file in files_read_by(kernel, plan, number) if file.copy]
    list(remote.in_parallel(_take_stamp_of_copy, uploaded))
    reader = SplitReader(plan, place.store, kernel)
    with place.writing(target, plans) as writer:
        mapping.map_split(kernel, reader, number, buckets, limit, writer, ignore_progress)
    return Summary.of(place.store, target)


def files_read_by(kernel: Kernel, plan: InputSplits, number: int) -> list[PlannedFile]:
    """Return the files that the map of one split may open."""
    own = dict.fromkeys(file for file, _ in plan.splits[number])
    return [
        *(plan.files[file] for file in own),
        *(plan.empty_files if kernel.needs_columns else ()),
    ]


def combine(target: str, plans: Parcel, maps: list[str], buckets: int, place: Workplace) -> Summary:
    """Store a batch of maps as one."""
    with place.writing(target, plans) as writer:
        batch.combine(place.kernel, place.store, maps, buckets, writer)
    return Summary.of(place.store, target)


def index_partition(sources: packs.Sources, buckets: range, place: Workplace) -> Summary:
    """Shuffle one partition. Only now is its content, and so its name, known."""
    store = place.store
    maps = packs.gather(store, sources, scratch=None)
    target = shuffle.target(place.kernel, store, maps, buckets, place.fingerprints.map)
    if place.spec.force or not store.holds(target):
        with store.writing(target) as writer:
            shuffle.shuffle(store, maps, buckets, writer)
    return Summary.of(store, target)


def reduce_partition(
    target: str, plans: Parcel, sources: packs.Sources, index: str, place: Workplace
) -> Summary:
    """Reduce one partition."""
    kernel, store = place.kernel, place.store
    with tempfile.NamedTemporaryFile(dir=store.folder) as scratch:
        maps = packs.gather(store, sources, scratch)
        with place.writing(target, plans) as writer:
            reduce.reduce(kernel, store, maps, index, _part_options(place), writer, ignore_progress)
    return Summary.of(store, target)


def write_result(
    target: str, row_files: list[str], counters: Counters, keeps_typed_rows: bool, place: Workplace
) -> Summary:
    """Write the result's files into the work directory, and store the list of them."""
    store = place.store
    partitions = [partial(store.frames, name) for name in row_files]
    work = merge.JobResult(counters.copy(), [], [], (), partitions)
    work.parts = parts.stored(store, row_files) if _part_options(place) else None
    options = replace(place.output_options, keeps_typed_rows=keeps_typed_rows)

    def stage(draft: TemporaryFile) -> merge.StagedFile:
        draft.seal()
        name = new_draft_name()
        store.add_file(name, draft.temporary)
        content = file_digest(str(draft.temporary))
        return merge.StagedFile(bytes(draft.path), store.location_of(name), content)

    with store.writing(target) as writer, _Drafts(place) as drafts:
        with place.recording("merge") as reads:
            record = merge.write_result(place.kernel, work, options, drafts, ignore_progress)
        files = list(remote.in_parallel(stage, drafts.drafts, remote.UPLOADS_AT_ONCE))
        writer.add(msgspec.msgpack.encode(merge.StagedResult(record, files)))
        writer.counters.update(work.counters - counters)
        writer.entry.reads = reads
    return Summary.of(store, target)


class _Drafts(OutputCommitter):
    """Drafts the result on a worker's own disk. The client commits it."""

    def __init__(self, place: Workplace) -> None:
        super().__init__(Output.of(place.spec.sink))
        self._folder = place.store.folder

    def _temporary(self, path: Path) -> TemporaryFile:
        return TemporaryFile(path, self._folder)


def _part_options(place: Workplace) -> parts.PartOptions | None:
    spec = place.spec
    return parts.options_for(place.kernel, spec.sink, spec.export, place.output_options.columns)


def _take_stamp_of_copy(file: PlannedFile) -> None:
    """The stamp of a file in a shared folder may differ from one machine to the next."""
    stamp = current_stamp(file.copy)
    if stamp is None:
        raise changed(file.copy)
    file.stamp = stamp
