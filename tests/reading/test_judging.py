"""Columns are judged by their values, and footers by their position and arithmetic."""

import io

import polars as pl
import pytest
from harness import build, result, write
from reading_kit import fails, read, read_at, refusal, succeeds

from luigi_mapreduce.formats.source import OpenedFile
from luigi_mapreduce.plan import ReadOptions
from tasks import AverageScore, RunError, SameScore, run_job
from tasks.gradebook import score_sheet

SCORES = AverageScore().input_format
THREE = "Name,Math,English\nAmy,81,70\nBob,60,93\nCat,74,85\n"
STUDENTS = ["Amy", "Bob", "Cat"]


def names(text, **options):
    found = read(AverageScore(**options).input_format, text)
    assert not found.rejected
    return list(dict.fromkeys(row[0] for row in found.rows))


def described(text):
    source = OpenedFile.open(io.BytesIO(text.encode()), "a.txt", SCORES, ReadOptions())
    source.sniff("a.txt")
    return source.reading().describe(SCORES)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (THREE + "Average,71.67,82.67\nMax,81,93\nMin,60,70\n", STUDENTS),
        (THREE + "Höchst,81,93\nSchnitt,71.7,82.7\nAnzahl,3,3\n", STUDENTS),
        (THREE + "\nZusammen,215,248\n", STUDENTS),
        (THREE + ",71.7,82.7\n", STUDENTS),
        (
            THREE + "Mittel,71.7,82.7\nDan,50,61\nEve,90,72\nFay,69,40\nMittel,69.7,57.7\n",
            [*STUDENTS, "Dan", "Eve", "Fay"],
        ),
        ("Name,Math,English\nPoints Possible,100,100\nAmy,81,70\nBob,60,93\nCat,74,85\n", STUDENTS),
        (
            "Nr,Name,Math,Art\n1001,Amy,81,9\n1002,Bob,60,70\n1003,Cat,74,35\n,Beste,81,70\n",
            STUDENTS,
        ),
        ("Name,Score\nAmy,80\nBob,60\nCat,70\nAverage,70\n", STUDENTS),
        ("姓名,成绩\nAmy,80\nBob,61\nCat,93\n年级最高成绩,93\n", STUDENTS),
        (
            "Name,Math,English\nAmy,80,70\nBob,60,90\nCat,70,80\nAverage,70,80\nMax,80,90\nMin,60,70\n",
            STUDENTS,
        ),
        ("Name,Math,English\nAmy,80,70\nMax,90,96\nBob,60,90\n", ["Amy", "Max", "Bob"]),
        ("Name,Math,English\nAmy,80,70\nBob,60,90\nMax,90,96\n", ["Amy", "Bob", "Max"]),
        ("Name,Score\nAmy,80\nSum,75\nBob,60\n", ["Amy", "Sum", "Bob"]),
        (
            "Matrikel,Name,Score\n41007,Amy,80\n41013,Bob,60\n41022,Mean,70\n",
            ["Amy", "Bob", "Mean"],
        ),
        ("Name,Score\nAmy,90\nBob,72\nCat,60\nDan,60\n", [*STUDENTS, "Dan"]),
        ("Class 1\nAmy 80\nBob 60\n\nClass 2\nCat 75\n", STUDENTS),
        ("Final exam results\nAmy,80\nBob,60\nCat,75\n", STUDENTS),
        (
            "Name,Math,Art\nDate,3-Mar-24,9-Mar-24\nPoints,100,100\nAmy,81,70\nBob,60,93\nCat,74,85\n",
            STUDENTS,
        ),
        ("Vorname;Punkte\nAmy;12\nBob;9\nCat;14\n", STUDENTS),
        ("Name,Score,,,\nAmy,80,,Schnitt,71.7\nBob,60,,Beste,80\nCat,75,,,\n", STUDENTS),
    ],
)
def test_who_is_a_student(text, kept):
    assert names(text) == kept


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("Name,Score\nAmy,80\nBob,60\nCat,70\nDan,70\n", "Dan"),
        ("Name,Score\nAmy,80\nBob,60\nCat,75\nMax,80\n", "Max"),
        ("Name,Score\nAmy,80\nBob,60\nCat,75\nSum,77\n", "Sum"),
        ("Name,Score\nAmy,80\nBob,60\nCat,75\nGesamt,999\n", "Gesamt"),
        (THREE + "Bestanden,2,3\nMittel,71.67,82.67\n", "Bestanden"),
        (THREE + "Mittel,71.67,82.67\nBestanden,2,1\n", "Bestanden"),
        ("Name,Math,English\nVoll,100,100\nAmy,81,70\nBob,60,93\nCat,74,85\n", "Voll"),
        ("Name,Score\nAmy,80\nBob,60\nCat,71\nAverage,70.33\n80-89,1\n", "80-89"),
        ("Name,Score\nAmy,80\nBob,60\nCat,71\n80-89,1\n", "80-89"),
        ("Class,Name,Math,Art\nA,Amy,80,70\nA,Bob,60,90\nA,Cat,73,41\nA,Alle,71,67\n", "Alle"),
        ("Nr,Name,Punkte\n1001,Amy,81\n1002,Bob,60\n1003,Cat,74\n,Beste,81\n", "Beste"),
        ("Klasse 3\nAmy 80\nBob 60\nCat 75\n", "Klasse"),
    ],
)
def test_a_row_that_could_be_either_stops_the_run_until_a_flag_says_which(text, label):
    said = refusal(SCORES, text)
    assert f"--keep-names '{label}'" in said and f"--skip-names '{label}'" in said
    assert names(text, skip_names=label) == STUDENTS
    assert label in names(text, keep_names=label, keep_totals="Mittel" in text)


