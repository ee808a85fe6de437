"""Time whole commands on seeded inputs, ours and a peer's in turn, and print Markdown tables.

The same tables, without their targets, are added to figures.md in the folder.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.stopwatch import Failure
from benchmarks.suites import dask, hadoop, memory, parquet, scale, speed, wide
from benchmarks.wide import workloads

SUITES = {
    "wide": wide,
    "speed": speed,
    "parquet": parquet,
    "scale": scale,
    "memory": memory,
    "hadoop": hadoop,
    "dask": dask,
}
USUAL = ("wide", "dask")


def main() -> int:
    options = parse()
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="scratch-", dir=folder) as scratch,
        open(folder / "figures.md", "a", encoding="utf-8") as figures,
    ):
        printer = report.Printer(figures)
        printer.text(report.setting(options.scale, options.pairs))
        bench = Bench(
            folder, Path(scratch), options.scale, options.pairs, options.peers, options.rows
        )
        passed = [run(name, bench, options.only, printer) for name in options.suites or USUAL]
    return 0 if all(passed) else 1


def run(name: str, bench: Bench, only: str, printer: report.Printer) -> bool:
    """Run a suite, and go on past a row that fails. A missed target is no failure."""
    suite, passed = SUITES[name], True
    printer.heading(name, suite.NOTE, suite.COLUMNS)
    for title, measure in suite.rows(bench):
        if only.lower() in title.lower():
            try:
                cells = measure()
            except Failure as failure:
                print(failure, file=sys.stderr)
                cells, passed = ["**failed**", *[""] * (len(suite.COLUMNS) - 2)], False
            printer.row([title, *cells])
            bench.tidy()
    return passed


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"any of {', '.join(SUITES)} (default: wide dask)",
    )
    add("--only", default="", metavar="SUBSTRING", help="only the rows whose title holds this")
    add("--rows", type=_names, default=[], help="only these rows of wide, as in csv,join")
    add("--peers", type=_names, default=[], help="time wide against these, as in loop,pyspark")
    add("--pairs", type=int, default=3, help="pairs of runs behind each ratio (default: 3)")
    add("--scale", type=float, default=1.0, help="multiplies each size, as in 0.01")
    add(
        "--folder",
        type=Path,
        default=Path(".bench"),
        help="where inputs are kept (default: .bench)",
    )
    options = parser.parse_args()
    choices = (options.suites, SUITES), (options.peers, wide.PEERS), (options.rows, workloads.ALL)
    for given, known in choices:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if options.pairs < 1 or options.scale <= 0:
        parser.error("--pairs and --scale must be above 0")
    return options


def _names(text: str) -> list[str]:
    return text.lower().split(",")


if __name__ == "__main__":
    sys.exit(main())
