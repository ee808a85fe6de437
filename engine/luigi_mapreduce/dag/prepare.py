"""Making a job ready to run, in a child: `init_local`, then hashes of what each stage reaches."""

import datetime
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from luigi_mapreduce.cache import audit_events, reads, recorder, top_level
from luigi_mapreduce.cache.modules import UserCode, product, user_modules
from luigi_mapreduce.cache.reads import UNTRACKED, Reads
from luigi_mapreduce.cache.recorder import Recording
from luigi_mapreduce.cache.value_hash import Slot, hash_value, members
from luigi_mapreduce.dag import loading, memoizing, program, random_seeds
from luigi_mapreduce.dag.code_dependencies import EVERYTHING, SELF, CodeDependencies
from luigi_mapreduce.dag.kind import common_options, hook, input_names, kind_of, mapper_name
from luigi_mapreduce.dag.program import Imports
from luigi_mapreduce.dag.script import ScriptSetup, statements_of_function
from luigi_mapreduce.dag.serialized_job import SerializedJob, pickled_values
from luigi_mapreduce.dag.surroundings import set_variables
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.processes import events

# The clock and a file's times are read with no system call of their own, so they go by name.
CLOCK = frozenset(
    {
        *(".now", ".today", ".utcnow", "time.*", "time.time", "time.time_ns"),
        *("time.localtime", "time.gmtime", "time.ctime", "time.asctime", "time.strftime"),
    }
)
FILE_TIMES = frozenset(
    {
        *(f".st_{letter}time{unit}" for letter in "amc" for unit in ("", "_ns")),
        *(f"{owner}.get{letter}time" for letter in "amc" for owner in ("", "genericpath")),
    }
)
DOCSTRINGS = frozenset({".__doc__", ".getdoc"})
FORMATS = (SELF, "input_format")
# What a job that has a `version` is not redone for.
PINNED_KINDS = (UNTRACKED, "environment", "date")


@dataclass(frozen=True)
class Prepared:
    """A job after `init_local`, with a hash of each thing that its code reaches, by its name."""

    serialized: SerializedJob
    imports: Imports
    script: ScriptSetup
    map: dict[str, str]
    reduce: dict[str, str]
    merge: dict[str, str]
    reducer_only: set[str]
    has_reducer: bool
    modules: list[str]
    """The user's modules that the job reaches."""
    libraries: list[str]
    uninitialized: SerializedJob | None
    """The job before `init_local`, if that sets a library's state and so must be run again."""
    asks_file_times: bool
    uses_current_file: bool
    hidden_reader: str
    """A library whose reads would be missed where tracing is refused."""
    named_maps: dict[str, dict[str, str]]
    """In a join, the part of `map` that bears on each input."""
    memoized: dict[str, str]
    """A hash of all that each memoized function reaches, by its qualified name."""
    imports_token: str = ""
    load_reads: Reads = field(default_factory=dict)
    """All that these hashes were made from. While that is unchanged, so are they."""

    def load(self, kind: Any = None) -> Any:
        """Return the job as `init_local` left it, in a process that has imported its modules."""
        is_trusted = self.imports_token == loading.loaded.token
        kind = kind or self.serialized.find_class(is_trusted)
        if self.uninitialized:
            self.uninitialized.unpack(kind).init_local()
        return self.serialized.unpack(kind)

    @contextmanager
    def recording(self, job: Any, task: str, ignored: tuple[str, ...] = ()) -> Iterator[Reads]:
        """Seed a task's generators, and give what the job's code reads in it or read on loading."""
        recording = Recording(
            UserCode((), self.imports.homes),
            ignored,
            self.asks_file_times,
            kind_of(job).sets_program_environment,
        )
        found = recording.reads
        random_seeds.seed_task(task, self.script.seed)
        random_seeds.seed_own_generators(task, job, self.modules)
        try:
            with recording.running(), self.with_variables():
                yield found
        finally:
            self._complete(job, found)

    def reads_so_far(self, job: Any) -> Reads:
        """Return what `recording` would give if the task ended now."""
        found = recorder.reads_so_far()
        self._complete(job, found)
        return found

    def _complete(self, job: Any, found: Reads) -> None:
        """Add to a task's reads those of loading the job, and drop what a `version` pins."""
        found |= loading.loaded.reads | self._untracked()
        if hook(job, "version") is not None:
            for key in [key for key in found if reads.kind_of(key) in PINNED_KINDS]:
                del found[key]

    @contextmanager
    def with_variables(self) -> Iterator[Reads]:
        """Set the variables that `init_local` set, for one task. This records no reads."""
        with reads.unrecorded():
            earlier = {name: os.environ.get(name) for name in self.serialized.variables}
            set_variables(self.serialized.variables)
        try:
            yield {}
        finally:
            set_variables(earlier)

    def _untracked(self) -> Reads:
        if self.script.is_guess:
            what = f"uses {self.script.statement}, which code with no source may have set up"
        elif self.script.statement:
            what = f"uses a library that the script sets up, in {self.script.statement}"
        elif self.hidden_reader and not events.is_traced:
            what = f"uses {self.hidden_reader} where tracing is refused"
        else:
            return {}
        return {f"{UNTRACKED}:{what}": ""}


