"""Counting words, or summing a number for each name, in one pass over a block's bytes."""

import string
from functools import partial

import polars as pl

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.formats.base import Format, Lines
from luigi_mapreduce.formats.block import Block, MapContext, read_lines
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.write.tsv import NUMBER
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.core.contract import PLACES, integers

# A table doubles, and is held twice as it does.
BYTES_A_KEY = 160
ALPHANUMERIC_LINES = f"{string.ascii_letters}{string.digits}\n".encode()


class OnePass:
    """The totals of the blocks that are clean. Any other is left for the format to read."""

    def __init__(self, form: Format, budget: Budget) -> None:
        self._form, self._most_keys = form, budget.objects // BYTES_A_KEY
        self._most_bytes = budget.groups
        self._sums = core.Sums(self._most_keys)
        self._key_bytes = 0

    @property
    def has_totals(self) -> bool:
        """Whether `take` would give any."""
        return len(self._sums) > 0

    @property
    def is_full(self) -> bool:
        """Whether to `take` the totals before the next block."""
        return 2 * len(self._sums) > self._most_keys or self._key_bytes > self._most_bytes

    def add(self, block: Block) -> tuple[int, int] | None:
        """The block's lines and pairs, or None if it was not taken."""
        if type(self._form) is Lines:
            separator: str | None = ""
        else:
            separator = (
                self._form.plain_separator(block.layout) if isinstance(self._form, Table) else None
            )
        if separator is None or block.frame is not None:
            return None
        counts = self._sums.add(
            block.data, separator.encode(), partial(self._accepts, block, separator)
        )
        if not self.has_totals:
            self._sums = core.Sums(
                self._most_keys
            )  # A block that was refused may have left a large, empty table.
        return counts

    def take(self) -> pl.DataFrame:
        """Each key in the order that it first came, with its `sum` and `count`."""
        keys, sums, counts = self._sums.columns()
        self._sums, self._key_bytes = core.Sums(self._most_keys), 0
        totals = pl.DataFrame(
            {"key": read_lines(keys), "sum": integers(sums), "count": integers(counts)}
        )
        return totals.with_columns(pl.col("sum").cast(NUMBER) / 10**PLACES)

    def _accepts(self, block: Block, separator: str, keys: bytes) -> bool:
        """Names that are not just letters and digits go through the table's own reader, and must come back alike."""
        self._key_bytes += len(keys)
        if not separator:
            return True
        if not keys.translate(None, ALPHANUMERIC_LINES):
            rules = block.layout.rules if block.layout else ()
            return not any(read_lines(keys).str.contains(rule.pattern).any() for rule in rules)
        trial = Block([keys.replace(b"\n", f"{separator}1\n".encode())], block.layout, block.file)
        texts = self._form.frame(trial, MapContext()).select(pl.col(pl.String))
        return any(column.equals(read_lines(keys)) for column in texts)
