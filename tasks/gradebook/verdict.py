"""Judging one score sheet: its labels, then its rows, then its scores."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from luigi_mapreduce import Head, Rule, Schema, fold
from tasks.gradebook import identity, scores, words
from tasks.gradebook.cells import (
    ROUNDED_ID,
    UNSAVED,
    is_note,
    is_total,
    may_be_total,
    plain_name,
    value,
)
from tasks.gradebook.choices import Choices, column_advice, listed
from tasks.gradebook.footers import Footers, Line
from tasks.gradebook.headings import is_label
from tasks.gradebook.long_files import footer_rules
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.scale import Scale
from tasks.gradebook.sheet import SECOND_TABLE, Sheet, has_score, row_cell
from tasks.gradebook.sources import COURSE, is_subject, section_cells

AN_ID = re.compile(rf"[^.]*\d[^.]*(\.0)?|.+@.+|{ROUNDED_ID}")
MOST_SPELLINGS = 2000


class Verdict:
    """What each row and column of a sheet, or of its first rows, is. In doubt, raises RunError."""

    def __init__(self, choices: Choices, head: Head, limit: int | None = None) -> None:
        self._choices, self._head = choices, head
        self._sheet = sheet = Sheet(head, choices, limit)
        self._columns = columns = Columns(sheet)
        self._sections = section_cells(head.name, sheet.sections)
        chosen = {role: columns.chosen(each) for role, each in choices.columns.items() if each}
        if min(chosen.get("score", [0])) < 0:
            raise columns.refusal("the scores must be in a column", column_advice(["score"]))
        fields = self._by_heading(chosen) if sheet.header else self._by_position(chosen)
        self._fields = fields
        labels = tuple(at for role in fields if role != "score" for at in _own(fields[role]))
        found = list(fields.get("score") or scores.candidates(columns, labels))
        self._ids = [at for at in columns.ids(fields["name"]) if at not in found]
        self._rows = Footers(sheet, self._lines(found) if found else [])
        fields["score"] = fields.get("score") or scores.choose(columns, found, self._rows.students)
        self._used = {*labels, *fields["score"]}
        if len(self._used) < len(labels) + len(fields["score"]):
            raise head.refusal(f"one column would be read twice. {self._advice}")
        self._kinds = {kind for at in fields["score"] for kind in columns.kinds[at : at + 1]}
        if fields.get("course") == ():
            self._find_course()
        self._check_names()
        self._unsure = [] if "score" in chosen else self._unsure_columns()

    @property
    def is_regular(self) -> bool:
        """Whether rules can read any further rows that look like these."""
        footers = (line for line in self._rows.footers if not line.is_labelled)
        are_named = all(self._choices.skips(line.name, line.course) for line in footers)
        headers = (row.text.encode() for row in self._sheet.header_rows[:1])
        has_one_header = all(self._head.data.count(each) < 2 for each in headers)
        is_one_table = len(self._sheet.sections) < 2 and len(self._head.sheets) < 2
        return are_named and has_one_header and is_one_table

    @property
    def _advice(self) -> str:
        return column_advice(list(self._choices.columns))

    def _by_position(self, chosen: dict[str, Positions]) -> dict[str, Positions]:
        rows = [entry.row._replace(cells=entry.cells) for entry in self._sheet.entries]
        roles = self._choices.columns
        taken = {at for positions in chosen.values() for at in _own(positions)}
        has_no_course = self._sheet.width - len(taken) == len(roles) - len(chosen) - 1
        if "course" in roles and "course" not in chosen and has_no_course and self._names_course():
            chosen = chosen | {"course": (COURSE,)}
        missing = [role for role in roles if role not in chosen]
        fields = self._head.by_position(rows, chosen, column_advice(missing))
        if {"course", "name"} <= {*missing} and self._sheet.width > 2:
            names, courses = (self._columns.cells[fields[each][0]] for each in ("name", "course"))
            if names and all(map(is_subject, names)) and not any(map(is_subject, courses)):
                advice = column_advice(["name", "course"])
                raise self._head.refusal(f"courses stand where names were expected. {advice}")
        return fields

    def _by_heading(self, chosen: dict[str, Positions]) -> dict[str, Positions]:
        columns = self._columns
        headings = [fold(columns.header[at]) for at in columns.headed("name")]
        if len(set(headings)) < len(headings) and not {"name", "score"} <= {*chosen}:
            raise self._head.refusal(
                "several tables stand side by side. Move each below the one before it, "
                "or give both --name-column and --score-column for one of them."
            )
        taken = tuple(at for positions in chosen.values() for at in _own(positions))
        fields = {"name": chosen.get("name") or columns.names(taken)}
        if not fields["name"]:
            raise columns.refusal("cannot tell which column has the names", column_advice(["name"]))
        if "course" in self._choices.columns and "course" not in chosen:
            fields["course"] = tuple(at for at in columns.texts("course") if at not in taken)
            if len(fields["course"]) > 1:
                advice = column_advice(["course"])
                raise columns.refusal("cannot tell which column has the courses", advice)
        return fields | chosen

    def _names_course(self) -> bool:
        """Whether the file, sheet or title may be the course. For ties it must be a subject."""
        are_subjects = all(is_subject(cells[COURSE]) for cells in self._sections)
        return are_subjects or not self._choices.lists_ties

    def _find_course(self) -> None:
        """With no column of courses, a score's heading is its course, or else its source is."""
        columns, sections, (at, *others) = self._columns, self._sections, self._fields["score"]
        are_subjects = all(is_subject(cells[COURSE]) for cells in sections)
        is_generic = bool(self._kinds & {"score", "grade"})
        if is_generic or (are_subjects and not others and "subject" not in self._kinds):
            unknown = {*columns.headed(None, "course")} - {*self._used, *columns.codes}
            may_have_column = any(columns.cells[each] for each in unknown) and not are_subjects
            if others or may_have_column or not self._names_course():
                advice = f"{column_advice(['course'])} N may also be file, sheet or title."
                raise columns.refusal("no column is known as the course", advice)
            self._fields["course"] = (COURSE,)
            return
        changed = [
            row
            for row in self._sheet.other_headers()
            if any(fold(row_cell(row, each)) != fold(columns.title(each)) for each in (at, *others))
        ]
        if not changed:
            del self._fields["course"]
            return
        if others:
            raise self._head.refusal(SECOND_TABLE, changed[0])
        # Each section has one column of scores, under a subject of its own.
        heading = columns.title(at)
        for index, section in enumerate(self._sheet.sections):
            heading = row_cell(section.header, at) if section.header else heading
            sections[index] = (*sections[index][:COURSE], heading, *sections[index][COURSE + 1 :])
        self._fields["course"] = (COURSE,)

    def _check_names(self) -> None:
        """Stop at IDs that serve as names, if Excel has rounded many of them to one."""
        for line in self._rows.students:
            for at in _own(self._fields["name"]):
                cell = row_cell(line.entry.row, at)
                if re.match(ROUNDED_ID, cell):
                    raise self._head.refusal(
                        f"the ID {cell} has lost its last digits, so it may "
                        "stand for several students. Format the column as text in the workbook, "
                        "and save it again.",
                        line.entry.row,
                    )

    def _unsure_columns(self) -> list[int]:
        """Return the columns with no value in sight, where a number might be a score."""
        columns = self._columns
        if "score" in self._kinds or not columns.header:
            return []
        unknown = (at for at in columns.headed(None, "course") if at not in self._used)
        blank = [at for at in unknown if at not in columns.codes and columns.is_blank(at)]
        if any(UNSAVED in columns.cells[at] for at in blank):
            raise columns.refusal(
                "a formula with no saved value may be a score",
                f"Open the file in a spreadsheet and save it. Or: {column_advice(['score'])}",
                blank,
            )
        return blank

    def _lines(self, found: list[int]) -> list[Line]:
        """Return each row as the search for footers needs it."""
        sheet, columns, names = self._sheet, self._columns, self._names()
        courses = self._courses()
        others = [at for at in range(sheet.width) if at not in (*names, *courses, *found)]
        usual = [at for at in others if len(columns.cells[at]) > 0.6 * len(sheet.entries)]
        strict = [*courses, *(at for at in others if at in columns.numeric or at in self._ids)]
        groupings = [
            at
            for at in others
            if not at or fold(columns.title(at)) in words.GROUPS + words.OCCASIONS
        ]
        # A number that only counts the rows may have been dragged down over the footers.
        ids = [at for at in self._ids if columns.kinds[at] != "other"]
        marks = [at for at in found if at not in columns.headed("sum")] or found
        lines, width = [], max(*found, *names, *courses, 0) + 1
        for entry in sheet.entries:
            cells = entry.cells if len(entry.cells) >= width else entry.cells + [""] * width
            name = " ".join([plain_name(cells[at]) for at in names]).strip()
            line = Line(
                entry,
                name,
                course=" ".join([plain_name(cells[at]) for at in courses]).strip(),
                marks=[cells[at] for at in marks],
                has_id=any(AN_ID.fullmatch(cells[at]) and not is_total(cells[at]) for at in ids),
                is_complete=all(cells[at] for at in usual) if usual else None,
                is_summary=any(
                    may_be_total(cells[at]) for at in (strict if name else strict + others)
                ),
                has_label_beside=any(may_be_total(cells[at]) for at in groupings),
            )
            lines.append(line)
        return lines

    def _names(self) -> Positions:
        """Return the name's columns without any class, so that a footer's label stands alone."""
        own = _own(self._fields["name"])
        groups = {at for at in own if fold(self._columns.title(at)) in words.GROUPS}
        return tuple(at for at in own if at not in groups) or own

    def _courses(self) -> Positions:
        return _own(self._fields.get("course") or self._columns.texts("course")[:1])

    def schema(self) -> Schema:
        """Return how the file is to be read."""
        sheet, columns, choices = self._sheet, self._columns, self._choices
        # Where spaces separate the cells, a missing one shifts the rest, so no number may lack.
        required = max(self._used.union(columns.numeric if sheet.shape.dialect.runs else ())) + 1
        fields = {role: self._fields[role] for role in choices.columns if role in self._fields}
        labels, scale = {}, Scale(columns, self._rows)
        if "course" in choices.columns and "course" not in fields:
            labels["course"] = tuple(map(columns.title, fields["score"]))
        if choices.needs_full_marks:
            labels["_full_marks"] = tuple(map(scale.full_marks, fields["score"]))
        if choices.tells_students_apart:
            more_fields, more_labels = identity.evidence(columns, fields, self._ids)
            fields, labels = fields | more_fields, labels | more_labels
        schema = replace(
            sheet.shape,
            fields=tuple(fields.items()),
            required=required,
            width=max(required, sheet.shape.width),
            top=sheet.header_rows[-1].number if sheet.header_rows else 0,
            labels=tuple(labels.items()),
            sections=self._section_starts() if min(map(min, fields.values())) < 0 else (),
            rules=() if sheet.is_whole else tuple(self._rules()),
            wants_end=not sheet.is_whole,
            headings=tuple(self._headings().items()),
            spellings=self._spellings(),
        )
        skipped, repeats = self._skipped(schema), {row.text for row in sheet.headers}
        body = [row for row in sheet.body if row.text not in skipped and row.text not in repeats]
        above = [row for row in sheet.above if not is_label(row.cells[0])]
        self._head.check(schema, above, body, self._advice)
        left_out = [columns.title(at) for at in columns.numeric if at not in self._used]
        notes = [f"left out: {listed(left_out, most=60)}"] if left_out else []
        if skipped:
            notes.append(f"rows skipped: {listed([repr(each[:40]) for each in skipped.values()])}")
        texts = (*skipped, *sorted(repeats))
        maxima = scale.maxima(fields["score"])
        return replace(schema, skipped=texts, notes=tuple(notes), maxima=maxima)

    def _section_starts(self) -> tuple[tuple[int, tuple[str, ...]], ...]:
        sheet = self._sheet
        first = self._head.first_line
        for row in sheet.header_rows[-1:]:
            first = row.line + 1 + len(re.findall(r"\r\n?|\n", row.text))
        starts = [0, *(section.line - first for section in sheet.sections[1:])]
        return tuple(zip(starts, self._sections, strict=True))

    def _rules(self) -> list[Rule]:
        """Return the rules for the rows that have not been seen."""
        labels = [each for each in (self._names(), self._courses()) if each]
        ids = [at for at in self._ids if self._columns.kinds[at] != "other"]
        rules = footer_rules(self._choices, labels, ids)
        for at in self._unsure:
            why = f"Column {at + 1} is empty at the top of the file, but has a number here."
            reason = f"{why} {column_advice(['score'])}"
            rules.append(Rule("stop", (at,), r"^[-+]?\d+([.,]\d+)?$", reason))
        return rules

    def _skipped(self, schema: Schema) -> dict[str, str]:
        """Return the text of each title, note and footer, with its words."""
        sheet, students = self._sheet, self._rows.students
        rows = {row.number: row for row in sheet.titles}
        rows.update({line.entry.row.number: line.entry.row for line in self._rows.footers})
        known = {*rows, *(row.number for row in sheet.headers)}
        known |= {line.entry.row.number for line in students if None not in map(value, line.marks)}
        for row in (row for row in sheet.body if row.number not in known):
            cells = schema.cells(row.text)
            if self._head.fault(schema, cells) and self._is_aside(schema, cells):
                rows[row.number] = row
        skipped = {row.text: " ".join(filter(None, row.cells)) for row in sorted(rows.values())}
        for row, name in ((line.entry.row, line.name) for line in students):
            if row.text in skipped and row.number not in rows:
                raise sheet.doubt(row, name, "a footer, as the same line is elsewhere")
        return skipped

    def _is_aside(self, schema: Schema, cells: Sequence[str]) -> bool:
        """Return True if a row that is no sound record is a note, or a footer without scores."""
        label = next(filter(None, cells), "")
        names = [cells[at] for at in self._names()] if schema.fits(cells) else []
        has_name = any(name not in ("", label) for name in names)
        if self._choices.skips(label) or self._head.is_remark(cells):
            return True
        if is_total(label) and not (has_name or self._choices.keeps(label)):
            return True
        is_caption = is_label(label) and not has_name and not has_score([*filter(None, cells)])
        return bool(schema.header) and (is_caption or is_note(cells))

    def _headings(self) -> dict[str, str]:
        """Return what the result's columns are called in a workbook."""
        header = self._sheet.header
        if not header:
            return {}
        own = {
            role: " ".join(header[at] for at in _own(positions) if at < len(header)).strip()
            for role, positions in self._fields.items()
        }
        own = {role: text for role, text in own.items() if text}
        if "course" not in own:
            own.pop("score", None)  # Its heading is a course.
        is_chinese = re.search("[一-鿿]", own.get("name", ""))
        ours = words.RESULT_IN_CHINESE if is_chinese else {"pass_rate": "pass rate (%)"}
        return ours | own | {"names": own.get("name", "names")}

    def _spellings(self) -> tuple[str, ...]:
        """Return the courses and names, for the summary to show any that differ only by case."""
        students = self._rows.students
        texts = {line.course for line in students}
        if "course" in self._choices.columns and "course" not in self._fields:
            texts = set(map(self._columns.title, self._fields["score"]))
        names = {line.name for line in students}
        if len(names) > MOST_SPELLINGS:
            counts = Counter(map(fold, names))
            names = {name for name in names if counts[fold(name)] > 1}
        return tuple(sorted(texts | names)[: 2 * MOST_SPELLINGS])


def _own(positions: Positions) -> Positions:
    """Return the positions that are a row's own, and not its section's."""
    return tuple(at for at in positions if at >= 0)
