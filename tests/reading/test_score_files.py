"""Score files as people save and type them."""

import pytest
from harness import build, result, write
from reading_kit import fails, read, refusal, succeeds

from luigi_mapreduce.counters import NO_VALUE
from luigi_mapreduce.formats.block import SKIPPED
from tasks import AverageScore, SameScore

SCORES, COURSES = AverageScore().input_format, SameScore().input_format
BOTH = [("amy", 80), ("bob", 90)]
FAR = 60  # More rows than the sniff looks at.


@pytest.mark.parametrize(
    "text",
    [
        "amy 80\nbob 90",
        "\ufeffamy 80\rbob 90\r\n",
        "amy\t\t80\nbob\t90\n",
        "amy\t80\nbob 90\n",
        "amy，８０\nbob,90\n",
        "amy\u300080\n\n  bob   90  \n",
        "amy: 80\nbob：90\n",
        "amy,80,,\n,,,\nbob,90,,\n",
        "name,score\namy,80,,\nbob,90\n",
        "score , NAME\n80, amy \n90,bob\n",
        "sep=;\namy;80\nbob;90\n",
        "# a note\namy 80\n# note\nbob 90\n\x1a",
        "```csv\namy,80\nbob,90\n```\n",
        "| name | score |\n|---|---|\n| amy | 80 |\n| bob | 90 |\n",
        "name score\n---- -----\namy 80\nbob 90\n",
        "Term 1\nname,score\namy,80\n\nTerm 2\nName,Score\nbob,90\n",
        "Quiz 1\nname\tscore\namy\t80\nFinal 2\nname\tscore\nbob\t90\n",
        "Class,3\nTeacher,Mr Li\nname,score\namy,80\nClass,4\nTeacher,Ms Wu\nname,score\nbob,90\n",
        "name,score\namy,80\nbob,90\nPrinted on 2024-03-01\nPage 1 of 2\n注：满分100分\n",
        "name,score\namy,80\nbob,90\nTOTAL,170\nAverage score,85\n合 计,170\n",
        "姓名,成绩\n满分,150\namy,80分\nbob,90\n",
        "考号,班级,姓名,语文,总分\n2024001,3,amy,80,80\n2024002,3,bob,90,90\n合计,,2人,170,170\n及格人数,,,2,\n",
        "姓名,语文\namy,80\n一班平均,80\nbob,90\n年级平均分,85\n优秀率,50%\n90分以上,1\n",
        "Name,Subject,Score\namy,Art,80\namy Total,,80\n"
        "bob,Art,90\nbob,Total,90\nClass mean:,,85\nMean,,85\n",
        "Level,Name,Score\nFair,amy,80\nGood,bob,90\nAverage,,85\n",
        "Term,Name,Score\nTerm 1,amy,80\nTotal,amy,80\nTerm 1,bob,90\n",
        "班级,姓名,语文\n一班,amy,80\n一班,bob,90\n合计,共2人,170\n",
        "Name,Math,\n,Score,Grade\namy,80,7\nbob,90,9\n",
        "Name,Math score,Math grade,Attendance\namy,80,B,95%\nbob,90,A,90%\n",
        "姓名,语文,,\n,,班级,排名\namy,80,1,2\nbob,90,1,1\n",
        "姓名,语文,,\n,分数,班级,总分\namy,80,1,80\nbob,90,1,90\n",
        "姓名,考试,成绩\namy,期中,80\namy,合计,80\nbob,期中,90\n",
        "S.No,Name,Marks\n1,amy,80\n2,bob,90\n",
        "姓名,语文,备注\namy,80,\nbob,90,\n制表人：王老师,,日期：2024-01-15\n",
        " name | score\n------+------\n amy  |    80\n bob  |    90\n amy | \\N\n(3 rows)\n",
        ",name,math\n0,amy,80.0\n1,bob,90.0\n",
        '"","name","math"\n"1","amy",80\n"2","bob",90\n',
        "姓名,语文,语文(排名),班名\namy,80,2,2\nbob,90,1,1\n",
        "姓名,成绩,排名\n,语文,语文\namy,80,2\nbob,90,1\n",
        "姓名,语文,,总分,\n,分数,名次,分数,名次\namy,80,2,80,2\n姓名,语文,,总分,\n,分数,名次,分数,名次\nbob,90,1,90,1\n",
        "Subject,Math,\nID,Name,Score\n1,amy,80\n2,bob,90\nTotal,All students,170\n",
        "Full name,Surname,Score\namy,Lee,80\nbob,Wu,90\n",
        "姓名,语文\nName,Chinese\namy,80\nbob,90\n",
        ",name,score\n0,amy,80\n1,bob,90\n",
        ",math,art\namy,80,\nbob,,90\n",
        'name,note,score\namy,"late,\nagain\nbob,x,0",80\n"bob",5" tall,"90"\n',
    ],
)
def test_gives_the_clean_files_rows(text):
    assert read(SCORES, text)[:2] == (BOTH, {})


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "Student Name    Score\nAmy Lee     80\nBob Ray     90\n",
            [("Amy Lee", 80), ("Bob Ray", 90)],
        ),
        ("Amy Lee   80\nBob Ray   90\n", [("Amy Lee", 80), ("Bob Ray", 90)]),
        ("Amy Lee   80\nbob       90\n", [("Amy Lee", 80), ("bob", 90)]),
        ("name,score\nAmy\xa0Lee,80\nJose\u0301,1\n", [("Amy Lee", 80), ("José", 1)]),
        ("name;score\namy;80,5\n;\n", [("amy", 80.5)]),
        (
            "007 1\nnull 2\nNaN 3\nMax 4\nName 5\n",
            [("007", 1), ("null", 2), ("NaN", 3), ("Max", 4), ("Name", 5)],
        ),
        ("x^ 80\nx^ 70\n", [("x^", 80), ("x^", 70)]),
        ("姓名,成绩,\n,语文,数学\n张三,80,90\n" * 2, [("张三", 80), ("张三", 90)] * 2),
        (
            "姓名,成绩\n张  三,1\n张\u3000三,2\n王平均,3\n",
            [("张三", 1), ("张三", 2), ("王平均", 3)],
        ),
        ("Name,Score\nAmy Sum,1\nSubtotaled,2\n", [("Amy Sum", 1), ("Subtotaled", 2)]),
        (
            "Last name,First name,Score\nSum,Amy,1\nWu,Sum,2\nAverage,,3\n",
            [("Amy Sum", 1), ("Sum Wu", 2)],
        ),
        ("Name,Surname,Score\nAmy,Lee,1\nAmy,Wu,2\n", [("Amy Lee", 1), ("Amy Wu", 2)]),
        ("name,score\n", []),
        ("", []),
    ],
)
def test_names_and_numbers(text, rows):
    assert read(SCORES, text)[:2] == (rows, {})


