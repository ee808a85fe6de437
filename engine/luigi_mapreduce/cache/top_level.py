"""What the user's code does for its effect alone, such as setting `decimal`'s precision.

A value that a job uses is hashed. A library's own state cannot be, so the statements that may set
it count instead.
"""

import ast
import inspect
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from luigi_mapreduce.cache.modules import UserCode, imports_in, source_digest
from luigi_mapreduce.cache.value_hash import SCALARS, hash_value
from luigi_mapreduce.hashing import digest

# A call to these leaves no state behind that a job's result could depend on, or only such as is
# sent to the job anyway: variables, settings, the import path and the levels of logs.
STATELESS = frozenset(
    {
        *("builtins", "os", "posix", "sys", "shutil", "pathlib", "tempfile", "subprocess", "time"),
        *("json", "pickle", "_pickle", "pprint", "logging", "warnings", "gc", "atexit", "signal"),
        *("multiprocessing", "threading", "asyncio", "heapq", "_heapq", "bisect", "_bisect"),
        *("luigi", "luigi_mapreduce", "polars", "dotenv", "importlib"),
    }
)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Setup(NamedTuple):
    """A statement that may set a library's state."""

    library: str
    statement: ast.stmt

    @property
    def text(self) -> str:
        """Return the call or the target, without arguments, which may be secret."""
        return ast.unparse(_subject_of(self.statement) or self.statement)


@cache
def statements_of(module: ModuleType) -> list[ast.stmt]:
    """Return a module's top-level statements, or none if it has no source that matters."""
    if source_digest(module.__name__):
        return []
    with suppress(AttributeError, OSError, SyntaxError, TypeError, ValueError):
        return ast.parse(Path(str(module.__file__)).read_bytes()).body
    return []


def imported_with(names: Iterable[str], code: UserCode) -> list[ModuleType]:
    """Return some of the user's modules, and those of the user's that they import."""
    found: dict[str, ModuleType] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        if module and name not in found and code.has_module(name) and not source_digest(name):
            found[name] = module
            waiting.append(name.rpartition(".")[0])
            waiting += imports_in(_outside_functions(statements_of(module)), module.__package__)
    return [found[name] for name in sorted(found)]


def effects_digest(module: ModuleType, code: UserCode) -> str:
    """Return a hash of what a module does as it is imported, or nothing if it only defines."""
    statements = [each for each in statements_of(module) if not _is_for_script(each)]
    effects = [each for each in statements if _has_effect(each, vars(module), code)]
    return _digest_with_definitions(effects, module, code) if effects else ""


def setup_digest(module: ModuleType, libraries: Container[str], code: UserCode) -> str:
    """Return the same, but nothing unless the module sets up one of some libraries."""
    statements = [each for each in statements_of(module) if not _is_for_script(each)]
    effects = [each for each in statements if _has_effect(each, vars(module), code)]
    named = {node.id for each in effects for node in ast.walk(each) if isinstance(node, ast.Name)}
    called = [
        each for each in statements if isinstance(each, ast.FunctionDef) and each.name in named
    ]
    found = setups([*effects, *called], vars(module), code)
    is_relevant = any(each.library in libraries for each in found)
    return effects_digest(module, code) if is_relevant else ""


def source_without_docstrings(module: ModuleType) -> str:
    """Return a hash of all of a module's code."""
    return digest(_dump(statements_of(module)))


def names_at_top(module: ModuleType, code: UserCode) -> set[str]:
    """Return the library names that a module's top level uses, as `ValueHash.names` has them."""
    statements = [each for each in statements_of(module) if not _is_for_script(each)]
    nodes = [node for node in _outside_functions(statements) if isinstance(node, ast.Call)]
    names = {f".{node.attr}" for top in nodes for node in ast.walk(top) if hasattr(node, "attr")}
    for node in nodes:
        function = _resolve(node.func, vars(module))
        if callable(function) and not isinstance(function, type):
            names |= hash_value(function, code).names
        elif isinstance(function, type) and not code.has_module(function.__module__):
            names.add(f"{function.__module__}.{function.__name__}")
    return names


def stateful_packages(modules: Iterable[str]) -> set[str]:
    """Return the packages of some modules, less those that have no state which matters.

    >>> stateful_packages(["_decimal", "os.path"])
    {'decimal'}
    """
    return {name.partition(".")[0].removeprefix("_") for name in modules} - STATELESS


