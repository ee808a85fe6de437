"""Getting a job ready to submit: what each task is told, and what must be on the cluster for it."""

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import msgspec

from luigi_mapreduce.budget import GB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.formats.write.export import file_type
from luigi_mapreduce.formats.write.result_types import declared_types
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import RunContext
from luigi_mapreduce.runners.bundle import JobBundle
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.paths import literal, name_of
from luigi_mapreduce.runners.hadoop.client.result import mark_of
from luigi_mapreduce.runners.hadoop.client.staging import Staging, Writer, staging_folder
from luigi_mapreduce.runners.hadoop.cluster import Cluster
from luigi_mapreduce.runners.hadoop.submit import archives, request
from luigi_mapreduce.runners.hadoop.submit.groups import Kept, mark_kept
from luigi_mapreduce.runners.hadoop.submit.inputs import CLUSTER_SPLIT, JobInput
from luigi_mapreduce.runners.hadoop.wire import Destination, File, Group, Spec
from luigi_mapreduce.storage.layout import SUCCESS

INPUT_A_REDUCER = GB
TICKET = f"ticket-{digest()}"


class PreparedJob(NamedTuple):
    """All that is handed to Hadoop. The job writes to `folder`."""

    tag: str
    folder: str
    spec: Spec
    words: list[str]
    settings: bytes
    files: dict[str, bytes]


@dataclass
class Planner:
    """Plans one job over its `inputs`, which are in the order that the reducer needs."""

    job: JobSpec
    context: RunContext
    inputs: list[JobInput]
    cluster: Cluster
    needs_one_reducer: bool = False

    def prepare(self, pack: Callable[[Iterable[str]], JobBundle], kept: Kept) -> PreparedJob:
        """Check the output's place, and upload what the nodes lack."""
        hadoop, result = self.cluster.hadoop, self.cluster.result
        hadoop.streaming_jar()  # Say that it is missing before anything is uploaded.
        token, home = secrets.token_hex(16), staging_folder(hadoop, self.cluster.staging)
        tag = f"attempt-{token}"
        with ThreadPoolExecutor() as pool:
            listings = pool.submit(
                hadoop.ls, literal(home), *([literal(result.path)] if result else [])
            )
            bundle = pack(archives.OWN_PLACES)
            code, libraries = archives.code(bundle.files), archives.libraries(bundle.libraries)
        if result:
            result.check(listings.result()[1])
        staging = Staging(hadoop, home, listings.result()[0])
        kept = self._still_of_use(kept, staging)
        reducers = self._reducers(len(kept.files))
        groups = self._groups(kept if reducers == len(kept.files) else Kept())
        paths = staging.provide(self._uploads([code, libraries], groups))
        staging.sweep()
        for group in groups:
            if group.kind == "staged" and not group.is_kept:
                group.files = [File(paths[group.files[0].path], group.size)]
        spec = Spec(
            groups,
            {each.name: each.read_options for each in self.inputs},
            self.job.split_size or CLUSTER_SPLIT,
            self.context.kernel.budget.memory,
            self.job.max_bad_records,
            reducers,
            self._destination(tag),
            bundle.side_files,
            [] if hadoop.uses_yarn else [*hadoop.command, "fs", *hadoop.defines()],
            kept.files,
            f"{home}/kept-{token}" if self._keeps_map_output else "",
        )
        folder = result.job_folder(tag) if result else f"{home}/{tag}"
        shipped = {wire.CODE: paths[code.name], wire.LIBRARIES: paths[libraries.name]}
        words = request.arguments(
            hadoop, spec, self.job.name, self.cluster.node_python, shipped, folder
        )
        first_input, settings = request.inputs(spec, paths[TICKET])
        files = {wire.SPEC_FILE: msgspec.msgpack.encode(spec), wire.JOB_FILE: bundle.job}
        return PreparedJob(tag, folder, spec, [*words, *first_input], settings, files)

    @property
    def _keeps_map_output(self) -> bool:
        """Return True if the next job is likely to save more by that than it costs this one."""
        is_in_place = any(each.files for each in self.inputs)
        return self.job.is_join or (self.context.kernel.has_combiner and is_in_place)

    def _still_of_use(self, kept: Kept, staging: Staging) -> Kept:
        store = self.context.store
        if not store.reuse:
            return Kept()
        for path in kept.files:
            name = name_of(path)
            if path != f"{staging.folder}/{name}" or not staging.holds(name):
                return Kept()
        tracked = (group for group in kept.groups if not reads.has_untracked(group.reads))
        unchanged = [group for group in tracked if store.is_unchanged(group.reads)]
        return Kept(kept.prefix, kept.files, unchanged)

    def _reducers(self, last_time: int) -> int:
        kernel, output_options = self.context.kernel, self.context.output_options
        # With no client to merge the rows, only a lone reducer can finish them or find their types.
        is_table = self._form != "tsv" or self.job.sink.partition_by
        finds_types = is_table and not (
            kernel.is_vectorised or declared_types(output_options.columns)
        )
        if self.cluster.output and (kernel.has_finish or finds_types or self.needs_one_reducer):
            return 1
        size = sum(each.size for each in self.inputs)
        suited = size // INPUT_A_REDUCER + 1
        # Kept map output suits one number of reducers, so that holds until the input doubles.
        default = last_time if suited / 2 <= last_time <= suited * 2 else suited
        return self.job.partitions or kernel.default_partitions or default

    def _groups(self, kept: Kept) -> list[Group]:
        groups = [group for each in self.inputs for group in each.groups(kept.groups)]
        mark_kept(groups, kept.groups)
        # A mapper knows its part only by the file's path, so that is cut for just one input.
        cut = set()
        for group in (each for each in groups if each.kind == "cut" and not each.is_kept):
            path = self.cluster.hadoop.qualify(group.files[0].path)
            if path in cut:
                group.kind = "whole"
            cut.add(path)
        if all(group.is_kept for group in groups):
            groups.append(Group("none", "whole", [], 0, self.inputs[0].name))
        return groups

    def _uploads(self, shipped: list[archives.Archive], groups: list[Group]) -> dict[str, Writer]:
        uploads: dict[str, Writer] = {each.name: each.write for each in shipped}
        inputs = {each.name: each for each in self.inputs}
        for group in groups:
            if group.kind == "staged" and not group.is_kept:
                uploads[group.files[0].path] = partial(inputs[group.input].write_split, group.name)
        return uploads | {TICKET: Path.touch}

    @property
    def _form(self) -> str:
        return self.context.output_options.export or file_type(self.cluster.output or "").form

    def _destination(self, tag: str) -> Destination | None:
        if not (result := self.cluster.result):
            return None
        return Destination(
            name_of(result.path),
            [mark_of(tag), SUCCESS] if result.renames_at_once else [mark_of(tag)],
            self._form,
            file_type(result.path).compression or request.compression(self.cluster.hadoop),
            cloudpickle.dumps(self.context.output_options.columns),
            list(self.job.sink.partition_by),
            self.context.output_options.keeps_typed_rows,
        )
