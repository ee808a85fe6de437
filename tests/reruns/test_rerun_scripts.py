"""Jobs inside a user's own script or pipeline."""

# Some jobs and scripts are written here as text, a line each.

import sys
from pathlib import Path

import pytest
from harness import command, result, write
from rerun_kit import call_counts, finished, script

pytestmark = pytest.mark.slow

PIPELINE = """
import functools, multiprocessing, shutil, sys, threading
import luigi, polars as pl
from logged_job import called
from tasks import MapReduceTask, WordCount

print("imported as", __name__)
ONE, LOCK = [1], threading.Lock()

@functools.cache
def one():
    with LOCK:
        return ONE[0]

class Own(MapReduceTask):
    def mapper(self, line):
        called("map", line)
        yield line, one()

    def reducer(self, key, values):
        yield key, sum(values)

def jobs():
    options = {"input_path": "in", "split_size": 2, "cores": 2}
    return [job(output_path=job.__name__, **options) for job in (Own, WordCount)]

class Copy(luigi.Task):
    def requires(self):
        return jobs()

    def output(self):
        return luigi.LocalTarget("copy")

    def run(self):
        with self.output().open("w") as file:
            file.writelines(open(each.path).read() for each in self.input())

def main():
    multiprocessing.set_start_method(sys.argv[1])
    pl.DataFrame({"a": range(100_000)}).group_by(pl.col("a") % 7).len()
    workers = int(sys.argv[2])
    assert luigi.build([Copy()], workers=workers, local_scheduler=True, log_level="WARNING")
    assert all(job.complete() for job in jobs())
"""
GUARDED, UNGUARDED = PIPELINE + "if __name__ == '__main__': main()", PIPELINE + "main()"


# Python itself cannot spawn Luigi's workers from a script without a guard.
@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("text", "method", "workers"),
    [(GUARDED, "fork", 2), (UNGUARDED, "fork", 2), (GUARDED, "spawn", 2), (UNGUARDED, "spawn", 1)],
    ids=["fork", "fork, no guard", "spawn", "spawn, no guard"],
)
def test_a_script_that_has_used_polars(text, method, workers):
    write("in", "a\nb\na\n")
    said = script(text, method, str(workers))
    assert Path("copy").read_text() == "a\t2\nb\t1\n" * 2
    assert said.count("imported as __main__") == 1 and "Traceback" not in said
    assert call_counts()[0] == 3


@pytest.mark.sampled(1)
@pytest.mark.parametrize("workers", [1, 2])
def test_two_builds_with_an_edit_between(workers):
    text = f"""
import luigi
from tasks import WordCount

job = WordCount(input_path="in", output_path="out")
for word in "ab":
    with open("in", "w") as file:
        file.write(word)
    assert luigi.build([job], workers={workers}, local_scheduler=True)
    assert open("out/result.tsv").read() == word + "\\t1\\n"
"""
    script(text)
    assert result() == "b\t1\n"


def test_importing_us_changes_nothing_for_another_pipeline():
    pipeline = """
import logging, os, signal, luigi
{}
class Fails(luigi.Task):
    def run(self):
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        level = logging.getLogger("luigi-interface").level
        sections = luigi.configuration.get_config().sections()
        print("STATE", handlers, level, logging.root.handlers, sections)
        raise ValueError("as ever")
"""
    seen = []
    for line in ("", "import tasks"):
        write("other.py", pipeline.format(line))
        said = finished(command("Fails", module="other"))  # Luigi's exit code for a failure is 0.
        assert "DEBUG: Checking if Fails() is complete" in said and "ValueError: as ever" in said
        seen.append([each for each in said.splitlines() if each.startswith("STATE")])
    assert seen[0] == seen[1] != []


def test_the_users_own_exit_code_stays():
    write("luigi.cfg", "[retcode]\ntask_failed = 30\n")
    failing = command("WordCount", "--input", "nowhere")
    code = f"import subprocess; print('exit', subprocess.call({failing}))"
    assert "exit 30" in finished([sys.executable, "-c", code])


def test_a_task_may_start_a_build_of_its_own_on_the_workers_that_we_default_to():
    write("in", "a b a\n")
    write(
        "outer.py",
        """
import luigi
from tasks import MapReduceTask, WordCount

class Inner(luigi.Task):
    def output(self):
        return luigi.LocalTarget("inner/result.tsv")

    def run(self):
        inner = WordCount(input_path="in", output_path="inner")
        assert luigi.build([inner], local_scheduler=True, workers=2)

class Outer(MapReduceTask):
    def requires(self):
        return Inner()

    def mapper(self, line):
        yield tuple(line.upper().split())
""",
    )
    finished(command("Outer", "--output", "out", "--workers", "2", module="outer"))
    assert result().split() == ["A", "2", "B", "1"]
