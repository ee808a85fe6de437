"""Input and results that stay on the cluster's file systems, under the local runner."""

import gzip
import json
import lzma
import os
import shutil
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import oracles
import polars as pl
import pytest
from backends import SEARCH, failing_once, verbs
from harness import counters, ran, result, run, write

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import Sink
from luigi_mapreduce.runners.hadoop.client import listing
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop
from luigi_mapreduce.runners.hadoop.client.result import RemoteResult
from luigi_mapreduce.runners.hadoop.client.staging import Staging
from luigi_mapreduce.storage.listing import find_input
from luigi_mapreduce.storage.output import Output

pytestmark = pytest.mark.usefixtures("mounted")
DAY = 86_400
# The local runner cuts a file no finer than its blocks.
SMALL_BLOCKS = ["--hadoop-properties", "fs.local.block.size=16"]


@pytest.fixture
def client(on_hadoop):
    return Hadoop("", "", {})


def parts(folder):
    return "".join(path.read_text() for path in sorted(Path(folder).glob("part-*")))


def described(name):
    """The local folder with a remote result's counters."""
    (found,) = Path("out").glob(f"**/{name}/run.json")
    return found.parent


@pytest.mark.thorough
def test_any_file_is_read_in_place_as_a_local_run_reads_it(on_hadoop, wrap):
    rows = "".join(f"学生{number % 7},{number}\n" for number in range(40))
    write("one/in/成绩 [1], a.csv", f"期末\n姓名,分数\n{rows}坏,6o\n".encode("gb18030"))
    write("one/in/wide", f"name,score\n{rows[:200].rpartition('学')[0]}".encode("utf-16"))
    write("one/in/quoted.csv", "name,note,score\n" + '"Lee, Amy","late,\nagain",80\n' * 10)
    write("one/in/more/b.gz", gzip.compress(b"amy 80\r\n"))
    write("one/in/more/c.dat", lzma.compress(b"amy 70\n"))
    for name in ("_skipped", ".hidden/file", "half._COPYING_"):
        write(f"one/in/{name}", "junk")
    write("one/in/empty", "")
    flags = ["--split-size", 230, "--max-bad-records", 1]
    log = wrap()
    run(
        "AverageScore",
        "--input",
        "viewfs://one/in",
        "--output",
        "out",
        *flags,
        *SMALL_BLOCKS,
        *on_hadoop,
    )
    assert verbs(log).count("-text") == 1 and "-cat" not in verbs(log)

    Path("one/in/half._COPYING_").unlink()
    run("AverageScore", "--input", "one/in", "--output", "local", *flags)
    assert result() == result("local")
    assert counters()["Map input records"] == counters("local")["Map input records"]
    assert "after byte" in Path("out/rejected.tsv").read_text()


@pytest.mark.thorough
def test_equal_paths_on_two_file_systems_are_two_files(on_hadoop):
    write("one/in/x", "a\n" * 10)
    write("two/in/x", "b\n" * 11)
    write("two/in/y.deflate", zlib.compress(b"c\n"))
    flags = [
        "--input",
        "viewfs://one/in",
        "--input",
        "viewfs://two/in",
        "--input",
        write("here", "d\n"),
    ]
    run(
        "WordCount",
        *flags,
        "--split-size",
        16,
        "--output",
        "viewfs://two/counts",
        *SMALL_BLOCKS,
        *on_hadoop,
    )
    assert parts("two/counts") == "a\t10\nb\t11\nc\t1\nd\t1\n"