def called_functions(
    statements: Iterable[ast.AST], namespace: Mapping[str, Any], code: UserCode
) -> Iterator[Any]:
    """Yield the user's functions that some statements call by name."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        function = _resolve(node.func, namespace) if isinstance(node, ast.Call) else None
        if _is_users_function(function, code):
            yield _unwrapped(function)


def setups(
    statements: Iterable[ast.AST], namespace: Mapping[str, Any], code: UserCode
) -> Iterator[Setup]:
    """Yield each call to a library that is made for its effect, and each assignment into one.

    >>> import decimal
    >>> source = "context = decimal.getcontext(); context.prec = 3; print(context)"
    >>> [each.text for each in setups(ast.parse(source).body, vars(), UserCode(()))]
    ['context.prec']
    """
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {**namespace, **_imported_by(nodes)}
    getters = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and not node.value.args
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in nodes:
        subject = _subject_of(node)
        if subject is None or not isinstance(node, ast.stmt):
            continue
        root = _root_of(subject, through_calls=not isinstance(node, ast.Expr))
        if (
            isinstance(subject, ast.Attribute)
            and not isinstance(node, ast.Expr)
            and root in getters
        ):
            root = _root_of(getters[root], through_calls=True)
        library = _library_of(names.get(root), code)
        if library and library not in STATELESS:
            yield Setup(library, node)


def _subject_of(node: ast.AST) -> ast.expr | None:
    """Return what a statement calls for its effect, or the attribute or item that it sets."""
    match node:
        case ast.Expr(ast.Call(function)):
            return function
        case ast.Assign([target, *_]) | ast.AugAssign(target):
            return target if isinstance(target, ast.Attribute | ast.Subscript) else None
    return None


def _root_of(node: ast.expr, through_calls: bool) -> str:
    while True:
        if isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        elif isinstance(node, ast.Call) and through_calls:
            node = node.func
        else:
            return node.id if isinstance(node, ast.Name) else ""


def _library_of(value: Any, code: UserCode) -> str:
    """Return the library of a module, a class or a function. Any other value is hashed itself."""
    if isinstance(value, ModuleType):
        name = value.__name__
    elif inspect.isroutine(value) or isinstance(value, type):
        name = value.__module__ or type(getattr(value, "__self__", None)).__module__
    else:
        return ""
    return "" if code.has_module(name) else name.partition(".")[0].removeprefix("_")


def _imported_by(nodes: Iterable[ast.AST]) -> dict[str, Any]:
    """Return the loaded modules that imports inside functions give names to."""
    found = {}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            name = alias.asname or alias.name.partition(".")[0]
            module = getattr(node, "module", None) or alias.name
            if module in sys.modules:
                found[name] = sys.modules[module]
    return found


def _has_effect(statement: ast.stmt, namespace: Mapping[str, Any], code: UserCode) -> bool:
    """An assignment to a name only defines, unless it calls a function of the user's."""
    match statement:
        case ast.Assign() | ast.AnnAssign() if _subject_of(statement) is None:
            return any(called_functions([statement], namespace, code))
        case ast.Expr(ast.Constant()):
            return False
    return not isinstance(statement, DEFINITIONS)


def _digest_with_definitions(statements: list[ast.stmt], module: ModuleType, code: UserCode) -> str:
    """Hash some statements, with the assignments and the user's functions that they name."""
    assignments: dict[str, list[ast.stmt]] = {}
    for statement in statements_of(module):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement not in statements:
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    assignments.setdefault(node.id, []).append(statement)
    counted = list(statements)
    values = []
    for statement in counted:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in assignments:
                counted += assignments.pop(node.id)
            elif isinstance(node, ast.Attribute | ast.Name):
                values.append(_resolve(node, vars(module)))
    return digest(list(map(_dump, counted)), _code_and_constants(values, code))


def _code_and_constants(values: list[Any], code: UserCode) -> list[str]:
    """Hash the user's functions among some values, and the functions and constants they use."""
    digests = []
    seen = set()
    while values:
        value = values.pop()
        if id(value) not in seen and (_is_users_function(value, code) or _is_constant(value)):
            seen.add(id(value))
            found = hash_value(value, code)
            digests.append(found.digest or "")
            values += [namespace.get(name) for (_, name), namespace in found.namespaces.items()]
    return sorted(set(digests))


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_constant, value.items()))
    if isinstance(value, tuple | list | set | frozenset):
        return all(map(_is_constant, value))
    return type(value) in SCALARS


def _unwrapped(value: Any) -> Any:
    return inspect.unwrap(getattr(value, "__func__", value)) if inspect.isroutine(value) else value


def _is_users_function(value: Any, code: UserCode) -> bool:
    function = _unwrapped(value)
    return isinstance(function, FunctionType) and code.has_module(function.__module__)


def _resolve(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    """Return the value of a name, or of an attribute of a module or a class. Nothing is called."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, namespace)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType | type) else None
    return None


def _outside_functions(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in statements:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node
            yield from _outside_functions(ast.iter_child_nodes(node))


def _is_for_script(statement: ast.stmt) -> bool:
    is_if = isinstance(statement, ast.If) and not statement.orelse
    return is_if and ast.unparse(statement.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def _dump(node: Any) -> Any:
    """Return a syntax tree as plain data, without its docstrings."""
    if isinstance(node, list):
        kept = (each for each in node if not _is_docstring(each))
        return list(map(_dump, kept))
    if isinstance(node, ast.AST):
        return [type(node).__name__, *(_dump(value) for _, value in ast.iter_fields(node))]
    return repr(node)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
