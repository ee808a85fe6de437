"""How often each word occurs: the built-in WordCount, as it is taught.

PYTHONPATH=examples luigi --module word_count CountWords --local-scheduler \
  --input data/word-count --trace
"""

from collections.abc import Iterator

from luigi_mapreduce import MapReduceTask


class CountWords(MapReduceTask):
    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            yield word, 1

    def reducer(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    # A sum of sums is the same sum, so each map task can add up its own counts first.
    combiner = reducer