def test_what_is_skipped_is_counted():
    found = read(SCORES, "name,score\namy,70\namy,缺考\namy,\nname,score\nbob,N/A\nTotal,70\n")
    assert found.rows == [("amy", 70)]
    assert [found.counters[name] for name in (NO_VALUE, SKIPPED)] == [3, 2]


@pytest.mark.parametrize("above", [1, FAR])
@pytest.mark.parametrize(
    ("header", "good", "odd", "reason"),
    [
        ("", "amy 80", "bob", "found 1"),
        ("", "amy 80", "Mark 9o", "'9o' is not a number"),
        ("", "amy 80", "Bob Ray 90", "found 3"),
        ("", "amy 80", "bob 80  90", "found 3"),
        ("", "amy,80", "bob,80,5", "found 3"),
        ("name,score", "amy,80", ",90", "the name is empty"),
        ("name,score", "amy,80", "#N/A,90", "the name is the spreadsheet error #N/A"),
        ("name,math,art", "amy,80,", "bob: math 60,art: 70/100", "found 2"),
        ("name,score", "amy,80", "bob 90", "found 1"),
        ("name,score", "amy,80", "90 bob", "found 1"),
        ("name,score", "amy,80", "bob;1000", "found 1"),
        ("name,score", "amy,80", '"bob,90', "never closes"),
        ("name,score", "amy,80", '"bob\nray",90,1', "found 3"),
        ("name,score", "amy,80", 'bob,"1,234"', "may be 1234 or 1.234"),
        ("name,score", "amy,80", "bob,NaN", "not a number"),
        ("name\tscore", "amy\t80", "bob 2", "found 1"),
        ("name,math,english", "amy,80,", "bob 80 90", "found 1"),
        ("Title\nname,score", "amy,80", "bob,90,3", "found 3"),
    ],
)
def test_a_doubtful_row_is_a_bad_record_wherever_it_is(header, good, odd, reason, above):
    top = f"{header}\n" + f"{good}\n" * above
    found = read(SCORES, f"{top}{odd}\n{header}\n{good}\n")
    assert found.rows == [("amy", 80)] * (above + 1)
    assert list(found.rejected) == [top.count("\n") + 1]
    assert reason in found.rejected.popitem()[1]


