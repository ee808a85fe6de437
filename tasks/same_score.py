"""The students who have the same score in a course."""

import polars as pl

from luigi_mapreduce import Chart, FrameTask, Option, whole_number
from tasks.gradebook.options import ScoreOptions
from tasks.gradebook.score_sheet import ScoreSheet
from tasks.samples import SAMPLES


class SameScore(ScoreOptions, FrameTask):
    """Lines of `course,name,score` in; `course, score, count, names` out."""

    min_count = Option(whole_number(1), 2, "List the scores that occur at least this often.")

    sample = SAMPLES / "same-score"
    key = ("course", "score")
    columns = ("course", "score", "count", "names")

    @property
    def input_format(self) -> ScoreSheet:
        """A course, a name and a score, in that order if there is no header."""
        return ScoreSheet(self.choices("course", "name", "score")._replace(lists_ties=True))

    def fault(self) -> pl.Expr:
        """A zero byte would split a name in two."""
        return pl.when(pl.col("name").str.contains("\0", literal=True)).then(
            pl.lit("the name holds a zero byte")
        )

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Each name, under its course and score."""
        return rows.select("course", "score", names="name")

    def combiner(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The names under one key, as one text."""
        # One text travels lighter than a list.
        return (
            pairs.group_by("course", "score")
            .agg("names")
            .with_columns(pl.col("names").list.join("\0"))
        )

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The names in order, where there are enough."""
        names = pl.col("names").list
        lists = self.combiner(pairs).with_columns(pl.col("names").str.split("\0"))
        ties = lists.filter(names.len() >= self.min_count)
        return ties.select("course", "score", count=names.len(), names=names.sort().list.join(","))

    def chart(self, result: pl.LazyFrame) -> Chart:
        """The courses with most ties."""
        tied = result.filter(pl.col("count") > 1).group_by("course").agg(pl.sum("count"))
        most = tied.sort("count", "course", descending=[True, False]).head(20)
        return Chart("Students who share a score, by course", most.collect().rows())
