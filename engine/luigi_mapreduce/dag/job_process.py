"""Running a job's code in a child process, so that it can harm nothing and all it reads is seen.

The child is a fork of the server: see docs/design.md. There is one other way. A library's state
cannot be sent anywhere, so a job whose script has set a library up runs in a fork of that script.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from luigi_mapreduce.dag import loading, luigi_compat, program, script, settings
from luigi_mapreduce.dag.code_dependencies import SELF, CodeDependencies
from luigi_mapreduce.dag.invocation import Invocation
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.dag.loading import StaleImports
from luigi_mapreduce.dag.prepare import Prepared, prepare
from luigi_mapreduce.dag.program import Imports
from luigi_mapreduce.dag.script import ScriptSetup
from luigi_mapreduce.dag.serialized_job import (
    OtherCode,
    SerializedJob,
    class_by_value,
    pickled_values,
)
from luigi_mapreduce.dag.surroundings import Listener, Surroundings
from luigi_mapreduce.errors import RunError, TransientError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.processes import child as children
from luigi_mapreduce.processes import fork_safety, fork_server, server
from luigi_mapreduce.processes.child import Child, Layer
from luigi_mapreduce.startup import is_luigi_command
from luigi_mapreduce.views.terminal import say

T = TypeVar("T")
ATTEMPTS = 3
PAUSE = 0.5  # seconds
# A notebook's next build may use the same modules. A job that is set up serves only its own tasks.
MODULES_IDLE_SECONDS = 120
JOB_IDLE_SECONDS = 2

_script_classes: "WeakValueDictionary[str, type]" = WeakValueDictionary()


@dataclass(frozen=True)
class Call:
    """How to call a function in a process that has a job's modules."""

    name: str
    """What a message calls it."""
    surroundings: Surroundings
    imports: Imports
    script: ScriptSetup
    patience: float = 0.5
    """Seconds in which the child may clean up after Ctrl-C."""
    reporter: Any = None
    """The Luigi task that gets the job's status messages."""
    drivers: tuple[str, ...] = ()
    """The modules that reach the job's URLs. S3's take a second to import."""

    def with_retries(self, work: Callable[[], T], job: Layer | None = None) -> T:
        """Return `work()`, if need be after a transient error or two. `job` is loaded first."""
        for attempt in range(1, ATTEMPTS):
            try:
                return self._once(work, job)
            except TransientError as error:
                say(f"{self.name} is tried again: {str(error).splitlines()[-1]}", error=True)
                time.sleep(PAUSE * attempt)
        try:
            return self._once(work, job)
        except TransientError as error:
            raise RunError(f"{error}\n{self.name} was tried {ATTEMPTS} times.") from None

    def _once(self, work: Callable[[], T], job: Layer | None) -> T:
        if self.script.statement:
            return self._in_fork_of_script(work, job)
        layers = [*self._import_layers(), *filter(None, [job])]
        layers = [layer._replace(load=self._guarded(layer.load)) for layer in layers]
        try:
            return self._last_call(children.child_with(layers), self._guarded(work))
        except StaleImports:
            for layer in self._import_layers():
                children.discard(layer)
            return self._last_call(children.child_with(layers), self._guarded(work))

    def _import_layers(self) -> list[Layer]:
        """The libraries come first, so that they are shared even if the modules rule out forks."""
        imports = self.imports
        steps = [
            (loading.import_drivers, self.drivers, ()),
            (loading.import_modules, imports.libraries, ()),
            (loading.import_modules, imports.modules, imports.files),
        ]
        layers = []
        name = ""
        for importing, modules, files in steps:
            if modules:
                name = digest(name, importing.__name__, modules, ascii(files))
                load = partial(importing, imports, self.surroundings.invocation.id, modules)
                layers.append(Layer(name, load, MODULES_IDLE_SECONDS))
        return layers

    def _in_fork_of_script(self, work: Callable[[], T], job: Layer | None) -> T:
        in_turn = partial(loading.guarded, None, partial(_load_and_work, job, work))
        return self._last_call(Child.from_this_process(), in_turn)

    def _guarded(self, work: Callable[[], T]) -> Callable[[], T]:
        return partial(loading.guarded, self.surroundings, work)

    def _last_call(self, child: Child, function: Callable[[], T]) -> T:
        child.on_relayed = Listener(self.reporter)
        try:
            return child.call(function, is_last=True)
        except KeyboardInterrupt:
            child.interrupt(self.patience)
            raise
        finally:
            child.close()


