"""Each use of Luigi's internals still does what `dag/luigi_compat.py` needs.

Those that need a luigid are in reruns/test_rerun_luigid.py: an assistant that runs some maps, one
that takes a job, a job's progress, and SIGTERM when luigid has gone. A build inside a task
is in reruns/test_rerun_scripts.py.
"""

import queue
import subprocess
import sys
from pathlib import Path

import luigi
import pytest
from harness import build, environment, result, run, write
from luigi.cmdline_parser import CmdlineParser

from luigi_mapreduce.dag import invocation, luigi_compat
from luigi_mapreduce.dag.result_queue import ResultQueue
from luigi_mapreduce.jobs import freshness
from tasks import MapReduceTask, WordCount


class Probe(luigi.Task):
    """Notes what it finds as it is scheduled and as it runs."""

    def complete(self):
        write(f"seen/{invocation.current().id}", "")
        return False

    def run(self):
        write(f"seen/{invocation.current().id}", "")
        assert all(hasattr(self, name) for name in luigi_compat.REPORTERS)
        write("in a process", str(luigi_compat.is_task_process()))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_build_is_one_invocation(workers, tmp_path):
    for _ in range(2):
        assert luigi.build([Probe()], workers=workers, local_scheduler=True, log_level="WARNING")
    assert len(list(tmp_path.glob("seen/*"))) == 2
    assert (tmp_path / "in a process").read_text() == str(workers > 1)
    assert invocation.current() is None


@pytest.mark.slow
def test_a_task_of_ours_gets_a_process_only_if_another_could_run_beside_it():
    write("note.py", """
import luigi
from luigi_mapreduce.dag import luigi_compat
from tasks import WordCount

@luigi.Task.event_handler(luigi.Event.START)
def note(task):
    with open("started", "a") as log:
        print(type(task).__name__, luigi_compat.is_task_process(), file=log)
""")  # fmt: skip
    write("in/a", "a\n")
    write("in/b", "b\n")
    run("WordCount", "--input", "in", "--output", "out", "--workers", 2, module="note")
    started = set(Path("started").read_text().splitlines())
    assert {line for line in started if line.endswith("True")} == {"Map True"}
    assert {"WordCount False", "Split False", "Merge False"} <= started


def test_the_command_line_and_the_task_classes_can_be_read():
    with CmdlineParser.global_instance(["WordCount", "--WordCount-cores", "3"]):
        assert luigi_compat.typed_arguments()["WordCount_cores"] == "3"
    assert luigi_compat.typed_arguments() == {}
    assert "WordCount" in luigi_compat.task_families()


def test_a_parser_is_built_again_only_when_there_is_a_new_task():
    first = luigi_compat._build_parser_once("WordCount")
    assert luigi_compat._build_parser_once("WordCount") is first

    class DefinedLate(luigi.Task):
        size = luigi.IntParameter()

    parser = luigi_compat._build_parser_once("WordCount")
    assert parser.parse_args(["--DefinedLate-size", "3"]).DefinedLate_size == "3"


def test_a_task_is_whole_with_its_identity_attributes():
    job = WordCount(input_path="in")
    copy = object.__new__(WordCount)
    vars(copy).update({name: vars(job)[name] for name in luigi_compat.IDENTITY_ATTRIBUTES})
    assert copy == job and hash(copy) == hash(job)


def test_the_queue_of_results_takes_messages_of_any_length():
    results = ResultQueue()
    for length in (1, 4000, 1_000_000):
        results.put(("task", "x" * length))
        assert results.get(timeout=1) == ("task", "x" * length)
    with pytest.raises(queue.Empty):
        results.get(timeout=0)


class Counts(MapReduceTask):
    turn = luigi.IntParameter()

    def requires(self):
        return self.clone(turn=self.turn - 1) if self.turn > 1 else WordCount(input_path="in")

    def reducer(self, word, counts):
        yield word, sum(counts)


def test_each_job_of_a_stale_chain_is_judged_once(monkeypatch):
    write("in", "a\n")
    assert build(Counts(turn=4))
    write("in", "b\n")
    judged = []
    judge = freshness._has_fresh_result
    monkeypatch.setattr(
        freshness, "_has_fresh_result", lambda job, here: judged.append(job) or judge(job, here)
    )
    assert luigi.worker.Worker().add(Counts(turn=4))
    assert len(judged) == len(set(judged)) == 5


@pytest.mark.slow
def test_a_job_that_fails_under_an_ordinary_root_task_fails_the_command():
    pipeline = """
import luigi

class Root(luigi.WrapperTask):
    def requires(self):
        from tasks import WordCount  # In the middle of the build.

        return WordCount(input_path="in", output_path="out")
"""
    write("late.py", pipeline)
    assert "WordCount failed" in run("Root", module="late", fails=True)
    write("in", "a\n")
    run("Root", module="late")
    assert result() == "a\t1\n"


@pytest.mark.slow
def test_workers_that_a_fork_server_starts_know_their_invocation():
    script = """
import multiprocessing, luigi
from tasks import WordCount

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    job = WordCount(input_path="in", output_path="out")
    assert luigi.build([job], local_scheduler=True, workers=2)
"""
    write("in", "a\n")
    subprocess.run([sys.executable, write("build.py", script)], env=environment(), check=True)
    assert result() == "a\t1\n"
