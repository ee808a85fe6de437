"""Ours beside Hadoop's own ways, HDFS to HDFS, on the cluster that the `hadoop` on PATH leads to."""

import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Command, Failure, Usage, in_turn, timed
from benchmarks.workloads import FEW_NAMES, WORDS, Workload

COLUMNS = ("Workload and peer", "Ours", "Peer", "Ratio", "Target", "Met")
NOTE = "HDFS to HDFS, after a tiny job has uploaded our archive. The part files, joined, agree byte for byte."


def rows(bench: Bench) -> Iterator[Row]:
    yield f"{WORDS.title}: Hadoop's Java wordcount", partial(race, bench, WORDS, java, Target(1.8, faster=True))
    yield f"{FEW_NAMES.title}: a Streaming script", partial(race, bench, FEW_NAMES, streaming, Target(2, faster=True))


def java(source: str, output: str) -> Command:
    return Command([_hadoop(), "jar", _jar("mapreduce/hadoop-mapreduce-examples-*.jar"), "wordcount", source, output])


def streaming(source: str, output: str) -> Command:
    script = commands.SCRIPTS / "with_streaming.py"
    program = f"{sys.executable} {script.name}"  # The one machine is also the node.
    places = ["-files", script.as_uri(), "-input", source, "-output", output]
    steps = ["-mapper", f"{program} map", "-reducer", f"{program} reduce"]
    return Command([_hadoop(), "jar", _jar("tools/lib/hadoop-streaming-*.jar"), *places, *steps])


def race(bench: Bench, workload: Workload, peer: Callable[[str, str], Command], target: Target) -> list[str]:
    home = f"hdfs:///tmp/benchmarks-{uuid.uuid4().hex}"
    source, tiny = f"{home}/input.txt", f"{home}/tiny.txt"

    def our_command(source: str, output: str) -> Command:
        return commands.ours(workload.job, source, output, "--backend", "hadoop", "--force")

    def run(name: str, command: Callable[[str, str], Command]) -> Usage:
        output = f"{home}/{name}"
        usage = timed(command(source, output))
        copy = bench.fresh(name)
        copy.mkdir()
        _fs("-get", f"{output}/part-*", copy.as_uri())
        _fs("-rm", "-r", "-skipTrash", output)
        return usage

    def theirs() -> Usage:
        usage = run("peer", peer)
        answers.agree(bench.scratch / "ours", bench.scratch / "peer")
        return usage

    _fs("-mkdir", "-p", home)
    try:
        _fs("-put", bench.input(workload.input).as_uri(), source)
        _fs("-put", bench.passing_input(workload.input.times(1e-4)).as_uri(), tiny)
        timed(our_command(tiny, f"{home}/warm-up"))
        return report.compared(in_turn(partial(run, "ours", our_command), theirs, bench.pairs), target)
    finally:
        _fs("-rm", "-r", "-skipTrash", home)


def _fs(*words: str) -> None:
    timed(Command([_hadoop(), "fs", *words]))


def _hadoop() -> Path:
    if found := shutil.which("hadoop"):
        return Path(found).resolve()
    raise Failure("`hadoop` is not on PATH. `python -m cluster start` makes a one-machine cluster.")


def _jar(pattern: str) -> Path:
    share = _hadoop().parents[1] / "share" / "hadoop"
    if found := sorted(share.glob(pattern)):
        return found[0]
    raise Failure(f"There is no {share / pattern}.")
