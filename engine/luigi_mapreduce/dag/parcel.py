"""A job packed so that any process can set it up again: a fork, a new interpreter, an assistant or a Hadoop node."""

import functools
import importlib
import io
import operator
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import luigi

from luigi_mapreduce.budget import KB
from luigi_mapreduce.cache.modules import UserCode, is_library_class
from luigi_mapreduce.cache.reads import UNTRACKED, Reads, kind_of, still_true
from luigi_mapreduce.cache.recorder import Recorder
from luigi_mapreduce.cache.state import Slot
from luigi_mapreduce.cache.top_level import effects
from luigi_mapreduce.dag import settings
from luigi_mapreduce.dag.kind import marks_of
from luigi_mapreduce.dag.reach import REPORTERS, SELF, Reach
from luigi_mapreduce.errors import RunError

LARGE = 64 * KB
CACHED_FUNCTION = type(functools.cache(len))
# Another process gets locks of its own.
_UNLOCKED = {type(make()): (make, ()) for make in (threading.Lock, threading.RLock)}
# What each job class has read in this process. A cache that it filled would hide that from its next task.
_read_by_class: "WeakKeyDictionary[type, Reads]" = WeakKeyDictionary()


class OtherCode(RunError):
    """Importing the job gives other code or values than the command has."""


