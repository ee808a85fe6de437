"""The output folder: other people's files, failed writes, and a user's mistakes."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from harness import build, command, ran, write
from rerun_kit import call_counts, clean_run, finished, published, summing, work_files, write_input

from luigi_mapreduce.storage import commit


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


class Disk:
    """Fails its Nth write, sync or rename as a full disk would."""

    def __init__(self, monkeypatch, failing):
        self.left, self.failed = failing, None
        opened = commit.TemporaryFile.__init__

        def open_draft(draft, *arguments):
            opened(draft, *arguments)
            draft.file.write = self._guarded("write", draft.file.write)

        monkeypatch.setattr(commit.TemporaryFile, "__init__", open_draft)
        monkeypatch.setattr(os, "fsync", self._guarded("sync", lambda descriptor: None))
        monkeypatch.setattr(os, "replace", self._guarded("rename", os.replace))

    def _guarded(self, name, call):
        def guarded(*arguments):
            self.left -= 1
            if self.left == 0:
                self.failed = name
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*arguments)

        return guarded


@pytest.mark.slow
@pytest.mark.parametrize("has_earlier", [False, True], ids=["first run", "over a result"])
def test_every_write_sync_and_rename_can_fail(has_earlier, monkeypatch, capsys):
    options = {"partitions": 2, "max_bad_records": 1}
    write("in/a", "a 1\nb 2\n")
    assert build(summing(**options, output_path="earlier", format="jsonl"))
    earlier = published("earlier")
    write("in/b", "a 3\nbad\nc 4\n".encode("utf-16"))
    expected, failed = clean_run(**options), []
    for nth in count(1):
        shutil.rmtree("out", ignore_errors=True)
        if has_earlier:
            shutil.copytree("earlier", "out")
        capsys.readouterr()
        with monkeypatch.context() as patch:
            disk = Disk(patch, nth)
            assert build(summing(**options)) == (disk.failed is None), nth
        if disk.failed is None:
            break
        failed.append(disk.failed)
        said = capsys.readouterr().err
        assert "The disk is full" in said and "Traceback" not in said, nth
        if Path("out/_SUCCESS").exists():
            assert published() in (earlier, expected), nth
        else:
            assert not (has_earlier and disk.failed == "write"), nth
        assert not work_files()["draft"], nth
        kept = work_files()

        assert build(summing(**options)), nth
        assert published() == expected, nth
        assert sorted(os.listdir("out")) == sorted(os.listdir("clean")), nth
        assert work_files() == work_files("clean"), nth
        if not has_earlier:
            assert ran()["map"] == 2 - kept["map"] or kept["map"] == 2, nth
    assert set(failed) == {"write", "sync", "rename"}


def test_a_full_disk_leaves_the_earlier_result_and_the_finished_work(monkeypatch, capsys):
    def seal(draft):
        if draft.path.name == "counters.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(draft)

    write_input()
    assert build(summing())
    earlier, real = published(), commit.TemporaryFile.seal
    write("in/d", "d 1\n")
    with monkeypatch.context() as patch:
        patch.setattr(commit.TemporaryFile, "seal", seal)
        assert not build(summing())
    assert "The disk is full" in capsys.readouterr().err
    assert published() == earlier and Path("out/_SUCCESS").exists()
    call_counts()
    assert build(summing())
    assert call_counts() == (0, 0)
    assert published() == clean_run()


def test_no_draft_is_left_by_the_time_that_the_result_counts_as_up_to_date(monkeypatch):
    write_input()
    assert build(summing())
    drafts = []
    monkeypatch.setattr(
        "luigi_mapreduce.storage.output.settle", lambda _: drafts.append(work_files()["draft"])
    )
    assert build(summing(force=True))
    assert drafts == [0]


def test_a_half_published_result_is_ours_even_without_the_work_folder(monkeypatch):
    def replace(source, target):
        if Path(target).name == "counters.json":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        real(source, target)

    write_input()
    real = os.replace
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        assert not build(summing())
    shutil.rmtree("out/_work")
    assert build(summing())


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
