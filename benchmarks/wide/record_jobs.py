"""The record jobs of the wide suite. They are written as the docs suggest, and are not tuned."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import luigi

from luigi_mapreduce import JsonLines, MapReduceTask, Table

Record = dict[str, Any]
Rows = Iterator[tuple[Any, ...]]


class Summing(MapReduceTask):
    def combiner(self, key: str, amounts: Iterator[float]) -> Rows:
        yield key, sum(amounts)

    def reducer(self, key: str, parts: Iterator[float]) -> Rows:
        yield key, sum(parts)


class SpendingByUser(Summing):
    input_format = JsonLines()

    def mapper(self, event: Record) -> Rows:
        if event["kind"] == "buy":
            yield event["user"], event["cents"]


class RevenueByItem(Summing):
    input_format = Table()

    def mapper(self, order: Record) -> Rows:
        yield order["item"], int(order["quantity"]) * float(order["price"])


class SalesByShop(Summing):
    input_format = Table()

    def mapper(self, sale: Record) -> Rows:
        yield sale["shop"], sale["cents"]


class DocumentsByWord(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        document = os.path.basename(self.current_file)
        for word in line.split():
            yield word, document

    def reducer(self, word: str, documents: Iterator[str]) -> Rows:
        yield word, ",".join(sorted(set(documents)))


class NamedOrders(MapReduceTask):
    """A join, in which the customer's name sorts before the orders."""

    input_format = Table()
    sort_values = True

    def mapper(self, row: Record) -> Rows:
        if "name" in row:
            yield row["id"], (0, row["name"])
        else:
            yield row["customer"], (1, row["item"])

    def reducer(self, customer: str, tagged: Iterator[tuple[int, str]]) -> Rows:
        _, name = next(tagged)
        for _, item in tagged:
            yield customer, name, item


class DailyMeans(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        station, day, value = line.split()
        yield (station, int(day)), float(value)

    def reducer(self, station_and_day: tuple[str, int], values: Iterator[float]) -> Rows:
        readings = list(values)
        yield station_and_day, sum(readings) / len(readings)


@dataclass
class Purchase:
    time: int
    page: str
    cents: int


class LastPurchase(MapReduceTask):
    input_format = JsonLines()

    def mapper(self, event: Record) -> Rows:
        if event["kind"] == "buy":
            yield event["user"], Purchase(event["time"], event["page"], event["cents"])

    def reducer(self, user: str, purchases: Iterator[Purchase]) -> Rows:
        last = max(purchases, key=lambda each: (each.time, each.page, each.cents))
        yield user, last.page, last.cents


class LastPurchaseOfDicts(MapReduceTask):
    input_format = JsonLines()

    def mapper(self, event: Record) -> Rows:
        if event["kind"] == "buy":
            yield event["user"], event

    def reducer(self, user: str, events: Iterator[Record]) -> Rows:
        last = max(events, key=lambda each: (each["time"], each["page"], each["cents"]))
        yield user, last["page"], last["cents"]


class WarmReadings(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        station, day, celsius = line.split()
        if float(celsius) > 20:
            yield station.upper(), int(day), float(celsius) * 1.8 + 32


class FirstRanks(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        page, *targets = map(int, line.split())
        yield page, 1.0, targets


class PageRank(MapReduceTask):
    turn = luigi.IntParameter(default=5)

    def requires(self) -> Any:
        if self.turn == 1:
            return self.clone(FirstRanks)
        return self.clone(turn=self.turn - 1)

    def mapper(self, page: int, rank: float, targets: list[int]) -> Rows:
        yield page, targets
        for target in targets:
            yield target, rank / len(targets)

    def reducer(self, page: int, values: Iterator[float | list[int]]) -> Rows:
        received = 0.0
        targets: list[int] = []
        for value in values:
            if isinstance(value, list):
                targets = value
            else:
                received += value
        yield page, 0.15 + 0.85 * received, targets


class SortLines(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        yield line[:10], line[11:]

    def reducer(self, key: str, rests: Iterator[str]) -> Rows:
        for rest in rests:
            yield key, rest


class OneJob(MapReduceTask):
    def mapper(self, line: str) -> Rows:
        name, count = line.split()
        yield name, int(count)

    def reducer(self, name: str, counts: Iterator[int]) -> Rows:
        yield name, sum(counts)


class TwentyJobs(MapReduceTask):
    jobs = luigi.IntParameter(default=20)

    def requires(self) -> Any:
        if self.jobs == 2:
            return self.clone(OneJob)
        return self.clone(jobs=self.jobs - 1)

    def reducer(self, name: str, counts: Iterator[int]) -> Rows:
        yield name, sum(counts)
