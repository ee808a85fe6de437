"""A job in a module of its own, so that a command can import it quickly."""

import polars as pl

from luigi_mapreduce import FrameTask, Table


class Total(FrameTask):
    input_format = Table()
    key = ("day",)

    def mapper(self, rows):
        # Collected here, a download happens while the job's own code waits.
        return rows.select("day", "n").collect()

    def reducer(self, pairs):
        return pairs.group_by("day").agg(pl.sum("n"))