@pytest.mark.thorough
def test_many_small_files_share_a_mapper_and_cost_the_client_no_more_calls(on_hadoop, wrap):
    for number in range(listing.MOST_GLOBS + 100):
        write(f"one/in/{number % 3}/{number}", f"word{number % 5}\n")
    flags = ["--input", "hdfs:///in", "--output", "hdfs:///counts", *on_hadoop]
    # A path with no host is on the default file system, whatever that is.
    write("luigi.cfg", f"[hadoop]\nstaging=file://{os.environ['XDG_CACHE_HOME']}/luigi-mapreduce\n")
    flags += ["--hadoop-properties", "fs.defaultFS=viewfs://one/"]
    log = wrap()
    run("WordCount", *flags)
    assert parts("one/counts") == "".join(f"word{number}\t120\n" for number in range(5))
    assert counters(described("counts"))["Launched map tasks"] == 1
    assert len([verb for verb in verbs(log) if verb not in ("-mkdir", "-put")]) <= 11

    log = wrap()
    assert "is up to date" in run("WordCount", *flags)
    assert sorted(verbs(log)) == ["-ls", "-ls", "-stat"]

    shutil.rmtree("out")
    assert "is up to date" in run("WordCount", *flags)


@pytest.mark.thorough
def test_a_nightly_job_maps_only_the_new_day(on_hadoop):
    def night(*more):
        flags = ["--partitions", 2, "--max-bad-records", 1, *more]
        run(
            "Visits",
            "--input",
            "viewfs://one/in",
            "--output",
            "out",
            *flags,
            *on_hadoop,
            module="node_jobs",
            **SEARCH,
        )
        run(
            "Visits", "--input", "one/in", "--output", "local", *flags, module="node_jobs", **SEARCH
        )
        assert result() == result("local")
        assert (
            counters()["Lines"] == counters("local")["Lines"]
            and counters()["Rejected records"] == 1
        )
        assert Path("out/rejected.tsv").read_text().startswith("viewfs://one/in/4/log\t3\t")
        return json.loads(Path("out/run.json").read_bytes())["stages"]["map"]

    write("one/in/4/log", "amy 4\nbob 4\nbad\n")
    assert night() == {"ran": 1, "reused": 0}
    write("one/in/3/log", "amy 3\nbob 3\n")
    write("one/in/5/log", "amy 5\nbob 5\n")
    assert night() == {"ran": 2, "reused": 1}
    Path("one/in/3/log").unlink()
    assert night() == {"ran": 0, "reused": 2}
    assert (
        len(list(Path(os.environ["XDG_CACHE_HOME"]).glob(f"*/{Path(kept_prefix()).name}-*"))) == 2
    )


def kept_prefix():
    return json.loads(Path("out/_work/kept.json").read_bytes())["prefix"]


@pytest.mark.thorough
def test_a_chain_of_typed_jobs_never_passes_through_the_client(on_hadoop):
    for day, amounts in {"2026-01-01": [1.5, 2.0, 4.0], "2026-01-02": [3.0, 1.0, 1.0]}.items():
        path = Path(write(f"one/sales/day={day}/000000_0", ""))
        pl.DataFrame({"shop": ["007", "b", "b"], "amount": amounts}).write_parquet(path)
    flags = [
        "--sales",
        "viewfs://one/sales",
        "--output",
        "viewfs://two/best",
        "--format",
        "parquet",
        *on_hadoop,
    ]
    run("BestDay", *flags, "--split-size", 1000, module="node_jobs", **SEARCH)
    best = pl.read_parquet("two/best/part-*.parquet")
    assert best.rows() == [("007", 3.0, date(2026, 1, 2)), ("b", 6.0, date(2026, 1, 1))]
    assert not list(Path("out").rglob("result.*"))


@pytest.mark.thorough
def test_rows_that_reducers_would_write_unlike_each_other_go_through_one(on_hadoop):
    flags = ["--input", write("in", "none\na\n"), "--partitions", 3]
    run(
        "NoneForOne",
        *flags,
        "--output",
        "viewfs://one/rows",
        *on_hadoop,
        module="node_jobs",
        **SEARCH,
    )
    run("NoneForOne", *flags, "--output", "local", module="node_jobs", **SEARCH)
    assert sorted(parts("one/rows").splitlines()) == sorted(result("local").splitlines())


