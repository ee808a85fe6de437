"""Parquet, Arrow and Avro files, `key=value` folders, JSON's bad records, and packed input."""

import gzip
import json
import os
import shutil
import zipfile
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import duckdb
import polars as pl
import pyarrow.parquet
import pytest
from harness import build, counters, ran, result, write
from hypothesis import given
from hypothesis import strategies as st

from luigi_mapreduce import FrameTask, JsonLines, MapReduceTask, Number, Table, Text
from luigi_mapreduce.formats.base import DEEPEST_JSON
from luigi_mapreduce.formats.columnar.parquet_footer import Footer
from luigi_mapreduce.stages import batch
from tasks import AverageScore, WordCount

WRITERS = {
    "Parquet": lambda frame, path: frame.write_parquet(path, row_group_size=2),
    "pyarrow": lambda frame, path: pyarrow.parquet.write_table(
        frame.to_arrow(), path, row_group_size=2
    ),
    "DuckDB": lambda frame, path: duckdb.from_arrow(frame.to_arrow()).write_parquet(path),
    "Arrow": lambda frame, path: frame.write_ipc(path, compression="zstd"),
    "Arrow stream": lambda frame, path: frame.write_ipc_stream(path),
    "Avro": lambda frame, path: frame.write_avro(path, name="sale"),
}
SALES = pl.DataFrame({"shop": ["north", "south", "north"], "cents": [5, 7, 1]})


class Rows(MapReduceTask):
    input_format = Table()

    def mapper(self, row):
        yield (repr(row),)


class Sums(FrameTask):
    input_format = Table()
    key = ("shop",)

    def mapper(self, rows):
        return rows.select("shop", "cents")

    def reducer(self, pairs):
        return pairs.group_by("shop").agg(pl.sum("cents"))

    combiner = reducer


def save(frame, path="in/a", **options):
    frame.write_parquet(path, mkdir=True, **options)
    return path


def succeeds(job, source="in", **options):
    assert build(job(input_path=source, output_path="out", cores=1, **options))
    return result()


def fails(job, capsys, source="in", **options):
    assert not build(job(input_path=source, output_path="out", cores=1, **options))
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_keep_their_types_whatever_the_files_name(writer):
    row = {
        "at": datetime(2026, 1, 5, 9),
        "price": Decimal("1.50"),
        "tags": ["x"],
        "who": {"age": 7},
        "note": None,
    }
    rows = [{"n": n, **row} for n in range(5)]
    WRITERS[writer](pl.DataFrame(rows, schema_overrides={"note": pl.String}), "a.txt")
    assert succeeds(Rows, "a.txt").splitlines() == list(map(repr, rows))


@pytest.mark.parametrize("writer", ["Parquet", "pyarrow", "DuckDB"])
def test_the_footer_is_read_as_arrow_reads_it(writer):
    WRITERS[writer](
        pl.DataFrame({f"c{n}": [[n] * row for row in range(40)] for n in range(17)}), "a"
    )
    with open("a", "rb") as file:
        groups = Footer(file).groups
    facts = pyarrow.parquet.read_metadata("a")
    assert len(groups) == facts.num_row_groups
    for ours, theirs in zip(groups, map(facts.row_group, range(len(groups))), strict=True):
        chunks = [theirs.column(n) for n in range(17)]
        assert ours.rows == theirs.num_rows
        assert [chunk[:3] for chunk in ours.column_chunks] == [
            (
                f"c{n}",
                each.dictionary_page_offset or each.data_page_offset,
                each.total_compressed_size,
            )
            for n, each in enumerate(chunks)
        ]


@pytest.mark.thorough
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("abc"), st.integers(-9, 9)), max_size=40),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 30),
    st.integers(1, 2000),
    st.sampled_from(["16KB", "1GB"]),
)
def test_the_sum_is_the_same_however_the_files_are_cut(files, group, split_size, memory):
    shutil.rmtree("in", ignore_errors=True)
    totals = Counter()
    for number, rows in enumerate(files):
        save(pl.DataFrame(rows, SALES.schema, orient="row"), f"in/{number}", row_group_size=group)
        for shop, cents in rows:
            totals[shop] += cents
    expected = "".join(f"{shop}\t{total}\n" for shop, total in sorted(totals.items()))
    assert succeeds(Sums, split_size=split_size, memory=memory) == expected


class Named(MapReduceTask):
    input_format = Table(shop=Text(), cents=Number())

    def mapper(self, row):
        yield row["shop"], row["cents"]

    def reducer(self, shop, cents):
        yield shop, sum(cents)


class Dropping(Sums):
    def mapper(self, rows):
        return rows.drop("note")


