"""Folders on a disk or behind a URL, behind one interface, and matching a glob against them."""

import fcntl
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress

import msgspec

from luigi_mapreduce.errors import RunError, TransientError
from luigi_mapreduce.storage import globs, remote
from luigi_mapreduce.storage.layout import (
    DATES,
    DESCRIPTIONS,
    GENERATOR,
    MANIFEST,
    PARTITIONS,
    RUN,
    SUCCESS,
    TABLE_LOCK,
)
from luigi_mapreduce.storage.paths import shown
from luigi_mapreduce.storage.stamps import Stamp, stamp_of

# Hadoop's hidden names, and the lock file that Excel keeps beside an open workbook.
# `_day=1` is a partition.
HIDDEN = re.compile(r"[.]|~[$]|_[^=]*$")


class Tree(ABC):
    """Where the files of one input lie. `hidden` gathers the names that wildcards passed over."""

    def __init__(self) -> None:
        self.hidden: list[str] = []

    @abstractmethod
    def exists(self, path: str) -> bool:
        """Return True if a file or a folder has this very name."""

    @abstractmethod
    def stamp(self, path: str) -> Stamp | None:
        """Return a file's stamp, or None for a folder. In a bucket, one path can be both."""

    @abstractmethod
    def names(self, path: str) -> Collection[str]:
        """Return the names in a folder. A file has none, and neither has a missing folder."""

    @abstractmethod
    def names_beside(self, folder: str) -> Collection[str]:
        """As `names`, for a folder outside the input, which we may not be allowed to list."""

    @abstractmethod
    def real(self, path: str) -> str:
        """Return a path with its links resolved."""

    @abstractmethod
    def is_unfinished(self, folder: str) -> bool:
        """Return True for a job's own output() whose partitions are not yet all from one run."""

    @abstractmethod
    def written_by_job(self, folder: str) -> set[str]:
        """Return the names in a folder that a job has published there."""

    def glob(self, pattern: str) -> list[str]:
        """Return the paths that a pattern matches. A name that exists is never taken for one."""
        top, _, rest = pattern.rpartition("/")
        while top and not self.exists(top):
            top, _, name = top.rpartition("/")
            rest = f"{name}/{rest}"
        start = pattern.removesuffix(rest)
        found = (self._match(start, each.split("/")) for each in globs.alternatives(rest))
        return list(dict.fromkeys(path for paths in found for path in paths))

    def _match(self, start: str, parts: Sequence[str]) -> Iterator[str]:
        """Match the parts of a pattern below `start`, which is empty or ends with a slash."""
        part, rest = parts[0], parts[1:]
        if part == globs.ANY_FOLDERS:
            yield from self._match_anywhere(start, rest or ["*"], ())
            return
        if not (part or rest):  # A last slash asks for a folder.
            yield from [start[:-1]] if self.stamp(start[:-1]) is None else []
            return
        if not globs.SPECIAL.search(part):
            names = [part] if rest or self.exists(start + part) else []
        else:
            names = globs.matching_names(self.names(_folder(start)), part)
            if not HIDDEN.match(part):
                names = self._visible(start, names, folders_only=bool(rest))
        for name in names:
            if not rest:
                yield start + name
            elif not name or self.exists(start + name):
                yield from self._match(f"{start}{name}/", rest)

    def _match_anywhere(
        self, start: str, parts: Sequence[str], ancestors: tuple[str, ...]
    ) -> Iterator[str]:
        real = self.real(_folder(start))
        if real in ancestors:  # A link has led back up.
            return
        yield from self._match(start, parts)
        for name in self._visible(start, self.names(_folder(start)), folders_only=True):
            if self.names(start + name):
                yield from self._match_anywhere(f"{start}{name}/", parts, (*ancestors, real))

    def _visible(self, start: str, names: Collection[str], folders_only: bool) -> list[str]:
        for path in (start + name for name in names if HIDDEN.match(name)):
            if not folders_only or self._is_folder(path):
                self.hidden.append(path)
        return [name for name in names if not HIDDEN.match(name)]

    def _is_folder(self, path: str) -> bool:
        return bool(self.names(path))


class _Claim(msgspec.Struct):
    generator: str
    files: list[str]