@pytest.mark.parametrize(
    ("text", "averages"),
    [
        (
            "姓名,语文,数学,文化课\n甲,80,70,150\n乙,60,50,110\n丙,90,72,162\n",
            "丙\t81\n乙\t55\n甲\t75\n",
        ),
        ("姓名,开课时间,百分成绩\n甲,202301,82\n乙,202301,64\n甲,202302,90\n", "乙\t64\n甲\t86\n"),
        (
            "Name,Math,Out of,Art,Schnitt\nAmy,80,100,70,75\n"
            "Bob,60,100,91,75.5\nCat,9,100,20,14.5\n",
            "Amy\t75\nBob\t75\nCat\t14\n",
        ),
        ("Name,Score\nAmy,85%\nAmy,91%\nBob,60%\n", "Amy\t88\nBob\t60\n"),
    ],
)
def test_scores_are_told_by_their_values(text, averages):
    assert run_job(AverageScore, text).text == averages


@pytest.mark.parametrize(
    ("text", "offer"),
    [
        ("Name,HW 1,Most,HW 2,Most\nAmy,4,10,8,20\nBob,6,10,19,20\nCat,10,10,12,20\n", "HW 1,HW 2"),
        (
            "Name,Test 1,Test 2,Result\nAmy,80,90,Pass\nBob,30,40,Fail\nCat,71,33,Pass\n",
            "Test 1,Test 2",
        ),
        (
            "Name,A,B,Both,C\nAmy,80,90,170,55\nBob,30,40,70,62\nCat,71,33,104,97\nDan,60,70,130,80\n",
            "A,B,C",
        ),
    ],
)
def test_what_is_offered_holds_only_scores(text, offer):
    assert f"--score-column '{offer}'" in refusal(SCORES, text)


@pytest.mark.parametrize(
    "text",
    [
        "Name,Lab,Exam,Alter\nAmy,80,90,15\nBob,30,40,16\nCat,71,33,15\n",
        "Name,Lab,Exam,Gewichtet\nAmy,80,90,87\nBob,30,40,37\nCat,71,33,44.4\n",
        "Name,Lab,Exam,Score\nAmy,80,90,170\nBob,30,40,70\nCat,71,33,104\n",
        "Name,Math,English\nAmy,80,100\nBob,30,100\nCat,71,100\n",
    ],
)
def test_when_unsure_the_columns_are_listed_and_nothing_is_offered(text):
    said = refusal(SCORES, text)
    assert "--score-column HEADING" in said and ": 80, 30, 71" in said


def test_the_mean_of_two_students_in_every_column_stops_the_run():
    assert "--skip-names 'Alle'" in refusal(
        SCORES, "Name,Math,Art\nAmy,80,70\nBob,60,90\nAlle,70,80\n"
    )


def test_a_first_row_with_a_subject_and_no_number_is_no_half_of_the_header():
    assert read(SCORES, "Name,Subject,Score\nAmy,Math,NaN\nBob,Math,80\n").rejected == {
        2: "the score 'NaN' is not a number"
    }


