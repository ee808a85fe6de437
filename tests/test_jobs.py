"""The four jobs: on their samples, and against the oracles however the work is divided."""

import subprocess
import sys
import tempfile
from decimal import Decimal

import oracles
import pytest
from harness import build, counters, result, run, write
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks import AverageScore, MissingCards, RunError, SameScore, WordCount, run_job

names = st.sampled_from(
    ["amy", "Amy", "007", "7", "null", "NaN", "张三", "é", "😀", "x^", "a\\b", "o'neil"]
)
scores = st.one_of(
    st.integers(0, 100).map(str), st.decimals(-200, 200, places=3).map(str), st.just("85.0")
)
shapes = st.fixed_dictionaries({"split_size": st.integers(8, 200), "partitions": st.integers(1, 5)})
averages = st.tuples(
    st.lists(st.tuples(names, scores), min_size=1, max_size=30), st.none() | st.integers(0, 15)
)
ties = st.tuples(
    st.lists(
        st.tuples(
            st.sampled_from(["m", "math", "语文"]), names, st.sampled_from(["85", "9"]) | scores
        ),
        min_size=1,
        max_size=30,
    ),
    st.integers(1, 3),
)
decks = st.tuples(
    st.lists(st.tuples(st.sampled_from("CDHS♠"), st.integers(1, 13)), max_size=60),
    st.integers(1, 13),
)
texts = st.text(st.sampled_from('ab好é"\\^x \t\n\r\f\v\xa0\u2028\u3000'), max_size=150)


def average_case(drawn):
    rows, decimals = drawn
    text = "".join(f"{name} {score}\n" for name, score in rows)
    return (
        AverageScore,
        {"decimals": decimals, "keep_totals": True},
        text,
        oracles.average_score(rows, decimals),
    )


def tie_case(drawn):
    rows, min_count = drawn
    text = "".join(",".join(row) + "\n" for row in rows)
    return (
        SameScore,
        {"min_count": min_count, "keep_totals": True},
        text,
        oracles.same_score(rows, min_count),
    )


def deck_case(drawn):
    cards, min_rank = drawn
    text = "".join(f"{suit}-{rank}\n" for suit, rank in cards)
    return (
        MissingCards,
        {"min_rank": min_rank, "show_cards": True},
        text,
        oracles.missing_cards(cards, min_rank),
    )


CASES = {
    "AverageScore": averages.map(average_case),
    "SameScore": ties.map(tie_case),
    "MissingCards": decks.map(deck_case),
    "WordCount": texts.map(lambda text: (WordCount, {}, text, oracles.word_count(text))),
}


def check(case, shape):
    job, options, text, expected = case
    with tempfile.TemporaryDirectory() as folder:
        assert build(
            job(
                input_path=write(f"{folder}/in", text),
                output_path=f"{folder}/out",
                **options,
                **shape,
            )
        )
        assert result(f"{folder}/out") == expected


@pytest.mark.parametrize("job", CASES)
@given(data=st.data(), shape=shapes)
def test_a_job_equals_its_oracle(job, data, shape):
    kind, options, text, expected = data.draw(CASES[job])
    assert run_job(kind(**options, **shape), text).text == expected


@pytest.mark.sampled(2)
@pytest.mark.slow
@pytest.mark.parametrize("job", CASES)
@settings(max_examples=2)
@given(data=st.data(), shape=shapes, cores=st.integers(2, 4))
def test_a_job_equals_its_oracle_on_several_workers(job, data, shape, cores):
    check(data.draw(CASES[job]), shape | {"cores": cores})


@pytest.mark.parametrize(
    ("job", "first_row", "rows"),
    [
        ("AverageScore", "张三\t82", 4),
        ("SameScore", "algorithm\t85\t2\thuangjiaju,liutao", 4),
        ("MissingCards", "C", 3),
        ("WordCount", "hahaha\t1", 3),
    ],
)
def test_with_no_input_a_job_reads_its_sample_and_says_little(job, first_row, rows):
    said = run(job)
    lines = result(f"out/{job}").splitlines()
    assert (lines[0], len(lines)) == (first_row, rows)
    assert "reads its sample" in said
    assert f"Result: out/{job}/result.tsv" in said
    assert "DEBUG" not in said and len(said.splitlines()) < 20


@pytest.mark.parametrize("split_size", [12, 1000])
def test_the_card_counters_are_hadoops(split_size):
    assert build(MissingCards(output_path="out", split_size=split_size))
    expected = {
        "Map input records": 49,
        "Map output records": 9,
        "Combine input records": 0,
        "Reduce input groups": 4,
        "Reduce input records": 9,
        "Reduce output records": 3,
        "Bytes Read": 256,
        "Bytes Written": 6,
    }
    assert expected.items() <= counters().items()


@pytest.mark.parametrize(
    ("decimals", "scores", "average"),
    [
        (None, [77, 67, 86], "76"),
        (2, [77, 67, 86], "76.67"),
        (1, [80.1, 80.2], "80.2"),
        (0, [0, 1], "1"),
    ],
)
def test_an_average_is_exact(decimals, scores, average):
    assert run_job(AverageScore(decimals=decimals), [f"amy {each}" for each in scores]).rows == [
        ("amy", Decimal(average))
    ]


def test_a_suit_with_no_card_is_reported_only_when_named(capsys):
    write("in", "a-11\na-12\na-13\nb-2\n")
    assert build(MissingCards(input_path="in", output_path="out"))
    assert result() == "b\n"
    assert "Only 2 of four suits" in capsys.readouterr().out
    assert build(MissingCards(input_path="in", output_path="out", suits="a,b,c,d"))
    assert result() == "b\nc\nd\n"


def test_a_rank_out_of_range_is_a_bad_record():
    with pytest.raises(RunError, match=r"input\.txt:2.*a-14"):
        run_job(MissingCards, ["a-11", "a-14"])


def test_on_windows_the_import_says_that_wsl_is_needed():
    code = "import sys; sys.modules['fcntl'] = None; import luigi_mapreduce"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "WSL" in done.stderr


def test_top_words_come_most_frequent_first():
    job = WordCount(words=True, lowercase=True, top=3, partitions=3)
    assert (
        run_job(job, ["The cat, the dog. THE end; a cat! Don't"]).text == "the\t3\ncat\t2\na\t1\n"
    )


def test_a_bad_record_leaves_the_earlier_result_whole():
    write("in", "amy 80\n")
    run("AverageScore", "--input", "in", "--output", "out")
    write("in", "amy 80\nbob 70\ncy 6o\n")
    said = run("AverageScore", "--input", "in", "--output", "out", "--split-size", 8, fails=True)
    assert "in:3" in said and "'6o' is not a number" in said and "Traceback" not in said
    assert result() == "amy\t80\n"
