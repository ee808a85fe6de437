"""How often each word occurs."""

from collections.abc import Callable
from functools import partial

import polars as pl

from luigi_mapreduce import Aggregate, Chart, FrameTask, Option, SplitWords, flag, whole_number
from tasks.samples import SAMPLES

# Letters and digits, with the apostrophe of "don't". A run of Chinese is one match, to be cut up.
WORD = r"\p{Han}+|[\p{L}\p{N}\p{M}--\p{Han}]+(?:['’][\p{L}\p{M}--\p{Han}]+)*"
word = pl.col("word")

Query = Callable[[pl.LazyFrame], pl.LazyFrame]


class WordCount(FrameTask):
    """Text in; `word, count` out."""

    words = flag("Take Unicode words without punctuation, and cut Chinese into words.")
    lowercase = flag("Fold case.")
    top = Option[int | None](
        whole_number(1), None, "Only the N most frequent words, most frequent first."
    )

    sample = SAMPLES / "word-count"
    key = ("word",)
    columns = ("word", "count")
    reducer = Aggregate(count=("count", "sum"))

    @property
    def mapper(self) -> Query:
        """Each word, with a count of one."""
        return self._unicode_words if self.words else SplitWords(bool(self.lowercase))

    def _unicode_words(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        text = pl.col("line").str.to_lowercase() if self.lowercase else pl.col("line")
        found = rows.select(word=text.str.normalize("NFC").str.extract_all(WORD)).explode("word")
        is_chinese = word.str.contains(r"^\p{Han}")
        cut = word.map_batches(_cut_chinese, pl.List(pl.String), is_elementwise=True)
        chinese = found.filter(is_chinese).select(cut).explode("word")
        found = pl.concat([found.filter(~is_chinese), chinese])
        return found.filter(word != "").with_columns(count=pl.lit(1, pl.Int64))

    @property
    def finish(self) -> Query | None:
        """Only --top needs the whole result."""
        return partial(_most_frequent, limit=self.top) if self.top else None

    def chart(self, result: pl.LazyFrame) -> Chart:
        """The twenty most frequent words."""
        return Chart("The most frequent words", _most_frequent(result, 20).collect().rows())


def _most_frequent(counts: pl.LazyFrame, limit: int) -> pl.LazyFrame:
    return counts.sort("count", "word", descending=[True, False]).head(limit)


def _cut_chinese(runs: pl.Series) -> pl.Series:
    if runs.is_empty():
        return pl.Series(dtype=pl.List(pl.String))
    import rjieba  # Its dictionary takes a while to load.

    return pl.Series([" ".join(rjieba.cut(run)) for run in runs]).str.split(" ")