@pytest.mark.parametrize("above", [1, FAR])
@pytest.mark.parametrize(
    ("header", "good", "odd", "name"),
    [
        ("", "amy\t80", "bob 90", "bob"),
        ("", "amy\t80", "bob\t\t90", "bob"),
        ("", "amy 80", "Bob Ray\t90", "Bob Ray"),
        ("", "amy,80", "bob，90", "bob"),
        ("name\tscore", "amy\t80", "bob\t\t90", "bob"),
        ("name      score", "amy       80", "Bob Ray   90", "Bob Ray"),
        ("name,score,lab", "amy,80,", "bob,90,5", "bob"),
        ("备注,姓名,成绩", ",amy,80", "优秀,bob,90", "bob"),
        ("level,name,score", "good,amy,80", "Average,bob,90", "bob"),
    ],
)
def test_an_odd_but_clear_row_is_read_wherever_it_is(header, good, odd, name, above):
    found = read(SCORES, f"{header}\n" + f"{good}\n" * above + f"{odd}\n")
    assert found[:2] == ([("amy", 80)] * above + [(name, 90)], {})


@pytest.mark.parametrize("above", [1, FAR])
@pytest.mark.parametrize("empty", ["", "absent"])
def test_a_number_under_an_unknown_heading_is_refused_wherever_it_is(empty, above):
    assert "--score-column" in refusal(
        SCORES, "name,math,Lab\n" + f"amy,80,{empty}\n" * above + "bob,80,20\n"
    )


