"""An mrjob script in two steps, which finds the word that most often follows each word."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from mrjob.job import MRJob
from mrjob.step import MRStep

Pairs = Iterator[tuple[Any, Any]]


class NextWord(MRJob):  # type: ignore[misc]
    def steps(self) -> list[MRStep]:
        counting = MRStep(mapper=self.list_neighbours, reducer=self.count_neighbours)
        return [counting, MRStep(reducer=self.pick_commonest)]

    def list_neighbours(self, _: None, line: str) -> Pairs:
        for neighbours in pairwise(line.split()):
            yield neighbours, 1

    def count_neighbours(self, neighbours: list[str], ones: Iterator[int]) -> Pairs:
        word, following = neighbours
        yield word, (sum(ones), following)

    def pick_commonest(self, word: str, counted: Iterator[list[Any]]) -> Pairs:
        _, following = max(counted)
        yield word, following


if __name__ == "__main__":
    NextWord.run()
