"""Telling that a file is unchanged without reading it."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from luigi_mapreduce.processes.events import stat_unrecorded

SECOND = 10**9


class Stamp(NamedTuple):
    """No program can set the change time, so it shows an edit that keeps the size and mtime."""

    size: int
    modified: int
    changed: int
    inode: int


def stamp(path: str | Path) -> Stamp | None:
    try:
        return stamp_of(stat_unrecorded(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def settle(stamps: Iterable[Stamp]) -> None:
    """Wait out the clock tick of the newest change, in which an edit would leave the same stamp."""
    newest = max((each.changed for each in stamps), default=0)
    tick = SECOND // 50 if newest % SECOND else 2 * SECOND
    time.sleep(min(tick, max(0, newest + tick - time.time_ns())) / SECOND)
