"""The hashes of a job's code, kept in `_work/` with all that they were made from.

While that is unchanged, a job is judged without importing its modules a second time.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.modules import product
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.job_process import LiveJob
from luigi_mapreduce.dag.prepare import Prepared
from luigi_mapreduce.hashing import digest

FILE = "code.json"


class CachedCode(msgspec.Struct):
    """What preparing a job gave, and what from."""

    key: str
    reads: Reads
    hashes: dict[str, str]


def prepared(job: Any, here: Invocation, live: LiveJob | None = None) -> Prepared:
    """Return the job after `init_local`, which runs once in each invocation."""
    return _prepared_with_key(job, here, live)[0]


def code_hashes(job: Any, here: Invocation, work: Path) -> dict[str, str]:
    """Return a hash of each thing that the job's code reaches, from the cache if that is fresh."""
    if job.task_id in here.notes.prepared:
        return prepared(job, here).merge
    live = LiveJob(job)
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        cached = msgspec.json.decode((work / FILE).read_bytes(), type=CachedCode)
        if cached.key == _key(live) and reads.is_unchanged(cached.reads):
            return cached.hashes
    return prepared(job, here, live).merge


def save(job: Any, here: Invocation, work: Path) -> None:
    """Keep the hashes of a job that this invocation has prepared. It is only a cache."""
    if job.task_id not in here.notes.prepared:
        return
    state, key = _prepared_with_key(job, here)
    if not reads.has_untracked(state.load_reads):
        with suppress(OSError):
            (work / FILE).write_bytes(
                msgspec.json.encode(CachedCode(key, state.load_reads, state.merge))
            )


def _prepared_with_key(
    job: Any, here: Invocation, live: LiveJob | None = None
) -> tuple[Prepared, str]:
    if job.task_id not in here.notes.prepared:
        live = live or LiveJob(job)
        key = _key(live)  # This comes first, while the server may still be starting.
        here.notes.prepared[job.task_id] = live.prepare(here), key
    found: tuple[Prepared, str] = here.notes.prepared[job.task_id]
    return found


def _key(live: LiveJob) -> str:
    """A module's top level can read these with no system call."""
    return digest(product(), live.digest, ascii((os.getcwd(), sys.argv, os.uname().nodename)))
