"""mappers_alone.py JOB INPUT: the limit for a record job.

It starts as a job does, calls the mapper on every line on every core, and keeps nothing.
"""

import gc
import os
import sys
from collections import deque
from itertools import chain, pairwise
from multiprocessing import get_context

from benchmarks import record_jobs

PARTS_A_CORE = 4


def map_part(start: int, end: int) -> None:
    with open(source, "rb") as file:
        file.seek(start)
        lines = file.read(end - start).decode().splitlines()
    deque(chain.from_iterable(map(job.mapper, lines)), maxlen=0)


def line_start(offset: int) -> int:
    with open(source, "rb") as file:
        file.seek(offset)
        return offset + len(file.readline()) if offset else 0


if __name__ == "__main__":
    job, source = getattr(record_jobs, sys.argv[1])(), sys.argv[2]
    gc.disable()
    size, parts = os.path.getsize(source), PARTS_A_CORE * (os.cpu_count() or 1)
    with get_context("fork").Pool() as pool:
        pool.starmap(
            map_part, pairwise(line_start(size * part // parts) for part in range(parts + 1)), 1
        )
