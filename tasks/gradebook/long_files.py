"""Files that are not judged row by row, because they are regular at the top and long.

Their mappers skip labelled footers by rule, and their last rows are checked for other footers.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from msgspec.structs import replace

from luigi_mapreduce import Head, Row, Rule, Schema
from tasks.gradebook import words
from tasks.gradebook.arithmetic import STATISTICS, beside, is_beyond
from tasks.gradebook.cells import CLASS_NAME, TOTAL, is_note, is_total, may_be_total
from tasks.gradebook.choices import Choices, either, listed, split
from tasks.gradebook.footers import MOST_FOOTERS
from tasks.gradebook.headings import kind_of
from tasks.gradebook.sheet import TITLE_WORDS

# A plain list of more lines than this is a log, and not the list of a class or of an exam.
LONGEST_ROSTER = 1000
END_BYTES = 512
FOOTER = "<footer>"
PATTERNS = {FOOTER: TOTAL}


def plain_log(head: Head, choices: Choices) -> Schema | None:
    """Return the schema of a long list in the job's own layout, if nothing at its ends is odd.

    Such files come by the thousand, so this is quick.
    """
    if any(choices.columns.values()) or choices.skip_names or choices.needs_full_marks:
        return None
    if head.sheets or head.data.count(b"\n") <= LONGEST_ROSTER:
        return None
    top = head.data[:END_BYTES].rpartition(b"\n")[0] + b"\n"
    end = head.data[-END_BYTES:].partition(b"\n")[2]
    text, roles = (top + end).decode(errors="replace"), tuple(choices.columns)
    dialects = [each for each in head.dialects if any(mark in text for mark in each.separators)]
    if not dialects:
        return None
    dialect, (first, _, rest) = dialects[0], text.partition("\n")
    header = tuple(dialect.cells(first.strip()))
    if tuple(map(kind_of, header)) != roles:
        header, rest = (), text
    rows = _plain_rows(dialect.separator, len(roles)).findall(rest)
    if not rows or len(rows) != rest.count("\n") or not rest.endswith("\n"):
        return None
    names, numbers = [name for name, _ in rows], [int(number) for _, number in rows]
    labels = {name.lower() for name in names}
    if not labels.isdisjoint(_labels()) or (not text.isascii() and any(map(is_total, labels))):
        return None
    may_be_title = numbers[0] <= 12 and min(numbers[1:21], default=0) >= 30
    if may_be_title or max(numbers) > 150 or kind_of(names[0]):
        return None
    # A header that comes again opens another class's list.
    if header and head.data.count(f"{first}\n".encode()) > 1:
        return None
    fields = tuple((role, (at,)) for at, role in enumerate(roles))
    schema = Schema(dialect, header, len(roles), fields, len(roles), top=int(bool(header)))
    columns = [(roles.index(role),) for role in ("name", "course") if role in roles]
    return replace(schema, rules=tuple(footer_rules(choices, columns)), wants_end=not head.is_whole)


@cache
def _labels() -> frozenset[str]:
    return frozenset((*words.TOTALS, *words.FULL_MARKS, *words.TOTALS_OR_NAMES, *TITLE_WORDS))


@cache
def _plain_rows(separator: str, width: int) -> re.Pattern[str]:
    """Finds the name and the score of each line that is words and then a small whole number."""
    word, gap = r"[^\W\d][^\W_]*+", re.escape(separator)
    line = rf"^(?:{word}{gap}){{{width - 2}}}({word}){gap}([0-9]{{1,3}})\r?\n"
    return re.compile(line, re.MULTILINE)


def footer_rules(
    choices: Choices, labels: Sequence[tuple[int, ...]], ids: Sequence[int] = ()
) -> list[Rule]:
    """Return the rules that skip labelled footers. `labels` are the name's and course's columns."""
    rules = [
        Rule("skip", each, _one_of(choices.skip_names)) for each in labels if choices.skip_names
    ]
    if choices.keep_totals:
        return rules
    rules += [
        Rule("keep", each, _one_of(choices.keep_names)) for each in labels if choices.keep_names
    ]
    name, *others = labels
    rules += [Rule("skip", each, FOOTER) for each in (*others, *((at,) for at in ids))]
    rules += [Rule("keep", (at,), r"[\d@]") for at in ids]
    return [*rules, Rule("skip", name, FOOTER)]


def _one_of(names: str) -> str:
    """A name may have a comma of its own, and a Chinese one may be padded."""
    parts = split(names)
    texts = [*parts, *map(",".join, pairwise(parts))]
    patterns = (r"\s*".join(map(re.escape, text.replace(" ", ""))) for text in texts if text)
    return f"^(?:{'|'.join(patterns)})$"


def with_end(end: Head, choices: Choices) -> Schema:
    """Return a schema that skips the file's last notes and footers, or stop at a doubtful row."""
    schema = end.earlier
    assert schema
    fields = {role: tuple(at for at in each if at >= 0) for role, each in schema.fields}
    rows = [row._replace(cells=schema.cells(row.text)) for row in end.rows(schema.dialect)]
    table = [row for row in rows if schema.fits(row.cells)]
    above = [[row.cells[at] for at in fields["score"]] for row in table[:-MOST_FOOTERS]]
    labelled, notes, follows_footer = [], [], False
    for row in rows[-MOST_FOOTERS:]:
        if row not in table or sum(map(bool, row.cells)) == 1:
            is_title = CLASS_NAME.search(row.text)
            notes += [row.text] if schema.header and is_note(row.cells) and not is_title else []
            continue
        name = " ".join(row.cells[at] for at in fields["name"]).strip()
        has_id = any(re.search(r"\d", row.cells[at]) for at in fields.get("_id", ()))
        label = name or next(filter(None, row.cells))
        if has_id or choices.keeps(label):
            continue
        if choices.skips(label) or is_total(label) or (follows_footer and may_be_total(label)):
            labelled.append(row)
            follows_footer = True
        elif end.data.count(label.encode()) == 1 and _stands_out(row, label, rows, fields, above):
            raise end.refusal(f"near its end, {either(row.text, label, 'a footer')}")
    skipped = [*(row.text for row in labelled), *notes]
    said = [f"rows skipped: {listed([repr(text[:40]) for text in skipped])}"] if skipped else []
    return replace(schema, skipped=(*schema.skipped, *skipped), notes=(*schema.notes, *said))


def _stands_out(
    row: Row,
    label: str,
    rows: Sequence[Row],
    fields: dict[str, tuple[int, ...]],
    above: Sequence[Sequence[str]],
) -> bool:
    """The rows that a footer sums up are out of sight, so only its size or its label can tell."""
    numbers = beside([row.cells[at] for at in fields["score"]], above)
    extremes = (STATISTICS["highest"], STATISTICS["lowest"])
    is_extreme = len(numbers) > 2 and any(
        all(extreme([number, *others]) == number for _, number, others in numbers)
        for extreme in extremes
    )
    is_odd = any(is_beyond(number, others) for _, number, others in numbers)
    return is_odd or is_extreme or (row == rows[-1] and may_be_total(label))
