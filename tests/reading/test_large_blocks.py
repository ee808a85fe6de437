"""The quick ways to read a block, which must change nothing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from luigi_mapreduce.formats.block import Block, Schema
from luigi_mapreduce.formats.table import cells
from luigi_mapreduce.formats.text.dialect import COMMA, TAB, WHITESPACE
from tasks import AverageScore, RunError, run_job

ROWS = ["amy,80"] * 20 + ["", ' "Lee, Bob" ,70', "x^,60"] + ["amy,90"] * 20


@pytest.mark.parametrize("part", [1, 16, 50, 1000])
@pytest.mark.parametrize("extra", [[], ['"two', 'lines",absent']])
def test_rows_and_line_numbers_hold_at_any_part_size(monkeypatch, part, extra):
    monkeypatch.setattr(cells, "PART", part)
    assert run_job(AverageScore, ROWS + extra).text == "Lee, Bob\t70\namy\t85\nx^\t60\n"
    with pytest.raises(RunError, match=rf"input\.txt:{len(ROWS + extra) + 1}: the score '6o'"):
        run_job(AverageScore, [*ROWS, *extra, "cy,6o", *ROWS])


CELLS = [
    "a",
    "张",
    "",
    '"a"',
    '""',
    '"',
    '"a',
    'a"',
    'a"b',
    '"a""b"',
    '" a"',
    "a\u3000",
    "e\u0301",
    "，",
    "1",
    "-2",
]


@settings(max_examples=300)
@given(
    st.sampled_from([COMMA, TAB, WHITESPACE]),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), min_size=1, max_size=2),
    st.lists(st.lists(st.sampled_from(CELLS), max_size=3), max_size=2),
)
def test_the_quick_way_gives_the_cells_of_the_general_one(dialect, full, others):
    data = "".join(dialect.separators[0].join(row) + "\n" for row in full + others).encode()
    layout = Schema(dialect, (), 2, (), required=2)
    quick = cells.split_cells(Block([data]), layout, numbers=[1]).with_columns(cells.cell(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "_split_regular", lambda *_: None)
        assert (
            quick.drop(cells.RECORD).rows()
            == cells.split_cells(Block([data]), layout).drop(cells.RECORD).rows()
        )
