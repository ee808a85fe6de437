"""Each student's average score, or each course's or class's."""

import re
from decimal import Decimal
from typing import Any

import polars as pl

from luigi_mapreduce import Chart, FrameTask, Option, flag, whole_number
from tasks.gradebook.headings import kind_of
from tasks.gradebook.namesakes import refuse_namesakes
from tasks.gradebook.options import ScoreOptions
from tasks.gradebook.score_sheet import ScoreSheet
from tasks.samples import SAMPLES

student_id = pl.col("^_id$")  # A pattern, since only some files have one.
score, count = pl.col("score"), pl.col("count")
STATISTICS = ("count", "lowest", "highest", "rank")


def groups(text: str) -> str:
    """Reads --by. Any heading for names or courses stands for `name` or `course`."""
    parts = [each.strip() for each in re.split("[,，]", text)]
    if {*parts} & {"", "score", "sum", "average", "passed", "pass_rate", *STATISTICS} or any(
        p[0] in "_^*" for p in parts
    ):
        raise ValueError("give name, course, or a column's position from 1")
    return ",".join(
        dict.fromkeys(
            kind if (kind := kind_of(part)) in ("name", "course") else part for part in parts
        )
    )


def mark(text: str) -> Decimal:
    """Reads --pass-mark."""
    if not re.fullmatch(r"-?\d{1,12}(\.\d{1,18})?%?", text):
        raise ValueError("give a score, such as 60 or 59.5")
    return Decimal(text.removesuffix("%"))


class AverageScore(ScoreOptions, FrameTask):
    """Lines of `name score` in; `name, average` out."""

    decimals = Option[int | None](
        whole_number(0, 15), None, "Round half up to N places. Default: drop the fraction."
    )
    by = Option(
        groups,
        "name",
        "Average by name, course or any heading; or by several, separated by commas.",
    )
    stats = flag("Add the count of scores, the lowest, the highest and the rank.")
    pass_mark = Option[Decimal | None](
        mark, None, "As --stats, and add the percentage of scores that reach this."
    )

    sample = SAMPLES / "average-score"

    @property
    def key(self) -> tuple[str, ...]:  # type: ignore[override]
        """What the scores are averaged by."""
        return tuple(self.by.split(","))

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        """The key, the average, and any statistics."""
        return (
            *self.key,
            "average",
            *STATISTICS * self.has_stats,
            *["pass_rate"] * (self.pass_mark is not None),
        )

    @property
    def has_stats(self) -> bool:
        """Whether the result has more than the average."""
        return bool(self.stats) or self.pass_mark is not None

    @property
    def input_format(self) -> ScoreSheet:
        """Namesakes matter only where names are averaged."""
        choices = self.choices(*["course"] * ("course" in self.key), "name", "score", *self.key)
        return ScoreSheet(choices._replace(tells_students_apart="name" in self.key))

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Each score, as the totals of one."""
        more = {"lowest": score, "highest": score} if self.has_stats else {}
        if self.pass_mark is not None:
            more["passed"] = (score >= self.pass_mark).cast(pl.Int64)
        return rows.select(*self.key, student_id, sum=score, count=pl.lit(1, pl.Int64), **more)

    def combiner(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The totals of each key. IDs stay apart, for the reducer to compare."""
        return pairs.group_by(*self.key, student_id).agg(self.totals())

    def totals(self) -> list[pl.Expr]:
        """A sum and a count can be added to others; an average of averages would be wrong."""
        extremes = (
            [pl.min("lowest"), pl.max("highest"), pl.sum("^passed$")] if self.has_stats else []
        )
        return [pl.sum("sum", "count"), *extremes]

    @property
    def from_totals(self) -> Any:
        """The compiled sum gives all that a plain average needs."""
        is_plain = self.key == ("name",) and not self.has_stats
        return (lambda totals: totals.rename({"key": "name"})) if is_plain else None

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The exact average, and any statistics."""
        refuse_namesakes(pairs)
        # Whole numbers keep this exact: a score counts in units of 10^-18.
        total = pl.col("sum").to_physical()
        columns = {"average": quotient(total, self.decimals or 0, rounds=self.decimals is not None)}
        if self.has_stats:
            columns |= {name: pl.col(name) for name in STATISTICS[:-1]} | {
                "_unrounded": total // count
            }
        if self.pass_mark is not None:
            columns["pass_rate"] = quotient(
                pl.col("passed").cast(pl.Int128) * 10**18 * 100, self.decimals or 1
            )
        return pairs.group_by(self.key).agg(self.totals()).select(*self.key, **columns)

    @property
    def finish(self) -> Any:
        """A rank needs every row."""
        rank = pl.col("_unrounded").rank("min", descending=True).cast(pl.Int64)
        rank = rank.over("course") if "course" in self.key and self.key[1:] else rank
        return (
            (lambda result: result.with_columns(rank=rank).select(self.columns))
            if self.has_stats
            else None
        )

    def chart(self, result: pl.LazyFrame) -> Chart:
        """How many students fall in each band, or the highest averages of any other key."""
        average = pl.col("average").cast(pl.Float64)
        if self.key != ("name",):
            best = result.select(pl.concat_str(self.key, separator=" "), average).sort(
                "average", self.key[0], descending=[True, False]
            )
            return Chart(f"Average by {self.by}", best.head(20).collect().rows())
        low, high = result.select(average.min().alias("low"), average.max()).collect().row(0)
        step = next(
            size * 10**power
            for power in range(13)
            for size in (1, 2, 5)
            if high - low < 12 * size * 10**power
        )
        counts = dict(result.group_by((average // step).cast(pl.Int64)).len().collect().iter_rows())
        bands = range(min(counts), max(counts) + 1)
        return Chart(
            "Students by average",
            [(f"{n * step} to <{(n + 1) * step}", counts.get(n, 0)) for n in bands],
        )


def quotient(total: pl.Expr, places: int, rounds: bool = True) -> pl.Expr:
    """`total`, in units of 10^-18, over the count. A half goes away from zero or, unless it `rounds`, is dropped."""
    divisor = count.cast(pl.Int128) * 10 ** (18 - places)
    units: pl.Expr = (total.abs() + (divisor // 2 if rounds else 0)) // divisor * total.sign()
    return units.cast(pl.Decimal(38, places)) / int(10**places)
