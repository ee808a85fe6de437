"""The attributes and globals that each stage's code can reach, and a hash of their state.

A method reaches the attributes that it takes from `self`. One that uses `self` in any other way can reach them all.
"""

import functools
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import luigi

from luigi_mapreduce.cache.modules import UserCode, is_library_class
from luigi_mapreduce.cache.value_hash import (
    ATTRIBUTE_LOADS,
    Slot,
    ValueHash,
    hash_value,
    instructions,
    members,
)
from luigi_mapreduce.dag.kind import MARKS, RUN_OPTIONS
from luigi_mapreduce.dag.luigi_compat import IDENTITY_ATTRIBUTES, REPORTERS

SELF, EVERYTHING = "self", "*"
LUIGIS = frozenset({*dir(luigi.Task), "task_id", *IDENTITY_ATTRIBUTES, *REPORTERS})
OURS = frozenset({MARKS, "_upstream_results"})
# The hooks that no stage calls, and those that only a later stage does. Every other hook counts for Map.
BEFORE_STAGES = frozenset(
    {
        "init_local",
        "extra_files",
        "extra_modules",
        "requires_local",
        "requires_hadoop",
        "jobconfs",
        "sample",
    }
)
OF_MERGE = frozenset({"finish", "chart", "notes", "partition_by"})
OF_REDUCE = frozenset({"reducer", "init_reducer", "final_reducer", "columns", "writer"})


