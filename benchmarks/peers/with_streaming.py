"""AverageScore as a plain Hadoop Streaming script: with_streaming.py map|reduce"""

import sys
from itertools import groupby
from operator import itemgetter


def mapper() -> None:
    for line in sys.stdin:
        name, score = line.split()
        sys.stdout.write(f"{name}\t{score}\n")


def reducer() -> None:
    for name, pairs in groupby((line.split("\t") for line in sys.stdin), itemgetter(0)):
        scores = [int(score) for _, score in pairs]
        sys.stdout.write(f"{name}\t{sum(scores) // len(scores)}\n")


if __name__ == "__main__":
    {"map": mapper, "reduce": reducer}[sys.argv[1]]()
