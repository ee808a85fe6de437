"""A frame job's Aggregate, against plain Python."""

import json
import random
import statistics
from decimal import Decimal

import oracles
import polars as pl
import pytest
from harness import build, result, write

from luigi_mapreduce import Aggregate, FrameTask, JsonLines, RunError, run_job


def job(dtype=pl.Int64, **members):
    members = {"key": ("k",), "input_format": JsonLines(k=pl.String, v=dtype), **members}
    return type("Own", (FrameTask,), {"__module__": __name__, **members})


def lines(pairs):
    return [json.dumps({"k": key, "v": value}) for key, value in pairs]


EVERYTHING = Aggregate(
    **{name: ("v", name) for name in ("sum", "count", "min", "max", "mean", "std", "n_unique")},
    top=("v", "top_k", 3),
)


def expected_row(key, values):
    values = [value for value in values if value is not None]
    return (
        key,
        pytest.approx(sum(values), rel=1e-12),
        len(values),
        min(values, default=None),
        max(values, default=None),
        pytest.approx(statistics.fmean(values), rel=1e-12) if values else None,
        pytest.approx(statistics.stdev(values), rel=1e-6) if values[1:] else None,
        len(set(values)),
        sorted(values, reverse=True)[:3],
    )


@pytest.mark.parametrize(
    ("dtype", "offset"), [(pl.Int16, 0), (pl.Int64, 10**9), (pl.Float64, 10**9 + 0.25)]
)
@pytest.mark.parametrize("shape", [{}, {"split_size": 9000, "memory": "512KB", "partitions": 2}])
def test_every_function_equals_the_oracle(dtype, offset, shape):
    rng = random.Random(1)
    pairs = [("none", None), ("one", 7), ("one", None)]
    for _ in range(1500):
        key = "hot" if rng.random() < 0.6 else f"k{rng.randrange(40)}"
        pairs.append((key, None if rng.random() < 0.1 else offset + rng.randrange(-900, 900)))
    rows = run_job(job(dtype, reducer=EVERYTHING)(**shape), lines(pairs)).rows
    assert rows == [expected_row(*group) for group in oracles.grouped(pairs)]


@pytest.mark.parametrize("shape", [{}, {"split_size": 1, "partitions": 3}])
def test_a_sum_of_integers_is_exact(shape):
    pairs = [("a", 2**62 + 1)] * 3 + [("b", 2**62), ("b", 2**62), ("b", -(2**62)), ("c", 1)]
    own = job(reducer=Aggregate(total=("v", "sum")))
    assert run_job(own(**shape), lines(pairs)).text == f"a\t{3 * 2**62 + 3}\nb\t{2**62}\nc\t1\n"


def test_a_sum_that_no_decimal_holds_is_refused():
    frame = pl.DataFrame({"k": "a", "v": [Decimal(9 * 10**19)] * 3}).cast({"v": pl.Decimal(38, 18)})
    own = job(mapper=lambda self, rows: frame, reducer=Aggregate(total=("v", "sum")))
    with pytest.raises(RunError, match="The sum of 'v' is too large"):
        run_job(own, lines([("a", 1)]))


def test_as_the_combiner_it_gives_the_reducer_a_row_for_each_key():
    own = job(
        combiner=Aggregate(total=("v", "sum")),
        reducer=lambda self, totals: totals.filter(pl.col("total") > 2),
    )
    assert run_job(own(split_size=1), lines([("a", 2), ("b", 2), ("a", 1)])).rows == [("a", 3)]


def test_a_combiner_of_ones_own_is_checked_against_it():
    own = job(combiner=lambda self, pairs: pairs.unique(), reducer=Aggregate(n=("v", "n_unique")))
    pairs = lines([("a", 1), ("a", 1), ("a", 1), ("a", 2)])
    assert run_job(own, pairs).rows == [("a", 2)]
    own.reducer = Aggregate(n=("v", "count"))
    with pytest.raises(RunError, match="The combiner changes the answer"):
        run_job(own, pairs)


def test_a_changed_aggregate_maps_again():
    write("in/a", "\n".join(lines([("a", 1), ("a", 2)])))
    for function, expected in ("sum", "a\t3\n"), ("max", "a\t2\n"):
        assert build(job(reducer=Aggregate(n=("v", function)))(input_path="in", output_path="out"))
        assert result() == expected


@pytest.mark.parametrize(
    ("functions", "named", "message"),
    [
        ((), {"n": ("v", "median")}, "no function 'median'"),
        ((), {"n": ("v", "top_k")}, "how many values"),
        ((), {"n": "sum"}, "a column and a function"),
        ((), {"n": ("w", "sum")}, "needs the column 'w'"),
        ((), {"n": ("k", "sum")}, "sum of 'k', which is String"),
        ((), {"k": ("v", "sum")}, "'k', which is a key"),
        (("sum",), {}, "names its columns"),
    ],
)
def test_a_mistake_is_named(functions, named, message):
    with pytest.raises(RunError, match=message):
        run_job(job(reducer=Aggregate(*functions, **named)), lines([("a", 1)]))
