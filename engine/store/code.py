"""Fingerprints of a job's code, as far as it bears on each stage.

The user's modules are found by following imports from the job's class. A stage's fingerprint leaves out the methods
that only later stages call, and with them the options that only those methods mention. Where that cannot be told for
sure, everything counts.
"""

import ast
import dis
import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import polars as pl

from engine import __version__
from engine.hashing import digest
from engine.store.stamps import stamp

ROOT = Path(__file__).parents[2]
OUR_PACKAGES = ("engine", "tasks")
LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
# Code that uses one of these can reach any method or option without naming it.
REFLECTION = {"getattr", "attrgetter", "vars", "__dict__", "param_kwargs", "to_str_params", "task_id", "eval"}
IMPORTERS = ("import_module", "__import__")
PLAIN = (str, bytes, int, float, bool, type(None), os.PathLike)


@dataclass(frozen=True)
class Module:
    path: str
    tree: ast.Module
    digest: str
    imports: frozenset[str]


@cache
def product() -> str:
    """Our own code, and the versions that shape stored work."""
    sources = sorted(path for package in OUR_PACKAGES for path in (ROOT / package).rglob("*.py"))
    return digest(__version__, pl.__version__, sys.version_info[:2], [path.read_bytes() for path in sources])


class Code:
    """The source behind some classes. It is read when they are defined, so that it is the code that runs."""

    def __init__(self, classes: Collection[type]) -> None:
        self.classes = classes
        self.modules: dict[str, Module] = {}
        self.libraries: dict[str, str] = {}
        self._own_packages = {each.__module__.partition(".")[0] for each in classes}
        for each in classes:
            self._visit(each.__module__)
            loaded = vars(sys.modules[each.__module__]).values() if each.__module__ in sys.modules else ()
            for module in [value for value in loaded if isinstance(value, ModuleType)]:
                self._visit(module.__name__)

    def files(self) -> dict[str, str]:
        """A fingerprint for each part, by the name under which a change to it is reported."""
        sources = {module.path: module.digest for module in self.modules.values()}
        return {**sources, **self.libraries, "luigi-mapreduce": product(), "the job's constants": self._live(())}

    def fingerprint(self, later: Collection[str], options: dict[str, str]) -> str:
        """Of the code and options that bear on a stage, given the names of the methods that only later ones call."""
        everywhere = {name for module in self.modules.values() for name in _mentions(module.tree, (), ())}
        jobs = {each.__name__ for each in self.classes}
        here = {name for module in self.modules.values() for name in _mentions(module.tree, jobs, later)}
        if here & (REFLECTION | set(later)) or not self._has_source:
            later, here = (), everywhere
        used = {name: value for name, value in options.items() if name in here or name not in everywhere}
        sources = {name: _dump(module.tree, jobs, later) for name, module in self.modules.items()}
        return digest(
            product(), sources, self.libraries, used, self._live(later), [c.__qualname__ for c in self.classes]
        )

    @property
    def _has_source(self) -> bool:
        return all(each.__module__ in self.modules for each in self.classes)

    def _live(self, later: Collection[str]) -> str:
        """What the source does not show: constants set from the environment or in a notebook, and its code."""
        members = [
            (name, value)
            for each in self.classes
            for name, value in sorted(vars(each).items())
            if name not in later
            and not name.startswith(("_abc", "_namespace", "_code"))
            and (callable(value) or not name.startswith("__"))
        ]
        seen: set[int] = set()
        return digest([(name, list(_constants(value, seen, deep=not self._has_source))) for name, value in members])

    def _visit(self, name: str) -> None:
        top = name.partition(".")[0]
        if name in self.modules or top in self.libraries or top in sys.stdlib_module_names or not top:
            return
        if top in OUR_PACKAGES and not name.startswith("tasks.jobs.") and _is_ours(top):
            return
        path = _source_path(name)
        if path is None:
            return
        if not path.endswith(".py") or (top not in self._own_packages and any(part in path for part in LIBRARIES)):
            # Installing another release rewrites the file.
            self.libraries[top] = digest(stamp(_source_path(top) or path))
            return
        try:
            self.modules[name] = _parse(name, path, stamp(path))
        except (OSError, SyntaxError):
            return
        for imported in self.modules[name].imports:
            self._visit(imported)


@cache
def _parse(name: str, path: str, _stamp: object) -> Module:
    source = Path(path).read_bytes()
    tree = ast.parse(source)
    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
    return Module(path, tree, digest(source), frozenset([name.rpartition(".")[0], *_imports(tree, package)]))


def _is_ours(package: str) -> bool:
    return (_source_path(package) or "").startswith(str(ROOT / package))


def _source_path(name: str) -> str | None:
    """Where a module is, found without importing it: a mapper may import it only when it runs."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    search = None
    spec = None
    for part in name.split("."):
        if spec and not search:
            return None
        spec = PathFinder.find_spec(part, search)
        if spec is None:
            return None
        search = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in IMPORTERS:
            yield from (str(each.value) for each in node.args[:1] if isinstance(each, ast.Constant))


def _kept(node: ast.AST, jobs: Collection[str], later: Collection[str]) -> Iterable[ast.AST]:
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.ClassDef) and node.name in jobs:
        return [child for child in children if not (isinstance(child, ast.FunctionDef) and child.name in later)]
    return children


def _mentions(node: ast.AST, jobs: Collection[str], later: Collection[str]) -> Iterator[str]:
    if isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and (node.id in REFLECTION or node.id in later):
        yield node.id
    for child in _kept(node, jobs, later):
        yield from _mentions(child, jobs, later)


def _dump(node: ast.AST, jobs: Collection[str], later: Collection[str]) -> Any:
    if isinstance(node, ast.Module | ast.ClassDef):
        return [getattr(node, "name", ""), [_dump(child, jobs, later) for child in _kept(node, jobs, later)]]
    return ast.dump(node)


def _constants(value: Any, seen: set[int], deep: bool) -> Iterator[Any]:
    """Plain values, followed through functions. Only `deep` looks into what a running job might change."""
    if isinstance(value, PLAIN) or type(value).__module__ in ("re", "datetime", "decimal"):
        yield repr(value)
    elif id(value) in seen:
        return
    elif isinstance(value, frozenset) or (deep and isinstance(value, set)):
        yield sorted(repr(list(_constants(item, seen, deep))) for item in value)
    elif isinstance(value, tuple) or (deep and isinstance(value, list)):
        yield [list(_constants(item, seen, deep)) for item in value]
    elif deep and isinstance(value, dict):
        yield [list(_constants(item, seen, deep)) for item in value.items()]
    elif isinstance(value, property | staticmethod | classmethod):
        yield from _constants(value.fget if isinstance(value, property) else value.__func__, seen, deep)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, list(_constants(value.co_consts, seen, deep))
    elif isinstance(value, FunctionType) and not any(part in value.__code__.co_filename for part in LIBRARIES):
        seen.add(id(value))
        read, written = _globals_used(value.__code__)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in sorted(read - written)]
        yield from _constants((value.__code__, value.__defaults__, *cells, *named), seen, deep)
    elif deep and isinstance(value, type) and value.__module__ == "__main__":
        seen.add(id(value))
        yield from _constants(tuple(item for name, item in vars(value).items() if name[:2] != "__"), seen, deep)


def _globals_used(code: CodeType) -> tuple[set[str], set[str]]:
    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    written = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_read, inner_written = _globals_used(inner)
            read, written = read | inner_read, written | inner_written
    return read, written
