"""Recording what a job's code reads, in a process of the job's own.

The tracer sees files, programs and connections. Variables, settings and imports never reach the
kernel as such, so `install` wraps the few functions that they pass through.
"""

import builtins
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from importlib.machinery import PathFinder, SourceFileLoader
from types import FrameType
from typing import Any

from luigi_mapreduce.cache import audit_events, bytecode, reads
from luigi_mapreduce.cache.file_reads import FileReads
from luigi_mapreduce.cache.modules import OURS, UserCode, installed_packages
from luigi_mapreduce.cache.reads import MISSING, UNTRACKED, VOLATILE_VARIABLES, Reads
from luigi_mapreduce.processes import events
from luigi_mapreduce.processes.events import Event

# What these read on the job's behalf has no say in its result.
BYSTANDERS = ("logging", "tempfile", "traceback", "warnings", "inspect", "pdb")
# Polars counts by its version, and Luigi runs none of a job's records.
FOUNDATIONS = ("luigi", "polars")

search_path: list[str] = []
"""The import path of the process that will check the reads."""

_active: "Recording | None" = None
# These were loaded for the library's sake. One counts only if the job imports it too.
_own_packages: set[str] = set()


@dataclass
class Recording:
    """What one task, or one import of a job's modules, has read."""

    code: UserCode
    ignored: tuple[str, ...] = ()
    """Full paths at or under which nothing counts."""
    asks_file_times: bool = False
    sets_program_environment: bool = False
    """Whether the programs that start get only the variables that the job's options give."""
    is_loading: bool = False
    """Whether the job is being loaded, so that all which this process does is the job's doing."""

    reads: Reads = field(default_factory=dict)
    sources: Reads = field(default_factory=dict)
    """What bears on loading, but reaches the result only through the hashes of the job's code."""
    _modules: list[Event] = field(default_factory=list)
    _imported_own: set[str] = field(default_factory=set)
    _variables: dict[str, str] = field(default_factory=dict)
    _listed_variables: set[str] = field(default_factory=set)
    _project: str = ""
    _log: list[Event] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator[Reads]:
        """Fill `reads`, even if the task fails. Raises InputChanged if a file changed under it."""
        global _active
        install()
        self._project = os.getcwd()
        self._variables = dict(os.environ)
        logged = events.logged_by_tracer if events.is_traced else audit_events.logged_by_audit_hook
        try:
            with logged() as self._log:
                _active = self
                try:
                    yield self.reads
                finally:
                    _active = None
        finally:
            os.chdir(self._project)
            try:
                self._finish(self._project, self._log)
            finally:
                reads.scratch_paths.clear()

    def so_far(self) -> Reads:
        """Return what `reads` would hold if the task ended now."""
        with events.unrecorded(), chdir(self._project):
            events.catch_up()
            copy = replace(self, reads=dict(self.reads), sources=dict(self.sources))
            copy._finish(self._project, list(self._log))
        return copy.reads

    def note(
        self, kind: str, name: str, found: str | None = None, caller: FrameType | None = None
    ) -> None:
        """Record a read of something that is no file, if the job's code is behind it."""
        key = f"{kind}:{name}"
        if key not in self.reads and self.is_jobs_call(caller):
            with events.unrecorded():
                self.reads[key] = reads.current(key) if found is None else found

    def is_jobs_call(self, caller: FrameType | None = None) -> bool:
        """Return False if the nearest caller that is no library is the engine, or a bystander."""
        if events.is_paused():
            return False
        frame: FrameType | None = caller or sys._getframe(1)
        while frame:  # `walk_stack` would work out each line's number, which is slow.
            file = frame.f_globals.get("__file__") or frame.f_code.co_filename
            if str(frame.f_globals.get("__name__")).partition(".")[0] in BYSTANDERS:
                return False
            if file.startswith(OURS) and file != __file__:
                return self.is_loading
            if self.code.has_file(file):
                return True
            frame = frame.f_back
        return True  # A library's thread works for the job.

    def note_variable(self, name: str) -> None:
        """Record a variable as it was when the recording began."""
        if name in VOLATILE_VARIABLES:
            return
        found = reads.value_digest(name, self._variables.get(name))
        if name in self._listed_variables:
            self._listed_variables.remove(name)
            self.sources[f"variable:{name}"] = found
        else:
            self.note("variable", name, found)

    def note_all_variables(self) -> None:
        """Many a package copies the whole environment as it loads, and uses next to none of it."""
        if not self.is_loading:
            self.note("variables", "")
        elif self.is_jobs_call():
            self._listed_variables = set(self._variables)
            with events.unrecorded():
                self.sources["variables:"] = reads.current("variables:")

    def note_import(self, name: str) -> None:
        """Record a package that was loaded before the job, and that the job imports as well."""
        package = name.partition(".")[0]
        is_new = package in _own_packages and package not in self._imported_own
        if is_new and not package.removeprefix("_").startswith(FOUNDATIONS) and self.is_jobs_call():
            self._imported_own.add(package)

    def note_source(self, path: str) -> None:
        """Record a module of the user's, which the import system is about to read."""
        self._modules.append(Event("open", path, os.getcwd(), status=events.status_of(path)))

    def note_search(self, name: str, folders: Any, spec: Any) -> None:
        """Record where the import system looked for a module, and what it found."""
        if folders is None:
            if spec is None and name not in sys.stdlib_module_names:
                self.note("module", name, MISSING)
            elif spec and self.is_loading:
                self.sources[f"module:{name}"] = ""
        elif spec is None and not events.is_paused():
            for folder in filter(self.code.has_file, folders):
                stem = os.path.join(folder, name.rpartition(".")[2])
                self._modules += [Event("ask", stem), Event("ask", f"{stem}.py")]

    def _finish(self, project: str, log: list[Event]) -> None:
        packages = installed_packages(self.code, left_out=_own_packages - self._imported_own)
        ignored = [*self.ignored, *reads.scratch_paths]
        for name, locations in packages.items():
            self.reads |= _package_reads(name, tuple(locations))
            ignored += locations
        self.reads["variable:TZ"] = reads.value_digest("TZ", self._variables.get("TZ"))
        self.sources |= {
            key: reads.current(key) for key, value in self.sources.items() if not value
        }

        files = FileReads(project, ignored, self.asks_file_times)
        modules = FileReads(project, (), False) if self.is_loading else files
        for event in log:
            if event.action == "untracked":
                self.reads[f"{UNTRACKED}:{event.path}"] = ""
            else:
                files.add(event)
        for event in self._modules:
            modules.add(event)
        self.reads |= files.reads()
        if self.is_loading:
            self.sources |= modules.reads()
        if not self.sets_program_environment and any(map(_is_of_jobs_program, log)):
            # Nothing shows which variables a program reads, or whether it asks the clock.
            self.reads |= {key: reads.current(key) for key in ("environment:", "date:")}


