"""Lines of a table that are there for the reader, and hold no record."""

import re
from collections.abc import Sequence

# A ruled line, a comment, a code fence, Excel's hint of the separator, a labelled note, a page number,
# or the count of rows that a database prints.
REMARK = re.compile(
    r"[-=_+*~|:\s\x1a]+$|#+ |```|sep=|(notes?|source|注|备注|说明)\s*[:：]|page \d+ of \d+$"
    r"|\(\d+ rows?( affected)?\)$|\d+ rows? (in set|selected)",
    re.IGNORECASE,
)
# `Teacher: Mr Li`, but not `Amy: 80`.
LABELLED = re.compile(r"[^\d:：]+[:：](?!\s*[\d.,]+\s*[分%]?$)")
DATE_OR_TIME = re.compile(r"\d+([-/.])\d+\1\d+|\d+:\d\d(:\d\d)?|\d+[年月日]|(?<!\d)(19|20)\d\d(?!\d)")


def is_remark(cells: Sequence[str]) -> bool:
    return bool(REMARK.match(" ".join(cells).strip()))


def is_lone_cell(cells: Sequence[str]) -> bool:
    return sum(map(bool, cells)) == 1


def is_note(cells: Sequence[str]) -> bool:
    """Labelled cells, or one of prose. With a number in it, that may be a record whose separator was mistyped."""
    if not is_lone_cell(cells):
        return all(map(LABELLED.match, filter(None, cells)))
    return not re.search(r"\d", DATE_OR_TIME.sub("", "".join(cells)))
