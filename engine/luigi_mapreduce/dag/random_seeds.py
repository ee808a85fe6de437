"""Giving each task random numbers of its own, which repeat if the job has seeded its generator.

A fork would draw the same numbers as its siblings from numpy's generator, and would lose the seed
of Python's. So each task seeds both, from their state after the job was loaded and its own name.
"""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from luigi_mapreduce.hashing import digest

GENERATORS = ("random", "numpy.random")

_after_loading: dict[str, str] = {}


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
            words = number and [number >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)]
            sys.modules[generator].seed(words)


def _states() -> dict[str, str]:
    states = {"random": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy.random"] = numpy_random.get_state(legacy=False)
    return {name: digest(pickle.dumps(state)) for name, state in states.items()}
