"""A job with its Luigi dependencies resolved to paths: whether its result is stale, why, and its stages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag.parcel import Parcel, Prepared
from luigi_mapreduce.errors import InputChanged, NoInput, RunError
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.stages.merge import OutputOptions
from luigi_mapreduce.stages.pipeline import Fingerprints, Pipeline, Settings
from luigi_mapreduce.storage import listing as paths
from luigi_mapreduce.storage import record, remote
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.links import linked
from luigi_mapreduce.storage.listing import InputFile, absolute, current_stamp, find_input, shown
from luigi_mapreduce.storage.output import RUN, SUCCESS, Manifest, Output
from luigi_mapreduce.storage.stamps import settle, stamp

if TYPE_CHECKING:
    from luigi_mapreduce.runners.hadoop.cluster import Cluster

SHOWN_REASONS = 10
# Options that leave the result as it is.
TUNING = (
    "split_size",
    "partitions",
    "memory",
    "backend",
    "queue",
    "hadoop_properties",
    "node_python",
)
CHECKED = "checked.by"
FORCED = "--force was given"


class Listing(NamedTuple):
    """The input's files, what to say of those that were passed over, and the versions of those on a cluster."""

    inputs: list[InputFile]
    notes: list[str]
    on_cluster: dict[str, str]


class Snapshot(NamedTuple):
    """What a job's result is known to depend on before it runs, at one moment."""

    request: CacheKey
    inputs: list[InputFile]
    side_files: dict[str, list[InputFile]]
    """The files of each side file or folder."""
    notes: list[str]


