"""Loading an mrjob script into this process, as `python script.py` would."""

import inspect
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from luigi_mapreduce.cache.modules import UserCode, user_modules
from luigi_mapreduce.errors import RunError, explain

# The methods of `MRJob` by which a script starts its job.
LAUNCHERS = ("execute", "run_job", "make_runner")


@dataclass(frozen=True)
class Script:
    """How a task loads a script. Relative paths are in the task's folder."""

    path: str
    job_class: str
    arguments: Sequence[str]
    search_path: Sequence[str]
    """Where modules are looked for."""
    unpacks_files: bool
    """Whether `mapper_raw` gets a .gz or .bz2 file unpacked, as it does but for `-r inline`."""


class Launch(NamedTuple):
    """The point at which a script starts its job."""

    job: Any
    method: str
    """One of LAUNCHERS."""
    calls: list[inspect.Traceback]
    """The calls in the user's code that led there."""


class _Stop(BaseException):
    """Ends a script early. It carries what the script was run for."""


def mrjob_base() -> Any:
    """Return the class `MRJob`."""
    if not find_spec("mrjob"):
        raise RunError("MrJob needs the mrjob package: pip install 'luigi-mapreduce[mrjob]'.")
    if not find_spec("distutils"):
        # This supplies distutils, which mrjob imports and Python 3.12 dropped.
        import_module("setuptools")
    from mrjob.job import MRJob

    return MRJob


def is_mrjobs_own(method: Any) -> bool:
    """Return True for a method of one of mrjob's protocols. A user's own may keep state."""
    return type(getattr(method, "__self__", None)).__module__ == "mrjob.protocol"


def is_overridden(job: Any, method: str) -> bool:
    """Return True if the job has its own version of a method of `MRJob`."""
    return getattr(type(job), method) is not getattr(mrjob_base(), method)


@contextmanager
def as_main(
    script: str, arguments: Sequence[str], search_path: Sequence[str] = ()
) -> Iterator[ModuleType]:
    """Give an empty `__main__` for a script, with its arguments and its search path in place.

    The modules beside it are read afresh, so no task sees another's globals or an old edit.
    """
    mrjob_base()
    main = ModuleType("__main__")
    main.__file__ = script
    folders = [os.path.dirname(script), *search_path]
    hidden = {name: sys.modules.pop(name) for name in ("__main__", *own_modules(folders))}
    sys.modules["__main__"] = main
    argv = [script, *arguments]
    try:
        with _replaced(sys, argv=argv, path=[*folders, *sys.path], dont_write_bytecode=True):
            yield main
    finally:
        for name in own_modules(folders):
            del sys.modules[name]
        sys.modules.update(hidden)


def run_to_launch(main: ModuleType) -> Launch:
    """Run the script until it starts a job. If it starts none, it must define just one."""
    base = mrjob_base()
    name = os.path.basename(str(main.__file__))
    load_args = base.load_args

    def refuse_arguments(message: str) -> NoReturn:
        raise RunError(f"{name} does not take these --script-args: {message}")

    def load_strictly(job: Any, args: list[str]) -> None:
        job.arg_parser.error = refuse_arguments
        load_args(job, args)

    def stop(job: Any, method: str) -> NoReturn:
        raise _Stop(Launch(job, method, list(_calls_in_script())))

    launchers = {method: partialmethod(stop, method) for method in LAUNCHERS}
    with _replaced(base, load_args=load_strictly, **launchers):
        launch: Launch | None = _run(main)
        return launch or Launch(_only_job_class(main)(sys.argv[1:]), "execute", [])


def run_to_job_class(main: ModuleType, name: str) -> Any:
    """Run the script until it makes a job of the class of this name, and return that class."""
    base = mrjob_base()
    initialize = base.__init__

    def stop_at_job(job: Any, *args: Any, **kwargs: Any) -> None:
        if type(job).__qualname__ == name:
            raise _Stop(type(job))
        initialize(job, *args, **kwargs)

    with _replaced(base, __init__=stop_at_job):
        return _run(main) or _only_job_class(main)


@contextmanager
def importing_afresh() -> Iterator[None]:
    """Hide the user's loaded modules, so that a task which imports one is seen to read it."""
    code = UserCode(())
    hidden = {name: sys.modules.pop(name) for name in _module_names(code)}
    try:
        yield
    finally:
        for name in _module_names(code):
            del sys.modules[name]
        sys.modules.update(hidden)


def _module_names(code: UserCode) -> list[str]:
    names = (module.__name__ for module in user_modules(code))
    return [name for name in set(names) if name in sys.modules and name != "__main__"]


def own_modules(folders: Sequence[str]) -> dict[str, str | None]:
    """Return the modules that were imported from the folders, each with its file if it has one."""
    packages = set()
    for name, module in list(sys.modules.items()):
        # A script may lie beside the packages that are running it.
        if "." not in name and name not in ("__main__", "luigi_mapreduce", "tasks", "mrjob"):
            attributes = getattr(module, "__dict__", {})
            place = next(iter(attributes.get("__path__") or ()), attributes.get("__file__"))
            if isinstance(place, str) and os.path.dirname(place) in folders:
                packages.add(name)
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: getattr(sys.modules[name], "__file__", None) for name in names}


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Add to this process's environment for a while."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        time.tzset()  # mrjob calls it for a TZ among the variables.


def _run(main: ModuleType) -> Any:
    """Run the script, and return what stopped it, or None if it ran to its end."""
    script = str(main.__file__)
    try:
        exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))
    except _Stop as stop:
        return stop.args[0]
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{os.path.basename(script)} cannot be loaded.\n{explain(error)}") from error
    return None


def _only_job_class(main: ModuleType) -> Any:
    classes = {each for each in vars(main).values() if isinstance(each, type)}
    own = [each for each in classes if each.__module__ == "__main__"]
    jobs = [each for each in own if issubclass(each, mrjob_base())]
    if len(jobs) != 1:
        name = os.path.basename(str(main.__file__))
        raise RunError(f"{name} runs no MRJob. End it with a call such as MyJob.run().")
    return jobs[0]


def _calls_in_script() -> Iterator[inspect.Traceback]:
    """Yield the calls on the stack that the script or one of its modules has made."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not _run.__code__:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_library = package in ("mrjob", "luigi_mapreduce", *sys.stdlib_module_names)
        if not is_library and os.path.isfile(frame.f_code.co_filename):
            yield inspect.getframeinfo(frame, context=0)
        frame = frame.f_back


@contextmanager
def _replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
