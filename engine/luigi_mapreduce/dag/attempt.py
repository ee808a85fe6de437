"""One attempt at a job: all that its tasks need to know."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from luigi_mapreduce import redaction
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import memo as memos
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag import (
    code_cache,
    invocation,
    job_process,
    loading,
    staleness,
    surroundings,
)
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.job_inputs import Listing, list_inputs
from luigi_mapreduce.dag.job_process import Call, LiveJob
from luigi_mapreduce.dag.kind import hook, kind_of, marks_of
from luigi_mapreduce.dag.prepare import Prepared
from luigi_mapreduce.dag.result_check import check_of
from luigi_mapreduce.dag.surroundings import Origin, Surroundings
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.processes.child import Layer
from luigi_mapreduce.runners.base import Bundler, Fingerprints, RunContext
from luigi_mapreduce.stages.merge import OutputOptions
from luigi_mapreduce.storage import downloads, remote, web
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.layout import DATES
from luigi_mapreduce.storage.links import linked
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.stamps import Stamp
from luigi_mapreduce.views.terminal import say

T = TypeVar("T")


@dataclass
class Attempt:
    """A job as it was when the attempt began, with the reasons for running it."""

    spec: JobSpec
    prepared: Prepared
    listing: Listing
    cache_key: CacheKey
    fingerprints: Fingerprints
    reasons: list[str]
    invocation: Invocation
    started: float
    replaces: Stamp | None = None
    """The manifest's stamp at the start. If it changes, another attempt has overtaken this one."""
    task_id: str = ""
    surroundings: Mapping[str, str] = field(default_factory=dict)
    """Hashes of the invocation's variables and settings, for an assistant to check its own."""
    origin: Origin | None = None
    secrets: frozenset[str] = frozenset()
    """The values that no message of a child's may show."""
    is_recorded: bool = True
    is_one_of_many: bool = False
    """Whether the job is part of a pipeline or a backfill, and so ends with just one line."""

    @classmethod
    def of(cls, job: Any, spec: JobSpec, here: Invocation) -> "Attempt":
        """Return the attempt that would begin now."""
        started = time.time()
        state = code_cache.prepared(job, here)
        listing = list_inputs(spec)
        key = listing.cache_key(spec, state.merge)
        fingerprints = _fingerprints(spec, state, listing)
        reasons = staleness.reasons_to_run(spec, key)
        return cls(
            spec,
            state,
            listing,
            key,
            fingerprints,
            reasons,
            here,
            started,
            task_id=job.task_id,
            secrets=redaction.remembered(),
            origin=Origin.of_this_process(),
        )

    @classmethod
    def in_this_process(cls, job: Any, spec: JobSpec) -> tuple["Attempt", Callable[[], Any]]:
        """Return an attempt that starts no process, and what gives each of its tasks the job."""
        state = LiveJob(job).prepare_in_this_process()
        listing = list_inputs(spec)
        key = listing.cache_key(spec, {})
        unnamed = Fingerprints("", "", "", {name: name for name in spec.inputs})
        attempt = cls(spec, state, listing, key, unnamed, [], Invocation.new(), time.time())
        attempt.is_recorded = False
        return attempt, partial(state.serialized.unpack, type(job))

    def call(
        self,
        work: Callable[[Any], T],
        name: str,
        threads: int = 0,
        patience: float = 0.5,
        reporter: Any = None,
    ) -> T:
        """Return `work(job)` from a child process, if need be after a transient error or two."""
        here = Surroundings.of_this_process(self.invocation)
        if self.origin and invocation.is_assisting():
            here = here.standing_in_for(self.origin)
        prepared, drivers = self.prepared, remote.drivers(self.spec.paths())
        call = Call(name, here, prepared.imports, prepared.script, patience, reporter, drivers)
        layer_name = digest(self.invocation.id, self.task_id, self.started)
        job = Layer(layer_name, partial(_load, self), job_process.JOB_IDLE_SECONDS)
        return call.with_retries(partial(_with_loaded_job, work, threads), job)

    @property
    def output(self) -> Output:
        """Return the job's output folder."""
        return Output.of(self.spec.sink)

    def context(self, job: Any) -> RunContext:
        """Return what a runner needs of the loaded job."""
        spec, work = self.spec, self.output.work
        redaction.remember(self.secrets)
        marks_of(job).side_file_place = partial(_fetched, work)
        web.keep_downloads_in(work)
        budget = Budget(spec.memory, str(work))
        return RunContext(
            kernel=kind_of(job).kernel_for(spec.inputs, spec.feeds_join, budget),
            sees_full_paths=kind_of(job).sees_full_paths(self.prepared.uses_current_file),
            output_options=output_options(job, spec),
            fingerprints=self.fingerprints,
            inputs=self.listing.by_input,
            cluster_inputs=self.listing.cluster_inputs,
            store=Store(work, self._id, not spec.force, reads.is_unchanged, spec.work_dir),
            recording=partial(self._recording, job, {}),
            bundler=partial(self._bundler, job),
            announce=partial(_announce, job),
            own_cluster=hook(job, "dask_cluster", lambda: None),
        )

    @contextmanager
    def _recording(self, job: Any, earlier: reads.Reads, target: str) -> Iterator[reads.Reads]:
        """Record one task. The job may have kept what it read for the `earlier` ones here."""
        memo_options = self._memo_options(job)
        with linked(self.spec.links):
            if self.is_recorded:
                recording = self.prepared.recording(job, target, self._engine_paths())
            else:
                recording = self.prepared.with_variables()
            with recording as found, memos.serving(memo_options) as memo:
                yield found
        if memo.is_used:
            whole = memos.without_vouched(memo.borrowed | found)
            found.clear()
            found |= whole
        found |= earlier
        earlier |= found
        self.listing.check_side_files()

    def _memo_options(self, job: Any) -> memos.MemoOptions:
        functions = self.prepared.memoized
        side_files = list(self.listing.side_file_contents().values()) if functions else []
        return memos.MemoOptions(
            folder=self.output.work,
            run_id=self._id,
            reuse=not self.spec.force,
            fingerprints={
                name: digest(code, side_files, self.spec.links) for name, code in functions.items()
            },
            knows_files=self.prepared.uses_current_file,
            reads_so_far=partial(self.prepared.reads_so_far, job),
        )

    @property
    def _id(self) -> str:
        return digest(self.invocation.id, self.started)[:12]

    def _engine_paths(self) -> tuple[str, ...]:
        """Return where the engine reads and writes within a task, which is no read of the job's."""
        output = self.output
        own = [
            output.work,
            output.typed_rows,
            output.table,
            output.root / DATES,
            *output.possible_files(),
        ]
        others = [self.spec.work_dir, *(name for _, name in self.spec.links)]
        return (*map(str, own), *(os.path.abspath(path) for path in others if path))

    def _bundler(self, job: Any) -> Bundler:
        from luigi_mapreduce.dag.bundling import JobBundler  # Only a cluster needs it.

        return JobBundler(job, self.spec, self.prepared)


