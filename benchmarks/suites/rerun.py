"""What a rerun costs after the input has grown a little."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from benchmarks import answers, report
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Comparison, Usage, in_turn
from benchmarks.workloads import SCORES_2GB

COLUMNS = ("Workload", "Rerun", "First run", "Ratio", "Target", "Met")
NOTE = "Each rerun's result is checked against an independent query."


def rows(bench: Bench) -> Iterator[Row]:
    yield "AverageScore, 2 GB, after appending 1%", partial(appended, bench)


def appended(bench: Bench) -> list[str]:
    source = bench.fresh("growing.txt")
    shutil.copyfile(bench.input(SCORES_2GB), source)
    scores, size = SCORES_2GB.scaled(bench.scale), source.stat().st_size

    def first() -> Usage:
        os.truncate(source, size)
        os.sync()
        return bench.first_run("AverageScore", source)

    def again() -> Usage:
        scores.times(0.01).write(source, first=scores.lines)
        os.sync()
        usage = bench.rerun("AverageScore", source)
        answers.averages(source, bench.result())
        return usage

    times = in_turn(first, again, bench.pairs)
    return report.compared(Comparison(times.second, times.first, 1 / times.ratio), Target(0.25))
