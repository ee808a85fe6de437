"""A nightly pipeline: a day's gzipped JSON, joined with a lookup table, to Parquet; then a rolling 30-day total.

PYTHONPATH=examples luigi --module nightly RollingTotal --local-scheduler --date 2026-01-05

Each night maps one new day of events. A corrected day, or an edit of the lookup table, redoes what it bears on.
`--source` and `--lake` may be URLs such as s3://bucket/shop.
"""

from datetime import date, timedelta
from pathlib import Path

import luigi
import polars as pl

from luigi_mapreduce import FrameTask, JsonLines, Table, target_at

WINDOW = 30


class Night(luigi.Task):
    """What the tasks of one night share."""

    date = luigi.DateParameter()
    source = luigi.Parameter(default=str(Path(__file__).with_name("data") / "nightly"))
    lake = luigi.Parameter(default="out/nightly")


class Events(Night, luigi.ExternalTask):
    """A day's folder of files, which another system writes."""

    def output(self) -> luigi.Target:
        return target_at(f"{self.source}/events/day={self.date}")


class DailySales(Night, FrameTask):
    """Sales in; the day's `category, cents, sales` out."""

    input_format = JsonLines(product=pl.String, cents=pl.Int64)
    key = ("category",)
    columns = {"category": str, "cents": int, "sales": int}  # noqa: RUF012

    def requires(self) -> luigi.Task:
        return self.clone(Events)  # type: ignore[no-any-return]

    def extra_files(self) -> list[str]:
        return [f"{self.source}/products.csv"]

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/daily/day={self.date}/sales.parquet")

    def mapper(self, sales: pl.LazyFrame) -> pl.LazyFrame:
        products = pl.scan_csv(self.side_file(self.extra_files()[0]), infer_schema=False)
        joined = sales.join(products, on="product", how="left")
        return joined.select(
            pl.col("category").fill_null("unknown"), "cents", sales=pl.lit(1, pl.Int64)
        )

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by("category").agg(pl.sum("cents", "sales"))

    combiner = reducer


class RollingTotal(Night, FrameTask):
    """The 30 days that end with `--date` in; `category, cents, sales, last_sold` out."""

    first_day = luigi.DateParameter(
        default=date(2026, 1, 3), description="No day before this one has data."
    )

    input_format = Table()
    key = ("category",)

    def requires(self) -> list[luigi.Task]:
        days = (self.date - timedelta(back) for back in range(WINDOW))
        return [self.clone(DailySales, date=day) for day in days if day >= self.first_day]

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/rolling/day={self.date}/total.parquet")

    def reducer(self, days: pl.LazyFrame) -> pl.LazyFrame:
        # `day` is a column because the folders are named `day=…`.
        return days.group_by("category").agg(pl.sum("cents", "sales"), last_sold=pl.max("day"))