@dataclass
class Parcel:
    """A job's class by name, and its state as pickles."""

    module: str
    name: str
    token: str
    """Tells the very class that was packed from a later one of its name."""
    class_digest: str
    """Of all that the class reaches, by which another interpreter knows that it has imported the same."""
    values: dict[Slot, bytes]
    modules: list[str]
    """The user's modules that the job reaches."""
    definitions: list[Slot]
    """The classes and functions among those that a pickle may name."""
    effects: dict[str, str]
    """Of what those modules do as they are imported."""
    packages: list[str]
    calls_hash: bool
    is_live: bool
    """Whether a stage reaches a global that cannot be hashed, such as a connection."""
    typed_settings: settings.Settings
    path: list[str] = field(default_factory=lambda: list(map(str, sys.path)))
    folder: str = field(default_factory=os.getcwd)
    variables: dict[str, str | None] = field(default_factory=dict)
    """Those that `init_local` has set or removed."""
    _loaded: dict[Slot, Any] = field(default_factory=dict)
    _reach: Reach | None = None
    _read: Reads | None = None

    @classmethod
    def of(
        cls,
        reach: Reach,
        needed: set[Slot],
        class_digest: str,
        changed: dict[Slot, Any] | None = None,
    ) -> "Parcel":
        """What cannot be pickled is left behind, unless it is `needed`."""
        job, values = reach.job, {}
        luigis = {
            name: value
            for name, value in vars(job).items()
            if name in ("param_kwargs", "_task_id", "_Task__hash")
        }
        for slot, value in {
            **(changed or {}),
            **{("", n): v for n, v in (reach.attributes | luigis).items()},
        }.items():
            try:
                values[slot] = _dumps(value, job)
            except Exception as error:
                if (slot[0] or SELF, slot[1]) in needed:
                    raise _cannot_send(f"{slot[0] or SELF}.{slot[1]}", error) from None
        states = list(reach.states.values())
        origin = vars(job).get(
            "_parcel"
        )  # A job that came from another interpreter knows what that one saw.
        functions = [each for state in states for each in state.functions]
        defined: list[Any] = [*functions, *(each for state in states for each in state.classes)]
        packages = sorted({name.partition(".")[0] for state in states for name in state.packages})
        return cls(
            reach.kind.__module__.replace("__mp_main__", "__main__"),
            reach.kind.__qualname__,
            reach.kind._token,
            class_digest,
            values,
            reach.modules(),
            sorted(
                {
                    (each.__module__, each.__qualname__)
                    for each in defined
                    if each.__qualname__.isidentifier()
                }
            ),
            origin.effects if origin else effects(reach.modules(), packages, reach.code),
            packages,
            reach.calls_hash(),
            any(
                reach.states[slot].digest is None
                for slot in needed & reach.states.keys()
                if slot[0] != SELF
            ),
            origin.typed_settings if origin else settings.typed(),
        )

    @property
    def is_importable(self) -> bool:
        """Whether another interpreter can find the class by its name."""
        return self.module != "__main__" and "<locals>" not in self.name

    def live_class(self) -> Any:
        """The class, if this process has it as it was packed. A fork has; a new interpreter may have."""
        waiting: list[Any] = [luigi.Task]
        while waiting:
            if vars(kind := waiting.pop()).get("_token") == self.token:
                return kind
            waiting += type.__subclasses__(kind)
        with suppress(AttributeError, KeyError):
            kind = operator.attrgetter(self.name)(sys.modules[self.module])
            if Reach(kind).class_digest() == self.class_digest:
                return kind
        return None

    def import_class(self) -> Any:
        """In a new interpreter: the class, if importing its module gives the same."""
        with suppress(Exception):
            importlib.import_module(self.module)
        return self.live_class()

    def by_value(self, kind: type) -> bytes:
        """The class with its code and its globals, for where importing it would not give the same."""
        import cloudpickle

        reach = Reach(kind)
        slots = reach.follow_all()
        values = {
            slot: getattr(sys.modules.get(slot[0]), slot[1], None) for slot in self.definitions
        }
        values |= {
            slot: reach.namespaces[slot].get(slot[1]) for slot in slots if slot[0] in self.modules
        }
        with ExitStack() as stack:
            for module in {
                sys.modules[name] for name in ("__mp_main__", *self.modules) if name in sys.modules
            }:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)

            class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
                def reducer_override(self, each: Any) -> Any:
                    if isinstance(each, CACHED_FUNCTION) and reach.code.has_module(each.__module__):
                        return _cached, (each.__wrapped__, each.cache_parameters())
                    return _UNLOCKED.get(type(each)) or super().reducer_override(each)

            def dumps(value: Any) -> bytes:
                Pickler(file := io.BytesIO()).dump(value)
                return file.getvalue()

            try:
                return dumps(
                    (kind, {slot: each for slot, each in values.items() if each is not None})
                )
            except Exception as error:
                data = {slot: each for slot, each in values.items() if not callable(each)}
                names = sorted(".".join(slot) for slot, each in data.items() if _fails(dumps, each))
                raise _cannot_send(
                    ", ".join(names) or "A global that the job uses", error
                ) from None

    def load_class(self, by_value: bytes) -> Any:
        """The reverse of `by_value`. What the class uses is put in its modules, where a pickle looks for it."""
        if not by_value:
            raise OtherCode(
                f"A worker elsewhere cannot import {self.name} as the command has it. Define the job in a module, "
                "and move a value that differs each time it is imported into init_local."
            )
        kind, values = pickle.loads(by_value)
        for (module, name), value in values.items():
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, value)
        return kind

    def reach(self, kind: type) -> Reach:
        """What the class reaches, which is the same for each task that this process runs."""
        self._reach = self._reach or Reach(kind)
        return self._reach

    def preload(self) -> None:
        """Unpickle the large values here, so that forks share them. Polars' are left, lest it run before a fork."""
        self.flush()
        for slot, data in self.values.items():
            if len(data) > LARGE and not any(
                word in data for word in (b"polars", b"cloudpickle", b"_the_job")
            ):
                with suppress(Exception):  # Each task then meets the error, and tells it.
                    self._loaded[slot] = pickle.loads(data)

    def unpack(self, kind: Any, is_forked: bool = False) -> Any:
        """A job of its own for one task. This also sets the globals and variables that `init_local` set."""
        job = object.__new__(kind)
        large = frozenset(name for (_, name), data in self.values.items() if len(data) > LARGE)
        vars(job).update(dict.fromkeys(REPORTERS, lambda *_: None), _parcel=self)
        marks_of(job).large_attributes = large
        settings.apply(self.typed_settings)
        sys.path += [each for each in self.path if each not in sys.path]
        values = {
            slot: self._loaded[slot]
            if is_forked and slot in self._loaded
            else _Unpickler(data, job).load()
            for slot, data in self.values.items()
        }
        vars(job).update({name: value for (module, name), value in values.items() if not module})
        if changed := {slot: value for slot, value in values.items() if slot[0]}:
            (reach := Reach(job)).follow_all()
            classes = reach.all_classes()
            for (owner, name), value in changed.items():
                if owner in classes:
                    setattr(classes[owner], name, value)
                elif (owner, name) in reach.namespaces:
                    reach.namespaces[owner, name][name] = value
        return job

    @contextmanager
    def recording(self, job: Any) -> Iterator[Reads]:
        """Around a task: gives what the job's code reads in it, or has read in this process and may have kept."""
        kind = type(job)
        if self._read is None:
            self._read = _read_by_class[kind] = still_true(_read_by_class.get(kind, {}))
        # A cache that was filled at import would hide the reads that filled it.
        for value in self._globals(*kind.__mro__):
            function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
            if isinstance(function, CACHED_FUNCTION):
                function.cache_clear()
        recorder = Recorder(
            UserCode(each for each in kind.__mro__ if not is_library_class(each)), self.modules
        )
        earlier = {name: os.environ.get(name) for name in self.variables}
        try:
            with recorder.recording(settings.lookups()) as reads:
                set_variables(self.variables)
                try:
                    yield reads
                finally:
                    set_variables(earlier)
        finally:
            is_pinned = getattr(job, "version", None) is not None
            for key in [key for key in recorder.reads if is_pinned and kind_of(key) == UNTRACKED]:
                del recorder.reads[key]
            recorder.reads |= self._read
            self._read |= recorder.reads

    def flush(self) -> None:
        """Write out what the user's open files hold, which a fork would repeat or lose."""
        for value in self._globals():
            if isinstance(value, io.IOBase):
                with suppress(OSError, ValueError):
                    value.flush()

    def _globals(self, *classes: type) -> list[Any]:
        """What some classes hold, and the user's modules and their classes."""
        modules = filter(None, map(sys.modules.get, self.modules))
        values = [value for module in modules for value in vars(module).values()]
        owners = {
            *classes,
            *(
                each
                for each in values
                if isinstance(each, type) and each.__module__ in self.modules
            ),
        }
        return [*values, *(value for owner in owners for value in vars(owner).values())]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}, "_reach": None, "_read": None}


