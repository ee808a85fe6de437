"""A large block with odd rows is read in parts, which must change nothing."""

import pytest

from engine.reading import cells
from tasks import AverageScore, RunError, run_job

ROWS = ["amy,80"] * 20 + ["", ' "Lee, Bob" ,70', "x^,60"] + ["amy,90"] * 20


@pytest.mark.parametrize("part", [1, 16, 50, 1000])
@pytest.mark.parametrize("extra", [[], ['"two', 'lines",absent']])
def test_rows_and_line_numbers_hold_at_any_part_size(monkeypatch, part, extra):
    monkeypatch.setattr(cells, "PART", part)
    assert run_job(AverageScore, ROWS + extra).text == "Lee, Bob\t70\namy\t85\nx^\t60\n"
    with pytest.raises(RunError, match=rf"input\.txt:{len(ROWS + extra) + 1}: the score '6o'"):
        run_job(AverageScore, [*ROWS, *extra, "cy,6o", *ROWS])
