"""What the stages need of a job, whichever way it is written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import accumulate

import polars as pl

from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.kernels import core

HOT_KEYS = 5
BUCKETS = 64
"""The fewest hash buckets of a map's output. A partition is a range of them."""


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
    """What the result is sorted by. With none, one partition's rows follow another's."""

    knows_files = True
    """Whether the mapper can tell which file a record came from."""
    knows_positions = False
    """Whether the mapper reads `Block.part`, so that a split which moves is mapped again."""
    is_vectorised = False
    """Whether one process does a small input sooner than workers could start."""
    uses_core = False
    """Whether the job is slower where the core is not compiled."""
    has_reducer = True
    """If not, the maps' output is the result as it stands, and is not stored a second time."""
    has_combiner = False
    has_finish = False
    reduces_in_order = False
    """Whether `reduce` gives its rows in the result's order."""
    types_vary = False
    """Whether a column's type may differ by block. Every partition is then told of every type."""
    groups_by_hash = False
    """Whether `reduce` takes unsorted pairs, and may be called for a few buckets at a time."""
    default_partitions: int | None = None
    needs_columns = False
    """Whether an input with no records is still mapped, as an empty block, for its columns."""
    named_inputs: Mapping[str, "Kernel"] = {}
    """In a join, the kernel that maps each input. `reduce` needs their pairs in this order."""

    def __init__(self, form: Format, budget: Budget) -> None:
        self.form, self.budget = form, budget

    def split_size(self, input_size: int) -> int:
        """Return the default. It has few steps, as an input that grows past one is mapped anew."""
        sizes = {4 * MB: MB, 32 * MB: 4 * MB, 256 * MB: 16 * MB}
        return next((size for below, size in sizes.items() if input_size < below), 24 * MB)

    def bucket(self, buckets: int) -> pl.Expr:
        """Return each pair's bucket, by its key's hash."""
        keys = self.group_by
        key = pl.col(keys[0]) if len(keys) == 1 else pl.struct(keys)
        return bucket_of(key.hash(seed=1), buckets)

    def buckets_of(self, pairs: pl.DataFrame, buckets: int) -> pl.Series:
        """Return the bucket of each of these pairs."""
        return pairs.select(self.bucket(buckets)).to_series()

    def partition(self, pairs: pl.DataFrame, buckets: int) -> dict[int, pl.DataFrame]:
        """The pairs of each bucket that has any, in their order."""
        if pairs.is_empty():
            return {}
        if not self.group_by:
            return {0: pairs}
        return by_bucket(pairs, self.buckets_of(pairs, buckets), buckets)

    @abstractmethod
    def map(self, blocks: Iterable[Block], context: MapContext) -> Iterator[pl.DataFrame]:
        """Map and combine."""

    def group_by_key(self, pairs: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
        """From pairs as the maps hand them on, to pairs as they are sorted, shown and reduced."""
        return pairs

    def combine(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Make some pairs fewer, if the job can."""
        return pairs

    @abstractmethod
    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """From pairs in shuffle order to result rows in any order."""

    def check_reducer(self, pairs: Iterable[pl.DataFrame]) -> None:  # noqa: B027 - optional
        """Check the reducer on these pairs, if `reduce` never held enough keys at once to do so."""

    def check_counters(self, counters: Counters) -> None:  # noqa: B027 - optional
        """Raise RunError if the whole job's counters show a mistake that no one task could see."""

    def finish(self, rows: Callable[[], Iterator[pl.DataFrame]], /) -> Iterator[pl.DataFrame]:
        """The last word on the whole result, which `rows()` streams in order."""
        return rows()

    def finishes_apart(self, shapes: Sequence[set[str]]) -> bool:
        """Return True if partitions with these `rows.shapes` can each be finished by itself."""
        return not self.has_finish or len(shapes) <= 1

    @abstractmethod
    def key_text(self, pairs: pl.DataFrame) -> pl.Series:
        """Each row's key as a person would type it."""

    @abstractmethod
    def show(self, pairs: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each pair's key and value, for a person."""

    @abstractmethod
    def trace(self, block: Block, key: str | None) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        """Yield each record's line with its pairs, as `show` gives them. A key picks its own."""


def by_bucket(pairs: pl.DataFrame, numbers: pl.Series, buckets: int) -> dict[int, pl.DataFrame]:
    """Return the pairs of each bucket that has any, given the number of each pair's bucket."""
    assert len(numbers) == pairs.height
    order, sizes = core.bucket_order(numbers.cast(pl.UInt32), buckets)
    ordered = pairs if pairs.height in sizes else pairs.rechunk()[order]
    starts = accumulate(sizes, initial=0)
    places = enumerate(zip(starts, sizes, strict=False))
    return {bucket: ordered.slice(start, size) for bucket, (start, size) in places if size}


def bucket_of(hashes: pl.Expr, buckets: int) -> pl.Expr:
    """Return which of so many equal ranges each 64-bit hash lies in.

    >>> pl.select(bucket_of(pl.lit(2**63, pl.UInt64), 64)).item()
    32
    """
    if buckets > 1 and buckets.bit_count() == 1:
        numbers = hashes // (2**64 // buckets)  # The same, in one pass.
    else:
        numbers = hashes // 2**32 * buckets // 2**32
    return numbers.cast(pl.UInt32, wrap_numerical=True)


def wrong_combiner(key: object, plain: object, combined: object) -> RunError:
    """Return the error for a sample that reduces to another answer once it is combined."""
    return RunError(
        "The combiner changes the answer. "
        f"On a sample of the values for key {excerpt(key)}, the reducer gives\n"
        f"  without it: {excerpt(plain)}\n"
        f"  with it:    {excerpt(combined)}\n"
        "A combiner may run on any part of a key's values, or not at all: "
        "for an average, carry a sum and a count.\n"
        "If the job is random on purpose, set check_combiner = False on its class."
    )
