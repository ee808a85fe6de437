"""The format of the score jobs. A sheet is judged whole, in plain Python; its rows are then read as any table's.

The verdict is a layout: which columns count, and which rows are no students. So a small file and a large one have their
cells read by the same code.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import (
    LINE_INDEX,
    Block,
    Dialect,
    Head,
    MapContext,
    RunError,
    Schema,
    Table,
    Text,
    fold,
)
from tasks.gradebook import words
from tasks.gradebook.cells import PADDED_NAME, SCORE, is_note, is_total, value
from tasks.gradebook.footers import LONG_LIST
from tasks.gradebook.headings import find_header, is_label, known_headings
from tasks.gradebook.long_files import END_BYTES, FIRST_ROWS, last_rows, plain_list
from tasks.gradebook.namesakes import listed, spellings
from tasks.gradebook.sheet import Choices, either
from tasks.gradebook.verdict import Verdict

# Of a file too large to be seen whole, this many rows are judged. A typed file is seen whole up to this many cells.
JUDGED_ROWS, JUDGED_CELLS = 2000, 100_000
SEEN_IN_PART = ("seen", "in part")


class ScoreSheet(Table):
    """Gives a row for each score, with `name`, `score`, and the other columns that `choices` has."""

    dialects = (
        *Table.dialects[:-2],
        Dialect("colon", ":"),
        Dialect("full-width colon", "："),
        *Table.dialects[-2:],
    )
    sees_whole_file = shows_percent = True

    def __init__(self, choices: Choices) -> None:
        super().__init__(**{name: SCORE if name == "score" else Text() for name in choices.columns})
        self.choices = choices

    def lay_out(self, head: Head) -> tuple[Schema, int]:
        """Judge every row, unless the file is regular at both ends or too large."""
        plain = plain_list(head, self.choices)
        regular = (plain, int(bool(plain.header))) if plain else self._regular(head)
        if not head.is_whole:
            layout, above = regular or Verdict(self, self.choices, head, JUDGED_ROWS).layout()
            return replace(layout, facts=(*layout.facts, SEEN_IN_PART)), above
        if regular and (
            plain or not last_rows(regular[0], self.choices, head.data[-4 * END_BYTES :], head.data)
        ):
            return regular
        return Verdict(self, self.choices, head).layout()

    def _regular(self, head: Head) -> tuple[Schema, int] | None:
        """The layout that the first rows of a long file give, if no others could change it."""
        if head.is_whole and head.data.count(b"\n") <= 2 * LONG_LIST:
            return None
        with suppress(RunError):  # More rows may settle it.
            verdict = Verdict(self, self.choices, head, FIRST_ROWS)
            return verdict.layout() if verdict.is_settled else None
        return None

    def review(self, layout: Schema | None, tail: bytes, name: str) -> Schema | None:
        """Skip the footers of a file that was too large to judge, or stop at a row that may be one."""
        if not (
            layout
            and SEEN_IN_PART in layout.facts
            and (rows := last_rows(layout, self.choices, tail))
        ):
            return layout
        for row in rows:
            if not row.is_sure:
                raise RunError(f"{name}: near its end, {either(row.text, row.name, 'a footer')}")
        note = f"rows skipped: {listed([repr(row.name) for row in rows])}"
        return replace(
            layout,
            skipped=(*layout.skipped, *(row.text for row in rows)),
            notes=(*layout.notes, note),
        )

    def sniff_frame(self, rows: pl.LazyFrame, name: str) -> Schema:
        """A typed file is judged as text."""
        schema = rows.collect_schema()
        is_whole = rows.select(pl.len()).collect().item() * len(schema) <= JUDGED_CELLS
        texts = (
            (rows if is_whole else rows.head(JUDGED_ROWS))
            .select(self.as_record(schema))
            .collect()
            .to_series()
        )
        data = "\n".join(
            ["\t".join(re.sub(r'[\t\r\n"]', " ", each) for each in schema), *texts, ""]
        ).encode()
        layout, above = self.lay_out(
            Head(name, data, is_whole, self.dialects[:1], is_sheet=True, first_line=0)
        )
        if above != 1:
            raise RunError(
                f"{name}: cannot tell names and scores among {', '.join(schema)}. {self.advice(['name', 'score'])}"
            )
        return replace(layout, header=tuple(schema))

    def find_header(self, rows: Sequence[list[str]]) -> int | None:
        """By known headings, or else as the text above the numbers."""
        named = (
            part
            for each in self.choices.columns.values()
            for part in (each, *re.split("[,，]", each))
        )
        return find_header(rows, {fold(each) for each in named if not each.isdecimal()} - {""})

    def has_value(self, cells: Sequence[str]) -> bool:
        """Whether a row has a score, or a mark of absence."""
        return any(value(cell) is not None for cell in reversed(cells)) or super().has_value(cells)

    def is_label(self, text: str) -> bool:
        """Headings such as `Class` open a title too."""
        return is_label(text)

    def is_aside(self, layout: Schema, cells: Sequence[str]) -> bool:
        """Notes are, and so are footers that hold no scores."""
        label = next(filter(None, cells), "")
        has_name = layout.fits(cells) and any(
            cells[at] not in ("", label) for at in dict(layout.fields)["name"]
        )
        is_footer = self.choices.skips(label) or (
            is_total(label) and not (has_name or self.choices.keeps(label))
        )
        is_prose = is_note(cells) or (
            is_label(label) and not has_name and not self.has_value([*filter(None, cells)])
        )
        return is_footer or (bool(layout.header) and is_prose) or super().is_aside(layout, cells)

    def is_other_header(self, cells: Sequence[str]) -> bool:
        """Two known headings make one."""
        return known_headings(cells) > 1 and not is_label(cells[0])

    def advice(self, names: Sequence[str]) -> str:
        """The flags that name these columns."""
        flags = " ".join(
            f"--{name}-column N" for name in names if name in ("name", "course", "score")
        )
        return f"Say which column is what, by heading or by position from 1: {flags}."

    def select(self, cells: pl.DataFrame, block: Block, context: MapContext) -> pl.DataFrame:
        """A row for each score. A name of several columns is joined."""
        assert block.layout
        fields, header = dict(block.layout.fields), block.layout.header
        for at in fields.pop("_empty", ()):
            if cells[str(at)].str.contains(r"^[-+]?\d+([.,]\d+)?$").any():
                why = f"column {at + 1} is empty at the top of the file, but holds numbers further down"
                raise RunError(f"{block.file}: {why}. {self.advice(['score'])}")
        if block.frame is not None or not block.data.isascii():
            cells = cells.with_columns(_unpadded(cells[str(at)]) for at in fields["name"])
        is_trimmed = block.frame is None and b'"' not in block.data

        def column(name: str, score: int) -> pl.Expr:
            positions = fields[name]
            if (
                name == "score" or not positions
            ):  # With no column of courses, a score's heading is its course.
                return pl.col(f"number {score}") if positions else pl.lit(header[score])
            text = (
                pl.concat_str(map(str, positions), separator=" ")
                if positions[1:]
                else pl.col(str(positions[0]))
            )
            return text if is_trimmed and not positions[1:] else text.str.strip_chars(" \r\n")

        rows = pl.concat(
            cells.select(LINE_INDEX, *(column(name, at).alias(name) for name in fields))
            for at in fields["score"]
        )
        for name in {"name", "course"} & {*fields} if self.choices.skip_names else ():
            rows = rows.filter(
                ~pl.col(name).is_in(list(filter(self.choices.skips, rows[name].unique())))
            )
        return rows

    def plain_separator(self, layout: Schema | None) -> str | None:
        """None if some names are to be skipped."""
        return None if self.choices.skip_names else super().plain_separator(layout)

    def headings(self, layouts: Iterable[Schema | None]) -> Mapping[str, str]:
        """Those of the first file that has a header."""
        layout = next((each for each in layouts if each and each.header), None)
        own = (
            {name: " ".join(layout.header[at] for at in at_).strip() for name, at_ in layout.fields}
            if layout
            else {}
        )
        own = {
            name: text
            for name, text in own.items()
            if text and (name != "score" or own.get("course"))
        }
        ours = (
            words.RESULT_IN_CHINESE
            if re.search("[一-鿿]", own.get("name", ""))
            else {"pass_rate": "pass rate (%)"}
        )
        return ours | own | {"names": own.get("name", "names")}

    def notes(self, layouts: Iterable[Schema | None]) -> list[str]:
        """Courses and names that a list of ties kept apart by their spelling."""
        return spellings(
            text for each in layouts if each for fact, text in each.facts if fact == "spelling"
        )

    def result_notes(self, rows: pl.LazyFrame) -> list[str]:
        """Keys of the result that differ only by case or width."""
        if self.choices.lists_ties:
            return []
        keys = (
            rows.select(pl.col(pl.String)).head(100_000).collect()
        )  # A longer list is no school's.
        twins = (
            each.filter(each.str.normalize("NFKC").str.to_lowercase().is_duplicated())
            for each in keys
        )
        return [note for each in twins for note in spellings(each.unique())]


def _unpadded(names: pl.Series) -> pl.Series:
    """The search for spaces is far quicker than the pattern."""
    return (
        names.str.replace(PADDED_NAME, "$1$2")
        if names.str.contains_any([" ", "\u3000"]).any()
        else names
    )
