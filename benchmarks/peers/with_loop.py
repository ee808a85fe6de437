"""A plain Python loop: with_loop.py JOB INPUT OUTPUT"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from benchmarks.peers.visits import summary, visit


def word_count(lines: Iterable[str]) -> Iterator[str]:
    counts = Counter[str]()
    for line in lines:
        counts.update(line.split())
    for word in sorted(counts):
        yield f"{word}\t{counts[word]}\n"


def average_score(lines: Iterable[str]) -> Iterator[str]:
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for line in lines:
        name, score = line.split()
        entry = totals[name]
        entry[0] += int(score)
        entry[1] += 1
    for name in sorted(totals):
        total, count = totals[name]
        yield f"{name}\t{total // count}\n"


def visits(lines: Iterable[str]) -> Iterator[str]:
    groups = defaultdict(list)
    for line in lines:
        user, value = visit(line)
        groups[user].append(value)
    for user in sorted(groups):
        yield f"{user}\t{summary(groups[user])}\n"


JOBS = {"Words": word_count, "Average": average_score, "Visits": visits}

if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    with open(source, encoding="utf-8") as reader, open(output, "w", encoding="utf-8") as writer:
        writer.writelines(JOBS[job](reader))
