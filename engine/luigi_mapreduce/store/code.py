"""Fingerprints of a job's code, as far as it bears on each stage.

The user's modules are found by following imports from the job's class. A stage's fingerprint leaves out the methods
that only later stages call, and with them the options that only those methods mention. Where that cannot be told for
sure, everything counts.
"""

import ast
import copy
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import polars as pl

from luigi_mapreduce.hashing import digest
from luigi_mapreduce.store.constants import Constants, Slot, module_name
from luigi_mapreduce.store.stamps import Stamp, stamp
from luigi_mapreduce.version import __version__

ROOT = Path(__file__).parents[2]
OUR_PACKAGES = ("luigi_mapreduce",)
STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or os.devnull)
LIBRARIES = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
# Code that uses one of these can reach any method or option without naming it.
REFLECTION = {"getattr", "attrgetter", "vars", "__dict__", "param_kwargs", "to_str_params", "task_id", "eval"}
IMPORTERS = ("import_module", "__import__")
ENVIRONMENT_READ = re.compile(r"(\w+\.)?(environ|environ\.get|getenv)")


@dataclass(frozen=True)
class Module:
    path: str
    stamp: Stamp | None
    tree: ast.Module
    digest: str
    imports: frozenset[str]


# An imported module runs as it was read, whatever happens to its file, until a reload gives it another spec.
_imported: dict[str, tuple[object, Module]] = {}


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
        # The files that a task may yet import, and so must not change under a run.
        self.not_imported: dict[str, Stamp | None] = {}
        self._values: dict[Slot, str] = {}
        self._homes = {each.__module__ for each in classes}
        self._roots = sorted({*self._homes, *(name for home in self._homes for name in _sources_of_globals(home))})
        self._follow(self._roots)

    def now(self) -> "Code":
        """With what can change after the classes are defined: constants, and modules that are imported late."""
        code = self._follow_again()
        late = code.modules.keys() - sys.modules.keys() - self._homes
        code.not_imported = {code.modules[name].path: code.modules[name].stamp for name in late}
        code._values = code.constants().digests()
        return code

    def constants(self) -> Constants:
        return Constants(self.classes, {*self.modules, *self._homes, "__main__"})

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a run, which may change the job's globals, and import modules that must then count as they were."""
        with self.constants().discounting_changes():
            try:
                yield
            finally:
                self._follow_again()

    def is_edited(self) -> bool:
        """Whether another process would import other source than this one runs."""
        return any(stamp(each.path) != each.stamp for each in self.modules.values())

    def files(self) -> dict[str, str]:
        """A fingerprint for each part, by the name under which a change to it is reported."""
        return {
            **{module.path: module.digest for module in self.modules.values()},
            **self.libraries,
            **{f"${name}": digest(repr(os.environ.get(name))) for name in self._variables(())},
            "luigi-mapreduce": product(),
            "the job or a constant that it uses": self._live(()),
        }

    def fingerprint(self, later: Collection[str], options: dict[str, str]) -> str:
        """Of the code and options that bear on a stage, given the names of the methods that only later ones call."""
        everywhere, here = (set(_mentions(self._nodes(left_out), left_out)) for left_out in ((), later))
        if here & (REFLECTION | set(later)) or not self._homes <= self.modules.keys():
            later, here = (), everywhere | options.keys()
        used = {name: value for name, value in options.items() if name in here or name not in everywhere}
        sources = {module_name(name): _dump(module.tree, self._jobs, later) for name, module in self.modules.items()}
        variables = {name: repr(os.environ.get(name)) for name in self._variables(later)}
        return digest(product(), sources, self.libraries, used, variables, self._live(later))

    @property
    def _jobs(self) -> set[str]:
        return {each.__name__ for each in self.classes}

    def _live(self, later: Collection[str]) -> str:
        values = [(slot, value) for slot, value in self._values.items() if slot[1] not in later]
        return digest([each.__qualname__ for each in self.classes], values)

    def _nodes(self, later: Collection[str]) -> Iterator[ast.AST]:
        jobs = self._jobs
        waiting: list[ast.AST] = [module.tree for module in self.modules.values()]
        while waiting:
            yield (node := waiting.pop())
            waiting += _kept(node, jobs, later)

    def _variables(self, later: Collection[str]) -> Iterator[str]:
        """The environment variables that the source reads by name."""
        for node in self._nodes(later):
            match node:
                case ast.Subscript(reader, ast.Constant(str(name)), ast.Load()) | ast.Call(
                    reader, [ast.Constant(str(name)), *_]
                ) if ENVIRONMENT_READ.fullmatch(ast.unparse(reader)):
                    yield name

    def _follow_again(self) -> "Code":
        code = copy.copy(self)
        code.modules = {name: module for name, module in self.modules.items() if name in self._homes}
        code.libraries = {}
        code._follow([*self._roots, *(name for module in code.modules.values() for name in module.imports)])
        return code

    def _follow(self, names: Iterable[str]) -> None:
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in self.modules and (module := self._visit(name)):
                self.modules[name] = module
                waiting += module.imports

    def _visit(self, name: str) -> Module | None:
        top = name.partition(".")[0]
        if not top or top in self.libraries or is_ours(name):
            return None
        path = _source_path(name)
        if path is None or (top in sys.stdlib_module_names and _is_standard(top)):
            return None
        is_own = any(home.partition(".")[0] == top for home in self._homes)
        if not is_own and any(part in path for part in LIBRARIES):
            # Installing another release rewrites the file.
            self.libraries[top] = digest(stamp(_source_path(top) or path))
        elif not path.endswith(".py"):
            self.libraries[name] = digest(stamp(path))
        else:
            with suppress(OSError, SyntaxError):
                return _module(name, path)
        return None


