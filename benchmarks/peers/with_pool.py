"""A multiprocessing.Pool on every core: with_pool.py JOB FILE..."""

import os
import sys
from multiprocessing import Pool

from benchmarks.peers import folds
from benchmarks.peers.folds import Part

PART_SIZE = 4 * 2**20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parts_of(path: str) -> list[Part]:
    if path.endswith(".gz"):
        return [Part(path)]
    if path.endswith(".parquet"):
        from pyarrow.parquet import read_metadata

        size, step = read_metadata(path).num_row_groups, 1
    else:
        size, step = os.path.getsize(path), PART_SIZE
    return [Part(path, range(start, start + step)) for start in range(0, size, step)]


def warm_readings(part: Part) -> str:
    return "".join(map(folds.warm_reading, folds.lines(part)))


def main(job: str, parts: list[Part]) -> None:
    """Give each core one share of the parts, and merge their dicts in this process."""
    count = len(parts)
    shares = [parts[count * core // CORES : count * (core + 1) // CORES] for core in range(CORES)]
    with Pool(CORES) as pool:
        if job == "WarmReadings":
            folds.write_lines(pool.imap(warm_readings, parts))
            return
        groups, *others = pool.starmap(folds.gather, [(job, share) for share in shares])
    merge = folds.FOLDS[job].merge
    for other in others:
        for key, value in other.items():
            groups[key] = merge(groups[key], value)
    folds.write_rows(folds.rows_by_key(job, groups))


if __name__ == "__main__":
    main(sys.argv[1], [part for path in sys.argv[2:] for part in parts_of(path)])
