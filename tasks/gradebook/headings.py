"""Finding the header of a score sheet, and what each heading proposes."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise, zip_longest
from statistics import mode

from luigi_mapreduce import fold
from tasks.gradebook import words
from tasks.gradebook.cells import is_mark, value

KINDS = {
    fold(word): kind
    for kind, group in {
        "other": words.NOT_SCORES + words.CLASS,
        "sum": words.SUMS,
        "subject": words.SUBJECTS,
        "id": words.ID + words.STUDENT_ID + words.EXAM_ID,
        "grade": words.SCORE_OR_NOT,
        "score": words.SCORE,
        "course": words.COURSE,
        "first name": words.FIRST_NAME,
        "last name": words.LAST_NAME,
        "name": words.NAME,
    }.items()
    for word in group
}
CLASS = frozenset(map(fold, words.CLASS))
RANK = re.compile("(rank(ing)?|排名|名次|[班级校][名次排])$")
# Such as `(150分)`, `(out of 20)` or `/50`. A bare `(2)` may number a test, so it must be round.
FULL_MARKS = re.compile(
    r"\(?(?:满分|滿分|outof|max|/)(\d+)(?:分|pts|points|marks)?\)?$"
    r"|\((\d+)(?:分制?|pts|points|marks)\)$|\((\d{1,2}[05])\)$"
)
NAMING = ("name", "first name", "last name", "id")
# Such as `9o`, or a letter grade: a score that went wrong, and no heading.
MISTYPED = re.compile(r"\d.*|[OoIlS]\d+|[A-F][+-]?")


@lru_cache(maxsize=4096)
def kind_of(heading: str) -> str | None:
    """Return the role that a heading proposes.

    >>> kind_of("Math score"), kind_of("语文(150分)"), kind_of("语文排名")
    ('subject', 'subject', 'other')
    """
    text = _plain(heading)
    if text in KINDS:
        return KINDS[text]
    if (kind := KINDS.get(stem_of(heading))) in ("subject", "sum"):
        return kind
    return "other" if RANK.search(text) else None


def stem_of(heading: str) -> str:
    """The subject in `Math score` or `理综(300分)`."""
    return re.sub("(score|marks?|grade|成绩|分数|得分)$", "", _plain(heading))


def _plain(heading: str) -> str:
    text = fold(heading)
    if full_marks(heading):
        text = FULL_MARKS.sub("", text)
    return re.sub(r"\(\d*[分%]?\)$|[()]", "", text)


def full_marks(heading: str) -> int | None:
    """Return the full marks that a heading gives.

    >>> [full_marks(each) for each in ("语文(150分)", "Quiz /20", "Test (2)", "3/15")]
    [150, 20, None, None]
    """
    text = fold(heading)
    found = FULL_MARKS.search(text)
    # Folding drops a decimal point, and `3/15` is a date.
    if not found or re.search(r"\d\.\d+\D*$|\d/\d+$", heading):
        return None
    return int(next(filter(None, found.groups()))) or None


def is_class(heading: str) -> bool:
    """Return True if a heading is that of the class."""
    return fold(heading) in CLASS


def _one_heading(upper: str, lower: str) -> str:
    """Make one heading of two. `Math` over `Score` is Math, and so is `Score` over `Math`."""
    above, below = kind_of(upper), kind_of(lower)
    if below in (*NAMING, "course", "sum", "other"):
        return lower
    if above in ("subject", "sum") and below == "score":
        return upper
    if above == "subject" != below:
        return f"{upper} {lower}"
    return f"{lower} {upper}" if RANK.search(fold(upper)) else lower


def is_label(cell: str) -> bool:
    """Whether a cell opens a title, as in `Class,3`."""
    return kind_of(cell) in ("other", "sum", "course") or cell.endswith((":", "："))


def known_headings(cells: Sequence[str], named: Collection[str] = ()) -> int:
    """Count a row's known headings, if it reads as a header. The user gave those in `named`."""
    known = [cell for cell in cells if cell and (kind_of(cell) or fold(cell) in named)]
    kinds = set(map(kind_of, known))
    # Rows such as `Mark,B`, `math,Mark,9o` and `# note` hold known words too.
    is_doubtful = (
        known == list(cells[:1]) or cells[0] == "#" or any(cell[:1].isdecimal() for cell in cells)
    )
    is_doubtful |= len(known) == 1 and kinds == {"subject"}
    if sum(map(bool, cells)) < 2 or (is_doubtful and not kinds & {*NAMING, None}):
        return 0
    # Headings may be numbers, as in `name,1,2,3`, but a student called Name has one score.
    is_numbered = (
        "name" in kinds
        and len(cells) > 2 + ("subject" in kinds)
        and all(cells)
        and not is_label(cells[0])
    )
    return len(known) if is_numbered or not any(map(is_mark, filter(None, cells))) else 0