@dataclass(frozen=True)
class Prepared:
    """A job after `init_local`, with a hash of each thing that its code reaches, by the name that a user knows."""

    parcel: Parcel
    map: dict[str, str]
    reduce: dict[str, str]
    merge: dict[str, str]
    reducer_only: set[str]
    has_reducer: bool


def pack(job: Any) -> Parcel:
    """A job that has not been prepared, to be prepared in another interpreter."""
    (reach := Reach(job)).follow_all()
    return Parcel.of(reach, reach.follow(["init_local"]), reach.class_digest())


def _cannot_send(name: str, error: Exception) -> RunError:
    advice = "Set it in init_mapper or init_reducer, which run in the worker."
    return RunError(f"{name} cannot be sent to a worker process ({error}). {advice}")


def set_variables(variables: dict[str, str | None]) -> None:
    """Set some environment variables, and remove those that are None."""
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _fails(dumps: Callable[[Any], bytes], value: Any) -> bool:
    with suppress(Exception):
        return not dumps(value)
    return True


def _the_job() -> None:
    """Stands in a pickle for the job, when one of its own attributes holds it."""


def _dumps(value: Any, job: Any) -> bytes:
    """By name where that can be done. A lambda or a local class goes by value."""

    def dumps(base: Any) -> bytes:
        class Pickler(base):  # type: ignore[misc]
            def reducer_override(self, each: Any) -> Any:
                usual = getattr(super(), "reducer_override", lambda _: NotImplemented)
                return (_the_job, ()) if each is job else usual(each)

        Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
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
        return (
            (lambda: self._job)
            if (module, name) == (__name__, "_the_job")
            else super().find_class(module, name)
        )
