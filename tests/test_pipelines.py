"""A job among other Luigi tasks, and among a user's own files."""

# Some jobs and scripts are written here as text, a line each.

import datetime
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import luigi
import pytest
from harness import PROJECT, build, command, environment, folder_of, ran, result, run, write
from luigi.task_register import load_task
from luigi.tools.range import RangeDaily
from luigi.util import requires

from tasks import DailyBatch, FrameTask, HadoopJobTask, MapReduceTask, WordCount


class Counting(MapReduceTask):
    def mapper(self, line):
        yield line, 1

    def reducer(self, key, values):
        yield key, sum(values)


@pytest.fixture(autouse=True)
def lines(in_empty_folder):
    write("in/a.txt", "a\nb\na\n")


def test_any_process_can_build_a_stage_from_its_parameters():
    seen = {}

    def look(task):
        if task.task_namespace == "mapreduce":
            again = load_task(task.task_module, task.task_family, task.to_str_params())
            seen[type(task).__name__] = (again.task_id == task.task_id, again.output().exists())

    luigi.Task.event_handler(luigi.Event.SUCCESS)(look)
    try:
        assert build(Counting(input_path="in"))
    finally:
        luigi.Task.remove_event_handler(luigi.Event.SUCCESS, look)
    assert seen == dict.fromkeys(["Split", "Map", "Shuffle", "Reduce", "Merge"], (True, True))


def test_each_input_of_one_job_has_its_own_result():
    jobs = [WordCount(input_path="in"), WordCount(input_path=write("b.txt", "z\n")), WordCount()]
    assert build(*jobs)
    assert [result(folder_of(job)) for job in jobs[:2]] == ["a\t2\nb\t1\n", "z\t1\n"]
    assert folder_of(jobs[2]) == folder_of(WordCount(force=True, cores=1)) == Path("out/WordCount")


def test_two_tasks_with_one_output_are_refused(capsys):
    assert not build(
        WordCount(input_path="in", output_path="same"),
        Counting(input_path="in", output_path="same"),
    )
    assert "writes to same/result.tsv too" in capsys.readouterr().err
    assert not Path("same").exists()


def test_requires_reads_the_result_and_passes_on_how_to_read_the_input():
    @requires(WordCount)
    class Sizes(Counting):
        def mapper(self, line):
            yield line.split("\t")[1], 1

    write("in/a.txt", "title\na\nb\na\n")
    assert build(job := Sizes(input_path="in", output_path="mine", skip_rows=1))
    assert result("mine") == "1\t1\n2\t1\n"
    assert folder_of(job.requires()).parent == Path("out")


def test_an_iteration_and_a_step_with_only_a_reducer():
    class Double(MapReduceTask):
        turn = luigi.IntParameter(default=1)

        def requires(self):
            return (
                self.clone(turn=self.turn - 1)
                if self.turn > 1
                else Counting(input_path=self.input_path)
            )

        def reducer(self, key, counts):
            yield key, 2 * sum(counts)

    assert build(Double(turn=3, input_path="in", output_path="last"))
    assert result("last") == "a\t16\nb\t8\n"


def test_a_mapper_tells_two_jobs_apart():
    class Join(Counting):
        def requires(self):
            return {"words": WordCount(input_path="in"), "lines": Counting(input_path="in")}

        def mapper(self, key, count):
            yield os.path.samefile(self.current_file, self.input()["words"].path), count

    assert build(Join())
    assert result("out/Join") == "False\t3\nTrue\t3\n"


class RawDay(luigi.ExternalTask):
    date = luigi.DateParameter()

    def output(self):
        return luigi.LocalTarget(f"raw/{self.date}")


class CountDay(Counting):
    date = luigi.DateParameter()

    def requires(self):
        return RawDay(self.date)

    def output(self):
        return luigi.LocalTarget(f"days/{self.date}/result.tsv")


DAYS = [datetime.date.today() - datetime.timedelta(back) for back in (4, 3)]


