"""Typed files as bytes, and jobs that pass their values through."""

import io
import pickle

import fastavro
import polars as pl
import pyarrow as pa
from pyarrow import ipc, orc, parquet

from luigi_mapreduce import FrameTask, MapReduceTask, Table, run_job


def as_parquet(table, **options):
    parquet.write_table(pa.table(table), data := io.BytesIO(), **options)
    return data.getvalue()


def as_orc(table, **options):
    orc.write_table(pa.table(table), data := io.BytesIO(), **options)
    return data.getvalue()


def as_arrow(table, new=ipc.new_file):
    with new(data := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return data.getvalue()


def as_avro(types, rows, **options):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "row", "fields": fields}
    fastavro.writer(data := io.BytesIO(), schema, rows, **options)
    return data.getvalue()


class Values(MapReduceTask):
    input_format = Table()
    used = "c"

    def mapper(self, row):
        yield row["id"], pickle.dumps(row[self.used]).hex()


class Columns(FrameTask):
    input_format = Table()
    key = ("id",)
    used = "c"

    def mapper(self, rows):
        return rows.select("id", value=self.used)

    def finish(self, rows):
        """Each row also gets the whole result as Parquet, which keeps what Python would not."""
        rows.collect().write_parquet(data := io.BytesIO())
        return rows.with_columns(whole=pl.lit(data.getvalue().hex()))


def by_records(files, used="c", **options):
    """The values of one column, in the order of the column `id`, as a record job gets them."""
    job = type("Passing", (Values,), {"used": used})
    rows = sorted(run_job(job(**options), files).rows)
    return [pickle.loads(bytes.fromhex(value)) for _, value in rows]


def by_frames(files, used="c", **options):
    """The same, as a series that has passed through a frame job."""
    job = type("Passing", (Columns,), {"used": used})
    *_, whole = run_job(job(**options), files).rows[0]
    return pl.read_parquet(bytes.fromhex(whole))["value"]