def note(kind: str, name: str, caller: FrameType) -> None:
    """Record a read of something that is no file, if a recording is running."""
    if _active:
        _active.note(kind, name, caller=caller)


def reads_so_far() -> Reads:
    """Return what the running recording has found, if there is one."""
    return _active.so_far() if _active else {}


def leave_out_loaded_packages() -> None:
    """Take the packages that are loaded now for the library's own. Call it before any job's."""
    _own_packages.update(installed_packages(UserCode(())))


def _is_of_jobs_program(event: Event) -> bool:
    return event.by_program and not event.in_library_import


@cache
def _package_reads(name: str, locations: tuple[str, ...]) -> Reads:
    """A package goes by its name, unless only the job's own change to `sys.path` finds it."""
    is_on_path = all(os.path.dirname(location) in _starting_path() for location in locations)
    keys = [f"package:{name}"] if is_on_path else [f"tree:{location}" for location in locations]
    return {key: reads.current(key) for key in keys}


def _starting_path() -> list[str]:
    return list(map(os.path.abspath, search_path or sys.path))


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """While a recording runs, replace a method by the decorated function."""

    def replace(recorded: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def method(*arguments: Any, **options: Any) -> Any:
            if _active is None or events.is_paused():
                return original(*arguments, **options)
            return recorded(_active, original, *arguments, **options)

        setattr(owner, name, staticmethod(method) if owner is PathFinder else method)

    return replace


@cache
def install() -> None:
    """Wrap the environment and the import system. This is never done in the user's own process."""

    @_wrap(type(os.environ), "__getitem__")
    def get_variable(recording: Recording, original: Any, environment: Any, name: Any) -> Any:
        with suppress(TypeError):  # The original says what is wrong.
            recording.note_variable(os.fsdecode(name))
        return original(environment, name)

    @_wrap(type(os.environ), "__iter__")
    def list_variables(recording: Recording, original: Any, environment: Any) -> Any:
        recording.note_all_variables()
        return original(environment)

    @_wrap(builtins, "__import__")
    def import_name(
        recording: Recording, original: Any, name: str, *arguments: Any, **options: Any
    ) -> Any:
        recording.note_import(name)
        return original(name, *arguments, **options)

    @_wrap(PathFinder, "find_spec")
    def find_spec(
        recording: Recording, original: Any, name: str, path: Any = None, target: Any = None
    ) -> Any:
        # The search lists whole folders, of which only one name matters.
        with events.unrecorded():
            spec = original(name, path, target)
        recording.note_search(name, path, spec)
        return spec

    @_wrap(PathFinder, "find_distributions")
    def find_distributions(_: Recording, original: Any, *arguments: Any, **options: Any) -> Any:
        with events.unrecorded():
            return iter(list(original(*arguments, **options)))

    @_wrap(SourceFileLoader, "get_code")
    def get_code(recording: Recording, original: Any, loader: Any, name: str) -> Any:
        with events.unrecorded():
            if recording.code.has_file(loader.path):
                recording.note_source(loader.path)
                bytecode.remove_if_stale(loader.path)
            return original(loader, name)

    @_wrap(SourceFileLoader, "exec_module")
    def exec_module(recording: Recording, original: Any, loader: Any, module: Any) -> None:
        if recording.code.has_file(loader.path):
            original(loader, module)
            return
        with events.importing_library() if recording.is_jobs_call() else events.unrecorded():
            original(loader, module)
