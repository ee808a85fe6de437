"""Existing Hadoop Streaming programs."""

import sys

import oracles
import pytest
from harness import PROJECT, build, counters, ran, result, write

from tasks import RunError, StreamingJob, run_job

MAPPER, REDUCER = (f"{sys.executable} {PROJECT}/examples/streaming/{name}.py" for name in ("mapper", "reducer"))
TEXT = "b a 好 Z\na é b\n\nb\n"


@pytest.mark.parametrize("options", [{}, {"combiner": REDUCER, "split_size": 8, "partitions": 3}])
def test_the_example_counts_words(options):
    outcome = run_job(StreamingJob(mapper=MAPPER, reducer=REDUCER, **options), TEXT.splitlines())
    assert outcome.text == oracles.word_count(TEXT)
    assert outcome.counters["Map-Reduce Framework"]["Reduce input groups"] == 5


def test_the_reducer_gets_keys_in_byte_order_and_a_tab_after_a_bare_key():
    job = StreamingJob(reducer="awk '{ printf \"all\\t%d[%s]\\n\", NR, $0 }'")
    assert run_job(job, ["é\t1", "a b", "a\t2", "a\t1", "Z"]).text.replace("all\t", "").splitlines() == [
        "1[Z\t]",
        "2[a\t2]",
        "3[a\t1]",
        "4[a b\t]",
        "5[é\t1]",
    ]


def test_key_fields_give_a_secondary_sort():
    first_of_each = "awk -F '\\t' '$1 != last { print } { last = $1 }'"
    job = StreamingJob(reducer=first_of_each, key_fields=2, partition_fields=1, partitions=4)
    assert run_job(job, [f"{key}\t{n}\tx" for n in (3, 1, 2) for key in "ba"]).text == "a\t1\tx\nb\t1\tx\n"


def test_counters_side_files_and_the_input_files_variable():
    write("in/one", "a\n")
    write("in/two", "b\n")
    write("lib/prefix.txt", "seen")
    write(
        "m.sh",
        '#!/bin/sh\necho reporter:counter:Mine,Files,1 >&2\necho "$(cat prefix.txt) ${mapreduce_map_input_file##*/}"\n',
    )
    assert build(StreamingJob(mapper="m.sh", files="lib/prefix.txt", input_path="in", output_path="out"))
    assert result() == "seen one\nseen two\n"
    assert counters()["Files"] == 2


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


def test_a_script_that_fails_shows_its_stderr():
    with pytest.raises(RunError, match=r"(?s)mapper .* exit code 3.*no such thing"):
        run_job(StreamingJob(mapper="sh -c 'echo no such thing >&2; exit 3'"), ["a"])


def test_a_missing_program_is_named():
    with pytest.raises(RunError, match=r"nowhere\) cannot start"):
        run_job(StreamingJob(mapper="nowhere"), ["a"])


def test_scripts_that_stop_reading_early_do_not_hang_the_run():
    lines = [f"{number:07}\tx" for number in range(200_000)]
    outcome = run_job(StreamingJob(mapper="head -n 50000", reducer="head -n 1", split_size="8MB"), lines)
    assert outcome.text == "0000000\tx\n"
    assert outcome.counters["Map-Reduce Framework"]["Map input records"] == 200_000
