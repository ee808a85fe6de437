"""Jobs on a real Dask scheduler and two workers, which share only a bucket with the client."""

import gzip
import json
import os
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
from harness import command, counters, environment, ran, result, run, write
from s3_server import S3Server

from benchmarks.dask_cluster import DaskCluster, wait_until

pytestmark = pytest.mark.slow

JOBS = """
import os, random, time
from pathlib import Path
import luigi, polars as pl
from luigi_mapreduce import Aggregate, BadRecord, FrameTask, MapReduceTask, Table

random.seed(1)

class Words(MapReduceTask):
    api_key = luigi.Parameter(default="")
    def mapper(self, line):
        self.incr_counter("Mine", "lines", 1)
        if line == "bad":
            raise BadRecord("it says so")
        if line.startswith("/"):
            Path(line).write_text(str(os.getpid()))
            time.sleep(1000)
        for word in line.split():
            yield word, 1 // (word != "zero")
    def reducer(self, word, counts):
        yield word, sum(counts)

class Rated(Words):
    def mapper(self, line):
        yield line, int(open("rates/rate.txt").read()) * int(os.environ["FACTOR"])

class Beside(Words):
    def mapper(self, line):
        for path in sorted(Path(__file__).with_name("rates").iterdir()):
            yield line, int(path.read_text())

class Drawn(MapReduceTask):
    def mapper(self, line):
        yield "".join(set(line.split())), random.random()
    def reducer(self, key, values):
        yield key, sum(values), random.random()

class Upper(MapReduceTask):
    def mapper(self, line):
        yield line.upper(), len(line)

class ByLetter(Words):
    columns = ("letter", "word", "count")
    partition_by = ("letter",)
    def reducer(self, word, counts):
        yield word[0], word, sum(counts)

class Sales(FrameTask):
    input_format = Table()
    key = ("shop",)
    reducer = Aggregate(total=("price", "sum"))
    def mapper(self, rows):
        return rows.with_columns(pl.col("price").cast(pl.Float64))

class SalesTable(Sales):
    partition_by = ("shop",)

class Join(FrameTask):
    input_format = {"sales": Table(), "shops": Table()}
    key = ("shop",)
    def reducer(self, sales, shops):
        return sales.join(shops, on="shop")

class OwnCluster(Rated):
    def dask_cluster(self):
        from distributed import LocalCluster
        return LocalCluster(host="127.0.0.1", n_workers=1, dashboard_address=None)
"""
LETTERS = "abcdefgh"


