"""Dask's bag on a running cluster: with_bag.py JOB FILE SCHEDULER

Its rows are left unsorted.
"""

import sys
from itertools import pairwise
from typing import Any

import dask.bag
from distributed import Client

BLOCK_SIZE = "16MiB"


def rows_of(job: str, path: str) -> Any:
    bag: Any = dask.bag
    fields = bag.read_text(path, blocksize=BLOCK_SIZE).map(str.split)
    match job:
        case "Words":
            return fields.flatten().frequencies()
        case "Average":
            parts = fields.foldby(0, add_score, (0, 0), add_parts, (0, 0))
            return parts.starmap(lambda name, part: (name, part[0] // part[1]))
        case "Visits":
            visits = fields.map(lambda row: (row[0], int(row[1]), row[2]))
            return visits.groupby(lambda visit: visit[0]).starmap(sessions)
    raise ValueError(f"There is no bag program for {job}.")


def add_score(part: tuple[int, int], row: list[str]) -> tuple[int, int]:
    return part[0] + int(row[1]), part[1] + 1


def add_parts(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    return one[0] + other[0], one[1] + other[1]


def sessions(user: str, unsorted: list[tuple[str, int, str]]) -> tuple[str, int, str]:
    visits = sorted(unsorted)
    return user, 1 + sum(b[1] - a[1] > 1800 for a, b in pairwise(visits)), visits[0][2]


if __name__ == "__main__":
    with Client(sys.argv[3]), open("result.tsv", "w", encoding="utf-8") as result:
        lines = rows_of(sys.argv[1], sys.argv[2]).map(lambda row: "\t".join(map(str, row)) + "\n")
        result.writelines(lines.compute())
