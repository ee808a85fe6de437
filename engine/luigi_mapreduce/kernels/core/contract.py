"""What the compiled core and the plain one must agree on."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.write.values import Unsupported

SLOTS = 4096
"""A bucket is a range of slots."""
SCATTER = 0x9E3779B1
"""A CRC is linear, so similar keys would crowd a few buckets unless it were multiplied by this."""
# What each takes in memory, beyond its own bytes.
PAIR_COST, RUN_COST, ROW_COST = 8, 128, 256
BATCH = 2048
"""Bytes of pairs that are grouped at once, so that their cache misses overlap."""
DIGITS, PLACES = 6, 3
"""The most digits before and after the point in a one-pass sum, so that no total can overflow."""


class CallFailed(Exception):
    """The job's function failed on one argument, with this exception's cause."""

    def __init__(self, tag: Any, argument: Any, is_undone: bool) -> None:
        self.tag, self.argument = tag, argument
        self.is_undone = is_undone
        """Whether the call's pairs are dropped. They cannot be if they alone have filled memory."""


def slot_of(identity: bytes) -> int:
    """Where a key goes."""
    return zlib.crc32(identity) * SCATTER % 2**32 * SLOTS >> 32


def integers(data: bytes) -> pl.Series:
    """Int64s, from their bytes."""
    return pl.Series([data]).bin.reinterpret(dtype=pl.Array(pl.Int64, len(data) // 8)).explode()


def sum_by_key(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each text of the first column as it first came, with its sums of the Int64 others."""
    return pairs.group_by(pl.first(), maintain_order=True).sum()


def sort_order(keys: pl.DataFrame) -> pl.Series:
    """Return the rows' indexes in stable order.

    The compiled one takes only columns of Int64, text or bytes, with no nulls.

    >>> sort_order(pl.DataFrame({"name": ["b", "a", "b"], "age": [2, 3, 1]})).to_list()
    [1, 2, 0]
    """
    rows = pl.int_range(pl.len(), dtype=pl.UInt32)
    ordered = rows.sort_by(map(pl.nth, range(keys.width)), maintain_order=True)
    return keys.select(ordered).to_series()


def bucket_order(numbers: pl.Series, buckets: int) -> tuple[pl.Series, list[int]]:
    """Return the rows' indexes in stable order of their buckets, and each bucket's count of rows.

    >>> order, sizes = bucket_order(pl.Series([2, 0, 2], dtype=pl.UInt32), 3)
    >>> order.to_list(), sizes
    ([1, 0, 2], [1, 0, 2])
    """
    sizes = dict(numbers.alias("bucket").value_counts().iter_rows())
    return sort_order(numbers.to_frame()), [sizes.get(bucket, 0) for bucket in range(buckets)]


def count_hashes(hashes: pl.Series) -> pl.DataFrame:
    """Return each `hash` in the order in which it came, its `first` index, and its `size`.

    >>> count_hashes(pl.Series([7, 5, 7], dtype=pl.UInt64)).rows()
    [(7, 0, 2), (5, 1, 1)]
    """
    numbered = hashes.to_frame("hash").with_row_index("first")
    return numbered.group_by("hash", maintain_order=True).agg(pl.min("first"), size=pl.len())


def items_of(returned: Any) -> Iterator[Any]:
    """Iterate over what a job's function returned. Refuse one row, which would be taken apart."""
    is_one_row = isinstance(returned, tuple) and not all(
        isinstance(item, tuple | list) for item in returned
    )
    if (
        is_one_row
        or not isinstance(returned, Iterable | None)
        or isinstance(returned, str | bytes | dict)
    ):
        raise Unsupported(f"It returned {excerpt(returned)}. Write yield in place of return.")
    return iter(() if returned is None else returned)


def as_pair(yielded: Any) -> tuple[Any, Any]:
    """What a mapper or a combiner yielded, checked to be a key and a value."""
    match yielded:
        case (key, value):  # Text is no sequence to `match`, so "ab" is not taken for a pair.
            return key, value
    raise Unsupported(f"It must yield (key, value) pairs, but gave {excerpt(yielded)}.")
