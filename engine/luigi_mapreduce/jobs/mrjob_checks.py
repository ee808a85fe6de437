"""Refusing an mrjob script that does more than run one job, since the rest would be left out.

MrJob stops a script where it starts its job, and runs the job's steps itself.
"""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from inspect import Traceback
from pathlib import Path
from typing import Any

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.kernels.mrjob.script import Launch, is_overridden, mrjob_base

LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DOES_NOTHING = re.compile(r"pass|return( \w+)?|(sys\.)?exit\(0?\)")
AS_PIPELINE = (
    "Give --script the file that defines the job, and its arguments in --script-args. "
    "To repeat a job or use its result, require MrJob from a Luigi task."
)


def check_launch(launch: Launch, script: str) -> None:
    """Refuse a script that drives its job itself, or has work left when the job is done."""
    name = os.path.basename(script)
    if launch.method == "make_runner":
        raise RunError(f"{name} is a driver: it calls make_runner() itself. {AS_PIPELINE}")
    for method in ("run_job", "make_runner"):
        if is_overridden(launch.job, method):
            raise RunError(
                f"{type(launch.job).__name__} is a driver: it has its own {method}(), "
                f"which MrJob would never call. Remove that method. {AS_PIPELINE}"
            )
    for call in launch.calls:
        _check_is_last(call)


def check_argv(script: str, names: Mapping[str, Any]) -> None:
    """Refuse a script that looks into sys.argv, which here lacks the input files.

    It may take its own name from there, and may hand the rest to a job. `names` are its globals.
    """
    for node in _uses_of_argv(_parse(script), names):
        raise RunError(
            f"{os.path.basename(script)} reads sys.argv at line {node.lineno}, and under MrJob "
            "the input files are not there. Declare what it needs with add_file_arg or "
            "add_passthru_arg, read it from self.options, and give it in --script-args."
        )


def _uses_of_argv(node: ast.AST, names: Mapping[str, Any]) -> Iterator[ast.expr]:
    match node:
        case ast.Subscript(slice=ast.Constant(value=0), value=ast.Attribute() | ast.Name()):
            return
        case ast.Call(func=ast.Name(id=name)) if _is_job_class(names.get(name)):
            return
        case ast.Attribute(attr="argv", value=ast.Name(id="sys")):
            yield node
        case ast.Name(id="argv") if isinstance(names.get("argv"), list):
            yield node
    for child in ast.iter_child_nodes(node):
        yield from _uses_of_argv(child, names)


def _is_job_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, mrjob_base())


def _check_is_last(call: Traceback) -> None:
    """Refuse a call on the way to the job if its function has more to do after it."""
    name = os.path.basename(call.filename)
    for parent, child in _enclosing(_parse(call.filename), call):
        if isinstance(parent, LOOPS):
            raise RunError(
                f"{name} is a driver: it starts its job in a loop, at line {call.lineno}. "
                + AS_PIPELINE
            )
        for statement in _statements_after(parent, child):
            if not DOES_NOTHING.fullmatch(ast.unparse(statement)):
                raise RunError(
                    f"{name} has code after its job's run(), at line {statement.lineno}, which "
                    "MrJob would leave out. Remove it, or move it to a Luigi task that requires "
                    "this MrJob."
                )


def _enclosing(tree: ast.AST, call: Traceback) -> list[tuple[ast.AST, ast.AST]]:
    """Return each node that encloses a call in its function, with the child that leads to it."""
    assert call.positions
    place = (call.lineno, call.positions.col_offset or 0)
    found: list[tuple[ast.AST, ast.AST]] = []
    parent = tree
    while child := next((each for each in _children(parent) if _spans(each, place)), None):
        if isinstance(parent, ast.FunctionDef | ast.Lambda):
            found.clear()
        found.append((parent, child))
        parent = child
    return found


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes just below that have a place in the source."""
    for child in ast.iter_child_nodes(node):
        if hasattr(child, "lineno"):
            yield child
        else:
            yield from _children(child)


def _spans(node: Any, place: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= place < (node.end_lineno, node.end_col_offset)


def _statements_after(parent: ast.AST, child: ast.AST) -> list[ast.stmt]:
    """Return the statements of `parent` that run when `child` has ended without an error."""
    if isinstance(parent, ast.Try) and child in parent.body:
        block: list[Any] = [*parent.body, *parent.orelse, *parent.finalbody]
    else:
        blocks = (value for _, value in ast.iter_fields(parent) if isinstance(value, list))
        block = next((each for each in blocks if child in each), [child])
    return [each for each in block[block.index(child) + 1 :] if isinstance(each, ast.stmt)]


def _parse(path: str) -> ast.Module:
    return ast.parse(Path(path).read_bytes(), path)
