"""The full marks of each column of scores."""

from luigi_mapreduce import fold
from tasks.gradebook import words
from tasks.gradebook.cells import value
from tasks.gradebook.footers import Footers
from tasks.gradebook.headings import full_marks
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sheet import row_cell

FULL_MARKS_LABELS = frozenset(map(fold, words.FULL_MARKS))


class Scale:
    """What a sheet's headings, percent signs and rows of full marks say."""

    def __init__(self, columns: Columns, rows: Footers) -> None:
        self._columns, self._rows = columns, rows

    def maxima(self, scores: Positions) -> tuple[tuple[int, str], ...]:
        """Return the positions whose headings give full marks, each with the highest given."""
        stated = {at: self._stated(at) for at in scores}
        return tuple(
            (at, str(max(filter(None, marks))))
            for at, marks in stated.items()
            if None not in marks and not self._is_in_percent(at)
        )

    def full_marks(self, at: int) -> str:
        """Return a column's full marks. Raises RunError unless the sheet gives just one."""
        if self._is_in_percent(at):
            return "100"
        found: set[float | None] = {*self._stated(at)}
        if found == {None}:
            rows = [each for each in self._rows.footers if fold(each.name) in FULL_MARKS_LABELS]
            found = {value(row_cell(line.entry.row, at)) for line in rows}
        if len(found) != 1 or not all(found):
            raise self._columns.sheet.head.refusal(
                f"--pass-mark is a percentage, but the full marks of {self._columns.title(at)} are "
                "unknown or vary. Put them in its heading, as in Math (out of 150) or 语文(150分), "
                "or give --pass-mark in points, without the percent sign."
            )
        return f"{found.pop():g}"

    def _stated(self, at: int) -> set[int | None]:
        others = (row_cell(row, at) for row in self._columns.sheet.other_headers())
        return set(map(full_marks, [self._columns.title(at), *others]))

    def _is_in_percent(self, at: int) -> bool:
        cells = (row_cell(line.entry.row, at) for line in self._rows.students)
        return {cell.endswith("%") for cell in cells if value(cell) is not None} == {True}
