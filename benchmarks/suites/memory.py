"""The largest process of the wide suite's jobs, at ten times the size and with a hot key."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import commands, inputs, report
from benchmarks.bench import Bench, Row
from benchmarks.stopwatch import Usage, timed
from benchmarks.suites import wide
from benchmarks.wide.workloads import ALL, Workload

COLUMNS = ("Case", "Time", "Largest process", "Within 1 GB", "Work files over the input")
NOTE = (
    "Ten times the size has ten times the rows, and more keys where those follow the rows. "
    "A hot key holds every second row, and its result agrees with the peer's."
)
BUDGET = 2**30
HOT_COLUMNS: Mapping[str, tuple[str, Sequence[int]]] = {
    "join": ("orders.csv", [1]),
    "tuples": ("*", [0, 1]),
    "dict": ("*", [1]),
    "sort": ("*", [0]),
    "many-means": ("*", [2]),
    "median": ("*", [3, 4]),
    "distinct": ("*", [0]),
    "top-two": ("*", [5]),
    "six-keys": ("*", range(6)),
    "big-join": ("items-*", [0]),
    "partitioned": ("*", [3]),
}
"""For the rows that shuffle most: some of their files, and the positions of the key in those."""
FORMS: Mapping[str, tuple[Any, Any]] = {
    ".parquet": (pl.read_parquet, pl.DataFrame.write_parquet),
    ".csv": (pl.read_csv, pl.DataFrame.write_csv),
    ".jsonl": (pl.read_ndjson, pl.DataFrame.write_ndjson),
    ".txt": (
        partial(pl.read_csv, separator="\t", has_header=False),
        partial(pl.DataFrame.write_csv, separator="\t", include_header=False),
    ),
}


def rows(bench: Bench) -> Iterator[Row]:
    for job in ("WordCount", "Words"):
        yield f"A million distinct words: {job}", partial(million_keys, bench, job)
    for name in bench.rows or HOT_COLUMNS:
        yield f"A hot key: {name}", partial(hot_key, bench, ALL[name])
    for name in bench.rows or (*HOT_COLUMNS, "index", "filter"):
        yield f"Ten times: {name}", partial(tenfold, bench, ALL[name])


def million_keys(bench: Bench, job: str) -> list[str]:
    source = bench.input(inputs.Input(inputs.distinct_words, 100_000))
    folder = bench.new_folder("ours")
    return _cells(timed(commands.ours(job, source, folder)), [source], folder)


def hot_key(bench: Bench, workload: Workload) -> list[str]:
    source = _skewed(bench, workload)
    usage = wide.race(bench, workload, workload.peers[0], source).first
    return _cells(usage, list(source.iterdir()), bench.scratch / "ours")


def tenfold(bench: Bench, workload: Workload) -> list[str]:
    source = bench.dataset(workload.dataset.scaled(10))
    folder = bench.new_folder("ours")
    usage = timed(wide.our_command(workload, source, folder))
    return _cells(usage, list(source.glob(workload.files)), folder)


def _skewed(bench: Bench, workload: Workload) -> Path:
    """Return a copy of the input in which every second row has the key of the very first."""
    folder = bench.new_folder("skewed")
    files = sorted(bench.dataset(workload.dataset).glob(workload.files))
    pattern, positions = HOT_COLUMNS[workload.name]
    first = None
    for path in files:
        if not path.match(pattern):
            shutil.copy(path, folder)
            continue
        read, write = FORMS[path.suffix]
        table = read(path)
        first = first or table[:1, list(positions)].row(0, named=True)
        is_other = pl.int_range(pl.len()) % 2 == 1
        skewed = (pl.when(is_other).then(name).otherwise(pl.lit(first[name])) for name in first)
        write(table.with_columns(skewed), folder / path.name)
    return folder


def _cells(usage: Usage, files: Sequence[Path], folder: Path) -> list[str]:
    work = sum(path.stat().st_size for path in folder.rglob("_work/*"))
    share = work / sum(path.stat().st_size for path in files)
    fits = report.met(usage.peak <= BUDGET)
    return [report.seconds(usage), report.megabytes(usage), fits, f"{share:.1f} ×"]
