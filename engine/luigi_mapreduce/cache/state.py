"""A hash of any value's state that is the same in every process.

It is a hash of the value's pickle, with two changes. A set is taken in no order. And the user's functions and classes
stand as their code, where pickle would give their names; the globals that they use are noted, to be hashed in turn.
"""

import dis
import importlib.util
import inspect
import io
import os
import pickle
import re
import struct
import sys
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, partialmethod, singledispatchmethod
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import polars as pl
import xxhash

from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.modules import UserCode, source_digest

SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
# What Python and Luigi keep on a class.
BOOKKEEPING = frozenset({"_abc_impl", "_namespace_at_class_time", "_unconsumed_params", "_token"})
BOOKKEEPING |= {"__module__", "__qualname__", "__doc__", "__firstlineno__"}
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")

Slot = tuple[str, str]
"""A module's name, and a name in that module."""


@dataclass
class State:
    """What hashing one value found."""

    digest: str | None = None
    """None if the value cannot be hashed."""
    namespaces: dict[Slot, dict[str, Any]] = field(default_factory=dict)
    """The globals that its code uses, each with the namespace that holds it."""
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    """The lists, dicts and sets in it, which a run could change."""
    packages: set[str] = field(default_factory=set)
    """The modules of libraries that it uses."""


def state_of(value: Any, code: UserCode, stand_in: Callable[[Any], Any] = lambda _: None) -> State:
    """`stand_in` may give something to hash in an object's place."""
    state = State()
    with suppress(Exception):
        state.digest = _Hasher(state, code, stand_in).digest(value)
    return state


def members(kind: type) -> dict[str, Any]:
    """What a class itself defines. Under a name such as `__fields__`, a library keeps its own bookkeeping."""
    written = (FunctionType, staticmethod, classmethod, property, str, int)
    return {
        name: value
        for name, value in sorted(vars(kind).items())
        if name not in BOOKKEEPING and (isinstance(value, written) or not name.startswith("__"))
    }


def filled_cells(functions: Iterable[FunctionType]) -> list[tuple[CellType, Any]]:
    """The variables that some functions close over, each with its value."""
    found = []
    for cell in (cell for function in functions for cell in function.__closure__ or ()):
        with suppress(ValueError):  # Not yet assigned.
            found.append((cell, cell.cell_contents))
    return found


@cache
def instructions(code: CodeType) -> list[tuple[CodeType, list[tuple[str, Any]]]]:
    """The operations, with their arguments, of some code and of all that is nested in it."""
    own = [
        (each.opname, each.argval)
        for each in dis.get_instructions(code)
        if each.opname != "EXTENDED_ARG"
    ]
    nested = (instructions(each) for each in code.co_consts if isinstance(each, CodeType))
    return [(code, own), *(each for some in nested for each in some)]


