"""Lines of a table that are there for the reader, and hold no record."""

import re
from collections.abc import Sequence

# A ruled line, a comment, a code fence, Excel's hint of the separator, a labelled note, a page number,
# or the count of rows that a database prints.
REMARK = re.compile(
    r"[-=_+*~|:\s\x1a]+$|#+ |```|sep=|(notes?|source|注|备注|说明)\s*[:：]|page \d+ of \d+$"
    r"|\(\d+ rows?( affected)?\)$|\d+ rows? (in set \(.*\)|selected\.?)$",
    re.IGNORECASE,
)
LABELLED = re.compile(r"[^\d:：]+[:：]")
# A date, a time, a class or a number of people.
NO_SCORE = re.compile(r"\d+([-/.])\d+\1\d+|\d+:\d\d(:\d\d)?|\d+[年月日班人]|(?<!\d)(19|20)\d\d(?!\d)")


def is_remark(cells: Sequence[str]) -> bool:
    return bool(REMARK.match(" ".join(cells).strip()))


def is_lone_cell(cells: Sequence[str]) -> bool:
    return sum(map(bool, cells)) == 1


def is_note(cells: Sequence[str]) -> bool:
    """One cell of prose, or cells such as `Teacher: Mr Li`. With a number, it may be a record that was mistyped."""
    is_prose = is_lone_cell(cells) or all(map(LABELLED.match, filter(None, cells)))
    return is_prose and not re.search(r"\d", NO_SCORE.sub("", " ".join(cells)))