class LiveJob:
    """A job as the invocation's own process has it. None of its code runs here."""

    def __init__(self, job: Any) -> None:
        kind_of(job).settle()
        self._dependencies = CodeDependencies(job)
        self._slots = self._dependencies.follow_all()
        self._changed = program.changed_since_import(self._dependencies)
        self._imports = program.imports_for(self._dependencies)
        self._script = _script_setup(self._dependencies)

    @cached_property
    def digest(self) -> str:
        """Return a hash of all that preparing the job takes from this process."""
        dependencies = self._dependencies
        attributes = [(SELF, name) for name in dependencies.attributes]
        states = [(slot, dependencies.state(slot).digest or "") for slot in attributes]
        kind = dependencies.kind
        facts = (kind.__module__, kind.__qualname__, self._imports, self._script)
        return digest(ascii(facts), sorted(states), sorted(self._changed.items()))

    def prepare(self, here: Invocation) -> Prepared:
        """Run `init_local` in a child, and return the job as that leaves it."""
        call = Call("init_local", Surroundings.of_this_process(here), self._imports, self._script)
        serialized = self._serialized()
        kind = self._dependencies.kind
        is_local = not program.is_importable(kind.__module__) or "<locals>" in kind.__qualname__
        if is_local and not self._script.statement:
            serialized = self._by_value(serialized)
        try:
            return call.with_retries(self._preparing(serialized, here))
        except OtherCode:
            return call.with_retries(self._preparing(self._by_value(serialized), here))

    def prepare_in_this_process(self) -> Prepared:
        """Do the same with no child, for `run_job`."""
        serialized = self._serialized()
        job = serialized.unpack(self._dependencies.kind)
        return prepare(
            serialized, self._imports, ScriptSetup(), CodeDependencies(job, may_import=True), ""
        )

    def _serialized(self) -> SerializedJob:
        kind = self._dependencies.kind
        values = pickled_values(self._dependencies, self._dependencies.follow(["init_local"]))
        return SerializedJob(kind.__module__, kind.__qualname__, self._changed, values)

    def _by_value(self, serialized: SerializedJob) -> SerializedJob:
        # With no module, no import can pass for the class.
        return replace(serialized, module="", by_value=class_by_value(self._dependencies))

    def _preparing(self, serialized: SerializedJob, here: Invocation) -> Callable[[], Prepared]:
        return partial(_prepare_in_child, serialized, self._imports, self._script, here.id)


def start_early(job: Any, here: Invocation) -> None:
    """Get ready to run a stale job, in the process that Luigi will fork for each of its tasks."""
    server.address()
    if not is_luigi_command() and type(job) not in here.notes.classes_made_ready:
        here.notes.classes_made_ready.add(type(job))
        dependencies = CodeDependencies(job)
        dependencies.follow_all()
        _script_setup(dependencies)


def load_job(prepared: Prepared, invocation_id: str) -> None:
    """In a child that has the job's modules, set the job up for the tasks that follow."""
    kind = _script_class(prepared.serialized, prepared.script)
    if kind is None:
        loading.check_imports(invocation_id)
    with loading.recording_load(prepared.imports):
        loading.loaded.job = prepared.load(kind)


def _prepare_in_child(
    serialized: SerializedJob, imports: Imports, setup: ScriptSetup, invocation_id: str
) -> Prepared:
    kind = _script_class(serialized, setup)
    if kind is None:
        loading.check_imports(invocation_id)
    with loading.recording_load(imports):
        job = serialized.unpack(kind or serialized.find_class())
        dependencies = CodeDependencies(job, may_import=True)
        dependencies.follow_all()  # This imports the modules that the job's functions would.
    if not (kind or serialized.by_value) and fork_server.is_single_use():
        # Each task will import the modules for itself, and may get other values than these.
        serialized = _with_fallback(serialized, dependencies)
    return prepare(serialized, imports, setup, dependencies, invocation_id)


def _with_fallback(serialized: SerializedJob, dependencies: CodeDependencies) -> SerializedJob:
    try:
        return replace(serialized, by_value=class_by_value(dependencies))
    except RunError:
        return serialized


def _load_and_work(job: Layer | None, work: Callable[[], T]) -> T:
    settings.record_lookups()
    if job:
        job.load()
    return work()


def _script_setup(dependencies: CodeDependencies) -> ScriptSetup:
    """Return what the script has set up, and note the class if a fork can have that."""
    setup = script.setup_for(dependencies)
    kind = dependencies.kind
    name = f"{kind.__module__}.{kind.__qualname__}"
    # A fork cannot see which threads it has lost, so the look is taken before Luigi forks.
    if setup.statement and not luigi_compat.is_task_process():
        _script_classes.pop(name, None)
        if not fork_safety.has_native_threads():
            _script_classes[name] = kind
    return ScriptSetup() if setup.is_guess and name not in _script_classes else setup


def _script_class(serialized: SerializedJob, setup: ScriptSetup) -> Any:
    """Return the script's own class in a fork of the script, and None in a child of the server."""
    if not setup.statement:
        return None
    if kind := _script_classes.get(f"{serialized.module}.{serialized.name}"):
        return kind
    raise RunError(
        f"The script's line with {setup.statement} may set up a library that the job uses, and "
        "its process cannot be forked to keep that. If the job needs the line, move it into "
        "init_local. If it is a call that the job does not need, put `_ = ` before it."
    )
