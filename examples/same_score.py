"""Who has the same score, from lines of `course,name,score`. This is SameScore as it is taught.

PYTHONPATH=examples luigi --module same_score FindTies --local-scheduler \
  --input data/same-score --trace
"""

from collections.abc import Iterator

from luigi_mapreduce import MapReduceTask


class FindTies(MapReduceTask):
    def mapper(self, line: str) -> Iterator[tuple[tuple[str, int], str]]:
        if line.strip():
            course, name, score = line.split(",")
            yield (
                (course, int(score)),
                name,
            )  # The shuffle brings together those with one course and one score.

    def reducer(
        self, course_and_score: tuple[str, int], values: Iterator[str]
    ) -> Iterator[tuple[object, int, str]]:
        names = sorted(values)
        if len(names) > 1:
            yield course_and_score, len(names), ",".join(names)
