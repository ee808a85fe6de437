"""Real HDFS and YARN with a production cluster's settings, and a bare Python on the nodes."""

import gzip
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import oracles
import psutil
import pytest
from backends import SAME_COUNTERS, SEARCH, failing_once, hadoop, same_on_both
from harness import PROJECT, command, counters, environment, ran, result, run, write

from cluster import daemons
from cluster.home import Home
from cluster.processes import Record

pytestmark = pytest.mark.yarn
ONE_TRY = ["--hadoop-properties", "mapreduce.map.maxattempts=1"]


def applications(*flags):
    """Each one's queue and final state."""
    listing = hadoop("application", "-list", "-appStates", "ALL", *flags, program="yarn")
    found = re.findall(
        r"^(application_\S+)\s.*\s(\S+)\s+[A-Z]+\s+([A-Z]+)\s+[\d.]+%", listing, re.MULTILINE
    )
    return {name: (queue, state) for name, queue, state in found}


def test_a_job_gives_the_local_bytes_in_little_memory_and_in_the_queue_that_is_named(on_hadoop):
    flags = [
        "--split-size",
        300,
        "--input",
        PROJECT / "examples/data/access.log",
        "--partitions",
        2,
    ]
    said = same_on_both(
        [*on_hadoop, "--queue", "etl"], "Sessions", *flags, "--memory", "512MB", module="sessions"
    )
    (application,) = set(re.findall(r"Hadoop job (application_\w+)", said))
    assert applications()[application] == ("root.etl", "SUCCEEDED")
    assert counters()["Launched map tasks"] > 1 and counters()["Launched reduce tasks"] == 2
    assert "Failed map tasks" not in counters() and counters()["HDFS: Number of bytes written"] > 0

    said = run("WordCount", "--queue", "none", *on_hadoop, fails=True)
    assert "unknown queue: none" in said and "\tat org.apache" not in said


@pytest.mark.thorough
def test_hdfs_to_hdfs_on_two_nights_while_a_file_is_being_written(on_hadoop, monkeypatch):
    # Containers run as the cluster's user, who must not come to own this one's files.
    hadoop("fs", "-mkdir", "/user/amy")
    hadoop(
        "fs",
        "-chmod",
        "777",
        "/",
        "/user/amy",
        "/tmp",
        "/tmp/hadoop-yarn{,/staging,/staging/history}",
    )
    monkeypatch.setenv("HADOOP_USER_NAME", "amy")
    rows = [(f"学生{number % 7}", str(number % 100)) for number in range(1000)]
    text = "期末\n姓名,分数\n" + "".join(f"{name},{score}\n" for name, score in rows) + "坏,6o\n"
    write("in/成绩 [1], a.csv", text.encode("gb18030"))
    write("in/more/b.gz", gzip.compress(b"amy 80\r\n"))
    write("in/today.tmp", "amy 60\n")
    hadoop("fs", "-put", "in", "/scores")
    flags = ["--input", "hdfs:///scores", "--output", "hdfs:///averages", "--split-size", 6000]
    flags += ["--max-bad-records", 1, *ONE_TRY, *on_hadoop]

    def check(*more):
        assert hadoop("fs", "-text", "/averages/part-00000.deflate") == oracles.average_score(
            [*rows, *more]
        )
        assert "'6o' is not a number" in Path("out/hdfs/averages/rejected.tsv").read_text()
        return ran("out/hdfs/averages")["map"]

    appending = [
        "hadoop",
        "fs",
        "-D",
        "dfs.client-write-packet-size=1024",
        "-appendToFile",
        "-",
        "/scores/today.tmp",
    ]
    with subprocess.Popen(appending, stdin=subprocess.PIPE) as writer:
        writer.stdin.write(b"amy 10\n" * 800 + b"amy 1")
        writer.stdin.flush()
        run("AverageScore", *flags)
        assert check(("amy", "80"), ("amy", "60")) == 3
        writer.communicate(b"0\n")

    run("AverageScore", *flags)
    assert check(("amy", "80"), ("amy", "60"), *[("amy", "10")] * 801) == 1
    assert "is up to date: hdfs:///averages" in run("AverageScore", *flags)
    assert "attempt" not in hadoop("fs", "-ls", "/")
    assert set(hadoop("fs", "-stat", "%u", "/averages/*", "luigi-mapreduce/*").split()) == {"amy"}


