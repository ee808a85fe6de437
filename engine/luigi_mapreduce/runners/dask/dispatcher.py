"""Getting work files made on the workers: shipping the job, and checking what its tasks read.

A worker's reads may need rewriting before this machine can check them, as when it has its own
build of a library. The rewritten ones are kept in a work file of their own, for later runs.
"""

import os
import secrets
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from importlib import metadata
from itertools import count, islice
from typing import TypeVar

from luigi_mapreduce import redaction
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.work import Entry
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import RunContext
from luigi_mapreduce.runners.bundle import JobBundle
from luigi_mapreduce.runners.dask import tasks, wire
from luigi_mapreduce.runners.dask.cluster import Cluster
from luigi_mapreduce.runners.dask.wire import Failure, Order, Parcel, Shipment, Summary, Ticket
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.commit import new_draft_name

Key = TypeVar("Key")

FILES_IN_ONE_LOOK = 64


class Dispatcher:
    """Runs orders, and lets the context's store answer for their work files from summaries."""

    def __init__(self, spec: JobSpec, context: RunContext) -> None:
        self.summaries: dict[str, Summary] = {}
        """The work files that this run has made, or has found that it can reuse."""
        self.kept: set[str] = set()
        """The dispatcher's own work files that a later run may need."""
        self.parcels: list[str] = []
        self._spec, self._context, self._store = spec, context, context.store
        self.present = set(self._store.names())
        """The work files that were there at the start."""
        self._bundler = context.bundler()
        self._checkable: dict[str, Reads | None] = {}
        self._versions: dict[str, str | None] = {}
        self._ticket = self._ship()

    def use(self, cluster: Cluster) -> None:
        """Take a cluster, once each of its workers has shown that it can run the job."""
        self._cluster = cluster
        cluster.versions = self._versions
        workers = cluster.workers()
        if not workers:
            self._context.announce("Waiting for a Dask worker.", "")
        probes = {worker: new_draft_name() for worker in workers or [""]}
        self.parcels += probes.values()
        orders = {
            worker: Order("The check of a worker", partial(tasks.probe, name), needs_job=False)
            for worker, name in probes.items()
        }
        with closing(cluster.run("check", self._ticket, orders, bool(workers))) as answers:
            for _, answer in answers:
                _raise_if_failed(answer)

    def send(self, value: object) -> Parcel:
        """Leave a value for the workers, until the run ends."""
        parcel = Parcel.send(self._store, value)
        self.parcels.append(parcel.name)
        return parcel

    def missing(self, names: Iterable[str]) -> set[str]:
        """Return those of some work files that must be made. The workers look at the others."""
        wanted = set(names) - self.summaries.keys()
        candidates = iter(sorted(wanted & self.present) if self._store.reuse else ())
        orders = {}
        for number in count():
            if not (some := list(islice(candidates, FILES_IN_ONE_LOOK))):
                break
            work = partial(tasks.summarise, some)
            orders[number] = Order("The check of earlier work", work, needs_job=False)
        with closing(self._cluster.run("look", self._ticket, orders)) as answers:
            for _, answer in answers:
                _raise_if_failed(answer)
                for summary in answer:
                    if (found := self._reads_of_earlier(summary.entry)) is not None:
                        self._accept(summary, found)
        return wanted - self.summaries.keys()

    def run(
        self,
        stage: str,
        orders: Mapping[Key, Order],
        on_done: Callable[[Key], object] = lambda _: None,
    ) -> dict[Key, Summary]:
        """Run some orders. If a worker lacked something that the job read, ship that and go on."""
        done: dict[Key, Summary] = {}
        while left := {key: order for key, order in orders.items() if key not in done}:
            with closing(self._cluster.run(stage, self._ticket, left)) as answers:
                for key, answer in answers:
                    if not self._take(answer):
                        break
                    done[key] = answer
                    on_done(key)
                else:
                    break
            self._ticket = self._ship()
        return done

    def _take(self, answer: Summary | Failure) -> bool:
        """Accept a task's work, or return False if it must be done again with more shipped."""
        if isinstance(answer, Failure):
            if answer.reads and not answer.input_changed and self._bundler.review(answer.reads):
                return False
            _raise_if_failed(answer)
        assert isinstance(answer, Summary)
        entry = answer.entry
        name = _name_of_review(entry)
        if name not in self._checkable:
            found = dict(entry.reads)
            if found and self._bundler.review(found):
                return False
            if not _are_alike(found, entry.reads):
                with self._store.writing(name) as writer:
                    writer.entry.reads = found
                self.kept.add(name)
            self._checkable[name] = found
        self._accept(answer, self._checkable[name] or {})
        return True

    def _reads_of_earlier(self, entry: Entry) -> Reads | None:
        """Return the reads of an earlier run's task, unless one of them has changed."""
        name = _name_of_review(entry)
        if name not in self._checkable:
            found = entry.reads
            if name in self.present and self._store.is_whole(name):
                found = self._store.entry(name).reads
                self.kept.add(name)
            self._checkable[name] = found if self._store.is_unchanged(found) else None
        return self._checkable[name]

    def _accept(self, summary: Summary, found: Reads) -> None:
        summary.entry.reads = found
        summary.entry.run_id = summary.entry.run_id.partition(".")[0]
        self.summaries[summary.name] = summary
        self._store.assume(summary.name, summary.entry)

    def _ship(self) -> Ticket:
        bundle, store = self._bundler.pack(), self._store
        self._versions |= wire.installed_versions(_distributions(bundle))
        shipment = Shipment(
            self._spec,
            self._context.fingerprints,
            bundle.job,
            bundle.side_files,
            self._upload_files(bundle),
            {place: stat.S_IMODE(path.stat().st_mode) for place, path in bundle.files.items()},
            redaction.remembered(),
        )
        return Ticket(f"{store.run_id}.{secrets.token_hex(4)}", store.location, self.send(shipment))

    def _upload_files(self, bundle: JobBundle) -> str:
        contents = [(place, file_digest(str(path))) for place, path in bundle.files.items()]
        name = "bundle-" + digest(ascii(contents))
        self.parcels.append(name)
        with self._store.writing(name) as writer:
            writer.codec = "lz4"
            for number, path in enumerate(bundle.files.values()):
                with path.open("rb") as file:
                    for data in iter(partial(file.read, remote.RANGE), b""):
                        writer.add(data, number)
        return name


def _distributions(bundle: JobBundle) -> list[str]:
    """Return what a worker must have in the same version as this machine."""
    names = [wire.PYTHON, wire.PRODUCT, "polars"]
    if others := sorted(bundle.used_libraries):
        providers = metadata.packages_distributions()
        names += [name for package in others for name in providers.get(package, ())]
    return names


def _name_of_review(entry: Entry) -> str:
    return "reads-" + digest(entry.run_id, entry.reads)


def _are_alike(one: Reads, other: Reads) -> bool:
    return one.keys() == other.keys() and not any(reads.differs(one[k], other[k]) for k in one)


def _raise_if_failed(answer: object) -> None:
    if isinstance(answer, Failure):
        # A worker does not know from which folder the user sees the input's paths.
        message = answer.message.replace(f" {os.getcwd()}/", " ")
        raise (InputChanged if answer.input_changed else RunError)(message)
