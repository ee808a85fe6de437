"""DailyBatch, without a scheduler."""

import datetime
import os
from pathlib import Path

import luigi
import pytest
from harness import build, command, result, write
from luigi.parameter import ParameterException
from rerun_kit import calls, finished, tree

from tasks import DailyBatch, MapReduceTask


def batch(**changes):
    usual = {
        "job": "LoggedSum",
        "input_path": "in/{date}",
        "output_path": "out/{date}",
        "date": "2026-01-04",
    }
    return DailyBatch(**usual | {"until": "2026-01-06"} | changes)


def test_a_backfill_does_only_the_days_that_are_missing_or_stale(capsys):
    for day in (4, 6):
        write(f"in/2026-01-0{day}", f"k {day}\n")
    assert not build(batch())
    assert "in/2026-01-05 does not exist" in capsys.readouterr().err
    assert calls()[0] == ["k 4", "k 6"]
    write("in/2026-01-05", "k 5\n")
    write("in/2026-01-06", "k 7\n")
    assert build(batch())
    assert calls()[0] == ["k 5", "k 7"]
    capsys.readouterr()
    assert build(batch())
    assert capsys.readouterr().out == "LoggedSum is up to date for 3 days.\n"


def test_a_dry_run_goes_through_every_day(capsys):
    for day in (5, 6):
        write(f"in/2026-01-0{day}", "k 1\n")
    before = tree()
    assert build(batch(date="2026-01-05", options={"dry-run": True}))
    assert not build(batch(options={"dry-run": True}))
    assert capsys.readouterr().out.count("would write out/2026-01-06/result.tsv") == 2
    assert tree() == before


def test_the_default_is_yesterday_and_a_job_can_take_the_date():
    class Dated(MapReduceTask):
        date = luigi.DateParameter()
        since = luigi.DateParameter()

    before = datetime.date.today()
    first, last = DailyBatch(
        job="Dated", input_path="in/{date:%Y/%m}", days=2, options={"since": "2026-01-03"}
    ).requires()
    assert last.since == datetime.date(2026, 1, 3)
    assert before <= last.date + datetime.timedelta(1) <= datetime.date.today()
    assert last.date - first.date == datetime.timedelta(1)
    assert (last.input_path, last.output_path) == (
        f"in/{last.date:%Y/%m}",
        f"out/Dated/{last.date}",
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"job": "NoSuchJob"}, "give a job such as"),
        ({"date": "5 January"}, "give a date such as"),
        ({"until": "2025-01-01"}, "is before --date"),
        ({"days": 2}, "not both"),
        ({"output_path": "out"}, "would overwrite each other"),
        ({"input_path": "in/{day}"}, "may hold only"),
        ({"options": {"colour": 1}}, "has no option colour"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(ParameterException, match=message):
        batch(**changes)


@pytest.mark.slow
def test_the_jobs_options_follow_on_the_command_line():
    write("in/2026-01-05/scores", "a 1\na 2\n")
    daily = command(
        "DailyBatch", "--job", "AverageScore", "--input", "in/{date}", "--date", "2026-01-05"
    )
    assert "would write" in finished([*daily, "--dry-run"])
    assert not Path("out").exists()
    finished([*daily, "--decimals", "1", "--force"])
    assert result("out/AverageScore/2026-01-05") == "a\t1.5\n"
    assert finished([*daily, "--options", "{"], fails=True).startswith("--options has a bad value")


def test_a_day_that_has_lost_some_files_stands_until_it_is_forced(capsys):
    def one_day(**options):
        capsys.readouterr()
        is_done = build(batch(until="2026-01-04", options=options))
        return is_done, result("out/2026-01-04"), "".join(capsys.readouterr())

    for hour in ("00", "12", "23"):
        write(f"in/2026-01-04/{hour}", "k 1\n")
    assert one_day()[:2] == (True, "k\t3\n")
    os.remove("in/2026-01-04/00")
    os.chmod("in/2026-01-04/12", 0o600)
    for options, is_done, total in [
        ({}, True, 3),
        ({"dry_run": True}, True, 3),
        ({"format": "csv"}, False, 3),
        ({"force": True}, True, 2),
    ]:
        *outcome, said = one_day(**options)
        assert outcome == [is_done, f"k\t{total}\n"] and "in/2026-01-04/00" in said


def test_a_result_that_cannot_be_redone_says_that_the_code_has_changed(capsys):
    class Weighted(MapReduceTask):
        def mapper(self, line):
            yield line, int(Path("weight").read_text())

    write("weight", "2")
    assert build(Weighted(input_path=write("a", "a\n"), output_path="out"))
    os.remove("a")
    write("weight", "3")
    assert build(Weighted(input_path="a", output_path="out"))
    assert "has changed since it was made: weight changed" in capsys.readouterr().out
    assert result() == "a\t2\n"


def test_the_days_of_a_batch_append_and_removed_partitions_are_named(capsys):
    class DailyWords(MapReduceTask):
        columns = ("word", "count")
        partition_by = ("word",)
        write_mode = "append"

        def mapper(self, line):
            yield line, 1

    def run(**options):
        days = batch(job="DailyWords", output_path="out", until="2026-01-05", options=options)
        capsys.readouterr()
        assert build(days)
        return sorted(str(path) for path in Path("out/result").glob("*/*"))

    write("in/2026-01-04", "a\nb\n")
    write("in/2026-01-05", "b\n")
    assert len(run()) == 3
    with pytest.raises(ParameterException, match="would append the same rows"):
        batch(job="DailyWords", input_path="in", until="2026-01-05")
    write("in/2026-01-04", "b\n")
    assert len(run(dry_run=True)) == 3 and "word=a" in capsys.readouterr().out
    assert run(format="csv") == [f"out/result/word=b/part-2026-01-0{day}-0.csv" for day in (4, 5)]
    assert "Removed this date's rows from these partitions: word=a\n" in capsys.readouterr().out


def test_a_day_that_names_its_files_one_by_one_stands_too():
    class Hours(MapReduceTask):
        date = luigi.DateParameter()

    def run(*hours):
        assert build(Hours(date=datetime.date(2026, 1, 4), input_path=hours, output_path="out"))
        return result().split()

    assert run(write("a", "a\n"), write("b", "b\n"), write("c", "c\n")) == ["a", "b", "c"]
    assert run("a", "b") == ["a", "b"]
    os.remove("a")
    assert run("b") == ["a", "b"]
