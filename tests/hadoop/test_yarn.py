"""Real HDFS and YARN, whose nodes have a Python with no packages."""

import gzip
import lzma
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import oracles
import pytest
from backends import SEARCH, hadoop, same_on_both
from harness import PROJECT, command, counters, environment, result, run, write

pytestmark = pytest.mark.yarn
ONE_TRY = ["--hadoop-properties", "mapreduce.map.maxattempts=1"]


def applications():
    listing = hadoop("application", "-list", "-appStates", "ALL", program="yarn")
    return dict(re.findall(r"^(application_\S+)\s.*\s(SUCCEEDED|FAILED|KILLED|UNDEFINED)\s", listing, re.MULTILINE))


@pytest.mark.parametrize(
    ("module", "job", "flags"),
    [
        ("tasks", "AverageScore", ["--decimals", 2]),
        ("tasks", "SameScore", ["--split-size", 400]),
        ("tasks", "MissingCards", ["--split-size", 160, "--show-cards"]),
        ("tasks", "WordCount", ["--split-size", 16]),
        ("sessions", "Sessions", ["--split-size", 300, "--input", PROJECT / "examples/data/access.log"]),
    ],
)
def test_a_job_gives_the_local_bytes(on_hadoop, module, job, flags):
    said = same_on_both(on_hadoop, job, *flags, "--partitions", 2, module=module)
    assert re.search(r"Hadoop job application_\S+: http://", said)
    assert counters()["Launched map tasks"] > 1 and counters()["Launched reduce tasks"] == 2


def test_local_to_hdfs_and_a_folder_that_is_not_ours(on_hadoop):
    flags = ["--input", write("in", "b a b\n"), "--output", "hdfs:///words", "--top", 1, *on_hadoop]
    run("WordCount", *flags)
    assert hadoop("fs", "-cat", "/words/_SUCCESS", "/words/part-*") == "b\t2\n"

    hadoop("fs", "-put", "in", "/words/mine.txt")
    assert "is not just a job's result" in run("WordCount", *flags, fails=True)
    assert hadoop("fs", "-cat", "/words/mine.txt", "/words/part-*") == "b a b\nb\t2\n"


def test_hdfs_to_hdfs_then_a_rerun_a_failure_and_a_changed_input(on_hadoop):
    rows = [(f"学生{number % 7}", str(number)) for number in range(40)]
    write(
        "in/成绩 [1], a.csv",
        ("期末\n姓名,分数\n" + "".join(f"{a},{b}\n" for a, b in rows) + "坏,6o\n").encode("gb18030"),
    )
    write("in/more/b.gz", gzip.compress(b"amy 80\r\n"))
    write("in/_skipped", "junk")
    hadoop("fs", "-put", "in", "/scores")
    flags = ["--input", "hdfs:///scores", "--output", "hdfs:///averages", "--split-size", 250, "--partitions", 2]
    flags += ["--max-bad-records", 1, *ONE_TRY, *on_hadoop]

    def check(expected):
        assert hadoop("fs", "-ls", "-C", "/averages/part-*").split() == ["/averages/part-00000", "/averages/part-00001"]
        parts = [hadoop("fs", "-cat", f"/averages/part-0000{number}").splitlines(True) for number in range(2)]
        assert all(part == sorted(part) for part in parts)
        assert "".join(sorted(parts[0] + parts[1])) == oracles.average_score(expected)

    run("AverageScore", *flags)
    check([*rows, ("amy", "80")])
    assert counters("out/hdfs/averages")["Launched map tasks"] == 3
    assert "'6o' is not a number" in Path("out/hdfs/averages/rejected.tsv").read_text()

    before = applications()
    assert "is up to date: hdfs:///averages" in run("AverageScore", *flags)
    assert applications() == before

    hadoop("fs", "-put", write("z.dat", lzma.compress(b"amy 1\n")), "/scores")
    assert "z.dat is xz" in run("AverageScore", *flags, fails=True)
    check([*rows, ("amy", "80")])

    hadoop("fs", "-put", "-f", write("z.dat", "amy 60\n"), "/scores")
    run("AverageScore", *flags)
    check([*rows, ("amy", "80"), ("amy", "60")])
    assert "attempt" not in hadoop("fs", "-ls", "/")


def test_a_failing_mapper_shows_its_traceback_and_record(on_hadoop):
    flags = ["--input", write("in", "1\n0\n"), *ONE_TRY, *on_hadoop]
    said = run("Fails", *flags, module="node_jobs", fails=True, **SEARCH)
    assert "mapper failed on in:2: '0'" in said and "ZeroDivisionError" in said
    assert "subprocess failed" not in said


def test_a_job_goes_to_the_queue_that_is_named(on_hadoop):
    said = run("WordCount", "--queue", "etl", *on_hadoop, fails=True)
    assert "unknown queue: etl" in said and "\tat org.apache" not in said


def test_an_attempt_that_dies_once_counts_once(on_hadoop):
    same_on_both(on_hadoop, "DiesOnce", "--input", write("in", "a\nb\n"), module="node_jobs")
    assert (counters()["Failed map tasks"], counters()["Lines"]) == (1, 2)


@contextmanager
def mapping(flags):
    """A client whose job has got as far as its mapper."""
    with subprocess.Popen(command("Waits", *flags, module="node_jobs"), env=environment(**SEARCH)) as client:
        try:
            while not Path("go.started").exists():
                assert client.poll() is None
                time.sleep(0.2)
            yield client
        finally:
            client.kill()


def test_a_killed_client_picks_up_its_application(on_hadoop):
    flags = ["--input", write("in", "a\n"), "--output", "out", "--until", Path("go").absolute(), *on_hadoop]
    with mapping(flags):
        submitted = set(applications())
    words = command("Waits", *flags, module="node_jobs")
    with subprocess.Popen(words, env=environment(**SEARCH), stderr=subprocess.PIPE, text=True) as rerun:
        assert any(line.startswith("Hadoop job") for line in rerun.stderr)
        write("go", "")
        rerun.communicate()
    assert (rerun.returncode, result(), counters()["Map input records"]) == (0, "a\t1\n", 1)
    assert set(applications()) == submitted


def test_ctrl_c_kills_the_application(on_hadoop):
    with mapping(["--input", write("in", "a\n"), "--until", Path("go").absolute(), *on_hadoop]) as client:
        client.send_signal(signal.SIGINT)
        assert client.wait(120) == 130
    assert max(applications().items())[1] == "KILLED"
