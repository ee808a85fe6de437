"""What the user's code does before a build, as it is imported or run. That may set a library's state, unseen."""

import ast
import dis
import os
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from luigi_mapreduce import audit
from luigi_mapreduce.cache.modules import (
    INSTALLED,
    OURS,
    STANDARD,
    UserCode,
    imports_in,
    source_digest,
)
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.storage.stamps import Stamp, stamp

NO_DATA = (*STANDARD, "/dev/", "/proc/", "/sys/")
# A script goes on to run its jobs. From then on only what it has a library load is part of them.
SCRIPTS = ("__main__", "__mp_main__")
MOST_FILES_A_LINE = 1000


class TopLevel(NamedTuple):
    """A module's statements other than definitions, as a hash; and the lines of those that may set a library up."""

    digest: str
    imports: list[str]
    setup_lines: list[int]


_top_levels: "WeakKeyDictionary[Any, tuple[Any, TopLevel]]" = WeakKeyDictionary()
# By a module's name and a line of its top level: the files that were opened there, as they were then.
_opened: dict[tuple[str, int], dict[str, Stamp | None]] = {}
# By a module's name and a library's: the files that the one has had the other load, from any of its lines.
_given_to_libraries: dict[tuple[str, str], dict[str, Stamp | None]] = {}


def effects(names: Iterable[str], libraries: Container[str], code: UserCode) -> dict[str, str]:
    """Hashes of what some modules and their imports do, and of the files that they or some libraries have loaded."""
    found: dict[str, str] = {}
    for (caller, library), files in _given_to_libraries.items():
        found.update(_loaded(caller, files) if library in libraries else ())
    waiting, seen = list(names), set()
    while waiting:
        name = waiting.pop()
        if (
            name not in seen
            and (module := sys.modules.get(name))
            and code.has_module(name)
            and not source_digest(name)
        ):
            seen.add(name)
            # A module runs as it was read, whatever happens to its file, until a reload gives it another spec.
            if module not in _top_levels or _top_levels[module][0] is not module.__spec__:
                _top_levels[module] = module.__spec__, _top_level(module)
            top = _top_levels[module][1]
            found[f"the top level of {name}"] = top.digest
            found.update(
                each
                for line in top.setup_lines
                for each in _loaded(name, _opened.get((name, line), {}))
            )
            waiting += [name.rpartition(".")[0], *top.imports]
    return {label: each for label, each in found.items() if each}


def _loaded(module: str, files: dict[str, Stamp | None]) -> Iterator[tuple[str, str]]:
    """A file that has changed since it was loaded stands for what it held then, which only its stamp can name."""
    source = getattr(sys.modules.get(module), "__file__", None)
    for path, was in files.items():
        if os.path.isfile(path) and was:
            name = os.path.relpath(path, os.path.dirname(source) or ".") if source else path
            name = os.fsencode(name).decode(errors="replace")
            yield (
                f"{name}, which {module} loads,",
                file_digest(path) if stamp(path) == was else digest(was),
            )


def _top_level(module: Any) -> TopLevel:
    statements: list[ast.stmt] = []
    with suppress(AttributeError, OSError, SyntaxError, TypeError, ValueError):
        statements = ast.parse(Path(module.__file__).read_bytes()).body
    definitions = {
        name: each for each in statements if _only_defines(each) for name in _defined_by(each)
    }
    # Unless the module is the script, nothing under `if __name__ == "__main__"` has run.
    is_script = module.__name__ in SCRIPTS
    found = [
        each
        for each in statements
        if not _only_defines(each) and (is_script or not _is_for_script(each))
    ]
    last_class = max(
        (each.lineno for each in statements if isinstance(each, ast.ClassDef)), default=0
    )
    setup = [
        each
        for each in found
        if _may_set_up(each, module) and (each.lineno < last_class or not is_script)
    ]
    lines = [
        line for each in setup for line in range(each.lineno, (each.end_lineno or each.lineno) + 1)
    ]
    for statement in found:
        used = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        found += [definitions.pop(each) for each in used if each in definitions]
    imports = list(imports_in(statements, module.__package__))
    return TopLevel(digest(list(map(ast.dump, found))) if found else "", imports, lines)


def _may_set_up(statement: ast.stmt, module: Any) -> bool:
    """Whether it makes a call only for its effect. What goes into a global is hashed for the stages that use it."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner = next(
                (each.id for each in ast.walk(node.value.func) if isinstance(each, ast.Name)), ""
            )
            if not isinstance(vars(module).get(owner), dict | list | set):
                return True
    return False


def _is_for_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _defined_by(statement: ast.stmt) -> list[str]:
    """The functions and values that an effect may use. A class is left out, or a job's every edit would count."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return [
            node.id
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
        ]
    return [statement.name] if isinstance(statement, ast.FunctionDef) else []


def _only_defines(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets):
            return all(isinstance(target, ast.Name | ast.Tuple) for target in targets)
        case ast.Expr(value):
            return isinstance(value, ast.Constant)
    return isinstance(
        statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.AnnAssign
    )


def _importing(frame: FrameType | None) -> FrameType | None:
    """The top level that has led to a call, unless it has only imported another module or started a build."""
    while frame and frame.f_code.co_name != "<module>":
        if (
            frame.f_code.co_name == "_find_and_load"
            or frame.f_globals.get("__name__") == "luigi.worker"
        ):
            return None
        frame = frame.f_back
    return frame


def _setting_up_library(innermost: FrameType) -> tuple[str, str] | None:
    """The module and the installed library between which a call has led here, if it is made only for its effect."""
    library, caller = "", None
    for frame, _ in walk_stack(innermost):
        file = frame.f_code.co_filename
        if file.startswith(OURS) or frame.f_globals.get("__package__") == "luigi":
            return None
        if any(part in file for part in INSTALLED):
            library = library if caller else frame.f_globals.get("__name__", "").partition(".")[0]
        elif not file.startswith(STANDARD):
            caller = caller or frame
    if caller and library and _drops_result(caller.f_code, caller.f_lasti):
        return caller.f_globals.get("__name__", ""), library
    return None


@lru_cache
def _drops_result(code: CodeType, call: int) -> bool:
    return (
        next((each.opname for each in dis.get_instructions(code) if each.offset > call), "")
        == "POP_TOP"
    )


def _note_opened(name: Any, _mode: object, flags: int) -> None:
    if not flags & os.O_ACCMODE and (frame := _importing(sys._getframe())):
        with suppress(
            OSError, TypeError, ValueError
        ):  # A descriptor, or a bad name that `open` will tell of.
            path = os.path.abspath(os.fsdecode(name))
            if path.startswith(NO_DATA) or any(part in path for part in INSTALLED):
                return
            records = [
                _opened.setdefault((frame.f_globals.get("__name__", ""), frame.f_lineno), {})
            ]
            if call := _setting_up_library(sys._getframe(2)):
                records.append(_given_to_libraries.setdefault(call, {}))
            for files in records:
                if len(files) < MOST_FILES_A_LINE:
                    files[path] = stamp(path)


audit.listeners["open"].append(_note_opened)
