"""Input, output and side files on a real S3 server."""

import gzip
import io
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import luigi
import polars as pl
import pytest
from harness import build, command, counters, environment, ran, result, run, write
from lake_jobs import Total
from luigi.contrib.s3 import S3Client, S3Target
from s3_server import KEYS

from luigi_mapreduce import FollowsInput, MapReduceTask, UrlTarget
from luigi_mapreduce.storage import remote
from tasks import WordCount

MANIFEST = "out/_luigi-mapreduce.json"


def count(source, output="out", **options):
    return build(WordCount(input_path=source, output_path=output, **options))


def refusal(capsys, source, output="out", **options):
    assert not count(source, output, **options)
    said = "".join(capsys.readouterr())
    assert "Traceback" not in said
    return said


def parquet(frame, **options):
    frame.write_parquet(data := io.BytesIO(), **options)
    return data.getvalue()


class Lake(MapReduceTask):
    url = luigi.Parameter()
    columns = ("word", "count")
    partition_by = ("word",)

    def output(self):
        return UrlTarget(self.url)

    def mapper(self, line):
        yield line, 1


def test_any_key_is_read_and_a_neighbouring_prefix_is_not(s3):
    for key in ("in/a b.txt", "in/x[1]+%20?.txt", "in/deep::er/好.txt"):
        s3.put(key, "a\n")
    s3.put("in/z.gz", gzip.compress("好\n".encode()))
    for key in ("in/", "in/_SUCCESS", "in2/a.txt", "in.txt"):
        s3.put(key, "" if key.startswith("in/") else "other\n")
    for pattern, text in [
        ("in", "a\t3\n好\t1\n"),
        ("in/*.txt", "a\t2\n"),
        ("in/a b.txt", "a\t1\n"),
    ]:
        assert count(f"{s3.url}/{pattern}")
        assert result() == text


@pytest.mark.thorough
@pytest.mark.slow
def test_of_a_thousand_objects_one_that_changed_maps_one_split(s3):
    # A listing has 1,000 names to a page. Hidden objects fill most of the first, and cost no GET.
    for number in range(1010):
        s3.put(f"in/{'.' if number < 850 else ''}{number}.txt", f"word{number}\n")
    assert count(source := f"{s3.url}/in")
    assert result() == "".join(sorted(f"word{number}\t1\n" for number in range(850, 1010)))
    assert ran()["map"] > 1

    s3.server.reset()
    assert count(source)
    assert {verb for verb, _ in s3.server.requests} == {"LIST"}

    s3.put("in/1009.txt", "WORD1009\n")  # The same size, within the same second.
    assert count(source)
    assert ran()["map"] == 1 and "WORD1009\t1\n" in result() and "word1009" not in result()
    assert len({key for verb, key in s3.server.requests if verb == "GET"}) < 160


@pytest.mark.slow
def test_forked_workers_read_parquet_and_a_rerun_does_nothing(s3):
    for day in (1, 2):
        s3.put(f"in/day={day}/a", parquet(pl.select(n=day, pad=pl.int_range(40_000).hash())))
    flags = ("Total", "--input", f"{s3.url}/in", "--output", f"{s3.url}/out", "--workers", 2)
    search = os.pathsep.join([environment()["PYTHONPATH"], os.path.dirname(__file__)])
    run(*flags, module="lake_jobs", PYTHONPATH=search)
    assert s3.get("out/result.tsv") == b"1\t40000\n2\t80000\n"
    assert "up to date" in run(*flags, module="lake_jobs", PYTHONPATH=search)


def test_a_large_object_is_read_by_range(s3):
    text = "".join(f"w{number % 7} {number % 9:01000}\n" for number in range(9000)).encode()
    assert count(write("a.txt", text), "local")
    for url in (s3.put("a.txt", text), s3.put("a.gz", gzip.compress(text, 0))):
        assert count(url, split_size=5_000_000, cores=1)
        assert result() == result("local")
    assert s3.server.requests.count(("GET", "a.gz")) > len(text) / remote.RANGE > 2


def test_only_the_columns_in_use_are_downloaded(s3):
    numbers = pl.int_range(60_000, eager=True)
    data = parquet(
        pl.DataFrame({"n": numbers % 2, "noise": numbers.hash(), "more": numbers.hash(1)}),
        row_group_size=9000,
    )
    s3.put("lake/day=2026-01-05/a.parquet", data)
    assert build(Total(input_path=f"{s3.url}/lake", output_path="out"))
    assert result() == "2026-01-05\t30000\n"
    assert s3.server.sent < len(data) / 5


