"""PySpark's RDD API in local mode: with_pyspark.py JOB INPUT OUTPUT"""

import sys
from operator import add

from pyspark import RDD, SparkConf, SparkContext

from benchmarks.peers.visits import summary, visit

SETTINGS = [
    ("spark.driver.bindAddress", "127.0.0.1"),
    ("spark.driver.host", "127.0.0.1"),
    ("spark.ui.enabled", "false"),
    ("spark.driver.memory", "4g"),
]


def word_count(lines: RDD[str]) -> RDD[str]:
    counts = lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add)
    return counts.cache().sortByKey().map(lambda pair: f"{pair[0]}\t{pair[1]}")


def average_score(lines: RDD[str]) -> RDD[str]:
    def parse(line: str) -> tuple[str, tuple[int, int]]:
        name, score = line.split()
        return name, (int(score), 1)

    totals = lines.map(parse).reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1]))
    averages = totals.mapValues(lambda total: total[0] // total[1])
    return averages.cache().sortByKey().map(lambda pair: f"{pair[0]}\t{pair[1]}")


def visits(lines: RDD[str]) -> RDD[str]:
    return lines.map(visit).groupByKey().mapValues(summary).cache().sortByKey().map("\t".join)


# Each caches before sortByKey, which reads its input three times.
JOBS = {"Words": word_count, "Average": average_score, "Visits": visits}

if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    with SparkContext("local[*]", job, conf=SparkConf().setAll(SETTINGS)) as spark:
        JOBS[job](spark.textFile(source)).saveAsTextFile(output)
