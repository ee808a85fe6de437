"""Whose code is whose: the user's, a library's or ours."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

import polars as pl

from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.version import __version__

PACKAGE = Path(__file__).parents[1]
OURS = f"{PACKAGE}{os.sep}"
# The last is where a Hadoop node has them.
INSTALLED = tuple(
    f"{os.sep}{name}{os.sep}"
    for name in ("site-packages", "dist-packages", "luigi-mapreduce-libraries")
)
STANDARD = (
    f"{os.path.dirname(os.__file__)}{os.sep}",
    f"{sysconfig.get_path('stdlib')}{os.sep}",
    "<frozen ",
)


def product() -> str:
    """A hash of our own code, and of the versions that shape stored work."""
    return digest(__version__, pl.__version__, sys.version_info[:3], sources_digest())


class UserCode:
    """All code that is not installed, and the packages in which some classes are defined."""

    def __init__(
        self, classes: Iterable[type], homes: Iterable[str] = (), may_import: bool = False
    ) -> None:
        self.may_import = may_import
        """Whether hashing a function may import the modules of the user's that it imports."""
        tops = [sys.modules.get(each.__module__.partition(".")[0]) for each in classes]
        files = [getattr(top, "__file__", None) or os.devnull for top in tops]
        self.homes = (*homes, *(file.removesuffix("__init__.py") for file in files))
        """The packages that are the user's even if they are installed."""
        self.has_file = cache(self._has_file)

    def has_module(self, name: str) -> bool:
        """Return True for a module of the user's. One with no file is a notebook's or the like."""
        module = vars(sys.modules[name]) if sys.modules.get(name) else {}
        if place := module.get("__file__") or next(iter(module.get("__path__", ())), None):
            return self.has_file(place)
        top = name.partition(".")[0]
        return top not in sys.stdlib_module_names and (top == name or self.has_module(top))

    def imported_by(self, names: Iterable[str]) -> tuple[dict[str, str], set[str]]:
        """The user's modules, by file, and the libraries that importing some modules may import."""
        files: dict[str, str] = {}
        libraries: set[str] = set()
        waiting = list(names)
        while waiting:
            if not (name := waiting.pop()) or name in files or name not in sys.modules:
                continue
            if not self.has_module(name):
                libraries.add(name.partition(".")[0])
            elif (
                str(file := getattr(sys.modules[name], "__file__", "")).endswith(".py")
                and name != "__main__"
            ):
                files[name] = file
                nodes = ast.walk(ast.parse(Path(file).read_bytes()))
                waiting += [
                    name.rpartition(".")[0],
                    *imports_in(nodes, sys.modules[name].__package__),
                ]
        return files, libraries - sys.stdlib_module_names

    def _has_file(self, path: str) -> bool:
        if path.startswith(OURS):
            return False
        is_library = any(part in path for part in INSTALLED) or path.startswith(STANDARD)
        return not is_library or path.startswith(self.homes)


def source_digest(module: str) -> str:
    """Return a hash of the files of a module's package, if that has `FINGERPRINT = "source"`.

    By that a package says that it holds no state but what its source gives, which spares hashing
    all that it defines.
    """
    while module:
        if vars(package := sys.modules.get(module) or sys).get("FINGERPRINT") == "source":
            return sources_digest(Path(package.__file__ or "").parent)
        module = module.rpartition(".")[0]
    return ""


@cache
def sources_digest(folder: Path = PACKAGE) -> str:
    """Return a hash of the source files in a package, by default ours."""
    sources = sorted(os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
    return digest([file_digest(path) for path in sources if path.endswith((".py", ".pyx", ".pxi"))])


def imports_in(nodes: Iterable[ast.AST], package: str | None) -> Iterator[str]:
    """The names that some statements of a module in `package` may import as modules."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def is_library_class(kind: type) -> bool:
    """Whether a base class is ours, Luigi's or Python's."""
    return kind.__module__.partition(".")[0] in (
        "luigi_mapreduce",
        "luigi",
        "builtins",
        "typing",
        "abc",
    )


def installed_packages(code: UserCode, left_out: Set[str] = frozenset()) -> dict[str, list[str]]:
    """Return the file or the folders of each installed package that this process has imported."""
    found = {}
    tops = {name for name in list(sys.modules) if "." not in name}
    for name in tops - sys.stdlib_module_names - left_out:
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None or spec.name != name or name == "luigi_mapreduce":
            continue
        places = list(spec.submodule_search_locations or filter(None, [spec.origin]))
        installed = [place for place in places if any(part in place for part in INSTALLED)]
        if installed and not code.has_module(name):
            found[name] = sorted(set(map(os.path.abspath, installed)))
    return found


def user_modules(code: UserCode) -> list[ModuleType]:
    """Return the loaded modules that are the user's own, and have a source file."""
    modules = [each for each in list(sys.modules.values()) if isinstance(each, ModuleType)]
    files = ((module, str(vars(module).get("__file__"))) for module in modules)
    return [module for module, file in files if file.endswith(".py") and code.has_file(file)]
