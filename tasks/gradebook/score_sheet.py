"""The format of the score jobs. A sheet is judged whole, in plain Python; its rows are then read as any table's.

The verdict is a layout: which columns count, and which rows are no students. A long, regular file is spared the
judging but for its two ends, and gets the same layout.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as with_fields

import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import LINE_INDEX, Block, Dialect, Head, Layout, RunError, Table, Tally, Text, fold
from tasks.gradebook.cells import PADDED_NAME, SCORE, is_note, is_total, may_be_total, value
from tasks.gradebook.footers import MOST_FOOTERS, LONG_LIST, is_beyond
from tasks.gradebook.headings import find_header, is_label, kind_of, known_headings
from tasks.gradebook.namesakes import spellings
from tasks.gradebook.sheet import Choices, either
from tasks.gradebook.verdict import Verdict

SAMPLED_ROWS, SAMPLED_CELLS, TAIL = 50, 500_000, 1024
BARE_ROW = re.compile(r"(?:[^\W\d]\w*+([ ,\t]))(?:[^\W\d]\w*+\1)?(\d{1,3})\r?\n")
IN_CHINESE = {"course": "科目", "score": "分数", "average": "平均分", "count": "个数", "names": "姓名"} | {
    "lowest": "最低分",
    "highest": "最高分",
    "rank": "名次",
    "pass_rate": "及格率(%)",
}


class ScoreSheet(Table):
    """Gives a row for each score, with `name`, `score`, and the other columns that `choices` has."""

    dialects = (*Table.dialects[:-2], Dialect("colon", ":"), Dialect("full-width colon", "："), *Table.dialects[-2:])
    sees_whole_file = shows_percent = True

    def __init__(self, choices: Choices) -> None:
        super().__init__(**{name: SCORE if name == "score" else Text() for name in choices.columns})
        self.choices = choices

    def lay_out(self, head: Head) -> tuple[Layout, int]:
        if head.is_whole and head.data.count(b"\n", 0, 1 << 16) <= LONG_LIST and len(head.data) < 1 << 16:
            return Verdict(self, self.choices, head).result
        regular = self._bare_list(head) or self._regular(head)
        if not head.is_whole:
            layout, above = (
                regular
                or Verdict(
                    self, self.choices, with_fields(head, data=head.data[: head.data.rfind(b"\n", 0, 1 << 20) + 1])
                ).result
            )
            return replace(layout, facts=(*layout.facts, ("seen", "in part"))), above
        if regular and not self._last_rows(regular[0], head.data[-TAIL:], bool(regular[0].header)):
            return regular
        return Verdict(self, self.choices, head).result

    def _bare_list(self, head: Head) -> tuple[Layout, int] | None:
        """The job's own layout, with no header. Such files come by the thousand, so one pattern knows them."""
        lines = head.data[: 4 * TAIL].decode(errors="replace").splitlines(keepends=True)[:-1][:SAMPLED_ROWS]
        rows = [BARE_ROW.fullmatch(line) for line in lines]
        if not (rows and rows[0] and all(row and row[1] == rows[0][1] for row in rows)) or any(
            self.choices.columns.values()
        ):
            return None
        cells, width = lines[0].split(rows[0][1]), len(self.columns)
        is_plain = int(rows[0][2]) > 20 and not kind_of(cells[-2]) and not may_be_total(cells[-2])
        dialects = [each for each in head.dialects if rows[0][1] in each.separators]
        if not (is_plain and dialects) or "".join(lines).count(rows[0][1]) != len(lines) * (width - 1):
            return None
        return Layout(dialects[0], (), width, tuple((name, (at,)) for at, name in enumerate(self.columns)), width), 0

    def _regular(self, head: Head) -> tuple[Layout, int] | None:
        """The layout that the first rows give, if no other rows could change it."""
        try:
            verdict = Verdict(self, self.choices, head, SAMPLED_ROWS)
        except RunError:
            return None
        return verdict.result if verdict.is_settled else None

    def _last_rows(self, layout: Layout, tail: bytes, weighs: bool = False) -> list[tuple[str, str, bool]]:
        """The last rows from the first that may be a footer: each one's text and name, and whether it surely is."""
        fields = dict(layout.fields)
        texts = [text for text in re.split(r"\r\n?|\n", tail.decode(errors="replace"))[1:] if text]
        rows = [(text, cells) for text in texts if layout.fits(cells := layout.cells(text)) and any(cells)]
        above = [[n for _, cells in rows[:-MOST_FOOTERS] if (n := value(cells[at])) is not None] for at in fields["score"]]
        found: list[tuple[str, str, bool]] = []
        for number, (text, cells) in enumerate(rows[-MOST_FOOTERS:], max(0, len(rows) - MOST_FOOTERS) + 1):
            name = " ".join(cells[at] for at in fields["name"]).strip()
            numbers = [
                (n, others)
                for at, others in zip(fields["score"], above, strict=True)
                if (n := value(cells[at])) is not None
            ]
            has_id = any(re.search(r"\d", cells[at]) for at in fields.get("_id", ()))
            odd = any(is_beyond(n, others) for n, others in numbers if others)
            is_sure = not has_id and (
                is_total(name) or (is_total(cells[0]) and not name) or (may_be_total(name) and (odd or bool(found)))
            )
            is_doubtful = odd or (number == len(rows) and may_be_total(name) and tail.count(name.encode()) == 1)
            is_doubtful |= weighs and (len(numbers) > 1 or any(map(is_total, cells)) or not all(above))
            if numbers and not self.choices.keeps(name) and (found or is_sure or (is_doubtful and not has_id)):
                found.append((text, name, is_sure or self.choices.skips(name)))
        return found

    def review(self, layout: Layout | None, tail: bytes, name: str) -> Layout | None:
        if layout is None or ("seen", "in part") not in layout.facts:
            return layout
        rows = self._last_rows(layout, tail)
        for text, label, _ in (row for row in rows if not row[2]):
            raise RunError(f"{name}: near its end, {either(text, label, 'a footer')}")
        notes = [f"rows skipped: {', '.join(label for _, label, _ in rows)}"] if rows else []
        return replace(layout, skipped=(*layout.skipped, *(row[0] for row in rows)), notes=(*layout.notes, *notes))

    def survey_frame(self, rows: pl.LazyFrame, name: str) -> Layout:
        """A typed file's first rows are judged as text."""
        schema = rows.collect_schema()
        most = max(SAMPLED_ROWS, SAMPLED_CELLS // len(schema))
        is_whole = rows.select(pl.len()).collect().item() <= most
        texts = rows.head(most if is_whole else 2000).select(self.as_record(schema)).collect().to_series()
        data = "\n".join(["\t".join(re.sub(r'[\t\r\n"]', " ", each) for each in schema), *texts, ""]).encode()
        layout, above = self.lay_out(Head(name, data, is_whole, self.dialects[:1], is_sheet=True, first_line=0))
        if above != 1 and len(texts):
            raise RunError(
                f"{name}: none of its columns holds scores: {', '.join(schema)}. {self.advice(list(self.columns))}"
            )
        return replace(layout, header=tuple(schema))

    def find_header(self, rows: Sequence[list[str]]) -> int | None:
        named = (part for each in self.choices.columns.values() for part in (each, *re.split("[,，]", each)))
        return find_header(rows, {fold(each) for each in named if not each.isdecimal()} - {""})

    def has_value(self, cells: Sequence[str]) -> bool:
        return any(value(cell) is not None for cell in reversed(cells)) or super().has_value(cells)

    def is_label(self, text: str) -> bool:
        return is_label(text)

    def is_aside(self, layout: Layout, cells: Sequence[str]) -> bool:
        label = next(filter(None, cells), "")
        is_footer = self.choices.skips(label) or (
            is_total(label) and not self.choices.keeps(label) and not layout.fits(cells)
        )
        is_footer |= (
            is_total(label)
            and not self.choices.keeps(label)
            and any(label == cells[at] for at in dict(layout.fields)["name"] if at < len(cells))
        )
        return super().is_aside(layout, cells) or is_footer or (bool(layout.header) and is_note(cells))

    def is_other_header(self, cells: Sequence[str]) -> bool:
        return known_headings(cells) > 1 and not is_label(cells[0])

    def advice(self, names: Sequence[str]) -> str:
        flags = " ".join(f"--{name}-column N" for name in names if name in ("name", "course", "score"))
        return f"Say which column is what, by heading or by position from 1: {flags}."

    def select(self, cells: pl.DataFrame, block: Block, tally: Tally) -> pl.DataFrame:
        layout = block.layout
        assert layout
        fields = dict(layout.fields)
        for at in fields.pop("_empty", ()):
            if cells[str(at)].str.contains(r"^[-+]?\d+([.,]\d+)?$").any():
                why = f"column {at + 1} is empty at the top of the file, but holds numbers further down"
                raise RunError(f"{block.file}: {why}. {self.advice(['score'])}")
        scores, texts = fields.pop("score"), {}
        for name, positions in fields.items():
            text = (
                pl.concat_str(map(str, positions), separator=" ")
                if positions[1:]
                else pl.col(*map(str, positions or [0]))
            )
            is_raw = block.frame is not None or positions[1:] or b'"' in block.data
            texts[name] = text.str.strip_chars(" \r\n") if is_raw else text
        if block.frame is not None or not block.data.isascii():
            names = [pl.col(str(at)).str.replace(PADDED_NAME, "$1$2") for at in fields["name"]]
            cells = (
                cells.with_columns(names)
                if block.frame is not None or any(mark in block.data for mark in (b" ", "\u3000".encode(), b"\xa0"))
                else cells
            )
        parts = []
        for at in scores:
            by_heading = {name: pl.lit(layout.header[at]) for name, positions in fields.items() if not positions}
            parts.append(cells.select(LINE_INDEX, **texts | by_heading, score=f"number {at}"))
        rows = pl.concat(parts).select(LINE_INDEX, *self.columns, *(["_id"] if "_id" in texts else []))
        if self.choices.skip_names:
            labels = [name for name in ("name", "course") if name in self.columns]
            skipped = [text for name in labels for text in rows[name].unique() if self.choices.skips(text)]
            rows = rows.filter(~pl.any_horizontal(pl.col(labels).is_in(skipped)))
        return rows

    def plain_separator(self, layout: Layout | None) -> str | None:
        return None if self.choices.skip_names else super().plain_separator(layout)

    def headings(self, layouts: Iterable[Layout | None]) -> Mapping[str, str]:
        for layout in (each for each in layouts if each and each.header):
            fields = {
                name: " ".join(layout.header[at] for at in positions).strip() for name, positions in layout.fields
            }
            is_chinese = re.search("[一-鿿]", fields["name"])
            own = {name: text for name, text in fields.items() if text and (name != "score" or fields.get("course"))}
            return (
                (IN_CHINESE if is_chinese else {"pass_rate": "pass rate (%)"})
                | own
                | {"names": fields["name"] or "names"}
            )
        return {}

    def notes(self, layouts: Iterable[Layout | None]) -> list[str]:
        return spellings(text for each in layouts if each for fact, text in each.facts if fact == "spelling")

    def result_notes(self, rows: pl.LazyFrame) -> list[str]:
        if self.choices.lists_ties:
            return []
        notes = []
        for name in rows.select(pl.col(pl.String)).collect_schema():
            # A longer list is no class, and would take a while.
            texts = rows.select(pl.col(name).head(100_000).unique()).collect().to_series()
            wide = texts.str.len_bytes().sum() != texts.str.len_chars().sum()
            notes += spellings(
                texts.filter((texts.str.normalize("NFKC") if wide else texts).str.to_lowercase().is_duplicated())
            )
        return notes
