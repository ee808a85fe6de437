"""The record jobs in plain Python. A fold gathers part of a file into a dict, by key."""

import csv
import gzip
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import add, iadd, ior
from typing import Any, NamedTuple

Groups = defaultdict[Any, Any]
Rows = Iterable[tuple[Any, ...]]


class Part(NamedTuple):
    """The lines that start in a range of a file's bytes, some Parquet row groups, or a file."""

    path: str
    within: range | None = None


class Purchase(NamedTuple):
    time: int
    page: str
    cents: int


class Fold(NamedTuple):
    gather: Callable[[Part, Groups], None]
    empty: Callable[[], Any]
    merge: Callable[[Any, Any], Any]
    rows: Callable[[Any, Any], Rows] = lambda key, value: [(key, value)]


def lines(part: Part) -> Iterator[str]:
    if part.within is None:
        with gzip.open(part.path, "rt") if part.path.endswith(".gz") else open(part.path) as text:
            yield from text
        return
    with open(part.path, "rb") as file:
        if part.within.start:
            file.seek(part.within.start - 1)
            file.readline()
        size = part.within.stop - file.tell()
        if size > 0:
            yield from (file.read(size - 1) + file.readline()).decode().splitlines(keepends=True)


def csv_rows(part: Part) -> Iterator[dict[str, str]]:
    is_below_header = part.within is not None and part.within.start > 0
    header = next(csv.reader(lines(Part(part.path)))) if is_below_header else None
    return csv.DictReader(lines(part), header)


def spending(part: Part, totals: Groups) -> None:
    for event in map(json.loads, lines(part)):
        if event["kind"] == "buy":
            totals[event["user"]] += event["cents"]


def revenue(part: Part, totals: Groups) -> None:
    for order in csv_rows(part):
        totals[order["item"]] += int(order["quantity"]) * float(order["price"])


def sales(part: Part, totals: Groups) -> None:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(part.path)
    for batch in file.iter_batches(row_groups=part.within, columns=["shop", "cents"]):
        for sale in batch.to_pylist():
            totals[sale["shop"]] += sale["cents"]


def documents(part: Part, by_word: Groups) -> None:
    document = os.path.basename(part.path)
    for line in lines(part):
        for word in line.split():
            by_word[word].add(document)


def name_and_items(part: Part, by_customer: Groups) -> None:
    """The file of customers is read first, so each list starts with the name."""
    for row in csv_rows(part):
        if "name" in row:
            by_customer[row["id"]].append(row["name"])
        else:
            by_customer[row["customer"]].append(row["item"])


def readings(part: Part, by_day: Groups) -> None:
    for line in lines(part):
        station, day, value = line.split()
        by_day[station, int(day)].append(float(value))


def purchases(part: Part, by_user: Groups) -> None:
    for event in map(json.loads, lines(part)):
        if event["kind"] == "buy":
            by_user[event["user"]].append(Purchase(event["time"], event["page"], event["cents"]))


def counts(part: Part, totals: Groups) -> None:
    for name, count in map(str.split, lines(part)):
        totals[name] += int(count)


def warm_reading(line: str) -> str:
    """Return the line that WarmReadings writes for a reading, or nothing."""
    station, day, celsius = line.split()
    if float(celsius) > 20:
        return f"{station.upper()}\t{int(day)}\t{float(celsius) * 1.8 + 32}\n"
    return ""


def page_and_targets(line: str) -> tuple[int, list[int]]:
    page, *targets = map(int, line.split())
    return page, targets


LAST_PURCHASE = Fold(purchases, list, iadd, lambda user, found: [(user, *max(found)[1:])])
FOLDS = {
    "SpendingByUser": Fold(spending, int, add),
    "RevenueByItem": Fold(revenue, float, add),
    "SalesByShop": Fold(sales, int, add),
    "DocumentsByWord": Fold(
        documents, set, ior, lambda word, names: [(word, ",".join(sorted(names)))]
    ),
    "NamedOrders": Fold(
        name_and_items, list, iadd, lambda key, found: [(key, found[0], item) for item in found[1:]]
    ),
    "DailyMeans": Fold(readings, list, iadd, lambda key, found: [(*key, sum(found) / len(found))]),
    "LastPurchase": LAST_PURCHASE,
    "LastPurchaseOfDicts": LAST_PURCHASE,
    "OneJob": Fold(counts, int, add),
    "TwentyJobs": Fold(counts, int, add),
}


def gather(job: str, parts: Iterable[Part]) -> Groups:
    groups: Groups = defaultdict(FOLDS[job].empty)
    for part in parts:
        FOLDS[job].gather(part, groups)
    return groups


def rows_by_key(job: str, groups: Groups) -> Rows:
    rows = FOLDS[job].rows
    return (row for key in sorted(groups) for row in rows(key, groups[key]))


def as_text(row: Iterable[Any]) -> str:
    return "\t".join(map(str, row))


def write_rows(rows: Rows) -> None:
    write_lines(as_text(row) + "\n" for row in rows)


def write_lines(texts: Iterable[str]) -> None:
    with open("result.tsv", "w") as file:
        file.writelines(texts)
