"""Reading a job's result, and loops of jobs."""

from datetime import date
from pathlib import Path

import luigi
import polars as pl
import pytest
from harness import build, run, write
from page_rank import PageRank

from tasks import FollowsInput, FrameTask, MapReduceTask, RunError


class DaysOfJanuary(MapReduceTask):
    token = luigi.Parameter(default="")
    columns = ("text", "day", "number")

    def mapper(self, line):
        yield line, date(2026, 1, int(line)), int(line)


class Nothing(FrameTask):
    key = ("size",)

    def mapper(self, lines):
        return lines.select(size=pl.first().str.len_bytes()).filter(pl.col("size") > 9)


class TotalOfDays(FollowsInput, luigi.Task):
    token = luigi.Parameter(default="")

    def output(self):
        return luigi.LocalTarget("total")

    def run(self):
        job = DaysOfJanuary(input_path="in", token=self.token)
        yield [job]
        write("total", str(job.read_result().collect()["number"].sum()))


def test_a_result_is_read_with_its_types_or_refused():
    job = DaysOfJanuary(input_path=write("in", "07\n"), output_path="out")
    with pytest.raises(RunError, match="has no result"):
        job.read_result()
    assert build(job)
    rows = job.read_result()
    write("out/result.tsv", "edited\n")
    assert rows.collect().to_dicts() == [{"text": "07", "day": date(2026, 1, 7), "number": 7}]
    with pytest.raises(RunError, match="is not as DaysOfJanuary left it"):
        job.read_result()


def test_an_empty_result_keeps_its_columns():
    job = Nothing(input_path=write("in", "a\n"))
    assert build(job)
    assert job.read_result().collect_schema() == {"size": pl.UInt32}


def test_a_yielded_job_is_followed_even_if_another_command_has_redone_it():
    write("in", "1\n")
    assert build(TotalOfDays()) and TotalOfDays().complete()
    write("in", "2\n")
    assert not TotalOfDays().complete()
    assert build(DaysOfJanuary(input_path="in"))
    assert build(TotalOfDays())
    assert Path("total").read_text() == "2"


def test_a_yielded_secret_is_not_recorded():
    write("in", "1\n")
    assert build(TotalOfDays(token="hunter2-hunter2"))
    (record,) = Path("out/_follows.run").iterdir()
    assert "hunter2" not in record.read_text()
    assert not TotalOfDays(token="hunter2-hunter2").complete()


def test_page_rank_stops_when_it_has_settled():
    assert build(PageRank(links=write("links", "a b\nb c\n")))
    ranks = dict(line.split() for line in Path("out/page-rank.tsv").read_text().splitlines())
    b = 0.15 + 0.85 * 0.15
    expected = {"c": 3 - b - 0.15, "b": b, "a": 0.15}
    assert {page: float(rank) for page, rank in ranks.items()} == pytest.approx(expected)
    assert len(list(Path("out").glob("Turn-*"))) == 3


@pytest.mark.slow
def test_the_same_command_in_another_folder_is_not_locked_out():
    source = """
import os, subprocess, sys, luigi
from luigi_mapreduce import FollowsInput

class Twice(FollowsInput, luigi.Task):
    def output(self):
        return luigi.LocalTarget("done")

    def run(self):
        if os.path.isdir("other"):
            subprocess.run(sys.orig_argv, cwd="other", check=True)
        open("done", "w").close()
"""
    write("twice.py", source)
    write("other/twice.py", source)
    run("Twice", module="twice")
    assert Path("other/done").exists()
