"""Each example against a plain program."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path

import oracles
import pytest
from average_score import AverageScores
from harness import PROJECT, build, write
from hypothesis import given
from hypothesis import strategies as st
from inverted_index import InvertedIndex
from join import OrdersWithNames, OrdersWithNamesInFrames
from luigi.task import flatten
from missing_cards import FindGaps
from same_score import FindTies
from sequential import map_reduce
from sessions import Sessions
from two_steps import CountOfCounts
from word_count import CountWords

from tasks import AverageScore, MissingCards, SameScore, WordCount, run_job

shapes = st.fixed_dictionaries(
    {"split_size": st.integers(20, 500), "partitions": st.integers(1, 3)}
)
lines = st.lists(
    st.lists(st.sampled_from(["the", "Map", "map,", "key", "好"])).map(" ".join), max_size=8
)


@given(
    st.lists(st.tuples(st.sampled_from(["amy", "bob"]), st.integers(0, 9000), st.integers(-8, 8))),
    shapes,
)
def test_sessions(visits, shape):
    def line(user, second, hours):
        time = (datetime(2026, 1, 5, tzinfo=UTC) + timedelta(seconds=second)).astimezone(
            timezone(timedelta(hours=hours))
        )
        return f'192.0.2.1 - {user} [{time:%d/%b/%Y:%H:%M:%S %z}] "GET / HTTP/1.1" 200 1'

    expected = []
    for user, times in oracles.grouped((user, second) for user, second, _ in visits):
        sessions = [[min(times)]]
        for before, time in pairwise(sorted(times)):
            sessions += [[]] * (time - before > 1800)
            sessions[-1] = [*sessions[-1], time]
        expected.append(
            (user, (len(sessions), len(times), max(each[-1] - each[0] for each in sessions)))
        )
    assert run_job(Sessions(**shape), [line(*visit) for visit in visits]).rows == expected


@given(st.dictionaries(st.sampled_from(["a.txt", "b.txt", "c.txt"]), lines, min_size=1), shapes)
def test_inverted_index(files, shape):
    pairs = {
        (word, name)
        for name, text in files.items()
        for word in re.findall(r"\w+", " ".join(text).lower())
    }
    expected = [
        (word, ",".join(sorted(names))) for word, names in oracles.grouped(pairs) if word != "the"
    ]
    assert run_job(InvertedIndex(**shape), files).rows == expected


@given(st.lists(st.tuples(st.sampled_from("1239"), st.sampled_from(["tea", "ink", "7"]))), shapes)
def test_join(orders, shape):
    names = {"1": "Lee, Amy", "2": "张三", "3": "Bob"}
    files = {
        "customers": ["id,name", *(f'{key},"{name}"' for key, name in names.items())],
        "orders": ["item,customer", *(f"{item},{customer}" for customer, item in orders)],
    }
    expected = sorted(
        (customer, names[customer], item) for customer, item in orders if customer in names
    )
    for job in (OrdersWithNames, OrdersWithNamesInFrames):
        assert sorted(run_job(job(**shape), files).rows) == expected


def test_two_steps():
    text = "The cat, the dog. " * 5 + "A cat" + " end" * 10
    assert build(job := CountOfCounts(write("in", text)))
    counts = Counter(Counter(re.findall(r"\w+", text.lower())).values())
    assert Path(job.output().path).read_text() == oracles.tsv(sorted(counts.items()))


TEXTBOOK = [
    (CountWords, WordCount, "word-count", lambda n: f"w{n % 7} 好{n % 3}  w{n % 5}"),
    (AverageScores, AverageScore, "average-score", lambda n: f"student{n % 17} {n * n % 101}"),
    (
        FindTies,
        SameScore,
        "same-score",
        lambda n: f"{['math', '语文'][n % 2]},student{n},{n * n % 101}",
    ),
    (FindGaps, MissingCards, "missing-cards", lambda n: f"{'CDHS'[n % 4]}-{1 + n % (13 - n % 4)}"),
]


@pytest.mark.parametrize(("textbook", "built_in", "sample", "line"), TEXTBOOK)
def test_a_textbook_job_equals_the_built_in_one(textbook, built_in, sample, line):
    files = {
        path.name: path.read_text().splitlines() for path in (PROJECT / "data" / sample).iterdir()
    }
    for lines in (files, list(map(line, range(200)))):
        assert (
            run_job(textbook(split_size=900, partitions=2), lines).text
            == run_job(built_in, lines).text
            != ""
        )


@pytest.mark.parametrize(("textbook", "line"), [(job, line) for job, _, _, line in TEXTBOOK])
def test_a_textbook_job_gives_the_rows_of_the_sequential_mapreduce(textbook, line):
    job, lines = textbook(split_size=900, partitions=2), list(map(line, range(200)))
    expected = map_reduce(lines, job.mapper, job.reducer)
    assert run_job(job, lines).text == oracles.tsv(map(flatten, expected)) != ""