@pytest.fixture(scope="module")
def shared_cluster(server, tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def own_cluster(server, tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def jobs():
    write("mine.py", JOBS)


@pytest.fixture
def on_dask(shared_cluster, s3):
    def call(job, *flags, **how):
        how.setdefault("module", "mine")
        return run(job, *flags_for(shared_cluster, s3), *flags, **how)

    return call


def flags_for(cluster, s3):
    return ["--backend", "dask", "--dask-scheduler", cluster.address, "--work-dir", f"{s3.url}/w"]


def text(seed, lines=20):
    draw = random.Random(seed)
    words = (" ".join(draw.choices(LETTERS, k=3)) + f" w{draw.randrange(50)}" for _ in range(lines))
    return "\n".join(words) + "\n"


def put_texts(s3, count):
    """Store some files, and return their words as counted by a plain loop."""
    for number in range(count):
        s3.put(f"in/{number}.txt", text(number))
    words = Counter(word for number in range(count) for word in text(number).split())
    return "".join(f"{word}\t{words[word]}\n" for word in sorted(words))


def files_in(folder):
    data = (path for path in Path(folder).glob("result*/**/*") if path.is_file())
    paths = [*data, *Path(folder).glob("re[sj]*.*"), Path(folder, "counters.json")]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def sales(seed):
    draw = random.Random(seed)
    rows = {"shop": draw.choices(LETTERS, k=30), "price": [draw.random() for _ in range(30)]}
    return pl.DataFrame(rows)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "words",
    [
        "Drawn --input texts --split-size 100 --partitions 9",  # These maps are packed.
        "Upper --input texts",
        "Words --input texts --input bad.txt --max-bad-records 1",
        "Join --input sales=sales --input shops=shops.parquet --partitions 2",
        "Sales --input sales --split-size 24",  # These are combined in batches.
        "SalesTable --input sales --partitions 2 --format parquet",
        "StreamingJob --input texts --mapper ./first.sh --reducer uniq --partitions 2",
        "Words --input empty.txt",
    ],
)
def test_the_files_are_those_of_a_local_run(on_dask, words):
    write("texts/0.txt", text(0, 60))
    write("texts/1.txt.gz", gzip.compress(text(1).encode()))
    write("bad.txt", "good\nbad\n")
    write("empty.txt", "")
    for number in range(2):
        write(f"sales/{number}.csv", "")
        sales(number).write_csv(f"sales/{number}.csv")
    pl.DataFrame({"shop": list(LETTERS), "town": range(8)}).write_parquet("shops.parquet")
    os.chmod(write("first.sh", "#!/bin/sh\ncut -d ' ' -f 1\n"), 0o755)

    run(*words.split(), "--output", "local", module="mine")
    said = on_dask(*words.split(), "--output", "out")

    assert files_in("out") == files_in("local")
    assert "on Dask" in said and "on Dask" in Path("out/report.html").read_text()
    assert ran("out") == ran("local")


def test_neither_input_nor_a_partitioned_output_passes_through_the_client(on_dask, s3):
    words = [
        f"{letter}{random.Random(n).randbytes(500).hex()}" for n in range(9000) for letter in "a"
    ]
    s3.put("in/0.txt", "\n".join([*words, "b"]))
    s3.put("in/1.txt.gz", gzip.compress(b"b c"))
    clients = S3Server()  # It serves the same buckets.
    try:
        flags = ["--input", f"{s3.url}/in", "--output", f"{s3.url}/out", "--split-size", "8MB"]
        on_dask("ByLetter", *flags, AWS_ENDPOINT_URL=clients.endpoint)
        assert clients.sent < 2_000_000 < sum(map(len, words)) / 4
        assert not [key for verb, key in clients.requests if verb == "GET" and key[:3] == "in/"]
    finally:
        clients.stop()
    assert s3.get("out/result/letter=b/part-0.tsv") == b"b\t2\n"
    assert s3.get("out/result/letter=a/part-0.tsv").decode().split()[::2] == sorted(words)
    assert not [name for name in s3.names("w/") if re.search("draft|bundle|input", name)]


def test_a_rerun_maps_what_is_new_or_what_read_something_that_changed(on_dask, s3):
    s3.put("in/0.txt", "a\n")
    write("rates/rate.txt", "2")

    def rerun(factor="10"):
        return on_dask("Rated", "--input", f"{s3.url}/in", "--output", "out", FACTOR=factor)

    assert "rates/rate.txt" in rerun()
    s3.put("in/1.txt", "b\n")
    rerun()
    assert (result(), ran()["map"]) == ("a\t20\nb\t20\n", 1)
    write("rates/rate.txt", "3")
    rerun()
    assert result() == "a\t30\nb\t30\n"


@pytest.mark.thorough
def test_files_beside_the_module_are_shipped_and_a_new_one_is_noticed(on_dask):
    write("in.txt", "a\n")
    for name, total in (("2", 2), ("3", 5)):
        write(f"rates/{name}.txt", name)
        on_dask("Beside", "--input", "in.txt", "--output", "out")
        assert result() == f"a\t{total}\n"


@pytest.mark.thorough
def test_a_workers_own_variable_gives_way_or_else_the_job_is_always_redone(own_cluster, s3):
    own_cluster.add_workers(FACTOR="7")
    for worker in own_cluster.workers[:2]:
        worker.kill()
    write("in.txt", "a\n")
    write("rates/rate.txt", "2")
    flags = ["--input", "in.txt", "--output", "out", *flags_for(own_cluster, s3)]
    run("Rated", *flags, module="mine", FACTOR="10")
    assert result() == "a\t20\n"
    assert "up to date" in run("Rated", *flags, module="mine", FACTOR="10")
    run("Rated", *flags, module="mine")
    assert result() == "a\t14\n"
    assert "up to date" not in run("Rated", *flags, module="mine")


def test_a_failure_has_the_file_the_line_and_the_traceback_of_a_local_run(on_dask):
    write("in/a.txt", "one\nzero\n")
    said = [
        call("Words", "--input", "in", module="mine", fails=True).partition("Words failed: ")[2]
        for call in (run, on_dask)
    ]
    local, remote = (each.partition("ZeroDivisionError")[0] for each in said)
    assert remote == local and "in/a.txt:2" in local and "mine.py" in local


class Interruption:
    """Holds back the upload of a third map, while something is killed."""

    def __init__(self, s3):
        self.is_due, self.is_over = threading.Event(), threading.Event()
        self._maps = 0
        s3.server.before = self._before

    def _before(self, verb, key):
        self._maps += verb == "PUT" and "/map-" in key
        if verb == "PUT" and "/map-" in key and self._maps > 2 and not self.is_over.is_set():
            self.is_due.set()
            self.is_over.wait(120)


def start(cluster, s3, *others):
    flags = [*others, "--input", f"{s3.url}/in", "--output", "out", *flags_for(cluster, s3)]
    return subprocess.Popen(
        command("Words", *flags, module="mine"),
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_a_job_outlives_its_workers_its_scheduler_and_its_client(own_cluster, s3, tmp_path):
    expected = put_texts(s3, 10)

    interruption = Interruption(s3)
    client = start(own_cluster, s3)
    assert interruption.is_due.wait(120)
    client.kill()
    client.communicate()
    interruption.is_over.set()

    interruption = Interruption(s3)
    client = start(own_cluster, s3)
    assert interruption.is_due.wait(120)
    own_cluster.scheduler.kill()
    said, _ = client.communicate(timeout=120)
    interruption.is_over.set()
    assert client.returncode and "has gone" in said and "Traceback" not in said, said

    with DaskCluster(tmp_path / "next") as cluster:
        s3.put("in/extra.txt", "")
        interruption = Interruption(s3)
        client = start(cluster, s3)
        assert interruption.is_due.wait(120) or client.communicate()
        for worker in cluster.workers:
            worker.kill()
        interruption.is_over.set()
        cluster.add_workers()
        said, _ = client.communicate(timeout=120)
    assert client.returncode == 0, said
    assert (result(), counters()["lines"]) == (expected, 200)
    assert ran()["map"] <= 6


def test_a_running_job_stores_no_secret_and_ctrl_c_ends_its_tasks(shared_cluster, s3, tmp_path):
    note = tmp_path / "process"
    s3.put("in/0.txt", f"{note}\n")
    client = start(shared_cluster, s3, "--api-key", "plum-and-pear")
    wait_until(lambda: note.exists() and note.read_text())
    stored = [s3.get(name) for name in s3.names("w/")]
    assert len(stored) > 3 and not any(b"plum-and-pear" in each for each in stored)
    os.killpg(client.pid, signal.SIGINT)
    said, _ = client.communicate(timeout=60)
    assert "Stopped" in said and "Traceback" not in said, said
    wait_until(lambda: not psutil.pid_exists(int(note.read_text())), 20)


@pytest.mark.thorough
def test_a_task_that_runs_twice_counts_once(own_cluster, s3):
    """A worker that seems dead wakes up when its task has been done by another."""
    from distributed import Client

    expected = put_texts(s3, 6)
    interruption = Interruption(s3)
    client = start(own_cluster, s3)
    assert interruption.is_due.wait(120)

    async def give_up_on_a_busy_worker(dask_scheduler):
        busy = next(each for each in dask_scheduler.workers.values() if each.processing)
        await dask_scheduler.remove_worker(busy.address, stimulus_id="test", close=False)

    with Client(own_cluster.address) as dask:
        dask.run_on_scheduler(give_up_on_a_busy_worker)
    interruption.is_over.set()
    said, _ = client.communicate(timeout=120)
    assert (result(), counters()["lines"]) == (expected, 120), said


@pytest.mark.thorough
def test_requests_do_not_grow_as_maps_times_partitions(shared_cluster, s3):
    maps, partitions = (int(os.environ.get(name, 70)) for name in ("MAPS", "PARTITIONS"))
    draw = random.Random(0)
    lines = [" ".join(f"{draw.randrange(9000):04}" for _ in range(12)) for _ in range(maps)]
    for first in range(0, maps, 100):
        s3.put(f"in/{first}.txt", "\n".join(lines[first : first + 100]) + "\n")
    s3.server.reset()
    flags = ["--split-size", 32, "--partitions", partitions]
    client = start(shared_cluster, s3, *flags)
    peak, seconds = 0, {}
    while client.poll() is None:
        with suppress(psutil.Error):
            for each in psutil.Process(client.pid).children(recursive=True):
                peak = max(peak, each.memory_info().rss)
                seconds[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(1)
    said, _ = client.communicate()

    words = Counter(" ".join(lines).split())
    assert result() == "".join(f"{word}\t{words[word]}\n" for word in sorted(words)), said
    assert (ran()["map"], ran()["reduce"]) == (maps, partitions)
    kinds = Counter((verb, re.sub(r".*\.run/|[-/].*", "", key)) for verb, key in s3.server.requests)
    print(sorted(kinds.items()), f"{kinds.total()} requests", said[-300:], sep="\n")
    print(f"The client took {sum(seconds.values()):.0f} s of CPU, and {peak >> 20} MB at most.")
    assert kinds.total() < 8 * maps + 30 * partitions + 200


@pytest.mark.thorough
def test_a_damaged_pack_is_made_anew(on_dask, s3):
    expected = put_texts(s3, 9)
    flags = ["--input", f"{s3.url}/in", "--output", "out", "--partitions", "9"]
    on_dask("Words", *flags)
    for name in s3.names("w/"):
        if "/pack-" in name:
            s3.put(name, bytes(100) + s3.get(name)[100:])
    os.remove("out/result.tsv")
    assert "damaged" in on_dask("Words", *flags)
    assert result() == expected


@pytest.mark.sampled(1)
@pytest.mark.parametrize("job", ["Rated", "OwnCluster"])
def test_with_no_scheduler_a_cluster_is_started_and_reads_are_still_seen(job):
    write("in.txt", "a\n")
    for rate in "23":
        write("rates/rate.txt", rate)
        run(
            job,
            "--backend",
            "dask",
            "--input",
            "in.txt",
            "--output",
            "out",
            module="mine",
            FACTOR="1",
        )
        assert result() == f"a\t{rate}\n"
    assert json.loads(Path("out/run.json").read_text())["reasons"] == ["rates/rate.txt changed"]


def test_the_default_cluster_listens_on_loopback_alone(tmp_path):
    note = tmp_path / "process"
    write("in.txt", f"{note}\n")
    words = command("Words", "--backend", "dask", "--input", "in.txt", module="mine")
    with subprocess.Popen(words, env=environment()) as client:
        try:
            wait_until(lambda: note.exists() and note.read_text())
            family = psutil.Process(client.pid).children(recursive=True)
            sockets = [each for child in family for each in child.net_connections("inet")]
        finally:
            client.kill()
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_a_work_directory_that_a_worker_cannot_see_is_named(shared_cluster):
    write("in.txt", "a\n")
    # This is another folder for each process.
    flags = ["--dask-scheduler", shared_cluster.address, "--work-dir", "/proc/self/cwd/work"]
    said = run("Words", "--input", "in.txt", *flags, module="mine", fails=True)
    assert "does not see the files in" in said and "Give --work-dir a URL" in said


@pytest.mark.thorough
def test_a_worker_with_another_version_is_named(own_cluster, s3, tmp_path):
    write("old/polars-1.0.dist-info/METADATA", "Name: polars\nVersion: 1.0\n")
    own_cluster.add_workers(PYTHONPATH=str(tmp_path / "old"))
    write("in.txt", "a\n")
    flags = ["--input", "in.txt", *flags_for(own_cluster, s3)]
    said = run("Words", *flags, module="mine", fails=True)
    assert re.search(r"worker tcp://127.0.0.1:\d+ has polars 1.0, and this machine has", said)
