"""Jobs of one's own, written as Polars queries."""

import gzip
import inspect
import json
import os
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import luigi
import oracles
import polars as pl
import pytest
from harness import build, write

from luigi_mapreduce.formats.write.rows import ROW
from tasks import FrameTask, RunError, Table, run_job


def job(options=None, **members):
    return type("Own", (FrameTask,), {"__module__": __name__, "key": ["word"], **members})(
        **options or {}
    )


def by_word(self, rows):
    fields = pl.col("line").str.split(" ").list
    return rows.select(word=fields.get(0), number=fields.get(1).cast(pl.Float64))


def mean(self, pairs):
    return pairs.group_by("word").mean()


def test_a_frame_job_needs_no_combiner():
    assert (
        run_job(job({"split_size": 4}, mapper=by_word, reducer=mean), ["b 1", "a 2", "b 2"]).text
        == "a\t2.0\nb\t1.5\n"
    )


def test_an_average_of_averages_is_stopped():
    with pytest.raises(RunError, match=r"(?s)key 'a'.*3\.0.*2\.5"):
        run_job(job(mapper=by_word, combiner=mean, reducer=mean), ["a 1", "a 2", "a 6"])


def test_the_row_that_fails_the_mapper_is_found():
    with pytest.raises(RunError, match=r"mapper failed on .*input\.txt:3: 'a x'"):
        run_job(job(mapper=by_word), ["a 1", "a 2", "a x", "a 4"])


@pytest.mark.parametrize("step", ["mapper", "combiner", "reducer", "finish"])
def test_a_query_that_cannot_run_is_named_with_no_traceback(step):
    def mistyped(self, rows):
        return rows.select("wrod")

    with pytest.raises(RunError) as caught:
        run_job(job(**{"mapper": by_word, step: mistyped}), ["a 1", "a 2", "b 3"])
    said = str(caught.value)
    assert f"the query that {step} returns" in said and '"wrod"' in said
    assert len(said.splitlines()) <= 5, said


def test_a_dropped_key_is_named():
    def reducer(self, pairs):
        return pairs.select("number")

    with pytest.raises(RunError, match="reducer must keep the key column 'word'"):
        run_job(job(mapper=by_word, reducer=reducer), ["a 1"])


def test_nulls_lists_and_tabs_are_written_as_text():
    def mapper(self, rows):
        word = pl.when(pl.col("line") != "").then("line")
        return rows.select(word=word, parts=pl.col("line").str.split(" "), _hidden=1)

    assert (
        run_job(job({"partitions": 2}, mapper=mapper), ["a\tb c", ""]).text
        == "\t\na\\tb c\ta\\tb,c\n"
    )


class Sums(FrameTask):
    key = ("user",)
    input_format = Table()

    def reducer(self, pairs):
        return pairs.group_by("user").agg(pl.col("amount").cast(pl.Int64).sum())


def test_a_column_that_one_file_lacks_is_never_filled_in():
    write("in/a.csv", "user,amount\namy,1\n")
    write("in/b.csv", "user,Amount\namy,2\n")
    assert not build(Sums(input_path="in", output_path="out"))


SHAPES = [{}, {"split_size": 700, "partitions": 3}, {"memory": "64KB", "partitions": 2}]
LINES = [f"u{n % 3} {n * n % 41}" for n in range(600)]
PAIRS = [(line.split()[0], float(line.split()[1])) for line in LINES]


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_under_one_key_come_in_the_order_that_they_first_did(shape):
    def count(self, pairs):
        return pairs.group_by("word", "number").agg(pl.sum("count"))

    own = job(
        shape,
        mapper=lambda self, rows: by_word(self, rows).with_columns(count=1),
        combiner=count,
        reducer=count,
    )
    expected = sorted(
        ((*pair, count) for pair, count in Counter(PAIRS).items()), key=lambda row: row[0]
    )
    assert run_job(own, LINES).rows == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reducers_own_order_stands_and_ties_fall_one_way(shape):
    def top(self, pairs):
        return (
            pairs.group_by("word", "number")
            .len()
            .sort("len", descending=True)
            .group_by("word")
            .head(3)
        )

    expected = [
        (word, *each)
        for word, numbers in oracles.grouped(PAIRS)
        for each in Counter(numbers).most_common(3)
    ]
    assert run_job(job(shape, mapper=by_word, reducer=top), LINES).rows == expected


def test_polars_keeps_its_own_defaults_outside_a_job():
    run_job(job(mapper=by_word, reducer=mean), ["a 1"])
    assert inspect.signature(pl.LazyFrame.group_by).parameters["maintain_order"].default is False


