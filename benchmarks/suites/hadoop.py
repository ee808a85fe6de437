"""Ours beside Hadoop's own word count, and a rerun beside a first run, by the `hadoop` on PATH."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

from benchmarks import answers, commands, report
from benchmarks.bench import Bench, Row
from benchmarks.report import Target
from benchmarks.stopwatch import Command, Comparison, Failure, Usage, timed, typical
from benchmarks.workloads import RECORD_WORDS, WORDS

COLUMNS = ("Workload and peer", "Ours", "Peer", "Ratio", "Target", "Met")
NOTE = (
    "HDFS to HDFS, after a tiny job has uploaded our archives. "
    "The part files, joined, agree byte for byte."
)
DAYS, DAY_SIZE = 20, 100 * 2**20


def rows(bench: Bench) -> Iterator[Row]:
    times = cache(partial(word_counts, bench))
    yield (
        f"{WORDS.title}: Hadoop's Java wordcount",
        lambda: report.compared(times()[0], Target(2.5, faster=True)),
    )
    yield (
        f"{RECORD_WORDS.title}: the same",
        lambda: report.compared(times()[1], Target(2, faster=True)),
    )
    yield (
        f"WordCount after one new file among {DAYS} of 100 MB: the first run",
        partial(new_day, bench),
    )


def word_counts(bench: Bench) -> list[Comparison]:
    """Hadoop's job runs between our two, and so makes a pair with each."""
    jar = _jar("mapreduce/hadoop-mapreduce-examples-*.jar")
    with _home(bench, WORDS.job, RECORD_WORDS.job) as home:
        _fs("-put", bench.input(WORDS.input).as_uri(), source := f"{home}/input.txt")
        rounds = []
        for _ in range(bench.pairs):
            frame = timed(_ours(bench, WORDS.job, source, f"{home}/out/frame", "--force"))
            java = timed(Command([_hadoop(), "jar", jar, "wordcount", source, f"{home}/out/java"]))
            record = timed(_ours(bench, RECORD_WORDS.job, source, f"{home}/out/record", "--force"))
            rounds.append((frame, java, record))
            _fs("-get", f"{home}/out", (copies := bench.fresh("results")).as_uri())
            _fs("-rm", "-r", "-skipTrash", f"{home}/out")
            for name in ("frame", "record"):
                answers.agree(copies / name, copies / "java")
    return [_comparison([(each[ours], each[1]) for each in rounds]) for ours in (0, 2)]


def new_day(bench: Bench) -> list[str]:
    """Every day has the same text, so the right counts are one day's times their number."""
    whole = bench.input(WORDS.input)
    with whole.open("rb") as file:
        (day := bench.fresh("day.txt")).write_bytes(
            file.read(round(DAY_SIZE * bench.scale)) + file.readline()
        )
    bench.first_run(WORDS.job, day)
    counts = (line.split("\t") for line in bench.result().read_text().splitlines())
    expected = bench.fresh("expected")
    expected.write_text("".join(f"{word}\t{int(count) * (DAYS + 1)}\n" for word, count in counts))
    (days := bench.fresh("days")).mkdir()
    for number in range(DAYS):
        (days / f"{number:02}.txt").hardlink_to(day)

    runs = []
    with _home(bench, WORDS.job) as home:
        _fs("-put", days.as_uri(), source := f"{home}/days")
        for _ in range(bench.pairs):
            first = timed(_ours(bench, WORDS.job, source, f"{home}/counts", "--force"))
            _fs("-put", day.as_uri(), f"{source}/{DAYS}.txt")
            runs.append((timed(_ours(bench, WORDS.job, source, f"{home}/counts")), first))
            _fs("-get", f"{home}/counts", (copy := bench.fresh("counts")).as_uri())
            _fs("-rm", "-r", "-skipTrash", f"{home}/counts", f"{source}/{DAYS}.txt")
            answers.agree(copy, expected, any_order=True)
    return report.compared(_comparison(runs), Target(0.4))


@contextmanager
def _home(bench: Bench, *jobs: str) -> Iterator[str]:
    """A folder on HDFS for one row, with the jobs' archives in the staging folder."""
    home = f"hdfs:///tmp/benchmarks-{uuid.uuid4().hex}"
    _fs("-mkdir", "-p", home)
    try:
        for job in set(jobs) - _uploaded:
            timed(
                _ours(
                    bench, job, bench.passing_input(WORDS.input.times(1e-4)), bench.fresh("warm-up")
                )
            )
            _uploaded.add(job)
        yield home
    finally:
        _fs("-rm", "-r", "-skipTrash", home)


_uploaded: set[str] = set()


def _ours(bench: Bench, job: str, source: str | Path, output: str | Path, *flags: str) -> Command:
    """In one folder every time, where a rerun finds what the run before it left."""
    command = commands.ours(job, source, output, "--backend", "hadoop", *flags)
    return Command(
        ["sh", "-c", 'cd "$0" && exec "$@"', bench.scratch, *command.words], command.variables
    )


def _comparison(pairs: list[tuple[Usage, Usage]]) -> Comparison:
    ours, others = zip(*pairs, strict=True)
    return Comparison(
        typical(ours), typical(others), median(a.seconds / b.seconds for a, b in pairs)
    )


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
