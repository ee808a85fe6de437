"""What the program that builds a job has done to the libraries that the job uses.

A module's top level is run again where the tasks run. A script, a notebook and the functions that
lead to `luigi.build` are not, so their source is searched for what that would miss.
"""

import ast
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from luigi_mapreduce.cache import top_level
from luigi_mapreduce.cache.modules import UserCode, imports_in
from luigi_mapreduce.cache.top_level import DEFINITIONS, Setup
from luigi_mapreduce.cache.value_hash import SCALARS
from luigi_mapreduce.dag.code_dependencies import CodeDependencies
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.startup import is_luigi_command

# The standard modules whose state a program commonly sets.
STATEFUL = frozenset({"decimal", "csv", "locale", "mimetypes"})


@dataclass(frozen=True)
class ScriptSetup:
    """What the program has done to a job's libraries."""

    statement: str = ""
    """The first statement that may have set a library's state."""
    seed: str = ""
    """A hash of the statements that seed a generator of random numbers."""
    is_guess: bool = False
    """Whether the program's source is unknown, so that `statement` only names a library."""


class Passage(NamedTuple):
    """Some statements that have run, and the globals that they ran with."""

    statements: list[ast.stmt]
    namespace: dict[str, Any]


def setup_for(dependencies: CodeDependencies) -> ScriptSetup:
    """Return what the program has done to the job's libraries, as far as its source shows."""
    code = dependencies.code
    libraries = top_level.stateful_packages(dependencies.libraries())
    if not libraries:
        return ScriptSetup()
    if _main_source_is_unknown():
        likely = sorted(libraries - (sys.stdlib_module_names - STATEFUL))
        return ScriptSetup(likely[0], is_guess=True) if likely else ScriptSetup()
    statement = ""
    seeds = []
    for statements, namespace in _with_called_functions(list(_passages(code)), code):
        for setup in top_level.setups(statements, namespace, code):
            if setup.library in libraries and setup.text.rpartition(".")[2] == "seed":
                seeds.append(_with_constants(setup, namespace))
            elif setup.library in libraries and not _leaves_no_state(setup):
                statement = statement or setup.text
    return ScriptSetup(statement, digest(seeds) if seeds else "")


def imported_modules(code: UserCode) -> list[str]:
    """Return the user's modules that the script has imported, which may set things up."""
    statements = [each for source in _main_sources(code) for each in _parsed(source)]
    names = imports_in(statements, None)
    return [name for name in names if name in sys.modules and code.has_module(name)]


def _passages(code: UserCode) -> Iterator[Passage]:
    """Yield what has run of the main program, and of each of the user's functions on the stack."""
    main = vars(sys.modules["__main__"])
    is_main_on_stack = False
    for frame, line in walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if code.has_file(file) and (source := "".join(linecache.getlines(file))):
            is_main_on_stack |= frame.f_globals is main and frame.f_code.co_name == "<module>"
            earlier = [each for each in _body_of(frame, _parsed(source)) if each.lineno <= line]
            yield Passage(_without_definitions(earlier), frame.f_globals)
    if not (is_main_on_stack and "__file__" in main):
        for source in _main_sources(code):
            yield Passage(_without_definitions(_parsed(source)), main)


def _with_called_functions(passages: list[Passage], code: UserCode) -> Iterator[Passage]:
    """Yield some passages, and the body of each function of the user's that they call."""
    seen = set()
    for passage in passages:
        yield passage
        for function in top_level.called_functions(*passage, code):
            if function not in seen:
                seen.add(function)
                passages.append(Passage(statements_of_function(function), function.__globals__))


@lru_cache(maxsize=1024)
def statements_of_function(function: Any) -> list[ast.stmt]:
    """Return a function's definition, or nothing if it has no source."""
    with suppress(OSError, TypeError):
        return _parsed(textwrap.dedent(inspect.getsource(function)))
    return []


def _body_of(frame: FrameType, module: list[ast.stmt]) -> list[ast.stmt]:
    if frame.f_code.co_name == "<module>":
        return module
    for statement in module:
        if statement.lineno <= frame.f_lineno <= (statement.end_lineno or 0):
            for node in ast.walk(statement):
                if isinstance(node, ast.FunctionDef) and node.name == frame.f_code.co_name:
                    return node.body
    return []


def _without_definitions(statements: list[ast.stmt]) -> list[ast.stmt]:
    imports = (ast.Import, ast.ImportFrom)
    return [
        each
        for each in statements
        if isinstance(each, imports) or not isinstance(each, DEFINITIONS)
    ]


def _main_sources(code: UserCode) -> Iterator[str]:
    main = vars(sys.modules["__main__"])
    if file := main.get("__file__"):
        if code.has_file(file) and not is_luigi_command():
            yield "".join(linecache.getlines(file))
    elif isinstance(main.get("In"), list):  # IPython keeps the cells that have run.
        yield from main["In"]
    elif "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]


def _main_source_is_unknown() -> bool:
    """Return True at Python's own prompt, and for a script on standard input."""
    return sys.argv[:1] in ([""], ["-"]) and "In" not in vars(sys.modules["__main__"])


def _leaves_no_state(setup: Setup) -> bool:
    """Drawing random numbers does not matter, since each task has its own. Nor does a test."""
    parts = {setup.library, *setup.text.split(".")}
    return not parts.isdisjoint({"random", "testing"})


def _with_constants(setup: Setup, namespace: dict[str, Any]) -> tuple[str, list[str]]:
    names = [node.id for node in ast.walk(setup.statement) if isinstance(node, ast.Name)]
    values = [namespace.get(name) for name in names]
    return ast.dump(setup.statement), [repr(each) for each in values if type(each) in SCALARS]


@lru_cache(maxsize=1024)
def _parsed(source: str) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError):
        return ast.parse(source).body
    return []
