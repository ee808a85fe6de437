"""What the client and the workers tell each other.

All of it crosses Dask as pickled bytes, so the scheduler needs neither this package nor the job.
"""

import hashlib
import pickle
import secrets
import sys
from array import array
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from luigi_mapreduce.cache.modules import sources_digest
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.work import Entry, Segment, Store
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Fingerprints
from luigi_mapreduce.stages.shuffle import SAMPLED_BUCKETS
from luigi_mapreduce.storage.commit import committed, new_draft_name
from luigi_mapreduce.storage.stamps import Stamp
from luigi_mapreduce.version import __version__

PYTHON, PRODUCT = "Python", "luigi-mapreduce"
ALL_PAIRS = -99
"""The bucket of the one segment that stands, in a summary, for all of a file's pairs or rows."""


class Parcel(NamedTuple):
    """A value that waits in the work directory for the workers, since it may be large.

    It may hold secrets, so it is encrypted with a key of its own, which travels through Dask.
    """

    name: str
    key: bytes

    @classmethod
    def send(cls, store: Store, value: object) -> Self:
        """Store a value, and return what opens it."""
        parcel = cls(new_draft_name(), secrets.token_bytes(32))
        with store.writing(parcel.name) as writer:
            writer.add(parcel._apply_key(pickle.dumps(value)))
        return parcel

    def open(self, store: Store, cache: Path) -> Any:
        """Return the value. The tasks of one worker share a download in the folder `cache`."""
        path = cache / self.name
        if not path.exists():
            with committed(path) as draft:
                draft.file.writelines(store.read(self.name))
        return pickle.loads(self._apply_key(path.read_bytes()))

    def _apply_key(self, data: bytes) -> bytes:
        """Encrypt or decrypt, with SHAKE-256 as a stream cipher."""
        stream = hashlib.shake_256(self.key).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


class Shipment(NamedTuple):
    """The job as the workers get it."""

    spec: JobSpec
    fingerprints: Fingerprints
    job: bytes
    side_files: dict[str, str]
    files: str
    """The work file that has a bucket for each of the bundle's files."""
    modes: dict[str, int]
    """The place and the mode of each of those files, in order."""
    secrets: frozenset[str]


class Ticket(NamedTuple):
    """What goes with every task. There is a new one whenever more is shipped."""

    id: str
    work_dir: str
    shipment: Parcel


class Order(NamedTuple):
    """One task. `work` takes a Workplace, or just the Store if it needs none of the job's code."""

    name: str
    work: Callable[[Any], Any]
    needs_job: bool = True


class Failure(NamedTuple):
    """Why a task failed, and what it had read by then."""

    message: str
    reads: Reads
    input_changed: bool = False


class Summary(msgspec.Struct):
    """What the client learns of a work file. Its size does not grow with the file's buckets."""

    name: str
    entry: Entry
    version: str
    """A hash of the content, which is the same if the task runs twice."""
    first_buckets: list[int]
    segments: int
    stored_size: int
    stamp: Stamp | None = None
    """A pack's version, so that a reducer need not ask for it."""
    offsets: bytes = b""
    """In a pack, where each bucket starts, and then where the last one ends."""

    @classmethod
    def of(cls, store: Store, name: str) -> Self:
        """Summarise a work file."""
        entry = store.entry(name)
        pairs = [each for each in entry.segments if each.bucket >= 0]
        others = [each for each in entry.segments if each.bucket < 0]
        stand_in = Segment(ALL_PAIRS, 0, sum(each.size for each in pairs), "", 0, "none")
        summary = cls(
            name,
            replace(entry, segments=[*others, stand_in]),
            version_of(entry),
            list(dict.fromkeys(each.bucket for each in pairs))[:SAMPLED_BUCKETS],
            len(entry.segments),
            sum(each.stored_size for each in entry.segments),
        )
        if name.startswith("pack-"):
            starts = {each.bucket: each.offset for each in reversed(pairs)}
            summary.offsets = array("q", [*sorted(starts.values()), summary.stored_size]).tobytes()
            summary.stamp = store.stamp(name)
        return summary


def version_of(entry: Entry) -> str:
    """Return a hash of a work file's content."""
    return digest([(each.bucket, each.digest) for each in entry.segments])


def installed_versions(names: Iterable[str]) -> dict[str, str | None]:
    """Return the version here of Python, of this package, or of other distributions.

    >>> installed_versions(["no-such-package"])
    {'no-such-package': None}
    """
    own = {
        PYTHON: "{}.{}".format(*sys.version_info),
        PRODUCT: f"{__version__} (build {sources_digest()[:8]})",
    }
    return {name: own.get(name) or _version_of_distribution(name) for name in names}


def mismatch(worker: str, name: str, theirs: str | None, ours: str | None) -> str:
    """Return what to say of a worker whose version of something is not the client's."""
    has = f"{name} {theirs}" if theirs else f"no {name}"
    return (
        f"The Dask worker {worker} has {has}, and this machine has {name} {ours}. "
        "Install the same on every worker, and restart them."
    )


def _version_of_distribution(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
