"""The suits that lack a face card, from lines of `suit-rank`. This is MissingCards as it is taught.

PYTHONPATH=examples luigi --module missing_cards FindGaps --local-scheduler \
  --input data/missing-cards --trace
"""

from collections.abc import Iterator

from luigi_mapreduce import MapReduceTask

JACK_QUEEN_KING = {11, 12, 13}


class FindGaps(MapReduceTask):
    def mapper(self, line: str) -> Iterator[tuple[str, int]]:
        if line.strip():
            suit, rank = line.split("-")
            yield (
                suit,
                int(rank),
            )  # Low cards too, or a suit with no face card would never reach the reducer.

    def reducer(self, suit: str, ranks: Iterator[int]) -> Iterator[str]:
        if JACK_QUEEN_KING - set(ranks):
            yield suit
