"""Each order with its customer's name, joined in three ways.

export PYTHONPATH=examples shop=examples/data/shop
luigi --module join OrdersWithNames --local-scheduler \
    --input customers=$shop/customers.csv --input orders=$shop/orders.csv
luigi --module join OrdersWithNamesInMapper --local-scheduler --input $shop/orders.csv
"""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import luigi
import polars as pl

from luigi_mapreduce import FrameTask, MapReduceTask, Table

Row = dict[str, str]


class OrdersWithNames(MapReduceTask):
    """A join in the reducer, for two tables of any size. `customer, name, item` out."""

    input_format: ClassVar = {"customers": Table(), "orders": Table()}
    columns = ("customer", "name", "item")

    def map_customers(self, row: Row) -> Iterator[tuple[str, str]]:
        yield row["id"], row["name"]

    def map_orders(self, row: Row) -> Iterator[tuple[str, str]]:
        yield row["customer"], row["item"]

    def reducer(
        self, customer: str, customers: Sequence[str], orders: Iterator[str]
    ) -> Iterator[tuple[str, str, str]]:
        # The last input streams, so its loop is the outer one.
        for item in orders:
            if not customers:
                self.incr_counter("Join", "Orders with no customer", 1)
            for name in customers:
                yield customer, name, item


class OrdersWithNamesInFrames(FrameTask):
    """The same join as a frame job."""

    input_format: ClassVar = {"customers": Table(), "orders": Table()}
    key = ("customer",)

    def map_customers(self, customers: pl.LazyFrame) -> pl.LazyFrame:
        return customers.select("name", customer="id")

    def reducer(self, orders: pl.LazyFrame, customers: pl.LazyFrame) -> pl.LazyFrame:
        return orders.join(customers, on="customer").select("customer", "name", "item")


class Customers(luigi.ExternalTask):
    """A table that is small enough for each mapper to hold."""

    path = luigi.Parameter()

    def output(self) -> luigi.Target:
        return luigi.LocalTarget(self.path)


class OrdersWithNamesInMapper(MapReduceTask):
    """A join in the mapper, which needs no reducer. The rows keep the orders' order."""

    customers = luigi.Parameter(str(Path(__file__).with_name("data") / "shop" / "customers.csv"))

    input_format = Table()
    columns = ("customer", "name", "item")

    def requires_local(self) -> luigi.Task:
        return Customers(self.customers)

    def init_local(self) -> None:
        with open(self.input_local().path, encoding="utf-8", newline="") as file:
            self.names = {row["id"]: row["name"] for row in csv.DictReader(file)}

    def mapper(self, order: Row) -> Iterator[tuple[str, str, str]]:
        if order["customer"] in self.names:
            yield order["customer"], self.names[order["customer"]], order["item"]
