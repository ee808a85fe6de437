"""Values that a careless reading would change: INT96, Avro, ORC, folders and drifting types."""

import io
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from typed_kit import as_avro, as_orc, as_parquet, by_frames, by_records

from luigi_mapreduce import FrameTask, JsonLines, MapReduceTask, RunError, Table, run_job
from luigi_mapreduce.counters import summed
from luigi_mapreduce.formats.columnar import avro
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.columnar.typed_file import TypedFile

LAST_DAY = datetime(9999, 12, 31)


def column(values, kind=None):
    return {"id": range(len(values)), "c": pa.array(values, kind)}


def by_duckdb(expression):
    duckdb.sql(f"SELECT 0 AS id, {expression} AS c").write_parquet("a")
    with open("a", "rb") as file:
        return {"a": file.read()}


class Sums(FrameTask):
    input_format = Table()
    key = ("k",)

    def reducer(self, pairs):
        return pairs.group_by("k").agg(pl.sum("n"))


def keyed(*keys):
    return {
        f"{number}.parquet": as_parquet({"k": each, "n": [1] * len(each)})
        for number, each in enumerate(keys)
    }


@pytest.mark.parametrize("kinds", [("ms", "us"), ("us", "ns")])
@pytest.mark.parametrize("nested", [False, True])
def test_equal_times_of_two_units_meet_and_unequal_ones_do_not(kinds, nested):
    coarse = pa.array(range(300), pa.timestamp(kinds[0]))
    fine = pa.array(range(0, 300_000, 500), pa.timestamp(kinds[1]))
    keys = [
        pa.StructArray.from_arrays([each], ["at"]) if nested else each for each in (coarse, fine)
    ]
    rows = run_job(Sums(partitions=3, memory="16KB"), keyed(*keys)).rows
    assert [count for _, count in rows] == [2, 1] * 300


@pytest.mark.parametrize(
    ("one", "other"),
    [([2**53 + 1], [1.0]), ([1], ["1"]), ([Decimal("0.1")], [0.1]), ([True], [1])],
)
def test_types_that_would_lose_a_value_are_refused_until_the_mapper_casts(one, other):
    class Casting(Sums):
        def mapper(self, rows):
            return rows.cast({"k": pl.String})

    files = keyed(one, other)
    with pytest.raises(RunError, match=r"'k' is .* in .*0\.parquet and .* in .*1\.parquet"):
        run_job(Sums, files)
    assert sum(count for _, count in run_job(Casting, files).rows) == 2


def test_a_column_with_no_value_takes_the_others_type():
    class Upper(Sums):
        def mapper(self, rows):
            return rows.with_columns(pl.col("k").str.to_uppercase())

    files = keyed([None], pa.array([None], pa.int32()), ["a"])
    assert run_job(Upper, files).rows == [(None, 2), ("A", 1)]


def test_a_column_that_one_file_lacks_is_refused_with_that_file():
    files = {"new": as_parquet(column([1])), "old": as_parquet({"id": [1]})}
    with pytest.raises(RunError, match='in/old: unable to find column "c"'):
        by_frames(files)


@pytest.mark.parametrize("beside", [[1], pa.array([1], pa.decimal256(76, 0))])
def test_int96_times_keep_their_year_and_are_never_rounded(beside):
    def saved(values, kind=None):
        table = column(values, kind) | {"beside": beside}
        return {"a": as_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)}

    for value in (LAST_DAY, {"times": [LAST_DAY]}):
        assert by_records(saved([value])) == by_frames(saved([value])).to_list() == [value]
    with pytest.raises(RunError, match=r"'c' .* INT96 with nanoseconds"):
        by_frames(saved([1001], pa.timestamp("ns")))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"uuid '{UUID(int=255)}'", str(UUID(int=255))),
        (f"[uuid '{UUID(int=255)}']", [str(UUID(int=255))]),
        ("'[1]'::json", "[1]"),
    ],
)
def test_uuids_and_json_are_text(expression, expected):
    assert by_records(by_duckdb(expression)) == [expected]
    assert by_frames(by_duckdb(expression)).to_list() == [expected]


@pytest.mark.parametrize(
    ("expression", "name"), [("INTERVAL 1 DAY", "INTERVAL"), ("1::VARIANT", "VARIANT")]
)
@pytest.mark.parametrize("passed", [by_records, by_frames])
def test_a_column_that_cannot_be_held_matters_only_if_it_is_used(expression, name, passed):
    assert list(passed(by_duckdb(expression), "id")) == [0]
    with pytest.raises(RunError, match=f"The column 'c' of .* is {name}"):
        passed(by_duckdb(expression))


@pytest.mark.parametrize("expression", ["'infinity'::timestamp", "make_timestamp_ns(1)"])
def test_a_time_that_python_would_change_stops_only_a_mapper_that_uses_it(expression):
    assert by_records(by_duckdb(expression), "id") == [0]
    with pytest.raises(RunError, match=r"The column 'c' of .* is Datetime"):
        by_records(by_duckdb(expression))


@pytest.mark.parametrize("expression", ["'infinity'::date", "['-infinity'::timestamp]"])
def test_a_date_that_cannot_be_written_is_refused_by_name(expression):
    with pytest.raises(RunError, match="'value' has a date that no calendar has"):
        by_frames(by_duckdb(expression))


def test_a_block_that_is_sent_to_a_node_keeps_what_it_cannot_hold():
    by_duckdb("INTERVAL 1 DAY")
    with open("a", "rb") as file:
        (block,) = TypedFile(file, "a", "Parquet", ()).blocks(range(1), 1000, None, "a", 0)
        sent = TypedBlock.unpack(block.pack(), None, "a", block.start)
    assert sent.scan().select("id").collect().item() == 0
    with pytest.raises(RunError, match="INTERVAL"):
        sent.scan().collect()


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


