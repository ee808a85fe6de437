"""Jobs that try the bridge to Hadoop."""

import os
import time

import luigi
import polars as pl

from luigi_mapreduce import BadRecord, FrameTask, MapReduceTask, Table
from luigi_mapreduce.cache.reads import unrecorded


class Awkward(MapReduceTask):
    """Keys and values that a line-based wire would break, and a print()."""

    def mapper(self, line):
        print("noise\ton stdout")
        self.incr_counter("我的, own", "Lines = all", 1)
        for key in ("a\tb", "c\r\nd", "\ufeff\u2028😀", b"\xff\n", None, 1, 1.0, ("x", 2)):
            yield key, [line, {"\t": b"\r"}]

    def reducer(self, key, values):
        print("more noise")
        yield key, repr(list(values))


class Large(MapReduceTask):
    """More counters than Hadoop allows, and more bytes for one key than Java holds as a line."""

    def mapper(self, line):
        if line == "bad":
            raise BadRecord("it says so")
        for number in range(100):
            self.incr_counter("Many", f"{line} {number} {'long ' * 20}", 1)
        yield from (("many", f"{number:8000}") for number in range(5000))
        yield "one", line * 30_000_000

    def reducer(self, key, values):
        self.incr_counter("Reducer", "Keys", 1)
        yield key, sum(map(len, values))


class Visits(MapReduceTask):
    """Its combiner keeps the order of the values, and so shows that of kept map output."""

    def mapper(self, line):
        if line == "bad":
            raise BadRecord("it says so")
        self.incr_counter("Mine", "Lines", 1)
        yield tuple(line.split())

    def combiner(self, user, pages):
        yield user, ">".join(pages)

    reducer = combiner


class SalesByShop(FrameTask):
    input_format = Table()
    key = ("shop", "day")

    def mapper(self, rows):
        return rows.select("shop", "day", "amount")

    def reducer(self, pairs):
        return pairs.group_by("shop", "day").agg(pl.sum("amount"))


class BestDay(MapReduceTask):
    sales = luigi.Parameter()

    def requires(self):
        where = {"backend": self.backend, "node_python": self.node_python}
        return SalesByShop(
            input_path=self.sales, output_path="viewfs://one/between", partitions=2, **where
        )

    def mapper(self, shop, day, amount):
        yield shop, (amount, day)

    def reducer(self, shop, days):
        yield shop, *max(days)


class NoneForOne(MapReduceTask):
    """A key that is None keeps its field, since another is not."""

    def mapper(self, line):
        yield None if line == "none" else line, 1

    def reducer(self, key, values):
        yield key, sum(values)


class Fails(MapReduceTask):
    def mapper(self, line):
        yield 1 / int(line), line


class HangsOnce(MapReduceTask):
    """On a node, the first try hangs. The second is as long in all, but keeps getting further."""

    def mapper(self, line):
        attempt = os.environ.get("mapreduce_task_attempt_id", "")  # noqa: SIM112
        while attempt.endswith("_0"):
            time.sleep(0.1)
        time.sleep(1 if attempt else 0)
        yield line, 1


class Waits(MapReduceTask):
    until = luigi.Parameter()

    def mapper(self, line):
        self.incr_counter("Mine", "Lines", 1)
        with unrecorded():  # The test's signals are no input of the job.
            open(f"{self.until}.started", "w").close()
            while not os.path.exists(self.until):
                time.sleep(0.2)
        yield line, 1
