"""A sum over daily Parquet files, beside DuckDB: all the days at once, and again after one more."""

import os
import sys
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.stopwatch import Command, Usage, in_turn, timed

COLUMNS = ("Workload", "Ours", "DuckDB", "Ratio", "Largest process")
NOTE = "DuckDB runs the whole query each time, and its output is compared with ours."
DAYS, ROWS, PRODUCTS = 100, 3_000_000, 50_000
QUERY = "SELECT product, sum(cents) FROM read_parquet($source) GROUP BY product ORDER BY product"
DUCKDB = f"""
import sys, duckdb
copy = "COPY ({QUERY}) TO $output (FORMAT csv, DELIMITER '\t', HEADER false)"
duckdb.execute(copy, dict(source=sys.argv[1] + "/*/*.parquet", output=sys.argv[2]))
"""


def rows(bench: Bench) -> Iterator[Row]:
    yield "Sum of 100 daily files of 3 million rows, 50,000 keys", partial(first_run, bench)
    yield "The same, after one new day", partial(after_a_day, bench)


def first_run(bench: Bench) -> list[str]:
    lake = Lake(bench)

    def ours() -> Usage:
        bench.fresh("ours")
        return lake.ours()

    return lake.compare(ours)


def after_a_day(bench: Bench) -> list[str]:
    """Each pair adds another day, since some days cost more: they fill a batch of maps, which is then combined."""
    lake = Lake(bench)
    lake.ours()

    def ours() -> Usage:
        lake.add_day()
        return lake.ours()

    return lake.compare(ours)


class Lake:
    """Links to the kept days, in folders such as `day=2026-01-01`. `--scale` sets how many days there are."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._folder = bench, bench.fresh("lake")
        self._days: list[Path] = []
        for _ in range(max(1, round(DAYS * bench.scale))):
            self.add_day()

    def add_day(self) -> None:
        number = len(self._days)
        self._days.append(
            self._folder / f"day={date(2026, 1, 1) + timedelta(number)}" / "sales.parquet"
        )
        self._days[-1].parent.mkdir(parents=True, exist_ok=True)
        self._days[-1].symlink_to(kept_day(self._bench.folder, number))

    def ours(self) -> Usage:
        luigi = [
            str(Path(sys.executable).with_name("luigi")),
            "--module",
            "benchmarks.daily_sales",
            "SalesByProduct",
        ]
        flags = [
            "--local-scheduler",
            "--input",
            str(self._folder),
            "--output",
            str(self._bench.scratch / "ours"),
        ]
        return timed(Command([*luigi, *flags], commands.SEARCH))

    def duckdb(self) -> Usage:
        usage = timed(
            Command(
                [sys.executable, "-c", DUCKDB, self._folder, theirs := self._bench.fresh("theirs")]
            )
        )
        answers.agree(self._bench.result(), theirs)
        return usage

    def compare(self, ours: Callable[[], Usage]) -> list[str]:
        times = in_turn(ours, self.duckdb, self._bench.pairs)
        ratio = f"{times.ratio:.2f} × the time"
        return [
            report.seconds(times.first),
            report.seconds(times.second),
            ratio,
            report.megabytes(times.first),
        ]


def kept_day(folder: Path, number: int) -> Path:
    """Written once, with Polars' defaults. It is read through, so that no run pays for a cold cache."""
    path = folder / f"sales-{ROWS}-{PRODUCTS}" / f"{number}.parquet"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)

        def drawn(count: int, column: int) -> pl.Series:
            return pl.int_range(count, eager=True).sample(
                ROWS, with_replacement=True, seed=3 * number + column
            )

        products = pl.Series([f"sku-{each:06d}" for each in range(PRODUCTS)]).gather(
            drawn(PRODUCTS, 0)
        )
        sales = pl.DataFrame(
            {"product": products, "shop": drawn(200, 1), "cents": drawn(10_000, 2) + 1}
        )
        sales.write_parquet(draft := path.with_suffix(".draft"))
        draft.rename(path)
        os.sync()
    path.read_bytes()
    return path