@pytest.mark.parametrize(
    "of",
    [
        {"of": CountDay},
        {
            "of": DailyBatch,
            "of_params": {
                "job": "WordCount",
                "input_path": "raw/{date}",
                "output_path": "days/{date}",
            },
        },
    ],
    ids=["a job", "DailyBatch"],
)
def test_a_range_redoes_a_stale_day(of):
    for text in ("a\n", "b\n"):
        write(f"raw/{DAYS[0]}", text)
        # A range remembers which days it lacked.
        luigi.task_register.Register.clear_instance_cache()
        assert build(RangeDaily(**of, start=DAYS[0], stop=DAYS[1]))
        assert result(f"days/{DAYS[0]}") == text.replace("\n", "\t1\n")


def test_a_rollup_runs_over_days_whose_input_has_expired():
    class Rollup(Counting):
        def requires(self):
            return [CountDay(day) for day in DAYS]

        def mapper(self, key, count):
            yield key, count

    for day in DAYS:
        write(f"raw/{day}", "a\n")
    assert build(CountDay(DAYS[0]))
    os.remove(f"raw/{DAYS[0]}")
    assert build(Rollup())
    assert result("out/Rollup") == "a\t2\n"


def test_a_result_outlives_its_input_but_answers_no_other_question():
    job = WordCount(input_path="in", output_path="out")
    assert build(job)
    shutil.rmtree("in")
    for _ in range(2):
        assert job.complete()
        assert not any(
            job.clone(**each).complete() for each in ({"input_path": "typo"}, {"force": True})
        )
        assert not WordCount(input_path="in", output_path="out", top=1).complete()
        shutil.rmtree("out/_work", ignore_errors=True)


@pytest.mark.parametrize(("error", "attempts"), [(ConnectionResetError, 3), (ValueError, 1)])
def test_only_a_passing_error_is_tried_again(error, attempts, monkeypatch):
    class Fails(Counting):
        def mapper(self, line):
            print(file=open("log", "a"))  # noqa: SIM115
            raise error

    monkeypatch.setattr("luigi_mapreduce.dag.job_process.PAUSE", 0)
    assert not build(Fails(input_path="in"))
    assert len(Path("log").read_text()) == attempts


def test_a_mapper_cannot_end_the_users_own_process(capsys):
    class Exits(Counting):
        def mapper(self, line):
            os._exit(0)

    assert not build(Exits(input_path="in"))
    assert "may have ended the process" in capsys.readouterr().err


def test_a_job_may_hold_a_lock():
    class Guarded(Counting):
        def init_local(self):
            self.guard = threading.Lock()

    assert build(Guarded(input_path="in", output_path="out"))
    assert result() == "a\t2\nb\t1\n"


def test_a_mapper_can_set_its_status():
    class Talks(Counting):
        def mapper(self, line):
            self.set_status_message(line)
            yield line, 1

    assert build(Talks(input_path="in", output_path="out"))
    assert result() == "a\t2\nb\t1\n"


def test_hadoop_job_task_is_a_base_and_a_mixin():
    class Nightly(HadoopJobTask, WordCount):
        pass

    class Plain(HadoopJobTask):
        def mapper(self, line):
            yield line, 1

    assert issubclass(Nightly, FrameTask) and not issubclass(Nightly, MapReduceTask)
    assert Nightly().backend == Plain().backend == "hadoop"
    assert build(Plain(input_path="in", output_path="out", backend="local"))
    assert result() == "a\t1\nb\t1\na\t1\n"


@pytest.mark.parametrize("form", ["", "xlsx"])
def test_a_file_that_the_user_has_put_in_place_of_ours_stays(form):
    assert build(WordCount(input_path="in", output_path="out", format="xlsx"))
    os.replace(write("mine", "mine"), "out/result.xlsx")
    assert build(WordCount(input_path="in", output_path="out", format=form)) == (form == "")
    assert Path("out/result.xlsx").read_text() == "mine"


def test_a_work_folder_of_the_users_is_left_alone():
    write("out/_work/rows", "mine")
    assert not build(WordCount(input_path="in", output_path="out"))
    assert os.listdir("out/_work") == ["rows"]


