"""Watching what a job's code reads while a task runs.

Python's audit events show files, folders, imports, connections and programs. What raises no event is wrapped.
"""

import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from functools import cache, partial, wraps
from types import CodeType, FrameType, ModuleType
from typing import Any
from urllib.parse import unquote, urlparse

import polars as pl

from luigi_mapreduce import audit
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.modules import OURS, UserCode, imported_packages
from luigi_mapreduce.cache.reads import MISSING, UNTRACKED, WROTE, Reads
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.stacks import innermost_frame
from luigi_mapreduce.storage.stamps import stamp

# What these read on the job's behalf has no say in its result.
BYSTANDERS = ("importlib", "logging", "tempfile", "traceback", "warnings", "inspect", "pdb")
DEVICES = ("/dev/", "/proc/", "/sys/")
STATUS_FIELDS = frozenset(
    f"st_{name}{unit}" for name in ("size", "mtime", "ctime") for unit in ("", "_ns")
)

Wrap = tuple[Any, str, Callable[..., None]]
"""An object, the name of its function, and what to call first with the same arguments."""
Lookup = tuple[Any, str, Callable[..., tuple[str, str] | None]]
"""The same, with a function from those arguments to the kind and the name of what is read."""

_lookers: list[int] = []


class Recorder:
    """One task's reads."""

    def __init__(self, code: UserCode, modules: Iterable[str]) -> None:
        self.reads: Reads = {}
        self._code, self._modules = code, list(modules)
        self._folder, self._thread = os.getcwd(), threading.get_ident()
        self._older_threads = {each.ident for each in threading.enumerate()}
        self._started = time.time_ns()
        self._variables = dict(os.environ)
        self._written: set[str] = set()
        self._writable: set[str] = set()
        self._imports: set[str] = set()

    @contextmanager
    def recording(self, lookups: Iterable[Lookup] = ()) -> Iterator[Reads]:
        """Fill `reads`, also when the task fails. Raises InputChanged if a file changed under the task."""
        _audit_variables()
        before = set(sys.modules)
        try:
            with ExitStack() as stack:
                others = [
                    (owner, name, partial(self._looked_up, what)) for owner, name, what in lookups
                ]
                self._wrap([*self._wraps(), *others], stack)
                stack.callback(os.chdir, self._folder)
                listeners = {
                    event: partial(_if_watching, each) for event, each in self._listeners().items()
                }
                stack.enter_context(audit.listening(listeners))
                yield self.reads
        finally:
            self._close(sys.modules.keys() - before)
        for key in reads.changed(
            {key: was for key, was in self.reads.items() if reads.kind_of(key) == "file"}
        ):
            raise InputChanged(f"{reads.label(key)} changed while it was being read.")

    def _note(self, kind: str, name: str, found: str | None = None) -> None:
        """Record a read, if it is the job's and is the first of that thing."""
        if f"{kind}:{name}" not in self.reads and self._jobs_frames():
            self._look(kind, name, found)

    def _look(self, kind: str, name: str, found: str | None = None) -> None:
        if name not in self._written:
            # The job may have moved, but names are from where it began.
            with _looking(), chdir(self._folder) if os.getcwd() != self._folder else nullcontext():
                self.reads.setdefault(
                    f"{kind}:{name}", reads.current(f"{kind}:{name}") if found is None else found
                )

    def _listeners(self) -> dict[str, Callable[..., None]]:
        """What to do with the arguments of each audit event."""
        return {
            "open": self._opened,
            "os.mkdir": lambda path, *_: self._writes(path, is_new=True),
            "os.rename": lambda source, target, *_: self._moved(source, target),
            "sqlite3.connect": self._database,
            "os.environ.__getitem__": self._variable,
            "os.environ.__iter__": lambda _: self._note("variables", ""),
            "import": lambda name, *_: self._imported(name),
            **dict.fromkeys(("os.listdir", "os.scandir"), self._listed),
            **dict.fromkeys(
                ("os.remove", "os.rmdir", "os.truncate"), lambda path, *_: self._writes(path)
            ),
            **dict.fromkeys(("socket.connect", "socket.sendto"), self._connects),
            **dict.fromkeys(
                ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), self._starts
            ),
        }

    def _jobs_frames(self, bystanders: Container[str] = BYSTANDERS) -> list[FrameType]:
        """The calls from the job's code to here. There are none if the read is ours, or a bystander's."""
        frames: list[FrameType] = []
        # A thread that a library has started works for whoever is waiting in the task's.
        here = threading.get_ident()
        for thread in [here] if here in self._older_threads else [here, self._thread]:
            frame = innermost_frame(thread)
            while frame:
                file = frame.f_globals.get("__file__") or frame.f_code.co_filename
                if file not in (__file__, audit.__file__):
                    frames.append(frame)
                    if self._code.has_file(file):
                        return frames
                    if (
                        file.startswith(OURS)
                        or str(frame.f_globals.get("__name__")).partition(".")[0] in bystanders
                    ):
                        return []
                frame = frame.f_back
        return []

    def _name(self, path: Any) -> str:
        """A path as it can be looked up again. It is empty for what is no file."""
        if not isinstance(path, str | bytes | os.PathLike):
            return ""
        name = os.fsdecode(path)
        if name and os.getcwd() != self._folder:
            with _looking():
                name = os.path.realpath(name).removeprefix(self._folder + os.sep)
        if os.path.join(self._folder, name, "").startswith(tuple(reads.scratch_paths)):
            return ""
        return "" if name.startswith(DEVICES) and not name.startswith("/dev/shm") else _tidy(name)

    def _at(self, kind: str, path: Any) -> None:
        if name := self._name(path):
            self._note(kind, name)

    def _opened(self, path: Any, _mode: object, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._writes(path)
        # importlib also loads modules and data by path. What an import statement loads is noted at the end.
        elif (name := self._name(path)) and f"file:{name}" not in self.reads:
            frames = self._jobs_frames(BYSTANDERS[1:])
            if frames and not any(frame.f_code.co_name == "_find_and_load" for frame in frames):
                with suppress(ValueError):
                    name = importlib.util.source_from_cache(name)
                self._look("file", name)
                self._writable.update([name] if flags & os.O_RDWR else [])

    def _listed(self, path: Any) -> None:
        self._at("folder", path or ".")
        if any("stat" in _names_in(frame.f_code) for frame in self._jobs_frames()[-1:]):
            self._at(
                "entries", path or "."
            )  # The status of an entry from `scandir` raises no event.

    def _writes(self, path: Any, is_new: bool = False) -> None:
        if (
            (name := self._name(path))
            and name not in self._written
            and self._jobs_frames(bystanders=())
        ):
            with _looking():
                self._written.update(() if is_new and os.path.exists(name) else (name,))

    def _looked_up(
        self, what: Callable[..., tuple[str, str] | None], *arguments: Any, **options: Any
    ) -> None:
        if read := what(*arguments, **options):
            self._note(*read)

    def _moved(self, source: Any, target: Any) -> None:
        self._writes(source)
        self._writes(target)

    def _connects(self, *_: Any, **__: Any) -> None:
        self._note(UNTRACKED, "opens a connection", "")

    def _starts(self, *_: Any) -> None:
        self._note(UNTRACKED, "starts a program", "")

    def _database(self, database: Any) -> None:
        address = os.fsdecode(database)
        path = unquote(urlparse(address).path) if address.startswith("file:") else address
        if path not in ("", ":memory:"):
            self._opened(path, None, os.O_RDWR)
            self._at("log", f"{path}-wal")
            self._writable.add(self._name(f"{path}-wal"))

    def _asked(self, path: Any = None, *_: Any, **options: Any) -> None:
        """Most callers of `stat` want to know only whether something is there."""
        if options.get("dir_fd") is None and (frames := self._jobs_frames()):
            wants_status = any(
                STATUS_FIELDS.intersection(frame.f_code.co_names) for frame in frames
            )
            self._at("status" if wants_status else "path", path)

    def _scanned(self, source: Any = None, *_: Any, **__: Any) -> None:
        for each in source if isinstance(source, list | tuple) else [source]:
            if isinstance(each, str) and "://" in each.removeprefix("file://"):
                self._connects()
            elif isinstance(each, str | os.PathLike) and self._jobs_frames():
                self._at("pattern", pattern := os.fsdecode(each).removeprefix("file://"))
                with _looking():
                    paths = reads.matching(pattern)
                for path in paths:
                    self._at("file", path)

    def _variable(self, _environment: object, typed: str | bytes) -> None:
        if (
            f"variable:{(name := os.fsdecode(typed))}" not in self.reads
            and "LUIGI_MAPREDUCE" not in name
        ):
            self._note("variable", name, reads.value_digest(name, self._variables.get(name)))

    def _imported(self, name: str, package: str | None = None) -> None:
        if self._jobs_frames():
            self._imports.add(importlib.util.resolve_name(name, package))

    def _wraps(self) -> list[Wrap]:
        readers = [
            name
            for name in vars(pl)
            if name.startswith(("read_", "scan_")) and "database" not in name
        ]
        return [
            *((os, name, self._asked) for name in ("stat", "lstat", "access")),
            *((pl, name, self._scanned) for name in readers),
            (os, "readlink", lambda path, **_: self._at("link", path)),
            (pl, "read_database_uri", self._connects),
            (importlib, "import_module", self._imported),
        ]

    def _wrap(self, wraps: list[Wrap], stack: ExitStack) -> None:
        """Also where the user's modules have imported the function by name."""
        wrappers = {}
        for owner, name, before in wraps:
            real = getattr(owner, name)
            wrappers[id(real)] = _watched(real, before)
            _set(owner, name, wrappers[id(real)], stack)
        for module in filter(None, map(sys.modules.get, self._modules)):
            for name, value in list(vars(module).items()):
                if id(value) in wrappers:
                    _set(module, name, wrappers[id(value)], stack)

    def _close(self, imported: set[str]) -> None:
        for name in self._imports:
            if name.partition(".")[0] not in sys.modules:
                self.reads[f"module:{name.partition('.')[0]}"] = MISSING
        for module in filter(
            None, map(sys.modules.get, (imported if self._imports else set()) | self._imports)
        ):
            if (file := _source(module)) and self._code.has_file(file):
                # What was imported is not known of a file that has been edited since the task began.
                is_edited = (found := stamp(file)) and found.changed > self._started
                self.reads.setdefault(
                    key := f"file:{file}", "edited" if is_edited else reads.current(key)
                )
        for key in reads.changed(
            {key: was for key, was in self.reads.items() if reads.name_of(key) in self._writable}
        ):
            # Nothing shows whether the job or another program changed a file that it had open for both.
            if self.reads.get(f"file:{reads.name_of(key).removesuffix('-wal')}") != MISSING:
                self.reads[f"{UNTRACKED}:reads {reads.name_of(key)} while that changes"] = ""
            self._written.add(reads.name_of(key))
        # A file that the job makes is no input. One that it had and also changes counts as the task left it.
        folders = {os.path.dirname(name) or "." for name in self._written}
        for key, was in list(self.reads.items()):
            kind, _, name = key.partition(":")
            if name in self._written and was == MISSING:
                del self.reads[key]
            elif (name in self._written and kind in reads.KINDS) or (
                kind == "folder" and name in folders
            ):
                self.reads[key] = reads.current(key, was)
        self.reads |= {f"{WROTE}:{name}": "" for name in self._written if os.path.lexists(name)}
        for key in ("variable:TZ", *(f"package:{name}" for name in imported_packages())):
            self.reads.setdefault(key, reads.current(key))


@contextmanager
def _looking() -> Iterator[None]:
    """What the recorder itself reads is not recorded. The job's other threads still are."""
    _lookers.append(threading.get_ident())
    try:
        yield
    finally:
        _lookers.remove(threading.get_ident())


def _is_watching() -> bool:
    return not reads.pauses and threading.get_ident() not in _lookers


def _if_watching(listener: Callable[..., None], *arguments: Any) -> None:
    if _is_watching():
        listener(*arguments)


def _watched(real: Callable[..., Any], before: Callable[..., None]) -> Callable[..., Any]:
    @wraps(real)
    def watched(*arguments: Any, **options: Any) -> Any:
        if _is_watching():
            with suppress(TypeError):  # The real function says what is wrong with its arguments.
                before(*arguments, **options)
        return real(*arguments, **options)

    return watched


def _set(owner: Any, name: str, value: Any, stack: ExitStack) -> None:
    if name in vars(owner):
        stack.callback(setattr, owner, name, vars(owner)[name])
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)


@cache
def _audit_variables() -> None:
    """For good: Python 3.13 may go on calling an old `__getitem__` of a class that is changed often."""

    def tell(event: str, *arguments: Any) -> None:
        audit.hear(event, arguments)

    kind = type(os.environ)
    for name in ("__getitem__", "__iter__"):
        setattr(kind, name, _watched(getattr(kind, name), partial(tell, f"os.environ.{name}")))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    )


def _source(module: ModuleType) -> str | None:
    return vars(module).get("__file__") if isinstance(module, ModuleType) else None


def _tidy(name: str) -> str:
    """Without `./` and the like. `..` stays, since it may pass through a link."""
    return name if ".." in name or not name else os.path.normpath(name)
