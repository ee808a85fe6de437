"""A result's column types, its formats, a job's own output(), and partitioned folders."""

import bz2
import csv
import gzip
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import luigi
import pandas
import polars as pl
import pytest
from harness import build, write

from luigi_mapreduce import FrameTask, MapReduceTask, Table

VALUES = []


class Yielded(MapReduceTask):
    """A row for each of VALUES."""

    def mapper(self, line):
        yield int(line), None

    def reducer(self, index, _):
        yield index, VALUES[index]


def column_of(values, declared=None, **options):
    VALUES[:] = values
    job = type(
        "Typed", (Yielded,), {"columns": {"n": int, "v": declared} if declared else ("n", "v")}
    )
    source = write("a.txt", "".join(f"{index}\n" for index in range(len(values))))
    if build(
        job(input_path=source, output_path="out", format="parquet", cores=1, force=True, **options)
    ):
        return pl.read_parquet("out/result.parquet")["v"]
    return None


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None, 2**60], pl.Int64, None),
        ([1, 2, 1.5], pl.Float64, None),
        ([None, None], pl.Null, None),
        ([1, 1.5, "x", True], pl.String, ["1", "1.5", "x", "True"]),
        ([2**60, 1.5], pl.String, [str(2**60), "1.5"]),
        ([2**70, 1], pl.String, [str(2**70), "1"]),
        ([1, Decimal("1.5"), Decimal("0.25")], pl.Decimal(38, 2), None),
        ([date(2026, 1, 5), None], pl.Date, None),
        ([datetime(2026, 1, 5, tzinfo=UTC)], pl.Datetime("us", "UTC"), None),
    ],
)
def test_an_undeclared_type_holds_every_value_at_any_partition_count(values, dtype, expected):
    for options in ({}, {"partitions": 3, "memory": "1KB"}):
        column = column_of(values, **options)
        assert column.dtype == dtype and column.to_list() == (expected or values)


@pytest.mark.parametrize(
    ("values", "declared", "dtype", "expected"),
    [
        ([1, 1.5, None], float, pl.Float64, [1.0, 1.5, None]),
        ([None], float, pl.Float64, [None]),
        ([], float, pl.Float64, []),
        ([1, 2.0, "3", ""], int, pl.Int64, [1, 2, 3, None]),
        ([7, 1.5], str, pl.String, ["7", "1.5"]),
        (["true", False], bool, pl.Boolean, [True, False]),
        (["2026-01-05"], date, pl.Date, [date(2026, 1, 5)]),
        ([1.5], pl.Decimal(12, 2), pl.Decimal(12, 2), [Decimal("1.50")]),
    ],
)
def test_a_declared_type_holds_whatever_the_values(values, declared, dtype, expected):
    column = column_of(values, declared)
    assert column.dtype == dtype and column.to_list() == expected


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        (1.5, int),
        ("x", float),
        (300, pl.Int8),
        (2, bool),
        (5, date),
        (datetime(2026, 1, 5, tzinfo=UTC), datetime),
    ],
)
def test_a_value_that_its_type_cannot_hold_stops_the_run(value, declared, capsys):
    assert column_of([None, value], declared) is None
    said = "".join(capsys.readouterr())
    assert "The column 'v' is declared as" in said and "Traceback" not in said


class Counts(FrameTask):
    key = ("line",)

    def reducer(self, pairs):
        return pairs.group_by("line").len()


def test_a_frame_job_declares_types_by_name(capsys):
    def export(columns):
        job = type("Declared", (Counts,), {"columns": columns})
        return build(
            job(input_path=write("a.txt", "a\n"), output_path="out", format="parquet", force=True)
        )

    assert export({"len": float})
    assert pl.read_parquet("out/result.parquet").schema == {"line": pl.String, "len": pl.Float64}
    assert not export({"count": int}) and "declares 'count'" in "".join(capsys.readouterr())
    assert not export({"len": "float"}) and "Give a Python type" in "".join(capsys.readouterr())


def test_parquet_has_the_same_bytes_however_the_job_was_cut():
    source = write("a.txt", "".join(f"{number * 7919 % 3001}\n" for number in range(5000)))
    for name, options in {
        "one": {},
        "many": {"partitions": 3, "split_size": 5000, "memory": "1MB"},
    }.items():
        assert build(
            Counts(input_path=source, output_path=name, format="parquet", cores=1, **options)
        )
    assert Path("one/result.parquet").read_bytes() == Path("many/result.parquet").read_bytes()


def test_csv_is_quoted_and_holds_no_formula():
    texts = ['a,"b"', "x\ry", "x\ny", "-5", "=1+1", "@a", "-a", "+1+1", "\tx", " =a", "a=b"]
    VALUES[:] = texts
    job = type("Cells", (Yielded,), {"columns": ("=n", "text")})
    source = write("a.txt", "".join(f"{index}\n" for index in range(len(texts))))
    assert build(job(input_path=source, output_path="out", format="csv"))
    with open("out/result.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=n", "text"]
    assert [text for _, text in rows] == [*texts[:4], *(f"'{text}" for text in texts[4:-1]), "a=b"]


class Own(MapReduceTask):
    target = luigi.Parameter()
    columns = ("word", "count")
    packing = None

    def output(self):
        return luigi.LocalTarget(self.target, format=self.packing)

    def mapper(self, line):
        yield line, 1

    def reducer(self, word, counts):
        yield word, sum(counts)


