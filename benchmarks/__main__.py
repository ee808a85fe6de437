"""Time whole commands on seeded inputs, ours and a peer's in turn, and print Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.commands import PEERS
from benchmarks.stopwatch import Failure
from benchmarks.suites import hadoop, rerun, scale, speed

SUITES = {"speed": speed, "rerun": rerun, "scale": scale, "hadoop": hadoop}


def main() -> int:
    options = parse()
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    print(report.setting(options.scale, options.pairs), flush=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
        bench = Bench(folder, Path(scratch), options.scale, options.pairs, options.peers)
        passed = [run(name, bench, options.only) for name in options.suites or ["speed"]]
    return 0 if all(passed) else 1


def run(name: str, bench: Bench, only: str) -> bool:
    """A row that fails does not cost the rest of a long run. A missed target is a figure, not a failure."""
    suite, passed = SUITES[name], True
    print(report.heading(name, suite.NOTE, suite.COLUMNS), flush=True)
    for title, measure in suite.rows(bench):
        if only.lower() in title.lower():
            try:
                cells = measure()
            except Failure as failure:
                print(failure, file=sys.stderr)
                cells, passed = ["**failed**", *[""] * (len(suite.COLUMNS) - 2)], False
            print(report.line([title, *cells]), flush=True)
            bench.tidy()
    return passed


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: speed)")
    add("--only", default="", metavar="SUBSTRING", help="only the rows whose title holds this")
    add("--peers", default=",".join(PEERS), help="the speed suite's peers (default: %(default)s)")
    add("--pairs", type=int, default=3, help="pairs of runs behind each ratio (default: 3)")
    add("--scale", type=float, default=1.0, help="multiplies each size, as in 0.01")
    add("--folder", type=Path, default=Path(".bench"), help="where inputs are kept (default: .bench)")
    options = parser.parse_args()
    options.peers = options.peers.lower().split(",")
    for given, known in ((options.suites, SUITES), (options.peers, PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if options.pairs < 1 or options.scale <= 0:
        parser.error("--pairs and --scale must be above 0")
    return options


if __name__ == "__main__":
    sys.exit(main())
