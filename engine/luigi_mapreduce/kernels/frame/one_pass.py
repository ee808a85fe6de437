"""Counting words, or summing a number for each name, in one pass over a block's bytes.

The core can stand in for a job's code only where the job has declared all of it: the reducer as an
Aggregate, and the mapper as SplitWords or as none at all.
"""

import string
from dataclasses import dataclass
from functools import partial

import polars as pl

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.formats.base import Format, Lines
from luigi_mapreduce.formats.block import LINE_INDEX, Block, MapContext, read_lines
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.write.tsv import NUMBER
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.core.contract import PLACES, integers
from luigi_mapreduce.kernels.frame.aggregation import Aggregation
from luigi_mapreduce.kernels.frame.job import FrameJob

# A table doubles, and is held twice as it does.
BYTES_A_KEY = 160
ALPHANUMERIC_LINES = f"{string.ascii_letters}{string.digits}\n".encode()


@dataclass(frozen=True)
class SplitWords:
    """A mapper that gives each `word` of a line, between spaces and tabs, with a `count` of 1.

    Examples:
        >>> SplitWords(lowercase=True)(pl.LazyFrame({"line": ["To  be"]})).collect().rows()
        [('to', 1), ('be', 1)]
    """

    lowercase: bool = False

    def __call__(self, rows: pl.LazyFrame, /) -> pl.LazyFrame:
        """Return the pairs of some lines."""
        text = pl.col("line").str.to_lowercase() if self.lowercase else pl.col("line")
        words = rows.select(word=text.str.replace_all("[\t\f]", " ").str.split(" ")).explode("word")
        return words.filter(pl.col("word") != "").with_columns(count=pl.lit(1, pl.Int64))


def has_one_pass(job: FrameJob, aggregation: Aggregation, form: Format) -> bool:
    """Return True if the core's totals give all that the job's mapper and Aggregate would."""
    if job.file_column or job.counted is not None or job.fault() is not None:
        return False
    if type(job.mapper) is SplitWords:
        counts_words = job.key == ("word",) and aggregation.needs_only_totals("count")
        return type(form) is Lines and counts_words
    if job.mapper is not None or not isinstance(form, Table) or job.key[0] not in form.columns:
        return False
    return any(map(aggregation.needs_only_totals, form.columns))


class OnePass:
    """The totals of the blocks that are clean. Any other is left for the format to read."""

    def __init__(self, job: FrameJob, aggregation: Aggregation, form: Format, budget: Budget):
        self._words = job.mapper if isinstance(job.mapper, SplitWords) else None
        self._aggregation, self._form = aggregation, form
        self._most_keys = budget.objects // BYTES_A_KEY
        self._most_bytes = budget.groups
        self._sums = core.Sums(self._most_keys)
        self._key_bytes = 0

    @property
    def has_totals(self) -> bool:
        """Return True if `take` would give any."""
        return len(self._sums) > 0

    @property
    def is_full(self) -> bool:
        """Return True if the totals should be taken before the next block."""
        return 2 * len(self._sums) > self._most_keys or self._key_bytes > self._most_bytes

    def add(self, block: Block) -> tuple[int, int] | None:
        """Return the number of the block's lines and pairs, or None if it was not taken."""
        separator = self._separator(block)
        if separator is None:
            return None
        accepts = partial(self._accepts, block, separator)
        counts = self._sums.add(block.data, separator.encode(), accepts)
        if not self.has_totals:  # A block that was refused may have left a large, empty table.
            self._sums = core.Sums(self._most_keys)
        return counts

    def take(self) -> pl.DataFrame:
        """Return the Aggregate's states, with the keys in the order in which they first came."""
        key_lines, sum_bytes, count_bytes = self._sums.columns()
        self._sums, self._key_bytes = core.Sums(self._most_keys), 0
        keys, counts = read_lines(key_lines), integers(count_bytes)
        if not self._words:
            sums = integers(sum_bytes).cast(NUMBER) / 10**PLACES
            return self._aggregation.from_totals(keys, sums, counts)
        if not self._words.lowercase:
            return self._aggregation.from_totals(keys, counts, counts)
        folded = core.sum_by_key(pl.DataFrame({"word": keys.str.to_lowercase(), "count": counts}))
        return self._aggregation.from_totals(folded["word"], folded["count"], folded["count"])

    def _separator(self, block: Block) -> str | None:
        """Return what parts a name from its number, "" for words, or None for any other block."""
        if block.frame is not None:
            return None
        if not isinstance(self._form, Table):
            return ""
        separator = self._form.plain_separator(block.layout)
        if separator is None:
            return None
        # A table of one's own may add columns, or read its two in other types.
        types = dict(self._rows_of(b"a\n", block, separator).drop(LINE_INDEX).schema)
        if types.pop(self._aggregation.key[0], None) != pl.String or [*types.values()] != [NUMBER]:
            return None
        return separator if self._aggregation.needs_only_totals(*types) else None

    def _accepts(self, block: Block, separator: str, keys: bytes) -> bool:
        """Return True if the table's own reader gives these names back as they are."""
        self._key_bytes += len(keys)
        if not (isinstance(self._form, Table) and block.layout):
            return True
        if not keys.translate(None, ALPHANUMERIC_LINES):
            patterns = (rule.expanded(self._form.patterns) for rule in block.layout.rules)
            return not any(read_lines(keys).str.contains(each).any() for each in patterns)
        names = self._rows_of(keys, block, separator)[self._aggregation.key[0]]
        return names.equals(read_lines(keys))

    def _rows_of(self, keys: bytes, block: Block, separator: str) -> pl.DataFrame:
        """Return what the format reads if each of some names has the number 1."""
        lines = keys.replace(b"\n", f"{separator}1\n".encode())
        return self._form.frame(Block([lines], block.layout, block.file), MapContext())
