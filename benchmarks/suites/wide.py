"""Everyday workloads of many kinds, each beside the tool that would otherwise be used for it."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Command, Comparison, Usage, in_turn, timed
from benchmarks.wide import workloads
from benchmarks.wide.workloads import FRAME_ROWS, RECORD_ROWS, Workload

COLUMNS = ("Workload", "Against", "Ours", "Peer", "Ratio", "Target", "Met", "CPU time", "Memory")
NOTE = (
    "Our rows and the peer's agree, up to float rounding. "
    "CPU time is ours over the peer's, and memory is that of our largest process."
)
PEERS = {
    "pool": "multiprocessing.Pool",
    "loop": "A plain loop",
    "pyspark": "PySpark",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "shell": "The shell",
    "mrjob": "mrjob",
    "one-job": "One of our jobs",
}
# Some rows, their peer, and the targets for their geometric mean and for the worst of them.
SUMMARIES = (
    ("The 11 record rows", RECORD_ROWS, "pool", Target(0.8), Target(1.6)),
    ("The 11 record rows", RECORD_ROWS, "pyspark", None, Target(4, faster=True)),
    ("The 9 frame rows", FRAME_ROWS, "duckdb", Target(1.8), Target(3)),
)
REDUCER_EDIT = "sum(parts)", "sum(parts, 0)"
Ratios = dict[tuple[str, str], float]
"""Our time over the peer's, by workload and peer."""


def rows(bench: Bench) -> Iterator[Row]:
    """Yield each workload with its peers, and then a summary of each group that ran in full."""
    ratios: Ratios = {}
    for name in bench.rows or workloads.ALL:
        workload = workloads.ALL[name]
        asked_for = [peer for peer in workload.peers if peer in bench.peers]
        for peer in asked_for if bench.peers else workload.peers[:1]:
            yield f"{name}: {workload.title}", partial(_measure, bench, workload, peer, ratios)
    for title, group, peer, of_mean, of_worst in SUMMARIES:
        found = {
            each.name: ratios[each.name, peer] for each in group if (each.name, peer) in ratios
        }
        if len(found) == len(group):
            mean, worst = geometric_mean(found.values()), max(found, key=found.__getitem__)
            yield f"{title}: geometric mean", partial(_summary, peer, mean, of_mean)
            yield f"{title}: the worst, {worst}", partial(_summary, peer, found[worst], of_worst)


def race(bench: Bench, workload: Workload, peer: str, source: Path | None = None) -> Comparison:
    """Time our command and a peer's in turn. Raises Failure unless their results agree."""
    source = source or bench.dataset(workload.dataset)
    if workload.rerun_after == "append":
        late = (source / "late.jsonl").read_bytes()
        original, source = source / workload.files, bench.new_folder("growing")

    def ours() -> Usage:
        folder = bench.new_folder("ours")
        command = our_command(workload, source, folder)
        if not workload.rerun_after:
            return timed(command)
        if workload.rerun_after == "append":
            shutil.copyfile(original, source / workload.files)
        timed(command)
        if workload.rerun_after == "append":
            with open(source / workload.files, "ab") as file:
                file.write(late)
        if workload.rerun_after == "edit":
            code = folder / "edited.py"
            code.write_text(code.read_text().replace(*REDUCER_EDIT))
        os.sync()
        return timed(command)

    def theirs() -> Usage:
        return timed(_peer_command(peer, workload, source, bench.new_folder("theirs")))

    times = in_turn(ours, theirs, bench.pairs)
    answers.same_rows(bench.scratch / "ours", bench.scratch / "theirs", workload.is_ordered)
    return times


def _measure(bench: Bench, workload: Workload, peer: str, ratios: Ratios) -> list[str]:
    times = race(bench, workload, peer)
    ratios[workload.name, peer] = times.ratio
    target = workload.target if peer == workload.peers[0] else None
    # Spark's Python workers are no children of the command, so their time is not seen.
    cpu = "" if peer == "pyspark" else f"{times.first.cpu / times.second.cpu:.2f} ×"
    return [PEERS[peer], *report.compared(times, target), cpu, report.megabytes(times.first)]


def _summary(peer: str, ratio: float, target: Target | None) -> list[str]:
    return [PEERS[peer], "", "", *report.judged(ratio, target), "", ""]


def our_command(workload: Workload, source: Path, folder: Path) -> Command:
    """Return our command. A job that is to be edited is first copied to the folder."""
    module = workload.module
    if workload.rerun_after == "edit":
        module = "edited"
        shutil.copyfile(workloads.HERE / "record_jobs.py", folder / "edited.py")
    words = [sys.executable, "-m", "luigi", "--module", module, workload.job, "--local-scheduler"]
    words += ["--input", str(source / workload.files), *workload.flags]
    if workload.job != "IntoFolders":  # It has an output() of its own.
        words += ["--output", "result"]
    return Command(words, commands.SEARCH, folder)


def _peer_command(peer: str, workload: Workload, source: Path, folder: Path) -> Command:
    files = sorted(map(str, source.glob(workload.files)))
    if peer == "one-job":
        return our_command(workloads.TINY, source, folder)
    if peer == "shell":
        words = ["sh", "-c", f"{_pipeline(workload, files)} > result.tsv"]
        return Command(words, {"LC_ALL": "C"}, folder)
    if peer == "mrjob":
        flags = ["--runner", "local", "--no-conf", "--no-bootstrap-mrjob", "--output-dir", "result"]
        return Command([sys.executable, workloads.SCRIPT, *flags, *files], {}, folder)
    return commands.peer(peer, workload.job, files, folder)


def _pipeline(workload: Workload, files: Sequence[str]) -> str:
    if workload.job == "SortLines":
        return f"sort -s -k1,1 {shlex.join(files)}"
    return f"{workloads.MAPPER} < {shlex.join(files)} | sort | {workloads.REDUCER}"
