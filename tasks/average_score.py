"""Each student's average score, or each course's or class's."""

import re
from decimal import Decimal
from typing import Any

import polars as pl

from luigi_mapreduce import Aggregate, Chart, Counters, FrameTask, Option, flag, whole_number
from tasks.gradebook import namesakes
from tasks.gradebook.choices import split
from tasks.gradebook.headings import kind_of
from tasks.gradebook.options import ScoreOptions
from tasks.gradebook.score_sheet import ScoreSheet
from tasks.samples import SAMPLES

score, count = pl.col("score"), pl.col("count")
STATISTICS = ("count", "lowest", "highest", "rank")
RESERVED = {"", "score", "sum", "total", "average", "passed", "pass_rate", *STATISTICS}
MICRO = Decimal("0.000001")
UNEQUAL_COUNTS = (
    "Some scores are absent, and a rank goes by the average of the rest. "
    "To count a missed paper against a student, give --rank-by total."
)


def groups(text: str) -> str:
    """Read --by or --rank-within. Any heading for names or courses stands for that word.

    >>> groups("班级, 姓名")
    '班级,name'
    """
    parts = split(text)
    if any(part in RESERVED or part[0] in "_^*" for part in parts):
        raise ValueError("give name, course, or a column's position from 1")
    roles = (kind_of(part) if kind_of(part) in ("name", "course") else part for part in parts)
    return ",".join(map(str, dict.fromkeys(roles)))


def mark(text: str) -> str:
    """Read --pass-mark."""
    if not re.fullmatch(r"-?\d{1,12}(\.\d{1,18})?|\d{1,3}(\.\d{1,6})?%", text):
        raise ValueError("give a score such as 59.5, or a share of the full marks such as 60%")
    return text


def measure(text: str) -> str:
    """Read --rank-by."""
    if text not in ("average", "total"):
        raise ValueError("give average or total")
    return text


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
    pass_mark = Option(
        mark, "", "As --stats, and add the percentage of scores that reach this score or share."
    )
    rank_by = Option(measure, "", "As --stats. With `total`, add each total and rank by it.")
    rank_within = Option(groups, "", "As --stats, with ranks that start again in each class.")
    merge_names = flag("Take all the rows of one name for one student.")

    sample = SAMPLES / "average-score"

    @property
    def key(self) -> tuple[str, ...]:  # type: ignore[override]
        """What the scores are averaged by."""
        by = self.by.split(",")
        return (*(each for each in self.ranked_within if each not in by), *by)

    @property
    def ranked_within(self) -> list[str]:
        """The columns in each of whose groups the ranks start again."""
        by = self.by.split(",")
        within = self.rank_within.split(",") if self.rank_within else []
        is_each_course = "course" in by and set(by) - {"course", *within}
        return list(dict.fromkeys([*within, "course"])) if is_each_course else within

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        """The key, the average, and any statistics."""
        columns = [*self.key, "average"]
        if self.rank_by == "total":
            columns.append("total")
        if self.has_stats:
            columns += STATISTICS
        if self.pass_mark:
            columns.append("pass_rate")
        return tuple(columns)

    @property
    def has_stats(self) -> bool:
        """Whether the result has more than the average."""
        return bool(self.stats or self.pass_mark or self.rank_by or self.rank_within)

    @property
    def tells_students_apart(self) -> bool:
        """Namesakes matter only where names are averaged."""
        return "name" in self.key and not self.merge_names

    @property
    def input_format(self) -> ScoreSheet:
        """A file with no header has the course first, if one is needed."""
        course = ["course"] if "course" in self.key else []
        choices = self.choices(*course, "name", "score", *self.key)._replace(
            tells_students_apart=self.tells_students_apart,
            needs_full_marks=self.pass_mark.endswith("%"),
        )
        return ScoreSheet(choices)

    @property
    def mapper(self) -> Any:
        """The scores pass as they are, unless each must be held against a pass mark."""
        return self._with_passes if self.pass_mark else super().mapper

    def _with_passes(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self.pass_mark.endswith("%"):
            full_marks = pl.col("_full_marks").cast(pl.Decimal(38, 6))
            passed = score * 100 >= full_marks * Decimal(self.pass_mark[:-1]).quantize(MICRO)
        else:
            passed = score >= Decimal(self.pass_mark)
        return rows.select(*self.key, namesakes.EVIDENCE, score, passed=passed)

    @property
    def combiner(self) -> Aggregate:
        """The totals of each key. Classes, IDs and files stay apart, for the reducer to compare."""
        measures = {"sum": ("score", "sum"), "count": ("score", "count")}
        if self.has_stats:
            measures |= {"lowest": ("score", "min"), "highest": ("score", "max")}
        if self.pass_mark:
            measures["passed"] = ("passed", "sum")
        return Aggregate(**measures)

    def totals(self) -> list[pl.Expr]:
        """A sum and a count can be added to others; an average of averages would be wrong."""
        totals = [pl.sum("sum", "count")]
        if self.has_stats:
            totals += [pl.min("lowest"), pl.max("highest"), pl.sum("^passed$")]
        return totals

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The exact average, any statistics, and the evidence on who has this name."""
        # Whole numbers keep this exact: a score counts in units of 10^-18.
        total = pl.col("sum").to_physical()
        columns = {"average": quotient(total, self.decimals or 0, rounds=self.decimals is not None)}
        if self.rank_by == "total":
            columns["total"] = pl.col("sum")
        if self.has_stats:
            columns |= {name: pl.col(name) for name in ("count", "lowest", "highest")}
            columns["_ranked"] = total if self.rank_by == "total" else total // count
        if self.pass_mark:
            passed = pl.col("passed").cast(pl.Int128) * 10**18
            columns["pass_rate"] = quotient(passed * 100, self.decimals or 1)
        rows = pairs.group_by(self.key).agg(self.totals()).select(*self.key, **columns)
        evidence = namesakes.gathered(pairs, self.key)
        return rows if evidence is None else rows.join(evidence, on=self.key)

    @property
    def finish(self) -> Any:
        """Ranks, and the check for namesakes, need every row."""
        return self._checked_and_ranked if self.has_stats or self.tells_students_apart else None

    def _checked_and_ranked(self, result: pl.LazyFrame) -> pl.LazyFrame:
        namesakes.refuse_namesakes(result)
        if self.has_stats:
            rank = pl.col("_ranked").rank("min", descending=True).cast(pl.Int64)
            within = self.ranked_within
            result = result.with_columns(rank=rank.over(within) if within else rank)
        return result.select(self.columns)

    def notes(self, counters: Counters) -> list[str]:
        """Warn that a student who missed papers may rank first."""
        ranks_students = self.has_stats and "name" in self.key and "course" not in self.key
        has_gaps = counters["Input", "Empty or absent values"]
        warning = [UNEQUAL_COUNTS] if ranks_students and has_gaps and not self.rank_by else []
        return super().notes(counters) + warning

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
    """Divide `total`, in units of 10^-18, by the count.

    A half goes away from zero. Unless it `rounds`, the rest is dropped.
    """
    divisor = count.cast(pl.Int128) * 10 ** (18 - places)
    units: pl.Expr = (total.abs() + (divisor // 2 if rounds else 0)) // divisor * total.sign()
    return units.cast(pl.Decimal(38, places)) / int(10**places)
