"""A frame job over a lake of Parquet files."""

import polars as pl

from luigi_mapreduce import FrameTask, Table


class SalesByProduct(FrameTask):
    """Sales in; `product, cents` out."""

    input_format = Table()
    key = ("product",)

    def mapper(self, sales: pl.LazyFrame) -> pl.LazyFrame:
        return sales.select("product", "cents")

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        return pairs.group_by("product").agg(pl.sum("cents"))

    combiner = reducer
