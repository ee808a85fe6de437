"""The ways in which a run fails."""

import errno
import os
import re
import socket
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from luigi_mapreduce.redaction import redact

# As frames have it, which differs from `__file__` where the package is loaded from a zip.
ENGINE = os.path.dirname(sys._getframe().f_code.co_filename)
NOT_THE_JOB = (ENGINE, os.path.dirname(os.__file__), "<frozen")
QUERY_NOTE = "Polars cannot run the query that {} returns."
PASSING = (errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)


class RunError(Exception):
    """A failure whose message is all that the user needs: it is shown without a traceback."""


class InputChanged(RunError):
    """A file changed under the run, which starts over so as not to mix two versions."""


class NoInput(RunError):
    """An input names nothing that is there."""


class TransientError(RunError):
    """A failure that may not happen again, such as a dropped connection or a killed worker."""


class JobFailed(Exception):
    """A failure that the user has been told of."""


class Place(NamedTuple):
    """Where a record is in its split, from 0. That still holds when the split moves in its file."""

    chunk: int
    line: int


class RecordError(Exception):
    """The job failed on one record. Whoever knows the split finds the file and the line."""

    def __init__(self, place: Place, text: str, method: str, detail: str) -> None:
        self.place, self.text, self.method, self.detail = place, text, method, detail
        self.last_place = place
        """Where a batch ends, if the job was given several records at once."""


class BadRecord(Exception):
    """Raise this in a mapper, with the reason, to reject a record and all of its pairs."""


def excerpt(value: object, limit: int = 200) -> str:
    """A value's repr, cut to fit a message."""
    shown = repr(value[: limit + 1] if isinstance(value, str) else value)
    return shown if len(shown) <= limit else shown[:limit] + "…"


def _raised_by_us(error: BaseException) -> bool:
    """With none of the job's own code on the way."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(file.startswith(NOT_THE_JOB) for file in files)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def is_transient(error: BaseException) -> bool:
    """Whether trying again may help. A library's own error counts by what caused it."""
    kinds = (
        TransientError,
        ConnectionError,
        TimeoutError,
        InterruptedError,
        BlockingIOError,
        socket.gaierror,
    )
    return any(
        isinstance(each, kinds) or getattr(each, "errno", 0) in PASSING for each in _causes(error)
    )


def explain(error: BaseException) -> str:
    """Plain words for a user's mistake or a full disk; for an error in code, its traceback."""
    return redact(_explanation(error))


def _explanation(error: BaseException) -> str:
    if any(type(each).__name__ == "BdbQuit" for each in _causes(error)):
        advice = "To use breakpoint() in a job, give --workers 1."
        return f"The debugger was quit, or has no terminal. {advice}"
    if isinstance(error, RunError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = "Free some space and run again: finished work is kept."
        return f"The disk is full ({error.strerror}). {advice}"
    if isinstance(error, OSError) and _raised_by_us(error):
        advice = "Fix that, and run again to resume."
        return f"Cannot read or write {error.filename or 'a file'}: {error.strerror}. {advice}"
    if failed_query := _failed_query(error):
        return failed_query
    start = error.__traceback__
    while start and _package_of(start.tb_frame) == "luigi_mapreduce":
        start = start.tb_next
    return "".join(
        traceback.format_exception(type(error), error, start or error.__traceback__)
    ).rstrip()


def _failed_query(error: BaseException) -> str:
    """Return which step's query failed and why, unless a traceback would show the job's code.

    A lazy query runs after its step has returned, so its traceback has only our code and Polars'.
    """
    notes = getattr(error, "__notes__", [])
    steps = [note for note in notes if note.startswith(QUERY_NOTE.partition("{}")[0])]
    packages = {_package_of(frame) for frame, _ in traceback.walk_tb(error.__traceback__)}
    if not steps or packages - {"luigi_mapreduce", "polars", "contextlib"}:
        return ""
    reason = re.split(r"\s*(?:Resolved plan until failure|This error occurred)", str(error))[0]
    return f"{steps[0]}\n{type(error).__name__}: {reason.strip()}"


def _package_of(frame: FrameType) -> str:
    # A file name would not do, since those of the compiled core's frames are relative.
    return str(frame.f_globals.get("__name__")).partition(".")[0]
