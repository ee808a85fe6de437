"""Year groups of several classes, saved in each of the ways that schools save them."""

import io
import random
import re
import shlex
from collections import defaultdict
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from harness import build, result, write

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.formats.block import Block, MapContext
from luigi_mapreduce.formats.source import OpenedFile
from luigi_mapreduce.plan import ReadOptions, Source
from tasks import AverageScore, RunError, SameScore, run_job
from tasks.gradebook import score_sheet

LAYOUTS = ["class column", "files", "sheets", "titles", "row for each course", "files of courses"]
CHINESE = {
    "headings": ("班级", "学号", "姓名", "科目", "成绩"),
    "subjects": ["语文", "数学", "英语", "物理"],
    "class": "高一({})班",
    "footers": ("平均分", "最高分"),
    "syllables": (
        "张王李赵刘陈杨黄周吴",
        "伟芳娜敏静丽强磊军洋勇艳杰娟涛明",
        ["", *"超秀霞刚桂英华"],
    ),
}
ENGLISH = {
    "headings": ("Class", "Student ID", "Name", "Subject", "Score"),
    "subjects": ["Math", "English", "Art", "Physics"],
    "class": "Class {}",
    "footers": ("Average", "Highest"),
    "syllables": (
        ["Al", "Bo", "Ce", "Da", "El", "Fi", "Gu", "Ha"],
        "bdfklnrsv",
        ["a", "en", "io", "y", "or", "us", "et"],
    ),
}