def output_options(job: Any, spec: JobSpec) -> OutputOptions:
    """Return how a loaded job wants its result written and shown."""
    return OutputOptions(
        hook(job, "columns", ()),
        hook(job, "chart", lambda _: None),
        hook(job, "notes", lambda _: []),
        spec.export,
        spec.keeps_typed_rows,
        check_of(job),
    )


def _load(attempt: Attempt) -> None:
    job_process.load_job(attempt.prepared, attempt.invocation.id)
    loading.loaded.attempt = attempt


def _with_loaded_job(work: Callable[[Any], T], threads: int) -> T:
    loaded = loading.loaded
    surroundings.set_threads(threads)
    surroundings.relay_reports(loaded.job)
    # A package that is loaded runs as it was then, whatever has become of its files.
    with reads.remembering_packages(loaded.sources, loaded.reads):
        return work(loaded.job)


def _fingerprints(spec: JobSpec, prepared: Prepared, listing: Listing) -> Fingerprints:
    """Hash the code, its state and its side files, as far as they bear on each stage."""
    side_files = listing.side_file_contents()
    of_map = [each for path, each in side_files.items() if path not in prepared.reducer_only]
    typed_rows = {
        name: (bool(source.upstream_results), source.upstream_columns)
        for name, source in spec.inputs.items()
    }
    shape = (typed_rows, prepared.has_reducer, spec.links)
    return Fingerprints(
        map=digest(prepared.map, shape, of_map),
        reduce=digest(prepared.reduce, shape, list(side_files.values())),
        merge=digest(prepared.merge, dict(spec.options)),
        named_maps={
            name: digest(name, hashes, typed_rows[name], spec.links, of_map)
            for name, hashes in prepared.named_maps.items()
        },
    )


def _fetched(folder: Path, path: str) -> str:
    return downloads.fetch(path, folder) if remote.is_url(path) else path


def _announce(job: Any, description: str, url: str) -> None:
    if url:
        say(f"{description}: {url}", error=True)
        job.set_tracking_url(url)
    else:
        say(description, error=True)