@pytest.mark.thorough
def test_a_failing_mapper_shows_its_traceback_and_record(on_hadoop):
    flags = ["--input", write("in", "1\n0\n"), *ONE_TRY, *on_hadoop]
    said = run("Fails", *flags, module="node_jobs", fails=True, **SEARCH)
    assert "mapper failed on in:2: '0'" in said and "ZeroDivisionError" in said
    assert "subprocess failed" not in said


@pytest.mark.thorough
def test_a_task_that_hangs_is_timed_out_and_one_that_is_slow_is_not(on_hadoop):
    limits = "mapreduce.task.timeout=12000 mapreduce.task.timeout.check-interval-ms=500"
    limits += " mapreduce.map.speculative=false"
    flags = ["--input", write("in", "a\n" * 18), "--hadoop-properties", limits]
    same_on_both(on_hadoop, "HangsOnce", *flags, module="node_jobs")
    assert counters()["Failed map tasks"] == 1


@contextmanager
def mapping(flags):
    """A client whose job has got as far as its mapper."""
    with subprocess.Popen(
        command("Waits", *flags, module="node_jobs"), env=environment(**SEARCH)
    ) as client:
        try:
            while not Path("go.started").exists():
                assert client.poll() is None
                time.sleep(0.2)
            yield client
        finally:
            client.kill()


def waiting(lines):
    return ["--input", write("in", lines), "--until", Path("go").absolute()]


@pytest.mark.thorough
def test_a_killed_client_picks_up_its_application_among_the_users_tags_and_through_an_error(
    on_hadoop, wrap
):
    flags = [
        *waiting("a\n"),
        "--output",
        "out",
        "--hadoop-properties",
        "mapreduce.job.tags=mine",
        *on_hadoop,
    ]
    with mapping(flags):
        pass
    wrap(f"{failing_once('-list')}; {failing_once('-status')}")
    words = command("Waits", *flags, module="node_jobs")
    with subprocess.Popen(
        words, env=environment(**SEARCH), stderr=subprocess.PIPE, text=True
    ) as rerun:
        assert any(line.startswith("Hadoop job") for line in rerun.stderr)
        write("go", "")
        _, complaint = rerun.communicate()
    assert not rerun.returncode, complaint
    assert (result(), counters()["Map input records"]) == ("a\t1\n", 1)
    assert list(applications("-appTags", "mine").values()) == [("root.default", "SUCCEEDED")]


@pytest.mark.thorough
def test_ctrl_c_kills_the_application(on_hadoop):
    with mapping([*waiting("a\n"), *on_hadoop]) as client:
        client.send_signal(signal.SIGINT)
        assert client.wait(120) == 130
    assert max(applications().items())[1] == ("root.default", "KILLED")


@pytest.mark.thorough
def test_a_node_that_dies_mid_job_changes_neither_bytes_nor_counters(on_hadoop, yarn_home):
    """Last, since the cluster is left with two nodes."""
    flags = [*waiting("a\nb\nc\na\n"), "--split-size", 4, "--partitions", 2]

    def classes(node):
        return " ".join(
            word for child in node.children(recursive=True) for word in command_line(child)
        )

    with mapping([*flags, "--output", "out", *on_hadoop]) as client:
        nodes = list(map(psutil.Process, daemons.node_managers(Record.load(Home(yarn_home)))))
        while not (
            busy := [
                n for n in nodes if "YarnChild" in classes(n) and "MRAppMaster" not in classes(n)
            ]
        ):
            assert client.poll() is None
            time.sleep(0.2)
        for process in (busy[0], *busy[0].children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        write("go", "")
        assert client.wait(400) == 0
    run("Waits", *flags, "--output", "local", module="node_jobs", **SEARCH)
    assert result() == result("local") != ""
    for name in (*SAME_COUNTERS, "Lines"):
        assert counters()[name] == counters("local")[name]
    assert counters().get("Killed map tasks", 0) + counters().get("Failed map tasks", 0) > 0


def command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