@pytest.mark.sampled(1)
@pytest.mark.slow
@pytest.mark.parametrize(("form", "turn"), [("parquet", 3), ("csv", 3)])
def test_an_object_replaced_during_the_run_gives_no_mix(s3, form, turn):
    def version(n):  # It is too large to be read in one request.
        pad = pl.int_range(20_000).cast(pl.String).str.pad_end(300, "x")
        frame = pl.select(day=1, n=pl.repeat(n, 20_000), pad=pad)
        return (
            parquet(frame, row_group_size=5000, compression="uncompressed")
            if form == "parquet"
            else frame.write_csv()
        )

    class Numbers(Total):
        def mapper(self, rows):
            return rows.select("day", pl.col("n").cast(pl.Int64))

    url, reads = s3.put("a", version(1)), itertools.count(1)
    s3.server.before = lambda verb, _: (
        verb == "GET" and next(reads) == turn and s3.put("a", version(2)) and None
    )
    assert build(Numbers(input_path=url, output_path="out", split_size=2_000_000, cores=1))
    assert result() == "1\t40000\n"


def test_what_is_missing_or_denied_is_named(s3, capsys):
    assert "bucket does not exist" in refusal(capsys, "s3://no-such-bucket/in")
    assert "The specified bucket does not exist" in refusal(
        capsys, write("a", "a"), "s3://no-such-bucket/out"
    )
    assert "no-such-bucket" not in str(s3.server.client.list_buckets())
    assert f"{s3.url}/in does not exist" in refusal(capsys, f"{s3.url}/in")
    url = s3.put("in/a.txt", "a\n")
    for denied, words in [("LIST", "list"), ("GET", "read"), ("PUT", "write")]:
        s3.server.before = lambda verb, _, denied=denied: verb == denied and (403, "AccessDenied")
        said = refusal(capsys, url, f"{s3.url}/out")
        assert f"Cannot {words} {s3.url}/" in said and "AccessDenied" in said
    assert not os.path.exists("s3:")


def test_a_request_that_fails_once_is_tried_again(s3):
    url, failed = s3.put("in/a.txt", "a\n"), set()
    s3.server.before = lambda verb, _: (
        verb not in failed and not failed.add(verb) and (500, "InternalError")
    )
    assert count(url, f"{s3.url}/out")
    assert s3.get("out/result.tsv") == b"a\t1\n" and failed >= {"LIST", "GET", "PUT"}


def test_a_result_is_published_with_its_marker_last(s3):
    source, output = write("a.txt", "a\n"), f"{s3.url}/out"
    s3.put("out/notes.txt", "mine")
    assert count(source, output, format="csv")
    write(source, "b\n")
    s3.server.reset()
    assert count(source, output)
    writes = [
        each
        for each in s3.server.requests
        if each[0] in ("PUT", "DELETE") and "_luigi" not in each[1]
    ]
    assert writes[0] == ("DELETE", "out/_SUCCESS") and writes[-1] == ("PUT", "out/_SUCCESS")
    assert s3.get("out/result.tsv") == b"b\t1\n" and s3.get("out/notes.txt") == b"mine"
    assert "out/result.csv" not in s3.names() and not s3.names("out/_work")

    s3.server.reset()
    assert count(source, output)
    shutil.rmtree("out")  # As on another machine.
    assert count(source, output)
    assert {key for verb, key in s3.server.requests if verb != "LIST"} == {MANIFEST}

    s3.delete("out/result.tsv")
    assert count(source, output)
    assert s3.get("out/result.tsv") == b"b\t1\n"

    s3.delete("out/notes.txt")
    assert count(output, "again")
    assert result("again") == "1\t1\nb\t1\n"


def test_an_object_that_we_did_not_write_is_kept(s3, capsys):
    source, output = write("a.txt", "a\n"), f"{s3.url}/out"
    assert count(source, output, format="csv")
    s3.put("out/result.csv", "mine")
    assert count(source, output)
    assert "out/result.csv is in the way" in refusal(capsys, source, output, format="csv")
    assert s3.get("out/result.csv") == b"mine"


