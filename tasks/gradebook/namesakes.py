"""Two students of one name must not share an average, and one student should not have two spellings."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from luigi_mapreduce import RunError, fold
from tasks.gradebook import words
from tasks.gradebook.footers import LONG_LIST, Line
from tasks.gradebook.roles import Columns


def refuse_repeats(
    columns: Columns, students: Sequence[Line], ids: Sequence[int], names: Sequence[int], is_wide: bool
) -> None:
    """Stop at a name that one file has under two IDs, or twice though it has a row for each student."""
    counts = Counter(line.name for line in students)
    if len(counts) == len(students):
        return
    classes, occasions = (
        [at for at, heading in enumerate(columns.header) if fold(heading) in group]
        for group in (words.CLASSES, words.OCCASIONS)
    )
    repeated = sum(count > 1 for count in counts.values())
    # An ID that is new on every row may only number the rows of a log.
    lasting = [
        at
        for at in ids
        if len({line.entry.cells[at] for line in students} - {"", "-"})
        < sum(len(line.entry.cells[at].strip("-")) > 0 for line in students)
    ]
    is_log = len(students) >= 2.5 * len(counts) or (2 * repeated > len(counts) > 1 and not ids)
    is_roster = is_wide or (10 * repeated <= len(counts) <= LONG_LIST)
    firsts: dict[object, Line] = {}
    for line in students:
        if (
            counts[line.name] == 1
            or not line.name
            or (columns.sheet.choices.keeps(line.name) and not columns.sheet.choices.keep_totals)
        ):
            continue
        cells = line.entry.cells
        sitting = (line.name, line.entry.section, line.course, *(cells[at] for at in occasions))
        first, twin = firsts.setdefault(line.name, line), firsts.setdefault(sitting, line)
        apart = [at for at in lasting if _differ(first.entry.cells[at], cells[at])]
        if not apart and twin is not line and not is_log:
            first, apart = twin, [at for at in (*ids, *classes) if _differ(twin.entry.cells[at], cells[at])]
        if apart or (twin is not line and not is_log and is_roster and not line.course):
            what, fix = f"is on line {first.entry.row.line} too", "make their names differ"
            for at in apart[:1]:
                what = f"has the {'student IDs' if at in ids else 'classes'} {first.entry.cells[at]} and {cells[at]}"
                fix = f"give --name-column {columns.flag([at, *names])}"
            one = (
                f"--name-column {columns.flag(names)}"
                if columns.names(()) == tuple(names)
                else "--keep-names and the name"
            )
            why = f"{line.name} {what}.\nIf these are two students, {fix}. If they are one, give {one}."
            raise columns.sheet.head.refusal(why, line.entry.row)


def _differ(one: str, other: str) -> bool:
    """Excel drops leading zeros, pandas adds `.0`, and `-` is no ID."""
    plain = {re.sub(r"^0+|\.0$", "", each.lower()) for each in (one, other)}
    return len(plain - {"", "-"}) > 1


def refuse_namesakes(pairs: pl.LazyFrame) -> None:
    """Stop at a name that has two student IDs, in whichever files."""
    if "_id" in pairs.collect_schema():
        number = pl.col("_id").str.to_lowercase().str.replace_all(r"^0+|\.0$", "")
        numbered = pairs.filter(number.str.contains(r"\d"))
        ids = numbered.group_by("name").agg(pl.col("_id").sort(), count=number.n_unique())
        for name, found, _ in ids.filter(pl.col("count") > 1).sort("name").head(1).collect().iter_rows():
            raise RunError(
                f"{name} has the student IDs {found[0]} and {found[-1]}. If these are two students, give --name-column "
                "the IDs' and the names' columns, as in 学号,姓名 or 1,2. If they are one, give it the names' alone."
            )


def spellings(texts: Iterable[str]) -> list[str]:
    """A line for the summary, if some of these differ only by case or width."""
    alike = defaultdict(set)
    for text in texts:
        alike[unicodedata.normalize("NFKC", text).casefold()].add(text)
    twins = sorted(" and ".join(sorted(each)) for each in alike.values() if len(each) > 1)
    return [f"These differ only by case or width, and are kept apart: {listed(twins, '; ')}."] if twins else []


def listed(items: Sequence[str], separator: str = ", ", most: int = 12) -> str:
    """The first few, and how many more there are."""
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if items[most:] else "")
