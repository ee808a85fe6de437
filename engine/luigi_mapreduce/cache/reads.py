"""What a task read, and whether that is still the same.

Reads are a dict from `kind:name` to a hash of what was found. The thing itself may be a secret, so
it is never kept.

A path that was read by its full name, but lies in the folder that the job ran in, has `/./` after
that folder, as in `/srv/shop/./rates.csv`. The read then also holds in a copy of the project.
"""

import datetime
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from typing import NamedTuple

from luigi_mapreduce.cache import contents
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.processes.events import unrecorded as unrecorded

Reads = dict[str, str]

MISSING = "missing"
PROJECT_MARK = "/./"
UNTRACKED = "untracked"
"""The kind of a read that cannot be checked, such as one from a connection."""
# A shell changes these by itself, and the hash seed is always the same for a job's code.
VOLATILE_VARIABLES = frozenset({"_", "OLDPWD", "PWD", "SHLVL", "PYTHONHASHSEED"})

scratch_paths: list[str] = []
_remembered: ContextVar[Reads | None] = ContextVar("packages looked at", default=None)


class Kind(NamedTuple):
    """How to look at one kind of thing, and how to speak of it."""

    look: Callable[[str, str], str]
    """Takes the thing's name and what was found earlier, and returns what is there now."""
    label: str = "{}"
    is_path: bool = False


@contextmanager
def scratch(*paths: str) -> Iterator[None]:
    """Count nothing at or under these paths as read, since the task's name already covers them."""
    # A task's reads are sorted out when it ends, so the paths stay listed until then.
    scratch_paths.extend(spelling(path) for path in paths for spelling in _SPELLINGS)
    yield


_SPELLINGS: tuple[Callable[[str], str], ...] = (os.path.abspath, os.path.realpath)


@contextmanager
def remembering_packages(*seen: Reads) -> Iterator[None]:
    """Look at each installed package only once, or not at all if it is among the reads `seen`."""
    pairs = [pair for each in seen for pair in each.items()]
    token = _remembered.set({name_of(key): it for key, it in pairs if kind_of(key) == "package"})
    try:
        yield
    finally:
        _remembered.reset(token)


def current(key: str, earlier: str = "") -> str:
    """Return what a read finds now."""
    kind, name = KINDS[kind_of(key)], name_of(key)
    places = _places(name) if kind.is_path else [name]
    present = [found for place in places if (found := _look(kind, place, earlier)) != MISSING]
    # Nothing shows which of two copies the job would read now, so both must be the same.
    different = [found for found in present if differs(found, earlier)]
    return [*different, *present, MISSING][0]


def differs(one: str, other: str) -> bool:
    """Return True if two reads found different things. A stamp is no part of what was found.

    >>> differs("5f2c stamp", "5f2c other")
    False
    """
    return one.partition(" ")[0] != other.partition(" ")[0]


def without_rights(found: str) -> str:
    """Return what a read of a path found, less the owner's rights.

    >>> without_rights("-rw-12"), without_rights("drwx"), without_rights(MISSING)
    ('-12', 'd', 'missing')
    """
    return re.sub(r"(?<=^.)[r-][w-][xsS-](?=\d*$)", "", found)


def changed(reads: Reads) -> Iterator[str]:
    """Yield the key of each read that would now find something else."""
    for key, earlier in reads.items():
        if kind_of(key) in KINDS and differs(earlier, current(key, earlier)):
            yield key


def is_unchanged(reads: Reads) -> bool:
    """Return True if a task that read these would do the same again, as far as can be seen."""
    return next(changed(reads), None) is None


def has_untracked(reads: Reads) -> bool:
    """Return True if something was read that cannot be checked."""
    return UNTRACKED in map(kind_of, reads)


def untracked_reasons(reads: Reads) -> list[str]:
    """Return a reason to run for each read that cannot be checked."""
    advice = "so what it read cannot be checked (give it a `version` to pin it)"
    return [f"the job {name_of(key)}, {advice}" for key in reads if kind_of(key) == UNTRACKED]


def merged(parts: Iterable[Reads]) -> tuple[Reads, list[str]]:
    """Return the reads of a run's tasks as they are now, and the keys that changed under a task."""
    found = dict.fromkeys(pair for part in parts for pair in part.items())
    written = {in_project(name_of(key)) for key, _ in found if kind_of(key) in WRITES}
    written |= {os.path.dirname(path) or "." for path in written}
    now: Reads = {}
    outdated = []
    for key, earlier in found:
        # A run may pass midnight. The result then has the earlier date, and is redone.
        if kind_of(key) not in KINDS or kind_of(key) == "date":
            now[key] = min(earlier, now.get(key, earlier))
            continue
        if key not in now:
            now[key] = current(key, earlier)
        if differs(earlier, now[key]) and in_project(name_of(key)) not in written:
            outdated.append(key)
    return {key: value for key, value in now.items() if kind_of(key) != "touched"}, outdated


