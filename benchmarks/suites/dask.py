"""Record jobs on a Dask cluster, beside Dask's own bag on that cluster and beside a local run."""

from collections.abc import Iterator
from functools import partial

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.dask_cluster import DaskCluster
from benchmarks.report import Target
from benchmarks.stopwatch import Usage, in_turn, timed
from benchmarks.workloads import AVERAGE, RECORD_WORDS, VISITS, Workload
from luigi_mapreduce.runners.base import count_cores

COLUMNS = ("Workload and peer", "Ours on Dask", "Peer", "Ratio", "Target", "Met")
NOTE = (
    "A scheduler and a worker for each core run on this machine before the clock starts. "
    "Ours copies the input to a work directory, which the bag reads in place. The results agree."
)
PEERS = {"Dask's bag": Target(2, faster=True), "a local run": Target(1.5)}


def rows(bench: Bench) -> Iterator[Row]:
    for workload in (RECORD_WORDS, AVERAGE, VISITS):
        for peer in PEERS:
            yield f"{workload.title}: {peer}", partial(race, bench, workload, peer)


def race(bench: Bench, workload: Workload, peer: str) -> list[str]:
    source = bench.input(workload.input)
    with DaskCluster(bench.scratch / "cluster", count_cores()) as cluster:

        def ours() -> Usage:
            flags = ["--dask-scheduler", cluster.address, "--work-dir", str(bench.fresh("work"))]
            return bench.first_run(workload.job, source, "ours", "--backend", "dask", *flags)

        def theirs() -> Usage:
            if peer == "a local run":
                return bench.first_run(workload.job, source, "theirs")
            folder = bench.new_folder("theirs")
            return timed(commands.peer("bag", workload.job, [source, cluster.address], folder))

        times = in_turn(ours, theirs, bench.pairs)
    answers.agree(bench.result(), bench.result("theirs"), any_order=peer != "a local run")
    return report.compared(times, PEERS[peer])