def is_ours(module: str) -> bool:
    top = module.partition(".")[0]
    return top in OUR_PACKAGES and (_source_path(top) or "").startswith(str(ROOT / top))


def _is_standard(module: str) -> bool:
    """A user's statistics.py is not."""
    path = _source_path(module)
    return path is None or os.path.realpath(path).startswith(tuple(map(os.path.realpath, STANDARD_LIBRARY)))


def _sources_of_globals(home: str) -> Iterator[str]:
    """The modules that a module has taken something from, which is all that a notebook shows of its imports."""
    for value in list(getattr(sys.modules.get(home), "__dict__", {}).values()):
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, FunctionType | type):
            yield value.__module__ or ""


def _module(name: str, path: str) -> Module:
    spec = getattr(sys.modules.get(name), "__spec__", None) or sys.modules.get(name)
    if spec is None:
        return _parse(name, path, stamp(path))
    if name not in _imported or _imported[name][0] is not spec:
        _imported[name] = spec, _parse(name, path, stamp(path))
    return _imported[name][1]


@cache
def _parse(name: str, path: str, read_at: Stamp | None) -> Module:
    source = Path(path).read_bytes()
    tree = ast.parse(source)
    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
    return Module(path, read_at, tree, digest(source), frozenset([name.rpartition(".")[0], *_imports(tree, package)]))


def _source_path(name: str) -> str | None:
    """Where a module is, found without importing it: a mapper may import it only when it runs."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    top, *parts = name.split(".")
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    for part in parts:
        search = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(search)) if search else None
    return spec.origin if spec and spec.has_location else None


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


def _mentions(nodes: Iterable[ast.AST], later: Collection[str]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Name(name, ast.Load()) if name in REFLECTION or name in later:
                yield name


def _dump(node: ast.AST, jobs: Collection[str], later: Collection[str]) -> Any:
    if isinstance(node, ast.Module | ast.ClassDef):
        return [getattr(node, "name", ""), [_dump(child, jobs, later) for child in _kept(node, jobs, later)]]
    return ast.dump(node)
