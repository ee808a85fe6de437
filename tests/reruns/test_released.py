"""The folders of release 0.3.2, once their input has expired."""

import datetime
import shutil
from pathlib import Path

import polars as pl
import pytest
import released_jobs
from harness import PROJECT, build, result, write
from luigi.task_register import Register

from luigi_mapreduce import FrameTask, MapReduceTask

FIRST, SECOND = datetime.date(2026, 3, 1), datetime.date(2026, 3, 2)


@pytest.fixture(autouse=True)
def released(in_empty_folder):
    shutil.copytree(PROJECT / "tests/released/0.3.2", ".", dirs_exist_ok=True)
    Register.clear_instance_cache()


class Types(MapReduceTask):
    def requires(self):
        return released_jobs.Day(FIRST)

    def mapper(self, word, pair):
        yield word, repr(pair)


class Columns(FrameTask):
    key = ("line",)

    def requires(self):
        return released_jobs.Sales(FIRST)

    def mapper(self, rows):
        return rows.select("line", pl.col("day").dt.month())


def test_the_typed_rows_move_out_of_the_work_folder():
    for _ in range(2):
        assert build(Types(output_path="out"), Columns(output_path="columns"))
        assert result().splitlines() == [
            "a\t(datetime.date(2026, 3, 1), Decimal('3.0'))",
            "b\t(datetime.date(2026, 3, 1), Decimal('1.5'))",
        ]
        assert result("columns") == "a\t3\na\t3\nb\t3\n"
        for folder in ("out", "columns", *Path().glob("**/*.run/_work")):
            shutil.rmtree(folder)


def test_a_day_stands_without_its_work_folder():
    shutil.rmtree("days/_2026-03-01.tsv.run/_work")
    assert released_jobs.Day(FIRST).complete()


def test_the_next_night_stops_until_the_job_appends(capsys):
    def lines():
        return sorted(pl.read_parquet("table.parquet")["line"])

    write(f"raw/{SECOND}/00.log", "c\n")
    assert not build(released_jobs.Sales(SECOND))
    assert "would delete what --date 2026-03-01 wrote" in capsys.readouterr().err

    class Sales(released_jobs.Sales):
        write_mode = "append"

    assert build(Sales(SECOND), Sales(FIRST))
    assert lines() == ["a", "a", "b", "c"]
    write(f"raw/{FIRST}/00.log", "restored\n")
    assert build(Sales(FIRST))
    assert lines() == ["c", "restored"]
