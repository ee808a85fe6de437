"""The nightly example against a plain program."""

import gzip
import json
import random
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from harness import build, write
from nightly import RollingTotal

FIRST = date(2026, 1, 3)


def oracle(events, categories, last):
    cents, sales, last_sold = Counter(), Counter(), {}
    for day in sorted(day for day in events if 0 <= (last - day).days < 30):
        for event in events[day]:
            category = categories.get(event["product"], "unknown")
            cents[category] += event["cents"]
            sales[category] += 1
            last_sold[category] = day
    return [
        (category, cents[category], sales[category], last_sold[category])
        for category in sorted(sales)
    ]


@pytest.mark.slow
def test_the_rolling_total_follows_new_days_corrections_and_the_lookup_table():
    chance, events, categories = (
        random.Random(1),
        {},
        {"007": "kitchen", "ink": "office", "pen": "office"},
    )

    def arrive(day):
        products = chance.choices([*categories, "kite"], k=chance.randrange(4))
        events[day] = [
            {"product": product, "cents": chance.randrange(1000)} for product in products
        ]
        write(
            f"in/events/day={day}/a.gz",
            gzip.compress("\n".join(map(json.dumps, events[day])).encode()),
        )

    def save_categories():
        write(
            "in/products.csv",
            "product,category\n" + "".join(f"{a},{b}\n" for a, b in categories.items()),
        )

    def days_redone(last):
        before = {path: path.read_bytes() for path in Path("lake/daily").rglob("run.json")}
        assert build(RollingTotal(date=last, source="in", lake="lake"))
        assert pl.read_parquet(f"lake/rolling/day={last}/total.parquet").rows() == oracle(
            events, categories, last
        )
        return sum(
            path.read_bytes() != before.get(path) for path in Path("lake/daily").rglob("run.json")
        )

    save_categories()
    for number in range(31):
        arrive(FIRST + timedelta(number))
    assert days_redone(FIRST + timedelta(29)) == 30
    assert days_redone(FIRST + timedelta(30)) == 1
    arrive(FIRST + timedelta(9))
    assert days_redone(FIRST + timedelta(30)) == 1
    categories["ink"] = "art"
    save_categories()
    assert days_redone(FIRST + timedelta(2)) == 3
