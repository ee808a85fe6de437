"""A hash of any value's state that is the same in every process.

It is a hash of the value's pickle, with two changes. A set is taken in no order. And the user's
functions and classes stand as their code, where pickle would give their names. The globals that
they use are noted, to be hashed in turn.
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
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, partialmethod, singledispatchmethod
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    ModuleType,
)
from typing import Any

import polars as pl
import xxhash

from luigi_mapreduce.cache.modules import UserCode, source_digest

SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
# What Python and Luigi keep on a class.
BOOKKEEPING = frozenset({"_abc_impl", "_namespace_at_class_time", "_unconsumed_params"})
BOOKKEEPING |= {"__module__", "__qualname__", "__doc__", "__firstlineno__"}
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
# How numpy, pandas and SQL are asked for the time.
CLOCK_TEXT = re.compile(r"(?i)^(now|today)$|\bnow\(\)|'now'|\bcurrent_(date|time)")

Slot = tuple[str, str]
"""A module's name, and a name in that module."""


@dataclass
class ValueHash:
    """What hashing one value found."""

    digest: str | None = None
    """None if the value cannot be hashed."""
    namespaces: dict[Slot, dict[str, Any]] = field(default_factory=dict)
    """The globals that its code uses, each with the namespace that holds it."""
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    """The modules of libraries that it uses."""
    names: set[str] = field(default_factory=set)
    """What it uses of them, as in `time.time`, and each attribute that it names, as in `.now`."""
    docstrings: list[str] = field(default_factory=list)


def hash_value(
    value: Any, code: UserCode, stand_in: Callable[[Any], Any] = lambda _: None
) -> ValueHash:
    """`stand_in` may give something to hash in an object's place."""
    state = ValueHash()
    with suppress(Exception):
        state.digest = _Hasher(state, code, stand_in).digest(value)
    return state


def members(kind: type) -> dict[str, Any]:
    """Return what a class itself defines, less a library's bookkeeping such as `__fields__`."""
    written = (FunctionType, staticmethod, classmethod, property, str, int)
    return {
        name: value
        for name, value in sorted(vars(kind).items())
        if name not in BOOKKEEPING and (isinstance(value, written) or not name.startswith("__"))
    }


def _closure_values(function: FunctionType) -> list[Any]:
    """Return the values of the variables that a function closes over."""
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not yet assigned.
            found.append(cell.cell_contents)
    return found


def _argument(code: CodeType, instruction: dis.Instruction) -> Any:
    """Python 3.11's `dis` does not look up the names of a call's keywords."""
    if instruction.opname == "KW_NAMES":
        return code.co_consts[instruction.arg or 0]
    is_plain = instruction.argval is None and instruction.opcode not in dis.hasconst
    return instruction.arg if is_plain else instruction.argval


@cache
def instructions(code: CodeType) -> list[tuple[CodeType, list[tuple[str, Any]]]]:
    """The operations, with their arguments, of some code and of all that is nested in it."""
    own = [
        (each.opname, _argument(code, each))
        for each in dis.get_instructions(code)
        if each.opname != "EXTENDED_ARG"
    ]
    nested = (instructions(each) for each in code.co_consts if isinstance(each, CodeType))
    return [(code, own), *(each for some in nested for each in some)]


