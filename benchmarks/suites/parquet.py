"""A sum over daily Parquet files, beside DuckDB: all the days at once, and again after one more."""

import os
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Usage, in_turn, timed

COLUMNS = ("Workload", "Ours", "DuckDB", "Ratio", "Target", "Met", "Largest process")
NOTE = "DuckDB runs the whole query each time. Its rows and ours agree, up to float rounding."
JOB = "SalesByProduct"
DAYS, ROWS, PRODUCTS = 365, 3_000_000, 50_000


def rows(bench: Bench) -> Iterator[Row]:
    yield "Float sums of 365 daily files of 3 million rows, 50,000 keys", partial(first_run, bench)
    yield "The same, after one new day", partial(after_a_day, bench)


def first_run(bench: Bench) -> list[str]:
    lake = Lake(bench)
    return lake.compare(partial(bench.first_run, JOB, lake.folder), Target(1.8))


def after_a_day(bench: Bench) -> list[str]:
    """Each pair adds another day, since a day that fills a batch of maps costs more."""
    lake = Lake(bench)
    bench.first_run(JOB, lake.folder)

    def ours() -> Usage:
        lake.add_day()
        return bench.rerun(JOB, lake.folder)

    return lake.compare(ours, Target(0.08))


class Lake:
    """Links to the kept days, in folders such as `day=2026-01-01`. `--scale` sets their number."""

    def __init__(self, bench: Bench) -> None:
        self.folder = bench.fresh("lake")
        self._bench = bench
        self._days: list[Path] = []
        for _ in range(max(1, round(DAYS * bench.scale))):
            self.add_day()

    def add_day(self) -> None:
        number = len(self._days)
        link = self.folder / f"day={date(2026, 1, 1) + timedelta(number)}" / "sales.parquet"
        link.parent.mkdir(parents=True)
        link.symlink_to(kept_day(self._bench.folder, number))
        self._days.append(link)

    def compare(self, ours: Callable[[], Usage], target: Target) -> list[str]:
        times = in_turn(ours, self._duckdb, self._bench.pairs)
        return [*report.compared(times, target), report.megabytes(times.first)]

    def _duckdb(self) -> Usage:
        theirs = self._bench.new_folder("theirs")
        usage = timed(commands.peer("duckdb", JOB, self._days, theirs))
        answers.same_rows(self._bench.result().parent, theirs, in_order=True)
        return usage


def kept_day(folder: Path, number: int) -> Path:
    """Return a day's file, written once with Polars' defaults, and read into the page cache."""
    path = folder / f"amounts-{ROWS}-{PRODUCTS}" / f"{number}.parquet"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)

        def drawn(count: int, column: int) -> pl.Series:
            numbers = pl.int_range(count, eager=True)
            return numbers.sample(ROWS, with_replacement=True, seed=3 * number + column)

        names = pl.Series([f"sku-{each:06d}" for each in range(PRODUCTS)])
        products, amounts = names.gather(drawn(PRODUCTS, 0)), (drawn(10_000, 2) + 1) / 100
        sales = pl.DataFrame({"product": products, "shop": drawn(200, 1), "amount": amounts})
        draft = path.with_suffix(".draft")
        sales.write_parquet(draft)
        draft.rename(path)
        os.sync()
    path.read_bytes()
    return path
