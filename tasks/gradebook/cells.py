"""What one cell or one line of a score sheet says, taken alone."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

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
# A spreadsheet's error, such as `#DIV/0!`, stands where a value should.
ERROR = re.compile(r"#[A-Z/0]+[!?]")
UNSAVED = "#UNSAVED!"
# What is left of a long ID that Excel took for a number.
ROUNDED_ID = r"^\d(\.\d+)?[eE]\+\d+$"
# Such as `一班`, `高一(2)班` or `Class 3`.
CLASS_NAME = re.compile(
    r"[\d一二三四五六七八九十甲乙丙丁A-Z][)）]?\s*班|(?i:\bclass[\s_-]*\w{1,3}\b)"
)

CHINESE_NAME = re.compile(f"((?![{words.LABEL_CHARACTERS}])[一-鿿]){{2,3}}")
GAP = r"[\s_.:：#*-]*"


def any_of(labels: Iterable[str]) -> str:
    """Return a pattern for Python and Polars that matches some labels, however they are spaced."""
    parts = (re.findall(r"[a-z]+|\S", label) for label in labels)
    return "(?:" + "|".join(GAP.join(map(re.escape, each)) for each in parts) + ")"


TOTAL = (
    f"(?i)^{GAP}(?:{any_of(words.TOTALS + words.FULL_MARKS)}"
    f"|(?:.*[^a-z])?{any_of(words.STATISTICS)}{GAP}{any_of(words.MEASURES)}"
    f"|.*(?:{'|'.join(words.TOTAL_ENDINGS)})|{any_of(filter(str.isalpha, words.TOTAL_ENDINGS))})"
    f"(?: ?[(（][^()（）]*[)）])?{GAP}$"
)


@lru_cache(maxsize=1 << 16)
def value(cell: str) -> float | None:
    """Return the number that a cell is meant as, even if it is no valid score.

    >>> value("85分"), value("8 / 10"), value("absent")
    (85.0, 8.0, None)
    """
    fraction = OUT_OF.fullmatch(cell)
    try:
        number = SCORE.parse(fraction[1] if fraction else cell)
    except ValueError:
        return float(cell) if cell.isdecimal() else None
    return None if number is None else float(number)


def is_mark(cell: str) -> bool:
    """Return True if a cell is a number, a mark of absence or a spreadsheet's error."""
    return value(cell) is not None or cell.casefold() in SCORE.absent or bool(ERROR.fullmatch(cell))


def plain_name(text: str) -> str:
    """A name as the result has it."""
    return (
        text if text.isascii() else re.sub(PADDED_NAME, r"\1\2", unicodedata.normalize("NFC", text))
    )


def plain_names(names: pl.Series) -> pl.Series:
    """Do what `plain_name` does to a column, and drop the line breaks round a quoted name."""
    if not names.str.contains_any([" ", "\u3000", "\r", "\n"]).any():  # Far quicker than a pattern.
        return names
    return names.str.strip_chars(" \r\n").str.replace(PADDED_NAME, "$1$2")


@lru_cache(maxsize=1 << 16)
def is_total(label: str) -> bool:
    """Return True for a label that footers have and people do not.

    >>> is_total("年级最高成绩"), is_total("Amy Total"), is_total("王平均"), is_total("Max")
    (True, True, False, False)
    """
    return bool(re.match(TOTAL, unicodedata.normalize("NFKC", label)))


def may_be_total(label: str) -> bool:
    """Return True for a label that footers have, whether or not people do."""
    return is_total(label) or fold(label) in words.TOTALS_OR_NAMES


def is_chinese_name(label: str) -> bool:
    """Return True for what is surely a Chinese name. In other scripts, labels look like names.

    >>> is_chinese_name("张三"), is_chinese_name("班均"), is_chinese_name("Amy")
    (True, False, False)
    """
    return bool(CHINESE_NAME.fullmatch(label))


def is_unlike(label: str, names: Sequence[str]) -> bool:
    """Return True if a label is far longer than some names, or has signs that they lack."""
    is_longer = len(label) > max(7, 2 + max(map(len, names), default=0))
    has_label_character = not set(label).isdisjoint(words.LABEL_CHARACTERS)
    return is_longer or has_label_character or not _scripts(label) <= _scripts("".join(names))


def _scripts(text: str) -> set[str]:
    return {unicodedata.name(each, "?").split()[0] for each in set(text) - set(" -'.")}


def is_note(cells: Sequence[str]) -> bool:
    """Return True for one cell of prose, or for cells such as `Teacher: Mr Li`.

    With a number in it, a row may be a record that was mistyped.
    """
    filled = [cell for cell in cells if cell]
    is_prose = len(filled) == 1 or all(re.match(r"[^\d:：]+[:：]", cell) for cell in filled)
    return is_prose and not re.search(r"\d", NO_SCORE.sub("", " ".join(filled)))
