"""How many words occur once, twice and so on: one job feeding another.

PYTHONPATH=examples luigi --module two_steps CountOfCounts --local-scheduler \
  --texts examples/data/texts
"""

from collections.abc import Iterator

import luigi

from luigi_mapreduce import MapReduceTask
from tasks import WordCount


class CountOfCounts(MapReduceTask):
    """`occurrences, words` out."""

    texts = luigi.Parameter()

    columns = ("occurrences", "words")

    def requires(self) -> WordCount:
        return WordCount(input_path=self.texts, words=True, lowercase=True)

    def mapper(self, word: str, count: int) -> Iterator[tuple[int, int]]:
        yield count, 1

    def reducer(self, count: int, words: Iterator[int]) -> Iterator[tuple[int, int]]:
        yield count, sum(words)

    combiner = reducer
