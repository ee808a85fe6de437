"""What a task read, and whether it is still so.

Reads are a dict from `kind:name` to a hash of what was found, never to the thing itself: it may be a secret.
"""

import glob
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from luigi_mapreduce.cache.modules import file_of, release_of
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.storage.stamps import settle, stamp

Reads = dict[str, str]

MISSING = "missing"
UNTRACKED, WROTE = "unseen", "wrote"
"""Kinds that cannot be looked at again: what came from a connection or a program, and a file that the job wrote."""

pauses: list[None] = []
scratch_paths: list[str] = []


class Kind(NamedTuple):
    """How to look at one kind of thing by its name, and how to speak of it."""

    look: Callable[[str], str]
    label: str = "{}"


@contextmanager
def unrecorded() -> Iterator[None]:
    """Nothing that any thread reads meanwhile counts as read by the job."""
    pauses.append(None)
    try:
        yield
    finally:
        pauses.pop()


@contextmanager
def scratch(*paths: str) -> Iterator[None]:
    """Nothing at or under these paths counts as read: a task was given them, from what is fingerprinted already."""
    scratch_paths.extend(os.path.realpath(path) + os.sep for path in paths)
    try:
        yield
    finally:
        del scratch_paths[-len(paths) :]


def current(key: str, was: str = "") -> str:
    """What a read finds now. A file that has the stamp that it had is not hashed again."""
    kind, _, name = key.partition(":")
    try:
        if kind == "file" and was.partition(" ")[2] == str(tuple(stamp(name) or "?")):
            return was
        return KINDS[kind].look(name)
    except (OSError, ValueError):
        return MISSING


def differs(one: str, other: str) -> bool:
    """A file's stamp follows its hash, and is no part of what was found."""
    return one.partition(" ")[0] != other.partition(" ")[0]


def changed(reads: Reads) -> Iterator[str]:
    """The keys of the reads that would now find something else."""
    return (
        key
        for key, was in reads.items()
        if kind_of(key) in KINDS and differs(was, current(key, was))
    )


def is_unchanged(reads: Reads) -> bool:
    """Whether a task that read these would do the same again, as far as can be seen."""
    return next(changed(reads), None) is None


def still_true(reads: Reads) -> Reads:
    """Those that can be checked, and would find the same now."""
    return {
        key: was
        for key, was in reads.items()
        if kind_of(key) in KINDS and not differs(was, current(key, was))
    }


def untracked_reasons(reads: Reads) -> list[str]:
    """Return a reason to run for each read that cannot be checked."""
    advice = "so what it read cannot be checked (give it a `version` to pin it)"
    return [f"the job {name_of(key)}, {advice}" for key in reads if kind_of(key) == UNTRACKED]


def has_untracked(reads: Reads) -> bool:
    """Whether something was read that cannot be checked."""
    return UNTRACKED in map(kind_of, reads)


def merged(parts: Iterable[Reads]) -> tuple[Reads, list[str]]:
    """The reads of a run's tasks as they are now, and the keys that some task found otherwise."""
    found = dict.fromkeys(pair for part in parts for pair in part.items())
    written = {name_of(key) for key, _ in found if kind_of(key) == WROTE}
    own = written | {os.path.dirname(path) or "." for path in written}
    now: Reads = {}
    outdated = []
    for key, was in (pair for pair in found if kind_of(pair[0]) != WROTE):
        if key not in now:
            now[key] = was if kind_of(key) in (UNTRACKED, "package") else current(key, was)
        if differs(was, now[key]) and name_of(key) not in own and kind_of(key) != "package":
            outdated.append(key)
    return now, outdated


def kind_of(key: str) -> str:
    """A key's first part."""
    return key.partition(":")[0]


def name_of(key: str) -> str:
    """A key without its kind."""
    return key.partition(":")[2]


def label(key: str) -> str:
    """What a user calls the thing that was read."""
    return KINDS[kind_of(key)].label.format(name_of(key))


def matching(pattern: str) -> list[str]:
    """The files that Polars takes a path, a folder or a glob to mean."""
    matches = (
        [pattern]
        if os.path.exists(pattern)
        else glob.glob(os.path.expanduser(pattern), recursive=True)
    )
    inside = (
        os.path.join(folder, name)
        for top in matches
        for folder, _, names in os.walk(top)
        for name in names
    )
    return sorted({*filter(os.path.isfile, matches), *inside})


def contents(pattern: str) -> str:
    """A hash of all the files that a pattern matches."""
    if "://" in pattern:
        raise ValueError("a URL cannot be looked at")
    return digest(
        [file_digest(path) for path in matching(pattern)], list(map(os.fsencode, matching(pattern)))
    )


def scanned_paths(plan: bytes) -> Iterator[str]:
    """The paths in a LazyFrame's serialised plan, which is a header in ASCII and then MessagePack."""

    def within(node: Any, is_source: bool) -> Iterator[str]:
        if isinstance(node, str) and is_source:
            yield node
        for key, each in (
            node.items()
            if isinstance(node, dict)
            else enumerate(node if type(node) is list else ())
        ):
            yield from within(each, is_source or key == "Paths")

    return within(msgspec.msgpack.decode(plan.lstrip(bytes(range(128)))), False)


def _file(path: str) -> str:
    if not os.path.isfile(path):
        return _path(path)
    settle(filter(None, [stamp(path)]))
    before = stamp(path)
    return f"{file_digest(path)} {tuple(before or ())}"


def _path(path: str) -> str:
    return stat.filemode(os.stat(path).st_mode)[0]


def _status(path: str) -> str:
    status = os.stat(path)
    return digest(status.st_size, status.st_mtime_ns)


def _module(name: str) -> str:
    with suppress(ImportError):
        return MISSING if file_of(name) is None else "there"
    return MISSING


def _names(names: Iterable[str]) -> str:
    return digest(sorted(map(os.fsencode, names)))


def value_digest(name: str, value: object) -> str:
    """How a variable or a setting stands in the reads."""
    return MISSING if value is None else digest(os.fsencode(name), repr(value))


KINDS = {
    "file": Kind(_file),
    "path": Kind(_path),
    "status": Kind(_status, "the size or time of {}"),
    "entries": Kind(
        lambda path: digest(sorted(_status(each.path) for each in os.scandir(path))), "a file in {}"
    ),
    "link": Kind(lambda path: _names([os.readlink(path)]), "the link {}"),
    # SQLite makes an empty write-ahead log when it only reads.
    "log": Kind(lambda path: file_digest(path) if os.path.getsize(path) else MISSING),
    "folder": Kind(lambda path: _names(os.listdir(path)), "the folder {}"),
    "pattern": Kind(lambda pattern: _names(matching(pattern))),
    "variable": Kind(lambda name: value_digest(name, os.environ.get(name)), "${}"),
    "variables": Kind(
        lambda _: _names(name for name in os.environ if "LUIGI_MAPREDUCE" not in name),
        "the environment",
    ),
    "module": Kind(_module, "the module {}"),
    "package": Kind(release_of, "the package {}"),
}