@pytest.mark.parametrize("keeps_work", [True, False])
def test_a_folder_of_release_0_2_is_ours(keeps_work):
    shutil.copytree(
        PROJECT / "tests/released/0.2.0", "out", ignore=None if keeps_work else lambda *_: ["_work"]
    )
    write("in/b.txt", "c\n")
    assert build(WordCount(input_path="in", output_path="out", format="jsonl"))
    assert (result(), ran()["map"]) == ("a\t2\nb\t1\nc\t1\n", 2)
    assert '"c"' in Path("out/result.jsonl").read_text()


@pytest.mark.slow
def test_the_library_fits_a_project_with_our_old_names():
    write("engine.py", "NAME = 'mine'")
    job = "class WordCount(MapReduceTask):\n  def mapper(self, line): yield engine.NAME\n"
    job += "class Job(WordCount): pass"
    write("tasks.py", f"import engine\nfrom luigi_mapreduce import MapReduceTask\n{job}")
    for name in ("WordCount", "Job"):
        run(name, "--input", "in")
        assert result(f"out/{name}") == "mine\n" * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["WordCout"], "WordCount"),
        (["WordCount", "--topp", "1"], "--topp"),
        (["WordCount", "--workers", "0"], "--workers"),
    ],
)
def test_a_mistyped_command_gets_a_few_lines(words, named):
    said = run(*words, fails=True)
    assert named in said and len(said.splitlines()) <= 6


@pytest.mark.slow
def test_input_may_be_given_twice():
    run("WordCount", "--input", "in", "--input", write("b", "z\n"))
    assert result("out/WordCount") == "a\t2\nb\t1\nz\t1\n"


@pytest.mark.sampled(1)
@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_breakpoint_in_a_mapper(workers):
    write(
        "stops.py",
        "from tasks import *\nclass Stops(MapReduceTask):\n"
        "  def mapper(self, line): breakpoint(); yield 1",
    )
    words = command("Stops", "--input", write("one", "a\n"), "--workers", workers, module="stops")
    done = subprocess.run(
        words, input="p line\nc\n", env=environment(), capture_output=True, text=True, timeout=300
    )
    assert "(Pdb) 'a'" in done.stdout


@pytest.mark.slow
def test_cores_caps_one_job_among_more_workers():
    job = """
import os, time, luigi
from tasks import MapReduceTask
class Alone(MapReduceTask):
    def mapper(self, line):
        os.mkdir("busy")
        time.sleep(0.2)
        os.rmdir("busy")
        yield line
assert luigi.build([Alone(input_path="in", split_size=2, cores=1)], workers=3, local_scheduler=True)
"""
    assert (
        subprocess.run(
            [sys.executable, "-c", job], env=environment(), capture_output=True
        ).returncode
        == 0
    )


def test_a_run_of_the_jobs_own_must_yield_the_stages():
    class Forgets(Counting):
        def run(self):
            super().run()

    class Follows(Counting):
        def run(self):
            yield from super().run()
            shutil.copy(self.output().path, "copy")

    with pytest.raises(luigi.parameter.ParameterException, match="yield from"):
        Forgets()
    assert build(Follows(input_path="in"))
    assert Path("copy").read_text() == "a\t2\nb\t1\n"


def test_a_task_that_can_make_its_output_again_has_not_expired():
    class Download(luigi.Task):
        def output(self):
            return luigi.LocalTarget("downloaded")

        def run(self):
            shutil.copy("remote", "downloaded")

    class Count(Counting):
        def requires(self):
            return Download()

    for word in "ab":
        write("remote", word)
        assert build(Count(output_path="out"))
        assert result() == f"{word}\t1\n"
        os.remove("downloaded")


def test_a_changed_input_beside_an_expired_one_is_not_passed_over():
    job = WordCount(input_path=["in", write("more", "z\n")], output_path="out")
    assert build(job)
    shutil.rmtree("in")
    assert job.complete()
    write("more", "y\n")
    assert not job.complete()


def test_today_does_not_take_the_folder_that_tomorrow_would():
    class Today(Counting):
        date = luigi.DateParameter(default=DAYS[0])

    assert str(DAYS[0]) in folder_of(Today()).name