POINT = {"type": "record", "name": "point", "fields": [{"name": "x", "type": ["null", "int"]}]}
LINE = {
    "type": "record",
    "name": "line",
    "fields": [{"name": "a", "type": POINT}, {"name": "b", "type": ["null", "point"]}],
}
TREE = {"type": "record", "name": "tree", "fields": [{"name": "left", "type": ["null", "tree"]}]}
AVRO_COLUMNS = [
    ({"type": "map", "values": ["null", "long"]}, [{"a": 1, "b": None}, {}]),
    (["null", {"type": "enum", "name": "suit", "symbols": ["A", "B"]}], [None, "B"]),
    ({"type": "array", "items": ["null", LINE]}, [[None, {"a": {"x": 1}, "b": None}], []]),
    (["null", "int", "long"], [None, 1, 2**62 + 1]),
    (logical("int", "date"), [date(9999, 12, 31)]),
    (logical("int", "time-millis"), [time(1, 2, 3, 4000)]),
    (["null", logical("long", "timestamp-millis")], [LAST_DAY.replace(tzinfo=UTC), None]),
    ({"type": "array", "items": logical("long", "local-timestamp-micros")}, [[LAST_DAY]]),
    (logical("bytes", "decimal", precision=38, scale=2), [Decimal("9" * 36 + ".99")]),
    (logical("string", "uuid"), [str(UUID(int=255))]),
]


def avro_column(kind, values, **options):
    rows = [{"id": number, "c": value} for number, value in enumerate(values)]
    return {"a": as_avro({"id": "long", "c": kind}, rows, **options)}


@pytest.mark.parametrize(("kind", "values"), AVRO_COLUMNS)
def test_avro_values_arrive_as_written(kind, values):
    assert by_records(avro_column(kind, values)) == values
    assert by_frames(avro_column(kind, values)).to_list() == values


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (["null", "long", "string"], [1, "1", None]),
        (TREE, [{"left": {"left": None}}]),
        (logical("bytes", "decimal", precision=60, scale=2), [Decimal("9" * 58 + ".99")]),
    ],
)
def test_avro_values_that_no_frame_holds_reach_a_record_job(kind, values):
    assert by_records(avro_column(kind, values)) == values
    with pytest.raises(RunError, match=r"The column 'c' .* read it in a record job"):
        by_frames(avro_column(kind, values))


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_is_cut_at_its_blocks_in_any_codec(codec, monkeypatch):
    monkeypatch.setattr(avro, "GROUP_SIZE", 100)
    rows = [{"k": number % 2, "n": number} for number in range(200)]
    data = as_avro({"k": "int", "n": "long"}, rows, codec=codec, sync_interval=100)
    done = run_job(Sums(split_size=1000), {"a": data})
    assert done.rows == [(0, 9900), (1, 10000)]
    assert done.counters["Job Counters"]["Launched map tasks"] > 1
    with pytest.raises(RunError, match="truncated or damaged Avro"):
        run_job(Sums, {"a": data[:-1]})


def test_orc_is_cut_at_its_stripes():
    table = {"k": [0, 1] * 3000, "n": range(6000), "until": [LAST_DAY] * 6000}
    files = {"000000_0": as_orc(table, stripe_size=1, batch_size=2000)}

    class Selecting(Sums):
        def mapper(self, rows):
            return rows.select("k", "n")

    done = run_job(Selecting(split_size=1), files)
    assert done.rows == [(0, sum(range(0, 6000, 2))), (1, sum(range(1, 6000, 2)))]
    assert done.counters["Job Counters"]["Launched map tasks"] == 3
    with pytest.raises(RunError, match=r"'until' .* ORC timestamp outside"):
        run_job(Sums, files)


def test_text_that_starts_like_orc_is_text():
    class Lines(MapReduceTask):
        def mapper(self, line):
            yield line, 1

    assert run_job(Lines, ["ORC", "ORCHID\t1"]).rows == [("ORC", 1), ("ORCHID\t1", 1)]


def test_a_file_that_needs_pyarrow_says_so_when_it_is_missing(monkeypatch):
    plain, orc = keyed(["a"]), as_orc(column([1]))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "luigi_mapreduce.formats.columnar.orc", raising=False)
    assert run_job(Sums, plain).rows == [("a", 1)]
    with pytest.raises(RunError, match=r"a is ORC, so it needs pyarrow. Install the lake extra"):
        TypedFile(open_bytes(orc), "a", "ORC", ())


def open_bytes(data):
    with open("bytes", "wb") as file:
        file.write(data)
    return io.FileIO("bytes")


@pytest.mark.parametrize(
    ("folders", "values"),
    [
        (["c=false", "c=True"], [False, True]),
        (["c=09"], [9]),
        (["c=09", "c=10", "", "c="], [9, 10, None, None]),
        (["c=007", "c=100"], ["007", "100"]),
    ],
)
def test_a_folder_gives_a_typed_value(folders, values):
    files = {f"./{name}/a": as_parquet({"id": [at]}) for at, name in enumerate(folders)}
    assert list(map(repr, by_records(files))) == list(map(repr, values))


def test_only_a_json_field_that_no_line_has_is_noted():
    class Events(FrameTask):
        input_format = JsonLines(k=pl.String, cents=pl.Int64, user=pl.Struct({"id": pl.Int64}))
        key = ("k",)

    counters = run_job(Events, ['{"k": "a", "user": {"ID": 1}}', '{"amount": 7}']).counters
    notes = Events.input_format.counter_notes(summed([counters]))
    assert [note.split("'")[1] for note in notes] == ["cents", "user.id"]
