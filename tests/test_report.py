import html
import os
import re
import shutil
import subprocess
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path

import harness
import pytest
from msgspec.structs import replace

from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.storage.record import (
    STAGES,
    InputRecord,
    RejectedRecord,
    ResultRecord,
    RunRecord,
    TaskRecord,
)
from luigi_mapreduce.views.markup import tag
from luigi_mapreduce.views.report import render
from tasks import AverageScore, MissingCards, SameScore, WordCount

SCRIPT = "<script>document.title='obeyed'</script>"
IMAGE = "<img/src='x'/onerror=document.title='obeyed'>"
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Page(HTMLParser):
    """A page's elements and attributes, and its pieces of text under each heading."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.sections = [], set(), {"": []}
        self._texts = self.sections[""]
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.tags.append(name)
        self.attributes |= {key for key, _ in attributes}

    def handle_data(self, text):
        if self.lasttag == "h2":
            self._texts = self.sections[text] = []
        elif self.lasttag != "style" and text.strip():
            self._texts.append(text)

    def __getitem__(self, heading):
        return "|".join(self.sections[heading])

    def is_inert(self):
        harmless = {"lang", "charset", "http-equiv", "name", "content", "class", "style", "title"}
        return self.attributes <= harmless and not {"script", "img"} & set(self.tags)


def report():
    return Page(Path("out/report.html").read_text("utf-8"))


def record(**changes):
    plain = RunRecord(
        generator="luigi-mapreduce",
        version="1",
        job="Job",
        backend="local",
        started="2026-01-05T09:30:00+08:00",
        seconds=0,
        options={},
        reasons=[],
        stages={},
        inputs=[],
        result=ResultRecord("result.tsv"),
        notes=[],
        first_rejected=[],
        heavy_keys=[],
        counters={},
        tasks=[],
        application=None,
        files=[],
    )
    return replace(plain, **changes)


def filled(text, many, chart="bars"):
    """A record with `text` in every string that a user can set, and `many` items in each list."""
    texts = [f"{index}{text}" for index in range(many)]
    drawn = {
        "bars": [(each, 1.0) for each in texts],
        "grid": [(text, [(text, True)] * many)] * many,
    }
    framework = {"Reduce input records": 10**6, "Reduce input groups": 1000}
    return record(
        job=text,
        application=text,
        options=dict.fromkeys(texts, text),
        reasons=texts,
        notes=texts,
        inputs=[InputRecord(texts, many, 10**15, text)] * many,
        result=ResultRecord(
            text, 10**12, texts, [texts] * many, Chart(text, **{chart: drawn[chart]})
        ),
        first_rejected=[RejectedRecord(text, text, text, text)] * many,
        heavy_keys=[(text, 10**5)] * many,
        counters={"Map-Reduce Framework": framework}
        | {group: dict.fromkeys(texts, 2**63) for group in texts[:50]},
        tasks=[
            TaskRecord(stage, at, False, at, 9, 10**9) for stage in STAGES for at in range(many)
        ],
    )


@pytest.fixture
def chromium(tmp_path_factory):
    """Opens a file, and returns the document as it stands once it has loaded."""
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    def load(path):
        flags = [*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [program, *flags, "--dump-dom", Path(path).resolve().as_uri()]
        return Page(
            subprocess.run(
                command, capture_output=True, encoding="utf-8", timeout=120, check=True
            ).stdout
        )

    return load


@pytest.mark.slow
def test_a_browser_shows_the_run_and_obeys_no_name(chromium):
    harness.write(
        f"in/{IMAGE.replace('/', ' ')}.txt",
        f"{SCRIPT}\t70\n{IMAGE}\t80\n张三\t90\n李四\t{SCRIPT}\n",
    )
    harness.run("AverageScore", "--input", "in", "--output", "out", "--max-bad-records", 1)
    page = chromium("out/report.html")
    assert page.is_inert()
    assert page.sections[""][0] == "AverageScore: run report"
    assert f"name|average|{IMAGE}|80|{SCRIPT}|70|张三|90" in page["Result"]
    assert "70 to <72|1" in page["Students by average"]
    assert "in/<img src=" in page["Input"] and "UTF-8" in page["Input"]
    assert ".txt:4" in page["Rejected records"] and f"李四\\t{SCRIPT}" in page["Rejected records"]
    assert page["Stages"].count("1 ran") == 5
    assert all(stage.title() in page["Timeline"] for stage in STAGES)
    assert "Partition 0" in page["Partition sizes"]
    assert "Reduce output records=|3" in page["Counters"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [SCRIPT, IMAGE])
def test_the_policy_alone_would_stop_a_name_that_was_not_escaped(chromium, name):
    unescaped = render(record(notes=[name])).replace(html.escape(name, quote=False), name)
    unguarded = re.sub("<meta http-equiv[^>]*>", "", unescaped)
    assert chromium(harness.write("unguarded.html", unguarded)).sections[""][0] == "obeyed"
    assert chromium(harness.write("guarded.html", unescaped)).sections[""][0] == "Job: run report"


@pytest.mark.parametrize(
    ("job", "title", "drawn"),
    [
        (AverageScore, "Students by average", "82 to <84|2"),
        (SameScore, "Students who share a score, by course", "algorithm|2"),
        (MissingCards, "The suits that lack a card", "C|J|Q|K"),
        (WordCount, "The most frequent words", "yaojiale|2"),
    ],
)
def test_each_job_has_its_chart(job, title, drawn):
    assert harness.build(job(output_path="out"))
    assert drawn in report()[title]
    assert not {"Heaviest keys", "Rejected records"} & report().sections.keys()


def test_a_class_is_shown_whole_with_its_workbook_and_a_worked_record():
    harness.write("in", "".join(f"pupil{at:03} {at % 50 + 50}\n" for at in range(126)))
    assert harness.build(AverageScore(input_path="in", output_path="out", format="xlsx"))
    page = report()
    assert list(page.sections)[1] == "Result"
    assert "pupil125|75" in page["Result"] and "result.xlsx" in page["Result"]
    steps = page["One record, step by step"]
    assert "'pupil000 50'" in steps and "reduce   pupil000  50" in steps


def test_a_second_run_says_what_was_reused_and_why_it_ran():
    for name in "ab":
        harness.write(f"in/{name}.txt", f"{name} word\n")
        assert harness.build(WordCount(input_path="in", output_path="out"))
    assert "1 ran, 1 reused" in report()["Stages"]
    assert "in/b.txt is new" in report()["Stages"]


@pytest.mark.parametrize("chart", ["bars", "grid"])
@pytest.mark.parametrize("text", [SCRIPT, IMAGE, '"><img src=x>', "</title></style><script>"])
def test_markup_is_text_wherever_it_stands(text, chart):
    page = Page(render(filled(text, 2, chart)))
    assert page.is_inert()
    assert all(
        text in page[heading]
        for heading in ("Result", "Input", "Stages", "Counters", "Heaviest keys")
    )


def test_control_and_bidi_characters_are_shown():
    page = render(filled("a\x00\x1b\u202e\nb", 2))
    assert "a\\x00\\x1b\\u202e\\nb" in page
    assert not re.search("[\x00\x1b\u202e]", page)


def test_markup_that_was_joined_to_text_is_escaped():
    assert tag("p", tag("b") + "<", title='"') == '<p title="&quot;">&lt;b&gt;&lt;/b&gt;&lt;</p>'


@pytest.mark.parametrize("chart", ["bars", "grid"])
@pytest.mark.parametrize("character", ["&", ",", "\u202e", "🂡"], ids=ascii)
def test_the_page_stays_under_a_megabyte(character, chart):
    page = render(filled(character * 2000, 2000, chart))
    assert len(page.encode()) < 1_000_000
    assert "more counters" in page


@pytest.mark.parametrize(
    ("values", "places"),
    [
        ([-1, 3], ["left:0.00%;width:25.00%", "left:25.00%;width:75.00%"]),
        ([-2, -1], ["left:0.00%;width:100.00%", "left:50.00%;width:50.00%"]),
        ([0, 0], []),
        ([None, float("nan"), float("inf"), Decimal("1.5")], ["left:0.00%;width:100.00%"]),
    ],
)
def test_bars_start_from_zero(values, places):
    page = render(
        record(result=ResultRecord("result.tsv", chart=Chart("Bars", list(enumerate(values)))))
    )
    assert re.findall('style="(.*?)"', page) == places


@pytest.mark.parametrize(
    ("heaviest", "records", "groups", "is_skewed"),
    [
        (9000, 10_000, 100, True),
        (9900, 10_000, 2, True),
        (90, 100, 10, False),
        (2600, 10_000, 4, False),
        (2000, 10**9, 10**8, False),
    ],
)
def test_heavy_keys_are_shown_only_where_there_is_skew(heaviest, records, groups, is_skewed):
    counters = {
        "Map-Reduce Framework": {"Reduce input records": records, "Reduce input groups": groups}
    }
    page = Page(render(record(heavy_keys=[("key", heaviest)], counters=counters)))
    assert ("Heaviest keys" in page.sections) == is_skewed


def test_tasks_share_a_lane_unless_they_overlap():
    tasks = [TaskRecord("map", at, False, start, 2) for at, start in enumerate([0, 1, 2])]
    lanes = re.search('class="lanes">(.*?)</div></div>', render(record(tasks=tasks)))[1].split(
        "</div>"
    )
    assert [re.findall(r"map (\d)", lane) for lane in lanes] == [["0", "2"], ["1"]]


def test_an_empty_result_says_so():
    page = Page(render(record(result=ResultRecord("result.tsv", chart=Chart("Nothing")))))
    assert "The job made no rows." in page["Result"]
    assert "Nothing" not in page.sections


def test_a_run_on_hadoop_whose_rows_stay_there():
    tasks = [
        TaskRecord(stage, 0, False, at, 1) for at, stage in enumerate(["split", "hadoop", "merge"])
    ]
    page = Page(
        render(
            record(
                backend="hadoop",
                application="application_1_0001",
                tasks=tasks,
                result=ResultRecord("hdfs:///out", 7),
            )
        )
    )
    assert "on Hadoop (application_1_0001)" in page[""]
    assert page["Result"] == "7 rows in |hdfs:///out"
    assert "Hadoop" in page["Stages"] and "Shuffle" not in page["Stages"]
    assert "Partition sizes" not in page.sections