@pytest.mark.parametrize("job", [Sums, Named, Dropping])
def test_a_column_that_the_job_does_not_use_is_not_decoded(job, capsys):
    path = save(SALES.with_columns(note=pl.lit("unused")))
    with open(path, "r+b") as file:
        ((_, _, (*_, note)),) = Footer(file).groups
        os.pwrite(file.fileno(), b"\xff" * note.size, note.start)
    assert succeeds(job) == "north\t6\nsouth\t7\n"
    assert "in/a is a truncated or damaged Parquet file" in fails(Rows, capsys)


def test_a_split_is_a_run_of_row_groups_and_a_new_file_maps_only_itself():
    save(pl.concat([SALES] * 2).with_row_index(), "in/b", row_group_size=2)
    assert succeeds(Sums, split_size=1) == "north\t12\nsouth\t14\n" and ran()["map"] == 3
    save(SALES.head(1), "in/a")
    assert succeeds(Sums, split_size=1) == "north\t17\nsouth\t14\n" and ran()["map"] == 1
    os.utime("in/b")
    assert Sums(input_path="in", output_path="out", split_size=1, cores=1).complete()


class Logged(Sums):
    file_column = "path"

    def mapper(self, rows):
        with open("mapped", "a") as log:
            print(*rows.select("path").unique().collect().to_series(), file=log)
        # Read once a task, so the later splits of a batch depend on a file that they never open.
        self.factor = getattr(self, "factor", 0) or int(Path("factor").read_text())
        return rows.select("shop", pl.col("cents") * self.factor)


def test_of_many_files_mapped_in_batches_a_new_one_maps_only_itself():
    def run(days, factor):
        write("mapped", "")
        write("factor", str(factor))
        assert (
            succeeds(Logged, split_size=1)
            == f"north\t{6 * days * factor}\nsouth\t{7 * days * factor}\n"
        )
        assert counters()["Map input records"] == 3 * days
        return set(Path("mapped").read_text().split())

    days = batch.FEW_SPLITS + 8
    for day in range(days):
        save(SALES.with_columns(day=day), f"in/{day:02}")
    assert len(run(days, 1)) == days and ran()["map"] < days
    save(SALES, "in/new")
    assert run(days + 1, 1) == {os.path.abspath("in/new")}
    assert len(run(days + 1, 2)) == days + 1


def test_folders_give_typed_columns_and_a_renamed_folder_is_a_change():
    save(pl.DataFrame({"n": [1]}), "in/day=2026-01-05/shop=a%2Fb/n=9/x")
    assert succeeds(Rows) == repr({"n": 1, "day": date(2026, 1, 5), "shop": "a/b"}) + "\n"
    os.rename("in/day=2026-01-05", "in/day=7")
    assert succeeds(Rows) == repr({"n": 1, "day": 7, "shop": "a/b"}) + "\n"


def test_folders_give_columns_to_csv_and_json_too():
    class Days(Sums):
        input_format = JsonLines(shop=pl.Date, cents=pl.Int64)

    for day in (4, 5):
        write(f"json/shop=2026-01-0{day}/a", '{"cents": 1}\n')
        write(f"csv/day={day}/a.csv", "n,m\n1,2\n")
    assert succeeds(Days, "json") == "2026-01-04\t1\n2026-01-05\t1\n"
    assert succeeds(Rows, "csv").splitlines() == [
        repr({"n": "1", "m": "2", "day": day}) for day in "45"
    ]


def test_a_frame_job_gets_each_rows_file():
    class ByFile(Sums):
        file_column = "path"

        def mapper(self, rows):
            return rows.select(
                pl.col("cents").cast(pl.Int64), shop=pl.col("path").str.split("/").list.last()
            )

    sources = [
        save(SALES),
        write("b.csv", "shop,cents\nx,2\n"),
        write("c.csv", "shop,cents\nx,3\n"),
    ]
    assert succeeds(ByFile, sources) == "a\t13\nb.csv\t2\nc.csv\t3\n"


def test_a_score_job_reads_parquet_and_names_a_bad_row(capsys):
    save(pl.DataFrame({"姓名": ["amy", "amy", "bob"], "成绩": [80.5, 61, None]}))
    assert succeeds(AverageScore, decimals=2) == "amy\t70.75\n"
    save(pl.DataFrame({"name": ["amy"] * 5, "score": ["1", "2", "3", "4", "x7"]}), row_group_size=2)
    assert "in/a:5" in fails(AverageScore, capsys, split_size=1)


def test_a_mapper_that_fails_names_the_row(capsys):
    class Narrow(Sums):
        def mapper(self, rows):
            return rows.with_columns(pl.col("cents").cast(pl.Int8))

    save(pl.DataFrame({"shop": "a", "cents": [1, 2, 3, 300, 5]}), row_group_size=2)
    assert "mapper failed on in/a:4: 'shop=a, cents=300'" in fails(Narrow, capsys, split_size=1)


