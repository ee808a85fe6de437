"""The attributes and globals that each stage's code can reach, and a hash of each.

A method reaches the attributes that it takes from `self`. A method that uses `self` in any other
way, as in `helper(self)`, reaches them all.
"""

from collections.abc import Iterable, Iterator
from functools import partial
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
from luigi_mapreduce.dag.kind import MARKS, RUN_OPTIONS, input_names, mapper_name
from luigi_mapreduce.dag.luigi_compat import IDENTITY_ATTRIBUTES, REPORTERS
from luigi_mapreduce.kernels.record.costly import Calls

SELF = "self"
"""What stands in a slot, in place of a module, for an attribute of the job."""
EVERYTHING = "*"
LUIGIS = frozenset({*dir(luigi.Task), "task_id", *IDENTITY_ATTRIBUTES, *REPORTERS})

# The hooks that no stage calls, and those that only a later stage does. Any other counts for Map.
BEFORE_STAGES = frozenset(
    {
        "init_local",
        "extra_files",
        "extra_modules",
        "requires_local",
        "requires_hadoop",
        "jobconfs",
        "dask_cluster",
        "sample",
    }
)
OF_MERGE = frozenset({"finish", "check_result", "chart", "notes", "partition_by"})
OF_REDUCE = frozenset({"reducer", "init_reducer", "final_reducer", "columns", "writer"})