class _Hasher(pickle.Pickler):
    def __init__(self, state: State, code: UserCode, stand_in: Callable[[Any], Any]) -> None:
        self._hash = xxhash.xxh3_128()
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.fast = (
            True  # Pickle's own memo tells apart equal strings, by chance of how they were made.
        )
        self._state, self._code, self._stand_in = state, code, stand_in
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()

    def write(self, data: Any) -> None:
        self._hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS or kind is tuple:
            return None
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, list | dict | set):
            self._state.containers.append(value)
        return None if kind is list or kind is dict else self._stand_in(value) or self._parts(value)

    def _parts(self, value: Any) -> tuple[Any, ...] | None:
        """What stands for a value that pickle would refuse, or would not see into."""
        match value:
            case set() | frozenset():
                items = sorted(
                    repr(each) if type(each) in SCALARS else self._apart(each) for each in value
                )
                return type(value), getattr(value, "__dict__", None), *items
            case KeysView() | ValuesView() | ItemsView():
                return "view", *value
            case CodeType():
                names = (
                    value.co_names,
                    value.co_varnames,
                    value.co_argcount,
                    value.co_kwonlyargcount,
                    value.co_flags,
                )
                return value.co_code, value.co_exceptiontable, *names, *value.co_consts
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case ModuleType():
                self._use_module(value)
                return "module", value.__name__
            case property():
                return value.fget, value.fset
            case cached_property() | partialmethod() | singledispatchmethod():
                return tuple((name, each) for name, each in vars(value).items() if name != "lock")
            case staticmethod() | classmethod():
                return (value.__func__,)
            case MappingProxyType():
                return "mapping", *value.items()
            case struct.Struct():
                return (value.format,)
            case pl.Expr():
                return (self._with_functions(value.meta.serialize()),)
            case pl.LazyFrame():
                plan = self._with_functions(value.serialize())
                return plan, *map(reads.contents, reads.scanned_paths(plan))
        return self._object(value)

    def _object(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        attributes = vars(value) if kind.__dictoffset__ else {}
        if self._code.has_module(kind.__module__):
            self._state.containers.append(attributes)
        elif "__wrapped__" in attributes and kind is not partial:
            return (attributes["__wrapped__"],)
        # Locks and logs have no say in a result, and variables are recorded as they are read.
        elif kind.__module__ == "_thread" or value is os.environ or _is_write_only(value):
            return (kind.__name__,)
        elif (kind.__module__, kind.__name__) == ("sqlite3", "Connection"):
            return (value.serialize() if value.execute("pragma page_count").fetchone()[0] else b"",)
        elif _is_module_method(value):
            return ("method", value.__name__)
        return None

    def _with_functions(self, plan: bytes) -> bytes:
        """Polars pickles a function of the user's by its name, where only the name's two words show."""
        words = {word.decode() for word in re.findall(rb"(?<=\x8c.)[\w.]+", plan, re.DOTALL)}
        for module in (
            sys.modules[word] for word in words & sys.modules.keys() if self._code.has_module(word)
        ):
            self._state.namespaces |= {
                (module.__name__, word): vars(module) for word in words & vars(module).keys()
            }
        return plan

    def _apart(self, value: Any) -> str:
        return _Hasher(self._state, self._code, self._stand_in).digest(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        cells = tuple(value for _, value in filled_cells([function]))
        if not self._code.has_file(
            function.__globals__.get("__file__") or function.__code__.co_filename
        ):
            self._state.packages.add(function.__module__ or "")
            # A library's decorator holds the user's function.
            held = [
                vars(function)[name]
                for name in ("__wrapped__", "registry")
                if name in vars(function)
            ]
            return (
                function.__module__,
                function.__qualname__,
                *(held or cells * ("<locals>" in function.__qualname__)),
            )
        self._state.functions.append(function)
        if source := source_digest(function.__module__ or ""):
            return source, function.__module__, function.__qualname__, *cells
        for code, operations in instructions(function.__code__):
            for at, (operation, name) in enumerate(operations):
                if operation in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
                    self._use_global(function.__globals__, name, operations[at + 1 : at + 9])
                elif operation == "IMPORT_NAME":
                    self._use_import(
                        function.__globals__, "." * operations[at - 2][1] + name, code.co_names
                    )
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, *defaults, vars(function), *cells, *self._plug_ins(function)

    def _plug_ins(self, function: FunctionType) -> Iterator[type]:
        """The classes that a function may find with `__subclasses__`: those of its module, and all below them."""
        if any("__subclasses__" in code.co_names for code, _ in instructions(function.__code__)):
            waiting = [each for each in function.__globals__.values() if isinstance(each, type)]
            for kind in waiting:
                if self._code.has_module(kind.__module__):
                    yield kind
                    waiting += type.__subclasses__(kind)

    def _class(self, kind: type) -> tuple[Any, ...]:
        if not self._code.has_module(kind.__module__):
            self._state.packages.add(kind.__module__)
            return kind.__module__, kind.__qualname__
        self._state.classes.append(kind)
        if source := source_digest(kind.__module__):
            return source, kind.__module__, kind.__qualname__
        return (
            kind.__qualname__,
            type(kind),
            *kind.__bases__,
            *members(kind).items(),
            *_fields(kind),
        )

    def _use_global(
        self, namespace: dict[str, Any], name: str, following: list[tuple[str, Any]]
    ) -> None:
        """Of `module.inner.name`, only the last part is used."""
        if name in ("globals", "eval", "exec") and name not in namespace:
            self._use_all(namespace)
        is_users = True
        for operation, attribute in following:
            if operation not in ATTRIBUTE_LOADS or not isinstance(
                module := namespace.get(name), ModuleType
            ):
                break
            if not (is_users := self._code.has_module(module.__name__)):
                self._state.packages.add(module.__name__)
            namespace, name = vars(module), attribute
        # In a library, the user may have set a value.
        if (
            is_users
            or type(namespace.get(name, self)) in SCALARS
            or namespace.get(name) is sys.argv
        ):
            self._state.namespaces[_name_of(namespace), name] = namespace

    def _use_import(self, namespace: dict[str, Any], name: str, names: tuple[str, ...]) -> None:
        """An import inside a function. The user's own module is imported now, to see what it holds."""
        with suppress(
            Exception
        ):  # The task meets the same error, or has added to the path by then.
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            spec = importlib.util.find_spec(top := name.partition(".")[0])
            if spec and not self._code.has_file(
                spec.origin or next(iter(spec.submodule_search_locations or ()))
            ):
                self._state.packages.add(name)
            elif spec and spec.origin not in ("built-in", "frozen"):
                __import__(name, fromlist=names)
                inner = (f"{name}.{each}" for each in names)
                for module in filter(None, map(sys.modules.get, (top, name, *inner))):
                    self._state.namespaces |= {
                        (module.__name__, each): vars(module) for each in names
                    }

    def _use_module(self, module: ModuleType) -> None:
        if self._code.has_module(module.__name__):
            self._use_all(vars(module))
        else:
            self._state.packages.add(module.__name__)

    def _use_all(self, namespace: dict[str, Any]) -> None:
        self._state.namespaces |= {
            (_name_of(namespace), name): namespace for name in namespace if name[:2] != "__"
        }


def _name_of(namespace: dict[str, Any]) -> str:
    """A spawned process knows its parent's script by another name."""
    return str(namespace.get("__name__", "")).replace("__mp_main__", "__main__")


def _fields(kind: type) -> Iterator[Any]:
    """A library that makes a class from its annotations keeps their defaults to itself, but shows a signature."""
    with suppress(TypeError, ValueError):
        for each in (
            inspect.signature(kind).parameters.values() if vars(kind).get("__annotations__") else ()
        ):
            yield each.name, each.default, re.sub(r"0x\w+", "", str(each.annotation))


def _is_write_only(value: Any) -> bool:
    return isinstance(value, io.IOBase) and (
        value.closed or value in (sys.stdout, sys.stderr) or not value.readable()
    )


def _is_module_method(value: Any) -> bool:
    """Such as `random.choice`, whose object is its module's own."""
    owner = getattr(value, "__self__", None) if callable(value) else None
    home = sys.modules.get(type(owner).__module__)
    return owner is not None and getattr(home, getattr(value, "__name__", ""), None) is value
