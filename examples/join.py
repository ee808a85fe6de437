"""Each order with its customer's name: a reduce-side join of two tables.

PYTHONPATH=examples luigi --module join OrdersWithNames --local-scheduler --input examples/data/shop
"""

import os
from collections.abc import Iterator

from tasks import MapReduceTask, Table

CUSTOMER, ORDER = 0, 1


class OrdersWithNames(MapReduceTask):
    """`customers*.csv` and `orders*.csv` in; `customer, name, item` out."""

    input_format = Table()
    columns = ("customer", "name", "item")
    # The customer then comes before the orders, so those need not be held.
    sort_values = True

    def mapper(self, row: dict[str, str]) -> Iterator[tuple[str, tuple[int, str]]]:
        if os.path.basename(self.current_file).startswith("customers"):
            yield row["id"], (CUSTOMER, row["name"])
        else:
            yield row["customer"], (ORDER, row["item"])

    def reducer(
        self, customer: str, values: Iterator[tuple[int, str]]
    ) -> Iterator[tuple[str, tuple[str, str]]]:
        name = None
        for kind, text in values:
            if kind == CUSTOMER:
                name = text
            elif name is None:
                self.incr_counter("Join", "Orders with no customer", 1)
            else:
                yield customer, (name, text)
