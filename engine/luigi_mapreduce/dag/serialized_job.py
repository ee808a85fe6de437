"""A job packed so that any process can set it up again: a server, an assistant or a Hadoop node."""

import copy
import functools
import io
import operator
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

from luigi_mapreduce.budget import KB
from luigi_mapreduce.cache.value_hash import Slot
from luigi_mapreduce.dag.code_dependencies import SELF, CodeDependencies
from luigi_mapreduce.dag.kind import MARKS, marks_of
from luigi_mapreduce.dag.luigi_compat import IDENTITY_ATTRIBUTES, REPORTERS
from luigi_mapreduce.errors import RunError

LARGE = 64 * KB
SCRIPTS = ("__main__", "__mp_main__")
CACHED_FUNCTION = type(functools.cache(len))
# Another process gets locks of its own.
_UNLOCKED = {type(make()): (make, ()) for make in (threading.Lock, threading.RLock)}


class OtherCode(RunError):
    """Importing the job gives other code or values than the invocation has."""


@dataclass(frozen=True)
class SerializedJob:
    """A job's class, by name or by value, and its state as pickles."""

    module: str
    name: str
    class_hashes: dict[Slot, str]
    """What the class must reach after an import, if that is to serve in place of `by_value`."""
    values: dict[Slot, bytes]
    """The job's attributes, and the globals and class attributes that `init_local` has set."""
    by_value: bytes = b""
    variables: dict[str, str | None] = field(default_factory=dict)
    """The variables that `init_local` has set or removed."""

    def find_class(self, is_trusted: bool = False) -> Any:
        """Return the job's class. With `is_trusted`, the import is known to give the right one."""
        with suppress(AttributeError, KeyError):
            kind = operator.attrgetter(self.name)(sys.modules[self.module])
            if self.module not in SCRIPTS and (is_trusted or self._matches(kind)):
                return kind
        if not self.by_value:
            raise OtherCode(
                f"A worker elsewhere cannot import {self.name} as the command has it. Define the "
                "job in a module, and move a value that differs at each import into init_local."
            )
        kind, values = pickle.loads(self.by_value)
        # What the class uses is put in its modules, where a pickle looks for it.
        for (module, name), value in values.items():
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, value)
        return kind

    def unpack(self, kind: Any) -> Any:
        """Return a new job, and set the globals and class attributes that `init_local` set."""
        job = object.__new__(kind)
        vars(job).update(dict.fromkeys(REPORTERS, _ignore))
        large = (name for (_, name), data in self.values.items() if len(data) > LARGE)
        marks_of(job).large_attributes = frozenset(large)
        values = {slot: _Unpickler(data, job).load() for slot, data in self.values.items()}
        vars(job).update({name: value for (owner, name), value in values.items() if owner == SELF})
        _set_outside(job, {slot: value for slot, value in values.items() if slot[0] != SELF})
        return job

    def _matches(self, kind: Any) -> bool:
        if not self.class_hashes:
            return True
        dependencies = CodeDependencies(kind, may_import=True)
        dependencies.follow_all()
        for slot in self.class_hashes.keys() - dependencies.states.keys():
            if slot[0] in sys.modules:  # Only the job's attributes lead to it.
                dependencies.namespaces[slot] = vars(sys.modules[slot[0]])
                dependencies.state(slot)
        return self.class_hashes.items() <= dependencies.class_hashes().items()


def pickled_values(
    dependencies: CodeDependencies, needed: set[Slot], others: Mapping[Slot, Any] | None = None
) -> dict[Slot, bytes]:
    """Pickle a job's attributes and some other values. One that fails is left out, if it can be."""
    job = dependencies.job
    attributes = dependencies.attributes | {name: vars(job)[name] for name in IDENTITY_ATTRIBUTES}
    values = {**(others or {}), **{(SELF, name): value for name, value in attributes.items()}}
    pickles = {}
    for slot, value in values.items():
        try:
            pickles[slot] = _dumps(value, job)
        except Exception as error:
            if slot in needed:
                raise _cannot_send(".".join(slot), error) from None
    return pickles


