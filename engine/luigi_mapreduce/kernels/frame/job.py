"""What the kernel knows of a frame job: its functions and settings, with no Luigi task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from luigi_mapreduce.kernels.aggregate import Aggregate

Query = Callable[[pl.LazyFrame], pl.LazyFrame]
JoinQuery = Callable[..., pl.LazyFrame]
"""Takes a frame for each input."""


@dataclass(frozen=True, kw_only=True)
class FrameJob:
    """A frame job's members, as FrameTask documents them. A step that it lacks is None."""

    key: tuple[str, ...]
    mapper: Query | None
    mapper_name: str = "mapper"
    combiner: Query | Aggregate | None
    reducer: Query | Aggregate | None
    finish: Query | None
    fault: Callable[[], pl.Expr | None]
    counted: pl.Expr | None
    file_column: str
    check_combiner: bool
    check_reducer: bool
    upstream_results: Mapping[str, str] = field(default_factory=dict)
    """For each file of typed rows, the result that `file_column` names in its place."""
