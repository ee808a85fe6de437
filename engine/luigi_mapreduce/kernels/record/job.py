"""What the record kernel knows of a job: its settings, and how to start its functions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.kernels.record.costly import Calls

RoleName = Literal["mapper", "combiner", "reducer"]


@dataclass(frozen=True)
class Role:
    """A job's mapper, combiner or reducer, once its `init_` hooks have run."""

    call: Callable[..., Any]
    final: Callable[[], Any] | None
    """The role's `final_` hook."""
    enter_file: Callable[[str], None]
    """Tells the job which file its next records come from."""
    reader: Callable[[Iterable[Any]], Iterable[Any]] | None = None
    writer: Callable[[Iterable[Any], IO[str]], None] | None = None


StartRole = Callable[[RoleName], Role]
"""Runs a role's `init_` hooks on one copy of the job. It may be called again on the same copy."""


@dataclass(frozen=True, kw_only=True)
class RecordJob:
    """A MapReduceTask, as the stages see it."""

    new_copy: Callable[[Counters], StartRole]
    """Makes a fresh copy of the job, so that what one role keeps on it reaches no other."""
    has_reducer: bool
    calls: Calls | None = None
    """What the mapper's decorators say, if it has any."""
    has_combiner: bool = False
    checks_combiner: bool = False
    sorts_values: bool = False
    named_columns: int = 0
    """How many of the result's columns the job has named."""
    default_partitions: int | None = None
    upstream_results: Mapping[str, str] = field(default_factory=dict)
    """For each path of typed rows, the result that it stands for."""
