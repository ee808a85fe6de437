"""Real processes that are stopped, killed, or run side by side."""

# Some jobs and scripts are written here as text, a line each.

import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import build, command, write
from rerun_kit import (
    call_counts,
    calls,
    clean_run,
    finished,
    lines,
    published,
    script,
    started,
    summing,
    summing_command,
    work_files,
    write_input,
    write_lines,
)

from luigi_mapreduce.dag.attempt_directory import AttemptDirectory

pytestmark = pytest.mark.slow

WORKERS = {"default": [], "1": ["--workers", 1], "2": ["--workers", 2]}


def resumes():
    """A rerun maps only what is not stored, and gives what a clean run does."""
    calls()
    missing = 3 - work_files()["map"]
    assert build(summing())
    assert call_counts()[0] == 4 * missing
    assert published() == clean_run()
    assert work_files() == work_files("clean")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["^C", "TERM"]
)
def test_a_signal_stops_every_worker(workers, send, number):
    write_input()
    hold = write("hold-b2 2", "")
    with started(summing_command(*WORKERS[workers])) as process:
        process.held()
        send(process.pid, number)
        assert process.ended() == 128 + number
        assert process.said.count("Stopped.") == 1 and "Traceback" not in process.said
    os.remove(hold)
    resumes()


def test_a_signal_in_the_middle_of_a_fork_is_not_lost():
    write_input()
    write("hold-b2 2", "")
    hook = "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))"
    write("unlucky.py", f"import os, signal, logged_job\n{hook}")
    said = finished(
        command("LoggedSum", "--input", "in", "--cores", 2, module="unlucky"), fails=True
    )
    assert said.count("Stopped.") == 1 and "Traceback" not in said


@pytest.mark.sampled(2)
@pytest.mark.parametrize("flags", [["--cores", 2], ["--workers", 2]], ids=["cores", "workers"])
@pytest.mark.parametrize("victim", ["parent", "child", "group"])
def test_kill_9_leaves_no_orphan_and_keeps_the_maps(victim, flags):
    write_input()
    hold = write("hold-b2", "")
    with started(summing_command(*flags)) as process:
        for _ in range(3 if victim == "child" else 1):
            child = process.held()
            os.kill(
                {"parent": process.pid, "child": child, "group": -process.pid}[victim],
                signal.SIGKILL,
            )
        assert process.ended() != 0
        assert ("A worker died" in process.said) == (
            victim == "child"
        ) and "Traceback" not in process.said
    os.remove(hold)
    assert work_files()["map"] == 3
    resumes()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_worker_that_is_killed_once_is_replaced(workers):
    write_input()
    hold = write("hold-b2 2", "")
    with started(summing_command(*WORKERS[workers])) as process:
        os.kill(process.held(), signal.SIGKILL)
        process.held()
        os.remove(hold)
        assert process.ended() == 0
    assert published() == clean_run()


def test_luigis_own_process_for_a_task_is_killed():
    write_input()
    hold = write("hold-b2", "")
    with started(summing_command("--workers", 2)) as process:
        process.held()
        for child in psutil.Process(process.pid).children():
            with suppress(psutil.Error):
                if "--module" in child.cmdline():  # The other is the tracer.
                    child.kill()
        assert process.ended() != 0
        assert "A worker died" in process.said and "Traceback" not in process.said
    os.remove(hold)
    resumes()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("flags", [["--cores", 2], ["--workers", 1]], ids=["cores", "one worker"])
def test_a_worker_that_exits_without_an_error_is_no_success(flags):
    write_input()
    write("exit-b2 2", "")
    assert "A worker died" in finished(summing_command(*flags), fails=True)
    assert calls()[0].count("b2 2") == 3


@pytest.mark.sampled(1)
@pytest.mark.parametrize("first_is_killed", [False, True])
def test_a_second_run_waits_and_says_for_what(first_is_killed):
    write_input()
    hold = write("hold-b2", "")
    with started(summing_command()) as first:
        first.held()
        with started(summing_command()) as second:
            second.until(lambda: f"Waiting for LoggedSum (process {first.pid} " in second.said)
            if first_is_killed:
                first.kill()
                first.ended()
            os.remove(hold)
            assert (bool(first.ended()), second.ended()) == (first_is_killed, 0)
            assert ("is up to date" in second.said) != first_is_killed
    assert call_counts()[0] == 12
    assert published() == clean_run()


