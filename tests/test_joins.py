"""Joins of named inputs against nested loops, their reruns, and what `run_job` takes."""

import json
import random
from collections import Counter
from pathlib import Path
from typing import ClassVar

import duckdb
import polars as pl
import pytest
from harness import PROJECT, ran, run, write
from two_steps import CountOfCounts

from luigi_mapreduce import FrameTask, JsonLines, MapReduceTask, RunError, Table, run_job
from luigi_mapreduce.dag.job_process import LiveJob


class FrameJoin(FrameTask):
    input_format: ClassVar = {"left": JsonLines(k=pl.Int64, a=pl.Int64), "right": Table()}
    key = ("k",)
    how = "inner"

    def map_right(self, rows):
        return rows.select(pl.col("b", "k").cast(pl.Int32))

    def reducer(self, left, right):
        return left.join(right, on="k", how=self.how, coalesce=True).select("k", "a", "b")


class FullFrameJoin(FrameJoin):
    how = "full"


class RecordJoin(MapReduceTask):
    input_format = FrameJoin.input_format

    def map_left(self, row):
        yield row["k"], row["a"]

    def map_right(self, row):
        yield int(row["k"]), int(row["b"])

    def reducer(self, k, right, left):
        for a in left or [None]:
            for b in right or [None]:
                yield k, a, b


def variant(base, **members):
    return type(base.__name__ + "Variant", (base,), members)


def inputs(left, right):
    return {
        "left": [{"k": k, "a": a} for k, a in left],
        "right": ["k,b", *(f"{k},{b}" for k, b in right)],
    }


def full_join(left, right):
    rows = [(k, a, b) for k, a in left for other, b in right if k == other]
    rows += [(k, a, None) for k, a in left if k not in dict(right)]
    return rows + [(k, None, b) for k, b in right if k not in dict(left)]


@pytest.mark.parametrize("job", [FullFrameJoin, RecordJoin])
@pytest.mark.parametrize(
    ("sizes", "keys", "options"),
    [
        ((40, 30), 30, {"split_size": 300, "partitions": 3}),
        ((0, 5), 3, {}),
        ((5, 0), 3, {}),
        ((3000, 1), 1, {"memory": "1MB"}),  # A hot key on either side.
        ((1, 3000), 1, {"memory": "1MB"}),
        ((60, 60), 1, {"memory": "1MB"}),  # Few pairs, and many rows.
    ],
)
def test_a_join_equals_nested_loops(job, sizes, keys, options):
    chance = random.Random(keys)
    left, right = ([(chance.randrange(keys), at) for at in range(size)] for size in sizes)
    rows = run_job(job(**options), inputs(left, right)).rows
    assert Counter(rows) == Counter(full_join(left, right))
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)


def test_an_empty_frame_keeps_its_columns():
    given = inputs([(1, 2)], []) | {"right": pl.DataFrame(schema={"k": pl.Int8, "b": pl.Int8})}
    assert run_job(FullFrameJoin, given).rows == [(1, 2, None)]


def test_an_empty_input_with_no_columns_is_refused():
    with pytest.raises(RunError, match="'right' is empty and names no columns"):
        run_job(FullFrameJoin, inputs([(1, 2)], []) | {"right": b""})


def twice(self, k, left, right):
    yield k, sum(right), sum(right)


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (FrameJoin, {"map_right": lambda self, rows: rows}, "Int64 in left and String in right"),
        (FrameJoin, {"map_rihgt": lambda self, rows: rows}, "map_rihgt would never be used"),
        (FrameJoin, {"combiner": lambda self, rows: rows}, "combiner would never be used"),
        (FrameJoin, {"reducer": lambda self, right, other: right}, "must take each input"),
        (RecordJoin, {"map_right": lambda self, row: [("1", 3)]}, "str in right and number in"),
        (RecordJoin, {"map_right": None}, "needs a method map_right"),
        (RecordJoin, {"reducer": twice}, "'right' have been read already"),
        (RecordJoin, {"map_right": lambda self, row: 1 / 0}, "map_right failed on .*:2"),
    ],
)
def test_a_mistake_is_named(base, members, message):
    given = inputs([(1, 2)], [(1, 3)])
    with pytest.raises(RunError, match=message):
        run_job(variant(base, **members), given)