class _Hasher(pickle.Pickler):
    def __init__(self, state: ValueHash, code: UserCode, stand_in: Callable[[Any], Any]) -> None:
        self._hash = xxhash.xxh3_128()
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.fast = (
            True  # Pickle's own memo tells apart equal strings, by chance of how they were made.
        )
        self._found, self._code, self._stand_in = state, code, stand_in
        self._project = os.getcwd().rstrip("/")
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()

    def write(self, data: Any) -> None:
        self._hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is str and value.startswith(self._project) and self._project:
            # So that a copy of the project has the same hashes.
            return "in the project", value.removeprefix(self._project)
        if kind in SCALARS or kind is tuple:
            return None
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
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
                return _code_parts(value)
            case PurePath():
                return type(value), str(value)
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
                return (self._with_functions(value.serialize()),)
        return self._object(value)

    def _object(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        attributes = vars(value) if kind.__dictoffset__ else {}
        if self._code.has_module(kind.__module__):
            return None
        if "__wrapped__" in attributes and kind is not partial:
            return (attributes["__wrapped__"],)
        # Locks and logs have no say in a result, and variables are recorded as they are read.
        if kind.__module__ == "_thread" or value is os.environ or _is_write_only(value):
            return (kind.__name__,)
        if isinstance(value, io.FileIO | io.BufferedReader | io.TextIOWrapper):
            return "file", str(value.name)  # Its content was recorded as it was opened.
        if (kind.__module__, kind.__name__) == ("sqlite3", "Connection"):
            return (value.serialize() if value.execute("pragma page_count").fetchone()[0] else b"",)
        if isinstance(value, BuiltinFunctionType):
            self._use_name(value)
        if _is_module_method(value):
            self._found.packages.add(type(value.__self__).__module__)
            return "method", value.__name__
        # scikit-learn keeps the address of an attribute, to see later if that was replaced.
        addresses = set(map(id, attributes.values()))
        own = {name: each for name, each in attributes.items() if not _is_among(each, addresses)}
        return (kind, own) if len(own) < len(attributes) else None

    def _use_name(self, value: Any) -> None:
        """Note a function or a class of a library's, or a module that is used whole."""
        if isinstance(value, ModuleType):
            self._found.packages.add(value.__name__)
            self._found.names.add(f"{value.__name__}.*")
        elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            self._found.packages.add(module)
            self._found.names.add(f"{module}.{getattr(value, '__name__', '')}")

    def _with_functions(self, plan: bytes) -> bytes:
        """Note the user's functions in a query, which Polars pickles by module and name."""
        words = {word.decode() for word in re.findall(rb"(?<=\x8c.)[\w.]+", plan, re.DOTALL)}
        for module in (
            sys.modules[word] for word in words & sys.modules.keys() if self._code.has_module(word)
        ):
            self._found.namespaces |= {
                (module.__name__, word): vars(module) for word in words & vars(module).keys()
            }
        return plan

    def _apart(self, value: Any) -> str:
        return _Hasher(self._found, self._code, self._stand_in).digest(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        cells = tuple(_closure_values(function))
        if not self._code.has_file(
            function.__globals__.get("__file__") or function.__code__.co_filename
        ):
            self._use_name(function)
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
        self._found.functions.append(function)
        if source := source_digest(function.__module__ or ""):
            return source, function.__module__, function.__qualname__, *cells
        self._found.docstrings.append(function.__doc__ or "")
        for code, operations in instructions(function.__code__):
            for at, (operation, name) in enumerate(operations):
                if operation in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
                    self._use_global(function.__globals__, name, operations[at + 1 : at + 9])
                elif operation in ATTRIBUTE_LOADS:
                    self._found.names.add(f".{name}")
                elif operation == "LOAD_CONST" and type(name) is str and CLOCK_TEXT.search(name):
                    self._found.names.add(".now")
                elif operation == "IMPORT_NAME":
                    self._use_import(
                        function.__globals__, "." * operations[at - 2][1] + name, code.co_names
                    )
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, *defaults, vars(function), *cells, *self._plug_ins(function)

    def _plug_ins(self, function: FunctionType) -> Iterator[type]:
        """Yield the classes that a function may find with `__subclasses__`."""
        if any("__subclasses__" in code.co_names for code, _ in instructions(function.__code__)):
            waiting = [each for each in function.__globals__.values() if isinstance(each, type)]
            for kind in waiting:
                if self._code.has_module(kind.__module__):
                    yield kind
                    waiting += type.__subclasses__(kind)

    def _class(self, kind: type) -> tuple[Any, ...]:
        if not self._code.has_module(kind.__module__):
            self._use_name(kind)
            return kind.__module__, kind.__qualname__
        self._found.classes.append(kind)
        self._found.docstrings.append(vars(kind).get("__doc__") or "")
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
        if name in ("hash", "__doc__"):
            self._found.names.add(f".{name}")
        is_users = True
        for operation, attribute in following:
            if operation not in ATTRIBUTE_LOADS or not isinstance(
                module := namespace.get(name), ModuleType
            ):
                break
            if not (is_users := self._code.has_module(module.__name__)):
                self._found.packages.add(module.__name__)
            namespace, name = vars(module), attribute
        if not is_users:
            self._use_name(namespace.get(name))
        # In a library, the user may have set a value.
        if (
            is_users
            or type(namespace.get(name, self)) in SCALARS
            or namespace.get(name) is sys.argv
        ):
            self._found.namespaces[_name_of(namespace), name] = namespace

    def _use_import(self, namespace: dict[str, Any], name: str, names: tuple[str, ...]) -> None:
        """Note an import inside a function. The user's own module is imported, to look in it."""
        with suppress(
            Exception
        ):  # The task meets the same error, or has added to the path by then.
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            spec = importlib.util.find_spec(top := name.partition(".")[0])
            if spec and not self._code.has_file(
                spec.origin or next(iter(spec.submodule_search_locations or ()))
            ):
                self._found.packages.add(name)
                self._found.names.update(f"{name}.{each}" for each in (*names, "*"))
            elif spec and spec.origin in ("built-in", "frozen"):
                self._found.names.update(f"{name}.{each}" for each in (*names, "*"))
            elif spec:
                if self._code.may_import:
                    __import__(name, fromlist=names)
                inner = (f"{name}.{each}" for each in names)
                for module in filter(None, map(sys.modules.get, (top, name, *inner))):
                    self._found.namespaces |= {
                        (module.__name__, each): vars(module) for each in names
                    }

    def _use_module(self, module: ModuleType) -> None:
        if self._code.has_module(module.__name__):
            self._use_all(vars(module))
        else:
            self._use_name(module)

    def _use_all(self, namespace: dict[str, Any]) -> None:
        self._found.namespaces |= {
            (_name_of(namespace), name): namespace for name in namespace if name[:2] != "__"
        }


def _code_parts(code: CodeType) -> tuple[Any, ...]:
    """Return what some code does. That leaves out its docstring, which nothing loads."""
    signature = (code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_flags)
    _, operations = instructions(code)[0]
    return code.co_exceptiontable, *signature, *operations


def _is_among(value: Any, addresses: set[int]) -> bool:
    return type(value) is int and value in addresses


def _name_of(namespace: dict[str, Any]) -> str:
    """A spawned process knows its parent's script by another name."""
    return str(namespace.get("__name__", "")).replace("__mp_main__", "__main__")


def _fields(kind: type) -> Iterator[Any]:
    """Yield the fields of a class that a library has made, whose defaults its signature shows."""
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
