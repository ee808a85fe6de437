"""A frame job over many daily files, whose maps share tasks."""

import os
from pathlib import Path

import polars as pl
from harness import build, counters, ran, result, write
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import FrameTask, Table, frames
from luigi_mapreduce.stages.batch import FEW_SPLITS

DAYS = FEW_SPLITS + 2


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


def add_day(day, *amounts):
    pl.DataFrame({"shop": "north", "amount": amounts}).write_parquet(f"in/{day:02}", mkdir=True)


def total(job=Sales, **options):
    assert build(job(input_path="in", output_path="out", split_size=1, **options))
    return result().split()[1]


def test_bad_records_keep_their_file_and_row_and_count_once():
    for day in range(DAYS):
        add_day(day, *[1] * day, -1 - day)
        if day >= DAYS - 2:
            assert total(max_bad_records=DAYS) == str(sum(range(day + 1)))
            rejected = Path("out/rejected.tsv").read_text().splitlines()
            places = [line.split("\t")[:2] for line in rejected]
            assert places == [[f"in/{each:02}", str(each + 1)] for each in range(day + 1)]
            assert counters()["Rejected records"] == day + 1
    assert counters()["Launched map tasks"] < DAYS
    too_few = Sales(input_path="in", output_path="out", split_size=1, max_bad_records=DAYS - 1)
    assert not build(too_few)


class Corrected(Sales):
    def mapper(self, rows):
        # Only the first day's map opens the file.
        is_first = rows.select(pl.max("amount")).collect().item() == 1
        factor = int(Path("factor").read_text()) if is_first else 1
        return rows.select("shop", pl.col("amount") * factor)


def test_a_batch_depends_on_what_its_reused_splits_read():
    for day in range(DAYS):
        add_day(day, day + 1)
    write("factor", "100")
    total(Corrected)
    for day in range(1, 4):  # These make the first batch anew, of the first day's stored map.
        add_day(day, day + 1, 0)
    assert total(Corrected) == str(100 + sum(range(2, DAYS + 1)))
    write("factor", "200")
    assert total(Corrected) == str(200 + sum(range(2, DAYS + 1)))


def test_any_stored_map_may_be_lost():
    for day in range(DAYS):
        add_day(day, day)
    total()
    stored = sorted(Path("out/_work").glob("map-*"))
    for path in stored[::4]:
        path.unlink()
    for path in stored[1::4]:
        os.truncate(path, 100)
    add_day(DAYS, DAYS)
    assert total() == str(sum(range(DAYS + 1)))
    assert counters()["Map input records"] == DAYS + 1


def test_a_sum_of_floats_is_the_same_whether_or_not_batches_are_reused():
    for day in range(DAYS):
        add_day(day, 1 / (day + 3))
        if day == DAYS - 2:
            total()
    resumed = total()
    assert ran()["map"] < 4
    assert total(force=True, cores=1) == resumed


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
