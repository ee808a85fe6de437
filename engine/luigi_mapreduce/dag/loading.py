"""The child's side of running a job's code: import its modules, set it up, and record its reads.

The first two are layers of the server, each done once and inherited by the forks that follow.
"""

import datetime
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

import msgspec

from luigi_mapreduce.cache import contents, modules, reads, recorder, top_level
from luigi_mapreduce.cache.modules import UserCode
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.cache.recorder import Recording
from luigi_mapreduce.cache.work import Entry
from luigi_mapreduce.dag import random_seeds, settings, signals
from luigi_mapreduce.dag.program import Imports
from luigi_mapreduce.dag.serialized_job import OtherCode
from luigi_mapreduce.dag.surroundings import Surroundings
from luigi_mapreduce.errors import InputChanged, RunError, TransientError, explain, is_transient
from luigi_mapreduce.stages.splits import InputSplits
from luigi_mapreduce.storage import remote

T = TypeVar("T")

# What nearly every run needs is loaded once in the server, and not in each task.
PRELOADED = (
    "luigi_mapreduce.kernels.frame.kernel",
    "luigi_mapreduce.kernels.record.kernel",
    "luigi_mapreduce.kernels.record.writer",
    "luigi_mapreduce.runners.local",
    "luigi_mapreduce.views.report",
    "rich.cells",
)


class StaleImports(Exception):
    """The modules were imported for an earlier invocation, and an import may now differ."""


@dataclass
class Loaded:
    """What this process has loaded of a job, or has inherited."""

    token: str = ""
    """Tells this import of the job's modules from any other."""
    invocation_id: str = ""
    day: datetime.date | None = None
    reads: Reads = field(default_factory=dict)
    sources: Reads = field(default_factory=dict)
    job: Any = None
    attempt: Any = None


loaded = Loaded()


def prepare_server(folder: str) -> None:
    """Make a new interpreter ready to be forked for any job."""
    for name in PRELOADED:
        import_module(name)
    modules.product()
    for stored in (Entry, InputSplits):
        msgspec.msgpack.Decoder(stored)  # It works out their types once, and not in each task.
    contents.shared_folder = folder
    recorder.leave_out_loaded_packages()
    recorder.install()
    settings.record_lookups()


def guarded(surroundings: Surroundings | None, work: Callable[[], T]) -> T:
    """Return `work()`, in a child. Any failure of the job's becomes an error in plain words."""
    signals.stop_on_signals()
    try:
        if surroundings:
            surroundings.enter()
        return work()
    except (KeyboardInterrupt, StaleImports, OtherCode):
        raise
    except BaseException as error:  # A Polars panic, or sys.exit() in a job, is no Exception.
        if isinstance(error, InputChanged):
            raise InputChanged(explain(error)) from None
        raise (TransientError if is_transient(error) else RunError)(explain(error)) from None


def import_modules(imports: Imports, invocation_id: str, names: Sequence[str] = ()) -> None:
    """Import some of a job's modules, or all, and record what that reads."""
    if loaded.token:
        check_imports(invocation_id)
    loaded.token = secrets.token_hex(8)
    loaded.invocation_id = invocation_id
    loaded.day = datetime.date.today()
    # What they print was printed when the invocation imported them.
    with recording_load(imports), _silenced():
        for name in names or imports.modules:
            # One that has been edited or has gone travels by value, or is named as a task fails.
            with suppress(Exception):
                import_module(name)
    for module in modules.user_modules(UserCode((), imports.homes)):
        top_level.statements_of(module)  # They are kept as they were imported.


def import_drivers(imports: Imports, invocation_id: str, names: Sequence[str]) -> None:
    """Import what the engine needs for a job's URLs. What that reads has no say in a result."""
    import_modules(imports, invocation_id, names)
    loaded.sources, loaded.reads = loaded.sources | loaded.reads, {}
    if "s3fs" in sys.modules:
        remote.s3_models()


def check_imports(invocation_id: str) -> None:
    """Raise StaleImports unless an import would give what this process has."""
    if invocation_id == loaded.invocation_id or not loaded.token:
        return
    everything = loaded.reads | loaded.sources
    is_tracked = loaded.day == datetime.date.today() and not reads.has_untracked(everything)
    if not (is_tracked and reads.is_unchanged(everything)):
        raise StaleImports


@contextmanager
def recording_load(imports: Imports) -> Iterator[None]:
    """Record what is read as a job is loaded. That counts for every task which follows."""
    recording = Recording(UserCode((), imports.homes), is_loading=True)
    with random_seeds.noting_seeds(), recording.running():
        yield
    # A file that an import writes is written again by the next one.
    own = {key: each for key, each in recording.reads.items() if reads.kind_of(key) != "wrote"}
    loaded.reads = loaded.reads | own
    loaded.sources = loaded.sources | recording.sources


@contextmanager
def _silenced() -> Iterator[None]:
    """Send standard output and error nowhere, by their descriptors, which a logger may keep."""
    with reads.unrecorded():
        saved = [os.dup(1), os.dup(2)]
        nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os.dup2(saved[0], 1)
        os.dup2(saved[1], 2)
        for descriptor in (*saved, nowhere):
            os.close(descriptor)