@dataclass(frozen=True)
class Assignment:
    """What a job is asked to read and to write, with none of its code."""

    name: str
    sources: list[str]
    """The input's paths and patterns."""
    upstream_results: dict[str, str]
    """Where the sources are the typed rows of other jobs, the result that each stands for."""
    side_files: list[str]
    links: list[tuple[str, str]]
    """Side files that are opened by another name."""
    output: Output
    remote: "Cluster | None"
    options: dict[str, str]
    settings: Settings
    memory: int
    export: str | None
    keeps_typed_rows: bool
    force: bool
    is_in_pipeline: bool = False

    @property
    def result(self) -> str:
        """Where the result is, for a message."""
        return (self.remote and self.remote.output) or shown(self.output.location)

    def listing(self) -> Listing:
        """The input as it is now. Raises NoInput if a source matches nothing."""
        on_cluster = self.remote.list_inputs() if self.remote and self.remote.inputs else []
        return Listing(
            *find_input(self._local_sources, self.output),
            {file.path: file.version for file in on_cluster},
        )

    def snapshot(self, listing: Listing, prepared: Prepared) -> Snapshot:
        """Add the side files and the code."""
        inputs, notes, on_cluster = listing
        side_files = {path: _files_under(path) for path in self.side_files}
        files = [*inputs, *(file for each in side_files.values() for file in each)]
        stamps = _stamps(files) | on_cluster
        code = {name: each for name, each in prepared.merge.items() if not self._is_option(name)}
        return Snapshot(
            CacheKey(code, self.options, stamps, self._named), inputs, side_files, notes
        )

    def reasons(self, snapshot: Snapshot) -> list[str]:
        """Why the job must run. There are none when its result is up to date."""
        if self.force:
            return [FORCED]
        if (manifest := self.output.manifest()) is None:
            return ["there is no earlier result to go by"]
        changes = [
            *islice(snapshot.request.changes_since(manifest.request), SHOWN_REASONS),
            *(
                f"{reads.label(key)} changed"
                for key in islice(reads.changed(manifest.reads), SHOWN_REASONS)
            ),
        ]
        if len(self.sources) > 1 and not changes and self._named != manifest.request.sources:
            changes.append("the inputs are given in another order")
        unseen = [
            reads.name_of(key) for key in manifest.reads if reads.kind_of(key) == reads.UNTRACKED
        ]
        reasons = [
            *(shown(_text(each)) for each in changes),
            *(
                f"the job {what}, so what it read cannot be checked (give it a `version` to pin it)"
                for what in unseen
            ),
            *self.damage(manifest),
        ]
        if (
            not reasons
            and self.remote
            and self.remote.output
            and self.remote.output_version() != manifest.remote
        ):
            reasons.append(f"{self.remote.output} was changed or removed")
        return reasons

    def damage(self, manifest: Manifest) -> list[str]:
        """What is missing from the published files."""
        found = [f"{name} was changed or removed" for name in self.output.damaged(manifest)]
        has_rows = (
            self.output.name(self.output.typed_rows) in manifest.stamps
            or manifest.typed_rows_on_cluster
        )
        return found + ["another job needs its rows"] * (self.keeps_typed_rows and not has_rows)

    def is_settled_in(self, command: str) -> bool:
        """A result stands in the command that made or checked it, or a growing input would starve its dependents."""
        manifest = self.output.manifest()
        is_ours = manifest is not None and (
            manifest.command == command or self._checked_by() == command
        )
        return manifest is not None and is_ours and not self.damage(manifest)

    def is_superseded(self, command: str, started: float) -> bool:
        """Whether a later command has published a result, which a job left over from this one must not replace."""
        manifest, found = self.output.manifest(), self.output.manifest_stamp()
        return bool(
            manifest and found and manifest.command != command and found.modified > started * 1e9
        )

    def mark_checked(self, command: str) -> None:
        """Tell the command's other processes that the result has been found up to date."""
        with suppress(OSError):
            (self.output.work / CHECKED).write_text(command)

    def _checked_by(self) -> str:
        with suppress(OSError):
            return (self.output.work / CHECKED).read_text()
        return ""

    def has_whole_result(self) -> bool:
        """Whether this very job has left a result, and what remains of its input is as it was then."""
        if manifest := self.output.manifest():
            remaining: list[InputFile] = []
            for source in self._local_sources:
                with suppress(NoInput):
                    remaining += find_input([source], self.output).files
            request = manifest.request
            is_same = (
                request.sources == self._named
                and _stamps(remaining).items() <= request.inputs.items()
            )
            return is_same and self._is_asked_as(request.options) and not self.damage(manifest)
        with suppress(
            OSError, msgspec.DecodeError
        ):  # `_work/` was deleted, or is another version's.
            last = record.load(self.output.folder / RUN)
            read = [os.path.abspath(name) for each in last.inputs for name in each.names]
            is_of_sources = all(any(map(Path(name).is_relative_to, self._named)) for name in read)
            is_whole = (self.output.folder / SUCCESS).exists() and self.output.result.exists()
            return (
                is_whole
                and is_of_sources
                and last.job == self.name
                and self._is_asked_as(last.options)
            )
        return False

    def fingerprints(self, prepared: Prepared, snapshot: Snapshot) -> Fingerprints:
        """Of the code, its state and its side files, as far as they bear on each stage."""
        settle(file.stamp for each in snapshot.side_files.values() for file in each)
        contents = {
            top: [
                (_text(os.path.relpath(path, os.path.dirname(top) or ".")), file_digest(path))
                if not remote.is_url(path)
                else (path, str(found))
                for path, found in files
            ]
            for top, files in snapshot.side_files.items()
        }
        of_map = [each for path, each in contents.items() if path not in prepared.reducer_only]
        shape = (bool(self.upstream_results), prepared.has_reducer, self.links)
        return Fingerprints(
            digest(prepared.map, shape, of_map),
            digest(prepared.reduce, shape, [*contents.values()]),
        )

    def pipeline(
        self, job: Any, parcel: Parcel, snapshot: Snapshot, prints: Fingerprints, run_id: str
    ) -> Pipeline:
        """The stages of an unpacked job, on this machine."""
        job._upstream_results = self.upstream_results
        job._side_file_places = partial(_fetched, self.output.work)
        kernel = job.kernel(bool(self.upstream_results), Budget(self.memory, str(self.output.work)))
        store = Store(self.output.work, run_id, not self.force, reads.is_unchanged)
        return Pipeline(
            kernel,
            snapshot.inputs,
            self.settings,
            prints,
            store,
            partial(self.recording, job, parcel, snapshot),
        )

    def output_options(self, job: Any, keeps_rows: bool = False) -> OutputOptions:
        """How an unpacked job's result is written and shown."""
        return OutputOptions(
            job.columns, job.chart, job.notes, self.export, keeps_rows or self.keeps_typed_rows
        )

    @contextmanager
    def recording(self, job: Any, parcel: Parcel, snapshot: Snapshot) -> Iterator[reads.Reads]:
        """Around the job's code. Its work is named by what the side files held at first, so they must not change."""
        with parcel.recording(job) as found, linked(self.links):
            yield found
        for path, was in (file for each in snapshot.side_files.values() for file in each):
            if current_stamp(path) != was:
                raise InputChanged(f"{shown(path)} changed while it was being read.")

    @property
    def _local_sources(self) -> list[str]:
        return [
            path
            for path in self.sources
            if not (self.remote and path.rstrip("/") in self.remote.inputs)
        ]

    @property
    def _named(self) -> list[str]:
        return [_text(remote.masked(absolute(path))) for path in self.sources]

    def _is_option(self, label: str) -> bool:
        """A change to an option is told as that."""
        owner, _, name = label.rpartition(".")
        return owner == self.name.rpartition(".")[2] and name in self.options

    def _is_asked_as(self, options: dict[str, str]) -> bool:
        """Another release may know other options."""
        return all(
            options.get(name, value) == value
            for name, value in self.options.items()
            if name not in TUNING
        )


def _stamps(files: list[InputFile]) -> dict[str, str]:
    return {_text(remote.masked(absolute(path))): str(tuple(found)) for path, found in files}


def _fetched(folder: Path, path: str) -> str:
    return remote.fetch(path, folder) if remote.is_url(path) else path


def _text(path: str) -> str:
    """Valid as UTF-8, and not shortened: a run from another folder must find the same name."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _files_under(top: str) -> list[InputFile]:
    if remote.is_url(top):
        files = paths.side_files(top)
    else:
        inside = (
            str(each)
            for each in Path(top).rglob("*")
            if each.is_file() and "__pycache__" not in each.parts
        )
        files = [
            InputFile(path, found)
            for path in (sorted(inside) if os.path.isdir(top) else [top])
            if (found := stamp(path))
        ]
    if not files and not os.path.isdir(top):
        raise RunError(f"The side file {shown(top)} does not exist.")
    return files
