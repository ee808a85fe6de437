"""The user's program, as it bears on a job: what to import, and what it has changed since.

A job's code runs in another interpreter, which imports its modules anew. So this module finds the
globals that the program has changed, which that would miss.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, ModuleType

from luigi_mapreduce.cache import bytecode
from luigi_mapreduce.cache.modules import UserCode, user_modules
from luigi_mapreduce.cache.value_hash import Slot
from luigi_mapreduce.dag import luigi_compat, script
from luigi_mapreduce.dag.code_dependencies import CodeDependencies
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.dag.serialized_job import SCRIPTS
from luigi_mapreduce.errors import RunError

LOADED_BY_SERVER = ("luigi_mapreduce", "luigi", "polars")

# For each job class, the hashes of what it reached before the `luigi` command made any task.
_as_imported: dict[type, dict[Slot, str]] = {}


@dataclass(frozen=True)
class Imports:
    """What another interpreter must import before it can have the job."""

    libraries: tuple[str, ...]
    """The installed modules that the user's modules have imported, and the server has not."""
    modules: tuple[str, ...]
    files: tuple[str, ...]
    homes: tuple[str, ...]
    """The packages that are the user's own code even if they are installed."""


def note_classes_as_imported(classes: list[type]) -> None:
    """Hash the job classes straight after the `luigi` command has imported them.

    What is still the same later on is taken from the server's own import. That has a fixed hash
    seed, so even the order of `list(some_set)` is the same in every run.
    """
    if _stale_module(UserCode(())):
        sys.stdout.flush()
        os.execv(sys.executable, sys.orig_argv)  # Nothing has run yet.
    shared = None
    for kind in classes:
        shared = CodeDependencies(kind, shared=shared)
        _as_imported[kind] = shared.class_hashes()


def has_noted_imports() -> bool:
    """Return True once `note_classes_as_imported` has been called."""
    return bool(_as_imported)


def changed_since_import(dependencies: CodeDependencies) -> dict[Slot, str]:
    """Return the hash of each thing that a job's class reaches, unless it is as it was imported."""
    if module := _stale_module(dependencies.code):
        raise RunError(
            f"Python ran an old compiled copy of {module}, which was edited twice in one second. "
            "That copy is now deleted: run again."
        )
    imported = _as_imported.get(dependencies.kind, {})
    hashes = dependencies.class_hashes()
    return {slot: found for slot, found in hashes.items() if imported.get(slot) != found}


def is_importable(name: str) -> bool:
    """Return False for a script, a notebook, and a module that builds as it is being imported."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return name not in SCRIPTS and spec is not None and not getattr(spec, "_initializing", False)


def imports_for(dependencies: CodeDependencies) -> Imports:
    """Return the program's own modules, then the job's, and the libraries that it needs."""
    code = dependencies.code
    names = [luigi_compat.typed_arguments().get("core_module") or ""]
    names += script.imported_modules(code)
    names += [dependencies.kind.__module__, *dependencies.modules()]
    modules = tuple(filter(is_importable, dict.fromkeys(names)))
    files = tuple(str(getattr(sys.modules[name], "__file__", "")) for name in modules)
    used = [name for module in modules for name in _modules_named_by(sys.modules[module])]
    if not is_importable(dependencies.kind.__module__):
        used += dependencies.libraries()
    used += kind_of(dependencies.job).libraries()
    libraries = [name for name in dict.fromkeys(used) if _is_further_library(name, code)]
    return Imports(tuple(libraries), modules, files, code.homes)


def _modules_named_by(module: ModuleType) -> Iterator[str]:
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type | FunctionType):
            yield str(value.__module__)


def _is_further_library(name: str, code: UserCode) -> bool:
    package = name.partition(".")[0]
    is_loaded = package in sys.stdlib_module_names or package in LOADED_BY_SERVER
    return not is_loaded and is_importable(name) and not code.has_module(name)


def flush_module_files() -> None:
    """Write out what the files hold that the user's modules keep open."""
    for module in user_modules(UserCode(())):
        for value in list(vars(module).values()):
            if isinstance(value, io.IOBase):
                with suppress(OSError, ValueError):
                    value.flush()


def _stale_module(code: UserCode) -> str:
    """Return the name of a module of the user's whose old compiled code this process has run."""
    try:
        modules = [each for each in user_modules(code) if each.__name__ not in SCRIPTS]
        stale = [each for each in modules if bytecode.remove_if_stale(str(each.__file__))]
    except OSError as error:
        raise RunError(f"{error.filename} is older than its source. Delete it.") from None
    return stale[0].__name__ if stale else ""
