"""Judging one score sheet: its labels, then its rows, then its scores."""

import re
from collections import Counter

from msgspec.structs import replace

from luigi_mapreduce import Head, Schema, Table, fold
from tasks.gradebook import scores, words
from tasks.gradebook.cells import is_total, may_be_total, plain_name, value
from tasks.gradebook.footers import LONG_LIST, Footers, Line
from tasks.gradebook.headings import kind_of
from tasks.gradebook.namesakes import listed, refuse_repeats
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sheet import Choices, Sheet

STUDENT_ID = frozenset(map(fold, words.STUDENT_ID))
AN_ID = re.compile(r"[^.]*\d[^.]*(\.0)?|.+@.+")


class Verdict:
    """What each row and column of a sheet is, or of its first `limit` rows. Raises RunError rather than guess."""

    def __init__(
        self, table: Table, choices: Choices, head: Head, limit: int | None = None
    ) -> None:
        self._table, self._choices = table, choices
        self._sheet = sheet = Sheet(head, table.sample(head), choices, limit)
        self._columns = columns = Columns(sheet)
        chosen = {
            name: columns.chosen(wanted) for name, wanted in choices.columns.items() if wanted
        }
        self._fields = fields = (
            self._by_heading(chosen) if sheet.header else self._by_position(chosen)
        )
        labels = tuple(at for name in fields if name != "score" for at in fields[name])
        found = list(fields.get("score") or scores.candidates(columns, labels))
        self._ids = [at for at in columns.ids(fields["name"]) if at not in found]
        self._rows = Footers(sheet, self._lines(found) if found else [])
        fields["score"] = fields.get("score") or scores.choose(columns, found, self._rows.students)
        self._used = {*labels, *fields["score"]}
        self._kinds = {kind for at in fields["score"] for kind in columns.kinds[at : at + 1]}
        if len(self._used) < len(labels) + len(fields["score"]):
            raise head.refusal(
                f"one column would be read twice. {table.advice(list(table.columns))}"
            )
        if fields.get("course") == () and self._kinds & {"score", "grade"}:
            raise columns.refusal("no column is known as the course", table.advice(["course"]))
        self._is_roster = self._check_namesakes()
        unknown = [
            at
            for at in columns.headed(None, "course")
            if at not in self._used and at not in columns.codes
        ]
        self._has_unknown_numbers = any(at in columns.numeric for at in unknown)
        # A number further down such a column would put the choice of scores in doubt.
        empty = tuple(filter(columns.is_blank, unknown))
        if empty and not (
            sheet.is_whole or "score" in chosen or "score" in self._kinds or not sheet.header
        ):
            fields["_empty"] = empty

    @property
    def is_settled(self) -> bool:
        """Whether more rows of the same look would change nothing."""
        has_asides = self._rows.footers or self._sheet.titles
        return not (
            has_asides or self._is_roster or self._has_unknown_numbers or "_empty" in self._fields
        )

    def _by_position(self, chosen: dict[str, Positions]) -> dict[str, Positions]:
        head, entries = self._sheet.head, self._sheet.entries
        fields = self._table.by_position(
            head, [entry.row._replace(cells=entry.cells) for entry in entries], chosen
        )
        if "course" in fields and not {"course", "name"} & {*chosen} and self._sheet.width > 2:
            names, courses = (
                {*map(kind_of, self._columns.cells[fields[each][0]])} for each in ("name", "course")
            )
            if names == {"subject"} and "subject" not in courses:
                raise head.refusal(
                    f"courses stand where names were expected. {self._table.advice(['name', 'course'])}"
                )
        return fields

    def _by_heading(self, chosen: dict[str, Positions]) -> dict[str, Positions]:
        columns, advice = self._columns, self._table.advice
        headings = [fold(columns.header[at]) for at in columns.headed("name")]
        if len(set(headings)) < len(headings) and not {"name", "score"} <= {*chosen}:
            raise self._sheet.head.refusal(
                "several tables stand side by side. Move each below the one before it, "
                "or give both --name-column and --score-column for one of them."
            )
        taken = tuple(at for positions in chosen.values() for at in positions)
        fields = {"name": chosen.get("name") or columns.names(taken)}
        if not fields["name"]:
            raise columns.refusal("cannot tell which column has the names", advice(["name"]))
        if "course" in self._table.columns and "course" not in chosen:
            fields["course"] = tuple(at for at in columns.texts("course") if at not in taken)
            if fields["course"][1:]:
                raise columns.refusal(
                    "cannot tell which column has the courses", advice(["course"])
                )
        return fields | chosen

    def _lines(self, found: list[int]) -> list[Line]:
        """Each row as the search for footers needs it."""
        sheet, columns, names = self._sheet, self._columns, self._fields["name"]
        courses = self._fields.get("course") or columns.texts("course")[:1]
        others = [at for at in range(sheet.width) if at not in (*names, *courses, *found)]
        usual = [at for at in others if len(columns.cells[at]) > 0.6 * len(sheet.entries)]
        strict = [*courses, *(at for at in others if at in columns.numeric or at in self._ids)]
        groupings = [
            at
            for at in others
            if not at or fold(columns.title(at)) in words.CLASSES + words.OCCASIONS
        ]
        # A number that only counts the rows may have been dragged down over the footers.
        ids = [at for at in self._ids if columns.kinds[at] != "other"]
        marks = [at for at in found if at not in columns.headed("sum")] or found
        lines, width = [], max(*found, *names, *courses) + 1
        for entry in sheet.entries:
            cells = entry.cells if len(entry.cells) >= width else entry.cells + [""] * width
            name, course = (
                " ".join([plain_name(cells[at]) for at in each]).strip()
                for each in (names, courses)
            )
            has_id = any(AN_ID.fullmatch(cells[at]) and not is_total(cells[at]) for at in ids)
            is_complete = all(cells[at] for at in usual) if usual else None
            is_summary = any(
                may_be_total(cells[at]) for at in (strict if name else strict + others)
            )
            is_beside = any(may_be_total(cells[at]) for at in groupings)
            lines.append(
                Line(
                    entry,
                    name,
                    course,
                    [cells[at] for at in marks],
                    has_id,
                    is_complete,
                    is_summary,
                    is_beside,
                )
            )
        return lines

    def _check_namesakes(self) -> bool:
        """Returns whether the table has a row for each student."""
        columns, students, names = self._columns, self._rows.students, self._fields["name"]
        # To name the column that is headed so, or to add an ID, says that equal names are one student.
        is_told = self._choices.columns["name"] and (
            columns.are_headed_names(names) or {*self._ids} & {*names}
        )
        if is_told or not (columns.header and self._choices.tells_students_apart):
            return False
        ids = [at for at in self._ids if at not in names]
        is_wide = len(self._fields["score"]) > 1 or "subject" in self._kinds
        refuse_repeats(columns, students, ids, names, is_wide)
        is_roster = (is_wide or bool(ids)) and len({line.name for line in students}) == len(
            students
        )
        is_roster &= not any(line.course for line in students)
        # The reducer compares these across files, and among the rows that were not seen.
        for at in ids:
            if fold(columns.header[at]) in STUDENT_ID or (is_roster and not self._sheet.is_whole):
                self._fields.setdefault("_id", (at,))
        return is_roster

    def layout(self) -> tuple[Schema, int]:
        """The layout, and how many records lie above the data."""
        sheet, columns = self._sheet, self._columns
        # Where spaces separate the cells, a missing one shifts the rest, so every number must be there.
        required = max(self._used.union(columns.numeric if sheet.shape.dialect.runs else ())) + 1
        fields = tuple(
            (name, self._fields[name])
            for name in (*self._table.columns, "_id", "_empty")
            if name in self._fields
        )
        layout = replace(
            sheet.shape, fields=fields, required=required, width=max(required, sheet.shape.width)
        )
        skipped, repeats = self._skipped(layout), {row.text for row in sheet.headers}
        body = [row for row in sheet.body if row.text not in skipped and row.text not in repeats]
        self._table.check(sheet.head, layout, sheet.above, body)
        left_out = [columns.title(at) for at in columns.numeric if at not in self._used]
        notes = [f"left out: {listed(left_out, most=60)}"] if left_out else []
        notes += (
            [f"rows skipped: {listed([repr(each[:40]) for each in skipped.values()])}"]
            if skipped
            else []
        )
        facts = tuple(("spelling", text) for text in self._spellings())
        layout = replace(
            layout, skipped=(*skipped, *sorted(repeats)), notes=tuple(notes), facts=facts
        )
        return layout, sheet.header_rows[-1].number if sheet.header_rows else 0

    def _skipped(self, layout: Schema) -> dict[str, str]:
        """The text of each title, note and footer, with its words."""
        sheet, table, students = self._sheet, self._table, self._rows.students
        rows = [*sheet.titles, *(line.entry.row for line in self._rows.footers)]
        known = {row.number for row in (*rows, *sheet.headers)}
        known |= {line.entry.row.number for line in students if None not in map(value, line.marks)}
        for row in (row for row in sheet.body if row.number not in known):
            if table.fault(layout, cells := layout.cells(row.text)) and table.is_aside(
                layout, cells
            ):
                rows.append(row)
        skipped = {row.text: " ".join(filter(None, row.cells)) for row in sorted(rows)}
        for line in students:
            if line.entry.row.text in skipped and line.entry.row not in rows:
                raise sheet.doubt(
                    line.entry.row, line.name, "a footer, as the same line is elsewhere"
                )
        for line in () if sheet.head.is_whole or not students else self._rows.footers:
            if line.entry.row.number > students[0].entry.row.number and not self._choices.skips(
                line.name, line.course
            ):
                raise sheet.doubt(
                    line.entry.row,
                    line.name or line.course,
                    "one of more footers than can be checked",
                )
        return skipped

    def _spellings(self) -> list[str]:
        """A list of ties cannot show that `Math` and `math` were kept apart, so the layout does."""
        if not self._choices.lists_ties:
            return []
        students, header = self._rows.students, self._sheet.header
        courses = (
            {line.course for line in students}
            if self._fields["course"]
            else {header[at] for at in self._fields["score"]}
        )
        names = {line.name for line in students}
        counts = Counter(map(fold, names))
        return sorted(courses | {name for name in names if counts[fold(name)] > 1})[:LONG_LIST]
