"""What a rerun does after a change to the input, the options or the stored files."""

import json
import os
import shutil
from pathlib import Path

import luigi
import pytest
from harness import build, ran, result, write
from logged_job import LoggedSum
from rerun_kit import (
    call_counts,
    calls,
    clean_run,
    lines,
    published,
    summing,
    tree,
    work_files,
    write_input,
    write_lines,
)

from luigi_mapreduce.dag.stages import Shuffle
from tasks import AverageScore, MapReduceTask


@pytest.fixture
def done(capsys):
    write_input()
    assert build(summing())
    assert call_counts() == (12, 12)
    capsys.readouterr()


def rerun(**options):
    """Return the calls of a rerun, which must publish what a clean run does."""
    assert build(summing(**options))
    made = calls()
    assert summing(**options).complete()
    assert published() == clean_run(**options)
    assert work_files() == work_files("clean")
    return made


def test_nothing_changed(done, capsys):
    before = tree()
    assert build(summing())
    assert tree() == before
    assert capsys.readouterr().out == "LoggedSum is up to date: out/result.tsv\n"


def test_nothing_changed_seen_from_another_folder(done, tmp_path, monkeypatch):
    monkeypatch.chdir("in")
    assert summing(input_path=tmp_path / "in", output_path=tmp_path / "out").complete()


@pytest.mark.parametrize(("where", "left"), [("b2 2", 4), ("b2", 0)])
def test_a_failed_run_keeps_its_finished_tasks(where, left):
    write_input()
    write(f"fail-{where}", "")
    assert not build(summing())
    assert not Path("out/result.tsv").exists()
    kept, _ = work_files(), calls()
    os.remove(f"fail-{where}")
    mapped, _ = rerun()
    assert len(mapped) == 4 * (3 - kept["map"]) >= left
    assert ran() == {"split": 0, "map": 3 - kept["map"], "merge": 1} | {
        stage: 4 - kept[stage] for stage in ("shuffle", "reduce")
    }


def test_a_file_touched_or_copied_back(done):
    os.utime("in/a")
    os.replace(shutil.copy("in/b", "copy"), "in/b")
    before = os.stat("out/result.tsv")
    assert rerun() == ([], [])
    assert os.stat("out/result.tsv").st_ctime_ns == before.st_ctime_ns


def test_a_file_added(done, capsys):
    write("in/aa", "b1 10\n")
    mapped, reduced = rerun()
    assert mapped == ["b1 10"]
    assert "b1" in reduced and len(reduced) < 12
    assert json.loads(Path("out/run.json").read_text())["stages"]["reduce"] == {
        "ran": 1,
        "reused": 3,
    }
    assert "; reused 3 map, 3 shuffle, 3 reduce." in capsys.readouterr().out


def test_a_file_removed(done):
    os.remove("in/a")
    assert rerun()[0] == []
    assert "a1" not in result()


def test_an_edit_that_keeps_size_and_mtime(done):
    before = os.stat("in/b")
    with open("in/b", "r+") as file:
        file.write("b0 7")
    os.utime("in/b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rerun()[0] == ["b0 7", *lines("b")[1:]]
    assert ran()["reduce"] == 1


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "edit",
    [
        lambda some: [*some, "k0 5"],
        lambda some: [*some[:30], "k30 3000000000", *some[31:]],
        lambda some: some[1:],
    ],
    ids=["appended", "longer line", "line removed"],
)
def test_an_edit_maps_only_the_splits_around_it(edit):
    write_lines("in/big", lines("k", 1500))
    assert build(summing(split_size=1000))
    assert ran()["map"] > 12
    calls()
    write_lines("in/big", edit(lines("k", 1500)))
    assert 0 < len(rerun(split_size=1000)[0]) < 400


def test_partitions_maps_nothing(done):
    assert tuple(map(len, rerun(partitions=3))) == (0, 12)


def test_an_export_maps_and_reduces_nothing_and_goes_with_its_option(done):
    assert rerun(format="jsonl") == ([], [])
    assert Path("out/result.jsonl").exists()
    assert rerun() == ([], [])
    assert not Path("out/result.jsonl").exists()


def test_decimals_maps_nothing():
    write("in", "a 1\na 2\n")
    for decimals, expected in [(None, "a\t1\n"), (1, "a\t1.5\n")]:
        assert build(AverageScore(input_path="in", output_path="out", decimals=decimals))
        assert result() == expected
    assert ran() == {"split": 0, "map": 0, "shuffle": 0, "reduce": 1, "merge": 1}


def test_an_option_that_changes_the_reading_maps_again(done):
    assert len(rerun(skip_rows=1)[0]) == 9


def test_a_lower_allowance_holds_for_reused_maps():
    write("in", "a 1\nbad\n")
    assert build(summing(max_bad_records=1))
    assert not build(summing())


def test_a_rejected_record_moves_with_its_reused_split():
    write_lines("in", [*lines("k", 300), "bad"])
    assert build(summing(max_bad_records=1, split_size=500))
    write_lines("in", ["k 1", *lines("k", 300), "bad"])
    rerun(max_bad_records=1, split_size=500)
    assert published()["rejected.tsv"].startswith(b"in\t302\t")


