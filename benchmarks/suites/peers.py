"""Record jobs beside the same Python on a plain loop, PySpark and mrjob."""

from collections.abc import Iterator
from functools import partial

from benchmarks import commands, report
from benchmarks.bench import Bench, Row
from benchmarks.workloads import AVERAGE, RECORD_WORDS, VISITS, Workload

COLUMNS = ("Workload and peer", "Ours", "Peer", "Ratio", "Target", "Met")
NOTE = "One pair of runs each. Outputs agree byte for byte; mrjob's is sorted first, outside the timing."


def rows(bench: Bench) -> Iterator[Row]:
    for workload in (RECORD_WORDS, AVERAGE, VISITS):
        for peer in bench.peers:
            remark = ", both on a tenth of the input" if peer == "mrjob" else ""
            yield (
                f"{workload.title}: {commands.PEERS[peer]}{remark}",
                partial(race, bench, workload, peer),
            )


def race(bench: Bench, workload: Workload, peer: str) -> list[str]:
    source = bench.input(workload.input.times(0.1) if peer == "mrjob" else workload.input)
    return report.compared(bench.race(workload.job, source, peer, 1), None)
