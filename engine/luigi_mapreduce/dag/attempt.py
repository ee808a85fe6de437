"""One attempt at a job: all that its tasks need to know."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag import luigid, staleness
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.isolation import Call
from luigi_mapreduce.dag.job_inputs import Listing, list_inputs
from luigi_mapreduce.dag.kind import hook, kind_of, marks_of
from luigi_mapreduce.dag.parcel import Prepared
from luigi_mapreduce.dag.prepare import prepare
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Bundler, Fingerprints, RunContext
from luigi_mapreduce.stages.merge import OutputOptions
from luigi_mapreduce.storage import remote, web
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.links import linked
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.stamps import Stamp
from luigi_mapreduce.views.terminal import say

T = TypeVar("T")
ATTEMPTS = 3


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

    @classmethod
    def of(cls, job: Any, spec: JobSpec, invocation: Invocation) -> "Attempt":
        """Return the attempt that would begin now."""
        started = time.time()
        state = prepared(job, invocation)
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
            invocation,
            started,
            task_id=job.task_id,
        )

    @classmethod
    def in_this_process(cls, job: Any, spec: JobSpec) -> tuple["Attempt", Callable[[], Any]]:
        """Return an attempt that starts no process, and what gives each of its tasks the job."""
        state = prepare(job, "")
        listing = list_inputs(spec)
        key = listing.cache_key(spec, {})
        unnamed = Fingerprints("", "", "")
        attempt = cls(spec, state, listing, key, unnamed, [], Invocation.new(), time.time())
        return attempt, partial(state.parcel.unpack, type(job))

    def call(
        self,
        work: Callable[[Any], T],
        name: str,
        threads: int = 0,
        patience: float = 0.5,
        reporter: Any = None,
    ) -> T:
        """Return `work(job)` from a child process, if need be after a transient error or two."""
        work = partial(_reporting, luigid.line_of(reporter), work)
        return Call(work, self.prepared.parcel, threads, patience).with_retries(name)

    @property
    def output(self) -> Output:
        """Return the job's output folder."""
        return Output.of(self.spec.sink)

    def context(self, job: Any) -> RunContext:
        """Return what a runner needs of the loaded job."""
        spec, work = self.spec, self.output.work
        marks_of(job).side_file_place = partial(_fetched, work)
        web.keep_downloads_in(work)
        attempt_id = digest(self.invocation.id, self.started)[:12]
        output_options = OutputOptions(
            hook(job, "columns", ()),
            hook(job, "chart", lambda _: None),
            hook(job, "notes", lambda _: []),
            spec.export,
            spec.keeps_typed_rows,
        )
        return RunContext(
            kernel=kind_of(job).kernel(
                spec.source.upstream_results, Budget(spec.memory, str(work))
            ),
            sees_full_paths=kind_of(job).sees_full_paths(),
            output_options=output_options,
            fingerprints=self.fingerprints,
            inputs=self.listing.inputs,
            cluster_inputs=self.listing.cluster_inputs,
            store=Store(work, attempt_id, not spec.force, reads.is_unchanged, spec.work_dir),
            recording=partial(self._recording, job),
            bundler=partial(self._bundler, job),
            announce=partial(_announce, job),
        )

    @contextmanager
    def _recording(self, job: Any, target: str) -> Iterator[reads.Reads]:
        with self.prepared.parcel.recording(job) as found, linked(self.spec.links):
            yield found
        self.listing.check_side_files()

    def _bundler(self, job: Any) -> Bundler:
        from luigi_mapreduce.dag.bundling import JobBundler  # Only a cluster needs it.

        return JobBundler(job, self.spec, self.prepared.parcel)


def prepared(job: Any, invocation: Invocation) -> Prepared:
    """Return the job after `init_local`, which runs once in each command."""
    known = invocation.notes.prepared
    if job.task_id not in known:
        call = Call(partial(prepare, command=invocation.id), job)
        known[job.task_id] = call.with_retries("init_local")
    state: Prepared = known[job.task_id]
    return state


def _reporting(line: bytes, work: Callable[[Any], T], job: Any) -> T:
    vars(job).update(luigid.reporters(line))
    return work(job)


def _fingerprints(spec: JobSpec, prepared: Prepared, listing: Listing) -> Fingerprints:
    """Hash the code, its state and its side files, as far as they bear on each stage."""
    side_files = listing.side_file_contents()
    of_map = [each for path, each in side_files.items() if path not in prepared.reducer_only]
    shape = (bool(spec.source.upstream_results), prepared.has_reducer, spec.links)
    return Fingerprints(
        map=digest(prepared.map, shape, of_map),
        reduce=digest(prepared.reduce, shape, list(side_files.values())),
        merge=digest(prepared.merge, dict(spec.options)),
    )


def _fetched(folder: Path, path: str) -> str:
    return remote.fetch(path, folder) if remote.is_url(path) else path


def _announce(job: Any, description: str, url: str) -> None:
    if url:
        say(f"{description}: {url}", error=True)
        job.set_tracking_url(url)
    else:
        say(description, error=True)
