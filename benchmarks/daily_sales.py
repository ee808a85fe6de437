"""A frame job over a lake of Parquet files."""

import polars as pl

from luigi_mapreduce import FrameTask, Table


class SalesByProduct(FrameTask):
    """Adds up the amounts, which are floats, of each product."""

    input_format = Table()
    key = ("product",)

    def mapper(self, sales: pl.LazyFrame) -> pl.LazyFrame:
        return sales.select("product", "amount")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by("product").agg(pl.sum("amount"))

    combiner = reducer