class Disk(Tree):
    """Local folders. One that may not be listed raises OSError, and never passes for empty."""

    def exists(self, path: str) -> bool:
        """A broken link exists, so that reading it fails."""
        try:
            os.lstat(path)
        except PermissionError:
            raise
        except OSError:
            return False
        return True

    def stamp(self, path: str) -> Stamp | None:
        """Raises RunError for a pipe or a device."""
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise RunError(
                f"{shown(path)} is a pipe or a device, which cannot be read twice. "
                "Save it to a file first."
            )
        return stamp_of(status)

    def names(self, path: str) -> Collection[str]:
        """List the folder now."""
        try:
            return os.listdir(path)
        except (FileNotFoundError, NotADirectoryError):
            return ()

    def names_beside(self, folder: str) -> Collection[str]:
        """List the folder now, if that is allowed."""
        with suppress(PermissionError):
            return self.names(folder)
        return ()

    def real(self, path: str) -> str:
        """Ask the operating system."""
        return os.path.realpath(path)

    def is_unfinished(self, folder: str) -> bool:
        """The run folder beside it has a record, but no _SUCCESS."""
        above, _, name = folder.rpartition("/")
        for beside in (_run_folder(folder), *([above] if name == PARTITIONS else [])):
            with ExitStack() as stack:
                with suppress(OSError):  # Wait for a date that is being appended.
                    lock = stack.enter_context(open(f"{beside}/{DATES}/{TABLE_LOCK}"))
                    fcntl.flock(lock, fcntl.LOCK_SH)
                records = (f"{beside}/{MANIFEST}", f"{beside}/{DATES}/{TABLE_LOCK}")
                has_record = any(map(os.path.exists, records)) or self.written_by_job(beside)
                if has_record and not os.path.exists(f"{beside}/{SUCCESS}"):
                    return True
        return False

    def written_by_job(self, folder: str) -> set[str]:
        """The folder's run.json lists them."""
        with suppress(OSError, msgspec.DecodeError), open(os.path.join(folder, RUN), "rb") as file:
            # A run.json of the user's may be large.
            if GENERATOR.encode() in (head := file.read(100)):
                claim = msgspec.json.decode(head + file.read(), type=_Claim)
                if claim.generator == GENERATOR:
                    return {name.partition("/")[0] for name in claim.files}
        return set()

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)


class Bucket(Tree):
    """The folders that the listings for one pattern imply. `tail` is the rest of a chained URL."""

    def __init__(self, pattern: str, tail: str) -> None:
        super().__init__()
        self._tail = tail
        self._objects: dict[str, Stamp] = {}
        self._folders: dict[str, set[str]] = {}
        if pattern.startswith("http"):
            self._list(pattern.rstrip("/"), "")
            return
        # Braces are expanded first, or `bucket/{a,b}` would list the whole bucket.
        for each in globs.alternatives(pattern):
            self._list(*_prefix(each, globs.SPECIAL))
        if "{" in pattern and not self._objects:  # The braces may be part of a name.
            self._list(*_prefix(pattern, re.compile(r"[*?\[\\]")))

    def exists(self, path: str) -> bool:
        """Only what was listed counts."""
        return path in self._objects or path in self._folders

    def stamp(self, path: str) -> Stamp | None:
        """As it was listed."""
        return self._objects.get(path)

    def names(self, path: str) -> Collection[str]:
        """As they were listed."""
        return self._folders.get(path, ())

    def names_beside(self, folder: str) -> Collection[str]:
        """This takes a listing of its own."""
        if folder.startswith("http"):
            return ()
        try:
            if folder.startswith(remote.S3):  # This way takes one request, and not two.
                above, _, name = folder.rpartition("/")
                found = remote.listing(above, f"{name}/")
            else:
                found = remote.listing(folder + self._tail)
        except TransientError:
            raise
        except RunError:
            return ()
        below = (url.removesuffix(self._tail).removeprefix(folder) for url in found)
        return {path.split("/")[1] for path in below if path}

    def real(self, path: str) -> str:
        """A bucket has no links."""
        return path

    def is_unfinished(self, folder: str) -> bool:
        """It has partitions and no _SUCCESS, and the run folder beside it has a claim."""
        names = self.names(folder)
        if SUCCESS not in names and any("=" in name for name in names):
            with suppress(RunError):  # Leave to read a folder need not reach beside it.
                found = remote.listing(_run_folder(folder))
                return any(url.endswith(f"/{MANIFEST}") for url in found)
        return False

    def written_by_job(self, folder: str) -> set[str]:
        """They are known by their names, where a claim lies beside them."""
        if MANIFEST not in (names := self.names(folder)):
            return set()
        described = {MANIFEST, *DESCRIPTIONS, SUCCESS}
        return {name for name in names if name in described or name.partition(".")[0] == "result"}

    def _list(self, top: str, stem: str) -> None:
        url = f"{top}/{self._tail}" if top.endswith(":/") else top + self._tail
        for found, stamp in remote.listing(url, stem).items():
            path = found.removesuffix(self._tail)
            self._objects[path] = stamp
            while not path.endswith(":/"):
                path, _, name = path.rpartition("/")
                self._folders.setdefault(path, set()).add(name)


def trimmed(url: str) -> str:
    """Drop the slashes at the end of a path or a URL, but for the first one after a scheme."""
    return re.sub(r"(?<=[^:])/+$", "", url)


def _prefix(pattern: str, special: re.Pattern[str]) -> tuple[str, str]:
    """The folder to list for a pattern, and how the names in it that can match start."""
    if not (wildcard := special.search(pattern)):
        return trimmed(pattern), ""
    top, _, stem = pattern[: wildcard.start()].rpartition("/")
    return top, stem


def _folder(start: str) -> str:
    return start[:-1] or start or "."


def _run_folder(target: str) -> str:
    above, _, name = target.rpartition("/")
    return f"{above}/_{name}.run"
