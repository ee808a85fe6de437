"""mrjob: with_mrjob.py --job JOB --runner local --output-dir OUTPUT INPUT"""

import sys
from collections.abc import Iterator, Sequence

from mrjob.job import MRJob
from mrjob.protocol import TextProtocol

from benchmarks.peers.visits import summary, visit


class Job(MRJob):  # type: ignore[misc]
    OUTPUT_PROTOCOL = TextProtocol

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--job")


class Words(Job):
    def mapper(self, _: None, line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            yield word, 1

    def combiner(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    def reducer(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, str]]:
        yield word, str(sum(counts))


class Average(Job):
    def mapper(self, _: None, line: str) -> Iterator[tuple[str, tuple[int, int]]]:
        name, score = line.split()
        yield name, (int(score), 1)

    def combiner(
        self, name: str, totals: Iterator[Sequence[int]]
    ) -> Iterator[tuple[str, list[int]]]:
        yield name, [sum(column) for column in zip(*totals, strict=True)]

    def reducer(self, name: str, totals: Iterator[Sequence[int]]) -> Iterator[tuple[str, str]]:
        total, count = map(sum, zip(*totals, strict=True))
        yield name, str(total // count)


class Visits(Job):
    def mapper(self, _: None, line: str) -> Iterator[tuple[str, tuple[int, str]]]:
        yield visit(line)

    def reducer(
        self, user: str, visits: Iterator[Sequence[int | str]]
    ) -> Iterator[tuple[str, str]]:
        yield user, summary(visits)


if __name__ == "__main__":
    JOBS = {job.__name__: job for job in Job.__subclasses__()}
    JOBS[sys.argv[sys.argv.index("--job") + 1]].run()
