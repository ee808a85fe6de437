"""--trace and --trace-key."""

import os
import re

import pytest
from harness import build, result, write
from test_streaming import MAPPER, REDUCER
from two_steps import CountOfCounts

from tasks import AverageScore, MissingCards, SameScore, StreamingJob, WordCount


def test_a_trace_shows_each_stage_and_changes_no_result(capsys):
    assert build(AverageScore(output_path="out"))
    before = os.stat("out/result.tsv")
    assert build(AverageScore(output_path="out", trace=True))
    said = capsys.readouterr().out
    assert "chinese.txt:1  '张三 78'  ->  (张三, score=78)" in said
    assert "combine  张三  ->  (sum(score)=78 count(score)=1)" in said
    assert "partition 1 of 2" in said and "partition 2 of 2" in said
    values = ", ".join(f"(sum(score)={score} count(score)=1)" for score in (78, 80, 88))
    assert f"values   {values}\n  reduce   张三  82" in said
    assert os.stat("out/result.tsv") == before


def test_a_key_is_traced_to_the_records_behind_it(capsys):
    write("in", "".join(f"s{number % 1000} {number % 101}\n" for number in range(3000)))
    assert build(AverageScore(input_path="in", output_path="out", trace_key="s7", split_size="8KB"))
    said = capsys.readouterr().out.partition("Trace")[2]
    assert [line.split()[1] for line in said.splitlines() if line.startswith("  map")] == [
        "in:8",
        "in:1008",
        "in:2008",
    ]
    assert "reduce   s7  64" in said and "s7\t64\n" in result()


@pytest.mark.parametrize("options", [{"trace": True}, {"trace_key": "a"}])
def test_a_trace_stays_short(options, capsys):
    write("in", ("a " * 300 + "b c d e\n") * 2000)
    assert build(WordCount(input_path="in", split_size="64KB", cores=1, **options))
    said = capsys.readouterr().out
    assert "reduce   a  600000" in said
    assert len(said.splitlines()) < 80 and max(map(len, said.splitlines())) < 300


@pytest.mark.parametrize("job", [AverageScore, SameScore, MissingCards, WordCount])
def test_a_trace_shows_no_internals(job, capsys):
    write("in", "id,name,course,score\n1,amy,art,80\n2,bob,art,80\n")
    assert build(
        job(
            trace=True,
            output_path="out",
            input_path="in" if job in (AverageScore, SameScore) else None,
        )
    )
    said = capsys.readouterr().out.partition("Trace")[2]
    assert "reduce" in said and not re.search(r"\0|\\x00|\b_\w+=", said)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (SameScore(trace_key="math,85"), "reduce   math  85  4  huangjiaju,"),
        (MissingCards(trace=True), "'C-7'  ->  "),
        (WordCount(trace_key="nothing"), "No record maps to the key 'nothing'"),
        (CountOfCounts("in", trace_key="2"), "reduce   2  1"),
        (
            StreamingJob(mapper=MAPPER, reducer=REDUCER, input_path="in", trace_key="b"),
            "in:2  'b'  ->  (b, '1')",
        ),
    ],
)
def test_every_kind_of_job_is_traced(job, expected, capsys):
    write("in", "a b\nb\n")
    assert build(job)
    assert expected in capsys.readouterr().out
