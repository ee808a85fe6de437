"""Existing Streaming programs. hadoop/test_plain_streaming.py compares them with Hadoop itself."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from decimal import Decimal
from pathlib import Path

import oracles
import polars as pl
import psutil
import pytest
from harness import PROJECT, build, command, counters, environment, ran, result, write
from hypothesis import given, settings
from hypothesis import strategies as st

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.kernels.streaming.contract import Contract
from luigi_mapreduce.kernels.streaming.kernel import Filters, StreamingKernel
from luigi_mapreduce.kernels.streaming.key_fields import parse_options, sort_keys
from tasks import RunError, StreamingJob, run_job

MAPPER, REDUCER = (
    f"{sys.executable} {PROJECT}/examples/streaming/{name}.py" for name in ("mapper", "reducer")
)
TEXT = "b a 好 Z\na é b\n\nb\n"
COMPARATOR = (
    "mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
)


def streamed(**options):
    """The bytes of the result, for the input in `in`."""
    assert build(StreamingJob(input_path="in", output_path="out", **options))
    return Path("out/result.tsv").read_bytes()


def script(path, content):
    os.chmod(write(path, content), 0o755)


@pytest.mark.parametrize("options", [{}, {"combiner": REDUCER, "split_size": 8}])
def test_the_example_counts_words(options):
    outcome = run_job(StreamingJob(mapper=MAPPER, reducer=REDUCER, **options), TEXT.splitlines())
    assert outcome.text == oracles.word_count(TEXT)
    assert outcome.counters["Map-Reduce Framework"]["Reduce input groups"] == 5


def test_the_reducer_gets_keys_in_byte_order_and_a_tab_after_a_bare_key():
    job = StreamingJob(reducer="awk '{ printf \"all\\t%d[%s]\\n\", NR, $0 }'")
    assert run_job(job, ["é\t1", "a b", "a\t2", "a\t1", "Z"]).text.replace(
        "all\t", ""
    ).splitlines() == [
        "1[Z\t]",
        "2[a\t2]",
        "3[a\t1]",
        "4[a b\t]",
        "5[é\t1]",
    ]


def test_the_result_keeps_the_order_that_the_reducer_printed():
    assert (
        run_job(StreamingJob(reducer="cut -f 2"), ["1\tpear", "3\tapple", "2\tfig"]).text
        == "pear\nfig\napple\n"
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"partitions": 3},
        {"reducer": "NONE"},
        {"reducer": "sort", "hadoop_properties": "mapred.reduce.tasks=0"},
    ],
)
def test_with_no_reducer_lines_keep_the_inputs_order(options):
    outcome = run_job(
        StreamingJob(mapper="tr a-z A-Z", split_size=6, **options),
        {"a": ["pear", "", "fig"], "b": "date"},
    )
    assert outcome.text == "PEAR\n\nFIG\nDATE\n"


def test_key_fields_give_a_secondary_sort():
    first_of_each = "awk -F '\\t' '$1 != last { print } { last = $1 }'"
    job = StreamingJob(reducer=first_of_each, key_fields=2, partition_fields=1, partitions=4)
    assert (
        run_job(job, [f"{key}\t{n}\tx" for n in (3, 1, 2) for key in "ba"]).text
        == "a\t1\tx\nb\t1\tx\n"
    )


def test_each_of_more_reducers_than_tasks_is_a_program_of_its_own():
    job = StreamingJob(reducer="sh -c 'echo $mapreduce_task_partition $(cut -f 1)'", partitions=100)
    # Hadoop's hash of a key of one byte is 31 more than that byte.
    assert run_job(job, list("cab")).text == "28 a\n29 b\n30 c\n"


NUMBERS = st.from_regex(r"-?[0-9]{1,22}(\.[0-9]{0,3})?", fullmatch=True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text("ab\0é", min_size=1, max_size=3), NUMBERS), min_size=1, max_size=12)
)
def test_the_comparator_sorts_as_python_does(rows):
    keys = pl.Series([f"{text}\t{number}" for text, number in rows])
    orders = list(zip(*sort_keys(keys, parse_options("-k1,1r -k2,2n"), "\t"), strict=True))
    by_number = sorted(rows, key=lambda row: Decimal(row[1]))
    expected = sorted(by_number, key=lambda row: row[0], reverse=True)
    assert [rows[at] for at in sorted(range(len(rows)), key=orders.__getitem__)] == expected


def test_a_comparator_holds_through_a_spill_and_keeps_every_key():
    lines = [f"{name}\t{number}" for number in range(3000) for name in "ba"]
    properties = f"{COMPARATOR} mapred.text.key.comparator.options=-k2,2nr"
    outcome = run_job(StreamingJob(key_fields=2, hadoop_properties=properties, memory="1MB"), lines)
    assert outcome.text.splitlines() == lines[::-1]
    assert outcome.counters["Map-Reduce Framework"]["Spilled Records"] > 0


@pytest.mark.parametrize(
    "setting",
    [
        "stream.map.output=typedbytes",
        "stream.map.input.ignoreKey=false",
        "textinputformat.record.delimiter=;",
        "mapreduce.job.output.key.comparator.class=my.Own",
        "mapred.partitioner.class=org.apache.hadoop.mapred.lib.TotalOrderPartitioner",
        "mapred.input.format.class=my.Own",
        "mapreduce.partition.keycomparator.options=-k2,2g",
        "stream.num.map.output.key.fields=two",
        "mapreduce.map.env=A=1",
    ],
)
def test_a_property_that_cannot_be_honoured_is_refused(setting):
    with pytest.raises(RunError, match=f"{setting.split('=')[0]}.*cannot be honoured"):
        run_job(StreamingJob(hadoop_properties=setting), ["a"])


def test_programs_get_and_give_any_bytes():
    data = "张三\t1\n".encode("gbk") + b"\0\xff\t2\nplain\t3\n"
    write("in/a.gz", gzip.compress(data))
    assert streamed() == data
    assert streamed(reducer="cat", format="jsonl") == b"".join(
        sorted(data.splitlines(keepends=True))
    )


def test_a_container_that_is_not_read_never_reaches_a_program(capsys):
    write("in", b"SEQ\x06\x19org.apache.hadoop.io.Text\n")
    assert not build(StreamingJob(input_path="in", output_path="out"))
    assert "Hadoop sequence format" in capsys.readouterr().err


def test_a_trace_shows_any_bytes(capsys):
    write("in", b"caf\xe9\t1\n")
    streamed(reducer="cat", trace=True)
    assert "reduce   caf\\xe9  1" in capsys.readouterr().out


def test_with_an_encoding_programs_get_utf_8():
    write("in", "张三\r\n".encode("gbk"))
    assert streamed(encoding="gbk") == "张三\n".encode()


def test_counters_side_files_and_the_input_files_variable():
    write("in/one", "a\n")
    write("in/two", "b\n")
    write("lib/prefix.txt", "seen")
    write(
        "m.sh",
        "#!/bin/sh\necho reporter:counter:Mine,Files,1 >&2\n"
        'echo "$(cat prefix.txt) ${mapreduce_map_input_file##*/}"\n',
    )
    assert streamed(mapper="m.sh", files="lib/prefix.txt") == b"seen one\nseen two\n"
    assert counters()["Files"] == 2


def test_the_environment_is_hadoops_and_all_of_it_counts(monkeypatch):
    write("in", "a\n")
    monkeypatch.setenv("STRAY", "leaked")
    show = "sh -c 'echo ${STRAY-unset} $TZ $my_limit $TOKEN $mapreduce_task_ismap'"
    for zone, limit, token in [
        ("UTC", 5, "hush 1"),
        ("EST", 5, "hush 1"),
        ("EST", 6, "hush 1"),
        ("EST", 6, "hush=2"),
    ]:
        monkeypatch.setenv("TZ", zone)
        said = streamed(
            mapper=show, hadoop_properties=f"my.limit={limit}", cmdenv=["OTHER=1", f"TOKEN={token}"]
        )
        assert said.decode() == f"unset {zone} {limit} {token} true\n"
    assert not [
        name
        for name in ("run.json", "report.html")
        if "TOKEN=hush" in Path("out", name).read_text()
    ]


def test_a_mapper_that_asks_where_it_is_gets_the_truth_after_a_new_file():
    where = "$mapreduce_task_partition $mapreduce_map_input_start $map_input_length $(wc -c)"
    where = f"sh -c 'echo {where}'"
    write("in/b", "".join(f"line {number}\n" for number in range(9)))
    streamed(mapper=where, split_size=20)
    write("in/a", "new\n")
    first, *rest = [
        list(map(int, line.split())) for line in streamed(mapper=where, split_size=20).splitlines()
    ]
    assert first == [0, 0, 4, 4]
    assert len(rest) > 1
    sizes = [size for *_, size in rest]
    assert rest == [[at + 1, sum(sizes[:at]), size, size] for at, size in enumerate(sizes)]


def test_a_new_file_maps_only_itself():
    write("in/b", "b\n")
    streamed(reducer="cut -f 1")
    write("in/a", "a\n")
    assert (streamed(reducer="cut -f 1"), ran()["map"]) == (b"a\nb\n", 1)


def test_a_scripts_content_is_part_of_the_fingerprint():
    write("in", "a\n")
    write("m.sh", "cat\n")
    job = StreamingJob(mapper="sh m.sh", reducer="sh r.sh", input_path="in", output_path="out")
    for word in ("one", "two"):
        write("r.sh", f"echo {word}\n")
        assert build(job)
        assert result() == f"{word}\n"
    assert ran()["map"] == 0
    write("m.sh", "cat # again\n")
    assert build(job)
    assert ran()["map"] == 1


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "naming",
    [
        "say",
        "sh -c 'say | cat'",
        "sh -c 'cat >/dev/null;{here}/tools/say'",
        "sh -c 'sh tools/say|cat'",
        "sh -c 'sh <./tools/say'",
        "sh -c 'sh ../{folder}/tools/say'",
    ],
)
@pytest.mark.parametrize("role", ["mapper", "reducer"])
def test_a_program_counts_wherever_the_command_names_it(naming, role, monkeypatch):
    write("in", "a\n")
    monkeypatch.setenv("PATH", f"{Path.cwd()}/tools:{os.environ['PATH']}")
    for word in ("one", "two"):
        script("tools/say", f"#!/bin/sh\necho {word}\n")
        assert (
            streamed(**{role: naming.format(here=Path.cwd(), folder=Path.cwd().name)}).decode()
            == f"{word}\n"
        )
    assert ran()["map"] == (role == "mapper")
    assert "tools/say changed" in Path("out/run.json").read_text()


def test_a_file_that_the_command_only_writes_is_no_change():
    write("in", "a\n")
    for _ in range(2):
        streamed(mapper=f"sh -c 'echo ran >> {Path.cwd()}/log; cat'")
    assert Path("log").read_text() == "ran\n"


@pytest.mark.parametrize("padding", [0, 2_000_000])
def test_a_compiled_mapper_travels_even_without_its_execute_bit(padding):
    write("build/prog", Path(shutil.which("cat")).read_bytes() + bytes(padding))
    assert run_job(StreamingJob(mapper="build/prog"), ["a"]).text == "a\n"
    assert not os.access("build/prog", os.X_OK)


@pytest.mark.parametrize(
    ("content", "mapper", "said"),
    [
        ("#!/bin/sh\r\ncat\r\n", "./m", "CRLF"),
        ("cat\r\n", "sh m", "CRLF"),
        ("#!/bin/sh\r\ncat\r\n", "sh -c './m | cat'", "CRLF"),
        ("print(1)\n", "./m", "no #! line"),
        ("\ufeff#!/bin/sh\ncat\n", "./m", "byte order mark"),
        ("#!/nowhere/python2\n", "./m", "#!/nowhere/python2, names a program"),
        ("", "nowhere", r"nowhere\) cannot start: there is no such program"),
    ],
)
def test_a_program_that_cannot_start_gets_the_reason(content, mapper, said):
    write("m", content)
    with pytest.raises(RunError, match=said):
        run_job(StreamingJob(mapper=mapper), ["a"])


def test_the_users_own_files_are_never_written_through_a_linked_folder():
    write("tools/m.sh", "#!/bin/sh\ncat\n")
    write("other", "other")
    assert run_job(StreamingJob(mapper="tools/m.sh", files="tools"), ["a"]).text == "a\n"
    with pytest.raises(RunError, match=r"tools/m\.sh is taken"):
        run_job(StreamingJob(files="tools,other#tools/m.sh"), ["a"])
    assert Path("tools/m.sh").read_text() == "#!/bin/sh\ncat\n"
    assert not os.access("tools/m.sh", os.X_OK)


@pytest.mark.parametrize("setting", ["mapred.map.tasks=1", f"mapred.min.split.size={2**63 - 1}"])
def test_a_job_can_ask_for_its_file_whole(setting):
    job = StreamingJob(mapper="awk 'END { print NR }'", hadoop_properties=setting)
    assert run_job(job, ["x" * 999] * 3000).text == "3000\n"


def test_a_command_is_cut_into_words_as_hadoop_cuts_it():
    job = StreamingJob(mapper=r"sed s/,/\t/", reducer=r"""awk -F'\t' '{ print $2 "\"" $1 }'""")
    assert run_job(job, ["amy,1"]).text == '1"amy\n'


def test_archives_are_unpacked_and_their_programs_can_be_run():
    write("in", "a\n")
    for word in ("one", "two"):
        with zipfile.ZipFile("tools.zip", "w") as archive:
            archive.writestr("bin/say", "#!/bin/sh\ncat data.tgz/word\n")
        with tarfile.open("data.tgz", "w:gz") as archive:
            archive.add(write("word", word))
        said = streamed(mapper="env/bin/say", archives="tools.zip#env,data.tgz")
        assert said.decode() == f"{word}\n"
    write("tools.zip", "no zip")
    with pytest.raises(RunError, match=r"tools\.zip cannot be unpacked"):
        run_job(StreamingJob(archives="tools.zip"), ["a"])


def test_side_output_is_never_lost():
    mapper = "sh -c 'tee $mapreduce_task_output_dir/copy'"
    with pytest.raises(RunError, match=r"wrote copy .* --cmdenv mapreduce_task_output_dir="):
        run_job(StreamingJob(mapper=mapper), ["a"])
    run_job(StreamingJob(mapper=mapper, cmdenv=[f"mapreduce_task_output_dir={Path.cwd()}"]), ["a"])
    assert Path("copy").read_text() == "a\n"


def test_compression_that_is_not_applied_is_named(capsys):
    write("in", "a\n")
    assert streamed(hadoop_properties="mapred.output.compress=true") == b"a\n"
    assert "compress was ignored" in capsys.readouterr().out


def test_python_may_have_windows_line_ends():
    write("m.py", "#!/usr/bin/env python3\r\nprint('fine')\r\n")
    assert run_job(StreamingJob(mapper=f"{sys.executable} m.py"), ["a"]).text == "fine\n"


def test_a_script_that_fails_shows_its_stderr():
    with pytest.raises(RunError, match=r"(?s)mapper .* exit code 3.*no such thing"):
        run_job(StreamingJob(mapper="sh -c 'echo no such thing >&2; exit 3'"), ["a"])


def test_an_exit_code_can_be_let_through_but_not_a_kill():
    lenient = "stream.non.zero.exit.is.failure=false"
    assert (
        run_job(StreamingJob(mapper="grep b", hadoop_properties=lenient), {"1": "a", "2": "b"}).text
        == "b\n"
    )
    with pytest.raises(RunError, match="signal 9"):
        run_job(StreamingJob(mapper="sh -c 'kill -9 $$'", hadoop_properties=lenient), ["a"])


def test_scripts_that_stop_reading_early_do_not_hang_the_run():
    lines = [f"{number:07}\tx" for number in range(200_000)]
    outcome = run_job(
        StreamingJob(mapper="head -n 50000", reducer="head -n 1", split_size="8MB"), lines
    )
    assert outcome.text == "0000000\tx\n"
    assert outcome.counters["Map-Reduce Framework"]["Map input records"] == 200_000


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.sampled(1)
@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "workers"), [(signal.SIGKILL, 1), (signal.SIGKILL, 2), (signal.SIGTERM, 2)]
)
def test_no_program_outlives_the_command(stop, workers):
    write("in", "a\n")
    note = Path("pids").absolute()
    mapper = f"sh -c 'trap \"\" TERM INT HUP; sleep 100 & echo $$ $! > {note}; wait'"
    flags = ["--input", "in", "--mapper", mapper, "--workers", workers]
    with subprocess.Popen(command("StreamingJob", *flags), env=environment()) as luigi:
        soon(lambda: note.exists() and note.read_text().endswith("\n"))
        programs = [psutil.Process(int(pid)) for pid in note.read_text().split()]
        luigi.send_signal(stop)
    soon(lambda: all(map(has_ended, programs)))


def test_one_reducer_gets_all_the_pairs_of_a_large_frame_in_several_chunks():
    kernel = StreamingKernel(Filters(None, None, None), Contract.of({}), False, Budget())
    pairs = pl.concat([pl.DataFrame({"key": ["k"] * 200_000})] * 4, rechunk=False)
    assert {bucket: len(each) for bucket, each in kernel.partition(pairs, 64).items()} == {
        0: 800_000
    }
