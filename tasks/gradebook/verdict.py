"""Judging one score sheet: its columns, then its rows, then its scores."""

import re
from collections import Counter

from msgspec.structs import replace

from luigi_mapreduce import Head, Layout, Table, fold
from tasks.gradebook import scores, words
from tasks.gradebook.cells import is_mark, is_total, may_be_total, plain_name, value
from tasks.gradebook.footers import LONG_LIST, Footers, Line
from tasks.gradebook.headings import kind_of
from tasks.gradebook.namesakes import listed, refuse_repeats
from tasks.gradebook.roles import Columns, Positions
from tasks.gradebook.sheet import Choices, Sheet

STUDENT_ID = frozenset(map(fold, words.STUDENT_ID))


class Verdict:
    """`result` is the layout, and how many records lie above the data. With a `limit`, only so many rows are seen."""

    def __init__(self, table: Table, choices: Choices, head: Head, limit: int | None = None) -> None:
        self._table = table
        self._sheet = sheet = Sheet(head, table.sample(head), choices, limit)
        self._columns = columns = Columns(sheet)
        self._fields = fields = self._labels(choices)
        taken = tuple(at for name in fields if name != "score" for at in fields[name])
        found = list(fields.get("score") or scores.candidates(columns, taken))
        self._ids = self._id_columns(found)
        rows = Footers(sheet, self._lines(found) if found else [])
        students, names = rows.students, {line.name for line in rows.students}
        if "score" not in fields:
            entries = [line.entry for line in students]
            fields["score"] = scores.choose(columns, found, entries, len(names))
        if "course" in table.columns and not fields["course"]:
            if not sheet.header or {columns.kinds[at] for at in fields["score"]} & {"score", "grade"}:
                raise columns.refusal(
                    "no column is known as the course", range(len(columns.cells)), table.advice(["course"])
                )
        if len({*taken, *fields["score"]}) < len(taken) + len(fields["score"]):
            raise head.refusal(f"one column would be read twice. {table.advice(list(table.columns))}")
        # A user who names the very column that would be chosen says that equal names are one student.
        is_told = bool(choices.columns["name"]) and (
            columns.names(()) == fields["name"] or (len(fields["name"]) > 1 and bool({*self._ids} & {*fields["name"]}))
        )
        keeps_apart = bool(sheet.header) and not is_told and choices.tells_students_apart
        is_wide = len(fields["score"]) > 1 or (bool(sheet.header) and columns.kinds[fields["score"][0]] == "subject")
        ids = [at for at in self._ids if at not in fields["name"]]
        if keeps_apart:
            refuse_repeats(columns, students, ids, fields["name"], is_wide)
        is_roster = keeps_apart and len(names) == len(students) and (is_wide or bool(ids)) and not fields.get("course")
        ids = (
            [at for at in ids if fold(sheet.header[at]) in STUDENT_ID or (is_roster and not sheet.is_whole)]
            if keeps_apart
            else []
        )
        used = {*taken, *fields["score"]}
        unknown = [at for at in columns.headed(None, "course") if at not in used and at not in columns.codes]
        empty = [at for at in unknown if all(map(is_mark, columns.cells[at])) and at not in columns.numeric]
        is_by_score = bool(sheet.header) and (
            bool(choices.columns["score"]) or columns.kinds[fields["score"][0]] == "score"
        )
        extras = {"_id": tuple(ids[:1]), "_empty": () if sheet.is_whole or is_by_score else tuple(empty)}
        self.is_settled = not (
            rows.footers or sheet.titles or extras["_empty"] or is_roster or {*unknown} & {*columns.numeric}
        )
        """Whether the rows that were not seen are unlikely to change anything."""
        self.result = self._layout(rows, {name: at for name, at in extras.items() if at})

    def _labels(self, choices: Choices) -> dict[str, Positions]:
        """The columns that the user chose, and those of the name and the course."""
        sheet, columns, table = self._sheet, self._columns, self._table
        fields = {name: columns.chosen(wanted) for name, wanted in choices.columns.items() if wanted}
        if not sheet.header:
            body = [entry.row._replace(cells=entry.cells) for entry in sheet.entries]
            by_position = table.by_position(sheet.head, body, fields)
            if "course" in by_position and not ("course" in fields or "name" in fields) and sheet.entries:
                names, courses = (
                    {
                        kind_of(entry.cells[at])
                        for entry in sheet.entries
                        for at in by_position[each]
                        if at < len(entry.cells)
                    }
                    for each in ("name", "course")
                )
                if names == {"subject"} and "subject" not in courses:
                    raise sheet.head.refusal(
                        f"courses stand where the names were expected. {table.advice(['name', 'course'])}"
                    )
            return by_position
        headings = [fold(sheet.header[at]) for at in columns.headed("name")]
        if len(set(headings)) < len(headings) and not ("name" in fields and "score" in fields):
            raise sheet.head.refusal(
                "several tables stand side by side. Move each below the one before it, "
                "or give both --name-column and --score-column for one of them."
            )
        taken = tuple(at for positions in fields.values() for at in positions)
        fields["name"] = fields.get("name") or columns.names(taken)
        courses = tuple(
            at for at in columns.texts("course") if (at not in taken and columns.cells[at]) or not sheet.entries
        )
        if "course" in table.columns:
            fields.setdefault("course", courses)
        for name in ("name", "course"):
            if not fields["name"] or (name == "course" and len(fields.get(name, ())) > 1 and not choices.columns[name]):
                raise columns.refusal(
                    f"cannot tell which column has the {name}s", range(len(columns.cells)), table.advice([name])
                )
        return fields

    def _id_columns(self, found: list[int]) -> list[int]:
        """Whatever they are called: those that hold numbers or addresses, each of which stands for one name."""
        columns, entries, ids = self._columns, self._sheet.entries, []
        for at, heading in enumerate(self._sheet.header):
            cells = columns.cells[at]
            is_like = (
                columns.kinds[at] == "id"
                or (at in columns.codes and heading)
                or (cells and all("@" in cell for cell in cells))
            )
            if is_like and at not in found and fold(heading) not in words.OCCASIONS:
                pairs = {
                    (entry.cells[at], *(entry.cells[each] for each in self._fields["name"]))
                    for entry in entries
                    if re.search(r"[\d@]", entry.cells[at])
                }
                ids += [at] if columns.kinds[at] == "id" or len(pairs) == len({pair[0] for pair in pairs}) else []
        return ids

    def _lines(self, found: list[int]) -> list[Line]:
        """Each row as the search for footers needs it."""
        sheet, columns, names = self._sheet, self._columns, self._fields["name"]
        courses = self._fields.get("course") or (columns.texts("course")[:1] if sheet.header else ())
        others = [at for at in range(sheet.width) if at not in (*names, *courses, *found)]
        usual = [
            at for at in others if len(columns.cells[at]) > 0.6 * len(sheet.entries) and columns.kinds[at] != "sum"
        ]
        strict = [at for at in others if at in columns.numeric or at in self._ids] + list(courses)
        groupings = [at for at in others if not at or fold(columns.title(at)) in (*words.CLASSES, *words.OCCASIONS)]
        # A number that only counts the rows may have been dragged down over the footers.
        ids = [at for at in self._ids if columns.kinds[at] != "other"]
        marks = [at for at in found if columns.kinds[at : at + 1] != ["sum"]] or found
        lines, width = [], max(*found, *names, *courses) + 1
        for entry in sheet.entries:
            cells = entry.cells + [""] * (width - len(entry.cells))
            name = " ".join(plain_name(cells[at]) for at in names).strip()
            labels = [
                cells[at] for at in (strict if name else (*strict, *others)) if cells[at] and value(cells[at]) is None
            ]
            lines.append(
                Line(
                    entry,
                    name,
                    " ".join(cells[at] for at in courses),
                    [cells[at] for at in marks],
                    has_id=any(
                        re.fullmatch(r"[^.]*\d[^.]*(\.0)?|.+@.+", cells[at]) and not is_total(cells[at]) for at in ids
                    ),
                    is_complete=all(cells[at] for at in usual) if usual else None,
                    is_summary=any(map(may_be_total, labels)),
                    has_label_beside=any(may_be_total(cells[at]) for at in groupings),
                )
            )
        return lines

    def _layout(self, rows: Footers, extras: dict[str, Positions]) -> tuple[Layout, int]:
        sheet, columns, table = self._sheet, self._columns, self._table
        fields = {name: self._fields[name] for name in table.columns} | extras
        used = {at for name in table.columns for at in fields[name]}
        # Where spaces separate the cells, a missing one shifts the rest, so every number must be there.
        required = max(used | (set(columns.numeric) if sheet.shape.dialect.runs else set())) + 1
        layout = replace(
            sheet.shape, fields=tuple(fields.items()), required=required, width=max(required, sheet.shape.width)
        )
        skipped = {row.text: " ".join(filter(None, row.cells)) for row in sheet.titles}
        skipped |= {line.entry.row.text: " ".join(filter(None, line.entry.cells)) for line in rows.footers}
        for line in (line for line in rows.students if line.entry.row.text in skipped):
            raise sheet.doubt(line.entry.row, line.name, "a footer, as the same line is elsewhere")
        if not sheet.is_whole and len(sheet.head.data) > 1 << 19 and len(sheet.body) > LONG_LIST:
            for line in (line for line in rows.footers[1:] if not sheet.choices.skips(line.name, line.course)):
                raise sheet.doubt(line.entry.row, line.name, "a footer in a file too large to check them all")
        sound = {line.entry.row.number for line in rows.students if None not in map(value, line.marks)}
        repeats = {row.text for row in sheet.headers}
        body = [row for row in sheet.body if row.text not in skipped and row.text not in repeats]
        for row in (row for row in body if row.number not in sound):
            if table.fault(layout, cells := layout.cells(row.text)) and table.is_aside(layout, cells):
                skipped[row.text] = " ".join(filter(None, cells))
        body = [row for row in body if row.text not in skipped]
        table.check(sheet.head, layout, sheet.above, body)
        left_out = [columns.title(at) for at in columns.numeric if at not in used]
        notes = [f"left out: {listed(left_out, most=60)}"] if left_out else []
        notes += [f"rows skipped: {listed([repr(text[:40]) for text in skipped.values()])}"] if skipped else []
        facts: set[str] = set()
        if (
            sheet.choices.lists_ties
        ):  # The result has only the ties, so it cannot show that `Math` and `math` were kept apart.
            facts = (
                {line.course for line in rows.students}
                if fields["course"]
                else {sheet.header[at] for at in fields["score"]}
            )
            names = {line.name for line in rows.students}
            counts = Counter(map(fold, names))
            facts |= {name for name in names if counts[fold(name)] > 1}
        layout = replace(
            layout,
            skipped=(*skipped, *sorted(repeats)),
            notes=tuple(notes),
            facts=tuple(("spelling", text) for text in sorted(facts)[:LONG_LIST]),
        )
        return layout, sheet.header_rows[-1].number if sheet.header_rows else 0
