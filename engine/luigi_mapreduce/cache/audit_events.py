"""A task's events from Python's audit hook, where the kernel may not be asked.

The hook sees only what Python itself opens. So a job that could read in any other way is not
claimed to be tracked: see `hidden_reader`.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from luigi_mapreduce.processes import events
from luigi_mapreduce.processes.events import Event

ACTIONS = {
    "os.mkdir": "make folder",
    "os.remove": "remove",
    "os.rmdir": "remove",
    "os.truncate": "replace",
    "os.listdir": "open",
    "os.scandir": "open",
}
HIDDEN = {
    **dict.fromkeys(("socket.connect", "socket.sendto"), "opens a connection"),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"),
        "starts a program where tracing is refused",
    ),
    **dict.fromkeys(
        ("ctypes.dlopen", "sqlite3.connect"), "uses native code where tracing is refused"
    ),
}
# These ask about files or read them, and raise no audit event.
HIDDEN_READERS = (
    *("genericpath.", "pathlib.", "glob.", "shutil.", "linecache.", "importlib.", "dbm", "shelve"),
    *("posix.stat", "posix.lstat", "posix.access", "posix.readlink", "posix.scandir", "os.walk"),
    *("posixpath.realpath", "posixpath.islink", "posixpath.lexists", "os.*", "posixpath.*"),
    *("polars.io", "polars.sql", "polars.*"),
)
# Their native code opens no file but those above.
SHIPPED = ("luigi", "luigi_mapreduce", "polars", "msgspec", "msgpack", "xxhash", "rjieba")

_log: list[Event] | None = None


def hidden_reader(names: Iterable[str]) -> str:
    """Return the first library that a job's code names, and whose reads the hook would miss.

    >>> hidden_reader(["re.compile", "genericpath.exists"])
    'genericpath.exists'
    """
    for name in sorted(names):
        package = name.partition(".")[0]
        is_strange = package and package not in sys.stdlib_module_names and package not in SHIPPED
        if is_strange or name.startswith(HIDDEN_READERS):
            return name.removesuffix(".*")
    return ""


@contextmanager
def logged_by_audit_hook() -> Iterator[list[Event]]:
    """Give a list of what Python does to files in this process, from now on."""
    global _log
    _install()
    _log = []
    try:
        yield _log
    finally:
        _log = None


@cache
def _install() -> None:
    """A hook slows its process for good, so only the job's own processes get one."""
    sys.addaudithook(_hear)


def _hear(name: str, arguments: tuple[Any, ...]) -> None:
    if _log is None or events.is_paused():
        return
    if name in HIDDEN:
        _log.append(Event("untracked", HIDDEN[name]))
    elif name == "open":
        _add("open", arguments[0], arguments[2])
    elif name == "os.rename":
        _add("move away", arguments[0])
        _add("replace", arguments[1])
    elif name in ACTIONS:
        _add(ACTIONS[name], arguments[0] or ".")


def _add(action: str, path: Any, flags: int = 0) -> None:
    if _log is not None and isinstance(path, str | bytes | os.PathLike):
        name = os.fsdecode(path)
        folder = "" if os.path.isabs(name) else os.getcwd()
        status = events.status_of(name)
        _log.append(
            Event(action, name, folder, flags, status, False, events.is_importing_library())
        )
