"""What a job gives its report to draw."""

import msgspec


class Chart(msgspec.Struct):
    """Either `bars`, each a label and a number, or a `grid`, whose rows are a label and cells that are set or gaps."""

    title: str
    bars: list[tuple[str, float]] = []
    grid: list[tuple[str, list[tuple[str, bool]]]] = []
