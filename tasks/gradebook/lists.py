"""Whether several files, sheets or titles are classes, or exams and courses of one class."""

from collections import defaultdict
from itertools import combinations

import polars as pl

from tasks.gradebook.sources import SOURCE_COLUMNS, Source, is_subject

sources = pl.col("_source")


class Lists:
    """Sorts files, sheets and titles into classes, by the students that they share.

    A list belongs with a longer one that has most of its names, as exams and courses do.
    """

    def __init__(self, students: pl.DataFrame) -> None:
        seats = students.select("student", "_source").explode("_source")
        seats = seats.with_columns(size=pl.len().over("_source"))
        seats = seats.sort("size", "_source", descending=[True, False])
        longest = seats.with_columns(longest=sources.first().over("student"))
        shared = longest.group_by("_source", "longest", "size", maintain_order=True).len()
        # Numbers that start again in each class recur as the names of one class do.
        are_numbers = students["name"].str.contains(r"^\d{1,3}$").all()
        self._roots = {source: source for source in shared["_source"]}
        for source, longer, size, count in shared.iter_rows():
            if 2 * count > size and not (are_numbers and not _are_courses(source, longer)):
                self._roots[source] = self._roots[longer]
        members = seats.select("student", group=sources.replace(self._roots)).unique()
        members = members.with_columns(recurs=pl.len().over("student") > 1)
        # A list whose names are mostly in other lists, such as that of a resit, is no class.
        is_class = (pl.col("recurs").mean().over("group") <= 0.5) | are_numbers
        self._members = members.with_columns(is_class=is_class)

    def in_two_classes(self) -> pl.Series:
        """Return the students whose name is in two classes."""
        return self._members.filter("is_class").filter(pl.len().over("student") > 1)["student"]

    def flag(self) -> str:
        """Return the fewest source columns that tell the classes apart and split none, if any."""
        if not self._members["is_class"].all():
            return ""
        names = {source: Source.parse(source).names for source in self._roots}
        for size in range(1, len(SOURCE_COLUMNS) + 1):
            for columns in combinations(("file", "sheet", "title", "folder"), size):
                labels = defaultdict(set)
                for source, root in self._roots.items():
                    labels[root].add(tuple(names[source][each] for each in columns))
                splits_none = all(len(each) == 1 for each in labels.values())
                if splits_none and len(set().union(*labels.values())) == len(labels):
                    return ",".join(columns)
        return ""


def _are_courses(*texts: str) -> bool:
    """Return True if two sources differ only in the subjects that they are named after."""
    one, other = (Source.parse(text).names.values() for text in texts)
    return all(a == b or (is_subject(a) and is_subject(b)) for a, b in zip(one, other, strict=True))
