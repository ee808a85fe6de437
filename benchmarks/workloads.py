"""The jobs and inputs that more than one suite runs, at full size."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import answers, inputs
from benchmarks.inputs import Input


class Workload(NamedTuple):
    title: str
    job: str
    input: Input
    check: Callable[[Path, Path], None]
    flags: tuple[str, ...] = ()


WORDS = Workload(
    "WordCount, 48 million words",
    "WordCount",
    Input(inputs.words, 4_000_000, 200_000),
    answers.words,
)
FEW_NAMES = Workload(
    "AverageScore, 20 million rows, 50,000 names",
    "AverageScore",
    Input(inputs.scores, 20_000_000, 50_000),
    answers.averages,
)
MANY_NAMES = Workload(
    "AverageScore, 20 million rows, 1 million names",
    "AverageScore",
    Input(inputs.scores, 20_000_000, 1_000_000),
    answers.averages,
)
TIES = Workload(
    "SameScore, 10 million rows, 200 courses",
    "SameScore",
    Input(inputs.course_scores, 10_000_000, 1_000_000),
    answers.ties,
)
SESSIONS = Workload(
    "Sessions, 5 million lines, 200,000 users",
    "Sessions",
    Input(inputs.access_log, 5_000_000, 200_000),
    answers.requests,
)
RECORD_WORDS = Workload(
    "Words, a record job, 48 million words", "Words", WORDS.input, answers.words
)
AVERAGE = Workload(
    "Average, a record job, 20 million rows, 50,000 names",
    "Average",
    FEW_NAMES.input,
    answers.averages,
)
VISITS = Workload(
    "Visits, a record job with no combiner, 5 million lines, 200,000 users",
    "Visits",
    Input(inputs.visits, 5_000_000, 200_000),
    answers.visits,
)
ALL = (WORDS, FEW_NAMES, MANY_NAMES, TIES, RECORD_WORDS, SESSIONS)

# A row is 15 bytes on average.
SCORES_2GB = Input(inputs.scores, 2 * 2**30 // 15, 50_000)
