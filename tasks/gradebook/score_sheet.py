"""The format of the score jobs. A sheet is judged in plain Python, and then read as any table is.

The verdict is a schema: which columns count, and which rows are no students. So a small file and a
large one have their cells read by the same code.
"""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from luigi_mapreduce import Dialect, Head, RunError, Schema, Table, Text
from tasks.gradebook.cells import SCORE, plain_names
from tasks.gradebook.choices import Choices
from tasks.gradebook.long_files import PATTERNS, plain_log, with_end
from tasks.gradebook.verdict import Verdict

MB = 1 << 20
# Every row of a file is judged up to this size. Of a longer one the first rows are, and if there
# are titles or unlabelled footers among them, every row is, up to the second size.
SMALL_FILE, SHORT_FILE_LINES, FIRST_ROWS = 4 * MB, 10_000, 2000
LARGEST_IRREGULAR, MOST_JUDGED_LINES = 64 * MB, 400_000
END_BYTES = 8192


class ScoreSheet(Table):
    """Gives a row for each score, with `name`, `score` and the other columns that `choices` has."""

    dialects = (
        *Table.dialects[:-2],
        Dialect("colon", ":"),
        Dialect("full-width colon", "："),
        *Table.dialects[-2:],
    )
    patterns = PATTERNS

    def __init__(self, choices: Choices) -> None:
        kinds = {"score": SCORE, "name": Text(tidy=plain_names)}
        super().__init__(**{role: kinds.get(role, Text()) for role in choices.columns})
        self.choices = choices

    def lay_out(self, head: Head) -> Schema:
        """Judge every row, unless the file is long and regular."""
        if head.earlier:
            return with_end(head, self.choices)
        if plain := plain_log(head, self.choices):
            return plain
        head = head.extended(SMALL_FILE)
        is_short = head.is_whole and head.data.count(b"\n") <= SHORT_FILE_LINES
        if is_short or not head.peek:  # Of a typed file, no more rows can be had.
            return Verdict(self.choices, head).schema()
        with suppress(RunError):  # More rows may settle it.
            first_rows = Verdict(self.choices, head, FIRST_ROWS)
            if first_rows.is_regular:
                return self._with_any_end(first_rows.schema(), head)
        whole = head.extended(LARGEST_IRREGULAR)
        if whole.is_whole and whole.data.count(b"\n") <= MOST_JUDGED_LINES:
            return Verdict(self.choices, whole).schema()
        Verdict(self.choices, head, FIRST_ROWS).schema()  # What this raises says more.
        raise head.refusal(
            "it has several sheets, or titles or unlabelled footers between its rows. Such a file "
            f"may have up to {MOST_JUDGED_LINES:,} lines and {LARGEST_IRREGULAR // MB} MB. "
            "Save it as several files, or give its footers' labels to --skip-names."
        )

    def _with_any_end(self, schema: Schema, head: Head) -> Schema:
        """Check the last rows now if they are in sight, while a doubt can still be looked into."""
        if not head.is_whole:
            return schema
        end = replace(head, data=head.data[-END_BYTES:].partition(b"\n")[2], earlier=schema)
        return structs.replace(with_end(end, self.choices), wants_end=False)