def test_a_table_with_no_marker_is_not_read(s3, capsys):
    assert build(Lake(input_path=write("a.txt", "a\n"), url=f"{s3.url}/lake", format="csv"))
    s3.delete("lake/_SUCCESS")
    assert "half written" in refusal(capsys, f"{s3.url}/lake")


def test_a_new_machine_reuses_the_maps_in_a_work_dir(s3):
    s3.put("in/a.txt", "a\n")
    options = {"work_dir": f"{s3.url}/work"}
    assert count(f"{s3.url}/in", f"{s3.url}/out", **options)
    shutil.rmtree("out")
    s3.put("in/b.txt", "b\n")
    assert count(f"{s3.url}/in", f"{s3.url}/out", **options)
    assert s3.get("out/result.tsv") == b"a\t1\nb\t1\n"
    assert ran(f"out/s3/{s3.name}/out")["map"] == 1
    assert not any(path.stat().st_size for path in Path("out").rglob("map-*"))


@pytest.mark.slow
def test_a_kill_while_publishing_leaves_no_marker_and_a_rerun_finishes(s3):
    flags = ("--input", write("a.txt", "a\n"), "--output", f"{s3.url}/out", "--format", "csv")
    assert count("a.txt", f"{s3.url}/out", format="csv")
    write("a.txt", "b\n")
    s3.server.before = lambda *request: (
        request == ("PUT", "out/result.csv") and os.killpg(job.pid, signal.SIGKILL)
    )
    job = subprocess.Popen(command("WordCount", *flags), env=environment(), start_new_session=True)
    assert job.wait(120) == -signal.SIGKILL
    assert "out/_SUCCESS" not in s3.names()

    s3.server.reset()
    shutil.rmtree("out")  # As on another machine.
    assert count("a.txt", f"{s3.url}/out", format="csv")
    assert (s3.get("out/result.csv"), s3.get("out/_SUCCESS")) == (b"word,count\nb,1\n", b"")


class Raw(luigi.ExternalTask):
    url = luigi.Parameter()

    def output(self):
        return S3Target(self.url)


class Translated(MapReduceTask):
    bucket = luigi.Parameter()

    def requires(self):
        return Raw(f"{self.bucket}/in.txt")

    def requires_local(self):
        return Raw(f"{self.bucket}/words.txt")

    def output(self):
        return S3Target(f"{self.bucket}/translated.tsv.gz", format=luigi.format.Gzip)

    def init_mapper(self):
        self.words = dict(
            map(str.split, Path(self.side_file(self.input_local().path)).read_text().splitlines())
        )

    def mapper(self, line):
        yield line, self.words[line]


class Copied(FollowsInput, luigi.Task):
    bucket = luigi.Parameter()

    def requires(self):
        return Translated(bucket=self.bucket)

    def output(self):
        return UrlTarget(f"{self.bucket}/copy.txt")

    def run(self):
        with self.input().open() as source, self.output().open("wb") as copy:
            copy.write(source.read())


@pytest.mark.thorough
def test_luigis_targets_carry_a_change_down_a_pipeline(s3):
    s3.put("in.txt", "tea\n")
    for word in ("thé", "Tee"):
        s3.put("words.txt", f"tea {word}\n")
        assert build(Copied(s3.url))
        assert s3.get("copy.txt").decode() == f"tea\t{word}\n"
    s3.server.reset()
    assert build(Copied(s3.url))
    moved = [key for verb, key in s3.server.requests if verb in ("GET", "PUT")]
    assert all(key.endswith("_luigi-mapreduce.json") for key in moved)
    assert len(list(Path("out").rglob("words.txt"))) == 1


def test_a_target_on_another_server_is_refused(s3, capsys):
    class Elsewhere(WordCount):
        def output(self):
            return S3Target(
                f"{s3.url}/x", client=S3Client(endpoint_url=f"{s3.server.endpoint}/other", **KEYS)
            )

    assert not build(Elsewhere(input_path=write("a.txt", "a\n")))
    assert "endpoint of its own" in "".join(capsys.readouterr()) and not s3.names()


def test_a_bad_record_in_an_object_has_its_line(s3):
    url = s3.put("a.txt", "café\n".encode() * 50 + b"x\xff\n")
    assert count(url, max_bad_records=1, split_size=40, cores=1)
    assert (
        Path("out/rejected.tsv").read_text().startswith(f"{url}\t51\t")
        and counters()["Map input records"] == 50
    )