def test_one_students_courses_are_no_footers_of_the_others():
    marks = {"Amy": (85, 80, 90), "Bob": (85, "", 90), "Cat": (85, 80, 90)}
    rows = (
        f"{name},{course},{mark}\n"
        for name in marks
        for course, mark in zip("xyz", marks[name], strict=True)
    )
    assert names("Name,Subject,Score\n" + "".join(rows)) == STUDENTS


def test_a_column_of_numbers_is_no_course():
    said = refusal(SameScore().input_format, "姓名,科目,成绩\n甲,30,80\n乙,31,80\n")
    assert "科目: 30, 31" in said and "--course-column" in said


def test_the_summary_names_what_was_left_out():
    said = described(
        "ID,Name,Math,English,Both\n101,Amy,81,70,151\n102,Bob,60,93,153\n,Total,141,163,304\n"
    )
    assert "left out: ID, Both; rows skipped: 'Total 141 163 304'" in said


@pytest.mark.parametrize(
    ("text", "apart"),
    [
        ("Matrikel,Name,Punkte\n41007,Amy,90\n41013,Amy,50\n41022,Bob,71\n", "Matrikel,Name"),
        (
            "ID,Name,Subject,Score\n1,Amy,Art,90\n1,Amy,Math,80\n2,Amy,Art,50\n2,Amy,Math,41\n",
            "ID,Name",
        ),
        ("Class,Name,Score\nA,Amy,90\nB,Amy,50\nB,Bob,71\n", "Class,Name"),
        ("Name,Math,Art\nAmy,90,80\nAmy,50,41\nBob,71,60\n", None),
    ],
)
def test_a_repeated_name_stops_a_table_with_a_row_for_each_student(text, apart):
    with pytest.raises(RunError) as stop:
        run_job(AverageScore, text)
    said = str(stop.value)
    assert "Amy" in said and "--merge-names" in said
    merged = run_job(AverageScore(merge_names=True), text).text
    assert (
        merged.count("Amy") == 1 and run_job(AverageScore(name_column="Name"), text).text == merged
    )
    if apart:
        assert f"--name-column '{apart}'" in said
        assert sum(name.endswith(" Amy") for name in names(text, name_column=apart)) == 2


def test_a_student_may_have_a_row_for_each_exam():
    assert names("Exam,Name,Math,Art\nMay,Amy,90,80\nMay,Bob,71,60\nJune,Amy,50,41\n") == [
        "Amy",
        "Bob",
    ]


@pytest.mark.parametrize(
    "text", ["Name,Score\nAmy,good\nBob,poor\n", "Name,Score\nAmy,8 / 10\n", "Amy\nBob\n"]
)
def test_a_file_whose_every_row_fails_is_offered_no_allowance(text):
    said = refusal(SCORES, text)
    assert "--max-bad-records" not in said and "-column" in said


def test_a_run_with_no_score_fails(capsys):
    assert "no score at all" in fails(AverageScore, "name,score\namy,absent\n", capsys)


def test_spellings_that_differ_only_by_case_or_width_get_a_line(capsys):
    write("in/a.txt", "Math,Amy,80\n")
    write("in/b.txt", "math,ＡＭＹ,70\n")
    assert build(
        SameScore(input_path="in", output_path="ties"),
        AverageScore(input_path="in", name_column=2, score_column=3),
    )
    said = capsys.readouterr().out
    assert "; Math and math." in said and "kept apart: Amy and ＡＭＹ." in said


def long_file(header, separator, width, rows):
    marks = [[(row * 37 + column * 11) % 61 + 40 for column in range(width)] for row in range(rows)]
    lines = [separator.join(map(str, [f"pupil{at % 300}", *row])) for at, row in enumerate(marks)]
    totals = separator.join(str(sum(column)) for column in zip(*marks, strict=True))
    return [*filter(None, [header]), *lines], totals


