"""Finding the columns that a mapper reads, so that a table's other columns are never decoded.

A row must be a real dict, since C code such as `json.dumps` reads one without calling its methods.
So a row cannot fetch its columns on demand. Columns are left out only where the mapper provably
cannot tell: each use of its row is `row["name"]`, `row.get("name")` or `"name" in row`. Any other
use, or an instruction that is not known here, gives the mapper whole rows.
"""

import dis
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

SEE_LOCALS = frozenset(
    {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "_getframe", "currentframe"}
)
"""A function that uses one of these may reach its row without naming it."""
FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}


class Step(NamedTuple):
    """One instruction."""

    operation: str
    argument: Any
    is_jump_target: bool


def columns_read(mapper: Callable[..., Any]) -> frozenset[str] | None:
    """Return the only columns that a mapper method can read of its row, or None for any.

    >>> class Job:
    ...     def mapper(self, row):
    ...         yield row["shop"], row.get("cents", 0)
    >>> sorted(columns_read(Job().mapper))
    ['cents', 'shop']
    """
    if not isinstance(mapper, MethodType) or not isinstance(mapper.__func__, FunctionType):
        return None
    return _columns_read(mapper.__func__.__code__)


@lru_cache(maxsize=4)
def _columns_read(code: CodeType) -> frozenset[str] | None:
    if code.co_argcount != 2 or code.co_flags & inspect.CO_VARARGS:
        return None
    row = code.co_varnames[1]
    if row in code.co_cellvars or SEE_LOCALS.intersection(code.co_names):
        return None
    steps = list(_steps(code))
    uses = [at for at, step in enumerate(steps) if _touches(step, row)]
    names = [_column_at(steps, at) for at in uses]
    columns = frozenset(name for name in names if isinstance(name, str))
    return columns if columns.issuperset(names) else None


def _steps(code: CodeType) -> Iterator[Step]:
    for each in dis.get_instructions(code):
        if each.opname in FUSED:
            first, second = FUSED[each.opname]
            yield Step(first, each.argval[0], each.is_jump_target)
            yield Step(second, each.argval[1], False)
        elif each.opname != "PRECALL":
            yield Step(each.opname, each.argval, each.is_jump_target)


def _touches(step: Step, variable: str) -> bool:
    names = step.argument if isinstance(step.argument, tuple) else (step.argument,)
    return "FAST" in step.operation and variable in names


def _column_at(steps: Sequence[Step], at: int) -> object:
    """Return the constant by which a step looks into the row, or None if it does anything else."""
    if steps[at].operation != "LOAD_FAST":
        return None
    match steps[at + 1 : at + 5]:
        case [("LOAD_CONST", name, _), ("BINARY_SUBSCR", _, _), *_]:
            return name
        case [("LOAD_METHOD" | "LOAD_ATTR", "get", _), ("LOAD_CONST", name, _), *rest]:
            match rest:
                case [("CALL", 1, _), *_] | [("LOAD_CONST", _, _), ("CALL", 2, _)]:
                    return name
        case [("CONTAINS_OP", _, _), *_] if not steps[at].is_jump_target:
            if steps[at - 1].operation == "LOAD_CONST":
                return steps[at - 1].argument
    return None
