"""Two students of one name must not share an average.

Every row of a name meets in the reducer, which gathers the hidden columns of `identity`. Whether a
repeat is a namesake may depend on how many other names repeat, so the whole result is checked.
"""

from typing import Any

import polars as pl

from luigi_mapreduce import RunError
from tasks.gradebook.cells import ROUNDED_ID
from tasks.gradebook.choices import quoted
from tasks.gradebook.identity import LONG_ID
from tasks.gradebook.lists import Lists
from tasks.gradebook.sources import Source

HIDDEN = ("_class", "_id", "_number", "_source", "_paper", "_column", "_flags")
EVIDENCE = pl.col(f"^({'|'.join(HIDDEN)})$")  # A pattern, since only some files have each.
# In a table with one column of scores, a name may repeat unless as few as this do.
FEW_REPEATS = 1 / 6
classes, ids, numbers, sources = map(pl.col, ("_class", "_id", "_number", "_source"))


def gathered(pairs: pl.LazyFrame, key: tuple[str, ...]) -> pl.LazyFrame | None:
    """Return the evidence on each key, or None if no file has any."""
    present = pairs.collect_schema()
    if "_source" not in present:
        return None
    missing = (pl.lit(None, pl.String).alias(name) for name in HIDDEN if name not in present)
    repeats = pl.sum("count").over(*key, "_source", "_paper", "_column")
    pairs = pairs.with_columns(missing).with_columns(
        _known(classes),
        _known(ids),
        _known(numbers),
        _repeats=pl.when(pl.col("_paper").is_not_null()).then(repeats),
        # A table of subjects has a row for each student, and so had one whose IDs were rounded.
        _is_roster=pl.col("_column").is_not_null()
        | pl.coalesce(ids, numbers).str.contains(ROUNDED_ID),
    )
    repeats_every_course = (pl.min("_repeats") > 1) & (pl.col("_paper").n_unique() > 1)
    return pairs.group_by(key).agg(
        pl.col("_class", "_id", "_number", "_source", "_flags").drop_nulls().unique().sort(),
        pl.max("_repeats"),
        _is_roster=pl.col("_is_roster").any() | repeats_every_course,
        _has_long_id=pl.coalesce(ids, numbers).fill_null("").str.contains(LONG_ID).all(),
    )


def _known(column: pl.Expr) -> pl.Expr:
    """Return null for a cell that says nothing, such as `-` or a rounded ID."""
    return pl.when(column.str.contains(r"\w") & ~column.str.contains(ROUNDED_ID)).then(column)


def _count(column: pl.Expr) -> pl.Expr:
    """Count a list's distinct items. Excel drops leading zeros, and pandas adds `.0`."""
    item = pl.element().str.normalize("NFKC").str.to_lowercase()
    return column.list.eval(item.str.replace_all(r"^0+|\.0$|班$|\s", "")).list.n_unique()


def refuse_namesakes(result: pl.LazyFrame) -> None:
    """Stop at a name that may stand for two students, and say which flag tells them apart."""
    if "_source" not in result.collect_schema():
        return
    students = result.select("name", pl.col("^_.*$")).filter(sources.list.len() > 0).collect()
    students = students.with_row_index("student")
    # If most students have several numbers, those are a row's or an exam's.
    share = students.filter(numbers.list.len() > 0).select((_count(numbers) > 1).mean()).item()
    numbers_last = (share or 0) <= 0.5
    lists = Lists(students)
    students = students.with_columns(
        own_ids=pl.concat_list(ids, numbers) if numbers_last else ids,
        two_ids=(_count(ids) > 1) | ((_count(numbers) > 1) & numbers_last),
        two_classes=_count(classes) > 1,
    )
    is_open = ~pl.col("two_ids") & ~pl.col("two_classes")
    has_one_id = pl.col("_has_long_id") & (_count(pl.col("own_ids")) == 1)
    in_two_lists = pl.col("student").is_in(lists.in_two_classes().implode())
    found = students.with_columns(
        two_lists=in_two_lists & is_open & ~has_one_id,
        twice=_is_listed_twice(students) & is_open,
    ).filter(pl.any_horizontal("two_ids", "two_classes", "two_lists", "twice"))
    if found.is_empty():
        return
    fix = "rename one, or add a column of classes or IDs and give it to --name-column as well"
    if columns := _telling_columns(found, lists):
        fix = f"give --name-column {quoted(columns)}"
    others = f" {found.height:,} names are in doubt." if found.height > 1 else ""
    raise RunError(
        f"{_conflict(found.row(0, named=True))}, and may be two students.{others}\n"
        f"If these are two students, {fix}.\n"
        "If each name is one student, give --merge-names."
    )


def _is_listed_twice(students: pl.DataFrame) -> pl.Expr:
    """Return whether one list has a name twice for one paper, and the lists are no logs."""
    repeats = students["_repeats"].drop_nulls()
    twice = students.filter(pl.col("_repeats") > 1)
    if _are_row_numbers(twice["name"]):
        return pl.col("_repeats").fill_null(0) > 1
    has_numbers = (_count(numbers) > 1) & (ids.list.len() == 0)
    most_repeat = 2 * twice.height > len(repeats) > 1 and twice.filter(has_numbers).is_empty()
    if most_repeat or repeats.sum() >= 2.5 * len(repeats):
        return pl.lit(False)
    is_rare = (pl.col("own_ids").list.len() == 0) & (twice.height <= FEW_REPEATS * len(repeats))
    return (pl.col("_repeats").fill_null(0) > 1) & (pl.col("_is_roster") | has_numbers | is_rare)


def _are_row_numbers(names: pl.Series) -> bool:
    """Return True for numbers from 1, which start again in each class."""
    return names.str.contains(r"^\d{1,3}$").all() and names.str.contains("^0*1$").any()


def _telling_columns(found: pl.DataFrame, lists: Lists) -> str:
    """Return a --name-column that tells all these namesakes apart, if there is one."""
    # Files that differ in their columns may each need another flag.
    offers = found["_flags"].explode().unique()
    if len(offers) > 1:
        return ""
    class_flag, id_flag, name_flag = offers.item().split("\0")
    twice = found.filter("twice")
    if not twice.filter((_count(numbers) < 2) | (sources.list.len() > 1)).is_empty():
        return ""
    needs_id = found["two_ids"].any() or twice.height
    if (found["two_ids"] & found["_has_long_id"]).all():
        return f"{id_flag},{name_flag}"
    place = lists.flag() if found["two_lists"].any() else ""
    if found["two_lists"].any() and not place:
        return ""
    parts = [place, class_flag if found["two_classes"].any() else "", id_flag if needs_id else ""]
    return ",".join(filter(None, [*parts, name_flag]))


def _conflict(student: dict[str, Any]) -> str:
    name = student["name"]
    places = " and in ".join(str(Source.parse(each)) for each in student["_source"][:4])
    if student["two_ids"]:
        first, *_, last = student["own_ids"]
        return f"{name} has the student IDs {first} and {last} in {places}"
    if student["two_classes"]:
        first, *_, last = student["_class"]
        return f"{name} is in the classes {first} and {last} in {places}"
    if student["two_lists"]:
        return f"{name} is in {places}, which look like different classes"
    return f"{name} is listed twice in {places}"