@pytest.mark.thorough
def test_a_failure_to_fetch_or_publish_keeps_the_old_result_and_the_finished_job(on_hadoop, wrap):
    # As release 0.2.0 left it on a cluster that compresses.
    old = {
        "part-00000.deflate": zlib.compress(b"old\t1\n"),
        "_SUCCESS": b"",
        "_luigi-mapreduce": b"",
    }
    for name, content in old.items():
        write(f"one/words/{name}", content)
    flags = ["--input", write("in", "b a b\n"), "--output", "viewfs://one/words", *on_hadoop]
    flags += ["--hadoop-properties", "mapreduce.output.fileoutputformat.compress=true"]

    jobs = 0
    for failing in ("-text", "-mv*_new-result"):
        log = wrap(failing_once(failing))
        assert "Connection reset" in run("WordCount", *flags, fails=True)
        assert {path.name: path.read_bytes() for path in Path("one/words").iterdir()} == old
        jobs += verbs(log).count("jar")
    log = wrap(failing_once("-put*.json"))
    assert "Connection reset" in run("WordCount", *flags, fails=True)
    run("WordCount", *flags)
    assert Path("one/words/_luigi-mapreduce.json").exists()
    assert jobs + verbs(log).count("jar") == 1
    assert zlib.decompress(Path("one/words/part-00000.deflate").read_bytes()) == b"a\t1\nb\t2\n"
    assert os.listdir("one") == ["words"] and ran(described("words"))["map"] == 1

    write("one/words/mine.txt", "mine")
    assert "is not just a job's result" in run("WordCount", *flags, fails=True)
    assert Path("one/words/mine.txt").exists() and Path("one/words/_SUCCESS").exists()


def test_a_part_file_that_is_newer_than_the_record_is_not_replaced(client):
    for name in ("_luigi-mapreduce-1", "_luigi-mapreduce.json", "part-00000"):
        edited = write(f"one/words/{name}", "text")
    os.utime(edited, (time.time(), time.time() + 120))
    with pytest.raises(RunError, match="part-00000 was changed after"):
        RemoteResult(client, "viewfs://one/words").check(client.ls("viewfs://one/words")[0])


@pytest.mark.thorough
def test_a_result_that_was_moved_aside_comes_back_and_an_empty_folder_gives_way(client):
    place = RemoteResult(client, "viewfs://one/day=1")
    folder = Path("one", place.job_folder("attempt-1").rpartition("/")[2])
    write(folder / "day=1/part-00000", "old")
    place.restore("attempt-1")
    assert parts("one/day=1") == "old"

    Path("one/day=1/part-00000").unlink()
    write(folder / "_new-result/day=1/part-00000", "new")
    assert place.publish("attempt-1", *place.survey("attempt-1")) == place.version()
    assert parts("one/day=1") == "new"


def test_a_file_that_is_replaced_within_its_minute_has_a_new_version(client):
    minute = time.time() // 60 * 60
    for day in (1, 2):
        os.utime(write(f"one/in/{day}/log", "a"), (minute, minute + day))
    before = listing.list_files(client, ["viewfs://one/in/*"], None)
    os.utime(write("one/in/2/log", "b"), (minute, minute + 2.5))
    assert [file.path for file in listing.changed_files(client, before)] == [
        "viewfs://one/in/2/log"
    ]


@pytest.mark.thorough
def test_a_glob_selects_what_it_selects_on_a_disk(client):
    for name in ("d1/a.txt", "d2/a.txt", "d2/deep/b.txt", "d2/deep/c.log", "d3/_x/a.txt", "e/a"):
        write(f"one/in/{name}", "a")
    output = Output.of(Sink(Path("out").absolute(), Path("out/result.tsv").absolute()))
    for patterns in (["d[^1]", "{e,none}/*"], ["**/*.txt"], ["d{1..2}/a.txt"]):
        found = listing.list_files(client, [f"viewfs://one/in/{each}" for each in patterns], None)
        local, _ = find_input([f"one/in/{each}" for each in patterns], output)
        assert [file.path.partition("/in/")[2] for file in found] == [
            file.path.partition("/in/")[2] for file in local
        ]
    write("one/in/_delta_log/00000000000000000000.json", "{}")
    with pytest.raises(RunError, match="is a Delta table"):
        listing.list_files(client, ["viewfs://one/in/d2/deep/*.txt"], None)


