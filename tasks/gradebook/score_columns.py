"""What the two score jobs share: their options, and how they tell students apart."""

import polars as pl

from luigi_mapreduce import Number, Option, RunError, Text, flag
from tasks.gradebook import score_words as words
from tasks.gradebook.score_table import ScoreTable


class ScoreColumns:
    """The options of a job that reads scores."""

    name_column = Option(
        str, "", "The names' column, by heading or position from 1. Several, parted by commas, are joined."
    )
    course_column = Option(str, "", "The courses' column, given as --name-column is.")
    score_column = Option(str, "", "The scores' columns, by heading or position from 1, parted by commas.")
    keep_totals = flag("Read rows labelled Total, Sum and the like as students.")

    def score_table(self, *layout: str) -> ScoreTable:
        """`layout` is the order of the columns in a file that has no header."""
        columns = {
            "name": Text(chosen=self.name_column, is_name=True),
            "course": Text(chosen=self.course_column),
            "score": Number(chosen=self.score_column, absent=frozenset(words.ABSENT), unit="分"),
        }
        table = ScoreTable(**{name: columns[name] for name in layout})
        if self.keep_totals:
            table.totals = frozenset()
        return table


def refuse_namesakes(pairs: pl.LazyFrame) -> None:
    """Two students of one name must not share an average."""
    if "_id" in pairs.collect_schema():
        # Excel drops leading zeros, pandas adds `.0`, and `-` is no ID.
        number = pl.col("_id").str.to_lowercase().str.replace_all(r"^0+|\.0$", "")
        numbered = pairs.filter(number.str.contains(r"\d"))
        ids = numbered.group_by("name").agg(pl.col("_id").sort(), count=number.n_unique())
        for name, found, _ in ids.filter(pl.col("count") > 1).sort("name").head(1).collect().iter_rows():
            raise RunError(
                f"{name} has the student IDs {found[0]} and {found[-1]}. If these are two students, give --name-column "
                "the IDs' and the names' columns, as in 学号,姓名 or 1,2. If they are one, give it the names' alone."
            )
