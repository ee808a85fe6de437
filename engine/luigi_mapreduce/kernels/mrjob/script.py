"""Loading an mrjob script into this process, as `python script.py` would."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from luigi_mapreduce.errors import RunError, explain

_imported: set[str] = set()


class _Started(BaseException):
    """Stops a script where it makes its job. It carries the job's class."""


def mrjob_base() -> Any:
    """The class `MRJob`."""
    if not find_spec("mrjob"):
        raise RunError("MrJob needs the mrjob package: pip install 'luigi-mapreduce[mrjob]'.")
    if not find_spec("distutils"):
        import_module(
            "setuptools"
        )  # It supplies distutils, which mrjob imports and Python 3.12 dropped.
    from mrjob.job import MRJob

    return MRJob


def is_mrjobs_own(method: Any) -> bool:
    """Whether a protocol's method is of one that comes with mrjob. A user's own may keep state."""
    return type(getattr(method, "__self__", None)).__module__ == "mrjob.protocol"


def is_overridden(job: Any, method: str) -> bool:
    """Whether the job has its own version of a method of `MRJob`."""
    return getattr(type(job), method) is not getattr(mrjob_base(), method)


@contextmanager
def loaded(script: str, arguments: Sequence[str], search_path: Sequence[str] = ()) -> Iterator[Any]:
    """Run the script as `__main__` up to its call of `run()`, and give the class that it would have run.

    The script and the modules beside it are read afresh each time, so no task sees another's globals or an old edit.
    """
    base, main = mrjob_base(), ModuleType("__main__")
    main.__file__ = script
    folders = [os.path.dirname(script), *search_path]
    forget_modules()
    hidden = {name: sys.modules.pop(name) for name in ("__main__", *own_modules(folders))}
    sys.modules["__main__"] = main
    try:
        with _replaced(
            sys, argv=[script, *arguments], path=[*folders, *sys.path], dont_write_bytecode=True
        ):
            yield _job_class(main, base)
    finally:
        # The others stay for now, so that the task's record of what it read can find their files.
        _imported.update(own_modules(folders).keys() - hidden.keys())
        sys.modules.update(hidden)


def forget_modules() -> None:
    """Drop the modules that scripts have imported from beside themselves."""
    while _imported:
        sys.modules.pop(_imported.pop(), None)


def own_modules(folders: Sequence[str]) -> dict[str, str | None]:
    """The modules that have been imported from the folders, each with its file if it has one."""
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


def _job_class(main: ModuleType, base: Any) -> Any:
    def stop(job: Any, *_: Any, **__: Any) -> None:
        raise _Started(type(job))

    script = str(main.__file__)
    try:
        with _replaced(base, __init__=stop):
            exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))
    except _Started as started:
        return started.args[0]
    except (Exception, SystemExit) as error:
        raise RunError(f"{os.path.basename(script)} cannot be loaded.\n{explain(error)}") from None
    defined = {
        each
        for each in vars(main).values()
        if isinstance(each, type) and each.__module__ == "__main__"
    }
    if len(jobs := [each for each in defined if issubclass(each, base)]) != 1:
        raise RunError(
            f"{os.path.basename(script)} runs no MRJob. End it with a call such as MyJob.run()."
        )
    return jobs[0]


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
