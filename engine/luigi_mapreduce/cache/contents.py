"""Hashes of files and of installed packages, by content. A stamp serves only to save hashing.

A hash is given together with its stamp, as "HASH STAMP", so that a later look can skip the work.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from luigi_mapreduce.budget import MB
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.storage.stamps import Stamp, settle, stamp, stamp_of

WORTH_SHARING = MB
# No job's result depends on these parts of a package, and they are much of its files.
UNUSED_FOLDERS = ("__pycache__", "tests", "include")

shared_folder = ""
"""Where the processes of one server keep the hashes of large files for each other."""

_known: dict[str, str] = {}


def of_file(path: str, earlier: str = "") -> str:
    """Return the hash and the stamp of a file."""
    found = stamp(path)
    if found is None:
        raise FileNotFoundError(path)
    return _unless_known([found], earlier, lambda: file_digest(path))


def of_trees(tops: Iterable[str], earlier: str = "") -> str:
    """Return one hash and stamp for all the files at or under some paths."""
    files = [(top, path, found) for top in tops for path, found in _files_under(top)]

    def hash_all() -> str:
        named = ((os.path.relpath(path, top), path) for top, path, _ in files)
        return digest([(os.fsencode(name), file_digest(path)) for name, path in named])

    return _unless_known([found for _, _, found in files], earlier, hash_all)


def _unless_known(stamps: list[Stamp], earlier: str, compute: Callable[[], str]) -> str:
    key = digest(stamps)[:16]
    if earlier.endswith(f" {key}"):
        return earlier
    if key not in _known:
        is_shared = shared_folder and sum(each.size for each in stamps) > WORTH_SHARING
        shared = os.path.join(shared_folder, f"hash-{key}") if is_shared else ""
        try:
            _known[key] = os.readlink(shared)  # A link is written whole or not at all.
        except OSError:
            settle(stamps)
            _known[key] = compute()
            with suppress(OSError):
                os.symlink(_known[key], shared)
    return f"{_known[key]} {key}"


def _files_under(top: str) -> Iterator[tuple[str, Stamp]]:
    if not os.path.isdir(top):
        yield top, stamp_of(os.stat(top))
        return
    for entry in sorted(os.scandir(top), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in UNUSED_FOLDERS:
                yield from _files_under(entry.path)
        elif entry.is_file():
            yield entry.path, stamp_of(entry.stat())
