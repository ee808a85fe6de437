"""A plain Python loop on one core: with_loop.py JOB FILE..."""

import sys

from benchmarks.peers import folds
from benchmarks.peers.folds import Part, Rows


def page_rank(file: Part) -> Rows:
    links = dict(map(folds.page_and_targets, folds.lines(file)))
    ranks = dict.fromkeys(links, 1.0)
    for _ in range(5):
        received = dict.fromkeys(links, 0.0)
        for page, targets in links.items():
            for target in targets:
                received[target] += ranks[page] / len(targets)
        ranks = {page: 0.15 + 0.85 * total for page, total in received.items()}
    return ((page, ranks[page], *targets) for page, targets in links.items())


def main(job: str, files: list[Part]) -> None:
    match job:
        case "WarmReadings":
            folds.write_lines(map(folds.warm_reading, folds.lines(*files)))
        case "SortLines":
            folds.write_lines(sorted(folds.lines(*files), key=lambda line: line[:10]))
        case "PageRank":
            folds.write_rows(page_rank(*files))
        case _:
            folds.write_rows(folds.rows_by_key(job, folds.gather(job, files)))


if __name__ == "__main__":
    main(sys.argv[1], list(map(Part, sys.argv[2:])))
