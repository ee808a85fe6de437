"""What the kernel knows of a frame job: its functions and settings, with no Luigi task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

Query = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True, kw_only=True)
class FrameJob:
    """A frame job's members, as FrameTask documents them."""

    key: tuple[str, ...]
    mapper: Query
    combiner: Query | None
    reducer: Query
    finish: Query | None
    from_totals: Query | None
    fault: Callable[[], pl.Expr | None]
    counted: pl.Expr | None
    file_column: str
    check_combiner: bool
    upstream_results: Mapping[str, str] = field(default_factory=dict)
    """For each file of typed rows, the result that `file_column` names in its place."""
