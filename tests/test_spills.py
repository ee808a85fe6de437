"""With a tiny budget, every stage spills or streams, and still equals the oracle."""

import random
from datetime import date

import luigi
import oracles
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import Aggregate, Table, frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.counters import SPILLED, Counters
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.write.rows import text_of
from luigi_mapreduce.kernels import sorting
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.plan import Source
from luigi_mapreduce.stages.shuffle import in_order
from tasks import (
    AverageScore,
    BadRecord,
    FrameTask,
    MapReduceTask,
    MissingCards,
    RunError,
    SameScore,
    StreamingJob,
    WordCount,
    run_job,
)

TINY = {"memory": "256KB", "partitions": 2}


def spilled_text(job, lines):
    outcome = run_job(job, lines)
    assert outcome.counters["Map-Reduce Framework"]["Spilled Records"] > 0
    return outcome.text


@given(
    st.lists(
        st.lists(
            st.tuples(
                st.none() | st.text("ab", max_size=2), st.sampled_from([0.5, 2.0, float("nan")])
            ),
            min_size=1,
        )
    ),
    st.integers(1024, 8192),
)
def test_the_external_sort_equals_a_stable_one(parts, memory):
    pieces = [
        pl.DataFrame(part, {"a": pl.String, "b": pl.Float64}, orient="row")
        for part in [[("", 1.0)], *parts]
    ]
    whole = pl.concat(pieces).with_row_index()
    merged = pl.concat(sorting.sort(whole.iter_slices(3), ["a", "b"], Budget(memory), Counters()))
    assert merged["index"].to_list() == whole.sort("a", "b", maintain_order=True)["index"].to_list()


@pytest.mark.parametrize("by", ["ab", "ca", "dba", "ec", "ba"])
def test_a_long_frame_with_several_keys_sorts_as_polars_does(by):
    rng = random.Random(5)
    choices = {
        "a": [None, "", "a", "a\0", "é"],
        "b": [None, -0.0, 0.0, -1.5, float("nan")],
        "c": [None, 0, -1, 2**63 - 1],
        "d": [None, date(1960, 1, 1), date(2026, 1, 1)],
        "e": [None, False, True],
    }
    frame = pl.DataFrame({name: rng.choices(each, k=2000) for name, each in choices.items()})
    frame = frame.with_row_index()
    ordered = pl.concat(sorting.sort([frame], list(by), Budget(), Counters()))
    assert ordered["index"].equals(frame.sort(list(by), maintain_order=True)["index"])


def test_more_runs_than_are_merged_at_once(monkeypatch):
    monkeypatch.setattr(sorting, "FAN_IN", 3)
    frame, counters = pl.DataFrame({"n": random.Random(1).sample(range(200), 200)}), Counters()
    assert pl.concat(sorting.sort(frame.iter_slices(10), ["n"], Budget(2000), counters))[
        "n"
    ].to_list() == [*range(200)]
    assert counters[SPILLED] > 2 * 200


def test_every_key_distinct():
    words = [f"w{number}" for number in random.Random(1).sample(range(10**6), 4000)]
    assert spilled_text(WordCount(**TINY), words) == oracles.word_count(" ".join(words))


def test_averages():
    rng = random.Random(2)
    rows = [(f"s{rng.randrange(1500)}", str(rng.randrange(101))) for _ in range(4000)]
    assert spilled_text(
        AverageScore(decimals=2, **TINY), map(" ".join, rows)
    ) == oracles.average_score(rows, 2)


def test_ties():
    rng = random.Random(3)
    rows = [
        (rng.choice("abc"), f"student{rng.randrange(999)}", str(rng.randrange(9)))
        for _ in range(8000)
    ]
    assert spilled_text(SameScore(**TINY), map(",".join, rows)) == oracles.same_score(rows)


def test_a_hot_key_in_a_frame_job():
    cards = [("A", 12), *[("C", 11), ("C", 13)] * 3000, ("D", 11), *[("H", 12)] * 3000]
    job = MissingCards(show_cards=True, memory="256KB", partitions=1)
    outcome = run_job(job, [f"{suit}-{rank}" for suit, rank in cards])
    assert outcome.text == oracles.missing_cards(cards)
    assert outcome.counters["Map-Reduce Framework"]["Reduce input groups"] == 4
    assert outcome.counters["Map-Reduce Framework"]["Spilled Records"] > len(cards)


NUMBER = pl.col("line").cast(pl.Int64)
IS_HOT = NUMBER % 10 > 0
HOT_KEYS = {
    "text and null": [IS_HOT.cast(pl.String), pl.when(~IS_HOT).then(1)],
    "decimal and time": [
        IS_HOT.cast(pl.Int8).cast(pl.Decimal(9, 2)),
        pl.lit(1).cast(pl.Datetime("ns", "UTC")),
    ],
    "zeros and struct": [(NUMBER % 2 - 0.5) * ~IS_HOT, pl.struct(IS_HOT)],
    "list and enum": [pl.concat_list(IS_HOT), pl.lit("x", pl.Enum(["y", "x"]))],
}
WHOLE_KEY_REDUCERS = [
    lambda pairs: pairs.group_by("a", "b").agg(pl.median("n"), top=pl.col("n").top_k(2).sort()),
    lambda pairs: pairs.filter(pl.col("n") > pl.mean("n").over("a", "b")),
    lambda pairs: pairs.sort("n", descending=True).group_by("a", "b").head(2),
    lambda pairs: pairs.join(pairs.group_by("a").agg(most=pl.max("n")), "a"),
]


