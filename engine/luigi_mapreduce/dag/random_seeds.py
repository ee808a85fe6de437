"""Giving each task random numbers of its own, which repeat if the job has seeded its generator.

A fork would draw the same numbers as its siblings from numpy's generator and from any of the job's
own, and would lose the seed of Python's. So each task seeds them all, from their state after the
job was loaded and its own name.
"""

import pickle
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from luigi_mapreduce.cache.modules import is_library_class
from luigi_mapreduce.hashing import digest

GENERATORS = ("random", "numpy.random")

_after_loading: dict[str, str] = {}
# For each generator of the job's, by its id: the generator, and its state before the first task.
_own_after_loading: dict[int, tuple[Any, str]] = {}


@contextmanager
def noting_seeds() -> Iterator[None]:
    """Keep the state of each generator that is seeded, or is used, while the job is loaded."""
    before = _states()
    yield
    _after_loading.update({name: now for name, now in _states().items() if now != before.get(name)})


def seed_task(name: str, script_seed: str) -> None:
    """Seed the generators for one task. One that the job has not seeded differs in every run."""
    for generator in filter(sys.modules.__contains__, GENERATORS):
        start = script_seed or _after_loading.get(generator)
        number = int(digest(start, name), 16) if start else None
        if generator == "random":
            random.seed(number)
        else:
            sys.modules[generator].seed(number and _words(number))


def seed_own_generators(name: str, job: Any, modules: Iterable[str]) -> None:
    """Seed, for one task, each generator that is an attribute of the job or one of its globals."""
    kinds: tuple[type, ...] = (random.Random,)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += (numpy_random.Generator, numpy_random.RandomState)
    for namespace in _namespaces(job, modules):
        for generator in [value for value in namespace.values() if type(value) in kinds]:
            if id(generator) not in _own_after_loading:
                _own_after_loading[id(generator)] = generator, digest(pickle.dumps(generator))
            _, start = _own_after_loading[id(generator)]
            _seed(generator, int(digest(start, name), 16))


def _namespaces(job: Any, modules: Iterable[str]) -> Iterator[Mapping[str, Any]]:
    """A class that was sent by value has globals which are in no module."""
    yield vars(job)
    yield from (vars(sys.modules[name]) for name in modules if name in sys.modules)
    for kind in type(job).__mro__:
        if not is_library_class(kind):
            yield vars(kind)
            methods = (each for each in vars(kind).values() if isinstance(each, FunctionType))
            yield from (method.__globals__ for method in methods)


def _seed(generator: Any, number: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(number)
    elif bits := getattr(generator, "bit_generator", None):
        bits.state = type(bits)(number).state
    else:
        generator.seed(_words(number))


def _words(number: int) -> list[int]:
    """Return a number as the 32-bit words that numpy's older generator takes."""
    return [number >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)]


def _states() -> dict[str, str]:
    states = {"random": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy.random"] = numpy_random.get_state(legacy=False)
    return {name: digest(pickle.dumps(state)) for name, state in states.items()}
