"""What the user said of the score sheets, and the advice that asks for more."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from luigi_mapreduce import fold


class Choices(NamedTuple):
    """The columns of each role, the rows that are or are not students, and what the job needs."""

    columns: dict[str, str]
    keep_totals: bool = False
    keep_names: str = ""
    skip_names: str = ""
    labelled_footers: bool = False
    tells_students_apart: bool = False
    needs_full_marks: bool = False
    lists_ties: bool = False

    def keeps(self, *labels: str) -> bool:
        """Return True if a row with these labels is a student, whatever it looks like."""
        return self.keep_totals or _lists(self.keep_names, labels)

    def skips(self, *labels: str) -> bool:
        """Return True if a row with these labels is no student."""
        return _lists(self.skip_names, labels)

    def headings(self) -> set[str]:
        """Return the headings that the user gave, folded."""
        given = [each for each in self.columns.values() if not each.isdecimal()]
        return {fold(part) for each in given for part in (each, *split(each))} - {""}


def split(items: str) -> list[str]:
    """Cut a flag's value at its commas.

    >>> split("a, b，c")
    ['a', 'b', 'c']
    """
    return [item.strip() for item in re.split("[,，]", items)]


def column_advice(roles: Sequence[str]) -> str:
    """Return the advice that names the flags of these columns."""
    flags = " ".join(f"--{role}-column N" for role in roles if role in ("name", "course", "score"))
    return f"Say which column is what, by heading or by position from 1: {flags}."


def either(text: str, label: str, other: str) -> str:
    """Say that a row may be a student or `other`, and what settles it."""
    return (
        f"{text[:200]!r} may be a student, or {other}.\n"
        f"If it is a student, give --keep-names {quoted(label)}. "
        f"If not, give --skip-names {quoted(label)}."
    )


def quoted(text: str) -> str:
    """Quote a text for pasting into a shell."""
    return "'" + text.replace("'", "'\\''") + "'"


def listed(items: Sequence[str], most: int = 12) -> str:
    """Return the first few items, and how many more there are.

    >>> listed(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def _lists(names: str, labels: Collection[str]) -> bool:
    """A label may have commas of its own, as `Lee, Amy` has."""
    if not names:
        return False
    given = f",{','.join(split(names))},"
    return any(label and f",{','.join(split(label))}," in given for label in labels)
