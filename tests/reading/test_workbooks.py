"""Workbooks as input, and the look of an exported one."""

import io
import re
import tracemalloc
import zipfile
from datetime import datetime
from pathlib import Path

import pytest
import xlsxwriter
from harness import build, write
from reading_kit import read, read_at, refusal

from tasks import AverageScore, MissingCards, Number, Table, Text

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
    assert [(name, float(score)) for name, score in found.rows] == [
        ("007", 0.3),
        ('Lee,\t"Amy"', 80),
    ]
    assert list(found.rejected) == [7]


def test_a_merged_cell_holds_for_its_rows_but_makes_no_new_one():
    rows = [["name", "score"], ["amy", 80], [None, 0], ["bob", 70]]
    assert read(
        SCORES, workbook(["A2:A3", "A4:A5", "B4:B5"], one=[*rows, [], ["carl", 1]])
    ).rows == [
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
    assert read(SCORES, data.getvalue())[:2] == (
        [("amy", 80)],
        {3: "the score '#REF!' is not a number"},
    )


def test_the_old_format():
    data = Path(__file__).with_name("merged.xls").read_bytes()
    assert read(SCORES, data).rows == [("张三", 80), ("张三", 90.5), ("李四", 60)]


def test_lines_pasted_into_one_column():
    assert read(MissingCards.input_format, workbook(one=[["Club-11"], ["Club-Q"]])).rows == [
        ("Club", 11),
        ("Club", 12),
    ]


def test_sheets():
    assert read(SCORES, workbook(empty=[], two=[["bob", 2]])).rows == [("bob", 2)]
    assert read(SCORES, workbook(notes=[["Read me"]], two=[["bob", 2]])).rows == [("bob", 2)]
    assert read(SCORES, workbook(empty=[])).rows == []
    data = workbook(one=[["amy", 1]], two=[["bob", 2]])
    assert "--sheet 'one'" in refusal(SCORES, data)
    assert "one of: one, two" in refusal(SCORES, data, sheet="3")
    assert (
        read(SCORES, data, sheet="two").rows == read(SCORES, data, sheet="2").rows == [("bob", 2)]
    )
    for both in ("one, two", "all"):
        assert read(SCORES, data, sheet=both).rows == [("amy", 1), ("bob", 2)]


def test_several_sheets_must_have_the_same_columns():
    data = workbook(one=[["name", "score"], ["amy", 1]], two=[["score", "name"], [2, "bob"]])
    assert "A second table" in refusal(SCORES, data, sheet="1,2")
    assert "do not start with the same row" in refusal(Table(), data, sheet="1,2")


def test_a_truncated_workbook_is_refused():
    assert "cannot be opened as a workbook" in refusal(SCORES, workbook(one=[["amy", 1]])[:-200])


def one_sheet(fill):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["name", "score"])
        sheet.write_column(1, 0, ["amy", "bob"])
        sheet.write_column(1, 1, [80, 70])
        fill(sheet, lambda code: book.add_format({"num_format": code}))
    return data.getvalue()


@pytest.mark.parametrize(
    ("code", "shown"), [("0%", 85), ("0.00%", 85), ("[Red]0.0 %", 85), ('0.00"%"', 0.85)]
)
def test_a_score_is_the_percentage_that_the_teacher_sees(code, shown):
    data = one_sheet(lambda sheet, style: sheet.write(1, 1, 0.85, style(code)))
    assert float(read(SCORES, data).rows[0][1]) == shown
    assert float(read(Table(name=Text(), score=Number()), data).rows[0][1]) == 0.85


@pytest.mark.parametrize(
    ("moment", "text"),
    [(datetime(2024, 3, 1), "2024-03-01"), (datetime(2024, 3, 1, 9, 30), "2024-03-01 09:30:00")],
)
def test_a_date_is_written_out(moment, text):
    data = one_sheet(lambda sheet, style: sheet.write_datetime(1, 1, moment, style("d mmm yyyy")))
    assert read(Table(), data).rows[0] == ("amy", text)


@pytest.mark.parametrize("saved", [0, ""])
def test_a_formula_with_no_saved_value_stops_the_run(saved):
    data = one_sheet(lambda sheet, _: sheet.write_formula(2, 1, "=30+40", None, saved))
    for form in (SCORES, Table()):
        said = refusal(form, data)
        assert "a.txt:3" in said and "is a formula with no saved value" in said


