"""Each student's average score."""

import polars as pl

from luigi_mapreduce import Chart, FrameTask, Option, whole_number
from tasks.gradebook.score_columns import ScoreColumns, refuse_namesakes
from tasks.gradebook.score_table import ScoreTable
from tasks.samples import SAMPLES

student_id = pl.col("^_id$")  # A pattern, since only some files have one.


class AverageScore(ScoreColumns, FrameTask):
    """Lines of `name score` in; `name, average` out."""

    decimals = Option[int | None](whole_number(0, 15), None, "Round half up to N places. Default: drop the fraction.")

    sample = SAMPLES / "average-score"
    key = ("name",)
    columns = ("name", "average")

    @property
    def input_format(self) -> ScoreTable:
        return self.score_table("name", "score")

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select("name", student_id, sum="score", count=pl.lit(1, pl.Int64))

    def combiner(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        # A sum and a count can be added to others; an average of averages would be wrong.
        return pairs.group_by("name", student_id).agg(pl.sum("sum", "count"))

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        refuse_namesakes(pairs)
        # Whole numbers keep this exact: a score counts in units of 10^-18, and the average in its last place.
        places = self.decimals or 0
        total = pl.col("sum").to_physical()
        divisor = pl.col("count").cast(pl.Int128) * 10 ** (18 - places)
        half = 0 if self.decimals is None else divisor // 2
        units = (total.abs() + half) // divisor * total.sign()
        average = units.cast(pl.Decimal(38, places)) / 10**places
        return pairs.group_by("name").agg(pl.sum("sum", "count")).select("name", average=average)

    def chart(self, result: pl.LazyFrame) -> Chart:
        average = pl.col("average").cast(pl.Float64)
        low, high = result.select(average.min().alias("low"), average.max()).collect().row(0)
        step = next(size * 10**power for power in range(13) for size in (1, 2, 5) if high - low < 12 * size * 10**power)
        counts = dict(result.group_by((average // step).cast(pl.Int64)).len().collect().iter_rows())
        bands = range(min(counts), max(counts) + 1)
        return Chart("Students by average", [(f"{n * step} to <{(n + 1) * step}", counts.get(n, 0)) for n in bands])
