"""Two students of one name must not share an average, and one student should not have two spellings."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from luigi_mapreduce import RunError, fold
from tasks.gradebook import words
from tasks.gradebook.footers import LONG_LIST, Line
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sheet import quoted


def refuse_repeats(
    columns: Columns, students: list[Line], ids: list[int], names: Positions, is_wide: bool
) -> None:
    """Stop at a name that one file has under two IDs, or twice though it has a row for each student."""
    counts = Counter(line.name for line in students)
    repeated = {name for name, count in counts.items() if name and count > 1}
    is_log = len(students) >= 2.5 * len(counts) or (2 * len(repeated) > len(counts) > 1 and not ids)
    is_roster = is_wide or 10 * len(repeated) <= len(counts) <= LONG_LIST
    classes = [at for at, heading in enumerate(columns.header) if fold(heading) in words.CLASSES]
    occasions = [
        at for at, heading in enumerate(columns.header) if fold(heading) in words.OCCASIONS
    ]
    # An ID that is new on every row may only number the rows of a log.
    lasting = [
        at
        for at in ids
        if len({*columns.cells[at]} - {"-"}) < sum(cell != "-" for cell in columns.cells[at])
    ]
    choices, firsts = columns.sheet.choices._replace(keep_totals=False), dict[object, Line]()
    for line in (
        line for line in students if line.name in repeated and not choices.keeps(line.name)
    ):
        cells = line.entry.cells
        first = firsts.setdefault(line.name, line)
        twin = firsts.setdefault(
            (line.name, line.entry.section, line.course, *(cells[at] for at in occasions)), line
        )
        is_twice = twin is not line and not is_log
        for other, at in [(first, at) for at in lasting] + [
            (twin, at) for at in (*ids, *classes) if is_twice
        ]:
            if _differ(other.entry.cells[at], cells[at]):
                what = f"has the {'student IDs' if at in ids else 'classes'} {other.entry.cells[at]} and {cells[at]}"
                raise _refusal(
                    columns, line, names, what, f"give --name-column {columns.flag([at, *names])}"
                )
        if is_twice and is_roster and not line.course:
            fix = "give --name-column a column that tells them apart as well, or rename one"
            raise _refusal(columns, line, names, f"is on line {twin.entry.row.line} too", fix)


def _refusal(columns: Columns, line: Line, names: Positions, what: str, fix: str) -> RunError:
    label = quoted(line.name)
    one = (
        f"--name-column {columns.flag(names)}"
        if columns.are_headed_names(names)
        else f"--keep-names {label}"
    )
    footer = "" if line.has_id else f" If this is a footer, give --skip-names {label}."
    why = f"{line.name} {what}.\nIf these are two students, {fix}.\nIf they are one, give {one}.{footer}"
    return columns.sheet.head.refusal(why, line.entry.row)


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
        for name, found, _ in (
            ids.filter(pl.col("count") > 1).sort("name").head(1).collect().iter_rows()
        ):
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
    return (
        [f"These differ only by case or width, and are kept apart: {listed(twins, '; ')}."]
        if twins
        else []
    )


def listed(items: Sequence[str], separator: str = ", ", most: int = 12) -> str:
    """The first few, and how many more there are."""
    return separator.join(items[:most]) + (
        f" and {len(items) - most:,} more" if items[most:] else ""
    )
