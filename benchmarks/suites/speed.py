"""Record jobs beside their mappers alone, the built-in jobs beside DuckDB, and fixed costs."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import commands, inputs, report
from benchmarks.bench import Bench, Row
from benchmarks.inputs import Input
from benchmarks.report import Target
from benchmarks.stopwatch import Failure, Usage, in_turn, timed
from benchmarks.workloads import (
    AVERAGE,
    FEW_NAMES,
    MANY_NAMES,
    RECORD_WORDS,
    TIES,
    VISITS,
    WORDS,
    Workload,
)

COLUMNS = ("Workload and peer", "Ours", "Peer", "Ratio", "Target", "Met")
NOTE = (
    "Our output and DuckDB's agree byte for byte, "
    "and a record job's is checked by an independent query. "
    "A start-up row has five times the usual number of pairs."
)
BESIDE_MAPPERS = {RECORD_WORDS: Target(2.2), AVERAGE: Target(1.8), VISITS: Target(2.7)}
BESIDE_DUCKDB = {WORDS: Target(1), FEW_NAMES: Target(1), MANY_NAMES: Target(1.4), TIES: Target(1)}
UNTRACED = {"LUIGI_MAPREDUCE_PTRACE": "0"}
# These are jemalloc's defaults.
OWN_ALLOCATOR = {
    "_RJEM_MALLOC_CONF": f"oversize_threshold:{8 * 2**20},narenas:{4 * (os.cpu_count() or 1)}"
}
MILLION_RECORDS = Input(inputs.visits, 1_000_000, 200_000)


def rows(bench: Bench) -> Iterator[Row]:
    for workload, target in BESIDE_MAPPERS.items():
        yield (
            f"{workload.title}: its mappers alone",
            partial(beside_mappers, bench, workload, target),
        )
    for workload, target in BESIDE_DUCKDB.items():
        yield f"{workload.title}: DuckDB", partial(beside_duckdb, bench, workload, target)
    for workload in (VISITS, WORDS, TIES):
        yield f"{workload.title}: untraced", partial(beside_untraced, bench, workload)
    yield f"{TIES.title}: memory, with Polars' own allocator settings", partial(allocator, bench)
    yield "A memoized rerun with one new record in a million: the first run", partial(memo, bench)
    yield "Start-up, a sample: importing luigi and polars", partial(sample, bench)
    yield (
        "Start-up, a rerun with nothing to do: importing luigi and polars",
        partial(nothing_to_do, bench),
    )


def beside_mappers(bench: Bench, workload: Workload, target: Target) -> list[str]:
    source = bench.input(workload.input)
    alone = partial(timed, commands.mappers_alone(workload.job, source))
    times = in_turn(partial(bench.first_run, workload.job, source), alone, bench.pairs)
    workload.check(source, bench.result())
    return report.compared(times, target)


def beside_duckdb(bench: Bench, workload: Workload, target: Target) -> list[str]:
    return report.compared(
        bench.race(workload.job, bench.input(workload.input), "duckdb", bench.pairs), target
    )


def beside_untraced(bench: Bench, workload: Workload) -> list[str]:
    source = bench.input(workload.input)

    def untraced() -> Usage:
        command = commands.ours(workload.job, source, bench.fresh("theirs"))
        return timed(replace(command, variables=command.variables | UNTRACED))

    times = in_turn(partial(bench.first_run, workload.job, source), untraced, bench.pairs)
    workload.check(source, bench.result())
    return report.compared(times, Target(1.03))


def allocator(bench: Bench) -> list[str]:
    """Compare the largest processes under a small budget."""
    source = bench.input(TIES.input)

    def run(variables: dict[str, str]) -> Usage:
        command = commands.ours(TIES.job, source, bench.fresh("ours"), "--memory", "256MB")
        return timed(replace(command, variables=command.variables | variables))

    ours, theirs, _ = in_turn(partial(run, {}), partial(run, OWN_ALLOCATOR), bench.pairs)
    ratio = f"{ours.peak / theirs.peak:.2f} × the memory"
    return [report.megabytes(ours), report.megabytes(theirs), ratio, "", ""]


def memo(bench: Bench) -> list[str]:
    """Rerun with another split size, so that no map is reused and every record is looked up."""
    source = bench.passing_input(MILLION_RECORDS)
    first_run = bench.first_run("Lengths", source)
    split_sizes = iter(range(2, 2 + bench.pairs))

    def rerun() -> Usage:
        megabytes = next(split_sizes)
        with source.open("a") as file:
            print(f"a new record, {megabytes}", file=file)
        flags = ("--split-size", f"{megabytes}MB")
        usage = timed(commands.ours("Lengths", source, bench.scratch / "ours", *flags))
        counters = json.loads(bench.result().with_name("counters.json").read_bytes())
        if counters["Model"]["Records"] != 1:
            raise Failure(f"The mapper was called on {counters['Model']['Records']} records.")
        return usage

    return report.compared(in_turn(rerun, lambda: first_run, bench.pairs), None)


def sample(bench: Bench) -> list[str]:
    times = in_turn(
        partial(bench.first_run, "AverageScore", None),
        partial(timed, commands.START),
        5 * bench.pairs,
    )
    return report.compared(times, Target(2))


def nothing_to_do(bench: Bench) -> list[str]:
    source = bench.input(FEW_NAMES.input)
    bench.first_run(FEW_NAMES.job, source)
    times = in_turn(
        partial(bench.rerun, FEW_NAMES.job, source), partial(timed, commands.START), 5 * bench.pairs
    )
    FEW_NAMES.check(source, bench.result())
    return report.compared(times, Target(1.4))