def find_header(rows: Sequence[list[str]], named: Collection[str]) -> int | None:
    """The row with most known headings, of those above the data: a title may hold one too."""
    best, most = None, 0
    for at, cells in enumerate(rows):
        if (known := known_headings(cells, named)) > most:
            best, most = at, known
        elif best is not None and not known and len(cells) >= len(rows[best]) and _is_data(cells):
            break
    return _text_above_numbers(rows) if best is None else best


def _is_data(cells: Sequence[str]) -> bool:
    return not is_label(cells[0]) and any(value(cell) is not None for cell in cells)


def _text_above_numbers(rows: Sequence[list[str]]) -> int | None:
    """Find a header in any language: the fullest row with text where others have numbers."""
    width = mode([len(cells) for cells in rows[::-1] if _is_data(cells)] or [0])
    full = [
        (at, cells)
        for at, cells in enumerate(rows)
        if len(cells) == width and re.search(r"\w", "".join(cells))
    ]
    full = [(at, cells) for at, cells in full if cells[0] != "#" or width > 2]
    numeric = [
        at
        for at in range(width)
        if 3 * sum(value(cells[at]) is not None for _, cells in full) >= len(full)
    ]
    found: dict[int, int] = {}
    for at, cells in full if numeric and width > 1 else ():
        below = [cells[each] for each in numeric if cells[each]]
        numbers = [number for number in map(value, below) if number is not None]
        if (
            not found
            and len(numbers) > 2
            and numbers[0] == 1
            and all(b == a + 1 for a, b in pairwise(numbers))
        ):
            return at
        if 2 * len(numbers) > len(numeric) and not is_label(cells[0]):
            break
        if (
            below
            and not any(map(is_mark, below))
            and not (len(below) == 1 and MISTYPED.fullmatch(below[0]))
        ):
            found[at] = sum(map(bool, cells))
    return max(found, key=found.__getitem__, default=None)


def is_one_header(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Return True if two rows are one header, in which a heading spans several below it."""
    if any(map(is_mark, filter(None, (*upper, *lower)))) or sum(map(bool, upper)) < 2:
        return False
    kinds = {kind_of(cell) for cell in lower if cell}
    is_known = bool(kinds & {*NAMING}) or not (lower[0] or None in kinds)
    fills_gap = any(below and not above for above, below in zip(upper[1:], lower[1:], strict=False))
    shares_corner = lower[0] in ("", upper[0]) or not upper[0]
    return (fills_gap and shares_corner) or (
        is_known and len(upper) == len(lower) and known_headings(upper) > 0
    )


def whole_header(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """A heading for each column, from one row given twice or from two."""
    # An upper row that starts with other words may be a title, and only fills gaps.
    spans = not (upper[0] and lower[0]) or upper[0] == lower[0]
    headings, span = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        span = below and (above or span)
        is_spanned = spans and below and span not in ("", below)
        headings.append(
            " ".join((_one_heading(span, below) if is_spanned else below or above).split())
        )
    return headings
