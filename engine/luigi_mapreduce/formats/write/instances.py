"""Dataclasses and named tuples as a label and their fields, which is quicker than a pickle.

An instance is taken apart only if putting it together again gives what unpickling would.
"""

import copyreg
import dataclasses
import importlib
import sys
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

LEAVES = frozenset({str, int, float, bool, bytes, type(None), date, datetime, Decimal})
"""The types that cannot lead back to the instance that holds them."""
PICKLING_HOOKS = (
    "__new__",
    "__getattribute__",
    "__reduce__",
    "__reduce_ex__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__getstate__",
    "__setstate__",
)


class Layout(NamedTuple):
    """Where a class is found, and the fields of its instances. A named tuple lists none."""

    module: str
    name: str
    fields: tuple[str, ...]
    has_dict: bool = False

    @property
    def label(self) -> str:
        """Return the layout as it is stored."""
        return " ".join([self.module, self.name, *self.fields])


def take_apart(instance: Any) -> tuple[Any, ...] | None:
    """Return an instance's label and then its fields, or None if it must be pickled."""
    kind: type = type(instance)
    layout = layout_of(kind)
    if layout is None or getattr(sys.modules.get(layout.module), layout.name, None) is not kind:
        return None
    if isinstance(instance, tuple):
        fields = [*instance]
    elif layout.has_dict and tuple(vars(instance)) != layout.fields:
        return None
    else:
        try:
            fields = [object.__getattribute__(instance, name) for name in layout.fields]
        except AttributeError:
            return None
    return (layout.label, *fields) if all(map(_is_flat, fields)) else None


def put_together(parts: Sequence[Any]) -> Any:
    """Return the instance that `take_apart` was given. As in unpickling, no `__init__` runs."""
    layout = parse(parts[0])
    kind = getattr(importlib.import_module(layout.module), layout.name)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts[1:])
    instance = object.__new__(kind)
    for name, value in zip(layout.fields, parts[1:], strict=True):
        object.__setattr__(instance, name, value)
    return instance


@lru_cache(maxsize=256)
def parse(label: str) -> Layout:
    """Return the layout that a label stands for.

    >>> parse("shop Sale item cents").fields
    ('item', 'cents')
    """
    module, name, *fields = map(sys.intern, label.split(" "))
    return Layout(module, name, tuple(fields))


@lru_cache(maxsize=256)
def layout_of(kind: type) -> Layout | None:
    """Return the layout of a dataclass or named tuple that holds its fields and nothing else."""
    if kind in copyreg.dispatch_table or " " in f"{kind.__module__}{kind.__qualname__}":
        return None
    hooks = _own_pickling_hooks(kind)
    if kind.__bases__ == (tuple,) and hasattr(kind, "_fields") and not kind.__dictoffset__:
        is_plain = hooks <= {"__new__", "__getattribute__", "__getnewargs__"}
        return Layout(kind.__module__, kind.__qualname__, ()) if is_plain else None
    if hooks or not dataclasses.is_dataclass(kind):
        return None
    fields = tuple(field.name for field in dataclasses.fields(kind))
    members = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    slots = {name for name, each in members.items() if type(each) is MemberDescriptorType}
    if kind.__dictoffset__:
        is_plain = not slots and not any(hasattr(members.get(name), "__get__") for name in fields)
        is_plain &= not any(hasattr(members.get(name), "__set__") for name in fields)
    else:
        is_plain = slots == set(fields)
    layout = Layout(kind.__module__, kind.__qualname__, fields, bool(kind.__dictoffset__))
    return layout if is_plain else None


def _own_pickling_hooks(kind: type) -> set[str]:
    """Return the hooks that a class overrides, less those that `dataclass` adds for its slots."""
    hooks = {name: getattr(kind, name, None) for name in PICKLING_HOOKS}
    return {
        name
        for name, hook in hooks.items()
        if hook is not getattr(object, name, None)
        and getattr(hook, "__module__", None) != "dataclasses"
    }


def _is_flat(field: Any) -> bool:
    if type(field) in (tuple, list):
        return LEAVES.issuperset(map(type, field))
    return type(field) in LEAVES
