"""The ways in which a run fails."""

import errno
import os
import traceback
from typing import NamedTuple

ENGINE = os.path.dirname(__file__)
NOT_THE_JOB = (ENGINE, os.path.dirname(os.__file__), "<frozen")


class RunError(Exception):
    """A failure whose message is all that the user needs: it is shown without a traceback."""


class InputChanged(RunError):
    """A file changed under the run, which starts over so as not to mix two versions."""


class Place(NamedTuple):
    """Where a record is in its split. Both count from 0, so a place holds when the split moves in its file."""

    piece: int
    line: int


class RecordError(Exception):
    """The job failed on one record. Whoever knows the split turns `place` into a file and a line."""

    def __init__(self, place: Place, text: str, method: str, detail: str) -> None:
        self.place, self.text, self.method, self.detail = place, text, method, detail

    def at(self, where: str) -> RunError:
        return RunError(f"{self.method} failed on {where}: {excerpt(self.text)}\n{self.detail}")


class BadRecord(Exception):
    """Raise this in a mapper, with the reason, to reject the record in hand."""


def excerpt(value: object, limit: int = 200) -> str:
    """A value's repr, cut to fit a message."""
    shown = repr(value[: limit + 1] if isinstance(value, str) else value)
    return shown if len(shown) <= limit else shown[:limit] + "…"


def _raised_by_us(error: BaseException) -> bool:
    """With none of the job's own code on the way."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(file.startswith(NOT_THE_JOB) for file in files)


def explain(error: BaseException) -> str:
    """Plain words for a user's mistake or a full disk; for an error in code, its traceback."""
    if isinstance(error, RunError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Free some space and run again: finished work is kept."
    if isinstance(error, OSError) and _raised_by_us(error):
        return (
            f"Cannot read or write {error.filename or 'a file'}: {error.strerror}. Mend that, and run again to resume."
        )
    start = error.__traceback__
    while start and start.tb_frame.f_code.co_filename.startswith(ENGINE):
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start or error.__traceback__)).rstrip()
