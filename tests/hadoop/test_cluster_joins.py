"""Joins of named inputs, and the other parts of a pipeline, beside a local run of each."""

import json
import random
from pathlib import Path

import polars as pl
import pytest
from backends import SAME_COUNTERS, SEARCH, same_on_both
from harness import counters, result, run, write

pytestmark = pytest.mark.usefixtures("mounted")


def table(header, seed, size, keys=12):
    chance = random.Random(seed)
    return header + "".join(f"\n{chance.randrange(keys)},{at}" for at in range(size)) + "\n"


def joined(on_hadoop, job, left, right, *flags):
    """Return how many maps ran on Hadoop, and how many were reused. It reads `one/` in place."""
    flags = ["--partitions", 2, *flags]

    def join(output, root, *more):
        paths = (path.replace("one/", root) for path in (left, right))
        inputs = ["--input", f"left={next(paths)}", "--input", f"right={next(paths)}"]
        run(job, *inputs, "--output", output, *flags, *more, module="pipeline_jobs", **SEARCH)

    join("local", "one/")
    join("out", "viewfs://one/", *on_hadoop)
    assert result() == result("local") != ""
    for name in SAME_COUNTERS:
        assert counters()[name] == counters("local")[name], name
    ours, local = (json.loads(Path(each, "run.json").read_bytes()) for each in ("out", "local"))
    assert ours["notes"] == local["notes"]
    return tuple(ours["stages"]["map"].values())


@pytest.mark.sampled(1)
@pytest.mark.parametrize("job", ["FrameJoin", "RecordJoin"])
def test_a_join_gives_the_local_bytes_and_maps_only_the_input_that_changed(on_hadoop, job):
    write("left.csv", table("k,a", 1, 20) + "bad,1\n")
    write("one/right/1.csv", table("k,b", 2, 20, keys=20))
    paths = ("left.csv", "one/right", "--max-bad-records", 1)
    assert joined(on_hadoop, job, *paths) == (2, 0)

    write("one/right/2.csv", table("k,b", 3, 5))
    assert joined(on_hadoop, job, *paths) == (1, 2)
    assert Path("out/rejected.tsv").read_text() == Path("local/rejected.tsv").read_text() != ""


@pytest.mark.thorough
def test_an_edit_of_one_inputs_mapper_maps_only_that_input(on_hadoop):
    code = Path(__file__).with_name("pipeline_jobs.py").read_text()
    write("pipeline_jobs.py", code)
    paths = (write("one/left.csv", table("k,a", 1, 20)), write("right.csv", table("k,b", 2, 20)))
    assert joined(on_hadoop, "RecordJoin", *paths) == (2, 0)
    write("pipeline_jobs.py", code.replace('row["a"]', '-row["a"]'))
    assert joined(on_hadoop, "RecordJoin", *paths) == (1, 1)
    assert "\t-" in result()


@pytest.mark.thorough
def test_a_large_file_is_joined_with_itself(on_hadoop):
    rows = "".join(f"{at % 9},{at},{-at}\n" for at in range(40))
    both = write("one/both.csv", f"k,a,b\n{rows}")
    flags = ["--split-size", 200, "--hadoop-properties", "fs.local.block.size=16"]
    ran, _ = joined(on_hadoop, "RecordJoin", both, both, *flags)
    assert ran > 2


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "content"), [("right", "k,b\n"), ("right", ""), ("x", None)])
def test_an_empty_input_keeps_its_columns(on_hadoop, name, content):
    right = write(f"one/{name}", content or "")
    if content is None:
        pl.DataFrame(schema={"k": pl.Int64, "b": pl.Int64}).write_parquet(right)
    joined(on_hadoop, "FrameJoin", write("left.csv", table("k,a", 1, 5)), right)


@pytest.mark.thorough
def test_a_join_reads_an_empty_result_on_the_cluster_and_leaves_its_own_there(on_hadoop):
    flags = ["--input", "left=" + write("left.csv", "k,a\n1,2\n")]
    flags += ["--raw", write("raw.csv", "k,b\n"), "--output", "viewfs://two/joined", *on_hadoop]
    run("JoinOfResult", *flags, module="pipeline_jobs", **SEARCH)
    assert Path("two/joined/part-00000").read_text() == "1\t2\t\n"


@pytest.mark.thorough
@pytest.mark.parametrize("job", ["BatchedMeasures", "FrameMeasures"])
def test_aggregates_batches_and_seeded_numbers_give_the_local_bytes(on_hadoop, job):
    flags = ["--input", write("in.csv", table("k,a", 1, 100)), "--split-size", 200]
    same_on_both(on_hadoop, job, *flags, "--partitions", 2, module="pipeline_jobs")


@pytest.mark.thorough
def test_a_result_that_fails_its_check_leaves_the_old_one(on_hadoop):
    flags = ["--input", write("in.csv", table("k,a", 1, 100)), "--output", "out", *on_hadoop]
    run("FrameMeasures", *flags, module="pipeline_jobs", **SEARCH)
    old = result()
    write("in.csv", "k,a\n1,1\n")
    said = run("FrameMeasures", *flags, module="pipeline_jobs", fails=True, **SEARCH)
    assert "too few keys" in said and result() == old


def test_a_memoized_job_is_refused_with_advice_that_works():
    flags = ["--output", "out", "--backend", "hadoop"]
    said = run(
        "Memoized",
        "--input",
        "viewfs://one/in",
        *flags,
        module="pipeline_jobs",
        fails=True,
        **SEARCH,
    )
    assert "Give --backend local, and a local path for viewfs://one/in" in said
    flags = ["--input", write("in", "ab\n"), *flags, "--backend", "local"]
    run("Memoized", *flags, module="pipeline_jobs", **SEARCH)
    assert result() == "ab\t2\n"
