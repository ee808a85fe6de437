"""The nightly example on S3, against DuckDB."""

import gzip
import json
import os
import random
from datetime import date, timedelta
from pathlib import Path

import duckdb
import polars as pl
import pytest
from harness import run, write

FIRST = date(2026, 1, 3)
PRODUCTS = "product,category\n007,kitchen\nink,office\npen,office\n"
SALES = """
    select day, coalesce(category, 'unknown') category, cents
    from read_json('{}/*.jsonl', columns = {{day: date, product: text, cents: bigint}})
    left join read_csv('{}', all_varchar = true) using (product)
"""
TABLE = "select day, category, sum(cents), {} from {} group by all order by all"
TOTAL = "select category, sum(cents), count(*), max(day) from sales group by all order by all"


@pytest.mark.thorough
@pytest.mark.slow
def test_seven_nights_on_machines_with_empty_disks(s3, tmp_path):
    chance = random.Random(1)
    archive = tmp_path / "archive"
    s3.put("shop/products.csv", PRODUCTS)
    products = write(tmp_path / "products.csv", PRODUCTS)

    def arrive(night, part, count):
        sales = [
            {
                "day": str(night - timedelta(chance.choice([0, 0, 1, 3]))),
                "product": chance.choice(["007", "ink", "pen", "kite"]),
                "cents": chance.randrange(1000),
            }
            for _ in range(count)
        ]
        text = "".join(f"{json.dumps(sale)}\n" for sale in sales)
        write(archive / f"{night}-{part}.jsonl", text)
        s3.put(f"shop/events/day={night}/{part}.gz", gzip.compress(text.encode()))

    for number in range(7):
        night = FIRST + timedelta(number)
        due = {night}
        for part in "ab":
            arrive(night, part, 0 if number == 2 else 5)
        if number == 4:  # Last night's events are corrected, and one more file of them arrives.
            due.add(night - timedelta(1))
            for part in "ac":
                arrive(night - timedelta(1), part, 2)
        # Events expire file by file.
        s3.delete(f"shop/events/day={night - timedelta(2)}/a.gz")
        for key in s3.names(f"shop/events/day={night - timedelta(3)}/"):
            s3.delete(key)

        os.mkdir(tmp_path / str(night))
        os.chdir(tmp_path / str(night))
        s3.server.reset()
        places = ("--source", f"{s3.url}/shop", "--lake", f"{s3.url}/lake")
        run("RollingTotal", "--date", night, *places, module="nightly")
        uploads = [key for verb, key in s3.server.requests if verb == "PUT"]
        redone = {Path(key).parent.name for key in uploads if "/_dates/" in key}
        assert redone == set(map(str, due))

        for key in s3.names("lake/sales.parquet/"):
            write(key, s3.get(key))
        assert Path("lake/sales.parquet/_SUCCESS").exists()
        database = duckdb.connect()
        database.sql(SALES.format(archive, products)).create_view("sales")
        ours = database.sql(TABLE.format("sum(sales)", "'lake/sales.parquet/*/*.parquet'"))
        assert ours.fetchall() == database.sql(TABLE.format("count(*)", "sales")).fetchall()
        total = pl.read_parquet(s3.get(f"lake/rolling/day={night}/total.parquet"))
        assert total.rows() == database.sql(TOTAL).fetchall()
