"""The output folder: other people's files, failed writes, and a user's mistakes."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from harness import build, command, result, write
from rerun_kit import call_counts, clean_run, finished, published, summing, work_files, write_input

from luigi_mapreduce import MapReduceTask
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.errors import explain
from luigi_mapreduce.storage.commit import TemporaryFile


def test_foreign_files_stay():
    write_input()
    foreign = [
        "out/notes.txt",
        "out/result.xlsx",
        "out/old/result.tsv",
        "out/_work/map-of-the-world",
    ]
    for path in foreign:
        write(path, "mine")
    assert build(summing(format="jsonl")) and build(summing(force=True))
    assert [Path(path).read_text() for path in foreign] == ["mine"] * 4


@pytest.mark.parametrize(
    "name", ["result.tsv", "result.jsonl", "run.json", "report.html", "_SUCCESS"]
)
def test_a_foreign_file_in_the_way_stops_the_run_before_any_work(name, capsys):
    write_input()
    write(f"out/{name}", "mine")
    for dry_run in (True, False):
        assert not build(summing(format="jsonl", force=True, dry_run=dry_run))
        assert f"out/{name} is in the way" in capsys.readouterr().err
    assert Path("out", name).read_text() == "mine"
    assert call_counts() == (0, 0)


def test_an_output_that_is_a_file(capsys):
    write_input()
    write("out", "mine")
    assert not build(summing())
    assert "Cannot write to" in capsys.readouterr().err
    assert Path("out").read_text() == "mine"


def test_an_output_without_permission(capsys, monkeypatch):
    write_input()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root may write anywhere.
    assert not build(summing())
    assert "Permission denied. Choose another --output." in capsys.readouterr().err


@pytest.mark.parametrize("step", [(TemporaryFile, "write"), (os, "replace")])
def test_a_full_disk_leaves_no_part_of_a_work_file(step, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.mkdir("work")
    monkeypatch.setattr(*step, fail)
    store = Store(Path("work"), "run")
    with pytest.raises(OSError) as failure, store.writing(f"map-{'0' * 32}") as writer:
        writer.add(b"pairs")
    assert "The disk is full" in explain(failure.value) and not os.listdir("work")


def test_a_result_that_was_edited_in_place_is_kept_as_a_copy(capsys):
    write_input()
    assert build(summing())
    earlier = published()
    with open("out/result.tsv", "a") as file:
        file.write("a note\n")
    assert build(summing())
    (copy,) = Path("out/_edited").rglob("result.tsv")
    assert str(copy) in capsys.readouterr().out
    assert copy.read_text().endswith("a note\n") and published() == earlier


def test_a_copy_of_the_project_is_up_to_date_without_its_work_files(capsys, monkeypatch):
    write_input()
    assert build(summing())
    for folder in ("in", "out"):
        shutil.copytree(folder, f"copy/{folder}", ignore=lambda *_: ["_work"])
    monkeypatch.chdir("copy")
    assert build(summing())
    assert capsys.readouterr().out.endswith("is up to date: out/result.tsv\n")


def test_a_copy_of_the_project_is_redone_if_its_rows_hold_full_paths(monkeypatch):
    class Paths(MapReduceTask):
        def mapper(self, line):
            yield self.current_file

    write("first/in/a", "a\n")
    for folder in ("first", "../second"):
        monkeypatch.chdir(folder)
        assert build(Paths(input_path="in", output_path="out"))
        assert result() == f"{os.path.abspath('in/a')}\n"
        shutil.copytree(".", "../second" if folder == "first" else "../third")


def test_a_work_dir_takes_the_work_files():
    write_input()
    assert build(summing(work_dir="elsewhere"))
    shutil.rmtree("out")
    call_counts()
    assert build(summing(work_dir="elsewhere"))
    assert call_counts() == (0, 0)
    assert published() == clean_run()


def test_failed_runs_keep_only_their_own_work_and_that_of_the_last_result():
    write("in/a", "a 1\n")
    assert build(summing())
    for number in range(3):
        write("in/b", f"b {number}\n")
        write("in/c", "bad\n")
        assert not build(summing())
    assert (work_files()["split"], work_files()["map"]) in [(2, 2), (2, 3)]
    os.remove("in/b")
    os.remove("in/c")
    write("in/d", "d 1\n")
    call_counts()
    assert build(summing())
    assert call_counts()[0] == 1


@pytest.mark.sampled(3)
@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "nowhere"], "No input: nowhere does not exist"),
        (["--input", "nowhere", "--workers", 2], "No input: nowhere does not exist"),
        (["--input", ""], "--input is empty"),
        (["--input", "in", "--output", "in/a/out"], "Cannot write to"),
        (["--split-size", "big"], "--split-size 'big': give a size"),
        (["--workers", "many"], "--workers has a bad value"),
    ],
)
def test_a_mistake_gets_one_line(flags, message):
    write_input()
    (line,) = finished(command("AverageScore", *flags), fails=True).splitlines()
    assert message in line
    assert not Path("out").exists()