@pytest.mark.parametrize(
    ("form", "text", "words"),
    [
        (
            SCORES,
            "Student,Lab 1,Midterm\namy,10,20\n",
            "2  Lab 1: 10\n  3  Midterm: 20\nName those",
        ),
        (
            SCORES,
            "Student,Lab 1,Midterm\namy,10,15\nbob,18,14\ncy,14,22\n",
            "--score-column 'Lab 1,Midterm'",
        ),
        (SCORES, "姓名,语文,\n,期中,期末\n张三,80,90\n", "语文 期中: 80\n  3  语文 期末: 90"),
        (
            SCORES,
            "姓名,成绩,,\n,平时,期末,总评\n甲,80,90,85\n乙,60,72,66\n丙,95,61,78\n",
            "--score-column '平时,期末'",
        ),
        (SCORES, "Name,Grade,Percentage\nAmy,9,85\n", "--score-column HEADING"),
        (SCORES, "Name,Math,Robotics\nAmy,80,9/10\n", "Robotics: 9/10"),
        (SCORES, "姓名,语文,总分,语文\n张三,80,80,1\n", "语文: 1  (heads several columns)"),
        (SCORES, "姓名,物理成绩,理综(300分)\n张三,80,170\n", "理综(300分): 170  (may be the sum"),
        (SCORES, "姓名,语文,,姓名,语文\n张三,80,,李四,90\n", "side by side"),
        (SCORES, "<html><body><table><tr><td>amy</td><td>80</td></tr>", "a web page"),
        (SCORES, "2024001 amy 80\n", "--name-column"),
        (SCORES, "amy 17   80\nbob 18   90\n", "--score-column"),
        (SCORES, "Vorname,Nachname,Score\namy,Lee,80\n", "--name-column"),
        (SCORES, "amy 80,5\nbob 90,5\n", "--delimiter"),
        (SCORES, "Exam 2024\nname score\namy 80\n", "--skip-rows 1"),
        (SCORES, "name,score\namy,80\nscore,name\n70,bob\n", "a.txt:3"),
        (SCORES, "name,score\namy,80\nname,age\nbob,17\n", "A second table"),
        (COURSES, "math,amy,85\ncourse,name,score\nmath,bob,85\n", "above the header"),
        (COURSES, "amy,math,85\nbob,math,85\n", "--course-column"),
        (COURSES, "math,amy,85,f,20\nmath,bob,85,m,21\n", "--score-column"),
        (COURSES, "name,math,art\namy,80,1\nname,english,art\nbob,80,2\n", "A second table"),
        (SCORES, "学号,语文\n2.02401E+11,80\n2.02401E+11,60\n", "2.02401E+11 has lost its last"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_fix(form, text, words):
    assert words in refusal(form, text)


def test_a_wide_table_gives_its_headings_as_courses():
    found = read(COURSES, "姓名,语文,Math\n张三,80,\n姓名,语文,MATH\n李四,70,71\n")
    assert found.rows == [("语文", "张三", 80), ("语文", "李四", 70), ("Math", "李四", 71)]


def test_a_header_of_two_rows_gives_its_subjects_as_courses():
    found = read(COURSES, "姓名,语文,,数学,\n,分数,排名,分数,排名\n张三,80,1,90,2\n")
    assert found.rows == [("语文", "张三", 80), ("数学", "张三", 90)]


@pytest.mark.parametrize("split_size", [10, 1000])
def test_two_students_of_one_name_never_share_an_average(split_size, capsys):
    text = "学号,姓名,成绩\n01,张伟,90\n02,李四,70\n03,张伟,50\n"
    assert "张伟 has the student IDs 01 and 03" in fails(
        AverageScore, text, capsys, split_size=split_size
    )
    assert (
        succeeds(AverageScore, text, name_column="1,2") == "01 张伟\t90\n02 李四\t70\n03 张伟\t50\n"
    )
    assert succeeds(AverageScore, text, name_column="姓名") == "张伟\t70\n李四\t70\n"


@pytest.mark.parametrize("memory", [2**30, 2**10])
def test_one_student_may_have_an_id_in_some_files_only(memory):
    write("in/a.csv", "学号,姓名,成绩\n007,张伟,90\n-,张伟,80\n")
    write("in/b.csv", "学号,姓名,成绩\n7.0,张伟,70\n")
    write("in/c.csv", "id,name,course,score\n1,张伟,art,60\n2,张伟,math,50\n")
    assert build(AverageScore(input_path="in", output_path="out", split_size=10, memory=memory))
    assert result() == "张伟\t70\n"


def test_an_error_in_the_first_row_makes_no_header():
    assert list(read(COURSES, "math,amy,#DIV/0!\nmath,bob,85\nart,amy,61\n").rejected) == [1]


def test_a_score_above_its_full_marks_is_a_bad_record():
    found = read(SCORES, "姓名,语文(100分),Math (out of 20)\n甲,100,20\n乙,855,3\n丙,70,20.5\n")
    assert found.rejected == {
        3: "the score 855 is above its maximum of 100",
        4: "the score 20.5 is above its maximum of 20",
    }


def test_a_typo_beside_known_words_makes_no_header():
    assert read(COURSES, "math,amy,85\nmath,Mark,8S\n")[:2] == (
        [("math", "amy", 85)],
        {2: "the score '8S' is not a number"},
    )


@pytest.mark.parametrize(
    ("options", "text", "rows"),
    [
        (
            {"score_column": "Lab 1,Midterm"},
            "Student,Lab 1,Midterm,Points\namy,1,2,3\n",
            [("amy", 1), ("amy", 2)],
        ),
        ({"name_column": "2", "score_column": "3"}, "2024001 amy 80 17\n", [("amy", 80)]),
        ({"name_column": "Who", "score_column": "total"}, "Total,Who\n80,amy\n", [("amy", 80)]),
        ({"score_column": "2,3"}, "name,1,2\namy,10,20\n", [("amy", 10), ("amy", 20)]),
        (
            {"name_column": "学号,姓名"},
            "学号,姓名,成绩\n01,张  伟,80\n,平均分,80\n",
            [("01 张伟", 80)],
        ),
        ({"score_column": "总评"}, "姓名,语文,\n,平时,总评\n张三,80,85\n", [("张三", 85)]),
        (
            {"name_column": "1", "score_column": "3-4,6"},
            "a,9,1,2,9,3\n",
            [("a", 1), ("a", 2), ("a", 3)],
        ),
        ({"keep_totals": True}, "name,score\nSum,80\n", [("Sum", 80)]),
        ({"score_column": "2,3"}, "name,101,102\namy,1,2\n" * 2, [("amy", 1), ("amy", 2)] * 2),
    ],
)
def test_flags_settle_the_columns(options, text, rows):
    assert read(AverageScore(**options).input_format, text)[:2] == (rows, {})


def test_hints_settle_the_form():
    assert read(SCORES, "amy 80,5\n", delimiter="space").rows == [("amy", 80.5)]
    assert read(SCORES, "Exam 2024\namy/80\n", delimiter="/", skip_rows=1).rows == [("amy", 80)]
