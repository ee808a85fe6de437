"""Workbooks as input."""

import io
from pathlib import Path

import xlsxwriter
from reading_kit import read, refusal

from tasks import AverageScore, MissingCards, Table

SCORES = AverageScore().input_format


def workbook(merges=(), corner=(0, 0), **sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for cells in merges:
                sheet.merge_range(cells, "")
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return data.getvalue()


def test_a_table_away_from_the_corner_keeps_its_row_numbers():
    rows = [["name", "score"], ["007", 0.1 + 0.2], [], ['Lee,\t"Amy"', "80"], ["bob", "9o"]]
    found = read(SCORES, workbook(corner=(2, 1), one=rows))
    assert [(name, float(score)) for name, score in found.rows] == [("007", 0.3), ('Lee,\t"Amy"', 80)]
    assert list(found.rejected) == [7]


def test_a_merged_cell_holds_for_its_rows_but_makes_no_new_one():
    rows = [["name", "score"], ["amy", 80], [None, 0], ["bob", 70]]
    assert read(SCORES, workbook(["A2:A3", "A4:A5", "B4:B5"], one=[*rows, [], ["carl", 1]])).rows == [
        ("amy", 80),
        ("amy", 0),
        ("bob", 70),
        ("carl", 1),
    ]


def test_a_formulas_error_is_a_bad_record_as_it_is_in_a_csv():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["name", "amy", "bob", "cy"])
        sheet.write("B1", "score")
        for row, value in enumerate([80, "#REF!", "#N/A"], 1):
            sheet.write_formula(row, 1, "=C1", None, value)
    assert read(SCORES, data.getvalue())[:2] == ([("amy", 80)], {3: "the score '#REF!' is not a number"})


def test_the_old_format():
    data = Path(__file__).with_name("merged.xls").read_bytes()
    assert read(SCORES, data).rows == [("张三", 80), ("张三", 90.5), ("李四", 60)]


def test_lines_pasted_into_one_column():
    assert read(MissingCards.input_format, workbook(one=[["Club-11"], ["Club-Q"]])).rows == [("Club", 11), ("Club", 12)]


def test_sheets():
    assert read(SCORES, workbook(empty=[], two=[["bob", 2]])).rows == [("bob", 2)]
    assert read(SCORES, workbook(notes=[["Read me"]], two=[["bob", 2]])).rows == [("bob", 2)]
    assert read(SCORES, workbook(empty=[])).rows == []
    data = workbook(one=[["amy", 1]], two=[["bob", 2]])
    assert "--sheet 'one'" in refusal(SCORES, data)
    assert "one of: one, two" in refusal(SCORES, data, sheet="3")
    assert read(SCORES, data, sheet="two").rows == read(SCORES, data, sheet="2").rows == [("bob", 2)]
    assert read(SCORES, data, sheet="one, two").rows == [("amy", 1), ("bob", 2)]


def test_several_sheets_must_have_the_same_columns():
    data = workbook(one=[["name", "score"], ["amy", 1]], two=[["score", "name"], [2, "bob"]])
    assert "A second table" in refusal(SCORES, data, sheet="1,2")
    assert "do not start with the same row" in refusal(Table(), data, sheet="1,2")


def test_a_truncated_workbook_is_refused():
    assert "cannot be opened as a workbook" in refusal(SCORES, workbook(one=[["amy", 1]])[:-200])