def kind_of(key: str) -> str:
    """Return a key's first part."""
    return key.partition(":")[0]


def name_of(key: str) -> str:
    """Return a key without its kind."""
    return key.partition(":")[2]


def in_project(path: str) -> str:
    """Return a path from the folder that the job ran in, if it lies there.

    >>> in_project("/srv/shop/./rates.csv"), in_project("/etc/hosts")
    ('rates.csv', '/etc/hosts')
    """
    return path.rpartition(PROJECT_MARK)[2] or "."


def label(key: str) -> str:
    """Return what a user calls the thing that was read."""
    return KINDS[kind_of(key)].label.format(in_project(name_of(key)))


def value_digest(name: str, value: object) -> str:
    """Return how a variable or a setting stands in the reads."""
    return MISSING if value is None else digest(os.fsencode(name), repr(value))


def locations_of(module: str) -> list[str]:
    """Return the file or the folders of a top-level module, found without importing it."""
    spec = PathFinder.find_spec(module)
    if spec is None:
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _look(kind: Kind, name: str, earlier: str) -> str:
    try:
        return kind.look(name, earlier)
    except (OSError, ValueError, ImportError):
        return MISSING


def _places(path: str) -> list[str]:
    path = _from_key(path)
    folder, mark, inside = path.rpartition(PROJECT_MARK)
    return [path, inside or "."] if mark and folder != os.getcwd() else [path]


def _from_key(name: str) -> str:
    return os.fsdecode(bytes.fromhex(name[1:])) if name.startswith("\0") else name


def path_in_key(path: str) -> str:
    """Return a path as valid Unicode, which JSON needs. One that is not UTF-8 goes as hex."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return "\0" + os.fsencode(path).hex()
    return path


def _file(path: str, earlier: str) -> str:
    return contents.of_file(path, earlier) if os.path.isfile(path) else _path(path, earlier)


def _path(path: str, _earlier: str) -> str:
    status = os.stat(path)
    size = status.st_size if stat.S_ISREG(status.st_mode) else ""
    kind_and_owners_rights = stat.filemode(status.st_mode)[:4]
    return f"{kind_and_owners_rights}{size}"


def _time(path: str, _earlier: str) -> str:
    return str(os.stat(path).st_mtime_ns)


def _write_ahead_log(path: str, earlier: str) -> str:
    """SQLite makes an empty one when it only reads."""
    return contents.of_file(path, earlier) if os.path.getsize(path) else MISSING


def _folder(path: str, _earlier: str) -> str:
    return _names(name for name in os.listdir(path) if name != "__pycache__")


def _module(name: str, _earlier: str) -> str:
    here = os.path.join(os.getcwd(), "")
    found = [os.path.abspath(path).removeprefix(here) for path in locations_of(name)]
    return _names(found) if found else MISSING


def _package(name: str, earlier: str) -> str:
    remembered = _remembered.get()
    if remembered is not None and name in remembered:
        return remembered[name]
    locations = locations_of(name)
    found = contents.of_trees(locations, earlier) if locations else MISSING
    if remembered is not None:
        remembered[name] = found
    return found


def _program(name: str, earlier: str) -> str:
    path = shutil.which(name)
    return contents.of_file(path, earlier) if path else MISSING


def _environment(_name: str, _earlier: str) -> str:
    names = os.environ.keys() - VOLATILE_VARIABLES
    return _names(f"{name}={os.environ[name]}" for name in names)


def _names(names: Iterable[str]) -> str:
    return digest(sorted(map(os.fsencode, names)))


KINDS = {
    "file": Kind(_file, is_path=True),
    "path": Kind(_path, is_path=True),
    "time": Kind(_time, "the time of {}", is_path=True),
    "link": Kind(lambda path, _: _names([os.readlink(path)]), "the link {}", is_path=True),
    "log": Kind(_write_ahead_log, is_path=True),
    "folder": Kind(_folder, "the folder {}", is_path=True),
    "wrote": Kind(lambda path, _: os.lstat(path) and "there", "{}, which the job wrote,", True),
    "tree": Kind(lambda path, earlier: contents.of_trees([path], earlier), is_path=True),
    "module": Kind(_module, "the module {}"),
    "package": Kind(_package, "the package {}"),
    "program": Kind(_program, "the program {}"),
    "variable": Kind(lambda name, _: value_digest(name, os.environ.get(name)), "${}"),
    "variables": Kind(lambda *_: _names(os.environ.keys() - VOLATILE_VARIABLES), "the environment"),
    "environment": Kind(_environment, "the environment"),
    "date": Kind(lambda *_: datetime.date.today().isoformat(), "today's date"),
}
WRITES = ("wrote", "touched")
"""The kinds of a file that the job wrote. One that it only `touched`, such as a log, may go."""
