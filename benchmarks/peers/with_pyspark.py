"""PySpark's RDD API in local mode: with_pyspark.py JOB FILE...

Its rows are left unsorted, but for those of SortLines.
"""

import json
import os
import sys
from operator import add
from typing import Any

from pyspark.sql import SparkSession

from benchmarks.peers import folds

SETTINGS: dict[str, Any] = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.driver.memory": "4g",
}


def rows_of(spark: Any, job: str, files: list[str]) -> Any:
    lines = spark.sparkContext.textFile(",".join(files))
    bought = lines.map(json.loads).filter(lambda event: event["kind"] == "buy")
    match job:
        case "SpendingByUser":
            return bought.map(lambda event: (event["user"], event["cents"])).reduceByKey(add)
        case "RevenueByItem":
            orders = spark.read.csv(files, header=True).rdd
            amounts = orders.map(lambda row: (row.item, int(row.quantity) * float(row.price)))
            return amounts.reduceByKey(add)
        case "SalesByShop":
            sales = spark.read.parquet(*files).select("shop", "cents").rdd
            return sales.map(tuple).reduceByKey(add)
        case "DocumentsByWord":
            return documents_by_word(spark.sparkContext.wholeTextFiles(",".join(files)))
        case "NamedOrders":
            customers, orders = (spark.read.csv(path, header=True).rdd for path in files)
            joined = customers.map(tuple).join(orders.map(lambda row: (row.customer, row.item)))
            return joined.map(lambda pair: (pair[0], *pair[1]))
        case "DailyMeans":
            pairs = lines.map(str.split).map(lambda row: ((row[0], int(row[1])), float(row[2])))
            return pairs.groupByKey().map(lambda pair: (*pair[0], sum(pair[1]) / len(pair[1])))
        case "LastPurchase" | "LastPurchaseOfDicts":
            pairs = bought.map(lambda e: (e["user"], (e["time"], e["page"], e["cents"])))
            return pairs.reduceByKey(max).map(lambda pair: (pair[0], *pair[1][1:]))
        case "WarmReadings":
            return lines.map(folds.warm_reading).filter(bool).map(lambda line: [line[:-1]])
        case "SortLines":
            return lines.map(lambda line: (line[:10], line[11:])).sortByKey()
        case "PageRank":
            return page_rank(lines, spark.sparkContext.defaultParallelism)
        case "OneJob":
            return lines.map(str.split).mapValues(int).reduceByKey(add)
    raise ValueError(f"There is no PySpark program for {job}.")


def documents_by_word(texts: Any) -> Any:
    named = texts.map(lambda pair: (os.path.basename(pair[0]), pair[1]))
    by_word = named.flatMapValues(str.split).map(lambda pair: pair[::-1]).groupByKey()
    return by_word.mapValues(lambda names: ",".join(sorted(set(names))))


def page_rank(lines: Any, partitions: int) -> Any:
    def shares(pair: Any) -> list[tuple[int, float]]:
        page, (targets, rank) = pair
        return [(page, 0.0), *((target, rank / len(targets)) for target in targets)]

    links = lines.map(folds.page_and_targets).partitionBy(partitions).cache()
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(5):
        received = links.join(ranks, partitions).flatMap(shares).reduceByKey(add, partitions)
        ranks = received.mapValues(lambda total: 0.15 + 0.85 * total)
    return ranks.join(links, partitions).map(lambda pair: (pair[0], pair[1][0], *pair[1][1]))


if __name__ == "__main__":
    with SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate() as session:
        rows_of(session, sys.argv[1], sys.argv[2:]).map(folds.as_text).saveAsTextFile("result")
