"""The frame jobs of the wide suite. They are plain Polars queries, and are not tuned."""

from datetime import date

import luigi
import polars as pl

from luigi_mapreduce import FrameTask, Table

ONE = pl.lit(1, pl.Int64)


class OfTable(FrameTask):
    input_format = Table()


class Summed(OfTable):
    """A job whose pairs can be added up column by column."""

    def combiner(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.all().sum())


class Means(Summed):
    key = ("id4",)

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select("id4", "v1", "v2", "v3", count=ONE)

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.sum("v1", "v2", "v3") / pl.sum("count"))


class MeansOfText(Summed):
    key = ("id3",)

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        numbers = pl.col("v1").cast(pl.Int64), pl.col("v3").cast(pl.Float64)
        return rows.select("id3", *numbers, count=ONE)

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.sum("v1"), pl.sum("v3") / pl.sum("count"))


class MedianAndDeviation(OfTable):
    key = ("id4", "id5")

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.key, "v3")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(median=pl.median("v3"), deviation=pl.std("v3"))


class CountDistinct(OfTable):
    key = ("id1",)

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select("id1", "id6")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.n_unique("id6"))


class TopTwo(OfTable):
    key = ("id6",)

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select("id6", "v3")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.col("v3").top_k(2)).explode("v3")


class SixKeys(OfTable):
    key = ("id1", "id2", "id3", "id4", "id5", "id6")

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.key, "v3")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by(self.key).agg(pl.sum("v3"), pl.len())


class PricingSummary(Summed):
    """The first query of TPC-H."""

    key = ("flag", "status")

    def mapper(self, items: pl.LazyFrame) -> pl.LazyFrame:
        shipped = items.filter(pl.col("shipdate") <= date(1998, 9, 2))
        net = pl.col("price") * (1 - pl.col("discount"))
        charge = net * (1 + pl.col("tax"))
        kept = (*self.key, "quantity", "price", "discount")
        return shipped.select(*kept, net=net, charge=charge, count=ONE)

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        sums = pl.sum("quantity", "price", "net", "charge")
        means = pl.sum("quantity", "price", "discount") / pl.sum("count")
        return pairs.group_by(self.key).agg(sums, means.name.prefix("mean_"), pl.sum("count"))


class ReturnsWithCustomers(OfTable):
    """Two large tables, joined in the reducer."""

    key = ("orderkey",)

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if "custkey" in rows.collect_schema():
            return rows.select("orderkey", "custkey", price=pl.lit(None, pl.Float64))
        returned = rows.filter(pl.col("flag") == "R")
        return returned.select("orderkey", custkey=pl.lit(None, pl.Int64), price="price")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        orders = pairs.select("orderkey", "custkey").drop_nulls()
        returned = pairs.select("orderkey", "price").drop_nulls()
        return orders.join(returned, on="orderkey")


class IntoFolders(OfTable):
    key = partition_by = ("id4",)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget("folders.parquet")