def flip(path):
    data = bytearray(path.read_bytes())
    data[min(len(data) // 3, 40)] ^= 1  # In the content, not in the record of what its task read.
    path.write_bytes(data)


DAMAGE = pytest.mark.parametrize(
    "damage",
    [os.remove, lambda path: os.truncate(path, path.stat().st_size // 2), flip],
    ids=["gone", "cut", "flipped"],
)


@pytest.mark.sampled(3)
@DAMAGE
@pytest.mark.parametrize(
    ("stage", "mapped"), [("split", 0), ("map", 4), ("shuffle", 0), ("reduce", 0)]
)
def test_a_damaged_work_file(done, damage, stage, mapped):
    damage(max(Path("out/_work").glob(f"{stage}-*"), key=os.path.getsize))
    os.remove("out/result.tsv")
    maps, reduces = rerun()
    assert (len(maps), bool(reduces)) == (mapped, stage == "reduce")
    assert ran() == dict.fromkeys(ran(), 0) | {stage: 1, "merge": 1}


@pytest.mark.sampled(4)
@DAMAGE
@pytest.mark.parametrize(
    "name", ["result.tsv", "counters.json", "run.json", "_luigi-mapreduce.json"]
)
def test_a_damaged_result(done, damage, name):
    damage(Path("out", name))
    assert rerun() == ([], [])


def test_a_work_file_damaged_during_the_run():
    @Shuffle.event_handler(luigi.Event.SUCCESS)
    def damage_once(shuffle):
        if not Path("damaged").exists():
            Path("damaged").touch()
            flip(max(Path("out/_work").glob("map-*"), key=os.path.getsize))

    write_input()
    try:
        assert len(rerun(partitions=1)[0]) > 12  # One split is mapped again.
    finally:
        Shuffle.remove_event_handler(luigi.Event.SUCCESS, damage_once)


def test_work_deleted(done):
    shutil.rmtree("out/_work")
    assert summing().complete()
    os.remove("out/result.tsv")
    assert tuple(map(len, rerun())) == (12, 12)


def test_force_redoes_everything_once_in_each_build(done):
    class After(luigi.WrapperTask):
        def requires(self):
            return summing(force=True)

    for _ in range(2):
        assert build(After())
        assert call_counts() == (12, 12)
    assert rerun() == ([], [])


def test_a_dry_run_before_the_first_run(capsys):
    write("in", "é 1\n".encode("utf-16"))
    before = tree()
    assert build(summing(dry_run=True))
    assert tree() == before
    assert (
        "would write out/result.tsv, because:\n  there is no earlier result"
        in capsys.readouterr().out
    )


def test_a_dry_run_says_what_and_why(done, capsys):
    assert build(summing(dry_run=True))
    assert "Nothing would run" in capsys.readouterr().out
    write("in/b", "b 1\n")
    before = tree()
    assert build(summing(dry_run=True))
    said = capsys.readouterr().out
    assert "  in/b changed\n" in said and "would run 1 of 3, and reuse 2" in said
    assert build(summing(dry_run=True, force=True))
    assert "would run 3 of 3" in capsys.readouterr().out
    assert tree() == before


def test_an_input_that_changes_between_splits_is_not_mixed(capsys):
    write("in", "".join(f"k{' ' * (1 + number % 7)}1\n" for number in range(100)))
    write("do-k 1", "Path('in').write_text('k 2\\n' * 100); os.remove('do-k 1')")
    assert build(summing(split_size=200))
    assert result() == "k\t200\n"
    assert "in changed while it was being read. Starting over." in capsys.readouterr().err


def test_an_input_that_never_rests_fails(done, capsys):
    earlier = published()
    for name in "ab":
        write(f"in/{name}", f"k 0\n{name} 0\n")
    rewrite = "Path(f'in/{name}').write_text(f'k 0\\n{name} {time.time_ns()}\\n')"
    write("do-k 0", f"for name in 'ab': {rewrite}")
    assert not build(summing())
    assert "That happened 3 times" in capsys.readouterr().err
    assert published() == earlier


def test_a_growing_input_gives_what_was_there_at_the_start(capsys):
    class Copy(luigi.Task):
        def requires(self):
            return summing()

        def output(self):
            return luigi.LocalTarget("copy")

        def run(self):
            shutil.copy(self.input().path, "copy")

    write("in", "k 1\n")
    write("do-k 1", "with open('in', 'a') as grown: grown.write('k 1\\n')")
    assert build(Copy())
    assert Path("copy").read_text() == "k\t1\n"
    assert "The input has changed since it was read" in capsys.readouterr().err
    assert not summing().complete()


def test_a_side_file_counts_by_name_and_content():
    class Listing(MapReduceTask):
        def extra_files(self):
            return ["side"]

        def mapper(self, line):
            yield from ((path.name, path.read_text()) for path in Path("side").iterdir())

    write("in", "x\n")
    for name, text in [("a", "1"), ("a", "2"), ("b", "2")]:
        shutil.rmtree("side", ignore_errors=True)
        write(f"side/{name}", text)
        assert build(Listing(input_path="in", output_path="out"))
        assert result() == f"{name}\t{text}\n"


def test_another_job_in_the_same_output_is_not_up_to_date(done):
    class Other(LoggedSum):
        reducer = None

    assert not Other(input_path="in", output_path="out", partitions=4).complete()
