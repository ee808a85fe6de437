import pytest

from benchmarks import answers, commands, inputs, workloads
from benchmarks.stopwatch import Failure, timed


@pytest.mark.parametrize(
    ("workload", "peer"),
    [
        (workloads.WORDS, "duckdb"),
        (workloads.TIES, "duckdb"),
        (workloads.AVERAGE, "loop"),
        (workloads.VISITS, "loop"),
    ],
    ids=lambda each: getattr(each, "job", each),
)
def test_inputs_are_seeded_and_ours_agrees_with_a_peer(workload, peer, tmp_path, monkeypatch):
    source, again, theirs, result = (
        tmp_path / name for name in ("in.txt", "again.txt", "peer.tsv", "out/result.tsv")
    )
    tiny = workload.input.scaled(0.0002)
    tiny.write(source)
    monkeypatch.setattr(inputs, "BLOCK", 500)
    tiny.write(again)
    assert source.read_bytes() == again.read_bytes()

    timed(commands.ours(workload.job, source, result.parent))
    timed(commands.peer(peer, workload.job, source, theirs))
    answers.agree(result, theirs)
    workload.check(source, result)

    result.write_bytes(result.read_bytes().partition(b"\n")[2])
    with pytest.raises(Failure):
        answers.agree(result, theirs)
    with pytest.raises(Failure):
        workload.check(source, result)
