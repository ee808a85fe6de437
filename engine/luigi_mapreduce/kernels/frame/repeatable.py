"""Making Polars give the same bytes in every run, on any number of threads.

Order: by default group_by, unique, join and sort give rows in an order that depends on a random
seed and on threads. Sorting afterwards would undo an order that the job chose, and could not say
which of two ties a `head` kept. So `maintain_order` is on wherever the job does not set it.

Floats: the streaming engine adds them in the order in which its threads and its randomly seeded
hash table happen to meet them. The in-memory engine adds each group's in the order of the rows.
"""

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import polars as pl

from luigi_mapreduce import frames

Engine = Literal["in-memory", "streaming"]

STREAMED_ROWS = 16_384
"""Polars has several batches under way, and its own size for them would fill a small budget."""
ORDER_OPTION = "maintain_order"
ORDERED = {False: True, None: "left_right"}  # A join's default is None.


def order_expressions() -> None:
    """Turn `maintain_order` on for good in expressions, since a job may build one at any time."""
    element = pl.element()
    for defaults in _unordered_defaults([pl.Expr, type(element.list), type(element.arr)]):
        defaults[ORDER_OPTION] = ORDERED[defaults[ORDER_OPTION]]


@contextmanager
def repeatable(engine: Engine) -> Iterator[None]:
    """Make the queries that are built or collected within give the same rows each time.

    The streaming engine is for what does not fit in memory. It runs on one thread.
    """
    with ExitStack() as undo:
        for defaults in FRAME_DEFAULTS:
            undo.enter_context(_default(defaults, ORDER_OPTION, ORDERED[False]))
        for defaults in JOIN_DEFAULTS:
            undo.enter_context(_default(defaults, ORDER_OPTION, ORDERED[None]))
        undo.enter_context(_default(COLLECT_DEFAULTS, "engine", engine))
        # Or the in-memory engine would hand a group_by with few keys to the streaming one.
        undo.enter_context(_variable("POLARS_NO_PARTITION", "1"))
        if engine == "streaming":
            pl.thread_pool_size()  # This starts the pool at its full size, for later queries.
            undo.callback(pl.Config.reload_env_vars)
            undo.enter_context(_variable("POLARS_MAX_THREADS", "1"))
            undo.enter_context(_variable("POLARS_IDEAL_MORSEL_SIZE", str(STREAMED_ROWS)))
            pl.Config.reload_env_vars()
        yield


@contextmanager
def holding_smaller_side() -> Iterator[None]:
    """Let the joins that are built within hold their smaller side, and stream the other.

    A join that keeps its left side's order holds all of its right. Use this on one thread only,
    where the rows then come in the order of the side that streams.
    """
    with ExitStack() as undo:
        for defaults in JOIN_DEFAULTS:
            undo.enter_context(_default(defaults, ORDER_OPTION, "none"))
        yield


def engine_for(query: pl.LazyFrame) -> Engine:
    """Return the streaming engine, which is quicker, unless the query gives floats.

    >>> engine_for(pl.LazyFrame({"n": [1]})), engine_for(pl.LazyFrame({"n": [[0.5]]}))
    ('streaming', 'in-memory')
    """
    return "in-memory" if any(map(has_floats, query.collect_schema().dtypes())) else "streaming"


def unflagged(pairs: pl.DataFrame, key: Iterable[str]) -> pl.DataFrame:
    """Return the pairs with no mark that they are sorted, which makes Polars add in another way."""
    return pairs.with_columns(frames.decode(frames.encode(pairs.select(key))).get_columns())


def has_floats(dtype: Any) -> bool:
    """Return True for a float, or a type that holds one at any depth."""
    if isinstance(dtype, pl.Struct):
        return any(has_floats(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return has_floats(dtype.inner)
    return bool(dtype.is_float())


@contextmanager
def _default(defaults: dict[str, Any], option: str, value: object) -> Iterator[None]:
    usual = defaults[option]
    defaults[option] = value
    try:
        yield
    finally:
        defaults[option] = usual


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """Set a variable for Polars alone. `os.environ`, which the job sees, stays as it is."""
    usual = os.environ.get(name)
    os.putenv(name, value)
    try:
        yield
    finally:
        if usual is None:
            os.unsetenv(name)
        else:
            os.putenv(name, usual)


def _unordered_defaults(classes: Iterable[type]) -> list[dict[str, Any]]:
    """Return the keyword defaults of each method whose `maintain_order` is off."""
    found = []
    for kind in classes:
        for method in filter(inspect.isfunction, vars(kind).values()):
            defaults = getattr(inspect.unwrap(method), "__kwdefaults__", None) or {}
            if defaults.get(ORDER_OPTION, True) in ORDERED:
                found.append(defaults)
    return found


_UNORDERED = _unordered_defaults([pl.LazyFrame, pl.DataFrame])
FRAME_DEFAULTS = [each for each in _UNORDERED if each[ORDER_OPTION] is False]
JOIN_DEFAULTS = [each for each in _UNORDERED if each[ORDER_OPTION] is None]
COLLECT_DEFAULTS = inspect.unwrap(pl.LazyFrame.collect).__kwdefaults__
