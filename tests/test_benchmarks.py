"""The benchmarks' data, jobs and checks, at a tiny size."""

import pytest

from benchmarks import answers, inputs, workloads
from benchmarks.bench import Bench
from benchmarks.stopwatch import Failure
from benchmarks.suites import wide
from benchmarks.wide.workloads import ALL


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "scratch").mkdir()
    return Bench(tmp_path, tmp_path / "scratch", scale=0.0002, pairs=1)


def drop_first_row(result):
    result.write_bytes(result.read_bytes().partition(b"\n")[2])


@pytest.mark.parametrize("workload", [workloads.WORDS, workloads.TIES], ids=lambda each: each.job)
def test_inputs_are_seeded_and_ours_agrees_with_duckdb(workload, bench, monkeypatch):
    source = bench.input(workload.input)
    monkeypatch.setattr(inputs, "BLOCK", 500)
    assert bench.passing_input(workload.input).read_bytes() == source.read_bytes()

    bench.race(workload.job, source, "duckdb", pairs=1)
    workload.check(source, bench.result())

    drop_first_row(bench.result())
    with pytest.raises(Failure):
        answers.agree(bench.result(), bench.scratch / "duckdb/result.tsv")
    with pytest.raises(Failure):
        workload.check(source, bench.result())


@pytest.mark.parametrize("name", ["join", "q1", "append"])
def test_a_wide_row_agrees_with_its_peer_and_a_lost_row_is_noticed(name, bench):
    wide.race(bench, ALL[name], ALL[name].peers[0])
    drop_first_row(bench.scratch / "ours/result/result.tsv")
    with pytest.raises(Failure, match="differ"):
        answers.same_rows(bench.scratch / "ours", bench.scratch / "theirs", in_order=False)
