"""`luigi-mapreduce clean`: the disk that each job's work files take, and freeing it.

Only what has a name of ours is deleted, and only in a `_work/` that has our tag.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from luigi_mapreduce.cache.work import MEMO_FILES, Store, noted_location
from luigi_mapreduce.dag.attempt_directory import LOCK, TASKS_LOCK, AttemptDirectory
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.storage.layout import WORK
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.output import CACHE_SIGNATURE, CACHE_TAG
from luigi_mapreduce.views.terminal import say, size

FETCHED = re.compile(r"fetched-[0-9a-f]{32}")
SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class CleanOptions:
    """What the user has asked for."""

    older_than: float = 0
    """The seconds for which a job must have been idle."""
    memoized: bool = False
    dry_run: bool = False


def duration(text: str) -> float:
    """Return the seconds in a text such as `7d`. A bare number is of days.

    >>> duration("1.5h"), duration("2")
    (5400.0, 172800.0)
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([mhdw]?)", text.strip())
    if not match:
        raise ValueError("give a time such as 30m, 12h, 7d or 2w")
    return float(match[1]) * SECONDS[match[2] or "d"]


def clean(top: Path, options: CleanOptions) -> bool:
    """Free the work files of each job under a folder. Returns False if some could not be."""
    if not top.is_dir():
        raise RunError(f"{top} is no folder. Give the folder that holds the jobs' outputs.")
    total = 0
    is_whole = True
    for work in _work_folders(top.absolute()):
        try:
            freed, remark = _clean_job(work, options)
        except (OSError, RunError) as error:
            is_whole = False
            say(f"{shown(work.parent)}: {explain(error)}", error=True)
        else:
            total += freed
            say(f"{shown(work.parent)}: {remark}")
    say(f"{'Would free' if options.dry_run else 'Freed'} {size(total)} in all.")
    return is_whole


def _work_folders(top: Path) -> Iterator[Path]:
    """Yield each `_work/` of ours. Links are not followed, and hidden folders are passed over."""
    for folder, inner, _ in os.walk(top):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        if os.path.basename(folder) == WORK and _has_our_tag(Path(folder)):
            inner.clear()
            yield Path(folder)


def _has_our_tag(work: Path) -> bool:
    try:
        return (work / CACHE_TAG).read_bytes() == CACHE_SIGNATURE.encode()
    except OSError:
        return False


def _clean_job(work: Path, options: CleanOptions) -> tuple[int, str]:
    """Return the bytes that are freed, and what to say of the job."""
    with ExitStack() as locks:
        if not _take_locks(work, locks, may_create=not options.dry_run):
            return 0, "kept, since the job is running"
        store = Store(work, "", location=noted_location(work))
        stored = store.sizes()
        memos = [work / name for name in MEMO_FILES if (work / name).exists()]
        others = [*_leftovers(work), *(memos if options.memoized else [])]
        amount = sum(stored.values()) + sum(map(_size_of, others))
        if options.older_than and time.time() - _last_run(work) < options.older_than:
            return 0, f"{size(amount)} kept, since the job has run lately"
        if not options.dry_run:
            store.remove(stored)
            for path in others:
                _remove(path)
    remark = f"{size(amount)} {'would be freed' if options.dry_run else 'freed'}"
    if memos and not options.memoized:
        remark += f"; {size(sum(map(_size_of, memos)))} of memoized answers kept"
    return amount, remark


def _take_locks(work: Path, stack: ExitStack, may_create: bool) -> bool:
    """Keep attempts from starting while the stack is open. Returns False if one is at work."""
    for path in (work / LOCK, work / TASKS_LOCK):
        if may_create or path.exists():
            lock = stack.enter_context(open(path, "a"))  # noqa: SIM115
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
    return True


def _leftovers(work: Path) -> list[Path]:
    """Return the copies of side files, and the attempts that were killed."""
    copies = [path for path in work.iterdir() if FETCHED.fullmatch(path.name)]
    attempts = [each.path for each in AttemptDirectory.all_in(work) if not each.is_over()]
    return copies + attempts


def _last_run(work: Path) -> float:
    """Return when an attempt last wrote here. A check of the result writes only files like JSON."""
    written = [path for path in work.iterdir() if path.suffix != ".json"]
    statuses = [path.lstat() for path in written]
    return max((status.st_mtime for status in statuses if status.st_size), default=0)


def _size_of(path: Path) -> int:
    inside = path.rglob("*") if _is_folder(path) else [path]
    return sum(each.lstat().st_size for each in inside if not _is_folder(each))


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
