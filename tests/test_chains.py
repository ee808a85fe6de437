"""Jobs in a pipeline: feeding each other, and among ordinary Luigi tasks."""

import os
import shutil
from decimal import Decimal
from pathlib import Path

import luigi
import polars as pl
import pytest
from harness import build, folder_of, ran, result, run, write

from tasks import AverageScore, FollowsInput, FrameTask, MapReduceTask


class Typed(MapReduceTask):
    def mapper(self, line):
        yield (int(line), b"\xff"), {"text": line, "more": [None, 1.0]}


class Middle(MapReduceTask):
    def requires(self):
        return Typed(input_path="in")

    def mapper(self, key, value):
        yield key[0], repr((key, value))


class End(MapReduceTask):
    def requires(self):
        return Middle()

    def mapper(self, line):
        yield "line", line


class Honours(FrameTask):
    key = ("name",)

    def requires(self):
        return AverageScore(input_path="in", decimals=1)

    def mapper(self, rows):
        return rows.filter(pl.col("average") > Decimal("80"))


class Copy(FollowsInput, luigi.Task):
    def requires(self):
        return AverageScore(input_path="in")

    def output(self):
        return luigi.LocalTarget("copy.txt")

    def run(self):
        shutil.copy(self.input().path, "copy.txt")


class AfterCopy(MapReduceTask):
    def requires(self):
        return Copy()


def test_types_survive_and_a_change_reaches_the_end():
    for number in ("007", "8"):
        write("in", number)
        assert build(End())
        value = {"text": number, "more": [None, 1.0]}
        typed = ((int(number), b"\xff"), value)
        assert result("out/End") == f"line\t{int(number)}\\t{typed!r}\n"
        assert End().complete()


MIXED = [("a", "b\\t"), ("a", "b\t"), ("",), ("1", 1), ("a", ("b", "c")), ("a", "b", "c")]


class Mixed(MapReduceTask):
    def mapper(self, line):
        yield from MIXED


class AfterMixed(MapReduceTask):
    def requires(self):
        return Mixed(input_path="in")

    def mapper(self, first, *rest):
        yield MIXED.index((first, *rest))


def test_rows_of_plain_text_come_back_among_others():
    write("in", "a\n")
    assert build(AfterMixed())
    assert result("out/AfterMixed").split() == list("012345")


@pytest.mark.slow
def test_a_chain_runs_on_luigis_workers():
    write("in", "1\n2\n")
    run("End", "--workers", 2, module="test_chains")
    assert len(result("out/End").splitlines()) == 2
    assert (
        run("End", "--workers", 2, module="test_chains")
        == "End is up to date: out/End/result.tsv\n"
    )


def test_a_job_that_has_run_alone_hands_its_rows_on_without_mapping_again():
    write("in", "amy 90\namy 81\nbob 70\n")
    assert build(AverageScore(input_path="in", decimals=1))
    os.remove(folder_of(Honours().requires()) / "_rows")
    assert build(Honours())
    assert result("out/Honours") == "amy\t85.5\n"
    assert ran(folder_of(Honours().requires()))["map"] == 0


def test_lost_rows_are_made_again():
    write("in", "amy 90\n")
    assert build(Honours())
    os.remove(folder_of(Honours().requires()) / "_rows")
    assert not Honours().complete()
    assert build(Honours())
    assert result("out/Honours") == "amy\t90.0\n"


def test_a_change_passes_through_an_ordinary_task_that_follows_its_input():
    for score in (70, 80):
        write("in", f"amy {score}\n")
        assert build(AfterCopy())
        assert Path("copy.txt").read_text() == f"amy\t{score}\n"
        assert result("out/AfterCopy") == f"amy\\t{score}\n"


NAMED_COLUMNS = """
import os

from luigi_mapreduce import FrameTask, MapReduceTask


class Sales(MapReduceTask):
    columns = tuple(os.environ["NAMES"].split())

    def mapper(self, line):
        yield line.split()


class Sorted(FrameTask):
    key = ("shop",)

    def requires(self):
        return Sales(input_path="in")


class Joined(FrameTask):
    input_format = {"sales": None, "again": None}
    key = ("shop",)

    def requires(self):
        return {"sales": Sales(input_path="in"), "again": Sorted()}

    def reducer(self, sales, again):
        return sales.join(again, on="shop").select("shop", "item", "item_right")
"""


def test_a_frame_job_gets_a_record_jobs_columns_by_their_present_names():
    write("named.py", NAMED_COLUMNS)
    write("in", "north tea\nsouth pen\n")
    run("Joined", module="named", NAMES="shop item")
    assert result("out/Joined") == "north\ttea\ttea\nsouth\tpen\tpen\n"
    # The stored rows stay the same bytes.
    run("Joined", module="named", NAMES="item shop")
    assert result("out/Joined") == "pen\tsouth\tsouth\ntea\tnorth\tnorth\n"
