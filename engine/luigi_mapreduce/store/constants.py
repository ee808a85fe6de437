"""What a job's source does not show: the values that its code reaches, wherever they came from.

A stop list read at import, a setting that a script assigns and a function from a notebook all show here.
"""

import dis
import os
import re
from argparse import Namespace
from collections.abc import Collection, Container, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import polars as pl

from luigi_mapreduce.hashing import digest

PLAIN = (str, bytes, int, float, complex, range, type(None), os.PathLike, Enum)
PLAIN_MODULES = ("datetime", "decimal", "fractions", "zoneinfo")
# What Python, Luigi and we keep on a task's class.
BOOKKEEPING = {"_abc_impl", "_namespace_at_class_time", "_unconsumed_params", "_code"}

# A module or a class, and a name in it.
Slot = tuple[str, str]


class Value(NamedTuple):
    digest: str
    reaches: frozenset[Slot]


# For a value that a run left behind, such as a filled cache: what was there before.
_before_run: dict[tuple[Slot, Value], Value] = {}


class Constants:
    """A look at the members of some classes, followed through the functions and classes of `modules`."""

    def __init__(self, classes: Collection[type], modules: Container[str]) -> None:
        self._classes, self._modules = classes, modules
        self._objects = {(each.__qualname__, name): value for each in classes for name, value in _members(each)}
        self._members = list(self._objects)
        self._values: dict[Slot, Value] = {}

    def digests(self) -> dict[Slot, str]:
        """For each member, a hash of all that it reaches."""
        return {member: digest(sorted(self._reached(member).items())) for member in self._members}

    @contextmanager
    def discounting_changes(self) -> Iterator[None]:
        """What a run does to its own globals is no reason to run again."""
        self.digests()
        try:
            yield
        finally:
            after = Constants(self._classes, self._modules)
            after.digests()
            for slot in self._values.keys() & after._values.keys():
                if (now := after._read(slot)) != self._values[slot]:
                    _before_run[slot, now] = self._values[slot]

    def _reached(self, member: Slot) -> dict[Slot, str]:
        found, waiting = {}, [member]
        while waiting:
            if (slot := waiting.pop()) not in found:
                if slot not in self._values:
                    value = self._read(slot)
                    self._values[slot] = _before_run.get((slot, value), value)
                found[slot] = self._values[slot].digest
                waiting += self._values[slot].reaches
        return found

    def _read(self, slot: Slot) -> Value:
        walk = _Walk(self._modules)
        described = walk.describe(self._objects.get(slot))
        self._objects |= walk.reaches
        return Value(digest(described), frozenset(walk.reaches))


class _Walk:
    def __init__(self, modules: Container[str]) -> None:
        self.reaches: dict[Slot, Any] = {}
        self._modules = modules
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Any:
        """A value as plain data that is the same in every process. A library's own objects are None."""
        if isinstance(value, PLAIN) or type(value).__module__ in PLAIN_MODULES:
            return repr(value)
        if isinstance(value, tuple):
            return list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, map(self.describe, value)))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.describe(value.co_consts)
        if isinstance(value, pl.Expr):
            return str(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        if (parts := self._parts(value)) is None:
            return None
        self._seen[id(value)] = len(self._seen), value
        return type(value).__name__, self.describe(parts)

    def _parts(self, value: Any) -> tuple[Any, ...] | None:
        match value:
            case list():
                return tuple(value)
            case dict() | MappingProxyType():
                return tuple(value.items())
            case re.Pattern():
                return value.pattern, value.flags
            case property():
                return (value.fget,)
            case cached_property():
                return (value.func,)
            case partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return (value.__func__,)
            case FunctionType() if value.__globals__.get("__name__") in self._modules:
                self._reach(value.__globals__, *_names(value.__code__))
                return value.__code__, value.__defaults__, value.__kwdefaults__, *_cells(value)
            case type():
                return (*value.__bases__, *_members(value)) if value.__module__ in self._modules else None
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            return (attributes["__wrapped__"],)
        kind = type(value)
        if (
            kind.__module__ in self._modules
            or kind.__module__[:7] == "luigi_m"
            or kind in (Namespace, SimpleNamespace)
        ):
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
            return kind, *attributes.items(), *slots
        return None

    def _reach(self, namespace: dict[str, Any], names: frozenset[str], attributes: frozenset[str]) -> None:
        for name in names & namespace.keys():
            value = self.reaches[module_name(namespace["__name__"]), name] = namespace[name]
            if isinstance(value, ModuleType) and value.__name__ in self._modules:
                self._reach(vars(value), attributes - {name}, attributes - {name})


def module_name(name: str) -> str:
    """A spawned process knows its parent's script by another name."""
    return "__main__" if name == "__mp_main__" else name


def _members(kind: type) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in sorted(vars(kind).items())
        if name not in BOOKKEEPING and (isinstance(value, FunctionType) or not name.startswith("__"))
    ]


def _cells(function: FunctionType) -> Iterator[Any]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # The cell behind super() holds the class, whose later methods must not count for an earlier stage.
        if name != "__class__":
            with suppress(ValueError):  # Not yet assigned.
                yield cell.cell_contents


@cache
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that code reads, and every name that it uses."""
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    read = frozenset(step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return read.union(*(each for each, _ in inner)), frozenset(code.co_names).union(*(each for _, each in inner))
