"""AverageScore with none of the table reader, which shows what that reader costs a clean file."""

# Before Polars, as in the job that this is timed against: it sets Polars' allocator.
from tasks import AverageScore, Lines

# isort: split
import polars as pl

from luigi_mapreduce.formats.block import LINE_INDEX, Block, Tally
from luigi_mapreduce.formats.tsv import NUMBER


class BareRows(Lines):
    """One `read_csv`. It allows no header, blank line, quote, absence mark or totals row."""

    def frame(self, block: Block, tally: Tally) -> pl.DataFrame:
        schema = {"name": pl.String, "score": pl.String}
        rows = pl.read_csv(block.data, has_header=False, separator=" ", quote_char=None, schema=schema)
        return rows.with_columns(pl.col("score").cast(NUMBER)).with_row_index(LINE_INDEX)


class BareAverageScore(AverageScore):
    input_format = BareRows()  # type: ignore[assignment]
