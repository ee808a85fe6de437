"""An ordinary mrjob script in two steps. It knows nothing of Luigi, and MrJob runs it as it is."""

from collections.abc import Iterator

from mrjob.job import MRJob
from mrjob.step import MRStep


class TopWord(MRJob):  # type: ignore[misc]
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--min-length", type=int, default=1)

    def steps(self) -> list[MRStep]:
        return [MRStep(mapper=self.words, reducer=self.count), MRStep(reducer=self.most_used)]

    def words(self, _: None, line: str) -> Iterator[tuple[str, int]]:
        for word in line.lower().split():
            if len(word) >= self.options.min_length:
                yield word, 1

    def count(self, word: str, ones: Iterator[int]) -> Iterator[tuple[None, tuple[int, str]]]:
        yield None, (sum(ones), word)

    def most_used(self, _: None, counts: Iterator[tuple[int, str]]) -> Iterator[tuple[str, int]]:
        count, word = max(counts)
        yield word, count


if __name__ == "__main__":
    TopWord.run()