def test_a_formula_with_no_saved_value_that_is_not_used_stops_nothing():
    rows = [["name", "math", "art", "Total"], ["amy", 1, 2, "=B2+C2"], ["Average", "=B2", "=C2"]]
    assert read(SCORES, workbook(one=rows))[:2] == ([("amy", 1), ("amy", 2)], {})
    rows[0][3] = "Lab"
    assert "--score-column" in refusal(SCORES, workbook(one=rows))


def edited(data, old, new):
    """A workbook with a change to its XML."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(
                name.replace(old, new), source.read(name).replace(old.encode(), new.encode())
            )
    return copy.getvalue()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('<row r="3"', '<row r="2000000000"', "limit of 1,048,576 rows"),
        ('r="B3"', 'r="ZZZZZZ3"', "limit of 16,384 columns"),
        ("xl/workbook.xml", "xl/workbook.bin", ".xlsb"),
    ],
)
def test_a_workbook_beyond_the_limits_is_refused(old, new, words):
    assert words in refusal(SCORES, edited(one_sheet(lambda *_: None), old, new))


def test_far_cells_and_long_merges_take_little_memory_or_time():
    def fill(sheet, _):
        sheet.write("C1", "note")
        sheet.merge_range("C2:C3", "x")
        sheet.write_column("XFD1", ["far"] + ["x"] * 2000)

    data = edited(one_sheet(fill), "C2:C3", "C2:C2000000000")
    tracemalloc.start()
    try:
        assert len(read_at(1 << 20, Table(name=Text(), score=Number()), data).rows) == 2
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("cell", "stray"), [("XFD200000", "x"), ("XFD2", 5), ("Z900", 5)])
def test_a_stray_cell_far_away_changes_nothing(cell, stray):
    data = one_sheet(lambda sheet, _: sheet.write(cell, stray))
    assert read_at(1 << 20, SCORES, data)[:2] == ([("amy", 80), ("bob", 70)], {})


def test_an_opendocument_sheet():
    def text(words, more=""):
        return f'<t:table-cell o:value-type="string" {more}><x:p>{words}</x:p></t:table-cell>'

    def number(kind, value):
        return (
            f'<t:table-cell o:value-type="{kind}" o:value="{value}"><x:p>shown</x:p></t:table-cell>'
        )

    rows = [
        text("name") + text("score"),
        text("Amy<x:s/>Lee", 't:number-rows-spanned="2"') + number("percentage", 0.85),
        "<t:covered-table-cell/>"
        + number("float", 70.5)
        + '<t:table-cell t:number-columns-repeated="16000"/>',
    ]
    table = "".join(f"<t:table-row>{row}</t:table-row>" for row in rows)
    table += '<t:table-row t:number-rows-repeated="1048000"><t:table-cell/></t:table-row>'
    spaces = " ".join(
        f'xmlns:{short}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for short, name in [("o", "office"), ("t", "table"), ("x", "text")]
    )
    body = (
        f'<o:body><o:spreadsheet><t:table t:name="one">{table}</t:table></o:spreadsheet></o:body>'
    )
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("content.xml", f"<o:document-content {spaces}>{body}</o:document-content>")
    assert read(SCORES, data.getvalue()).rows == [("Amy Lee", 85), ("Amy Lee", 70.5)]


def test_an_export_has_the_files_headings_even_decimals_and_fitting_widths():
    path = write("a.csv", "班级,学生姓名,语文\n高一年级实验二班,甲,80\n高一年级实验二班,乙,85\n")
    assert build(
        AverageScore(input_path=path, output_path="out", by="班级,name", decimals=2, format="xlsx")
    )
    assert read(Table(), Path("out/result.xlsx").read_bytes()).rows[0] == (
        "高一年级实验二班",
        "乙",
        "85",
    )
    with zipfile.ZipFile("out/result.xlsx") as archive:
        sheet, styles = (
            archive.read(f"xl/{part}.xml").decode() for part in ("worksheets/sheet1", "styles")
        )
    assert re.findall("<t>(.*?)</t>", sheet)[:3] == ["班级", "学生姓名", "平均分"]
    assert re.search(r'numFmtId="2"|formatCode="0.00"', styles) and re.search(
        '<c r="C2" s="[1-9]', sheet
    )
    assert [int(float(width)) for width in re.findall(r' width="([\d.]+)"', sheet)] == [18, 10, 8]
