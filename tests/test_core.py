"""The compiled core against the plain one, and on damaged bytes."""

import contextlib
import copy
import dataclasses
import datetime
import math
import os
import random
import re
from collections import Counter, namedtuple
from decimal import Decimal
from itertools import islice

import msgpack
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.record_jobs import Visits, Words
from luigi_mapreduce.formats.write.values import INSTANCE
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.core import plain
from luigi_mapreduce.kernels.core.contract import CallFailed
from tasks import AverageScore, run_job

pytestmark = pytest.mark.skipif(
    not core.IS_COMPILED, reason="the core is not compiled: run python build_core.py"
)
# `make sanitize` asks for more.
many = settings(max_examples=int(os.environ.get("CORE_EXAMPLES", 60)))

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Loose:
    first: object
    second: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Tight:
    first: object
    second: object = None


@dataclasses.dataclass
class Forgetful(Loose):
    def __getstate__(self):
        return {"first": self.first}


EDGES = [0, 1, 15, 16, 17, 31, 32, 255, 256, 65535, 65536]
edge_ints = st.sampled_from([5, 7, 8, 15, 16, 30, 31, 32, 53, 63, 64]).flatmap(
    lambda bits: st.sampled_from([sign * 2**bits + step for sign in (1, -1) for step in (-1, 0, 1)])
)
texts = st.text("ab\0\t\né好\ud800", max_size=20) | st.sampled_from(EDGES).map("x".__mul__)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    edge_ints,
    st.floats(),
    texts,
    st.sampled_from(EDGES).map(bytes),
)
odd = st.sampled_from(
    [Decimal("1.0"), Decimal("1.00"), datetime.date(2024, 2, 29), Point(1, "a"), -0.0, math.nan]
)
odd |= st.dates() | st.datetimes(timezones=st.sampled_from([None, datetime.UTC]))
keys = st.recursive(
    st.sampled_from(["a", "b", 0, 1, 1.0, True, "a rather long key"]) | scalars | odd,
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=3,
)
values = st.recursive(
    scalars | odd | st.sampled_from(EDGES).map(lambda size: (1,) * size),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.one_of(st.builds(kind, inner, inner) for kind in (Loose, Tight, Point))
        | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=5,
)
wrong = st.sampled_from(["ab", (1, 2, 3), ([], 1), None, (), ZeroDivisionError()])


def nested(depth, kind):
    return kind([nested(depth - 1, kind)]) if depth else 1


def yield_all(items):
    for item in items:
        if isinstance(item, Exception):
            raise item
        yield item


def fed(sink, calls, empty):
    """All that happens as a sink is fed, and emptied each time that it is full."""
    tags = (b"%d" % number if number % 2 else number for number in range(len(calls)))
    events, remaining = [], zip(tags, calls, strict=True)
    while True:
        try:
            is_done = sink.feed(remaining, yield_all, False)
        except CallFailed as failure:
            events.append((failure.tag, failure.is_undone, type(failure.__cause__)))
            continue
        events.append((is_done, sink.calls, empty(sink)))
        if is_done:
            return events


def listed(columns):
    return [(column.dtype, column.to_list()) for column in columns]


def collected(module, calls, limit, run_size):
    shuffle = module.Collector(1 << 30, run_size)

    def empty(pairs):
        groups = repr([(key, list(some)) for _, (key, some) in pairs.groups()])
        seen = (
            pairs.pairs(),
            pairs.size,
            groups,
            pairs.sample(2, 1),
            pairs.sample(2, 3),
            list(pairs.bundles()),
        )
        for _, bundle in seen[-1]:
            shuffle.absorb(bundle)
        pairs.clear()
        return seen

    events = fed(module.Collector(limit, run_size), calls, empty)
    return events, listed(shuffle.columns()), shuffle.size


