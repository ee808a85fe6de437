"""A nightly pipeline: each night's gzipped JSON is joined with a lookup table and appended to a
Parquet table, which then gives a rolling 30-day total.

PYTHONPATH=examples luigi --module nightly RollingTotal --local-scheduler --date 2026-01-05

A sale that arrives late lands in the partition of its own day. A corrected night replaces only its
own rows, and a night whose events have expired keeps them. To run it on S3, from any machine, add
`--source s3://bucket/shop --lake s3://bucket/lake`.

A second table has each product's visits beside its sales. A night's clicks are cleaned, cut into
sessions, and joined with the sales and the products:

PYTHONPATH=examples luigi --module nightly ProductDay --local-scheduler --date 2026-01-05
"""

from datetime import date, timedelta
from pathlib import Path
from typing import ClassVar

import luigi
import polars as pl

from luigi_mapreduce import FrameTask, JsonLines, Table, target_at

WINDOW = 30
SESSION_GAP = timedelta(minutes=30)


class Night(luigi.Task):
    """What the tasks of one night share."""

    date = luigi.DateParameter()
    source = luigi.Parameter(default=str(Path(__file__).with_name("data") / "nightly"))
    lake = luigi.Parameter(default="out/nightly")


class Events(Night, luigi.ExternalTask):
    """A night's folder of files, which another system writes."""

    kind = luigi.Parameter(default="events")

    def output(self) -> luigi.Target:
        return target_at(f"{self.source}/{self.kind}/day={self.date}")


class DailySales(Night, FrameTask):
    """A night's sales in; its share of the table `day, category, cents, sales` out."""

    # A sale with no `day` of its own gets that of its folder.
    input_format = JsonLines(day=pl.Date, product=pl.String, cents=pl.Int64)
    key = ("day", "category")
    partition_by = ("day",)
    write_mode = "append"

    def requires(self) -> luigi.Task:
        return self.clone(Events)

    def extra_files(self) -> list[str]:
        return [f"{self.source}/products.csv"]

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/sales.parquet")

    def mapper(self, sales: pl.LazyFrame) -> pl.LazyFrame:
        products = pl.scan_csv(self.side_file(self.extra_files()[0]), infer_schema=False)
        joined = sales.join(products, on="product", how="left")
        category = pl.col("category").fill_null("unknown")
        return joined.select("day", category, "cents", sales=pl.lit(1, pl.Int64))

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by("day", "category").agg(pl.sum("cents", "sales"))

    combiner = reducer


class RollingTotal(Night, FrameTask):
    """The 30 days that end with `--date` in; `category, cents, sales, last_sold` out."""

    first_day = luigi.DateParameter(
        default=date(2026, 1, 3), description="No day before this one has data."
    )

    key = ("category",)

    def requires(self) -> list[luigi.Task]:
        days = (self.date - timedelta(back) for back in range(WINDOW))
        return [self.clone(DailySales, date=day) for day in days if day >= self.first_day]

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/rolling/day={self.date}/total.parquet")

    def mapper(self, days: pl.LazyFrame) -> pl.LazyFrame:
        return days.filter(pl.col("day") > self.date - timedelta(WINDOW))

    def reducer(self, days: pl.LazyFrame) -> pl.LazyFrame:
        return days.group_by("category").agg(pl.sum("cents", "sales"), last_sold=pl.max("day"))


class Products(Night, luigi.ExternalTask):
    """The table of products, as it is today."""

    def output(self) -> luigi.Target:
        return target_at(f"{self.source}/products.csv")


class CleanClicks(Night, FrameTask):
    """A night's clicks in; `user, product, time` out, without robots or a click sent twice."""

    input_format = JsonLines(user=pl.String, product=pl.String, time=pl.Datetime("us"))
    key = ("user",)

    def requires(self) -> luigi.Task:
        return self.clone(Events, kind="clicks")

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/clicks/{self.date}.parquet")

    def mapper(self, clicks: pl.LazyFrame) -> pl.LazyFrame:
        return clicks.drop_nulls().filter(~pl.col("user").str.ends_with("bot"))

    def reducer(self, clicks: pl.LazyFrame) -> pl.LazyFrame:
        return clicks.unique()


class Visits(Night, FrameTask):
    """Clean clicks in; `user, session, product` out, for each product seen in a session."""

    key = ("user",)

    def requires(self) -> luigi.Task:
        return self.clone(CleanClicks)

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/visits/{self.date}.parquet")

    def reducer(self, clicks: pl.LazyFrame) -> pl.LazyFrame:
        is_new = (pl.col("time").diff() > SESSION_GAP).fill_null(True)
        session = is_new.cum_sum().over("user").alias("session")
        return clicks.sort("time").select("user", session, "product").unique()


class ProductDay(Night, FrameTask):
    """A night's share of the table `product, visits, cents, day`, and the products' columns."""

    input_format: ClassVar = {
        "visits": None,  # The rows of a job, with their types.
        "sales": JsonLines(product=pl.String, cents=pl.Int64),
        "products": Table(),
    }
    key = ("product",)
    partition_by = ("day",)
    write_mode = "append"

    def requires(self) -> dict[str, luigi.Task]:
        return {
            "visits": self.clone(Visits),
            "sales": self.clone(Events),
            "products": self.clone(Products),
        }

    def output(self) -> luigi.Target:
        return target_at(f"{self.lake}/products.parquet")

    def map_sales(self, sales: pl.LazyFrame) -> pl.LazyFrame:
        return sales.filter(pl.col("cents") > 0)

    def reducer(
        self, visits: pl.LazyFrame, sales: pl.LazyFrame, products: pl.LazyFrame
    ) -> pl.LazyFrame:
        seen = visits.group_by("product").agg(visits=pl.len().cast(pl.Int64))
        sold = sales.group_by("product").agg(pl.sum("cents"))
        both = seen.join(sold, on="product", how="full", coalesce=True).fill_null(0)
        return both.with_columns(day=self.date).join(products, on="product", how="left")
