"""What the stages need of a job, whichever way it is written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest

import polars as pl

from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import Block, MapContext

HOT_KEYS = 5
BUCKETS = 64
"""Fixed, so that map output holds whatever the number of partitions: each is a range of buckets."""


class ReduceContext:
    """What a reduce counts, with the keys that had the most values."""

    def __init__(self, counters: Counters | None = None) -> None:
        self.counters = Counters() if counters is None else counters
        self.hot_keys: list[tuple[str, int]] = []

    def weigh(self, keys: Iterable[tuple[str, int]]) -> None:
        """Note some keys, each with its number of values."""
        shortened = ((key[:100], count) for key, count in keys)
        self.hot_keys = nlargest(HOT_KEYS, [*self.hot_keys, *shortened], key=lambda pair: pair[1])


class Kernel(ABC):
    """Between stages, pairs are rows of frames. Only the kernel knows what is in them."""

    group_by: Sequence[str]
    """Pairs equal in these columns go to one partition. With none, all go to the first."""
    shuffle_order: Sequence[str]
    """What a partition's pairs are sorted by. With none, they keep the input's order."""
    result_order: Sequence[str]
    """What the result is sorted by. With none, rows stay as `reduce` gave them, one partition after another."""

    knows_files = True
    """Whether the mapper can tell which file a record came from."""
    knows_positions = False
    """Whether the mapper reads `Block.part`, so that a split which moves in the input is mapped again."""
    is_vectorised = False
    """Whether one process does a small input sooner than workers could start."""
    uses_core = False
    """Whether the job is slower where the core is not compiled."""
    has_combiner = False
    has_finish = False
    reduces_in_order = False
    """Whether `reduce` gives its rows in the result's order."""
    types_vary = False
    """Whether a column's type may differ from block to block. Every partition is then told of every type."""
    default_partitions: int | None = None

    def __init__(self, form: Format, budget: Budget) -> None:
        self.form, self.budget = form, budget

    def split_size(self, input_size: int) -> int:
        """The default. It rises in few steps, since an input that grows past one is mapped anew."""
        sizes = {4 * MB: MB, 32 * MB: 4 * MB, 256 * MB: 16 * MB}
        return next((size for below, size in sizes.items() if input_size < below), 24 * MB)

    def hashed_keys(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """The frame from which `bucket` reads the keys."""
        return pairs

    def bucket(self, buckets: int) -> pl.Expr:
        """Each pair's bucket: a range of its key's hash."""
        keys = self.group_by
        hashed = (
            (pl.col(keys[0]) if len(keys) == 1 else pl.struct(keys)).hash(seed=1)
            if keys
            else pl.lit(0, pl.UInt64)
        )
        return ((hashed // 2**32 * buckets) // 2**32).cast(
            pl.UInt8 if buckets <= 256 else pl.UInt32
        )

    def partition(self, pairs: pl.DataFrame, buckets: int) -> dict[int, pl.DataFrame]:
        """The pairs of each bucket that has any, in their order."""
        if pairs.is_empty():
            return {}
        numbers = self.hashed_keys(pairs).select(_bucket=self.bucket(buckets)).to_series()
        if numbers.min() == numbers.max():
            return {numbers[0]: pairs}
        parts = pairs.with_columns(numbers).partition_by("_bucket", include_key=False, as_dict=True)
        return {bucket: parts[bucket,] for (bucket,) in sorted(parts)}

    @abstractmethod
    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Map and combine."""

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """From pairs as the maps hand them on, to pairs as they are sorted, shown and reduced."""
        return pairs

    def combine(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Make some pairs fewer, if the job can."""
        return pairs

    def combine_stream(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """`combine` for a stream of frames, as many at once as memory allows."""
        return pairs

    @abstractmethod
    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """From pairs in shuffle order to result rows in any order."""

    def finish(self, rows: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """The last word on the whole result, which `rows()` streams in order."""
        return rows()

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """Whether partitions with these `rows.shapes`, each finished by itself, come out as the whole would."""
        return not self.has_finish or len(shapes) <= 1

    @abstractmethod
    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """Each row's key as a person would type it."""

    @abstractmethod
    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each pair's key and value, for a person."""

    @abstractmethod
    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Each record's line and the pairs that it maps to, as `show` gives them; with a key, only its records."""


def wrong_combiner(key: object, plain: object, combined: object) -> RunError:
    """What to say when a sample reduces to another answer once it is combined."""
    return RunError(
        f"The combiner changes the answer. On a sample of the values for key {excerpt(key)}, the reducer gives\n"
        f"  without it: {excerpt(plain)}\n"
        f"  with it:    {excerpt(combined)}\n"
        "A combiner may run on any part of a key's values, or not at all: for an average, carry a sum and a count.\n"
        "If the job is random on purpose, set check_combiner = False on its class."
    )
