"""How a record job's pairs travel. A run is a key with some of its values, packed in a row.

From a map they go as bundles: a row holds the runs of all the keys in one hash slot, so nothing is
done key by key outside the core. The shuffle regroups them into a row for each run, with the key
in bytes that sort as it does.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.kernels import core
from luigi_mapreduce.kernels.base import HOT_KEYS, ReduceContext
from luigi_mapreduce.kernels.core.contract import SLOTS, slot_of

ORDER = "_order"
BUNDLES = {"slot": pl.UInt32, "bundle": pl.Binary}
SAMPLES = {"slot": pl.UInt32, "key": pl.Binary, "values": pl.Binary}
RUNS = {ORDER: pl.Binary, "key": pl.Binary, "values": pl.Binary, "count": pl.Int64}
"""A sample for the combiner's check has a count of 0."""
SAMPLED_KEYS, SAMPLED_VALUES = 16, 32
CHECKED_KEYS, CHECKED_PARTS = 64, 16
# As Python objects, values can take this many times their packed bytes.
UNPACKED = 24

Group = tuple[bytes, tuple[Any, Iterator[Any]]]
"""A key's order, then the key and its values."""
Samples = dict[bytes, list[bytes]]
"""For a packed key, some of the values that each map had."""


def flush(pairs: core.Collector, budget: Budget, counters: Counters) -> Iterator[pl.DataFrame]:
    """Empty a collector into frames of bundles, in the order of their slots."""
    counters[names.REDUCE_INPUT] += pairs.pairs()
    slots: list[int] = []
    bundles: list[bytes] = []
    size, limit = 0, budget.groups // 4
    for slot, bundle in pairs.bundles():
        if size >= limit:
            yield frames.of_columns(BUNDLES, slots, bundles)
            slots, bundles, size = [], [], 0
        slots.append(slot)
        bundles.append(bundle)
        size += len(bundle)
    if slots:
        yield frames.of_columns(BUNDLES, slots, bundles)
    pairs.clear()


def sample(pairs: core.Collector, budget: Budget) -> pl.DataFrame:
    """Some values of a few keys, on which to check the combiner."""
    picked = []
    for key, run in dict(pairs.sample(SAMPLED_KEYS, 1) + pairs.sample(SAMPLED_KEYS, 3)).items():
        values = list(islice(core.Values([run]), SAMPLED_VALUES**2))
        some = next(cut(values[:: len(values) // SAMPLED_VALUES + 1], budget.run))
        picked.append((slot_of(key), key, some))
    return pl.DataFrame(sorted(picked), SAMPLES, orient="row")


def partition(pairs: pl.DataFrame, buckets: int) -> dict[int, pl.DataFrame]:
    """Cut bundles or samples, which come in the order of their slots, into buckets."""
    slots = pairs["slot"].to_list()
    parts, start = {}, 0
    while start < len(slots):
        bucket = slots[start] * buckets // SLOTS
        end = bisect_right(slots, bucket, start, key=lambda slot: slot * buckets // SLOTS)
        parts[bucket] = pairs.slice(start, end - start)
        start = end
    return parts


def group_by_key(mapped: Iterable[pl.DataFrame], budget: Budget) -> Iterator[pl.DataFrame]:
    """From what the maps handed on to RUNS, with each key's values joined."""
    held = core.Collector(budget.packed, budget.run)
    sampled = 0

    def taken() -> pl.DataFrame:
        columns = held.columns()
        held.clear()
        return pl.DataFrame(list(map(pl.Series.alias, columns, RUNS)))

    for frame in mapped:
        if "bundle" in frame.columns:
            for bundle in frame["bundle"].to_list():
                held.absorb(bundle)
            if held.size >= held.limit:
                yield taken()
        elif ORDER in frame.columns:
            yield frame
        elif sampled < budget.groups:
            sampled += frames.size(frame)
            yield frame.select(pl.lit(b"").alias(ORDER), "key", "values", count=pl.lit(0, pl.Int64))
    if held.size:
        yield taken()


def batches(
    ordered: Iterable[pl.DataFrame], samples: Samples, load: ReduceContext
) -> Iterator[tuple[list[bytes], list[bytes], list[bytes]]]:
    """Yield a sorted partition for `core.Groups`. Put its samples aside, and count its keys."""
    last = frames.of_columns(RUNS, [], [], [], []).drop("values")
    for frame in ordered:
        runs = _without_samples(frame, samples)
        if runs.is_empty():
            continue
        sizes = _key_sizes(pl.concat([last, runs.drop("values")]))
        last = sizes.tail(1)  # This key may go on in the next frame.
        _weigh(sizes.head(-1), load)
        yield runs[ORDER].to_list(), runs["key"].to_list(), runs["values"].to_list()
    _weigh(last, load)


def sorted_values(runs: Iterable[bytes], budget: Budget, counters: Counters) -> Iterator[Any]:
    """One key's values, sorted. What does not fit in memory is spilled."""
    spills: list[frames.Spill] = []
    held: list[bytes] = []
    size = 0
    for run in runs:
        held.append(run)
        size += len(run)
        if size * UNPACKED > budget.objects:
            values = sorted(core.Values(held))
            parts = (pl.DataFrame({"values": [part]}) for part in cut(values, budget.run // 4))
            spills.append(frames.Spill(parts, budget.spill_folder))
            counters[names.SPILLED] += len(values)
            held, size, values = [], 0, []
    last = sorted(core.Values(held))
    return (
        heapq.merge(*(core.Values(map(pl.DataFrame.item, spill)) for spill in spills), last)
        if spills
        else iter(last)
    )


def packed(values: Iterable[Any]) -> bytes:
    """Values as one run."""
    return b"".join(map(core.pack, values))


def key_text(key: Any) -> str:
    """A key as a person would type it."""
    return ",".join(map(tsv.field, tsv.spread(key))) if key is not None else "None"


def cut(values: Iterable[Any], size: int) -> Iterator[bytes]:
    """Values as runs of about `size` bytes."""
    run = bytearray()
    for value in values:
        run += core.pack(value)
        if len(run) >= size:
            yield bytes(run)
            run.clear()
    if run:
        yield bytes(run)


def _without_samples(frame: pl.DataFrame, samples: Samples) -> pl.DataFrame:
    if frame.is_empty() or frame["count"][0]:  # They sort first.
        return frame
    for key, values in frame.filter(count=0).select("key", "values").iter_rows():
        if (key in samples or len(samples) < CHECKED_KEYS) and len(
            samples.setdefault(key, [])
        ) < CHECKED_PARTS:
            samples[key].append(values)
    return frame.filter(pl.col("count") > 0)


def _key_sizes(runs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each key of some sorted runs, with the sum of their counts."""
    is_first = runs[ORDER].ne_missing(runs[ORDER].shift(1))
    if is_first.all():
        return runs
    is_last = is_first.shift(-1, fill_value=True)
    totals = runs["count"].cum_sum().filter(is_last)
    return runs.filter(is_first).with_columns(totals - totals.shift(1, fill_value=0))


def _weigh(sizes: pl.DataFrame, load: ReduceContext) -> None:
    load.counters[names.REDUCE_GROUPS] += sizes.height
    lightest = load.hot_keys[-1][1] if len(load.hot_keys) == HOT_KEYS else 0
    heavier = sizes.filter(sizes["count"] > lightest)
    if heavier.height:
        heaviest = heavier.sort("count", descending=True, maintain_order=True).head(HOT_KEYS)
        load.weigh((key_text(core.unpack(key)), count) for _, key, count in heaviest.iter_rows())