@many
@given(values)
@example([nested(depth, kind) for depth in (30, 31) for kind in (list, tuple)])
@example(nested(33, tuple))
def test_values_pack_alike_and_come_back(value):
    packed = core.pack(value)
    assert packed == plain.pack(value)
    assert repr(core.unpack(packed)) == repr(plain.unpack(packed)) == repr(value)
    assert repr(list(core.Values([packed * 2, b"", packed]))) == repr([value] * 3)


def test_an_instance_comes_back_as_it_would_from_a_pickle():
    more, fewer, looped = Loose(1), Loose(1), Loose([])
    more.third = 3
    del fewer.second
    looped.first.append(looped)
    for module in (core, plain):
        for value in (Loose(1, ["a"]), more, fewer, Forgetful(1, 2)):
            back = module.unpack(module.pack(value))
            assert (type(back), vars(back)) == (type(value), vars(copy.deepcopy(value)))
        back = module.unpack(module.pack(looped))
        assert back.first[0] is back
        for value in (Loose(1), Tight(1), Point(1, 2)):
            assert msgpack.unpackb(module.pack(value)).code == INSTANCE


def test_floats_are_written_as_python_writes_them():
    chance = random.Random(0)
    floats = [chance.uniform(-1, 1) * 10.0 ** chance.randint(-6, 18) for _ in range(20_000)]
    floats += [round(each, 2) for each in floats] + [2.0**power for power in range(-20, 60)]
    rows = core.Rows(10**9)
    rows.feed(enumerate([[tuple(floats)]]), yield_all, False)
    assert rows.take()[1][0].decode().split("\t") == list(map(repr, floats))


@many
@given(st.lists(st.lists(st.integers(0, 3), max_size=4)), st.integers(0, 4), st.booleans())
def test_groups_are_read_alike(steps, taken, unpacks):
    """Each step says whether a run opens a new key. A reducer may leave values unread."""
    batches, key = [], 0
    for batch in steps:
        found = [key := key + (step == 0) for step in batch]
        runs = [plain.pack(step) * (1 + step) for step in batch]
        batches.append((list(map(plain.order, found)), list(map(plain.pack, found)), runs))

    def read(module):
        groups = module.Groups(batches, unpacks)
        first = [(order, key, list(islice(some, taken)), some) for order, (key, some) in groups]
        return [(*group, list(rest)) for *group, rest in first]

    assert read(core) == read(plain)


@many
@given(keys.filter(lambda key: "Point" not in repr(key)))
def test_keys_have_one_order(key):
    assert core.order(key) == plain.order(key)


@many
@given(
    st.lists(st.lists(st.tuples(keys, st.just(1) | values) | wrong, max_size=5), max_size=8),
    st.sampled_from([1, 200, 10**6]),
    st.sampled_from([1, 10, 10**6]),
)
def test_pairs_are_collected_alike(calls, limit, run_size):
    assert collected(core, calls, limit, run_size) == collected(plain, calls, limit, run_size)


@pytest.mark.parametrize(
    "value", [lambda n: 1, lambda n: "ab" if n < 4000 else n, lambda n: (n, "x" * (n % 40))]
)
@pytest.mark.parametrize(("limit", "run_size"), [(50_000, 20), (10**8, 10**6)])
def test_many_pairs_are_collected_alike(value, limit, run_size):
    pairs = [(f"{n * n % 1777}" * (1 + n % 2 * 6), value(n)) for n in range(6000)]
    calls = [pairs[at : at + 7] for at in range(0, len(pairs), 7)]
    assert collected(core, calls, limit, run_size) == collected(plain, calls, limit, run_size)


@many
@given(
    st.lists(
        st.lists(st.lists(values, max_size=3).map(tuple) | scalars | wrong, max_size=3), max_size=5
    ),
    st.booleans(),
)
def test_rows_are_written_alike(calls, is_tight):
    def written(module):
        rows = module.Rows(300 if is_tight else 10**7)
        return fed(rows, calls, lambda full: listed(full.take()))

    assert written(core) == written(plain)


