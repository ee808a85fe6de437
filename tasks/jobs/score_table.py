"""Which column of a score file is what. It refuses rather than guess, lest a student ID be averaged in."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tasks import Ambiguous, Dialect, Fields, Number, Option, Sample, Table, Text, fold
from tasks.jobs import score_words as words

KINDS = {
    fold(word): kind
    for kind, group in {
        "other": words.NOT_SCORES,
        "subject": words.SUBJECTS,
        "id": words.ID,
        "grade": words.SCORE_OR_NOT,
        "score": words.SCORE,
        "course": words.COURSE,
        "name": words.NAME,
    }.items()
    for word in group
}


@lru_cache(maxsize=4096)
def kind_of(heading: str) -> str | None:
    """What a heading stands for, also in forms such as `Math score`, `语文(150分)` and `语文排名`."""
    text = re.sub(r"\((满分|outof|/)?\d*[分%]?\)$", "", fold(heading))
    if text in KINDS:
        return KINDS[text]
    if KINDS.get(re.sub("(score|marks?|grade|成绩|分数|得分)$", "", text)) == "subject":
        return "subject"
    return "other" if re.search("(rank|排名|名次)$", text) else None


class ScoreTable(Table):
    dialects = (*Table.dialects[:-1], Dialect("colon", ":"), Dialect("full-width colon", "："), Table.dialects[-1])
    totals = frozenset(words.TOTALS)

    def is_heading(self, cell: str) -> bool:
        return kind_of(cell) is not None or super().is_heading(cell)

    def is_label(self, cell: str) -> bool:
        return kind_of(cell) in ("other", "course") or super().is_label(cell)

    def is_header(self, cells: Sequence[str]) -> bool:
        known = [cell for cell in cells if self.is_heading(cell)]
        # Rows such as `Mark,B`, `math,Mark,9o` and `# note` hold known words too.
        is_doubtful = known == list(cells[:1]) or cells[0] == "#" or any(cell[:1].isdecimal() for cell in cells)
        if not known or (is_doubtful and not any(kind_of(cell) in ("name", "id", None) for cell in known)):
            return False
        # Headings may be numbers, as in `name,1,2,3`, but a student called Name has one score.
        has_numbered_columns = len(cells) > len(self.columns) and any(kind_of(cell) == "name" for cell in known)
        return super().is_header(cells) or (has_numbered_columns and all(cells) and not re.search("[:：]", cells[0]))

    def assign(self, sample: Sample) -> Fields:
        if not sample.header:
            return self.assign_by_position(sample)
        kinds = list(map(kind_of, sample.header))
        fields = {name: self.find(name, sample) for name, column in self.columns.items() if column.chosen}
        taken = {at for positions in fields.values() for at in positions}

        def headed(kind: str | None) -> tuple[int, ...]:
            return tuple(at for at, each in enumerate(kinds) if each == kind and at not in taken)

        if "name" not in fields:
            has_unknown_text = any(sample.column(at) and not sample.has_numbers(at) for at in headed(None))
            # A cross table leaves its corner empty.
            corner = (0,) if not sample.header[0] and sample.column(0) and not sample.has_numbers(0) else ()
            found = headed("name") or corner or (() if has_unknown_text else headed("id"))
            fields["name"] = self._one("name", found, sample)
        if "score" not in fields:
            unknown = tuple(at for at in headed(None) if sample.has_numbers(at))
            subjects, scores = headed("subject"), headed("score") or (() if unknown else headed("grade"))
            if subjects and not (unknown or headed("score")):
                fields["score"] = subjects
            elif len(scores) == 1 and not subjects:
                fields["score"] = scores
            else:
                numbers = [at for at in range(sample.width) if sample.has_numbers(at) and kinds[at] != "name"]
                likely = [sample.choice(at) for at in numbers if kinds[at] not in ("id", "other")]
                raise Ambiguous(
                    f"cannot tell which columns are scores; those with numbers are {sample.names(numbers) or 'none'}. "
                    f"Name them, as in --score-column {','.join(likely) or 'HEADING'!r}."
                )
        if "course" in self.columns and "course" not in fields:
            by_heading = not headed("course") and all(kinds[at] not in ("score", "grade") for at in fields["score"])
            fields["course"] = () if by_heading else self._one("course", headed("course"), sample)
        return {name: fields[name] for name in self.columns}

    def assign_by_position(self, sample: Sample) -> Fields:
        fields = super().assign_by_position(sample)
        if "course" in fields and len(fields["score"]) > 1 and not self.columns["course"].chosen:
            raise Ambiguous("several score columns need a header that names their courses, or --course-column.")
        if "course" in fields and not (self.columns["course"].chosen or self.columns["name"].chosen):
            names, courses = ({*map(kind_of, sample.column(fields[each][0]))} for each in ("name", "course"))
            if names == {"subject"} and "subject" not in courses:
                raise Ambiguous(f"courses stand where the names were expected. {self.advice(['name', 'course'])}")
        return fields

    def labels(self, sample: Sample, fields: Fields) -> Iterable[int]:
        # A total may also stand as a course, or in the ID column to the left of the names.
        beside = [at for at, heading in enumerate(sample.header) if kind_of(heading) in ("course", "id") or not at]
        return sorted({*super().labels(sample, fields), *beside} - set(fields["score"]))

    def advice(self, names: Sequence[str]) -> str:
        flags = " ".join(f"--{name}-column N" for name in names)
        return f"Say which column is what, by heading or by position from 1: {flags}."

    def _one(self, name: str, found: tuple[int, ...], sample: Sample) -> tuple[int, ...]:
        if len(found) != 1:
            doubt = f"{sample.names(found)} could each be" if found else "no heading is known as"
            raise Ambiguous(f"{doubt} the {name}. {self.advice([name])}")
        return found


class ScoreColumns:
    """The options of a job that reads scores."""

    name_column = Option(str, "", "The names' column, by heading or position from 1.")
    course_column = Option(str, "", "The courses' column, by heading or position from 1.")
    score_column = Option(str, "", "The scores' columns, by heading or position from 1, parted by commas.")

    def score_table(self, *layout: str) -> ScoreTable:
        """`layout` is the order of the columns in a file that has no header."""
        columns = {
            "name": Text(chosen=self.name_column),
            "course": Text(chosen=self.course_column),
            "score": Number(chosen=self.score_column, absent=frozenset(words.ABSENT), unit="分"),
        }
        return ScoreTable(**{name: columns[name] for name in layout})
