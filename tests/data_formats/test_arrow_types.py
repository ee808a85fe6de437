"""Columns of every Arrow type, in files whose schemas drift, against pyarrow's reading of them."""

import io
import os
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyarrow import ipc, orc, parquet
from typed_kit import as_arrow, as_orc, as_parquet, by_frames, by_records

from luigi_mapreduce import RunError

SEEDS = range(int(os.environ.get("TYPE_SEEDS", 1)))
FORMATS = [
    (lambda table: as_parquet(table, row_group_size=2), parquet.read_table),
    (lambda table: as_parquet(table, store_schema=False), parquet.read_table),
    (as_arrow, lambda file: ipc.open_file(file).read_all()),
    (lambda table: as_arrow(table, ipc.new_stream), lambda file: ipc.open_stream(file).read_all()),
    (as_orc, orc.read_table),
]
INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
ZONES = [None, "UTC", "Asia/Tokyo", "+05:30"]
FAMILIES = {
    "number": [
        *INTEGERS,
        *(pa.float16(), pa.float32(), pa.float64()),
        *(pa.decimal32(5, 2), pa.decimal64(10, 0), pa.decimal128(38, 10), pa.decimal128(5, -2)),
        *(pa.decimal256(20, 4), pa.decimal256(76, 38)),
    ],
    "text": [pa.string(), pa.large_string(), pa.string_view(), pa.json_(), pa.uuid()],
    "bytes": [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)],
    "instant": [
        *(pa.date32(), pa.date64()),
        *(pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")),
        *(
            pa.timestamp(unit, zone)
            for unit, zone in zip(("ns", "ms", "us"), ZONES[1:], strict=True)
        ),
    ],
    "time": [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")],
    "duration": [pa.duration(unit) for unit in ("s", "ms", "us", "ns")],
    "other": [pa.null(), pa.bool_(), pa.bool8(), pa.month_day_nano_interval()],
}
TYPES = [(family, kind) for family, kinds in FAMILIES.items() for kind in kinds]


def offsets(items):
    return [0, 1, 1, len(items)]


NESTINGS = {
    "list": lambda items: pa.ListArray.from_arrays(offsets(items), items),
    "large list": lambda items: pa.LargeListArray.from_arrays(offsets(items), items),
    "list view": lambda items: pa.ListViewArray.from_arrays([2, 0, 1], [1, 2, 0], items),
    "fixed list": lambda items: pa.FixedSizeListArray.from_arrays(items, 1),
    "struct": lambda items: pa.StructArray.from_arrays(
        [items], ["inner"], mask=pa.array([False, False, True])
    ),
    "map": lambda items: pa.MapArray.from_arrays(offsets(items), ["a", "b", "c"], items),
    "dictionary": lambda items: pa.DictionaryArray.from_arrays([1, None, 1], items),
    "run ends": lambda items: pa.RunEndEncodedArray.from_arrays([1, 2, 3], items),
    "union": lambda items: pa.UnionArray.from_sparse(
        pa.array([0, 1, 0], pa.int8()), [items, pa.array(["a", "b", "c"])]
    ),
}
# What no frame, or no record, can hold.
MAY_BE_REFUSED = ("+05:30", "decimal256(76", "interval", "union", "[ns")


def draw_value(kind, draw):
    if pa.types.is_integer(kind):
        top = 2 ** (kind.bit_width - pa.types.is_signed_integer(kind))
        return draw.choice([7, top - 1, -top if pa.types.is_signed_integer(kind) else 0])
    if pa.types.is_floating(kind):
        return draw.choice([0.1, 7.0, float("inf")])
    if pa.types.is_decimal(kind):
        return Decimal(f"{draw.choice([7, 10**kind.precision - 1])}e{-kind.scale}")
    if pa.types.is_date(kind):
        return draw.choice([date(2024, 2, 29), date(9999, 12, 31), date(1, 1, 1)])
    if pa.types.is_timestamp(kind) and kind.unit != "ns" and draw.random() < 0.3:
        return datetime(9999, 12, 30)
    if pa.types.is_time(kind):
        return draw.randrange(86) * 1000
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return draw.choice([-1000, 1_700_000_001, 1_700_000_000])
    choices = {
        pa.null(): [None],
        pa.bool_(): [True, False],
        pa.bool8(): [1, 0],
        pa.json_(): ['{"a": 1}'],
        pa.uuid(): [draw.randbytes(16)],
        pa.month_day_nano_interval(): [(1, 2, 3)],
    }
    if found := [values for each, values in choices.items() if each == kind]:
        return draw.choice(found[0])
    return draw.choice([b"\xff\0a", b"abc"] if "binary" in str(kind) else ["", "007", "好\t"])


def draw_file(kind, nesting, first_id, draw):
    """A file with the column `c`, its type there, and pyarrow's reading of it."""
    values = [draw_value(kind, draw), draw_value(kind, draw), None]
    items = pa.array(draw.sample(values, 3), getattr(kind, "storage_type", kind)).cast(kind)
    for write, read in draw.sample(FORMATS, len(FORMATS)):
        try:
            column = NESTINGS[nesting](items) if nesting else items
            data = write(pa.table({"c": column, "id": range(first_id, first_id + 3)}))
            column = read(io.BytesIO(data))["c"]
            return data, str(column.type), plain_values(column)
        except (pa.ArrowException, OSError):  # Not every format has every type.
            continue
    return draw_file(kind, None, first_id, draw)


def plain_values(column):
    return plain(column.to_pylist(maps_as_pydicts="strict"))


def plain(value):
    """A value in a form that compares exactly, whatever its width, unit or zone."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, datetime):
        since = value - datetime(1970, 1, 1, tzinfo=value.tzinfo and UTC)
        return "instant" if value.tzinfo else "local", plain(since)
    if isinstance(value, date):
        return plain(datetime.combine(value, time()))
    if isinstance(value, timedelta):
        return value.days, value.seconds, value.microseconds, getattr(value, "nanoseconds", 0)
    if isinstance(value, bool):
        return "bool", value
    return str(value) if isinstance(value, UUID) else value


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("family", "kind"), TYPES, ids=str)
def test_a_column_passes_through_exactly_or_is_refused_by_name(family, kind, seed, capfd):
    draw = random.Random(f"{seed} {kind}")
    nesting = draw.choice([None] * 4 + list(NESTINGS))
    other = draw.choice(
        [kind, pa.null(), *draw.choices(FAMILIES[family], k=3), draw.choice(TYPES)[1]]
    )
    first, second = draw_file(kind, nesting, 0, draw), draw_file(other, nesting, 3, draw)
    files, types, expected = (
        {"a": first[0], "b": second[0]},
        {first[1], second[1]},
        first[2] + second[2],
    )
    has_odd_type = any(word in each for word in MAY_BE_REFUSED for each in types)

    def frames():
        return plain_values(by_frames(files).to_arrow())

    for passed, may_be_refused in [
        (lambda: plain(by_records(files)), has_odd_type),
        (frames, has_odd_type or len(types) > 1),
    ]:
        try:
            assert passed() == expected, types
        except RunError as error:
            assert may_be_refused, types
            assert "'c'" in str(error) and "Traceback" not in str(error)
    if has_odd_type or len(types) > 1:
        assert by_records(files, "id") == by_frames(files, "id").to_list() == list(range(6))
    assert "panicked" not in capfd.readouterr().err
