"""From what a task did to files, to what its result depends on.

A file that the task made is no input. One that it read and also wrote, such as a cache, counts as
the task left it.
"""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import source_from_cache

from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.modules import OURS
from luigi_mapreduce.cache.reads import PROJECT_MARK, UNTRACKED, Reads
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.processes.events import Event, Status, status_of
from luigi_mapreduce.storage.commit import DRAFT_PREFIX

# Devices and the kernel's tables; the linker's index, whose libraries count one by one; the C
# library's and the system log's sockets; the shared memory of SQLite and of JVMs; and our
# own temporary files.
NO_INPUT = re.compile(
    rf"^/(proc|sys|dev(?!/shm/(?!sem\.)))(/|$)|^/etc/ld\.so\.cache$|/(nscd|systemd/(journal|userdb))/"
    rf"|-shm$|/hsperfdata_|/{DRAFT_PREFIX}[0-9a-f]{{32}}|/_staging-"
)
# It counts by Python's version, as the rest of the standard library does.
COMPILED_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "lib-dynload")
LOOKED_UP_ON_PATH = 1
"""The flag of a "run" event whose program was named without its folder."""


class FileReads:
    """Goes through a task's events in order."""

    def __init__(self, project: str, ignored: Iterable[str], asks_file_times: bool) -> None:
        self._project = project
        self._ignored = {*ignored, OURS.rstrip("/"), COMPILED_STANDARD_LIBRARY}
        self._asks_file_times = asks_file_times
        self._first_reads: dict[tuple[str, str], Status | None] = {}
        """For each kind of read and full path, what was there when the task first looked."""
        self._names: dict[str, str] = {}
        self._made: set[str] = set()
        self._written: set[str] = set()
        self._logs: set[str] = set()
        self._open_for_both: set[str] = set()
        self._asked_by_program: set[str] = set()
        self._links: dict[str, str] = {}
        self._link_target = ""
        self._others: Reads = {}

    def add(self, event: Event) -> None:
        """Take in one event."""
        if event.action == "link to":
            self._link_target = event.path
        elif event.action == "lost":
            self._others[f"{UNTRACKED}:runs a program that cannot be traced"] = ""
        elif event.action == "connect":
            if not event.path or self._is_input(self._full_path(event)):
                self._others[f"{UNTRACKED}:opens a connection"] = ""
        else:
            self._add_file_event(event, self._full_path(event))

    def reads(self) -> Reads:
        """Return the reads. Raises InputChanged if another process changed a file meanwhile."""
        found = dict(self._others)
        changed_folders = {os.path.dirname(path) for path in self._written}
        for (kind, path), before in self._first_reads.items():
            key = self._key(kind, path)
            found[key] = reads.current(key)
            is_own = path in self._written or path in changed_folders
            if not is_own and not _is_same(kind, before, status_of(path)):
                if path.removesuffix("-wal") not in self._open_for_both:
                    raise InputChanged(f"{reads.label(key)} changed while it was being read.")
                # Nothing shows whether the task changed it, or another program.
                found[f"{UNTRACKED}:reads {reads.label(key)} while that changes"] = ""
                found[self._key("touched", path)] = ""
        for path in self._paths_whose_time_counts():
            key = self._key("time", path)
            found[key] = reads.current(key)
        for path in filter(os.path.lexists, self._written):
            if self._is_product(path):
                found[self._key("wrote", path)] = "there"
            else:
                found[self._key("touched", path)] = ""
        return found

    def _add_file_event(self, event: Event, path: str) -> None:
        action, status = event.action, event.status
        if "/__pycache__" in path:  # Compiled code stands for its source.
            with suppress(ValueError):
                if action == "open" and not event.flags & os.O_ACCMODE:
                    source = self._named(source_from_cache(path))
                    self._read("file", source, status_of(source))
        elif action == "open":
            self._open(event, path)
        elif action == "run":
            self._read("file", path, status)
            name = os.path.basename(path)
            if event.flags & LOOKED_UP_ON_PATH and shutil.which(name) == path:
                self._others[f"program:{name}"] = reads.current(f"program:{name}")
        elif action == "ask":
            self._read("path", path, status)
            self._asked_by_program.update([path] if event.by_program else [])
        elif action == "read link":
            self._read("link", path, status)
        elif action == "move away":
            self._read("file", path, status)
            self._write(path)
        elif action != "make folder" or status is None:
            self._write(path, is_replaced=action != "remove")
            if action == "link":
                target = os.path.join(os.path.dirname(path), self._link_target)
                self._links[path] = self._named(os.path.normpath(target))

    def _open(self, event: Event, path: str) -> None:
        flags, status = event.flags, event.status
        mode = status.mode if status else 0
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._write(path, is_replaced=True)
        elif stat.S_ISDIR(mode):
            # Installers' indexes are searched through the import path, which has the project in it.
            is_search = event.in_library_import and path in map(os.path.abspath, sys.path)
            if not (is_search or flags & os.O_ACCMODE):
                self._read("folder", path, status)
        elif flags & os.O_ACCMODE == os.O_WRONLY:
            self._write(path)
            self._logs.update([path] if flags & os.O_APPEND else [])
        elif stat.S_ISFIFO(mode) and self._is_input(path):
            self._others[f"{UNTRACKED}:reads from a pipe"] = ""
        else:
            self._read("file", path, status)
            if status is None and flags & os.O_CREAT:
                self._write(path)
            elif flags & os.O_RDWR:
                self._open_for_both.add(path)

    def _read(self, kind: str, path: str, status: Status | None) -> None:
        # Finding a file's real path asks about each folder above it.
        is_above_project = kind != "folder" and self._project.startswith(path.rstrip("/") + "/")
        if self._is_input(path) and not is_above_project:
            if path.endswith("-wal"):
                kind = "log"
            self._first_reads.setdefault((kind, path), status)

    def _write(self, path: str, is_replaced: bool = False) -> None:
        if not (NO_INPUT.search(path) or _is_within(path, self._ignored)):
            self._written.add(path)
            self._made.update([path] if is_replaced else [])

    def _is_input(self, path: str) -> bool:
        if NO_INPUT.search(path) or _is_within(path, self._ignored):
            return False
        return not _is_within(path, self._made)

    def _is_product(self, path: str) -> bool:
        """Return True for a written file whose loss should redo the task."""
        is_temporary = _is_within(path, {tempfile.gettempdir(), "/dev/shm"})
        if is_temporary and not _is_within(path, {self._project}):
            return False
        return not (path in self._logs or path.endswith("-wal") or os.path.isdir(path))

    def _paths_whose_time_counts(self) -> Iterator[str]:
        """The kernel gives a file's time with every answer, and most callers have no use for it."""
        for (kind, path), status in self._first_reads.items():
            if status is None or path in self._written or not stat.S_ISREG(status.mode):
                continue
            is_only_asked = kind == "path" and ("file", path) not in self._first_reads
            if self._asks_file_times or (is_only_asked and path in self._asked_by_program):
                yield path

    def _full_path(self, event: Event) -> str:
        path = _tidy(os.path.join(event.folder, event.path))
        if event.folder == self._project:
            self._names[path] = _tidy(event.path)
        if event.action not in ("remove", "read link"):
            for link in filter(self._links.__contains__, _with_parents(path)):
                return self._named(self._links[link] + path.removeprefix(link))
        return self._named(path)

    def _named(self, path: str) -> str:
        """Return a full path, after settling what the reads call it."""
        if path not in self._names:
            is_in_project = self._project != "/" and _is_within(path, {self._project})
            inside = path.removeprefix(self._project).lstrip("/")
            self._names[path] = self._project + PROJECT_MARK + inside if is_in_project else path
        return path

    def _key(self, kind: str, path: str) -> str:
        return f"{kind}:{reads.path_in_key(self._names[path])}"


def _is_same(kind: str, before: Status | None, now: Status | None) -> bool:
    """Return True if a read would find the same at both moments."""
    if kind == "log":
        before, now = (each if each and each.size else None for each in (before, now))
    if before is None or now is None:
        return before is now
    if kind == "file" and stat.S_ISREG(now.mode):
        return (before.size, before.modified, before.inode) == (now.size, now.modified, now.inode)
    if kind == "folder":
        return before.modified == now.modified
    return stat.S_ISDIR(now.mode) or before.size == now.size


def _is_within(path: str, tops: set[str]) -> bool:
    return not tops.isdisjoint(_with_parents(path))


def _with_parents(path: str) -> Iterator[str]:
    """Yield a path, and each folder above it but the root.

    >>> list(_with_parents("/a/b"))
    ['/a/b', '/a']
    """
    while path:
        yield path
        path = path.rpartition("/")[0]


def _tidy(path: str) -> str:
    """Drop `./` and the like. `..` stays, since it may pass through a link.

    >>> _tidy("./a//b/"), _tidy("a/../b")
    ('a/b', 'a/../b')
    """
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ("/" if path.startswith("/") else "") + "/".join(parts) or "."
