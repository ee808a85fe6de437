"""Record jobs that declare an Aggregate, against exact arithmetic."""

import math
import statistics
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from harness import result, run, write
from hypothesis import given
from hypothesis import strategies as st
from test_record_jobs import total, yielding

from luigi_mapreduce.kernels.aggregate import Aggregate
from luigi_mapreduce.kernels.core import pack, unpack
from luigi_mapreduce.kernels.record.aggregates import Aggregator
from tasks import RunError, run_job

EVERY = Aggregate("sum", "count", "min", "max", "mean", "std", "n_unique", ("top_k", 2))
integers = st.integers(-(2**70), 2**70) | st.integers(0, 3)
floats = st.floats(-1e100, 1e100)


def aggregated(aggregate, parts):
    aggregator = Aggregator(aggregate)
    states = [unpack(pack(state)) for part in parts for _, state in aggregator.combine("k", part)]
    ((_, *measures),) = aggregator.reduce("k", iter(states))
    return measures


def in_parts(values):
    return st.lists(st.lists(values | st.none(), min_size=1, max_size=4), min_size=1, max_size=40)


@given(in_parts(integers) | in_parts(floats))
def test_each_function_is_exact_however_the_values_are_split(parts):
    values = [value for part in parts for value in part if value is not None]
    exact = sum(map(Fraction, values))
    summed = type(values[0])(exact) if values else 0
    assert aggregated(Aggregate("sum"), parts) == [summed]
    assert aggregated(EVERY, parts) == [
        summed,
        len(values),
        min(values, default=None),
        max(values, default=None),
        summed / len(values) if values else None,
        pytest.approx(statistics.stdev(values), 1e-14, 1e-150) if len(values) > 1 else None,
        len(set(values)),
        sorted(values, reverse=True)[:2],
    ]


@pytest.mark.parametrize(
    ("aggregate", "values", "expected"),
    [
        (Aggregate("sum", "mean"), [(1, 0.5), None, (3, None)], [(4, 0.5), (2.0, 0.5)]),
        (Aggregate("max"), [(2, "a"), (2, "b"), (1, "c")], [(2, "b")]),
        (Aggregate(n=(0, "sum"), last=(1, "max")), [(1, "b"), (2, "a")], [3, "b"]),
        (Aggregate("sum"), [np.int64(2**62)] * 4, [2**64]),
        (Aggregate("sum"), [2**53 + 1, 0.5, 0.5], [2.0**53 + 2]),
        (Aggregate("sum"), [Decimal(10**30), Decimal("0.01")], [Decimal(f"{10**30}.01")]),
        (Aggregate("sum", "min"), [1.0, math.inf, math.nan], [math.nan, 1.0]),
        (Aggregate(("top_k", 3), "count"), [1, 2], [[2, 1, None], 2]),
    ],
)
def test_tuples_and_other_numbers(aggregate, values, expected):
    for parts in ([values], [[value] for value in values]):
        assert repr(aggregated(aggregate, parts)) == repr(expected)


def test_a_job_gets_a_row_for_each_key():
    pairs = [(number % 2, (number, 1)) for number in range(6)]
    assert run_job(*yielding(pairs, reducer=Aggregate("sum"))).text == "0\t6\t3\n1\t9\t3\n"


@pytest.mark.parametrize(
    ("values", "members", "said"),
    [
        (["7"], {}, "Aggregate adds numbers.*'7'"),
        ([(1, 2), (1,)], {}, "tuples of one length"),
        ([1, 1, 1, (1, 2)], {}, "Aggregate"),
        ([1], {"reducer": Aggregate(n=(1, "sum"))}, "takes item 1"),
        ([1], {"combiner": total}, "does its own combining"),
        ([1], {"combiner": Aggregate("sum"), "reducer": total}, "Make it the reducer"),
    ],
)
def test_what_cannot_be_aggregated_is_refused(values, members, said):
    pairs = [("k", value) for value in values]
    with pytest.raises(RunError, match=said):
        run_job(*yielding(pairs, **{"reducer": Aggregate("sum"), **members}))


def test_another_function_maps_again():
    write("in", "3\n4\n")
    for function, expected in [("sum", 7), ("count", 2)]:
        write(
            "declared.py",
            "from luigi_mapreduce import MapReduceTask\n"
            "from luigi_mapreduce.kernels.aggregate import Aggregate\n"
            "class Declared(MapReduceTask):\n"
            f"    reducer = Aggregate({function!r})\n"
            "    def mapper(self, line):\n"
            "        yield 'k', int(line)\n",
        )
        run("Declared", "--input", "in", "--output", "out", module="declared")
        assert result() == f"k\t{expected}\n"
