"""Delta and Iceberg tables, written by the real libraries, against those libraries' own rows."""

import json
import os
import shutil
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest
from deltalake import DeltaTable, Field, write_deltalake
from harness import build, ran, result, write
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import LongType, StringType
from pyroaring import BitMap64
from test_inputs import found
from typed_kit import as_parquet

from luigi_mapreduce import MapReduceTask, RunError, Table

pytestmark = pytest.mark.slow


class Rows(MapReduceTask):
    input_format = Table()

    def mapper(self, row):
        yield (as_text(row),)


def as_text(row):
    return json.dumps(row, default=str, sort_keys=True)


def read(source):
    assert build(Rows(input_path=source, output_path="out", cores=1))
    return sorted(result().splitlines())


def rows_of(table):
    return sorted(map(as_text, pa.table(table).to_pylist()))


def sales(*numbers):
    return pa.table(
        {
            "n": pa.array(numbers, pa.int32()),
            "shop": [["007", "a b/%41=好", None][number % 3] for number in numbers],
            "day": [date(2026, 1, 1 + number % 2) for number in numbers],
            "at": [datetime(9999, 12, 31, tzinfo=UTC)] * len(numbers),
            "price": pa.array([Decimal(number) / 4 for number in numbers], pa.decimal128(9, 2)),
        }
    )


def upload(bucket, folder):
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        bucket.put(str(path), path.read_bytes())
    return f"{bucket.url}/{folder}"


def test_a_delta_table_gives_its_librarys_rows_and_maps_only_new_files(s3):
    write_deltalake("t", sales(1, 2, 3), partition_by=["shop", "day"])
    write_deltalake("t", sales(*range(10, 22)), mode="overwrite")
    DeltaTable("t").create_checkpoint()
    DeltaTable("t").delete("n = 11 or n = 15")
    assert read("t") == rows_of(DeltaTable("t").scan()) and len(read("t")) == 10

    write_deltalake("t", sales(30), mode="append")
    assert read("t") == rows_of(DeltaTable("t").scan()) and ran()["map"] == 1

    # No data file changes.
    DeltaTable("t").alter.add_columns(Field("note", "string"))
    assert '"note": null' in read("t")[0]
    assert read(upload(s3, "t")) == rows_of(DeltaTable("t").scan())
    with pytest.raises(RunError, match="inside the Delta table"):
        found(f"{s3.url}/t/shop=007/*")

    DeltaTable("t").delete()
    assert read("t") == []


def test_deletion_vectors_and_mapped_columns_are_applied():
    settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    write_deltalake("t", sales(0, 3, 6, 9, 12), partition_by=["shop"], configuration=settings)
    # deltalake reads deletion vectors but writes none, so this one follows the protocol by hand.
    log = Path("t/_delta_log/00000000000000000000.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, log) if "add" in action)
    bitmap = struct.pack("<I", 1681511377) + BitMap64([1, 3]).serialize()
    vector = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    write(f"t/deletion_vector_{UUID(int=0)}.bin", vector)
    described = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "cardinality": 2}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": described | {"sizeInBytes": len(bitmap)}}},
    ]
    write("t/_delta_log/00000000000000000001.json", "\n".join(map(json.dumps, actions)))
    assert read("t") == rows_of(DeltaTable("t").scan()) == rows_of(sales(0, 6, 12))


@pytest.fixture
def iceberg():
    catalog = SqlCatalog("test", uri="sqlite:///catalog.db", warehouse=f"file://{os.getcwd()}/w")
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", sales(1).schema, f"file://{os.getcwd()}/t")
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(sales(1, 2, 3))
    return table


def test_an_iceberg_table_gives_its_librarys_rows_and_maps_only_new_files(iceberg, s3):
    first = iceberg.metadata_location
    iceberg.overwrite(sales(*range(10, 22)))
    iceberg.delete("n = 11")
    assert read("t") == rows_of(iceberg.scan().to_arrow()) and len(read("t")) == 11

    iceberg.append(sales(30))
    assert read("t") == rows_of(iceberg.scan().to_arrow()) and ran()["map"] == 1

    with iceberg.update_schema() as schema:
        schema.rename_column("n", "number").delete_column("price")
    with iceberg.update_schema() as schema:
        schema.add_column("price", StringType()).update_column("number", LongType())
    expected = rows_of(iceberg.scan().to_arrow())
    assert read(first) == rows_of(sales(1, 2, 3))

    # A copy is read from its own files, though its log names the original's.
    url = upload(s3, "t")
    shutil.rmtree("t")
    assert read(url) == expected and '"price": null' in expected[0]


def test_a_file_that_was_added_to_an_iceberg_table_follows_a_renamed_column(iceberg):
    iceberg.add_files([os.path.abspath(write("elsewhere.parquet", as_parquet(sales(3, 6))))])
    with iceberg.update_schema() as schema:
        schema.rename_column("n", "number")
    assert read("t") == rows_of(iceberg.scan().to_arrow())


def test_an_iceberg_table_with_two_newest_versions_is_refused(iceberg):
    newest = iceberg.metadata_location.removeprefix("file://")
    shutil.copy(newest, f"t/metadata/{Path(newest).name[:5]}-{UUID(int=0)}.metadata.json")
    with pytest.raises(RunError, match="the metadata file that your catalog names"):
        found("t")


@pytest.mark.parametrize(
    "pattern", ["lake/t/*", "lake/**/*.parquet", "lake/t/d=1", "link/a.parquet"]
)
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/x"),
    ],
)
def test_a_path_inside_a_table_is_refused(kind, log, pattern):
    write("lake/t/d=1/a.parquet", as_parquet({"n": [1]}))
    write("lake/t/metadata/notes.txt", "")
    os.symlink("lake/t/d=1", "link")
    assert found(pattern)[0]
    write(f"lake/t/{log}", "")
    with pytest.raises(RunError, match=f"{kind} table"):
        found(pattern)


def test_a_table_is_refused_without_its_library(monkeypatch):
    write("lake/t/_delta_log/0.json", "")
    write("absent/deltalake.py", "raise ModuleNotFoundError(name='deltalake')")
    monkeypatch.setenv("PYTHONPATH", "absent", prepend=os.pathsep)
    with pytest.raises(RunError, match=r"lake/t is a Delta table.* needs deltalake.* lake extra"):
        found("lake")
    write("hudi/t/.hoodie/hoodie.properties", "")
    with pytest.raises(RunError, match="hudi/t is a Hudi table"):
        found("hudi")
