"""What one cell or one line of a score sheet says, taken alone."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from luigi_mapreduce import Number, fold
from tasks.gradebook import words

SCORE = Number(absent=frozenset(words.ABSENT), units=("分", "%"))
# Rosters pad a Chinese name of two characters to the width of three.
PADDED_NAME = r"^([一-鿿])\s+([一-鿿])$"
OUT_OF = re.compile(r"([\d.]+) */ *[\d.]+")
# A date, a time, a class or a number of people.
NO_SCORE = re.compile(
    r"\d+([-/.])\d+\1\d+|\d+:\d\d(:\d\d)?|\d+[年月日班人]|(?<!\d)(19|20)\d\d(?!\d)"
)
TOTALS, TOTALS_OR_NAMES = (
    frozenset(map(fold, words.TOTALS)),
    frozenset(map(fold, words.TOTALS_OR_NAMES)),
)


@lru_cache(maxsize=1 << 16)
def value(cell: str) -> float | None:
    """The number that a cell is meant as, near enough to judge it by. `8 / 10` has one, though it is no valid score."""
    try:
        number = SCORE.parse(found[1] if (found := OUT_OF.fullmatch(cell)) else cell)
    except ValueError:
        return float(cell) if cell.isdecimal() else None
    return None if number is None else float(number)


def is_mark(cell: str) -> bool:
    """Whether a cell is a number, or says that there is none."""
    return value(cell) is not None or cell.casefold() in SCORE.absent


def plain_name(text: str) -> str:
    """A name as the result has it."""
    return (
        text if text.isascii() else re.sub(PADDED_NAME, r"\1\2", unicodedata.normalize("NFC", text))
    )


def is_total(label: str) -> bool:
    """Whether a label is one that footers have and people do not."""
    return fold(label) in TOTALS or label.lower().rstrip(":：").endswith(words.TOTAL_ENDINGS)


def may_be_total(label: str) -> bool:
    """Whether a label is one that footers have."""
    return is_total(label) or fold(label) in TOTALS_OR_NAMES


def is_note(cells: Sequence[str]) -> bool:
    """One cell of prose, or cells such as `Teacher: Mr Li`. With a number, it may be a record that was mistyped."""
    filled = [cell for cell in cells if cell]
    is_prose = len(filled) == 1 or all(re.match(r"[^\d:：]+[:：]", cell) for cell in filled)
    return is_prose and not re.search(r"\d", NO_SCORE.sub("", " ".join(filled)))