def test_the_site_files_are_read_as_hadoop_reads_them(client, monkeypatch):
    write(
        "conf/mapred-site.xml",
        """<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
          <property name="short" value="attribute" final="true"/>
          <property><name>short</name><value>too late</value></property>
          <xi:include href="more.xml"><xi:fallback><property name="a" value="no"/></xi:fallback>
          </xi:include>
          <xi:include href="gone.xml"><xi:fallback><property name="b" value="yes"/></xi:fallback>
          </xi:include>
          <property><name>b</name><value/></property>
          <property name="all" value="${short} ${a} ${b} ${env.COLOUR}"/>
        </configuration>""",
    )
    write("conf/more.xml", '<configuration><property name="a" value="included"/></configuration>')
    monkeypatch.setenv("COLOUR", "red")
    vars(client)["_classpath"] = [Path("conf").absolute()]
    ours = [client.setting(name) for name in ("short", "a", "b")]
    assert (
        [*ours, "red"] == client.setting("all").split() == ["attribute", "included", "yes", "red"]
    )
    assert (client.insisted_on("short"), client.insisted_on("a")) == ("attribute", None)


def test_a_listing_that_fails_in_part_is_an_error(client, wrap):
    wrap("echo 'ls: x: No such file or directory' >&2; echo 'ls: Connection reset' >&2; exit 1")
    with pytest.raises(RunError, match="Connection reset"):
        client.ls("viewfs://one/in")


@pytest.mark.thorough
def test_input_that_changes_under_the_job_is_not_published(on_hadoop, wrap):
    rows = [("amy", "80"), ("bob", "70")]
    path = Path(write("one/in", "amy 10\nbob 10\n")).absolute()
    wrap(
        f'[ "$2" = -text ] && mkdir {path}.done 2>/dev/null '
        f"&& printf 'amy 80\\nbob 70\\n' > {path}"
    )
    run("AverageScore", "--input", "viewfs://one/in", "--output", "out", *on_hadoop)
    assert result() == oracles.average_score(rows)


def staged(client, *names):
    staging = Staging(client, "viewfs://one/staging", client.ls("viewfs://one/staging")[0])
    paths = staging.provide(
        {name: lambda path: path.write_bytes(b"x" * 20_000_000) for name in names}
    )
    staging.sweep()
    return [Path(paths[name].removeprefix("viewfs://")) for name in names]


def age(days):
    for path in Path("one/staging").rglob("*"):
        os.utime(path, (time.time(), path.stat().st_mtime - days * DAY))


@pytest.mark.thorough
def test_jobs_that_start_together_each_get_a_whole_archive(client):
    with ThreadPoolExecutor() as pool:
        copies = list(pool.map(lambda _: staged(client, f"code-{1:032}")[0], range(3)))
    assert [copy.stat().st_size for copy in copies] == [20_000_000] * 3
    assert staged(client, f"code-{1:032}")[0] in copies
    assert Path("one/staging").stat().st_mode & 0o077 == 0


def test_the_sweep_goes_by_files_since_an_object_stores_folders_have_no_time(client):
    (old,) = staged(client, f"code-{1:032}")
    age(31)
    os.utime(old.parent)
    live = Path("one/staging", f"attempt-{2:032}")
    live.mkdir()
    os.utime(live, (0, 0))
    staged(client)
    assert not old.parent.exists() and live.exists()


@pytest.mark.thorough
def test_the_sweep_spares_what_a_job_is_using(client):
    used, unused = staged(client, f"code-{1:032}", f"code-{2:032}")
    write("one/staging/mine", "")
    age(19)
    uploaded = used.stat().st_mtime
    assert staged(client, used.name) == [used] and used.stat().st_mtime == uploaded
    age(12)
    (fresh,) = staged(client, unused.name)
    assert (
        used.exists()
        and fresh.exists()
        and Path("one/staging/mine").exists()
        and not unused.exists()
    )
