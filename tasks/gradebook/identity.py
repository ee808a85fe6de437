"""What a sheet says of who a row belongs to. The mappers pass it on as hidden columns."""

import re

from luigi_mapreduce import fold
from tasks.gradebook import words
from tasks.gradebook.long_files import LONGEST_ROSTER
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sources import SOURCE

STUDENT_ID, EXAM_ID, GROUPS = (
    frozenset(map(fold, each)) for each in (words.STUDENT_ID, words.EXAM_ID, words.GROUPS)
)
# A shorter number may start again in each class.
LONG_ID = r"^[^.]{5,}$"

Fields = dict[str, Positions]
Labels = dict[str, tuple[str, ...]]


def evidence(columns: Columns, fields: Fields, ids: list[int]) -> tuple[Fields, Labels]:
    """Return the hidden columns by which the reducer tells students of one name apart.

    `_id` is a student's for good, and `_number` may be theirs in one exam alone. `_paper` and
    `_column` say what a score is for, where a student has it once. `_flags` is for the advice.
    """
    sheet, names, scores = columns.sheet, fields["name"], fields["score"]
    if _is_settled(columns, names, ids):
        return {}, {}
    free = {at: fold(text) for at, text in enumerate(columns.header) if at not in names + scores}
    ids = [at for at in ids if at in free and not _counts_rows(columns, at)]
    lasting = [at for at in ids if _is_lasting(columns, at)]
    found = {
        "_class": tuple(at for at in free if free[at] in GROUPS),
        "_id": tuple(lasting[:1]),
        "_number": () if lasting else tuple(ids[:1]),
    }
    is_wide = len(scores) > 1 or columns.kinds[scores[0] : scores[0] + 1] == ["subject"]
    is_long = not sheet.is_whole or len(sheet.entries) > LONGEST_ROSTER
    if is_long and sheet.shape.width == 2 and not is_wide and not columns.header:
        return {}, {}
    flags = [
        columns.flag(each) for each in (found["_class"], found["_id"] + found["_number"], names)
    ]
    labels = {"_flags": ("\0".join(flags),) * len(scores)}
    if is_wide:
        labels["_column"] = tuple(map(str, scores))
    # A pair for each of a large log's students and courses would take long to shuffle.
    if is_wide or found["_class"] or (columns.header and sheet.is_whole):
        papers = [at for at in free if free[at] in words.OCCASIONS or columns.kinds[at] == "course"]
        found["_paper"] = tuple(papers)
        labels.update({} if papers else {"_paper": ("",) * len(scores)})
    return {role: each for role, each in found.items() if each} | {"_source": (SOURCE,)}, labels


def _is_settled(columns: Columns, names: Positions, ids: list[int]) -> bool:
    """Equal names are one student if they hold a long ID, or the user gave their column alone."""
    if columns.sheet.choices.columns["name"] and columns.are_headed_names(names):
        return True
    cells = [columns.cells[at] for at in ids if at in names]
    return any(all(re.match(LONG_ID, cell) for cell in column) for column in cells)


def _repeats(columns: Columns, at: int) -> bool:
    cells = [cell for cell in columns.cells[at] if cell != "-"]
    return len(set(cells)) < len(cells)


def _counts_rows(columns: Columns, at: int) -> bool:
    is_short = all(len(cell) < 5 for cell in columns.cells[at])
    return columns.kinds[at] == "other" and is_short and not _repeats(columns, at)


def _is_lasting(columns: Columns, at: int) -> bool:
    """An ID that is new on every row may only number the rows of a log."""
    heading = fold(columns.header[at])
    return heading in STUDENT_ID or (heading not in EXAM_ID and _repeats(columns, at))