class CodeDependencies:
    """A look at a job, or at its class alone, as it is now. Each value is hashed at most once."""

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
        defined = {name for each in self.classes for name in members(each)}
        self._names = (defined | self.attributes.keys()) - LUIGIS
        self._uses: dict[Slot, set[Slot]] = {}
        if shared:
            self.namespaces |= shared.namespaces
            for slot in shared._global_slots():
                self.states[slot] = shared.states[slot]
                self._uses[slot] = shared._uses[slot]

    def stages(self, common_options: Iterable[str], reducer_only: Iterable[str]) -> list[set[Slot]]:
        """Return the slots that bear on Map, on Reduce and on Merge. Each has those before it."""
        names = self._names - BEFORE_STAGES - set(common_options)
        library = [each for each in self.kind.__mro__ if each not in self.classes]
        hooks = {name for name in names if any(name in vars(each) for each in library)}
        hooks |= names.intersection(map(mapper_name, input_names(self.job)))
        reduce_hooks = names & (OF_REDUCE | set(reducer_only))
        merge_hooks = names & OF_MERGE
        of_map = self.follow(hooks - reduce_hooks - merge_hooks)
        of_reduce = of_map | self.follow(reduce_hooks - merge_hooks)
        of_merge = of_reduce | self.follow(merge_hooks)
        of_any = self.follow(["version", *self._unclaimed(names, of_merge)])
        return [of_any | of_map, of_any | of_reduce, of_any | of_merge]

    def follow(self, names: Iterable[str]) -> set[Slot]:
        """Return all that some of the job's attributes lead to."""
        found: set[Slot] = set()
        waiting = [(SELF, name) for name in names]
        while waiting:
            slot = waiting.pop()
            if slot not in found:
                found.add(slot)
                self.state(slot)
                waiting += self._uses[slot]
        return found

    def follow_all(self) -> set[Slot]:
        """Return all that `init_local` or any stage can reach."""
        return self.follow(self._names - BEFORE_STAGES | {"init_local"})

    def state(self, slot: Slot) -> ValueHash:
        """Return the hash of what one slot holds, and note the slots that it leads to."""
        if slot in self.states:
            return self.states[slot]
        owner, name = slot
        uses: set[Slot] = set()
        state = hash_value(self._value(slot), self.code, partial(self._stand_in, uses))
        uses.update(state.namespaces)
        is_method = owner == SELF and not self._is_static(name)
        for function in state.functions:
            uses.update((SELF, used) for used in self._attributes_used(function, is_method))
        if slot == (SELF, EVERYTHING):
            uses.update((SELF, each) for each in self._names - BEFORE_STAGES - set(RUN_OPTIONS))
        self.namespaces |= state.namespaces
        self.states[slot] = state
        self._uses[slot] = uses
        return state

    def class_hashes(self) -> dict[Slot, str]:
        """Return the hash of each thing that the class reaches, whatever the job's attributes."""
        of_class = CodeDependencies(self.kind, self.code.may_import, shared=self)
        slots = of_class.follow_all() | self._global_slots()
        return {slot: found for slot in slots if (found := of_class.states[slot].digest)}

    def names(self, slots: Iterable[Slot]) -> set[str]:
        """Return what the code in some slots names of libraries, as `ValueHash.names` has it."""
        found = {name for slot in slots for name in self.states[slot].names}
        return found - {f".{name}" for name in self._names}

    def libraries(self) -> list[str]:
        """Return the modules of libraries that have been reached."""
        return sorted({name for state in self.states.values() for name in state.packages if name})

    def modules(self) -> list[str]:
        """Return the user's modules that have been reached."""
        names = {module for module, _ in self.namespaces}
        names.update(kind.__module__ for kind in self.all_classes().values())
        for state in self.states.values():
            names.update(function.__module__ for function in state.functions)
        names = {_as_in_parent(name) for name in names if name}
        return sorted(filter(self.code.has_module, names))

    def all_classes(self) -> dict[str, type]:
        """Return the job's own classes, and the others of the user's that have been reached."""
        reached = [kind for state in self.states.values() for kind in state.classes]
        return {
            f"class {kind.__qualname__} of {_as_in_parent(kind.__module__)}": kind
            for kind in (*self.classes, *reached)
        }

    def holds(self, slot: Slot) -> bool:
        """Return False for a name that is a built-in's, or is set only as a task runs."""
        return bool(self._value(slot))

    def _unclaimed(self, names: set[str], reached: set[Slot]) -> Iterator[str]:
        """Yield the options, and the data that no method names, which may be for any stage."""
        options = {name for name, _ in self.kind.get_params()}
        named = self._named_by_methods()
        for name in names:
            is_data = name not in named and not callable(getattr(self.job, name, None))
            is_unreached = (SELF, name) not in reached
            if (name in options or is_data) and is_unreached and self.state((SELF, name)).digest:
                yield name

    def _global_slots(self) -> set[Slot]:
        return {slot for slot in self.states if slot[0] != SELF}

    def _value(self, slot: Slot) -> tuple[Any, ...]:
        """Return a global, or an attribute with each definition of it. There may be none."""
        owner, name = slot
        if owner != SELF:
            namespace = self.namespaces[slot]
            return (namespace[name],) if name in namespace else ()
        own = [self.attributes[name]] if name in self.attributes else []
        defined = [vars(each)[name] for each in self.classes if name in vars(each)]
        return (*own, *(each for each in defined if not isinstance(each, luigi.Parameter)))

    def _stand_in(self, uses: set[Slot], value: Any) -> Any:
        """Return what to hash in place of the job, its classes, and Luigi's own objects."""
        if value is self.job and value is not self.kind:
            uses.add((SELF, EVERYTHING))
            return (SELF,)
        if isinstance(value, type):
            return (value.__qualname__,) if value in self.classes else None
        if isinstance(value, luigi.Parameter):
            left_out = ("_counter", "description")
            return type(value), *(pair for pair in vars(value).items() if pair[0] not in left_out)
        if isinstance(value, Calls):
            return value.bearing_on_result
        if isinstance(value, luigi.Task):
            return type(value), own_attributes(value)
        return None

    def _attributes_used(self, function: FunctionType, is_method: bool) -> Iterator[str]:
        top = function.__code__
        this = top.co_varnames[0] if is_method and top.co_argcount else None
        for code, operations in instructions(top):
            # A decorator's `*args` holds the job under no name.
            has_no_name = is_method and not this
            names_class = any(self._is_own_class(function, name) for name in code.co_names)
            if has_no_name or names_class or "super" in code.co_names:
                yield from self._names.intersection(code.co_names)
            if this:
                is_in_closure = this in (*code.co_cellvars, *code.co_freevars)
                load = "LOAD_DEREF" if is_in_closure else "LOAD_FAST"
                yield from _attributes_taken(this, load, operations)

    def _is_own_class(self, function: FunctionType, name: str) -> bool:
        return any(function.__globals__.get(name) is each for each in self.classes)

    def _is_static(self, name: str) -> bool:
        return any(isinstance(vars(each).get(name), staticmethod) for each in self.classes)

    def _named_by_methods(self) -> set[str]:
        values = (value for each in self.classes for value in vars(each).values())
        methods = (value for value in values if isinstance(value, FunctionType))
        return {name for method in methods for name in method.__code__.co_names}


def own_attributes(task: Any) -> dict[str, Any]:
    """Return what a task holds, less what Luigi and the engine keep on it."""
    return {
        name: value for name, value in vars(task).items() if name not in LUIGIS and name != MARKS
    }


def _attributes_taken(this: str, load: str, operations: list[tuple[str, Any]]) -> Iterator[str]:
    """Yield the attribute that follows each load of `self`, or EVERYTHING if it is passed on."""
    for position, (operation, argument) in enumerate(operations):
        # From Python 3.13, one operation may load two variables.
        variables = argument if isinstance(argument, tuple) else (argument,)
        if load not in operation or this not in variables:
            continue
        following, name = next(each for each in operations[position + 1 :] if each[0] != "COPY")
        if variables[-1] != this:
            yield EVERYTHING
        elif following in ATTRIBUTE_LOADS:
            yield name
            # Luigi's own members, such as `input()`, may read any parameter.
            if name in LUIGIS and name not in REPORTERS:
                yield EVERYTHING
        elif following != "STORE_ATTR":
            yield EVERYTHING


def _as_in_parent(module: str) -> str:
    """A spawned process knows its parent's script by another name."""
    return module.replace("__mp_main__", "__main__")
