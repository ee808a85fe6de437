"""What a job gives its report to draw."""

import math

import msgspec

MOST_ITEMS, LONGEST_LABEL = 100, 200


class Chart(msgspec.Struct):
    """Either `bars`, each a label and a number, or a `grid`.

    A row of a grid is a label and its cells, each of which is set or is a gap.
    """

    title: str
    bars: list[tuple[str, float]] = []
    grid: list[tuple[str, list[tuple[str, bool]]]] = []

    def __post_init__(self) -> None:
        """A job hands over rows as Polars gives them, and they must fit run.json."""
        numbers = (
            (str(label), float(value))
            for label, value in self.bars[:MOST_ITEMS]
            if value is not None
        )
        self.bars = [
            (label[:LONGEST_LABEL], value) for label, value in numbers if math.isfinite(value)
        ]
        self.grid = [
            (
                str(label)[:LONGEST_LABEL],
                [(str(cell), bool(is_set)) for cell, is_set in cells[:MOST_ITEMS]],
            )
            for label, cells in self.grid[:MOST_ITEMS]
        ]
