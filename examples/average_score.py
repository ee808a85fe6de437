"""Each student's average, from lines of `name score`: the built-in AverageScore, as it is taught.

PYTHONPATH=examples luigi --module average_score AverageScores --local-scheduler \
  --input data/average-score --trace
"""

from collections.abc import Iterator

from luigi_mapreduce import MapReduceTask


class AverageScores(MapReduceTask):
    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        if line.strip():
            name, score = line.split()
            yield name, int(score)

    # This cannot also be the combiner: an average of averages is not the average.
    def reducer(self, name: str, values: Iterator[int]) -> Iterator[tuple[str, int]]:
        scores = list(values)
        yield name, sum(scores) // len(scores)