def inferred(self, rows):
    """Each block's key has the type of its own values."""
    words = [json.loads(line) for line in rows.collect()["line"]]
    return pl.DataFrame({"word": words}, strict=False).with_columns(count=1)


def total(self, pairs):
    return pairs.group_by("word").agg(pl.sum("count"))


@pytest.mark.parametrize("partitions", [1, 8])
def test_a_key_is_one_key_whichever_type_a_block_gave_it(partitions):
    own = job({"partitions": partitions}, mapper=inferred, reducer=total, file_column="file")
    files = {"a": list("123456"), "b": ["1.0", "0.5", "null"], "c": ["null"]}
    assert run_job(own, files).text == "\t2\n0.5\t1\n1.0\t2\n" + "".join(
        f"{n}.0\t1\n" for n in range(2, 7)
    )


def test_a_key_that_is_text_only_in_some_blocks_is_refused():
    with pytest.raises(
        RunError, match="'word' is Int64 in one part of the input and String in another"
    ):
        run_job(job(mapper=inferred, reducer=total, file_column="file"), {"a": ["1"], "b": ['"1"']})


@pytest.mark.parametrize("shape", SHAPES)
def test_an_enum_key_sorts_as_it_was_defined(shape):
    level = pl.Enum(["u2", "u0", "u1"])
    own = job(shape, mapper=lambda self, rows: by_word(self, rows).cast({"word": level}))
    assert run_job(own, LINES).rows == sorted(
        PAIRS, key=lambda pair: level.categories.index_of(pair[0])
    )


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt16, pl.Int32, pl.UInt32])
def test_a_sum_of_small_integers_does_not_wrap(dtype):
    own = job(
        mapper=lambda self, rows: rows.select(word="line", count=dtype.max()),
        combiner=total,
        reducer=total,
    )
    assert run_job(own, ["a"] * 3).rows == [("a", 3 * pl.select(dtype.max()).item())]


def test_finish_runs_even_on_no_rows():
    own = job(
        mapper=lambda self, rows: by_word(self, rows).filter(pl.col("number") > 1),
        finish=lambda self, result: result.select(pl.len()),
    )
    assert [run_job(own, lines).text for lines in (["a 1"], ["a 1", "b 2"])] == ["0\n", "1\n"]


def test_any_nested_column_is_written_as_text():
    columns = {
        "grid": [[[1], [2, 3]]],
        "raw": [b"\xff"],
        "holes": [[1, None, 3]],
        "record": [{"raw": b"a"}],
    }
    frame = pl.DataFrame({"word": ["a"], **columns}).with_columns(pair=pl.concat_arr(1, 2))
    own = job(mapper=lambda self, rows: frame)
    assert run_job(own, ["x"]).text == 'a\t[1],[2, 3]\t\\xff\t1,,3\t{"raw": "a"}\t1,2\n'


def test_an_inputs_column_is_never_taken_for_packed_rows():
    own = job(mapper=lambda self, rows: rows.select(pl.lit(b"\x91\x01").alias(ROW), word="line"))
    assert run_job(own, ["a"]).rows == [("a",)]


def test_a_parameter_may_have_the_name_of_an_optional_member():
    names = ("counted", "finish", "fault", "combiner", "file_column")
    parameters = {name: luigi.Parameter(default="mine") for name in names}
    assert run_job(job(mapper=by_word, **parameters), ["a 1"]).rows == [("a", 1.0)]


def summing(values, dtype, **members):
    frame = pl.DataFrame({"word": "a", "count": pl.Series(values, dtype=dtype)})
    return job(mapper=lambda self, rows: frame, **members)


def mean_of_total(self, pairs):
    return pairs.group_by("word").agg(pl.sum("count") / pl.len())


@pytest.mark.parametrize(
    ("value", "dtype", "members"),
    [
        (2**62, pl.Int64, {"reducer": total}),
        (-(2**62), pl.Int64, {"combiner": total, "reducer": total}),
        (2**63, pl.UInt64, {"reducer": mean_of_total}),
        (Decimal(9 * 10**19), pl.Decimal(38, 18), {"reducer": total}),
        (2**62, pl.Int64, {"finish": lambda self, rows: rows.select(pl.sum("count"))}),
    ],
)
def test_a_sum_that_would_wrap_is_refused(value, dtype, members):
    with pytest.raises(RunError, match=r"A sum of 'count' in the .* is too large"):
        run_job(summing([value] * 3, dtype, **members), ["x"])


def test_large_numbers_that_are_not_added_pass():
    def reducer(self, pairs):
        count = pl.col("count")
        return pairs.group_by("word").agg(
            count.max(), hashed=count.hash().min(), n=count.n_unique()
        )

    (row,) = run_job(summing([2**62, 2**62 + 1], pl.Int64, reducer=reducer), ["x"]).rows
    assert (row[1], row[3]) == (2**62 + 1, 2)


