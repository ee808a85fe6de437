"""A record job with one key and no combiner."""

from collections.abc import Iterator

from tasks import MapReduceTask


class HotKey(MapReduceTask):
    """Lines of `name score` in; the count and the sum of all scores out."""

    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        yield "all", int(line.split()[1])

    def reducer(self, key: str, scores: Iterator[int]) -> Iterator[tuple[str, tuple[int, int]]]:
        count = total = 0
        for score in scores:
            count, total = count + 1, total + score
        yield key, (count, total)
