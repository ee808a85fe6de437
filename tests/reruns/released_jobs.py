"""The jobs that release 0.3.2 ran for 2026-03-01 to make tests/released/0.3.2.

Its input was raw/2026-03-01/00.log with the lines `a`, `b`, and 12.log with the line `a`.
"""

from decimal import Decimal

import luigi
import polars as pl

from luigi_mapreduce import FrameTask, MapReduceTask


class Raw(luigi.ExternalTask):
    date = luigi.DateParameter()

    def output(self):
        return luigi.LocalTarget(f"raw/{self.date}")


class Day(MapReduceTask):
    date = luigi.DateParameter()

    def requires(self):
        return Raw(self.date)

    def output(self):
        return luigi.LocalTarget(f"days/{self.date}.tsv")

    def mapper(self, line):
        yield line, Decimal("1.5")

    def reducer(self, key, values):
        yield key, (self.date, sum(values))


class Sales(FrameTask):
    date = luigi.DateParameter()
    key = ("line",)
    partition_by = ("day",)

    def requires(self):
        return Raw(self.date)

    def output(self):
        return luigi.LocalTarget("table.parquet")

    def mapper(self, rows):
        return rows.select("line", day=pl.lit(self.date))