names = st.sampled_from(
    ["a", "b", "张三", "x" * 16, "x" * 17, "x" * 40, "a b", "", '"a"', "a\0", "a\v"]
)
numbers = st.sampled_from(["0", "85", "-3", "007", "85.5", "-0.125", "999999.999"])
bad_numbers = st.sampled_from(
    ["", "-", "1.", ".5", "1e3", "1234567", "1.2345", "1 ", "+1", "1,2", "٣"]
)


@many
@given(
    st.lists(
        st.tuples(
            st.lists(st.tuples(names, numbers | numbers | bad_numbers), min_size=1, max_size=4),
            st.booleans(),
        )
    ),
    st.sampled_from(["", " ", ",", "\t", "|"]),
    st.sampled_from([3, 100]),
)
def test_blocks_are_summed_alike(blocks, separator, most_keys):
    def summed(module):
        sums, events = module.Sums(most_keys), []
        for rows, is_accepted in blocks:
            block = "".join(f"{name}{separator or ' '}{number}\n" for name, number in rows).encode()
            events.append(
                sums.add(block, separator.encode(), lambda new: events.append(new) or is_accepted)  # noqa: B023
            )
            events.append((len(sums), sums.columns()))
        return events

    assert summed(core) == summed(plain)


def test_a_block_that_is_refused_late_leaves_nothing_behind():
    words = [f"w{n * n % 5003}" for n in range(20_000)]
    sums = core.Sums(10**6)
    assert sums.add(" ".join(words[:900]).encode() + b"\n", b"", bool) == (1, 900)
    assert sums.add(" ".join(words).encode() + b" \0\n", b"", bool) is None
    found, _, counts = sums.columns()
    assert dict(zip(found.decode().split(), memoryview(counts).cast("q"), strict=True)) == Counter(
        words[:900]
    )


def damaged(data):
    cut = st.integers(0, len(data)).map(lambda end: data[:end])
    changed = st.tuples(st.integers(0, len(data)), st.binary(min_size=1, max_size=2))
    return cut | changed.map(
        lambda change: data[: change[0]] + change[1] + data[change[0] + len(change[1]) :]
    )


SOUND = plain.pack(("text", -300, 2**40, 1.5, None, b"b", [1, {"k": (2,) * 16}], "x" * 40, 2**70))


def test_a_value_that_is_cut_short_is_an_error():
    for end in range(len(SOUND)):
        with pytest.raises(ValueError, match="Packed data"):
            core.unpack(SOUND[:end])


@pytest.mark.parametrize(
    "data", [b"\x91" * 10**5, b"\xdd\xff\xff\xff\xff", b"\xdb\xff\xff\xff\xff", b"\xc1", b"\x80"]
)
def test_a_size_or_a_depth_is_not_taken_on_trust(data):
    with pytest.raises(ValueError, match="Packed data"):
        core.unpack(data)


@many
@given(st.data())
def test_a_damaged_bundle_is_an_error_or_gives_only_what_it_holds(data):
    pairs = core.Collector(10**6, 10**6)
    pairs.feed(enumerate([[("key", core.unpack(SOUND))] * 2]), yield_all, False)
    bundle = data.draw(damaged(next(pairs.bundles())[1] * 2))
    shuffle = core.Collector(10**6, 10**6)
    packed_keys = runs = []
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        shuffle.absorb(bundle)
        _, packed_keys, runs, _ = map(list, shuffle.columns())
    assert sum(map(len, packed_keys + runs)) <= len(bundle)
    with contextlib.suppress(Exception):
        assert len(list(core.Values(runs))) <= len(bundle)


@many
@given(
    damaged(b"amy 85\nbob -7.25\n" + b"x" * 20 + b" 1\n") | st.binary(),
    st.sampled_from([b"", b" ", b"\n", b"5"]),
)
def test_a_damaged_block_is_refused_or_counted_in_full(block, separator):
    counted = core.Sums(100).add(block, separator, lambda new: True)
    words = len(re.findall(rb"[^ \t\n\r\f]+", block))
    assert counted in (None, (block.count(b"\n"), block.count(b"\n") if separator else words))


