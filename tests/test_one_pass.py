"""The one-pass sum against the general path."""

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from luigi_mapreduce import (
    Aggregate,
    FrameTask,
    Number,
    RunError,
    SplitWords,
    Table,
    Text,
    run_job,
)
from luigi_mapreduce.kernels.frame.queries import Queries
from tasks import AverageScore, WordCount


class Spending(FrameTask):
    input_format = Table(user=Text(), amount=Number())
    key = ("user",)
    reducer = Aggregate(total=("amount", "sum"), mean=("amount", "mean"), n=("user", "count"))


def general(job):
    """Return the job with a mapper that is not declared, which the core cannot stand in for."""

    class General(job):
        def mapper(self, rows):
            return super().mapper(rows)

    return General


def outcome(job, lines, **options):
    """Return the result and the counters that no combining changes, or how the job failed."""
    try:
        done = run_job(job(max_bad_records=99, **options), lines)
    except RunError as error:
        return str(error).rpartition("input.txt")[2]
    framework = done.counters["Map-Reduce Framework"]
    return (
        done.text,
        done.counters.get("Input"),
        framework["Map input records"],
        framework["Map output records"],
    )


plain_names = st.sampled_from(
    ["amy", "Amy", "007", "x^", "张三", "é", "o'neil", "a-name-of-more-than-16-bytes"]
)
odd_names = st.sampled_from(
    ["", " amy", "amy ", "a b", '"amy"', "e\u0301", "\ufeffamy", "amy\xa0", "#N/A", "a,b", "a，b"]
)
plain_numbers = st.integers(-999, 999).map(str) | st.sampled_from(
    ["85.5", "0.125", "007", "-0", "999999.999"]
)
odd_numbers = st.sampled_from(
    ["", "x", "1e2", "85%", "1.2345", "1234567", " 5", "+5", "8 5", "８５", "1,5"]
)
rows = st.lists(
    st.one_of(
        *[st.tuples(plain_names, plain_numbers)] * 5,
        st.tuples(odd_names, plain_numbers),
        st.tuples(plain_names, odd_numbers),
    ),
    max_size=12,
)


@pytest.mark.parametrize(
    ("job", "options"), [(Spending, {}), (AverageScore, {"decimals": 3, "keep_totals": True})]
)
@settings(max_examples=20)
@given(rows=rows, separator=st.sampled_from(" ,\t;"), split_size=st.sampled_from([40, 1000]))
def test_sums_equal_the_general_paths(job, options, rows, separator, split_size):
    lines = [separator.join(row) for row in [("amy", "1"), ("bob", "3"), *rows]]
    shape = {"split_size": split_size, **options}
    assert outcome(job, lines, **shape) == outcome(general(job), lines, **shape)


@given(st.lists(st.text('aA好Σİ"x^\ufeff \t\f\v\xa0', max_size=40), max_size=6), st.booleans())
@example(["a" * 16, "a" * 17, "a" * 17 + " " + "a" * 16], False)
def test_word_counts_equal_the_general_paths(lines, lowercase):
    shape = {"split_size": 60, "lowercase": lowercase}
    assert outcome(WordCount, lines, **shape) == outcome(general(WordCount), lines, **shape)


@pytest.mark.parametrize(
    ("job", "lines", "expected"),
    [
        (Spending, ["user,amount", "张三,1.5", "张三,-4"], "张三\t-2.5\t-1.25\t2\n"),
        (WordCount, ["b a b"], "a\t1\nb\t2\n"),
        (AverageScore, ["amy 80", "bob 70", "amy 90"] * 9000, "amy\t85\nbob\t70\n"),
    ],
)
def test_a_clean_file_never_meets_the_general_path(job, lines, expected, monkeypatch):
    monkeypatch.delattr(Queries, "map")
    monkeypatch.setattr("luigi_mapreduce.dag.publish.LARGEST_WORKED_INPUT", 0)
    assert run_job(job, lines).text == expected


def test_a_subclass_with_a_mapper_of_its_own_is_not_bypassed():
    class Initials(WordCount):
        def mapper(self, rows):
            return super().mapper(rows).with_columns(pl.col("word").str.head(1))

    assert run_job(Initials, ["ab ac"]).rows == [("a", 2)]


def test_a_block_with_more_keys_than_fit_is_left_to_the_general_path():
    class Words(FrameTask):
        key = ("word",)
        mapper = SplitWords()
        reducer = Aggregate(n=("word", "count"))

    many = [f"w{number:03}" for number in range(200)]
    rows = run_job(Words(memory="64KB"), ["a b a"] * 400 + [" ".join(["a", *many])]).rows
    assert rows == [("a", 801), ("b", 400), *((word, 1) for word in many)]
