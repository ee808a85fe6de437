"""Joins, aggregates and costly mappers, to be run on both backends."""

import random
from typing import ClassVar

import luigi
import polars as pl

from luigi_mapreduce import Aggregate, FrameTask, MapReduceTask, Number, Table, batched, memoized

random.seed(1)


class FrameJoin(FrameTask):
    input_format: ClassVar = {
        "left": Table(k=Number(), a=Number()),
        "right": Table(k=Number(), b=Number()),
    }
    key = ("k",)

    def reducer(self, left, right):
        return left.join(right, on="k", how="full", coalesce=True).select("k", "a", "b")


class RecordJoin(MapReduceTask):
    """Its reducer takes the inputs in another order than `input_format` has them."""

    input_format = FrameJoin.input_format

    def map_left(self, row):
        yield row["k"], row["a"]

    def map_right(self, row):
        yield row["k"], row["b"]

    def reducer(self, k, right, left):
        for a in left or [None]:
            for b in right or [None]:
                yield k, a, b


class Doubled(FrameTask):
    input_format = Table(k=Number(), b=Number())
    key = ("k",)

    def reducer(self, pairs):
        return pairs.select("k", pl.col("b") * 2)


class JoinOfResult(FrameJoin):
    raw = luigi.Parameter()
    input_format: ClassVar = FrameJoin.input_format | {"right": None}

    def requires(self):
        where = {"backend": self.backend, "node_python": self.node_python}
        return {"right": Doubled(input_path=self.raw, output_path="viewfs://one/doubled", **where)}


class BatchedMeasures(MapReduceTask):
    input_format = Table()
    reducer = Aggregate("sum", "mean", "std", "n_unique", ("top_k", 2))

    @batched(7)
    def mapper(self, rows):
        for row in rows:
            yield row["k"], len(rows) + random.random()


class FrameMeasures(FrameTask):
    input_format = Table()
    key = ("k",)
    reducer = Aggregate(
        total=("a", "sum"), mean=("a", "mean"), std=("a", "std"), distinct=("a", "n_unique")
    )

    def mapper(self, rows):
        return rows.with_columns(pl.col("a").cast(pl.Float64) / 7)

    def check_result(self, result):
        assert result.collect().height > 1, "too few keys"


class Memoized(MapReduceTask):
    @memoized
    def mapper(self, line):
        yield line, len(line)
