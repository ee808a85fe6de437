"""mrjob scripts and JobTask classes on a real Hadoop."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from backends import hadoop
from harness import build, result, run, write

from tasks import MrJob

EXAMPLES = Path(find_spec("mrjob").origin).with_name("examples")
SIZES = """
import warcio
from mrjob.job import MRJob
from units import UNIT


class Sizes(MRJob):
    DIRS = ["labels"]

    def mapper_raw(self, path, uri):
        self.increment_counter("Mine", "Files")
        yield uri.rpartition("/")[2], len(open(path, "rb").read())

    def reducer(self, name, sizes):
        yield name, f"{open('labels/size').read()} {sum(sizes)} {UNIT} {warcio.__name__}"


Sizes.run()
"""
JOB_TASK = """
import luigi
import luigi.contrib.hdfs

from luigi_mapreduce import MapReduceTask


class Day(luigi.ExternalTask):
    date = luigi.DateParameter()

    def output(self):
        return luigi.contrib.hdfs.HdfsTarget(f"{ROOT}/text/{self.date}.txt")


class WordCount(MapReduceTask):
    date_interval = luigi.DateIntervalParameter()

    def requires(self):
        return [Day(date) for date in self.date_interval.dates()]

    def output(self):
        return luigi.contrib.hdfs.HdfsTarget(f"{ROOT}/counts/{self.date_interval}")

    def mapper(self, line):
        yield from ((word, 1) for word in line.split())

    def reducer(self, word, ones):
        yield word, sum(ones)


if __name__ == "__main__":
    luigi.run()
"""


def test_a_node_gets_an_mrjob_scripts_files_modules_and_whole_inputs(on_hadoop):
    write("in/a.zip", b"PK\3\4\r\0\xff")
    write("in/b.txt", "text\n")
    write("job/sizes.py", SIZES)
    write("job/units.py", "UNIT = 'bytes'")
    write("job/labels/size", "size")
    run("MrJob", "--script", "job/sizes.py", "--input", "in", "--output", "out", *on_hadoop)
    assert result() == '"a.zip"\t"size 7 bytes warcio"\n"b.txt"\t"size 5 bytes warcio"\n'
    assert json.loads(Path("out/counters.json").read_text())["Mine"] == {"Files": 2}


@pytest.mark.thorough
def test_a_job_task_with_hdfs_targets_needs_only_its_base_class_changed(on_hadoop):
    write("text/2026-01-01.txt", "a b\n")
    write("text/2026-01-02.txt", "b\n")
    write("counting.py", f"ROOT = {str(Path.cwd())!r}{JOB_TASK}")
    flags = ["--local-scheduler", "--date-interval", "2026-01-01-2026-01-03"]
    subprocess.run([sys.executable, "counting.py", "WordCount", *flags], check=True)
    assert "".join(path.read_text() for path in Path("counts").glob("*/part-*")) == "a\t1\nb\t2\n"


@pytest.mark.thorough
@pytest.mark.yarn
def test_a_two_step_mrjob_job_runs_from_hdfs_to_hdfs(on_hadoop):
    script = shutil.copy(EXAMPLES / "mr_next_word_stats.py", ".")
    write("in", "the cat and the dog\nthe cat\n")
    hadoop("fs", "-put", "in", "/mrjob-in")
    run(
        "MrJob",
        "--script",
        script,
        "--input",
        "hdfs:///mrjob-in",
        "--output",
        "hdfs:///mrjob-out",
        *on_hadoop,
    )
    assert build(MrJob(script=script, input_path="in", output_path="out"))
    assert hadoop("fs", "-text", "/mrjob-out/part-*") == result()
    assert '["the", "cat"]\t[3, 2, 66.66666666666667]\n' in result()
