"""One of mrjob's own example scripts, unchanged, under MrJob and under mrjob's local runner."""

import sys
from collections.abc import Iterator
from functools import partial
from importlib import metadata

from benchmarks import answers, report
from benchmarks.bench import Bench, Row
from benchmarks.inputs import Input, words
from benchmarks.report import Target
from benchmarks.stopwatch import Command, Usage, in_turn, timed

COLUMNS = ("Script", "MrJob", "-r local", "Ratio", "Target", "Met")
NOTE = "Both give the same lines."
TEXT = Input(words, 2_800_000, 200_000)


def rows(bench: Bench) -> Iterator[Row]:
    yield "mr_word_freq_count.py, 200 MB", partial(word_frequencies, bench)


def word_frequencies(bench: Bench) -> list[str]:
    script = str(metadata.distribution("mrjob").locate_file("mrjob/examples/mr_word_freq_count.py"))
    source = bench.input(TEXT)

    def theirs() -> Usage:
        flags = ["--runner", "local", "--no-conf", "--no-bootstrap-mrjob", "--output-dir"]
        usage = timed(
            Command([sys.executable, script, *flags, output := bench.fresh("mrjob"), source], {})
        )
        answers.agree(bench.result(), output, any_order=True)
        return usage

    ours = partial(bench.first_run, "MrJob", source, "ours", "--script", script)
    return report.compared(in_turn(ours, theirs, bench.pairs), Target(3, faster=True))
