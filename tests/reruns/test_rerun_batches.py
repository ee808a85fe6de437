"""A frame job over many daily files, whose maps share tasks."""

import os
from pathlib import Path

import polars as pl
import pytest
from harness import build, counters, ran, result, write
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import FrameTask, Table, frames
from luigi_mapreduce.runners.base import count_cores
from luigi_mapreduce.stages import batch


class Sales(FrameTask):
    input_format = Table()
    key = ("shop",)

    def fault(self):
        return pl.when(pl.col("amount") < 0).then(pl.lit("negative"))

    def mapper(self, rows):
        return rows.select("shop", "amount")

    def reducer(self, pairs):
        return pairs.group_by("shop").agg(pl.sum("amount"))

    combiner = reducer


@pytest.fixture
def three_tasks(monkeypatch):
    monkeypatch.setattr(batch, "FEW_SPLITS", 3)
    monkeypatch.setattr(batch, "TASKS_A_CORE", 3 / count_cores())


def add_day(day, *amounts):
    pl.DataFrame({"shop": "north", "amount": amounts}).write_parquet(f"in/{day:02}", mkdir=True)


def total(job=Sales, **options):
    assert build(job(input_path="in", output_path="out", split_size=1, **options))
    return result().split()[1]


def test_bad_records_keep_their_file_and_row_and_count_once(three_tasks):
    for day in range(14):
        add_day(day, *[1] * day, -1 - day)
        if day >= 11:
            assert total(max_bad_records=14) == str(sum(range(day + 1)))
            places = [
                line.split("\t")[:2] for line in Path("out/rejected.tsv").read_text().splitlines()
            ]
            assert places == [[f"in/{each:02}", str(each + 1)] for each in range(day + 1)]
            assert counters()["Rejected records"] == day + 1
    assert not build(Sales(input_path="in", output_path="out", split_size=1, max_bad_records=13))


def test_a_batch_depends_on_what_its_reused_splits_read(three_tasks):
    class Corrected(Sales):
        def mapper(self, rows):
            # Only the first day's map opens the file.
            is_first = rows.select(pl.max("amount")).collect().item() == 1
            return rows.select(
                "shop", pl.col("amount") * (int(Path("factor").read_text()) if is_first else 1)
            )

    for day in range(12):
        add_day(day, day + 1)
    for factor in (100, 200):
        write("factor", str(factor))
        assert total(Corrected) == str(factor + sum(range(2, 13)))
        for day in range(
            1, 4
        ):  # These make the first batch anew, of the first day's stored map among others.
            add_day(day, day + 1, *[0] * factor)
        assert total(Corrected) == str(factor + sum(range(2, 13)))


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100)])
def test_any_stored_map_may_be_lost(three_tasks, damage):
    for day in range(12):
        add_day(day, day)
    total()
    for day, lost in enumerate((slice(0, None, 2), slice(1, None, 2)), 12):
        for path in sorted(Path("out/_work").glob("map-*"))[lost]:
            damage(path)
        add_day(day, day)
        assert total() == str(sum(range(day + 1))) and counters()["Map input records"] == day + 1


def test_a_sum_of_floats_does_not_depend_on_the_batches(monkeypatch):
    for day in range(24):
        add_day(day, 1.0 if day else 2.0**53)  # Each 1 is lost when it is added alone.
    monkeypatch.setattr(batch, "FEW_SPLITS", 3)
    totals, tasks = set(), set()
    for count in (2, 6, 24):
        monkeypatch.setattr(batch, "TASKS_A_CORE", count / count_cores())
        totals.add(total(force=True))
        tasks.add(ran()["map"])
    assert len(totals) == 1 < len(tasks)


@given(
    st.lists(st.lists(st.tuples(st.text(), st.none() | st.lists(st.integers(0, 9)))), max_size=5),
    st.data(),
)
def test_frames_decoded_together_are_those_decoded_apart(parts, data):
    types = st.sampled_from([pl.List(pl.Int64), pl.List(pl.Float64)])
    apart = [
        pl.DataFrame(rows, {"key": pl.String, "n": data.draw(types)}, orient="row")
        for rows in parts
    ]
    together = list(frames.decode_together(map(frames.encode, apart)))

    def typed_rows(all_frames):
        return [(frame.schema, row) for frame in all_frames for row in frame.rows()]

    assert typed_rows(together) == typed_rows(apart)
