"""Ours beside each peer on one machine, and what starting costs."""

from collections.abc import Iterator
from functools import partial

from benchmarks import answers, commands, report, workloads
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Usage, in_turn, timed
from benchmarks.workloads import FEW_NAMES, MANY_NAMES, SESSIONS, TIES, WORDS, Workload

COLUMNS = ("Workload and peer", "Ours", "Peer", "Ratio", "Target", "Met")
NOTE = (
    "Outputs agree byte for byte; mrjob's is sorted first, outside the timing. "
    "A row with no target is one pair of runs, and a reader or start-up row five times the usual number."
)
TARGETS = {
    (WORDS, "duckdb"): Target(1.3),
    (FEW_NAMES, "duckdb"): Target(1.6),
    (MANY_NAMES, "duckdb"): Target(2.2),
    (TIES, "duckdb"): Target(1.3),
    (SESSIONS, "pyspark"): Target(3.5, faster=True),
    (SESSIONS, "loop"): Target(1, faster=True),
}


def rows(bench: Bench) -> Iterator[Row]:
    for workload in workloads.ALL:
        for peer in bench.peers:
            if (workload, peer) != (SESSIONS, "duckdb"):
                remark = ", both on a tenth of the input" if peer == "mrjob" else ""
                yield f"{workload.title}: {commands.PEERS[peer]}{remark}", partial(race, bench, workload, peer)
    yield "The table reader on a clean file: a bare read_csv", partial(table_reader, bench)
    yield "Start-up, a sample: importing luigi and polars", partial(sample, bench)
    yield "Start-up, a rerun with nothing to do: importing luigi and polars", partial(nothing_to_do, bench)


def race(bench: Bench, workload: Workload, peer: str) -> list[str]:
    source = bench.input(workload.input.times(0.1) if peer == "mrjob" else workload.input)
    target = TARGETS.get((workload, peer))

    def theirs() -> Usage:
        output = bench.fresh(peer)
        usage = timed(commands.peer(peer, workload.job, source, output))
        answers.agree(bench.result(), output, any_order=peer == "mrjob")
        return usage

    times = in_turn(partial(bench.first_run, workload.job, source), theirs, bench.pairs if target else 1)
    return report.compared(times, target)


def table_reader(bench: Bench) -> list[str]:
    source = bench.input(FEW_NAMES.input)
    ours, bare = partial(bench.first_run, FEW_NAMES.job, source), partial(bench.first_run, "BareAverageScore", source)
    times = in_turn(ours, partial(bare, "bare"), 5 * bench.pairs)
    answers.agree(bench.result(), bench.result("bare"))
    return report.compared(times, Target(1.1))


def sample(bench: Bench) -> list[str]:
    times = in_turn(partial(bench.first_run, "AverageScore", None), partial(timed, commands.START), 5 * bench.pairs)
    return report.compared(times, Target(2))


def nothing_to_do(bench: Bench) -> list[str]:
    source = bench.input(FEW_NAMES.input)
    bench.first_run(FEW_NAMES.job, source)
    times = in_turn(partial(bench.rerun, FEW_NAMES.job, source), partial(timed, commands.START), 5 * bench.pairs)
    FEW_NAMES.check(source, bench.result())
    return report.compared(times, Target(1.3))
