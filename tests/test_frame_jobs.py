"""Jobs of one's own, written as Polars queries."""

import polars as pl
import pytest
from harness import build, write

from tasks import FrameTask, RunError, Table, run_job


def job(options=None, **members):
    return type("Own", (FrameTask,), {"__module__": __name__, "key": ["word"], **members})(**options or {})


def by_word(self, rows):
    fields = pl.col("line").str.split(" ").list
    return rows.select(word=fields.get(0), number=fields.get(1).cast(pl.Float64))


def mean(self, pairs):
    return pairs.group_by("word").mean()


def test_a_frame_job_needs_no_combiner():
    assert (
        run_job(job({"split_size": 4}, mapper=by_word, reducer=mean), ["b 1", "a 2", "b 2"]).text == "a\t2.0\nb\t1.5\n"
    )


def test_an_average_of_averages_is_stopped():
    with pytest.raises(RunError, match=r"(?s)key 'a'.*3\.0.*2\.5"):
        run_job(job(mapper=by_word, combiner=mean, reducer=mean), ["a 1", "a 2", "a 6"])


def test_the_row_that_fails_the_mapper_is_found():
    with pytest.raises(RunError, match=r"mapper failed on .*input\.txt:3: 'a x'"):
        run_job(job(mapper=by_word), ["a 1", "a 2", "a x", "a 4"])


def test_a_dropped_key_is_named():
    def reducer(self, pairs):
        return pairs.select("number")

    with pytest.raises(RunError, match="reducer must keep the key column 'word'"):
        run_job(job(mapper=by_word, reducer=reducer), ["a 1"])


def test_nulls_lists_and_tabs_are_written_as_text():
    def mapper(self, rows):
        word = pl.when(pl.col("line") != "").then("line")
        return rows.select(word=word, parts=pl.col("line").str.split(" "), _hidden=1)

    assert run_job(job({"partitions": 2}, mapper=mapper), ["a\tb c", ""]).text == "\t\na\\tb c\ta\\tb,c\n"


class Sums(FrameTask):
    key = ("user",)
    input_format = Table()

    def reducer(self, pairs):
        return pairs.group_by("user").agg(pl.col("amount").cast(pl.Int64).sum())


def test_a_column_that_one_file_lacks_is_never_filled_in():
    write("in/a.csv", "user,amount\namy,1\n")
    write("in/b.csv", "user,Amount\namy,2\n")
    assert not build(Sums(input_path="in", output_path="out"))
