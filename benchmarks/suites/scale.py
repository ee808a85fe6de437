"""Time and memory on large and awkward inputs."""

import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from xopen import xopen

from benchmarks import answers, inputs, report, workloads
from benchmarks.bench import Bench, Row
from benchmarks.inputs import Input
from benchmarks.report import Target
from benchmarks.stopwatch import Comparison, Usage, in_turn
from benchmarks.workloads import FEW_NAMES, SCORES_2GB, Workload

COLUMNS = ("Case", "Time", "Against", "Figure", "Target", "Met", "Largest process", "Within 1 GB")
NOTE = (
    "Ten times the size is ten times the lines over the same keys. "
    "A case with nothing against it runs once. Each answer is checked by an independent query."
)
AWKWARD = (
    Workload(
        "One hot key, 50 million values: a record job",
        "HotKey",
        Input(inputs.scores, 50_000_000, 50_000),
        answers.total,
    ),
    Workload(
        "One hot key, 50 million values: MissingCards",
        "MissingCards",
        Input(inputs.one_suit, 50_000_000),
        answers.no_king,
        ("--show-cards",),
    ),
    Workload(
        "Every key distinct: WordCount, 50 million words",
        "WordCount",
        Input(inputs.distinct_words, 5_000_000),
        answers.words,
    ),
    Workload(
        "Swelling: each word with its line, on 1 MB of 9 KB lines",
        "LineForEachWord",
        Input(inputs.long_lines, 115),
        answers.line_lengths,
    ),
    Workload(
        "Swelling: 10,000 result rows of 100 KB",
        "WideRows",
        Input(inputs.distinct_words, 10_000),
        answers.wide_rows,
    ),
    Workload(
        "Swelling: a frame job that makes all pairs of each basket, on 20 MB",
        "BasketPairs",
        Input(inputs.baskets, 113_000),
        answers.basket_pairs,
    ),
)
FILES = 10_000
JOB = FEW_NAMES.job


def rows(bench: Bench) -> Iterator[Row]:
    for workload in workloads.ALL:
        yield f"10 × against 1 ×: {workload.title}", partial(tenfold, bench, workload)
    for workload in AWKWARD:
        yield workload.title, partial(once, bench, workload)
    yield "One gzip file, 2 GB when unpacked", partial(gzipped, bench)
    yield "10,000 small files against one file", partial(small_files, bench)
    yield "10,000 small files, after adding one", partial(one_more_file, bench)
    yield "One odd row against a clean file", partial(odd_row, bench)


def tenfold(bench: Bench, workload: Workload) -> list[str]:
    large, small = bench.passing_input(workload.input.times(10)), bench.input(workload.input)
    run = partial(bench.first_run, workload.job)
    times = in_turn(partial(run, large, "large"), partial(run, small, "small"), bench.pairs)
    workload.check(large, bench.result("large"))
    workload.check(small, bench.result("small"))
    peaks = f"{report.megabytes(times.first)} against {report.megabytes(times.second)}"
    return [*report.compared(times, Target(12)), peaks, _fits(times.first, times.second)]


def once(bench: Bench, workload: Workload) -> list[str]:
    source = bench.input(workload.input)
    usage = bench.first_run(workload.job, source, "ours", *workload.flags)
    workload.check(source, bench.result())
    return _alone(usage)


def gzipped(bench: Bench) -> list[str]:
    plain, packed = bench.input(SCORES_2GB), bench.fresh("scores.txt.gz")
    with plain.open("rb") as reader, xopen(packed, "wb", compresslevel=1, threads=0) as writer:
        shutil.copyfileobj(reader, writer, 1 << 24)
    os.sync()
    usage = bench.first_run(JOB, packed)
    answers.averages(plain, bench.result())
    return _alone(usage)


def small_files(bench: Bench) -> list[str]:
    whole = bench.input(FEW_NAMES.input)
    times = _against_clean(bench, _scatter(bench, whole), whole)
    return [*report.compared(times, Target(3)), *_memory(times.first)]


def one_more_file(bench: Bench) -> list[str]:
    whole = bench.input(FEW_NAMES.input)
    folder = _scatter(bench, whole)
    first = bench.first_run(JOB, folder)
    # In the middle, where it would shift every later split if files were packed by position.
    files = sorted(folder.iterdir())
    middle = files[len(files) // 2]
    shutil.copyfile(middle, middle.with_stem(f"{middle.stem}-late"))
    again = bench.rerun(JOB, folder)
    grown = shutil.copyfile(whole, bench.fresh("grown.txt"))
    with grown.open("ab") as file:
        file.write(middle.read_bytes())
    answers.averages(grown, bench.result())
    maps = json.loads(bench.result().with_name("run.json").read_bytes())["stages"]["map"]
    ran, total = maps["ran"], maps["ran"] + maps["reused"]
    verdict = [f"{ran} of {total} map tasks ran", "at most a quarter", report.met(ran <= total / 4)]
    return [report.seconds(again), report.seconds(first), *verdict, *_memory(again)]


def odd_row(bench: Bench) -> list[str]:
    """The middle row gets its name quoted and padded, which leaves the answer as it was."""
    clean, odd = bench.input(FEW_NAMES.input), bench.fresh("odd.txt")
    with clean.open("rb") as reader, odd.open("wb") as writer:
        writer.writelines(islice(reader, FEW_NAMES.input.scaled(bench.scale).lines // 2))
        writer.write(b'  "%s"  %s\n' % tuple(reader.readline().split()))
        shutil.copyfileobj(reader, writer)
    os.sync()
    times = _against_clean(bench, odd, clean)
    return [*report.compared(times, Target(1.1)), *_memory(times.first)]


def _against_clean(bench: Bench, source: Path, clean: Path) -> Comparison:
    run = partial(bench.first_run, JOB)
    times = in_turn(partial(run, source), partial(run, clean, "clean"), bench.pairs)
    answers.averages(clean, bench.result("clean"))
    answers.agree(bench.result(), bench.result("clean"))
    return times


def _scatter(bench: Bench, whole: Path) -> Path:
    folder = bench.fresh("files")
    folder.mkdir()
    lines = FEW_NAMES.input.lines // FILES
    with whole.open("rb") as reader:
        for number, content in enumerate(iter(lambda: b"".join(islice(reader, lines)), b"")):
            (folder / f"{number:06}.txt").write_bytes(content)
    os.sync()
    return folder


def _alone(usage: Usage) -> list[str]:
    return [report.seconds(usage), "", "", "", "", *_memory(usage)]


def _memory(usage: Usage) -> list[str]:
    return [report.megabytes(usage), _fits(usage)]


def _fits(*runs: Usage) -> str:
    return report.met(all(run.peak <= 2**30 for run in runs))
