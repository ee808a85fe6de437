"""What a job gives its report to draw."""

import math

import msgspec

MOST_ITEMS, LONGEST_LABEL = 100, 200


class Chart(msgspec.Struct):
    """A chart for the report, which has either `bars` or a `grid`.

    A bar is a label and a number. A row of a grid is a label and its cells, and a cell is a label
    and whether it is set.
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
