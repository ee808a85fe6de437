"""Which column of a score file is what. It refuses rather than guess, lest a student ID be averaged in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from luigi_mapreduce import Ambiguous, Dialect, Fields, Sample, Table, fold
from tasks.gradebook import score_words as words
from tasks.gradebook.score_headings import NAMING, kind_of, one_heading, stem_of

# `55分`, `90%` and `9/10`.
SCORE_WITH_UNIT = re.compile(r"[\d.,]+ *([分%]|/ *[\d.]+)")
OVERALL = re.compile("total|overall|current|finalscore|grade/|总评|综合")
Headed = dict[str | None, tuple[int, ...]]
"""The positions of each kind of heading, but for those that the user chose."""


class ScoreTable(Table):
    dialects = (*Table.dialects[:-1], Dialect("colon", ":"), Dialect("full-width colon", "："), Table.dialects[-1])
    totals = frozenset(words.TOTALS)
    total_endings = frozenset(words.TOTAL_ENDINGS)

    def is_heading(self, cell: str) -> bool:
        return kind_of(cell) is not None or super().is_heading(cell)

    def is_label(self, cell: str) -> bool:
        return kind_of(cell) in ("other", "sum", "course") or super().is_label(cell)

    def is_header(self, cells: Sequence[str]) -> bool:
        known = [cell for cell in cells if self.is_heading(cell)]
        # Rows such as `Mark,B`, `math,Mark,9o` and `# note` hold known words too.
        is_doubtful = known == list(cells[:1]) or cells[0] == "#" or any(cell[:1].isdecimal() for cell in cells)
        if not known or (is_doubtful and not any(kind_of(cell) in (*NAMING, None) for cell in known)):
            return False
        # Headings may be numbers, as in `name,1,2,3`, but a student called Name has one score.
        has_numbered_columns = len(cells) > len(self.columns) and any(kind_of(cell) == "name" for cell in known)
        return super().is_header(cells) or (has_numbered_columns and all(cells) and not re.search("[:：]", cells[0]))

    def heading_of(self, upper: str, lower: str) -> str:
        return one_heading(upper, lower)

    def assign(self, sample: Sample) -> Fields:
        if not sample.header:
            return self.assign_by_position(sample)
        fields = {name: self.find(name, sample) for name, column in self.columns.items() if column.chosen}
        taken = {at for positions in fields.values() for at in positions}
        headed: Headed = defaultdict(tuple)
        for at, heading in enumerate(sample.header):
            headed[kind_of(heading)] += (at,) * (at not in taken)
        names = [fold(heading) for heading in sample.header if kind_of(heading) == "name"]
        if len(set(names)) < len(names) and not ("name" in fields and "score" in fields):
            raise Ambiguous(
                "several tables stand side by side. Move each below the one before it, "
                "or give both --name-column and --score-column for one of them."
            )
        fields["name"] = fields.get("name") or self._names(headed, sample)
        fields["score"] = fields.get("score") or self._scores(headed, sample, fields["name"])
        if "course" in self.columns and "course" not in fields:
            kinds = {kind_of(sample.header[at]) for at in fields["score"] if at < sample.width}
            by_heading = not headed["course"] and not kinds & {"score", "grade"}
            fields["course"] = () if by_heading else self._one("course", headed["course"], sample)
        return {name: fields[name] for name in self.columns}

    def _names(self, headed: Headed, sample: Sample) -> tuple[int, ...]:
        # Beside a surname, a bare `Name` is the first name.
        bare = tuple(at for at in headed["name"] if fold(sample.header[at]) == "name")
        first, last = headed["first name"] + bare, headed["last name"]
        if len(first) == len(last) == 1 and headed["name"] == bare:
            return first + last
        has_unknown_text = any(sample.column(at) and not sample.has_numbers(at) for at in headed[None])
        # A cross table leaves its corner empty.
        corner = (0,) if not sample.header[0] and sample.column(0) and not sample.has_numbers(0) else ()
        found = headed["name"] or corner or (() if has_unknown_text or first or last else headed["id"])
        return self._one("name", found, sample)

    def _scores(self, headed: Headed, sample: Sample, names: tuple[int, ...]) -> tuple[int, ...]:
        def has_scores(at: int) -> bool:
            # R and pandas number the rows in a first column with no heading.
            is_index = at == 0 and not sample.header[0]
            has_units = any(map(SCORE_WITH_UNIT.fullmatch, sample.column(at)))
            return at not in names and not is_index and (sample.has_numbers(at) or has_units)

        unknown, subjects = tuple(filter(has_scores, headed[None])), headed["subject"]
        # Beside a total, a grade is as likely the year group.
        scores = headed["score"] or (() if unknown or any(map(has_scores, headed["sum"])) else headed["grade"])
        if len(scores) == 1 and not subjects:
            return scores
        if subjects and not (unknown or headed["score"]):
            return _counted_once(subjects, sample)
        raise _which_scores(list(filter(has_scores, range(sample.width))), sample)

    def assign_by_position(self, sample: Sample) -> Fields:
        fields = super().assign_by_position(sample)
        if "course" in fields and len(fields["score"]) > 1 and not self.columns["course"].chosen:
            raise Ambiguous("several score columns need a header that names their courses, or --course-column.")
        if "course" in fields and not (self.columns["course"].chosen or self.columns["name"].chosen):
            names, courses = ({*map(kind_of, sample.column(fields[each][0]))} for each in ("name", "course"))
            if names == {"subject"} and "subject" not in courses:
                raise Ambiguous(f"courses stand where the names were expected. {self.advice(['name', 'course'])}")
        return fields

    def extras(self, sample: Sample, fields: Fields) -> dict[str, int]:
        ids = [at for at, heading in enumerate(sample.header) if fold(heading) in map(fold, words.STUDENT_ID)]
        return {"_id": ids[0]} if ids and not self.columns["name"].chosen and fields["name"] != (ids[0],) else {}

    def labels(self, sample: Sample, fields: Fields) -> Iterable[int]:
        if not sample.header:
            return []
        kinds = dict(enumerate(map(kind_of, sample.header)))
        # A total may also stand in one part of a joined name, though a person may be Amy Sum.
        parts = [at for at in fields["name"] if kinds.get(at) not in ("first name", "last name")]
        # Or as a course, an ID or a class, or where the row's number should be.
        beside = [at for at in kinds if kinds[at] in ("course", "id") or fold(sample.header[at]) in words.GROUPINGS]
        first = [0] if not sample.header[0] or sample.has_numbers(0) else []
        return sorted({*parts, *beside, *first} - set(fields["score"]))

    def doubtful_labels(self, sample: Sample) -> Iterable[int]:
        return [0] if sample.header else []

    def advice(self, names: Sequence[str]) -> str:
        flags = " ".join(f"--{name}-column N" for name in names)
        return f"Say which column is what, by heading or by position from 1: {flags}."

    def _one(self, name: str, found: tuple[int, ...], sample: Sample) -> tuple[int, ...]:
        if len(found) != 1:
            doubt = f"{sample.names(found)} could each be" if found else "no heading is known as"
            raise Ambiguous(f"{doubt} the {name}. {self.advice([name])}")
        return found


def _which_scores(numbers: list[int], sample: Sample) -> Ambiguous:
    """People paste the example, so it never holds both the parts and their sum."""
    kinds = {at: kind_of(sample.header[at]) for at in numbers}
    sums = [at for at in numbers if kinds[at] in ("sum", "grade") or OVERALL.search(fold(sample.header[at]))]
    parts = [at for at in numbers if kinds[at] not in ("id", "other") and at not in sums]
    examples = [",".join(map(sample.choice, parts))] if parts else list(map(sample.choice, sums)) or ["HEADING"]
    return Ambiguous(
        f"cannot tell which columns are scores; those with numbers are {sample.names(numbers) or 'none'}. "
        f"Name those that are, as in --score-column {' or '.join(map(repr, examples))}."
    )


def _counted_once(subjects: tuple[int, ...], sample: Sample) -> tuple[int, ...]:
    """A subject's grade is left out if its score is there too."""
    scored = {at: stem_of(sample.header[at]) for at in subjects if "grade" not in fold(sample.header[at])}
    subjects = tuple(at for at in subjects if at in scored or stem_of(sample.header[at]) not in scored.values())
    headings = [stem_of(sample.header[at]) for at in subjects]
    for at, heading in zip(subjects, headings, strict=True):
        if headings.count(heading) > 1:
            doubt = "heads several columns, and some may hold ranks"
        elif any(part in headings for part in words.PAPERS.get(heading, ())):
            doubt = "may be the sum of other columns"
        else:
            continue
        raise Ambiguous(f"{sample.names([at])} {doubt}. Name the scores by position from 1, with --score-column.")
    return subjects