class CodeDependencies:
    """A look at a job, or at its class alone, as it is now. Each value is hashed once, when first asked for."""

    def __init__(
        self, job: Any, may_import: bool = False, shared: "CodeDependencies | None" = None
    ) -> None:
        """Take the hashes of globals from `shared`, so that none is hashed a second time."""
        self.job = job
        self.kind: Any = job if isinstance(job, type) else type(job)
        self.classes = [each for each in self.kind.__mro__ if not is_library_class(each)]
        self.code = UserCode(self.classes, may_import=may_import)
        self.states: dict[Slot, ValueHash] = {}
        self.namespaces: dict[Slot, dict[str, Any]] = {}
        self.attributes = {} if job is self.kind else own_attributes(job)
        self._names = {
            *self.attributes,
            *(name for each in self.classes for name in members(each)),
        } - LUIGIS
        self._uses: dict[Slot, set[Slot]] = {}
        if shared:
            self.namespaces |= shared.namespaces
            for slot in shared._shared_slots():
                self.states[slot] = shared.states[slot]
                self._uses[slot] = shared._uses[slot]

    def stages(self, common_options: Iterable[str], reducer_only: Iterable[str]) -> list[set[Slot]]:
        """The slots that bear on Map, on Reduce and on Merge. Each set holds those before it."""
        names = self._names - BEFORE_STAGES - set(common_options)
        library = [each for each in self.kind.__mro__ if each not in self.classes]
        hooks = {
            name for name in names if any(name in vars(each) for each in library)
        } | names & OF_REDUCE
        of_reduce = OF_REDUCE | set(reducer_only)
        entries = (
            hooks - of_reduce - OF_MERGE,
            (hooks | names & of_reduce) - OF_MERGE,
            hooks | names & OF_MERGE,
        )
        reached = [self.follow(each) for each in entries]
        # An option, or data that none of the user's code names, may be for any stage.
        options = {name for name, _ in self.kind.get_params()}
        unnamed = {
            name for name in names - self._named() if not callable(getattr(self.job, name, None))
        }
        rest = [
            name
            for name in names & options | unnamed
            if (SELF, name) not in reached[1] | reached[2]
        ]
        always = self.follow(
            ["version", *(name for name in rest if self.state((SELF, name)).digest)]
        )
        return [set().union(always, *reached[: count + 1]) for count in range(3)]

    def follow(self, names: Iterable[str]) -> set[Slot]:
        """All that some of the job's attributes lead to."""
        found: set[Slot] = set()
        waiting = [(SELF, name) for name in names]
        while waiting:
            if (slot := waiting.pop()) not in found:
                found.add(slot)
                self.state(slot)
                waiting += self._uses[slot]
        return found

    def follow_all(self) -> set[Slot]:
        """All that `init_local` or any stage can reach."""
        return self.follow(self._names - BEFORE_STAGES | {"init_local"})

    def state(self, slot: Slot) -> ValueHash:
        """What one slot holds."""
        if slot not in self.states:
            uses = self._uses[slot] = set[Slot]()
            state = self.states[slot] = hash_value(
                self._value(slot), self.code, functools.partial(self._stand_in, uses)
            )
            self.namespaces |= state.namespaces
            uses.update(state.namespaces)
            for function in state.functions:
                is_method = slot[0] == SELF and not self._is_static(slot[1])
                uses.update((SELF, name) for name in self._attributes_used(function, is_method))
            if slot == (SELF, EVERYTHING):
                uses.update((SELF, name) for name in self._names - BEFORE_STAGES - set(RUN_OPTIONS))
        return self.states[slot]

    def class_hashes(self) -> dict[Slot, str]:
        """Return the hash of each thing that the class reaches, whatever the job's attributes."""
        of_class = CodeDependencies(self.kind, self.code.may_import, shared=self)
        slots = of_class.follow_all() | self._shared_slots()
        return {slot: found for slot in slots if (found := of_class.states[slot].digest)}

    def _shared_slots(self) -> set[Slot]:
        return {slot for slot in self.states if slot[0] != SELF}

    def names(self, slots: Iterable[Slot]) -> set[str]:
        """Return what the code in some slots names of libraries, as `ValueHash.names` has it."""
        found = {name for slot in slots for name in self.states[slot].names}
        return found - {f".{name}" for name in self._names}

    def libraries(self) -> list[str]:
        """Return the modules of libraries that have been reached."""
        return sorted({name for state in self.states.values() for name in state.packages if name})

    def holds(self, slot: Slot) -> bool:
        """A name in the code may also be a built-in's, or one that is set only as a task runs."""
        return bool(self._value(slot))

    def all_classes(self) -> dict[str, type]:
        """The job's own, and the others of the user's that have been reached."""
        classes = [
            *self.classes,
            *(kind for state in self.states.values() for kind in state.classes),
        ]
        return {
            f"class {each.__qualname__} of {each.__module__}".replace("__mp_", "__"): each
            for each in classes
        }

    def modules(self) -> list[str]:
        """The user's modules that have been reached."""
        classes = self.all_classes().values()
        functions = [function for state in self.states.values() for function in state.functions]
        names = {
            *(each.__module__ for each in (*classes, *functions)),
            *(module for module, _ in self.namespaces),
        }
        names = {name.replace("__mp_main__", "__main__") for name in filter(None, names)}
        return sorted(name for name in names if self.code.has_module(name))

    def _value(self, slot: Slot) -> Any:
        module, name = slot
        if module != SELF:
            return tuple(
                self.namespaces[slot][each] for each in {name} & self.namespaces[slot].keys()
            )
        defined = [vars(each)[name] for each in self.classes if name in vars(each)]
        own = [self.attributes[name]] if name in self.attributes else []
        return (*own, *(each for each in defined if not isinstance(each, luigi.Parameter)))

    def _stand_in(self, uses: set[Slot], value: Any) -> Any:
        if value is self.job and value is not self.kind:
            uses.add((SELF, EVERYTHING))
            return (SELF,)
        if isinstance(value, type):
            return (value.__qualname__,) if value in self.classes else None
        if isinstance(value, luigi.Parameter):
            return type(value), *(
                each for each in vars(value).items() if each[0] not in ("_counter", "description")
            )
        return (type(value), own_attributes(value)) if isinstance(value, luigi.Task) else None

    def _attributes_used(self, function: FunctionType, is_method: bool) -> Iterator[str]:
        top = function.__code__
        this = top.co_varnames[0] if is_method and top.co_argcount else None
        for code, operations in instructions(top):
            # A decorator's `*args` holds the job under no name.
            if (
                (is_method and not this)
                or "super" in code.co_names
                or any(self._is_own_class(function, name) for name in code.co_names)
            ):
                yield from self._names.intersection(code.co_names)
            load = "LOAD_DEREF" if this in (*code.co_cellvars, *code.co_freevars) else "LOAD_FAST"
            for at, (operation, names) in enumerate(operations):
                names = names if isinstance(names, tuple) else (names,)
                if this and load in operation and this in names:
                    following, name = next(
                        each for each in operations[at + 1 :] if each[0] != "COPY"
                    )
                    if names[-1] == this and following in ATTRIBUTE_LOADS:
                        yield from (
                            (name, EVERYTHING)
                            if name in LUIGIS and name not in REPORTERS
                            else (name,)
                        )
                    elif names[-1] != this or following != "STORE_ATTR":
                        yield EVERYTHING

    def _is_own_class(self, function: FunctionType, name: str) -> bool:
        return any(function.__globals__.get(name) is each for each in self.classes)

    def _is_static(self, name: str) -> bool:
        return any(isinstance(vars(each).get(name), staticmethod) for each in self.classes)

    def _named(self) -> set[str]:
        functions = (
            value
            for each in self.classes
            for value in vars(each).values()
            if isinstance(value, FunctionType)
        )
        return {name for function in functions for name in function.__code__.co_names}


def own_attributes(task: Any) -> dict[str, Any]:
    """What a task holds, less what Luigi and the scheduling of a job keep on it."""
    return {
        name: value for name, value in vars(task).items() if name not in LUIGIS and name not in OURS
    }
