"""Which column of a score sheet is what. A heading proposes a role, and the values must agree."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from luigi_mapreduce import RunError, fold
from tasks.gradebook import words
from tasks.gradebook.cells import ROUNDED_ID, is_mark, may_be_total, value
from tasks.gradebook.headings import is_class, kind_of
from tasks.gradebook.sheet import Sheet
from tasks.gradebook.sources import CLASS, SOURCE_COLUMNS

Positions = tuple[int, ...]
CODE = re.compile(r"[A-Za-z]*\d{3,}[A-Za-z]?")
RANGE = re.compile(r"(\d+)(?: *[-–] *(\d+))?")
MOST_COLUMNS = 16_384


class Columns:
    """A sheet's columns, by the cells of the rows that are not labelled as footers."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.header = sheet, sheet.header
        rows = [entry.cells for entry in sheet.entries]
        rows = [cells for cells in rows if not any(map(may_be_total, cells[:3]))] or rows
        self.cells = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
        self.cells += [[] for _ in range(len(self.cells), sheet.shape.width)]
        self.kinds = [kind_of(heading) for heading in self.header] or [None] * len(self.cells)
        self.numeric = [at for at in range(len(self.cells)) if self._is_numeric(at)]

    def _is_numeric(self, at: int) -> bool:
        counts = Counter(self.cells[at])
        numbers = sum(count for cell, count in counts.items() if value(cell) is not None)
        texts = sum(count for cell, count in counts.items() if not is_mark(cell))
        return numbers > 0 and (numbers >= texts or self.kinds[at] in ("subject", "score"))

    @cached_property
    def codes(self) -> list[int]:
        """The columns that number things, such as IDs, terms or the rows themselves."""

        def is_code(cells: list[str]) -> bool:
            if re.match(ROUNDED_ID, cells[0]):
                return True
            # Footers may spoil the last cells.
            common = [cell for cell in cells if len(cell) == len(cells[0]) and CODE.fullmatch(cell)]
            if 3 * len(common) < 2 * len(cells):
                return False
            numbers = [int(cell) for cell in common if cell.isdecimal() and cell[0] != "0"]
            return (
                not numbers
                or min(numbers) >= 10_000
                or min(numbers) >= max(1000, 0.9 * max(numbers))
            )

        def counts_rows(at: int) -> bool:
            steps = [b == str(int(a) + 1) for a, b in pairwise(self.cells[at]) if a.isdecimal()]
            is_first = not any(self.cells[:at]) and len(self.numeric) > 1
            return is_first and (
                self.header[at : at + 1] == [""]
                or (len(steps) > 1 and sum(steps) >= 0.8 * len(steps))
            )

        return [
            at
            for at, cells in enumerate(self.cells)
            if cells and (is_code(cells) or (at in self.numeric and counts_rows(at)))
        ]

    def headed(self, *kinds: str | None) -> list[int]:
        """The columns whose headings propose one of these."""
        return [at for at, kind in enumerate(self.kinds[: self.sheet.width]) if kind in kinds]

    def texts(self, *kinds: str | None) -> Positions:
        """Those of them that do not hold numbers."""
        return tuple(at for at in self.headed(*kinds) if at not in self.numeric)

    def chosen(self, wanted: str) -> Positions:
        """Return the columns that a user means by headings, positions from 1, or ranges."""
        headings = list(map(fold, self.header))
        if self._is_heading(wanted):
            parts = [wanted]
        else:
            parts = [each.strip() for each in re.split("[,，]", wanted)]
        # Headings may be numbers too. If one number given is no heading, all are positions.
        by_position = any(RANGE.fullmatch(each) and not self._is_heading(each) for each in parts)
        positions: list[int] = []
        for part in parts:
            span = RANGE.fullmatch(part)
            if span and by_position:
                positions += self._in_range(int(span[1]), int(span[2] or span[1]), part)
            elif fold(part) not in headings and fold(part) in SOURCE_COLUMNS:
                positions.append(SOURCE_COLUMNS[fold(part)])
            else:
                positions.append(self._by_heading(part))
        return tuple(dict.fromkeys(positions))

    def _is_heading(self, text: str) -> bool:
        # Folding drops a dash, which would make the range 1-2 the heading 12.
        return (
            text in self.header if RANGE.fullmatch(text) else fold(text) in map(fold, self.header)
        )

    @cached_property
    def _width(self) -> int:
        return max([len(self.cells), *(len(row.cells) for row in self.sheet.body[:50])])

    def _in_range(self, first: int, last: int, wanted: str) -> range:
        if not 1 <= first <= last <= (self._width or MOST_COLUMNS):
            raise self._no_column(f"there is no column {wanted!r}")
        return range(first - 1, last)

    def _by_heading(self, wanted: str) -> int:
        """A heading may be the lower half of one of two rows. Any word for the class will do."""
        lower = [cell for row in self.sheet.header_rows[-1:] for cell in row.cells]
        for headings in (self.header, lower):
            found = [at for at, each in enumerate(headings) if fold(each) == fold(wanted)]
            if found:
                break
        if not found and is_class(wanted):
            found = [at for at, each in enumerate(self.header) if is_class(each)] or [CLASS]
        if len(found) > 1:
            raise self._no_column(f"{len(found)} columns are headed {wanted!r}")
        if not found:
            raise self._no_column(f"there is no column {wanted!r}")
        return found[0]

    def _no_column(self, why: str) -> RunError:
        return self.refusal(why, f"Give a heading, or a position from 1 to {self._width}.")

    def names(self, taken: Positions) -> Positions:
        """The columns of the name, or none if that cannot be told."""
        named = tuple(at for at in self.texts("name") or self.headed("name") if at not in taken)
        # Beside a surname, a bare `Name` is the first name.
        bare = tuple(at for at in named if fold(self.header[at]) == "name")
        first, last = self.texts("first name") + bare, self.texts("last name")
        if len(first) == len(last) == 1 and named == bare:
            return first + last
        texts = [
            at
            for at in self.texts(None, "first name", "last name")
            if self.cells[at] and at not in taken
        ]
        unknown = [at for at in texts if at not in self.codes]
        if named or not unknown:
            found = (
                named or self.headed("id") or [at for at in self.codes if self.kinds[at] is None]
            )
            return tuple(found) if len(found) == 1 else ()
        # Under unknown headings it is the first column of text, if no other is as varied.
        variety = [len(set(self.cells[at])) / len(self.cells[at]) for at in unknown]
        is_plain = sum(map(bool, self.cells)) - len(taken) == 2 or not any(
            self.header[unknown[0] :][:1]
        )
        return (
            (unknown[0],)
            if is_plain or (variety[0] > 0.6 and max(variety[1:], default=0) <= 0.5)
            else ()
        )

    def are_headed_names(self, positions: Positions) -> bool:
        """Whether these are the columns of the name by their headings alone."""
        return self.names(()) == positions and all(self.kinds[at] for at in positions)

    def is_blank(self, at: int) -> bool:
        """Whether a column has nothing but marks of absence."""
        return at not in self.numeric and all(map(is_mark, self.cells[at]))

    def title(self, at: int) -> str:
        """What to call a column."""
        return "".join(self.header[at : at + 1]) or f"column {at + 1}"

    def ids(self, names: Positions) -> list[int]:
        """Return the columns of IDs: numbers or addresses, each of which has one name."""

        def is_id(at: int) -> bool:
            if self.cells[at] and re.match(ROUNDED_ID, self.cells[at][0]):
                return True
            if at not in self.codes and {"@" in cell for cell in self.cells[at]} != {True}:
                return False
            rows = [
                entry.cells for entry in self.sheet.entries if re.search(r"[\d@]", entry.cells[at])
            ]
            return len({row[at] for row in rows}) == len(
                {(row[at], *(row[n] for n in names if 0 <= n < len(row))) for row in rows}
            )

        headed = [
            at
            for at, heading in enumerate(self.header)
            if heading and fold(heading) not in words.OCCASIONS
        ]
        return [at for at in headed if self.kinds[at] == "id" or is_id(at)]

    def refusal(
        self, why: str, advice: str, shown: Collection[int] = (), remarks: Mapping[int, str] = {}
    ) -> RunError:
        """An error that lists some columns, or all, with their first values."""
        lines = [
            f"  {at + 1}  {self.title(at)}: {', '.join(cell[:20] for cell in self.cells[at][:4])}"
            + (f"  ({remarks[at]})" if at in remarks else "")
            for at in sorted(shown) or range(len(self.cells))
            if self.cells[at] or any(self.header[at : at + 1])
        ]
        return self.sheet.head.refusal("\n".join([f"{why}:", *lines[:60], advice]))

    def flag(self, positions: Sequence[int]) -> str:
        """Return columns as a flag takes them: by their headings, if those are enough."""
        counts = Counter(map(fold, self.header))
        sources = {at: name for name, at in SOURCE_COLUMNS.items()} | {CLASS: "class"}

        def word(at: int) -> str:
            heading = sources[at] if at < 0 else "".join(self.header[at : at + 1])
            is_enough = re.fullmatch(r"[^\d,，'-][^,，']*", heading) and counts[fold(heading)] == 1
            return heading if is_enough or at < 0 else str(at + 1)

        return ",".join(map(word, positions))