def copy_for_role(job: Any) -> Any:
    """Return a second copy of a job within one task. It shares only the large attributes."""
    shared = {MARKS, *marks_of(job).large_attributes}
    own = {name: value for name, value in vars(job).items() if name not in shared}
    second = copy.copy(job)
    try:
        vars(second).update(copy.deepcopy(own, {id(job): second}))
    except TypeError:  # A lock has no copy, but can be made anew as it was for this process.
        vars(second).update(_Unpickler(_dumps(own, job), second).load())
    return second


def class_by_value(dependencies: CodeDependencies) -> bytes:
    """Pickle a job's class with its code and its globals, for where an import gives others."""
    import cloudpickle

    modules = dependencies.modules()
    values = _globals_and_definitions(dependencies, modules)
    # What cannot be hashed seldom pickles, and an import makes it anew.
    made_by_import = {
        id(values[slot]): slot
        for slot, state in dependencies.states.items()
        if slot in values and slot[0] not in SCRIPTS
        if state.digest is None or _fails(cloudpickle.dumps, values[slot])
        if not callable(values[slot])
    }

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in made_by_import:
                return _imported, made_by_import[id(value)]
            if type(value) is CACHED_FUNCTION and dependencies.code.has_module(value.__module__):
                return _cached, (value.__wrapped__, value.cache_parameters())
            return _UNLOCKED.get(type(value)) or super().reducer_override(value)

    def dumps(value: Any) -> bytes:
        file = io.BytesIO()
        Pickler(file).dump(value)
        return file.getvalue()

    with ExitStack() as stack:
        for module in {sys.modules[name] for name in (SCRIPTS[1], *modules) if name in sys.modules}:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return dumps((dependencies.kind, values))
        except Exception as error:
            data = {slot: value for slot, value in values.items() if not callable(value)}
            names = sorted(".".join(slot) for slot, value in data.items() if _fails(dumps, value))
            raise _cannot_send(", ".join(names) or "A global that the job uses", error) from None


def _globals_and_definitions(dependencies: CodeDependencies, modules: list[str]) -> dict[Slot, Any]:
    """Return the user's globals that the job reaches, and what a pickle of its state may name."""
    values = {}
    for slot, state in dependencies.states.items():
        if slot[0] in modules:
            values[slot] = dependencies.namespaces[slot].get(slot[1])
        definitions: list[Any] = [*state.functions, *state.classes]
        for defined in definitions:
            module = sys.modules.get(defined.__module__)
            values[defined.__module__, defined.__qualname__] = getattr(
                module, defined.__qualname__, None
            )
    return {slot: value for slot, value in values.items() if value is not None}


def _set_outside(job: Any, values: dict[Slot, Any]) -> None:
    if not values:
        return
    dependencies = CodeDependencies(job, may_import=True)
    dependencies.follow_all()
    classes = dependencies.all_classes()
    for (owner, name), value in values.items():
        if owner in classes:
            setattr(classes[owner], name, value)
        elif (owner, name) in dependencies.namespaces:
            dependencies.namespaces[owner, name][name] = value


def _cannot_send(name: str, error: Exception) -> RunError:
    advice = "Set it in init_mapper or init_reducer, which run in the worker."
    return RunError(f"{name} cannot be sent to a worker process ({error}). {advice}")


def _ignore(*_: object) -> None:
    """Stand in for a reporter that nobody listens to."""


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _fails(dumps: Callable[[Any], bytes], value: Any) -> bool:
    try:
        dumps(value)
    except Exception:
        return True
    return False


def _the_job() -> None:
    """Stand in a pickle for the job, when one of its own attributes holds it."""


def _dumps(value: Any, job: Any) -> bytes:
    """Pickle by name where that can be done. A lambda or a local class goes by value."""

    def dumps(base: Any) -> bytes:
        class Pickler(base):  # type: ignore[misc]
            def reducer_override(self, each: Any) -> Any:
                if each is job:
                    return _the_job, ()
                usual = getattr(super(), "reducer_override", lambda _: NotImplemented)
                return _UNLOCKED.get(type(each)) or usual(each)

        file = io.BytesIO()
        Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()

    try:
        return dumps(pickle.Pickler)
    except (pickle.PicklingError, AttributeError):
        import cloudpickle

        return dumps(cloudpickle.Pickler)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, job: Any) -> None:
        super().__init__(io.BytesIO(data))
        self._job = job

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _the_job.__name__):
            return lambda: self._job
        return super().find_class(module, name)
