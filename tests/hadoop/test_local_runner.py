"""Real Hadoop Streaming, with no daemons."""

import json
import lzma
import sys
from pathlib import Path

import pytest
from backends import SEARCH, hadoop, same_on_both
from harness import PROJECT, counters, ran, result, run, write

EXAMPLES = PROJECT / "examples"


def test_word_count_equals_hadoops_own_and_reruns_submit_nothing(on_hadoop, local_runner_home):
    text = Path(write("in", "\ufeffThe 好,\f007\tnull\r\nthe  好,\rx^ a\\b\n" * 3)).absolute()
    (examples,) = local_runner_home.glob("share/hadoop/mapreduce/hadoop-mapreduce-examples-*.jar")
    hadoop("jar", examples, "wordcount", text, "java")
    flags = ["--input", "in", "--output", "out", *on_hadoop]
    assert "Hadoop job job_local" in run("WordCount", *flags)
    assert result() == Path("java/part-r-00000").read_text()

    assert run("WordCount", *flags) == "WordCount is up to date: out/result.tsv\n"
    text.touch()
    assert "Hadoop job" not in run("WordCount", *flags, "--top", 1)
    assert (ran()["map"], result()) == (0, "好,\t6\n")


def test_any_key_and_value_survives_the_wire_in_input_order(on_hadoop):
    write("in", "".join(f"line {number}\n" for number in range(6)))
    same_on_both(
        on_hadoop,
        "Awkward",
        "--input",
        "in",
        "--split-size",
        16,
        "--partitions",
        3,
        module="node_jobs",
    )
    assert counters()["Lines = all"] == 6
    assert '"我的, own"' in Path("out/counters.json").read_text()


@pytest.mark.thorough
def test_counters_and_large_values_reach_a_client_that_is_silent_yet_fills_its_stderr(
    on_hadoop, wrap, monkeypatch
):
    wrap("yes 'a line for each block read' | head -n 20000 >&2")
    flags = ["--input", write("in", "a\nbad\nb\nbad\n"), "--split-size", 6, "--max-bad-records", 2]
    monkeypatch.setenv("HADOOP_CLIENT_OPTS", "-Dhadoop.root.logger=WARN,console -Xmx256m")
    same_on_both(on_hadoop, "Large", *flags, module="node_jobs")
    ours, local = (
        json.loads(Path(folder, "counters.json").read_bytes()) for folder in ("out", "local")
    )
    assert len(ours["Many"]) == 200 and (ours["Many"], ours["Reducer"]) == (
        local["Many"],
        {"Keys": 2},
    )
    assert Path("out/rejected.tsv").read_text() == Path("local/rejected.tsv").read_text() != ""


@pytest.mark.thorough
def test_bad_records_count_against_one_allowance_across_mappers(on_hadoop, quiet_client):
    flags = [
        "--input",
        write("in", "a 1\nbad\nb 2\nbad\n"),
        "--split-size",
        8,
        "--max-bad-records",
        1,
    ]
    said = run(
        "Visits", *flags, "--output", "out", *on_hadoop, module="node_jobs", fails=True, **SEARCH
    )
    assert "in:2" in said and "in:4" in said and "--max-bad-records 1" in said
    assert not Path("out/result.tsv").exists()


@pytest.mark.thorough
def test_files_that_hadoop_cannot_read_and_rejected_records(on_hadoop):
    write(
        "in/a, [1].csv.xz",
        lzma.compress('name,note,score\n"Lee, Amy","late,\nagain",80\nbob,,9o\n'.encode("utf-16")),
    )
    write("in/成绩.txt", "张三 80\r李四 六十\r张三 91".encode("gb18030"))
    same_on_both(on_hadoop, "AverageScore", "--input", "in", "--max-bad-records", 2)
    assert result() == "Lee, Amy\t80\n张三\t85\n"
    assert Path("out/rejected.tsv").read_text() == Path("local/rejected.tsv").read_text() != ""


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("module", "job", "flags"),
    [
        ("join", "OrdersWithNamesInMapper", ["--input", EXAMPLES / "data/shop/orders.csv"]),
        ("tasks", "SameScore", ["--split-size", 400, "--partitions", 2]),
        ("tasks", "MissingCards", ["--show-cards"]),
        ("tasks", "WordCount", ["--input", EXAMPLES / "data/shop", "--words"]),
    ],
)
def test_a_job_gives_the_same_bytes(on_hadoop, module, job, flags):
    same_on_both(on_hadoop, job, *flags, module=module)


@pytest.mark.thorough
def test_an_empty_input_has_an_empty_result(on_hadoop):
    run("AverageScore", "--input", write("in", ""), "--output", "out", *on_hadoop)
    assert result() == ""


@pytest.mark.thorough
def test_a_bad_record_has_its_file_and_line(on_hadoop):
    write("in", "amy 80\nbob 70\ncy 6o\n")
    said = run("AverageScore", "--input", "in", "--split-size", 14, *on_hadoop, fails=True)
    assert "in:3" in said and "'6o' is not a number" in said and "Traceback" not in said


@pytest.mark.thorough
def test_a_python_of_another_version_is_named(on_hadoop):
    pretender = "import runpy, sys; sys.version_info = (3, 4); del sys.argv[0]; "
    pretender += "runpy.run_path(sys.argv[0], None, '__main__')"
    other = Path(
        write(
            "python",
            f'#!/bin/sh\nexec {sys.executable} -c "import json, platform; {pretender}" "$@"\n',
        )
    )
    other.chmod(0o755)
    said = run("WordCount", *on_hadoop, "--node-python", other.absolute(), fails=True)
    assert "Python mismatch" in said and "a node runs 3.4" in said


@pytest.mark.thorough
def test_a_missing_python_is_named(on_hadoop):
    assert "cannot run python-none" in run(
        "WordCount", *on_hadoop, "--node-python", "python-none", fails=True
    )


def test_with_no_hadoop_it_says_so_and_does_not_run_locally():
    said = run(
        "WordCount",
        "--backend",
        "hadoop",
        "--output",
        "out",
        fails=True,
        PATH="",
        HADOOP_HOME="",
        **SEARCH,
    )
    assert "needs the `hadoop` command" in said and "Traceback" not in said
    assert not Path("out/result.tsv").exists()
