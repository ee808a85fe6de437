"""A pipeline at the console: `luigi-mapreduce plan` and `clean`, and what a backfill prints."""

import fcntl
import os
import shutil
from datetime import date
from pathlib import Path

import luigi
import pytest
from harness import build, result, run, write

from luigi_mapreduce.jobs.cleaning import CleanOptions, clean
from luigi_mapreduce.jobs.forecast import show_plan
from tasks import BadRecord, DailyBatch, MapReduceTask


class First(MapReduceTask):
    def mapper(self, line):
        yield line, 1


class Second(First):
    def requires(self):
        return First(input_path="in", output_path="first")


class Absent(luigi.ExternalTask):
    def output(self):
        return luigi.LocalTarget("absent.txt")


class Everything(luigi.WrapperTask):
    def requires(self):
        return [Second(), Absent()]


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


def test_a_plan_names_the_first_cause_and_writes_nothing(capsys):
    write("in/a.txt", "a\n")
    assert build(Second())
    write("in/late.txt", "z\n")
    before = files()
    capsys.readouterr()
    assert not show_plan(Everything())
    assert capsys.readouterr().out.splitlines() == [
        "Everything would run after Second, Absent",
        "|- Second would run after First",
        "|  `- First(input_path=in, output_path=first) would write first/result.tsv, because:",
        "|        in/late.txt is new",
        "|        Maps: would run 1 of 2, and reuse 1",
        "`- Absent is missing, and no task makes it",
        "      absent.txt",
    ]
    assert build(Second(dry_run=True))
    assert "in/late.txt is new" in capsys.readouterr().out
    assert files() == before


def test_clean_deletes_only_the_work_files_of_idle_jobs():
    job = First(input_path=write("in", "a\n"), output_path="out", work_dir="scratch")
    assert build(job)
    stored = [path for path in Path("scratch").rglob("*-*") if path.is_file()]
    kept = ["out/_work/mine.txt", "out/_work/memo-1.sqlite", f"other/_work/{stored[0].name}"]
    for path in kept:
        write(path, "data")
    shutil.copytree("out", "copy")

    assert clean(Path("copy"), CleanOptions())
    assert clean(Path(), CleanOptions(dry_run=True))
    assert clean(Path(), CleanOptions(older_than=3600))
    with open("out/_work/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert clean(Path(), CleanOptions())
    assert all(map(os.path.exists, stored))

    assert clean(Path(), CleanOptions())
    assert not any(map(os.path.exists, stored))
    assert all(map(os.path.exists, kept))
    assert job.complete() and result() == "a\t1\n"
    assert clean(Path(), CleanOptions(memoized=True))
    assert list(map(os.path.exists, kept)) == [True, False, True]


class OneDay(MapReduceTask):
    date = luigi.DateParameter()

    def mapper(self, line):
        if line == "bad":
            raise BadRecord("it is no '--force'")
        yield line, 1


class Backfill(luigi.WrapperTask):
    def requires(self):
        return [OneDay(date=date(2026, 1, day), input_path=f"in/{day}") for day in (1, 2)]


@pytest.mark.slow
def test_a_backfill_prints_a_line_for_each_job_and_advice_that_works():
    write("in/1", "amy\n")
    write("in/2", "amy\nbad\n")
    said = run("Backfill", "--log-level", "ERROR", module="test_console", fails=True)
    assert "no '--force'" in said and "--OneDay-max-bad-records N" in said
    flags = ["--log-level", "ERROR", "--OneDay-max-bad-records", 1]
    said = run("Backfill", *flags, module="test_console")
    first, second = sorted(said.splitlines())
    assert first.startswith("OneDay 2026-01-01 wrote 1 row to ") and "1 bad record in" in second
    assert "amy" not in said


class DatedFirst(First):
    date = luigi.DateParameter()

    def output(self):
        return luigi.LocalTarget(f"{self.date}.tsv")


def test_each_line_on_a_day_names_that_day(capsys):
    write("in/2026-05-01", "a\n")
    write("in/2026-05-02", "b\n")
    days = {"job": "DatedFirst", "input_path": "in/{date}", "date": date(2026, 5, 2), "days": 2}
    assert build(DailyBatch(**days))
    write("in/2026-05-02", "c\n")
    capsys.readouterr()
    assert build(DailyBatch(**days, options={"dry_run": True}))
    said = capsys.readouterr().out
    assert (
        "DatedFirst 2026-05-01 is up to date" in said
        and "DatedFirst 2026-05-02 would write" in said
    )
    assert show_plan(DailyBatch(**days))
    assert "DatedFirst(date=2026-05-02, input_path=in/2026-05-02) would" in capsys.readouterr().out


def test_a_parameter_that_is_left_out_is_named_as_a_flag():
    assert (
        run("DatedFirst", "--input", "in", module="test_console", fails=True)
        == "DatedFirst needs --date.\n"
    )
