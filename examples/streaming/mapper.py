"""A word count's mapper, as Hadoop Streaming tutorials write it."""

import sys

for line in sys.stdin:
    for word in line.split():
        print(f"{word}\t1")
