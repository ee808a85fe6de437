"""With a tiny budget, every stage spills or streams, and still equals the oracle."""

import random

import oracles
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import sorting
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import SPILLED, Counters
from tasks import AverageScore, MapReduceTask, MissingCards, SameScore, StreamingJob, WordCount, run_job

TINY = {"memory": "256KB", "partitions": 2}


def spilled_text(job, lines):
    outcome = run_job(job, lines)
    assert outcome.counters["Map-Reduce Framework"]["Spilled Records"] > 0
    return outcome.text


@given(
    st.lists(
        st.lists(
            st.tuples(st.none() | st.text("ab", max_size=2), st.sampled_from([0.5, 2.0, float("nan")])), min_size=1
        )
    ),
    st.integers(1024, 8192),
)
def test_the_external_sort_equals_a_stable_one(parts, memory):
    frames = [pl.DataFrame(part, {"a": pl.String, "b": pl.Float64}, orient="row") for part in [[("", 1.0)], *parts]]
    whole = pl.concat(frames).with_row_index()
    merged = pl.concat(sorting.sort(whole.iter_slices(3), ["a", "b"], Budget(memory), Counters()))
    assert merged["index"].to_list() == whole.sort("a", "b", maintain_order=True)["index"].to_list()


def test_more_runs_than_are_merged_at_once(monkeypatch):
    monkeypatch.setattr(sorting, "FAN_IN", 3)
    frame, counters = pl.DataFrame({"n": random.Random(1).sample(range(200), 200)}), Counters()
    assert pl.concat(sorting.sort(frame.iter_slices(10), ["n"], Budget(2000), counters))["n"].to_list() == [*range(200)]
    assert counters[SPILLED] > 2 * 200


def test_every_key_distinct():
    words = [f"w{number}" for number in random.Random(1).sample(range(10**6), 4000)]
    assert spilled_text(WordCount(**TINY), words) == oracles.word_count(" ".join(words))


def test_averages():
    rng = random.Random(2)
    rows = [(f"s{rng.randrange(1500)}", str(rng.randrange(101))) for _ in range(4000)]
    assert spilled_text(AverageScore(decimals=2, **TINY), map(" ".join, rows)) == oracles.average_score(rows, 2)


def test_ties():
    rng = random.Random(3)
    rows = [(rng.choice("abc"), f"student{rng.randrange(999)}", str(rng.randrange(9))) for _ in range(8000)]
    assert spilled_text(SameScore(**TINY), map(",".join, rows)) == oracles.same_score(rows)


def test_a_hot_key_in_a_frame_job():
    cards = [("A", 12), *[("C", 11), ("C", 13)] * 3000, ("D", 11), *[("H", 12)] * 3000]
    job = MissingCards(show_cards=True, memory="256KB", partitions=1)
    outcome = run_job(job, [f"{suit}-{rank}" for suit, rank in cards])
    assert outcome.text == oracles.missing_cards(cards)
    assert outcome.counters["Map-Reduce Framework"]["Reduce input groups"] == 4
    assert outcome.counters["Map-Reduce Framework"]["Spilled Records"] > len(cards)


class Values(MapReduceTask):
    def mapper(self, line):
        yield len(line) > 2, int(line)

    def reducer(self, key, values):
        yield key, list(values)


class SortedValues(Values):
    sort_values = True


def test_a_hot_key_keeps_input_order_or_is_sorted():
    numbers = [*random.Random(4).sample(range(10**5), 20_000), 7, 5]
    groups = oracles.grouped((number > 99, number) for number in numbers)
    assert spilled_text(Values(**TINY), map(str, numbers)) == oracles.tsv((key, *values) for key, values in groups)
    assert spilled_text(SortedValues(**TINY), map(str, numbers)) == oracles.tsv((k, *sorted(v)) for k, v in groups)


def test_a_streaming_job():
    lines = [f"{number % 700}\t{number}" for number in range(3000)]
    expected = "".join(line + "\n" for line in sorted(lines, key=lambda line: line.split("\t")[0]))
    assert spilled_text(StreamingJob(reducer="cat", **TINY), lines) == expected
