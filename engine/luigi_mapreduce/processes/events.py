"""What a watched process does to files, and how it tells its tracer what to log.

A process speaks to the tracer by asking for a path under /dev/null, which can never exist.
"""

import io
import marshal
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from luigi_mapreduce.processes.syscalls import OWN_FILE

MARKER = "/dev/null/luigi-mapreduce/"

is_traced = False
"""Whether a tracer follows this process. A fork inherits that."""

_thread = threading.local()
_open_logs: list[tuple[IO[bytes], list["Event"]]] = []


class Status(NamedTuple):
    """A path's mode, and then its stamp."""

    mode: int
    size: int
    modified: int
    changed: int
    inode: int


class Event(NamedTuple):
    """One thing that a call was about to do. `syscalls.CALLS` has the actions."""

    action: str
    path: str = ""
    folder: str = ""
    """What a relative path starts from."""
    flags: int = 0
    status: Status | None = None
    """The path's status just before the call, or None if nothing was there."""
    by_program: bool = False
    """Whether the caller is a program that the job has started."""
    in_library_import: bool = False


def status_of(path: str) -> Status | None:
    """Return the status of a path, or None if nothing can be found there."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return Status(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def encode(event: Event) -> bytes:
    """Return an event as it stands in a log."""
    return marshal.dumps(tuple(event._replace(status=event.status and tuple(event.status))))  # type: ignore[arg-type]


@contextmanager
def logged_by_tracer() -> Iterator[list[Event]]:
    """Give a list that is filled, at the end, with what this process and its children did."""
    events: list[Event] = []
    with unrecorded():
        log = tempfile.TemporaryFile()  # noqa: SIM115
    with log:
        _tell_tracer(f"begin/{log.fileno()}")
        _open_logs.append((log, events))
        try:
            yield events
        finally:
            _tell_tracer("end")
            _read_on(*_open_logs.pop())


def catch_up() -> None:
    """Fill the list that `logged_by_tracer` has given with all that has happened so far."""
    for log, events in _open_logs:
        _read_on(log, events)


def _read_on(log: IO[bytes], events: list[Event]) -> None:
    """Read the whole events that are new. The tracer may be in the middle of another thread's."""
    start = log.tell()
    data = io.BytesIO(log.read())
    used = 0
    with suppress(EOFError):
        while True:
            event = Event(*marshal.load(data))
            events.append(event._replace(status=event.status and Status(*event.status)))
            used = data.tell()
    log.seek(start + used)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Leave out of the job's reads what this thread does, and the programs that it starts."""
    with _counting("pause"):
        yield


def open_unrecorded(path: str | os.PathLike[str], mode: str, buffering: int = -1) -> IO[bytes]:
    """Open a file as inside `unrecorded`, but with no stop at the tracer.

    Each stop takes some 50 µs, which adds up over thousands of files.
    """
    if is_traced:
        return open(path, mode, buffering, opener=_open_own_file)
    with unrecorded():
        return open(path, mode, buffering)


def stat_unrecorded(path: str | os.PathLike[str]) -> os.stat_result:
    """Return a file's status as inside `unrecorded`, but with no stop at the tracer."""
    if not is_traced:
        return os.stat(path)  # The audit hook does not hear of this.
    descriptor = _open_own_file(path, os.O_PATH)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _open_own_file(path: str | os.PathLike[str], flags: int) -> int:
    return os.open(path, flags | OWN_FILE, 0o666)


@contextmanager
def importing_library() -> Iterator[None]:
    """Mark what this thread does as part of the import of an installed package."""
    with _counting("library"):
        yield


def leave_thread_unrecorded() -> None:
    """Leave out this thread for good, with every thread that it starts."""
    _thread.pause = 1
    _tell_tracer("ignore")


def is_paused() -> bool:
    """Return True inside `unrecorded`."""
    return bool(getattr(_thread, "pause", 0))


def is_importing_library() -> bool:
    """Return True inside `importing_library`."""
    return bool(getattr(_thread, "library", 0))


@contextmanager
def _counting(name: str) -> Iterator[None]:
    """Only the outermost block needs to tell the tracer."""
    depth = getattr(_thread, name, 0)
    setattr(_thread, name, depth + 1)
    if not depth:
        _tell_tracer(f"{name}/on")
    try:
        yield
    finally:
        setattr(_thread, name, depth)
        if not depth:
            _tell_tracer(f"{name}/off")


def _tell_tracer(words: str) -> None:
    if is_traced:
        os.access(MARKER + words, os.F_OK)
