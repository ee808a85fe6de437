"""The record jobs that are timed: plain generators, as a user would write them."""

from collections.abc import Iterator

from luigi_mapreduce import MapReduceTask, batched, memoized

Part = tuple[int, int]


class Words(MapReduceTask):
    """Text in; `word, count` out."""

    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            yield word, 1

    def reducer(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    combiner = reducer


class Average(MapReduceTask):
    """Lines of `name score` in; `name, average` out."""

    def mapper(self, line: str) -> Iterator[tuple[str, Part]]:
        name, score = line.split()
        yield name, (int(score), 1)

    def combiner(self, name: str, parts: Iterator[Part]) -> Iterator[tuple[str, Part]]:
        total = count = 0
        for part_total, part_count in parts:
            total += part_total
            count += part_count
        yield name, (total, count)

    def reducer(self, name: str, parts: Iterator[Part]) -> Iterator[tuple[str, int]]:
        for _, (total, count) in self.combiner(name, parts):
            yield name, total // count


class Visits(MapReduceTask):
    """Lines of `user second page bytes` in; `user, sessions, first page` out."""

    def mapper(self, line: str) -> Iterator[tuple[str, tuple[int, str]]]:
        user, second, page, _ = line.split()
        yield user, (int(second), page)

    def reducer(
        self, user: str, unsorted: Iterator[tuple[int, str]]
    ) -> Iterator[tuple[str, int, str]]:
        visits = sorted(unsorted)
        yield user, 1 + sum(b[0] - a[0] > 1800 for a, b in zip(visits, visits[1:])), visits[0][1]  # noqa: B905, RUF007


class Lengths(MapReduceTask):
    """Text in; `length, lines` out. The mapper stands for one that calls a model."""

    @memoized
    @batched(256)
    def mapper(self, lines: list[str]) -> Iterator[tuple[int, int]]:
        self.incr_counter("Model", "Records", len(lines))
        for line in lines:
            yield len(line), 1

    def reducer(self, length: int, ones: Iterator[int]) -> Iterator[tuple[int, int]]:
        yield length, sum(ones)


class HotKey(MapReduceTask):
    """Counts and adds up all the scores under one key, with no combiner."""

    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        yield "all", int(line.split()[1])

    def reducer(self, key: str, scores: Iterator[int]) -> Iterator[tuple[str, Part]]:
        count = total = 0
        for score in scores:
            count, total = count + 1, total + score
        yield key, (count, total)
