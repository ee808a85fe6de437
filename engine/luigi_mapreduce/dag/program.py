"""The user's program, as it bears on a job: what to import, and what it has changed since.

A job's code runs in another interpreter, which imports its modules anew. So this module finds what
that would miss: a global that the program has changed, and a library that a script has set up.
"""

import ast
import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from luigi_mapreduce.cache import bytecode, top_level
from luigi_mapreduce.cache.modules import UserCode, imports_in, user_modules
from luigi_mapreduce.cache.top_level import Setup
from luigi_mapreduce.cache.value_hash import SCALARS, Slot
from luigi_mapreduce.dag import luigi_compat
from luigi_mapreduce.dag.code_dependencies import CodeDependencies
from luigi_mapreduce.dag.serialized_job import SCRIPTS
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.startup import is_luigi_command

# For each job class, the hashes of what it reached before the `luigi` command made any task.
_as_imported: dict[type, dict[Slot, str]] = {}


@dataclass(frozen=True)
class Imports:
    """What another interpreter must import before it can have the job."""

    modules: tuple[str, ...]
    files: tuple[str, ...]
    homes: tuple[str, ...]
    """The packages that are the user's own code even if they are installed."""


@dataclass(frozen=True)
class ScriptSetup:
    """What a script or a notebook has done to the libraries that a job uses."""

    statement: str = ""
    """The first statement that may have set a library's state."""
    seed: str = ""
    """A hash of the statements that seed a generator of random numbers."""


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


def has_script(code: UserCode) -> bool:
    """Return True if the main program is the user's own, and not a command such as `luigi`."""
    return bool(_script_statements(code))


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
    imported = imports_in(_script_statements(code), None)
    names += [name for name in imported if name in sys.modules and code.has_module(name)]
    names += [dependencies.kind.__module__, *dependencies.modules()]
    if not is_importable(dependencies.kind.__module__):
        names += dependencies.libraries()
    modules = tuple(filter(is_importable, dict.fromkeys(names)))
    files = tuple(str(getattr(sys.modules[name], "__file__", "")) for name in modules)
    return Imports(modules, files, code.homes)


def script_setup(dependencies: CodeDependencies) -> ScriptSetup:
    """Return what the script has done to the job's libraries, as far as its source shows."""
    code = dependencies.code
    libraries = {name.partition(".")[0].removeprefix("_") for name in dependencies.libraries()}
    namespace = vars(sys.modules["__main__"])
    found = top_level.setups(_script_statements(code), namespace, code)
    used = [each for each in found if each.library in libraries]
    seeds = [each for each in used if each.text.rpartition(".")[2] == "seed"]
    others = [each for each in used if each not in seeds and not _is_random_draw(each)]
    return ScriptSetup(
        others[0].text if others else "",
        digest([_with_constants(each, namespace) for each in seeds]) if seeds else "",
    )


def flush_module_files() -> None:
    """Write out what the files hold that the user's modules keep open."""
    for module in user_modules(UserCode(())):
        for value in list(vars(module).values()):
            if isinstance(value, io.IOBase):
                with suppress(OSError, ValueError):
                    value.flush()


def _is_random_draw(setup: Setup) -> bool:
    return setup.library == "random" or ".random." in setup.text


def _with_constants(setup: Setup, namespace: dict[str, Any]) -> tuple[str, list[str]]:
    names = [node.id for node in ast.walk(setup.statement) if isinstance(node, ast.Name)]
    values = [namespace.get(name) for name in names]
    return ast.dump(setup.statement), [repr(each) for each in values if type(each) in SCALARS]


def _script_statements(code: UserCode) -> list[ast.stmt]:
    """Return the script's statements, less its classes, whose methods run in the job's process."""
    statements = [each for source in _script_sources(code) for each in _parsed(source)]
    return [each for each in statements if not isinstance(each, ast.ClassDef)]


def _script_sources(code: UserCode) -> Iterator[str]:
    main = vars(sys.modules["__main__"])
    if file := main.get("__file__"):
        if code.has_file(file) and not is_luigi_command():
            yield from _source_of(file)
    elif isinstance(main.get("In"), list):  # IPython keeps the cells that have run.
        yield from main["In"]
    elif "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    elif history := sys.modules.get("readline"):  # Python's own prompt keeps single lines.
        for number in range(1, history.get_current_history_length() + 1):
            yield (history.get_history_item(number) or "").strip()


@cache
def _source_of(file: str) -> list[str]:
    with suppress(OSError), open(file, encoding="utf-8", errors="replace") as source:
        return [source.read()]
    return []


@cache
def _parsed(source: str) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError):
        return ast.parse(source).body
    return []


def _stale_module(code: UserCode) -> str:
    """Return the name of a module of the user's whose old compiled code this process has run."""
    try:
        modules = [each for each in user_modules(code) if each.__name__ not in SCRIPTS]
        stale = [each for each in modules if bytecode.remove_if_stale(str(each.__file__))]
    except OSError as error:
        raise RunError(f"{error.filename} is older than its source. Delete it.") from None
    return stale[0].__name__ if stale else ""
