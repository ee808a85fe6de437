"""The one-pass sum against the general path."""

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.formats.block import Block
from luigi_mapreduce.kernels.frame.one_pass import OnePass
from tasks import AverageScore, FrameTask, Lines, Number, RunError, Table, Text, WordCount, run_job


class Spending(FrameTask):
    input_format = Table(user=Text(), amount=Number())
    key = ("user",)

    def reducer(self, pairs):
        return pairs.group_by("user").agg(pl.sum("amount"))

    combiner = reducer

    def from_totals(self, totals):
        return totals.select(user="key", amount="sum")


def general(job):
    return type(f"General{job.__name__}", (job,), {"from_totals": None, "__module__": __name__})


def outcome(job, lines, **options):
    """The result and the counters that do not depend on how much is combined at once, or that the job failed."""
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


@pytest.mark.parametrize("names", [["amy", "bob"], ["张三", "o'neil"]])
def test_a_clean_file_never_meets_the_mapper(names, monkeypatch):
    monkeypatch.setattr(FrameTask, "mapper", lambda self, rows: 1 / 0)
    lines = ["user,amount", *(f"{name},{amount}" for name in names for amount in ("1.5", "-4"))]
    assert run_job(Spending, lines).text == "".join(f"{name}\t-2.5\n" for name in sorted(names))


def test_a_subclass_with_a_mapper_of_its_own_is_not_bypassed():
    class Initials(WordCount):
        def mapper(self, rows):
            return super().mapper(rows).with_columns(pl.col("word").str.head(1))

    assert run_job(Initials, ["ab ac"]).rows == [("a", 2)]


def test_a_block_with_more_keys_than_fit_is_left_to_the_general_path():
    one_pass = OnePass(Lines(), Budget(64_000))
    assert one_pass.add(Block([b"a b a\n"])) == (1, 3)
    assert one_pass.add(Block([b"a " + b" ".join(b"%d" % n for n in range(500)) + b"\n"])) is None
    assert one_pass.take().select("key", "count").rows() == [("a", 2), ("b", 1)]