@pytest.mark.sampled(3)
@pytest.mark.parametrize("rows", [900, 9000], ids=["seen whole", "seen in part"])
@pytest.mark.parametrize(
    ("header", "separator", "width"),
    [("", " ", 1), ("name,score", ",", 1), ("name;math;art", ";", 2)],
)
def test_a_long_file_reads_as_a_short_one_does(monkeypatch, rows, header, separator, width):
    monkeypatch.setattr(score_sheet, "SMALL_FILE", 70_000)
    lines, totals = long_file(header, separator, width, rows)
    clean = run_job(AverageScore, lines).text
    assert clean.count("\n") == 300
    total, unknown = f"Total{separator}{totals}", f"Zusammen{separator}{totals}"
    assert run_job(AverageScore(split_size=30_000), [*lines, total]).text == clean
    assert run_job(AverageScore(skip_names="Zusammen"), [*lines, unknown]).text == clean
    if rows == 900:
        assert run_job(AverageScore, [*lines, unknown]).text == clean
    else:
        with pytest.raises(RunError, match="--skip-names 'Zusammen'"):
            run_job(AverageScore, [*lines, unknown])


@pytest.mark.parametrize("job", [AverageScore, SameScore])
@pytest.mark.parametrize("header", [[], ["course,name,score"]])
def test_a_footer_far_from_both_ends_is_no_student(monkeypatch, job, header):
    monkeypatch.setattr(score_sheet, "SMALL_FILE", 70_000)
    rows = [f"art,pupil{at % 300},{at % 61 + 40}" for at in range(6000)]
    job = job(by="course,name") if job is AverageScore else job()
    clean = run_job(job, [*header, *rows, *rows]).text
    assert run_job(job, [*header, *rows, "art,Average,70", *rows]).text == clean


def test_a_footer_far_down_a_plain_list_is_no_student():
    rows = [f"pupil{at % 300} {at % 61 + 40}" for at in range(9000)]
    assert (
        run_job(AverageScore, [*rows, "Average 70", *rows]).text == run_job(AverageScore, rows).text
    )


def test_a_number_far_down_an_empty_column_is_not_passed_over(monkeypatch):
    monkeypatch.setattr(score_sheet, "SMALL_FILE", 70_000)
    with pytest.raises(RunError, match="--score-column"):
        read_at(1 << 20, SCORES, "name,math,Lab\n" + "amy,80,\n" * 10_000 + "bob,80,20\n")


CLASSES = "班级,姓名,语文,数学\n一班,甲,80,59.5\n一班,乙,60,91\n二班,丙,缺考,70\n二班,丁,45,85\n"


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"by": "course"}, "数学 76|语文 61"),
        ({"by": "班级", "decimals": 2}, "一班 72.63|二班 66.67"),
        ({"stats": True}, "丁 65 2 45 85 4|丙 70 1 70 70 2|乙 75 2 60 91 1|甲 69 2 59.5 80 3"),
        (
            {"by": "科目,班级", "pass_mark": "60"},
            "数学 一班 75 2 59.5 91 2 50.0|数学 二班 77 2 70 85 1 100.0|"
            "语文 一班 70 2 60 80 1 100.0|语文 二班 45 1 45 45 2 0.0",
        ),
    ],
)
@pytest.mark.parametrize("split_size", [10, 1000])
def test_by_and_stats(options, rows, split_size):
    text = run_job(AverageScore(split_size=split_size, partitions=3, **options), CLASSES).text
    assert text == rows.replace(" ", "\t").replace("|", "\n") + "\n"


def test_by_course_reads_the_layout_of_ties():
    assert (
        succeeds(AverageScore, "math,amy,80\nmath,bob,61\nart,amy,5\n", by="course")
        == "art\t5\nmath\t70\n"
    )


def test_a_typed_file_is_judged_as_text_is():
    rows = {
        "id": [1, 2, None],
        "Name": ["amy", "bob", "Total"],
        "Math": [80, None, 80],
        "Art": [61.5, 70.0, 131.5],
    }
    pl.DataFrame(rows).with_columns(tags=["x"]).write_parquet("a.parquet")
    assert build(AverageScore(input_path="a.parquet", output_path="out", decimals=2))
    assert result() == "amy\t70.75\nbob\t70.00\n"


def test_a_low_first_score_is_no_title_where_many_others_are_as_low():
    students = [first + second for first in "BCDEFG" for second in "abcdefghij"]
    rows = [f"{name} {90 - at if at < 30 else at % 12}\n" for at, name in enumerate(students)]
    assert names("Amy 10\n" + "".join(rows)) == ["Amy", *students]
    assert "may be a student, or a title" in refusal(SCORES, "Amy 10\n" + "".join(rows[:30]))
