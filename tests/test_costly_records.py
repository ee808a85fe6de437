"""`@batched` and `@memoized`."""

import os
import signal
import socket
import time
from pathlib import Path

import luigi
import pytest
from harness import build, ran, result, write

from tasks import BadRecord, MapReduceTask, RunError, Table, batched, memoized, run_job


def pay(*records):
    with open("calls", "a") as file:
        print(*records, file=file)


def paid():
    """Return the calls since this was last asked."""
    calls = Path("calls").read_text().splitlines() if os.path.exists("calls") else []
    write("calls", "")
    return calls


class Batches(MapReduceTask):
    @batched(4)
    def mapper(self, lines):
        if "bad" in lines:
            raise BadRecord("a bad one")
        yield tuple(map(int, lines))


def test_a_batch_is_a_list_and_only_its_bad_records_are_rejected():
    assert run_job(Batches, list("123456")).rows == [(1, 2, 3, 4), (5, 6)]
    assert run_job(Batches(max_bad_records=1), ["1", "2", "bad", "4"]).rows == [(1, 2), (4,)]
    with pytest.raises(RunError, match=r"input\.txt:3: a bad one"):
        run_job(Batches, ["1", "2", "bad", "4"])


def test_an_error_names_the_lines_of_its_batch():
    with pytest.raises(RunError, match=r"mapper failed on \S*input\.txt:5-7: '5'"):
        run_job(Batches, list("12345x7"))


class BatchedAndMemoized(MapReduceTask):
    input_format = Table()

    @batched(2)
    @memoized
    def mapper(self, rows):
        pay(*(row["name"] for row in rows))
        for row in rows:
            if row["name"] != "lost":
                yield None if row["name"] == "none" else (row["name"], row["city"])


def test_both_decorators_take_one_result_for_each_record():
    lines = ["name,city", "a,x", "a,x", "none,y", "b,z", "a,x"]
    rows = run_job(BatchedAndMemoized(split_size=1000), lines).rows
    assert rows == [("a", "x"), ("a", "x"), ("b", "z"), ("a", "x")]
    assert paid() == ["a none", "b"]
    with pytest.raises(RunError, match="yielded 1 for a list of 2"):
        run_job(BatchedAndMemoized(split_size=1000), ["name,city", "a,x", "lost,y"])


class OnReducer(MapReduceTask):
    @memoized
    def reducer(self, key, values):
        yield key


class WithFinal(BatchedAndMemoized):
    def final_mapper(self):
        yield "a", "b"


@pytest.mark.parametrize(("job", "words"), [(OnReducer, "not the mapper"), (WithFinal, "miss")])
def test_a_decorator_that_cannot_be_honoured_is_refused(job, words):
    with pytest.raises(RunError, match=words):
        run_job(job, ["a"])


class Priced(MapReduceTask):
    factor = luigi.IntParameter(default=1)

    @memoized
    def mapper(self, line):
        if line == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        pay(line)
        if line == "9":
            time.sleep(0.3)
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        yield "total", int(line) * int(Path("rate").read_text())

    def reducer(self, key, values):
        yield self.factor * sum(values)

    def combiner(self, key, values):
        yield key, sum(values) + 0 * self.factor


def priced(**options):
    return Priced(**{"input_path": "in", "output_path": "out", "split_size": 999} | options)


def test_a_record_is_paid_for_once_until_what_the_mapper_read_changes():
    write("rate", "10")
    write("in/a", "1\n2\n1\noops\n")
    assert not build(priced())
    assert paid() == ["1", "2", "oops"]

    os.remove("in/a")
    write("in/b", "2\n1\n")
    assert build(priced(factor=2))
    assert (result(), paid()) == ("60\n", [])
    assert priced(factor=2).complete()

    write("rate", "20")  # The last run never opened it, and must still depend on it.
    assert build(priced(factor=2))
    assert (result(), paid()) == ("120\n", ["2", "1"])
    assert priced(factor=2).complete()


@pytest.mark.slow
def test_answers_outlast_a_kill():
    write("rate", "1")
    write("in", "1\n9\nkill\n")
    assert not build(priced())
    write("in", "1\n9\n")
    assert build(priced())
    assert paid() == ["1", "9"]


class Slow(MapReduceTask):
    @memoized
    def mapper(self, line):
        pay(line)
        time.sleep(0.3)
        yield line


def test_workers_share_a_small_input_and_its_answers():
    job = Slow(input_path=write("in", "a\nb\nc\n" * 7), output_path="out")
    assert luigi.build([job], local_scheduler=True, workers=3, log_level="WARNING")
    assert ran()["map"] > 1
    assert sorted(paid()) == ["a", "b", "c"]
    assert result() == "a\nb\nc\n" * 7