sum_keys = st.builds(
    str.__add__,
    st.sampled_from([0, 10, 11, 12, 14, 15, 16, 40]).map("x".__mul__),
    st.text("a\0好", max_size=3),
)
int64s = st.integers(-(2**63), 2**63 - 1)


@many
@given(
    st.lists(st.lists(st.tuples(sum_keys, int64s, int64s), min_size=1), min_size=1, max_size=3),
    st.integers(0, 3),
    st.integers(1, 3),
    st.sampled_from([[], [(None, 1, 1)], [("a", None, 1)]]),
)
def test_sums_by_key_over_chunks_and_slices(chunks, skipped, width, odd):
    schema = {"key": pl.String, "a": pl.Int64, "b": pl.Int64}
    parts = [pl.DataFrame(rows, schema, orient="row") for rows in (*chunks, odd)]
    pairs = pl.concat(parts)[skipped:, :width]
    totals = {}
    for key, *numbers in pairs.iter_rows():
        sums = totals.get(key, [0] * len(numbers))
        totals[key] = [
            (each + (number or 0) + 2**63) % 2**64 - 2**63
            for each, number in zip(sums, numbers, strict=True)
        ]
    for summed in (core.sum_by_key(pairs), plain.sum_by_key(pairs)):
        assert (summed.schema, summed.rows()) == (
            pairs.schema,
            [(key, *sums) for key, sums in totals.items()],
        )


def test_sums_by_key_over_more_rows_than_are_lent_at_once():
    numbers = pl.int_range(50_000, eager=True)
    pairs = pl.DataFrame(
        {"key": (numbers * numbers % 9973).cast(pl.String).str.zfill(numbers % 20), "n": numbers}
    )
    pairs = pl.concat([pairs, pairs.reverse()])
    assert core.sum_by_key(pairs).equals(plain.sum_by_key(pairs))


@pytest.mark.parametrize(
    ("job", "line"),
    [
        (Words(memory="256KB", partitions=2), lambda n: f"w{n * n % 997} 好{n % 7}"),
        (
            Visits(memory="256KB", split_size="20KB"),
            lambda n: f"u{n * n % 97} {n * 311 % 86400} /p{n % 5} 1",
        ),
        (AverageScore(decimals=2, split_size="9KB"), lambda n: f"s{n * n % 97} {n % 101}.5"),
    ],
    ids=["Words", "Visits", "AverageScore"],
)
def test_a_job_gives_the_same_bytes_and_counters_with_either_core(job, line, monkeypatch):
    compiled = run_job(job, map(line, range(2000)))
    for name in core.__all__:
        monkeypatch.setattr(core, name, getattr(plain, name))
    assert run_job(job, map(line, range(2000))) == compiled
    assert compiled.rows


@pytest.mark.parametrize("height", [0, 1, 20, 3000])
def test_rows_are_sorted_counted_and_put_in_buckets_as_in_plain_python(height):
    rng = random.Random(height)
    stems = ["", "a", "a\0", "é", "seven__", "x" * 13, "x" * 40]
    texts = [rng.choice(stems) + rng.choice(["", "\0", *"ab"]) for _ in range(height + 1)]
    numbers = [rng.choice([-(2**63), 2**63 - 1, rng.randrange(-99, 9999)]) for _ in texts]
    # The first row is cut off, so that the buffers have an offset.
    keys = pl.DataFrame({"text": texts, "number": numbers}).slice(1)
    for columns in (keys, keys[:, ::-1], keys.cast({"text": pl.Binary})):
        rows = columns.rows()
        assert core.sort_order(columns).to_list() == sorted(range(height), key=rows.__getitem__)
    hashes = keys.hash_rows()
    assert core.count_hashes(hashes).equals(plain.count_hashes(hashes))
    buckets = (hashes % 7).cast(pl.UInt32)
    (order, sizes), expected = core.bucket_order(buckets, 9), plain.bucket_order(buckets, 9)
    assert (order.to_list(), sizes) == (expected[0].to_list(), expected[1])