def test_a_run_that_is_overtaken_while_it_plans_starts_again(monkeypatch):
    def overtaken(*arguments):
        monkeypatch.setattr(AttemptDirectory, "create", create)
        write("in/new", "new 5\n")
        finished(summing_command())
        return create(*arguments)

    write_input()
    create = AttemptDirectory.create
    monkeypatch.setattr(AttemptDirectory, "create", overtaken)
    assert build(summing())
    assert "new\t5\n" in Path("out/result.tsv").read_text()


def test_a_signal_to_a_script_alone_interrupts_its_build():
    write_input()
    write("hold-b2", "")
    job = "LoggedSum(input_path='in', output_path='out')"
    text = "import luigi\nfrom logged_job import LoggedSum\n"
    text += f"luigi.build([{job}], local_scheduler=True)"
    with started([sys.executable, write("script.py", text)]) as process:
        process.held()
        process.send_signal(signal.SIGINT)
        assert process.ended() != 0 and "KeyboardInterrupt" in process.said


def test_builds_side_by_side_in_threads():
    write_input()
    write("luigi.cfg", "[worker]\nno_install_shutdown_handler = true\n")
    script("""
from concurrent.futures import ThreadPoolExecutor
import luigi, polars as pl
from logged_job import LoggedSum

def build(folder):
    job = LoggedSum(input_path="in", output_path=folder, partitions=4)
    return luigi.build([job], local_scheduler=True)

pl.DataFrame({'a': [1, 1]}).group_by('a').len()
assert all(ThreadPoolExecutor(3).map(build, ["one", "two", "three", "one", "four"]))
""")
    expected = clean_run()
    assert all(published(folder) == expected for folder in ("one", "two", "three", "four"))


def test_kills_at_random_moments():
    """KILLS and KILL_SEED set how many and which. With -s it says how many hit a live run."""
    chance = random.Random(int(os.environ.get("KILL_SEED", 1)))
    jobs = [
        lambda *flags: summing_command("--split-size", 3000, *flags),
        lambda *flags: command(
            "AverageScore", "--input", "in", "--output", "out", "--split-size", 3000, *flags
        ),
    ]
    write_lines("in/a", lines("k", 1500))
    for index, job in enumerate(jobs):
        finished(job())
        os.rename("out", f"earlier-{index}")
    write_lines("in/a", ["k1 5", *lines("k", 2000)])
    expected, lasts = [], []
    for job in jobs:
        with started(job()) as process:
            process.until(Path("out/_work/lock").exists)
            start = time.time()
            assert process.ended() == 0
        expected.append((published(), work_files()))
        lasts.append(os.path.getmtime("out/_luigi-mapreduce.json") - start)
        shutil.rmtree("out")

    kills, landed = int(os.environ.get("KILLS", 4)), 0
    for kill in range(kills):
        index, flags = chance.randrange(2), chance.choice(list(WORKERS.values()))
        victim, has_earlier, moment = (
            chance.choice(["parent", "child", "group"]),
            chance.random() < 0.5,
            chance.random(),
        )
        which = chance.random()
        shutil.rmtree("out", ignore_errors=True)
        if has_earlier:
            shutil.copytree(f"earlier-{index}", "out", ignore=shutil.ignore_patterns("lock"))
        with started(jobs[index](*flags)) as process:
            process.until(Path("out/_work/lock").exists)
            time.sleep(moment * lasts[index] * (0.6 if has_earlier else 1))
            children = [pid for pid in process.family() if pid != process.pid] or [process.pid]
            targets = {
                "parent": process.pid,
                "group": -process.pid,
                "child": children[int(which * len(children))],
            }
            with suppress(ProcessLookupError):
                os.kill(targets[victim], signal.SIGKILL)
            # The rerun starts at once, while the rest of the killed run may still be there.
            said = finished(jobs[index](*flags))
            landed += process.ended() != 0 and "is up to date" not in said
        assert (published(), work_files()) == expected[index], kill
        assert Path("out/_SUCCESS").exists(), kill
    print(f"{kills} kills held; {landed} hit a run that had work left")