def prepare(
    serialized: SerializedJob,
    imports: Imports,
    script: ScriptSetup,
    before: CodeDependencies,
    invocation_id: str,
) -> Prepared:
    """Run `init_local` on a job of this process's own, and hash and pickle the outcome."""
    job = before.job
    before.follow_all()
    class_hashes = before.class_hashes()
    after = before
    changed: dict[Slot, Any] = {}
    variables: dict[str, str | None] = {}
    if has_own_init_local(job):
        attributes = _class_attributes(before)
        variables = _init_local(job)
        after = CodeDependencies(job, may_import=True)
    stages = after.stages(common_options(type(job)), kind_of(job).reducer_only())
    if after is not before:
        changed = _set_outside_the_job(before, attributes, after)
    of_init = before.follow(["init_local"])
    repeats_init_local = _sets_up_library(before, of_init)

    # Code that can reach everything may well use nothing that cannot be pickled.
    reaches_everything = (SELF, EVERYTHING) in stages[-1]
    needed = {slot for slot in stages[-1] if slot[0] != SELF or not reaches_everything}
    values = pickled_values(after, needed | changed.keys(), changed)

    common = _common_hashes(after, script)
    common |= {f"${name}": digest(repr(value)) for name, value in variables.items()}
    if repeats_init_local:
        common |= _hashes(before, of_init, values, invocation_id)
    of_map, of_reduce, of_merge = (
        common
        | _hashes(after, slots, values, invocation_id)
        | kind_of(job).outside_state(of_map=slots is stages[0])
        for slots in stages
    )
    names = after.names(stages[-1]) | before.names(of_init)
    for module in _own_modules(after):
        names |= top_level.names_at_top(module, after.code)
    return Prepared(
        replace(serialized, class_hashes=class_hashes, values=values, variables=variables),
        imports,
        script,
        of_map,
        of_reduce,
        of_merge,
        kind_of(job).reducer_only(),
        bool(hook(job, "reducer")),
        after.modules(),
        sorted({name.partition(".")[0] for name in after.libraries()}),
        serialized if repeats_init_local else None,
        asks_file_times=not FILE_TIMES.isdisjoint(names),
        uses_current_file=".current_file" in names or (SELF, EVERYTHING) in stages[0],
        hidden_reader=audit_events.hidden_reader(names),
        named_maps={
            name: common | _hashes_of_input(after, name, values, invocation_id)
            for name in input_names(job)
        },
        memoized=_memoized_hashes(after, common, values, invocation_id),
        imports_token=loading.loaded.token,
        load_reads=_load_reads(job, names),
    )


def has_own_init_local(job: Any) -> bool:
    """Return True if a job's class defines `init_local`."""
    return bool(job.init_local.__qualname__ != "Job.init_local")


def _load_reads(job: Any, names: set[str]) -> Reads:
    """Return what another import would have to find the same, to give the same hashes."""
    if has_own_init_local(job) or not events.is_traced:
        return {f"{UNTRACKED}:is prepared in every invocation": ""}
    found = loading.loaded.reads | loading.loaded.sources
    # A global may have been made from either.
    if not FILE_TIMES.isdisjoint(names):
        found[f"{UNTRACKED}:asks for the times of files"] = ""
    if not CLOCK.isdisjoint(names):
        found["date:"] = reads.current("date:")
    return found


def _init_local(job: Any) -> dict[str, str | None]:
    """Return the variables that it changes. They are put back, and changed again for each task."""
    earlier = dict(os.environ)
    job.init_local()
    variables = {name: os.environ.get(name) for name, _ in os.environ.items() ^ earlier.items()}
    set_variables({name: earlier.get(name) for name in variables})
    return variables


def _sets_up_library(dependencies: CodeDependencies, slots: set[Slot]) -> bool:
    """Return True if the user's functions in some slots may set a library's state."""
    for function in (each for slot in slots for each in dependencies.states[slot].functions):
        statements = statements_of_function(function)
        if any(top_level.setups(statements, function.__globals__, dependencies.code)):
            return True
    return False


def _class_attributes(dependencies: CodeDependencies) -> dict[Slot, str | None]:
    """A pickle has a class by name, so what is set on one must be found and sent apart."""
    return {
        (key, name): hash_value(value, dependencies.code).digest
        for key, kind in dependencies.all_classes().items()
        for name, value in members(kind).items()
        if not hasattr(value, "__get__")
    }