class OfWholeKeys(FrameTask):
    key = ("a", "b")
    keys = luigi.Parameter()
    query = luigi.IntParameter()

    def mapper(self, rows):
        first, second = HOT_KEYS[self.keys]
        return rows.select(a=first, b=second, n=NUMBER, wide=pl.col("line").str.zfill(300))

    def reducer(self, pairs):
        return WHOLE_KEY_REDUCERS[self.query](pairs)


@pytest.mark.parametrize(
    ("keys", "query"),
    [("text and null", 3), ("decimal and time", 1), ("zeros and struct", 0), ("list and enum", 2)],
)
def test_a_hot_key_gives_the_same_rows_whether_it_is_held_or_streamed(keys, query):
    lines = list(map(str, random.Random(4).sample(range(3000), 3000)))
    in_memory = run_job(OfWholeKeys(keys, query), lines).text
    for memory in ("8MB", "2MB"):  # The values fit the first budget, and not the second.
        assert spilled_text(OfWholeKeys(keys, query, memory=memory), lines) == in_memory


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
    assert spilled_text(Values(**TINY), map(str, numbers)) == oracles.tsv(
        (key, *values) for key, values in groups
    )
    assert spilled_text(SortedValues(**TINY), map(str, numbers)) == oracles.tsv(
        (k, *sorted(v)) for k, v in groups
    )


def test_a_streaming_job():
    lines = [f"{number % 700}\t{number}" for number in range(3000)]
    expected = "".join(line + "\n" for line in sorted(lines, key=lambda line: line.split("\t")[0]))
    assert spilled_text(StreamingJob(reducer="cat", memory="256KB"), lines) == expected


def largest_frames(job, lines, memory):
    """The result's text, and the largest frame that the map, then the reduce, handed on."""
    kernel = kind_of(job).kernel(Source(()), Budget(memory))
    mapped = list(
        kernel.map([Block(["".join(line + "\n" for line in lines).encode()])], MapContext())
    )
    reduced = list(kernel.reduce(in_order(kernel, mapped, Counters()), ReduceContext()))
    return b"".join(map(text_of, reduced)).decode(), *(
        max(map(frames.size, each)) for each in (mapped, reduced)
    )


class Swelling(MapReduceTask):
    def mapper(self, line):
        for word in line.split():
            yield word, line

    def reducer(self, word, lines):
        yield from ((word, line) for line in lines)


def test_a_record_job_is_bounded_in_bytes_even_within_one_record_and_one_key():
    lines = ["a b " * 500, "b " * 800]
    text, mapped, reduced = largest_frames(Swelling(), lines, MB)
    assert text == oracles.tsv(
        sorted(((w, line) for line in lines for w in line.split()), key=lambda pair: pair[0])
    )
    assert len(text) > 3 * MB and max(mapped, reduced) < MB / 8


def test_a_record_that_has_filled_memory_can_no_longer_be_rejected():
    class Late(Swelling):
        def mapper(self, line):
            yield from super().mapper(line)
            raise BadRecord("too late")

    with pytest.raises(RunError, match="Check the record before yielding"):
        run_job(Late(memory="256KB", max_bad_records=1), ["a " * 500])


class AllPairs(FrameTask):
    key = ("item",)

    def mapper(self, rows):
        items = pl.col("line").str.split(" ")
        return rows.select(item=items, other=items).explode("item").explode("other")

    def reducer(self, pairs):
        return pairs.group_by("item").len().with_columns(padding=pl.lit("x" * 5000))


def test_a_frame_mapper_is_given_as_many_rows_as_its_pairs_allow():
    baskets = [["lone"]] * 1000 + [
        [f"item{(n * 7 + at) % 900}" for at in range(20)] for n in range(500)
    ]
    text, mapped, _ = largest_frames(AllPairs(), map(" ".join, baskets), 16 * MB)
    pairs = oracles.grouped(
        (item, other) for basket in baskets for item in basket for other in basket
    )
    assert text == oracles.tsv((item, len(others), "x" * 5000) for item, others in pairs)
    assert mapped < 16 * MB / 3


def test_a_frame_reducer_is_given_as_many_keys_as_its_rows_allow():
    text, _, reduced = largest_frames(AllPairs(), (f"item{n:04}" for n in range(3000)), 32 * MB)
    assert text.count("\n") == 3000 and reduced < len(text) / 4


def test_slices_are_bounded_where_a_few_rows_hold_most_bytes():
    frame = pl.DataFrame({"text": ["x"] * 1000 + ["x" * 1000] * 50})
    parts = list(frames.slices(frame, 2000))
    assert pl.concat(parts).equals(frame) and max(map(frames.size, parts)) <= 4000


def test_a_hot_key_is_counted_and_passed_on_from_a_spill():
    values = random.Random(6).choices(range(9000), k=20_000)
    pairs = pl.DataFrame({"k": "hot", "v": [*values, None]})
    members = {"__module__": __name__, "key": ("k",), "input_format": Table()}

    def text(**own):
        return spilled_text(type("Own", (FrameTask,), members | own)(memory="4MB"), pairs)

    distinct = Aggregate(distinct=("v", "n_unique"), total=("v", "sum"))
    assert text(reducer=distinct) == f"hot\t{len(set(values))}\t{sum(values)}\n"
    assert text(reducer=lambda self, pairs: pairs.filter(pl.col("v") > 99)) == "".join(
        f"hot\t{value}\n" for value in values if value > 99
    )
    assert text() == "".join(f"hot\t{value}\n" for value in [*values, ""])