def test_a_file_that_cannot_be_read_is_refused_in_plain_words(capsys):
    path = save(SALES)
    assert "input_format is Table()" in fails(WordCount, capsys)
    os.truncate(path, 100)
    said = fails(Sums, capsys)
    assert "in/a is a truncated or damaged Parquet file" in said and "Traceback" not in said
    assert succeeds(WordCount, write("text", "PAR1 PAR1")) == "PAR1\t2\n"


def test_a_file_rewritten_during_the_run_gives_no_mix():
    class Rewriting(Sums):
        def mapper(self, rows):
            if (rows.select("cents").collect()["cents"] != 100).any():
                save(SALES.with_columns(cents=100), row_group_size=1)
            return rows

    save(SALES, row_group_size=1)
    assert succeeds(Rewriting, split_size=1) == "north\t200\nsouth\t100\n"


def test_any_fsspec_url_is_an_input():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(save(SALES), "lake/a.parquet")
        archive.write("in/a", "lake/more/b.parquet")
    for inside in ("", "lake", "**/*.parquet"):
        assert (
            succeeds(Sums, f"zip://{inside}::{os.path.abspath('a.zip')}")
            == "north\t12\nsouth\t14\n"
        )


def test_a_web_server_that_knows_no_ranges_is_an_input():
    save(SALES.with_columns(pad=pl.lit(os.urandom(200_000))))
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert (
                succeeds(Sums, f"http://127.0.0.1:{server.server_port}/in/a?key=secret")
                == "north\t6\nsouth\t7\n"
            )
        finally:
            server.shutdown()
    assert "secret" not in Path("out/run.json").read_text() + Path("out/report.html").read_text()


def test_nested_columns_pass_through_a_frame_job():
    nested = {
        "lists": [[[1], [2, 3]]],
        "people": [[{"age": 7}]],
        "pair": pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)),
    }
    frame = pl.DataFrame({"shop": ["a"], **nested, "blob": [b"\xff"], "none": [None]})
    save(frame)
    succeeds(
        type("Same", (FrameTask,), {"input_format": Table(), "key": ("shop",)}), format="parquet"
    )
    assert pl.read_parquet("out/result.parquet").equals(frame)


class JsonFrames(FrameTask):
    input_format = JsonLines(k=pl.String)
    key = ("k",)


class JsonRecords(MapReduceTask):
    input_format = JsonLines()

    def mapper(self, value):
        yield (value["k"],)


@pytest.mark.parametrize("job", [JsonFrames, JsonRecords])
def test_half_a_surrogate_pair_and_deep_nesting_are_bad_records(job):
    def nested(depth):
        return '{"k": "deep", "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    good = [json.dumps({"k": text}) for text in ("😀", "\\ud83d", "[" * 300)] + [
        nested(DEEPEST_JSON)
    ]
    bad = [json.dumps({"k": text}) for text in ("x\ud83d", "\ude00", "\\\ud83d")]
    write("in/a", "\n".join([*good, *bad, nested(DEEPEST_JSON + 1), nested(100_000)]))
    assert sorted(succeeds(job, max_bad_records=5).splitlines()) == [
        "[" * 300,
        "\\ud83d",
        "deep",
        "😀",
    ]
    rejected = [line.split("\t")[1:3] for line in Path("out/rejected.tsv").read_text().splitlines()]
    assert [(int(line), reason.split()[0]) for line, reason in rejected] == [
        *((line, "half") for line in (5, 6, 7)),
        *((line, "JSON") for line in (8, 9)),
    ]


def test_packed_input_leaves_no_copy_and_an_append_maps_only_its_end():
    def lines(first, last):
        return gzip.compress(b"".join(b"a %05d\n" % number for number in range(first, last)))

    def run(**options):
        text = succeeds(WordCount, split_size=4000, max_bad_records=1, **options)
        assert not list(Path("out/_work").glob("text-*"))
        return text

    write("in/a.gz", lines(0, 2000) + gzip.compress(b"\xc3\xa9\n\xc3\xa9\n\xff\n"))
    run()
    maps = ran()["map"]
    with open("in/a.gz", "ab") as file:
        file.write(lines(2000, 2010))
    text = run()
    assert "a\t2010\n" in text and maps > 3 and ran()["map"] == 1
    assert Path("out/rejected.tsv").read_text().startswith("in/a.gz\t2003\t")

    for path in Path("out/_work").glob("map-*"):
        path.unlink()
    assert run(partitions=2) == text and ran()["split"] == 0
    assert run(partitions=2, trace=True) == text