def shares(self, pairs):
    return pairs.group_by("word").sum().with_columns(pl.col("number") / pl.sum("number"))


@pytest.mark.parametrize(
    ("reducer", "options"),
    [
        (shares, {}),
        (shares, {"partitions": 64}),  # Each reduce task has one key.
        (lambda self, pairs: pairs.top_k(3, by="number"), {"memory": "64KB"}),
    ],
)
def test_a_reducer_that_needs_every_key_is_sent_to_finish(reducer, options):
    with pytest.raises(RunError, match=r"(?s)depend on which keys.*finish"):
        run_job(job(options, mapper=by_word, reducer=reducer), LINES)


def test_the_check_of_the_reducer_can_be_turned_off():
    assert run_job(job(mapper=by_word, reducer=shares, check_reducer=False), LINES).rows


DISTINCT = pl.col("number").unique()


def test_an_expression_from_the_top_level_keeps_its_order():
    own = job(mapper=by_word, reducer=lambda self, pairs: pairs.group_by("word").agg(DISTINCT))
    expected = [(word, [*dict.fromkeys(numbers)]) for word, numbers in oracles.grouped(PAIRS)]
    assert run_job(own, LINES).rows == expected


FLOAT_SUMS = """
import polars as pl
from luigi_mapreduce import Aggregate, FrameTask, run_job

class Plain(FrameTask):
    key = ("k",)
    def mapper(self, rows):
        n = pl.int_range(300_000, eager=True)
        return pl.DataFrame({"k": (n * n % 401).clip(150), "v": n.sqrt()})
    def reducer(self, pairs):
        return pairs.group_by("k").sum()
    def finish(self, result):
        return result.with_columns(share=pl.col("v") / pl.sum("v"))

class Combined(Plain):
    combiner = Plain.reducer

class Declared(Plain):
    reducer = Aggregate(v=("v", "sum"), spread=("v", "std"))

for job in Plain(), Plain(memory="16MB"), Combined(), Declared():
    print(run_job(job, ["x"]).text)
"""


def test_sums_of_floats_are_the_same_on_any_number_of_threads():
    Path("sums.py").write_text(FLOAT_SUMS)
    printed = {
        subprocess.check_output(
            [sys.executable, "sums.py"], env=os.environ | {"POLARS_MAX_THREADS": threads}
        )
        for threads in "14"
    }
    assert len(printed) == 1


class ByWord(FrameTask):
    key = partition_by = ("word",)
    mapper = by_word

    def output(self):
        return luigi.LocalTarget(self.output_path + ".csv.gz")


class ByWordInMerge(ByWord):
    def finish(self, result):
        return result


class InOneFolder(ByWord):
    def reducer(self, pairs):
        return pairs.group_by("word").len().with_columns(word=pl.lit("all"))


def test_reducers_write_the_same_partition_files_as_merge():
    def files(job_class):
        name = job_class.__name__
        assert build(job_class(input_path="in", output_path=name, partitions=3))
        paths = Path(f"{name}.csv.gz").glob("*/part-*")
        return {path.parent.name: gzip.decompress(path.read_bytes()) for path in paths}

    write("in", "\n".join([*LINES, *(f"w{number} 1" for number in range(9))]))
    written = files(ByWord)
    assert len(written) == 12 and written == files(ByWordInMerge)
    assert sorted(files(InOneFolder)["word=all"].split()) == [b"1"] * 9 + [b"200"] * 3 + [b"len"]


def test_a_null_key_comes_first_even_after_integers_in_order():
    class LateNull(FrameTask):
        key = ("k",)

        def mapper(self, lines):
            return lines.select(k=pl.first().cast(pl.Int64, strict=False), n=pl.lit(1))

        def reducer(self, pairs):
            return pairs.group_by("k").agg(pl.sum("n"))

    assert run_job(LateNull, ["1", "2", "none"]).rows == [(None, 1), (1, 1), (2, 1)]


@pytest.mark.parametrize("memory", ["1GB", "16MB"])
def test_many_keys_are_combined_with_their_values_in_order(memory):
    def ends(self, pairs):
        return pairs.group_by("word").agg(pl.first("first"), pl.last("last"), pl.sum("count"))

    keys, turns = 30_000, 4
    number = pl.int_range(keys * turns)
    rows = pl.select(word=number % keys - 200, first=number, last=number, count=1)
    members = {"input_format": Table(), "combiner": ends, "reducer": ends}
    expected = [(key - 200, key, key + keys * (turns - 1), turns) for key in range(keys)]
    assert run_job(job({"memory": memory}, **members), rows).rows == expected
