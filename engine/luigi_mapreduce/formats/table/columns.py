"""The kinds of column that a job can ask a table for, and how their cells are read."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache

import polars as pl

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.text.dialect import PADDING, SEMICOLON, Dialect
from luigi_mapreduce.formats.write.tsv import NUMBER

WHOLE_DIGITS = 12
PLAIN_NUMBER = rf"^-?[0-9]{{1,{WHOLE_DIGITS}}}(\.[0-9]{{1,{NUMBER.scale}}})?$"
TYPED_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2})?")
SHEET_ERRORS = [
    "#N/A",
    "#REF!",
    "#VALUE!",
    "#NAME?",
    "#DIV/0!",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
]
# Stands in a workbook's cell whose formula was saved without its value.
UNSAVED = "#UNSAVED!"
UNSAVED_REASON = (
    "is a formula with no saved value. "
    "Open the file in a spreadsheet, let it calculate, and save it"
)
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """Return a heading without its case, width and spacing, which is how headings are compared.

    Examples:
        >>> fold("Student ID") == fold("student_id")
        True
    """
    return re.sub(r"[\s_\-.:#*\ufeff\u200b]+", "", unicodedata.normalize("NFKC", text).casefold())


@dataclass(frozen=True)
class Column:
    """Found under its own name, or one of `headings`."""

    headings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Text(Column):
    """A Table's column of text, with accents composed and the spaces round it removed.

    It is found under its own name, or one of `headings`. An empty cell, or an error such as `#N/A`,
    makes a bad record.
    """

    tidy: Callable[[pl.Series], pl.Series] | None = None
    """A function that cleans the cells. It is applied only to blocks that are not plain ASCII."""


@dataclass(frozen=True)
class Number(Column):
    """A Table's column of exact decimals, found under its own name or one of `headings`."""

    absent: frozenset[str] = frozenset()
    """Cells, in lower case, that mean no value. Their rows are skipped."""
    words: Mapping[str, int] = field(default_factory=dict)
    """Words, in lower case, that stand for numbers, as in `{"k": 13}`."""
    units: tuple[str, ...] = ()
    """What may follow the number. With `%`, a workbook's cell that shows 85% is 85."""

    @property
    def numeric_marks(self) -> list[str]:
        """Those that look like numbers, such as -1 for absent."""
        return sorted(filter(is_number, (*self.absent, *self.words)))

    def parse(self, cell: str, dialect: Dialect = SEMICOLON) -> Decimal | None:
        """The number in a cell, or None if it is absent. Raises ValueError with the reason."""
        text = (
            unicodedata.normalize("NFKC", cell)
            .strip(PADDING + "\r\n")
            .casefold()
            .replace("−", "-")
            .replace("。", ".")
        )
        if text in self.absent:
            return None
        if text in self.words:
            return Decimal(self.words[text])
        text = next(
            (text.removesuffix(unit).rstrip() for unit in self.units if text.endswith(unit)), text
        )
        if cell == UNSAVED:
            raise ValueError(UNSAVED_REASON)
        if not TYPED_NUMBER.fullmatch(text):
            raise ValueError(f"{excerpt(cell, 40)} is not a number")
        if THOUSANDS.fullmatch(text) and dialect != SEMICOLON:
            raise ValueError(f"{cell!r} may be {text.replace(',', '')} or {text.replace(',', '.')}")
        number = Decimal(text.replace(",", "."))
        if abs(number) >= 10**WHOLE_DIGITS or 10**NUMBER.scale % number.as_integer_ratio()[1]:
            raise ValueError(
                f"{excerpt(cell, 40)} has over {WHOLE_DIGITS} digits or {NUMBER.scale} decimals"
            )
        return number

    def accepts(self, cell: str) -> bool:
        """Whether a cell is meant as one of this column's."""
        if cell.isdecimal():
            return True
        try:
            self.parse(cell)
        except ValueError:
            return is_number(cell)
        return True

    def read(self, cells: pl.Series, dialect: Dialect) -> tuple[pl.Series, list[str]]:
        """The numbers, null where there is none, and the distinct cells that are at fault."""
        whole = cells.cast(pl.Int32, strict=False)
        if not (whole.has_nulls() or self.numeric_marks):
            return whole.cast(NUMBER), []
        cells = cells.cast(pl.String)
        is_plain = cells.str.contains(PLAIN_NUMBER)
        if self.numeric_marks:
            is_plain &= ~cells.is_in(self.numeric_marks)
        plain = pl.select(pl.when(is_plain).then(cells.cast(NUMBER, strict=False))).to_series()
        known: dict[str, Decimal] = {}
        faulty = []
        # What is left is few distinct marks and spellings, however many rows have them.
        for cell in cells.filter(plain.is_null()).drop_nulls().unique():
            try:
                if (number := self.parse(cell, dialect)) is not None:
                    known[cell] = number
            except ValueError:
                faulty.append(cell)
        if known:
            values = pl.Series([f"{number:f}" for number in known.values()]).cast(NUMBER)
            plain = plain.fill_null(
                cells.replace_strict(list(known), values, default=None, return_dtype=NUMBER)
            )
        return plain, faulty


def is_number(cell: str) -> bool:
    """Whether a cell is a number, however it is typed."""
    return cell.isdecimal() or bool(TYPED_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell)))
