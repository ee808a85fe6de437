"""Hadoop Streaming programs for each station's highest reading: highest_reading.py map|reduce"""

import sys
from itertools import groupby
from operator import itemgetter


def map_lines() -> None:
    for line in sys.stdin:
        station, _, value = line.split()
        sys.stdout.write(f"{station}\t{value}\n")


def reduce_lines() -> None:
    for station, pairs in groupby(map(str.split, sys.stdin), itemgetter(0)):
        highest = max(float(value) for _, value in pairs)
        sys.stdout.write(f"{station}\t{highest}\n")


if __name__ == "__main__":
    {"map": map_lines, "reduce": reduce_lines}[sys.argv[1]]()
