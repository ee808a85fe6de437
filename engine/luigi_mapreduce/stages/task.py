"""A task, which is one part of one stage, and how it reports its progress."""

from collections.abc import Callable
from typing import NamedTuple

from luigi_mapreduce.cache.compression import Codec
from luigi_mapreduce.kernels.base import Kernel

Advance = Callable[[float], None]
"""Takes the share of a task that is done, from 0 to 1."""


class Task(NamedTuple):
    """One task of a stage. `target` names its work file, and `size` is its input in bytes."""

    stage: str
    number: int
    target: str
    size: int


def codec_for(kernel: Kernel) -> Codec:
    """Return how a job's work files are compressed. A frame job has no time to spare for it."""
    return "lz4" if kernel.is_vectorised else "zstd"


def ignore_progress(_share: float) -> None:
    """Stand in for an Advance where nobody watches."""