@pytest.mark.parametrize(
    ("name", "packing", "read", "expected"),
    [
        ("x.PARQUET", None, lambda data: pl.read_parquet(data).rows(), [("好", 1)]),
        ("x.arrow", None, lambda data: pl.read_ipc(data).rows(), [("好", 1)]),
        ("x.xlsx", None, lambda data: data[:2], b"PK"),
        ("x.jsonl", None, bytes.decode, '{"word":"好","count":1}\n'),
        ("x.csv.gz", None, gzip.decompress, "word,count\n好,1\n".encode()),
        ("x", luigi.format.Bzip2, bz2.decompress, "好\t1\n".encode()),
        (
            "x.txt",
            luigi.format.TextFormat(encoding="gbk") >> luigi.format.Gzip,
            gzip.decompress,
            "好\t1\n".encode("gbk"),
        ),
        (
            "x.csv",
            luigi.format.TextFormat(encoding="utf-8-sig"),
            bytes.decode,
            "\ufeffword,count\n好,1\n",
        ),
    ],
)
def test_an_output_is_written_as_its_name_and_format_say(
    name, packing, read, expected, monkeypatch
):
    monkeypatch.setattr(Own, "packing", packing)
    assert build(Own(input_path=write("a.txt", "好\n"), target=name))
    assert read(Path(name).read_bytes()) == expected


def test_an_output_in_a_format_that_we_do_not_write_is_refused(capsys):
    assert not build(Own(input_path=write("a.txt", "a\n"), target="x.orc"))
    assert "cannot write a .orc file" in "".join(capsys.readouterr()) and not os.path.exists(
        "x.orc"
    )


class ByWord(Own):
    partition_by = ("word",)


def partitioned(*words, **options):
    return build(
        ByWord(
            input_path=write("a.txt", "\n".join(words)), target="lake", format="parquet", **options
        )
    )


def test_polars_pandas_duckdb_and_a_job_all_read_the_partitions():
    words = ["../up", "a b", "a=b/c", "100%", "%41", "好", ".", "_x", "a+b"]
    assert partitioned(*words, memory="4KB")
    expected = sorted((word, 1) for word in words)
    assert sorted(pl.read_parquet("lake").select("word", "count").rows()) == expected
    assert (
        sorted(pandas.read_parquet("lake")[["word", "count"]].itertuples(index=False, name=None))
        == expected
    )
    assert (
        sorted(duckdb.sql("SELECT word, count FROM read_parquet('lake/**/*')").fetchall())
        == expected
    )
    again = type("Again", (FrameTask,), {"input_format": Table(), "key": ("word",)})
    assert build(again(input_path="lake", output_path="out", format="parquet"))
    assert pl.read_parquet("out/result.parquet").select("word", "count").rows() == expected


def test_a_rerun_removes_only_partitions_of_ours_and_leaves_the_unchanged():
    assert partitioned("gone", "mixed", "replaced", "same")
    write("lake/word=mixed/mine.txt", "mine")
    write("lake/word=replaced/part-0.parquet", "mine")
    before = os.stat("lake/word=same/part-0.parquet")
    assert partitioned("new", "same")
    assert sorted(str(path.relative_to("lake")) for path in Path("lake").glob("*/*")) == [
        "word=mixed/mine.txt",
        "word=new/part-0.parquet",
        "word=same/part-0.parquet",
    ]
    assert len(os.listdir("lake")) == 3
    (kept,) = Path("_lake.run/_edited").rglob("part-0.parquet")
    assert kept.read_text() == "mine"
    assert os.stat("lake/word=same/part-0.parquet").st_ctime_ns == before.st_ctime_ns

    os.remove("lake/word=new/part-0.parquet")
    assert partitioned("new", "same") and os.path.exists("lake/word=new/part-0.parquet")
    write("lake/word=theirs/part-0.parquet", "mine")
    assert not partitioned("theirs")


def test_partitions_that_a_kill_left_half_written_are_no_input(capsys):
    assert partitioned("a")
    os.remove("_lake.run/_SUCCESS")
    assert not build(Counts(input_path="lake/*/*", output_path="out"))
    assert "lake is half written" in "".join(capsys.readouterr())


def test_partitions_lie_beside_result_tsv_and_null_has_a_folder():
    class Daily(MapReduceTask):
        columns = ("n", "day", "shop")
        partition_by = ("day", "shop")

        def mapper(self, line):
            yield from [
                (1, date(2026, 1, 5), None),
                (2, date(2026, 1, 5), "a"),
                (3, date(2026, 1, 5), None),
            ]

    assert build(Daily(input_path=write("a.txt", "x"), output_path="out", format="csv"))
    assert {str(path): path.read_text() for path in Path("out").rglob("*.csv")} == {
        "out/result/day=2026-01-05/shop=__HIVE_DEFAULT_PARTITION__/part-0.csv": "n\n1\n3\n",
        "out/result/day=2026-01-05/shop=a/part-0.csv": "n\n2\n",
    }


@pytest.mark.parametrize(
    ("partition_by", "line", "words"),
    [
        (("day",), "a", "columns are word, count"),
        (("word", "count"), "a", "every column"),
        ("word", "a" * 300, "too long"),
    ],
)
def test_partitions_that_cannot_be_made_are_refused(partition_by, line, words, capsys, monkeypatch):
    monkeypatch.setattr(ByWord, "partition_by", partition_by)
    assert not partitioned(line)
    assert words in "".join(capsys.readouterr())
