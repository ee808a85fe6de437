"""The command lines that are timed."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.stopwatch import Command

PROJECT = Path(__file__).resolve().parents[1]
SCRIPTS = PROJECT / "benchmarks" / "peers"
MODULES = {
    "Sessions": "sessions",
    "SalesByProduct": "benchmarks.daily_sales",
    **dict.fromkeys(["Words", "Average", "Visits", "Lengths", "HotKey"], "benchmarks.record_jobs"),
    **dict.fromkeys(["LineForEachWord", "WideRows", "BasketPairs"], "benchmarks.swelling_jobs"),
}
SEARCH = {"PYTHONPATH": os.pathsep.join([str(PROJECT), str(PROJECT / "examples")])}
START = Command([sys.executable, "-c", "import luigi, polars"], SEARCH)


def ours(job: str, source: str | Path | None, output: str | Path, *flags: str) -> Command:
    """With no source, the job reads its sample."""
    luigi = [str(Path(sys.executable).with_name("luigi")), "--module", MODULES.get(job, "tasks")]
    reading = ["--input", str(source)] if source else []
    return Command([*luigi, job, "--local-scheduler", *reading, "--output", output, *flags], SEARCH)


def mappers_alone(job: str, source: Path) -> Command:
    """A record job's mapper, called on every line and no more."""
    return Command([sys.executable, SCRIPTS / "mappers_alone.py", job, source], SEARCH)


def peer(name: str, job: str, files: Sequence[str | Path], folder: Path) -> Command:
    """Return another tool's program for one of our jobs. It writes its result in the folder."""
    words: list[str | Path] = [sys.executable, SCRIPTS / f"with_{name}.py", job, *files]
    spark = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    return Command(words, SEARCH | spark if name == "pyspark" else SEARCH, folder)
