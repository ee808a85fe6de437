"""For each word, the files that hold it.

PYTHONPATH=examples luigi --module inverted_index InvertedIndex --local-scheduler \
  --input examples/data/texts
"""

import os
import re
from collections.abc import Iterator

import luigi

from tasks import MapReduceTask


class InvertedIndex(MapReduceTask):
    """Text in; `word, files` out."""

    stop_words = luigi.Parameter(
        default=os.path.join(os.path.dirname(__file__), "data", "stop-words.txt")
    )

    columns = ("word", "files")

    def extra_files(self) -> list[str]:
        return [self.stop_words]

    def init_mapper(self) -> None:
        with open(self.side_file(self.stop_words), encoding="utf-8") as file:
            self.stopped = set(file.read().split())

    def mapper(self, line: str) -> Iterator[tuple[str, str]]:
        for word in re.findall(r"\w+", line.lower()):
            if word in self.stopped:
                self.incr_counter("Index", "Stop words", 1)
            else:
                yield word, os.path.basename(self.current_file)

    def combiner(self, word: str, files: Iterator[str]) -> Iterator[tuple[str, str]]:
        for file in sorted(set(files)):
            yield word, file

    def reducer(self, word: str, files: Iterator[str]) -> Iterator[tuple[str, str]]:
        yield word, ",".join(sorted(set(files)))