class YearGroup:
    """`classes` hold each student's ID, name and marks."""

    def __init__(self, seed, layout, has_namesakes):
        self.chance = chance = random.Random(f"{seed} {layout}")
        self.layout, self.words = layout, chance.choice([CHINESE, ENGLISH])
        self.subjects = self.words["subjects"][: chance.randint(1, 4)]
        self.ids = chance.choice(["none", "none", "long", "restarting", "rounded"])
        self.decimals = chance.choice([None, 0, 1])  # Of the footers, if there are any.
        sizes = [chance.randint(8, 30) for _ in range(chance.randint(1 + has_namesakes, 12))]
        first, second, third = self.words["syllables"]
        names = chance.sample([a + b + c for a in first for b in second for c in third], sum(sizes))
        self.classes = [
            [[self.student_id(number, at), names.pop(), self.marks()] for at in range(size)]
            for number, size in enumerate(sizes, 1)
        ]
        for _ in range(chance.randint(1, 3) if has_namesakes else 0):
            one, other = chance.sample(self.classes, 2)
            name = chance.choice(one)[1]
            if name not in [student[1] for student in other]:
                chance.choice(other)[1] = name

    def student_id(self, number, at):
        ids = {"long": f"2024{number:02}{at:02}", "restarting": at + 1, "rounded": "2.02401E+11"}
        return ids.get(self.ids)

    def marks(self):
        return [min(100, max(0, round(self.chance.gauss(72, 14)))) for _ in self.subjects]

    def table(self, students, subjects, before=(), headed=()):
        """Return a header, and the rows of a class with any footers."""
        _, id_heading, name_heading, _, score_heading = self.words["headings"]
        has_ids, scores = self.ids != "none", [self.subjects[at] for at in subjects]
        scores = [score_heading] if "course" in self.layout else scores
        rows = [
            [*before, *[number] * has_ids, name, *(marks[at] for at in subjects)]
            for number, name, marks in students
        ]
        if self.decimals is not None:
            columns = [[marks[at] for _, _, marks in students] for at in subjects]
            means = [f"{sum(each) / len(each):.{self.decimals}f}" for each in columns]
            footers = zip(self.words["footers"], [means, map(max, columns)], strict=True)
            for label, numbers in list(footers)[: 1 + len(self.classes) % 2]:
                rows.append([*before, *[""] * has_ids, label, *numbers])
        return [*headed, *[id_heading] * has_ids, name_heading, *scores], rows

    def save(self):
        """Return the rows of each file or sheet, by its name."""
        class_heading, _, _, course_heading, _ = self.words["headings"]
        every, parts = range(len(self.subjects)), defaultdict(list)
        for number, students in enumerate(self.classes, 1):
            title = self.words["class"].format(number)
            if self.layout == "class column":
                header, rows = self.table(students, every, [title], [class_heading])
                parts["year"] += rows if parts["year"] else [header, *rows]
            elif self.layout == "row for each course":
                for at, subject in enumerate(self.subjects):
                    labels = [title, subject], [class_heading, course_heading]
                    header, rows = self.table(students, [at], *labels)
                    parts["year"] += rows if parts["year"] else [header, *rows]
            elif self.layout == "files of courses":
                for at, subject in enumerate(self.subjects):
                    header, rows = self.table(students, [at])
                    parts[f"{title}/{subject}"] = [header, *rows]
            else:
                header, rows = self.table(students, every)
                if self.layout == "titles":
                    parts["year"] += [[title], header, *rows]
                else:
                    parts[title] = [header, *rows]
        return parts

    def files(self):
        if self.layout == "sheets":
            return {"year.xlsx": workbook(self.save())}
        return {
            f"{name}.csv": "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
            for name, rows in self.save().items()
        }

    def expected(self):
        students = (student for students in self.classes for student in students)
        return sorted((name, sum(marks) // len(marks)) for _, name, marks in students)


def workbook(sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return data.getvalue()


def averages(files, **options):
    """Call the job's own steps in turn, which is many times as quick as a run."""
    job, pairs = AverageScore(**options), []
    form, queries = job.input_format, kind_of(job).kernel(Source(()), Budget()).queries
    for name, data in files.items():
        source = OpenedFile.open(io.BytesIO(data), name, form, ReadOptions(sheet="all"))
        source.sniff(name)
        block = Block([b"".join(source.chunk(1 << 20))], source.layout)
        rows = form.lazy(form.frame(block, MapContext(bad_record_limit=0)), block)
        pairs.append(queries.combine_mapped(queries.map(rows)))
    rows = queries.reduce(pl.concat(pairs, how="diagonal").lazy())
    found = job.finish(rows.lazy()).collect().rows()
    return sorted((name.split()[-1], average) for name, average in found)


def offered(stop):
    """Return the flag that a teacher, who knows the students, would take from the message."""
    if flag := re.search(r"--name-column ('.*?')", stop):
        return {"name_column": shlex.split(flag[1])[0]}
    assert "--labelled-footers" in stop, stop
    return {"labelled_footers": True}


def count_stops(seed, layout, has_namesakes):
    year, options = YearGroup(seed, layout, has_namesakes), {}
    files = year.files()
    # With namesakes, a doubtful row may stop the run first.
    for stops in range(2 + has_namesakes):
        try:
            assert averages(files, **options) == year.expected(), (seed, layout, options)
            return stops
        except RunError as stop:
            options |= offered(str(stop))
    raise AssertionError(f"the advice leads nowhere: {seed}, {layout}, {options}")


def test_few_year_groups_stop_and_one_rerun_gives_their_marks():
    stops = [count_stops(seed, layout, False) for seed in range(17) for layout in LAYOUTS]
    assert sum(stops) < 0.05 * len(stops)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_namesakes_never_share_a_mark(layout):
    assert all(count_stops(seed, layout, True) for seed in range(7))


def csv(*rows):
    return [row.replace(" ", ",") for row in rows]


def lines(text):
    return text.replace("\t", " ").splitlines()


def stop(job, files):
    with pytest.raises(RunError) as error:
        run_job(job, files)
    return str(error.value)


def test_exams_go_on_with_a_resit_and_stop_at_a_name_in_two_classes():
    first, second = ["amy 80", "bob 60", "cy 70", "di 9", "ed 55"], ["dan 50", "eve 90", "fay 40"]
    files = {"a-may": first, "a-june": first, "b-may": second, "resit": ["bob 90", "fay 60"]}
    assert "bob 70" in lines(run_job(AverageScore, files).text)
    said = stop(AverageScore, files | {"b-may": [*second, "amy 10", "gus 75"]})
    assert "amy is in" in said and "rename one" in said  # A file's name would split her exams.


@pytest.mark.parametrize(
    "rows",
    [
        csv("学号 语文", "1 80", "2 60", "1 75", "2 40"),
        csv("学号 姓名 成绩", "2.02401E+11 甲 90", "2.02401E+11 乙 70", "2.02401E+11 甲 50"),
        csv("姓名 科目 成绩", "甲 语文 90", "甲 数学 92", "乙 语文 70", "甲 语文 50", "甲 数学 40"),
    ],
)
def test_a_name_listed_twice_stops_the_run_with_no_class_or_id_to_tell(rows):
    assert "is listed twice" in stop(AverageScore, rows)


def test_numbers_that_start_again_in_each_file_are_no_exams():
    rows = csv("学号 成绩", "1 80", "2 60", "3 75")
    assert "--name-column 'file,学号'" in stop(AverageScore, {"a.csv": rows, "b.csv": rows})
    assert len(run_job(AverageScore, {"语文.csv": rows, "数学.csv": rows}).rows) == 3


@pytest.mark.sampled(1)
@pytest.mark.parametrize("has_titles", [True, False])
def test_a_large_file_has_its_footers_and_namesakes_found(monkeypatch, has_titles):
    monkeypatch.setattr(score_sheet, "SMALL_FILE", 70_000)
    rows = [] if has_titles else ["班级,姓名,语文"]
    for number in range(1, 101):
        before = "" if has_titles else f"{number}班,"
        rows += [f"{number}班", "姓名,语文"] * has_titles
        rows += [f"{before}pupil{number}x{at},{60 + at % 2}" for at in range(49)]
        rows += [
            f"{before}{'欧阳同名' if number in (70, 90) else f'last{number}'},61",
            f"{before}平均分,60.5",
        ]
    found = run_job(AverageScore(by="班级", stats=True, split_size=20_000), rows).rows
    assert len(found) == 100 and {row[2] for row in found} == {50}
    assert "欧阳同名" in stop(AverageScore(split_size=20_000), rows)


def test_a_files_name_serves_as_the_course_or_the_class():
    courses = {"chinese.txt": ["amy 80", "bob 60"], "math.txt": ["amy 70", "bob 70"]}
    assert lines(run_job(AverageScore(by="course"), courses).text) == ["chinese 70", "math 70"]
    assert lines(run_job(SameScore, courses).text) == ["math 70 2 amy,bob"]
    classes = {"7a.txt": ["amy 80", "bob 60"], "7b.txt": ["amy 70"]}
    assert lines(run_job(AverageScore(rank_within="class"), classes).text) == [
        "7a amy 80 1 80 80 1",
        "7a bob 60 1 60 60 2",
        "7b amy 70 1 70 70 1",
    ]


@pytest.mark.parametrize("headings", [("成绩", "成绩"), ("语文", "数学")])
def test_a_sheets_name_serves_as_the_course(headings):
    sheets = {
        "语文": [["姓名", headings[0], "备注"], ["甲", 80, "late\nagain"], ["乙", 60]],
        "数学": [["期末"], ["姓名", headings[1], "备注"], ["甲", 91], ["乙", 71]],
    }
    path = write("a.xlsx", workbook(sheets))
    assert build(AverageScore(input_path=path, output_path="out", sheet="all", by="course"))
    assert lines(result()) == ["数学 81", "语文 70"]


def test_a_rank_by_total_counts_a_missed_paper():
    rows = csv("姓名 语文 数学", "甲 99 缺考", "乙 80 70.5")
    assert lines(run_job(AverageScore(rank_by="total"), rows).text) == [
        "乙 75 150.5 2 70.5 80 1",
        "甲 99 99 1 99 99 2",
    ]


@pytest.mark.parametrize(
    "rows",
    [
        csv("姓名 语文(150分) 物理(50分)", "甲 90 29.5", "乙 89.5 30"),
        csv("姓名 语文 物理", "满分 150 50", "甲 90 29.5", "乙 89.5 30"),
        csv("姓名 语文 物理", "甲 60% 59%", "乙 59.9% 60%"),
    ],
)
def test_a_pass_mark_in_percent_is_a_share_of_each_subjects_full_marks(rows):
    found = run_job(AverageScore(by="course", pass_mark="60%"), rows).rows
    assert [row[-1] for row in found] == [Decimal(50)] * 2


def test_a_pass_mark_in_percent_needs_the_full_marks():
    assert "--pass-mark" in stop(AverageScore(pass_mark="60%"), csv("姓名 语文", "甲 90"))