def _set_outside_the_job(
    before: CodeDependencies, attributes: dict[Slot, str | None], after: CodeDependencies
) -> dict[Slot, Any]:
    """Return the globals and class attributes that `init_local` has changed."""
    classes = after.all_classes()
    known = before.all_classes()
    changed = {}
    for (key, name), found in _class_attributes(after).items():
        if key in known and found != attributes.get((key, name), ""):
            changed[key, name] = vars(classes[key])[name]
    for slot in before.namespaces.keys() & after.namespaces.keys() & after.states.keys():
        if before.state(slot).digest != after.state(slot).digest and after.holds(slot):
            changed[slot] = after.namespaces[slot][slot[1]]
    return changed


def _own_modules(dependencies: CodeDependencies) -> list[Any]:
    """Return the modules that importing the job's own would run. A script is not run again."""
    names = filter(program.is_importable, dependencies.modules())
    return top_level.imported_with(names, dependencies.code)


def _common_hashes(dependencies: CodeDependencies, script: ScriptSetup) -> dict[str, str]:
    """Return the hashes of what bears on every stage."""
    code = dependencies.code
    found = {
        "luigi-mapreduce": product(),
        "the job's class": digest([each.__qualname__ for each in dependencies.kind.__mro__]),
        "the script's seed": script.seed,
    }
    own = _own_modules(dependencies)
    libraries = top_level.stateful_packages(dependencies.libraries())
    for module in user_modules(code) if loading.loaded.token else own:
        label = f"the top level of {module.__name__}"
        if module in own:
            found[label] = top_level.effects_digest(module, code)
        elif libraries:
            found[label] = top_level.setup_digest(module, libraries, code)
    if sys.flags.hash_randomization and ".hash" in dependencies.names(dependencies.states):
        found["the seed of hash()"] = str(hash("seed"))
    return {label: each for label, each in found.items() if each}


def _hashes_of_input(
    dependencies: CodeDependencies, name: str, sent: dict[Slot, bytes], invocation_id: str
) -> dict[str, str]:
    """Return the hashes of what maps one input of a join, less the others' mappers and formats."""
    job = dependencies.job
    others = [mapper_name(each) for each in input_names(job) if each != name]
    # These count for this input's maps only if its mapper, or a hook that all share, uses them.
    slots, *_ = dependencies.stages(common_options(type(job)), [*others, "input_format"])
    own_format = hash_value(job.input_format[name], dependencies.code).digest
    slots |= dependencies.follow(["input_format"]) - ({FORMATS} if own_format else set())
    return _hashes(dependencies, slots, sent, invocation_id) | {"its format": own_format or ""}


def _memoized_hashes(
    dependencies: CodeDependencies,
    common: dict[str, str],
    sent: dict[Slot, bytes],
    invocation_id: str,
) -> dict[str, str]:
    """Return a hash for each memoized function, which no combiner or other mapper is part of."""
    job = dependencies.job
    found: dict[str, str] = {}
    for name in memoizing.memoized_methods(job):
        slots = dependencies.follow([name, *memoizing.SETUP])
        hashes = common | _hashes(dependencies, slots, sent, invocation_id)
        bearing = [pair for pair in sorted(hashes.items()) if pair[0] not in memoizing.NO_BEARING]
        function = getattr(job, name).__qualname__
        found[function] = digest(found.get(function, ""), bearing)
    return found


def _hashes(
    dependencies: CodeDependencies, slots: set[Slot], sent: dict[Slot, bytes], invocation_id: str
) -> dict[str, str]:
    """Return a hash of each thing in some slots, by the name that a user knows it by."""
    job = dependencies.job
    is_pinned = hook(job, "version") is not None
    found: dict[str, str] = {}
    for slot in slots:
        owner, name = slot
        label = f"{type(job).__name__ if owner == SELF else owner}.{name}"
        hashed = dependencies.states[slot].digest
        is_attribute = owner == SELF and name in vars(job)
        if hashed:
            found |= {label: hashed} if dependencies.holds(slot) else {}
        elif is_attribute and slot not in sent:
            continue  # No task gets it.
        elif loading.loaded.token and not (is_attribute or slot in sent):
            # An import made it, from this code and from reads that were recorded.
            modules = _own_modules(dependencies)
            found[label] = digest(list(map(top_level.source_without_docstrings, modules)))
        else:
            found[f"{label}, which cannot be hashed,"] = "" if is_pinned else invocation_id
    names = dependencies.names(slots)
    if not (is_pinned or CLOCK.isdisjoint(names)):
        found["today's date"] = datetime.date.today().isoformat()
    if not DOCSTRINGS.isdisjoint(names):
        of_slots = [text for slot in slots for text in dependencies.states[slot].docstrings]
        found["a docstring"] = digest(sorted(of_slots), type(job).__doc__)
    return found