def test_run_job_takes_rows_and_gives_the_mappers_exception():
    job = CountOfCounts(texts="")
    frame = pl.DataFrame({"word": ["a", "b"], "count": [2, 2]})
    for rows in (frame.rows(), frame.to_dicts(), frame.lazy()):
        assert run_job(job, rows).rows == [(2, 2)]
    with pytest.raises(RunError) as caught:
        run_job(job, [("a",)])
    assert isinstance(caught.value.__cause__, TypeError)


def test_a_change_to_one_format_bears_only_on_that_input():
    def hashes(**fields):
        job = variant(FrameJoin, input_format={"left": JsonLines(**fields), "right": Table()})
        return LiveJob(job()).prepare_in_this_process().named_maps

    before, after = hashes(k=pl.Int64), hashes(k=pl.Int64, a=pl.Int64)
    assert before["left"] != after["left"]
    assert before["right"] == after["right"]


PRODUCT_DAY = """
    with clicks as (
        select distinct * from 'shop/clicks/*/*.jsonl' where user not like '%bot'
    ), gaps as (
        select *, time - lag(time) over (partition by user order by time) gap from clicks
    ), sessions as (
        select *, count(*) filter (gap > interval {gap} minutes)
            over (partition by user order by time) as session from gaps
    ), seen as (
        select product, count(distinct (user, session)) visits from sessions group by all
    ), sold as (
        select product, sum(cents) cents from 'shop/events/*/*.jsonl'
        where cents > {least} group by all
    )
    select product, coalesce(visits, 0), coalesce(cents, 0), products.* exclude (product)
    from seen full join sold using (product) left join 'shop/products.csv' products using (product)
    order by product
"""


@pytest.mark.slow
def test_each_change_to_the_nightly_pipeline_redoes_only_its_own_tasks():
    chance = random.Random(1)
    code = (PROJECT / "examples" / "nightly.py").read_text()

    def arrive(name, count):
        records = (
            {
                "user": chance.choice(["amy", "bob", "a bot"]),
                "product": chance.choice(["ink", "pen", "kite"]),
                "time": f"2026-01-05 {chance.randrange(10):02}:{chance.randrange(60):02}:00",
                "cents": chance.randrange(-5, 20),
            }
            for _ in range(count)
        )
        write(f"shop/{name}", "".join(f"{json.dumps(each)}\n" for each in records))

    def rerun(gap=30, least=0):
        """Check the table, and return the number of maps of each job that ran."""
        edited = code.replace("minutes=30", f"minutes={gap}").replace('") > 0', f'") > {least}')
        write("pipeline.py", edited)
        earlier = {path: path.read_bytes() for path in Path("out").rglob("run.json")}
        run("ProductDay", "--date", "2026-01-05", "--source", "shop", module="pipeline")
        table = pl.read_parquet("out/nightly/products.parquet/*/*.parquet")
        expected = duckdb.connect().sql(PRODUCT_DAY.format(gap=gap, least=least)).fetchall()
        assert table.drop("day", strict=False).rows() == expected
        records = sorted(Path("out").rglob("run.json"), key=lambda path: path.stat().st_mtime_ns)
        redone = [path.parent for path in records if path.read_bytes() != earlier.get(path)]
        return [ran(folder)["map"] for folder in redone]

    arrive("clicks/day=2026-01-05/a.jsonl", 60)
    arrive("events/day=2026-01-05/a.jsonl", 20)
    write("shop/products.csv", "product,category\nink,office\npen,office\nmug,kitchen\n")
    assert rerun() == [1, 1, 3]
    arrive("events/day=2026-01-05/late.jsonl", 5)
    assert rerun() == [1]
    write("shop/products.csv", "product,category,brand\nink,office,Quill\npen,office,Nib\n")
    assert rerun() == [1]
    assert rerun(least=10) == [2]  # An edit to map_sales, which has two files.
    assert rerun(least=10, gap=90) == [0, 1]  # An edit to the reducer of Visits.
