"""A word count's reducer, as Hadoop Streaming tutorials write it. It serves as the combiner too."""

import sys
from itertools import groupby

for word, pairs in groupby(
    (line.rstrip("\n").split("\t") for line in sys.stdin), lambda pair: pair[0]
):
    print(f"{word}\t{sum(int(count) for _, count in pairs)}")
