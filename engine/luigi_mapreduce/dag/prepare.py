"""Making a job ready to run: `init_local`, then a hash of all that each stage reaches, and a parcel for the workers."""

import copy
import os
import sys
from typing import Any

from luigi_mapreduce.cache.modules import product
from luigi_mapreduce.cache.state import Slot, members, state_of
from luigi_mapreduce.dag.kind import common_options, kind_of
from luigi_mapreduce.dag.parcel import Parcel, Prepared, set_variables
from luigi_mapreduce.dag.reach import EVERYTHING, REPORTERS, SELF, Reach
from luigi_mapreduce.hashing import digest


class NeedsFixedSeed(Exception):
    """The job calls `hash()`, whose answers differ between interpreters unless they are started with one seed."""


def prepare(job: Any, command: str) -> Prepared:
    """Run `init_local` on a copy of the job, and hash and pack the outcome. Call it in isolation.

    With no `command`, all of the job runs in this one process.
    """
    job = copy.copy(job)
    vars(job).update(dict.fromkeys(REPORTERS, lambda *_: None))
    before = Reach(job)
    before.follow_all()
    if before.calls_hash() and command and not has_fixed_seed():
        raise NeedsFixedSeed
    class_digest = before.class_digest()
    has_own_init = job.init_local.__qualname__ != "Job.init_local"
    attributes = _class_attributes(before) if has_own_init else {}
    variables = _init_local(job)
    reach = Reach(job) if has_own_init else before
    stages = reach.stages(common_options(type(job)), kind_of(job).reducer_only())
    changed = _set_outside_the_job(before, attributes, reach) if has_own_init else {}
    # Code that can reach everything may well use nothing that cannot be pickled.
    needed = {
        slot for slot in stages[-1] if slot[0] != SELF or (SELF, EVERYTHING) not in stages[-1]
    }
    parcel = Parcel.of(reach, needed | changed.keys(), class_digest, changed)
    parcel.variables = variables
    of_map, of_reduce, of_merge = (
        _digests(reach, slots, parcel, command)
        | kind_of(job).outside_state(of_map=slots is stages[0])
        for slots in stages
    )
    return Prepared(
        parcel,
        of_map,
        of_reduce,
        of_merge,
        kind_of(job).reducer_only(),
        bool(getattr(job, "reducer", None)),
    )


def has_fixed_seed() -> bool:
    """Whether `hash()` answers here as it would in another interpreter with this environment."""
    return not sys.flags.hash_randomization or os.environ.get("PYTHONHASHSEED", "").isdecimal()


def _init_local(job: Any) -> dict[str, str | None]:
    """The variables that it changes, which are put back here and changed again for each task."""
    earlier = dict(os.environ)
    job.init_local()
    variables = {name: os.environ.get(name) for name, _ in os.environ.items() ^ earlier.items()}
    set_variables({name: earlier.get(name) for name in variables})
    return variables


def _class_attributes(reach: Reach) -> dict[Slot, str | None]:
    """A pickle has a class by name, so what is set on one must be found and sent apart."""
    found = {
        (key, name): each
        for key, kind in reach.all_classes().items()
        for name, each in members(kind).items()
    }
    return {
        slot: state_of(each, reach.code).digest
        for slot, each in found.items()
        if not hasattr(each, "__get__")
    }


def _set_outside_the_job(
    before: Reach, attributes: dict[Slot, str | None], after: Reach
) -> dict[Slot, Any]:
    """The globals and class attributes that `init_local` has changed."""
    classes, known = after.all_classes(), before.all_classes()
    changed = {
        (key, name): vars(classes[key])[name]
        for (key, name), each in _class_attributes(after).items()
        if key in known and each != attributes.get((key, name), "")
    }
    for slot in before.namespaces.keys() & after.namespaces.keys() & after.states.keys():
        if before.state(slot).digest != after.state(slot).digest and after.holds(slot):
            changed[slot] = after.namespaces[slot][slot[1]]
    return changed


def _digests(reach: Reach, slots: set[Slot], parcel: Parcel, command: str) -> dict[str, str]:
    job = reach.job
    is_pinned = getattr(job, "version", None) is not None
    found = {
        "luigi-mapreduce": product(),
        "the job's class": digest([each.__qualname__ for each in reach.kind.__mro__]),
    }
    for module, name in slots:
        label, state = (
            f"{reach.kind.__name__ if module == SELF else module}.{name}",
            reach.states[module, name],
        )
        if state.digest is None and (
            module != SELF or ("", name) in parcel.values or name not in vars(job)
        ):
            found[f"{label}, which cannot be hashed,"] = "" if is_pinned else command
        elif state.digest and reach.holds((module, name)):
            found[label] = state.digest
    found |= parcel.effects
    found |= {f"${name}": digest(repr(value)) for name, value in parcel.variables.items()}
    return found | ({"the seed of hash()": str(hash("seed"))} if parcel.calls_hash else {})
