"""Jobs under a real luigid, with its default settings."""

# Some jobs and scripts are written here as text, a line each.

import json
import os
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import LUIGI, result, write
from rerun_kit import (
    calls,
    clean_run,
    finished,
    published,
    script,
    started,
    summing_command,
    write_input,
)

pytestmark = pytest.mark.slow

STAGES = {f"mapreduce.{name}" for name in ("Split", "Map", "Shuffle", "Reduce", "Merge")}
SCALED = """
import os
from logged_job import LoggedSum

class Scaled(LoggedSum):
    def mapper(self, line):
        for key, number in super().mapper(line):
            yield key, number * int(os.environ["FACTOR"])
"""
PAIR = """
import luigi
from logged_job import LoggedSum

class Doubled(LoggedSum):
    priority = -1

    def reducer(self, key, values):
        yield key, 2 * sum(values)

class Pair(luigi.WrapperTask):
    priority = -2

    def requires(self):
        yield LoggedSum(input_path="in", output_path="out")
        yield Doubled(input_path="in", output_path="other")
"""
NEEDY = """
import os
from logged_job import LoggedSum

class Needy(LoggedSum):
    resources = {"database": 1}
    priority = int(os.environ["PRIORITY"])
"""


class Luigid:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.flags = ["--scheduler-host", "127.0.0.1", "--scheduler-port", str(self.port)]

    @contextmanager
    def running(self):
        start = [LUIGI.with_name("luigid"), "--address", "127.0.0.1", "--port", str(self.port)]
        with started([*start, "--state-path", "state"]) as self.process:
            self.process.until(self._answers)
            yield self

    def ask(self, method, **arguments):
        query = urlencode({"data": json.dumps(arguments)})
        url = f"http://127.0.0.1:{self.port}/api/{method}?{query}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return json.load(answer)["response"]

    def tasks(self, status, name):
        return {
            key: task
            for key, task in self.ask("task_list", status=status).items()
            if task["name"] == name
        }

    def command(self, *words):
        return [str(LUIGI), *words, *self.flags]

    def summing(self, *flags):
        return [
            word for word in summing_command(*flags, *self.flags) if word != "--local-scheduler"
        ]

    def assistant(self, **variables):
        """One that works in another folder, and has not imported the job."""
        os.makedirs("elsewhere", exist_ok=True)
        waits = [
            "--worker-keep-alive",
            "--worker-wait-interval",
            "0.1",
            "--worker-wait-jitter",
            "0",
        ]
        words = self.command(
            "WrapperTask", "--assistant", "--log-level", "WARNING", "--no-lock", *waits
        )
        return started(["env", "-C", "elsewhere", *words], **variables)

    def _answers(self):
        with suppress(OSError):
            return self.ask("task_list") is not None


@pytest.fixture
def luigid():
    with Luigid().running() as server:
        yield server


@pytest.mark.thorough
def test_every_built_in_job_shows_its_five_stages(luigid):
    for job in ("AverageScore", "SameScore", "MissingCards", "WordCount"):
        finished(luigid.command("--module", "tasks", job))
        assert result(f"out/{job}")
        ((task_id, task),) = luigid.tasks("DONE", job).items()
        graph = luigid.ask("dep_graph", task_id=task_id).values()
        assert {(each["name"], each["status"]) for each in graph} == {
            (name, "DONE") for name in {job, *STAGES}
        }
        assert "merge: 1/1 task" in task["status_message"]
    assert not luigid.ask("task_list", status="PENDING")


def test_progress_a_killed_worker_and_an_edit(luigid):
    write_input()
    hold = write("hold-b2", "")
    with started(luigid.summing()) as process:
        process.held()
        (task_id,) = luigid.tasks("PENDING", "LoggedSum")
        process.until(
            lambda: (
                "map: 3/3"
                in (luigid.ask("get_task_status_message", task_id=task_id)["statusMessage"] or "")
            )
        )
        assert (
            40
            <= luigid.ask("get_task_progress_percentage", task_id=task_id)["progressPercentage"]
            < 100
        )
        assert luigid.tasks("RUNNING", "mapreduce.Reduce")
        os.killpg(process.pid, signal.SIGKILL)
        process.ended()
    os.remove(hold)
    calls()
    finished(luigid.summing("--workers", 2))
    assert calls()[0] == []
    assert published() == clean_run()

    write("in/a", "a 9\n")
    finished(luigid.summing())
    assert calls()[0] == ["a 9"]
    assert "is up to date" in finished(luigid.summing())


def test_a_failure_shows_and_can_be_run_again_at_once(luigid):
    write("in", "bad\n")
    finished(luigid.summing(), fails=True)
    (task_id,) = luigid.tasks("FAILED", "LoggedSum")
    assert "in:1" in luigid.ask("fetch_error", task_id=task_id)["error"]
    write("in", "k 1\n")
    finished(luigid.summing())


@pytest.mark.thorough
def test_a_backfill_a_day_without_input_and_a_changed_day(luigid):
    days = [
        "--input",
        "in/{date}",
        "--output",
        "out/{date}",
        "--date",
        "2026-01-04",
        "--until",
        "2026-01-06",
    ]
    backfill = luigid.command(
        "--module", "logged_job", "DailyBatch", "--job", "LoggedSum", *days, "--workers", "2"
    )
    for day in (4, 6):
        write(f"in/2026-01-0{day}", f"k {day}\n")
    said = finished(backfill, fails=True)
    assert "in/2026-01-05 does not exist" in said and "Traceback" not in said
    assert calls()[0] == ["k 4", "k 6"]
    assert not Path("out/2026-01-05").exists()
    write("in/2026-01-05", "k 5\n")
    finished(backfill)
    assert calls()[0] == ["k 5"]
    write("in/2026-01-04", "k 9\n")
    finished(backfill)
    assert calls()[0] == ["k 9"]
    assert result("out/2026-01-04") == "k\t9\n"


@pytest.mark.thorough
def test_builds_in_one_process_with_an_edit_between(luigid):
    script(f"""
import luigi
from tasks import WordCount

for word, cores in zip("abc", (1, 1, 2)):
    with open("in", "w") as file:
        file.write(word)
    job = WordCount(input_path="in", output_path="out", cores=cores)
    assert luigi.build([job], scheduler_host="127.0.0.1", scheduler_port={luigid.port})
    assert open("out/result.tsv").read() == word + "\\t1\\n"
""")


def test_the_result_is_written_when_luigid_goes_away(luigid):
    write_input()
    write("luigi.cfg", "[core]\nrpc-retry-wait = 1\n")
    hold = write("hold-b2", "")
    with started(luigid.summing()) as process:
        process.held()
        luigid.process.kill()
        luigid.process.wait()
        os.remove(hold)
        process.until(Path("out/_SUCCESS").exists)
    assert published() == clean_run()


def test_an_assistant_runs_some_of_the_maps(luigid):
    write_input()
    holds = [write(f"hold-{letter}0 0", "") for letter in "abc"]
    with started(luigid.summing("--workers", 1)) as process:
        assert process.held() in process.family()
        with luigid.assistant() as assistant:
            assert assistant.held() in assistant.family()
            for hold in holds:
                os.remove(hold)
            assert process.ended() == 0, process.said
            assert "Traceback" not in process.said + assistant.said
    assert len(calls()[0]) == 12
    assert published() == clean_run()


def test_an_assistant_with_another_variable_is_refused(luigid):
    write_input()
    for folder in (".", "elsewhere"):  # The assistant may take the job itself.
        write(f"{folder}/scaled.py", SCALED)
    holds = [write(f"hold-{letter}0 0", "") for letter in "abc"]
    words = ["--module", "scaled", "Scaled", "--input", "in", "--output", "out", "--workers", "1"]
    with started(luigid.command(*words), FACTOR="2") as process:
        process.held()
        with luigid.assistant(FACTOR="3") as assistant:
            assistant.held()
            for hold in holds:
                os.remove(hold)
            assert process.ended() != 0
            assert (
                "$FACTOR, which is not the same for an assistant" in process.said + assistant.said
            )
    assert not Path("out/result.tsv").exists()


def test_what_a_killed_command_left_ends_quietly(luigid):
    write_input()
    hold = write("hold-a0 0", "")
    with started(luigid.summing("--workers", 1)) as process:
        process.held()
        os.killpg(process.pid, signal.SIGKILL)
        process.ended()
    os.remove(hold)
    calls()
    assert luigid.tasks("PENDING", "mapreduce.Map")
    with luigid.assistant() as assistant:
        assistant.until(lambda: len(luigid.tasks("DONE", "mapreduce.Map")) == 2)
        assert assistant.said == ""
    assert calls() == ([], []) and not luigid.ask("task_list", status="FAILED")
    finished(luigid.summing())
    assert published() == clean_run()


def test_a_command_waits_for_a_job_that_an_assistant_has_taken(luigid):
    write("in", "a 1\n")
    for folder in (".", "elsewhere"):
        write(f"{folder}/pair.py", PAIR)
    hold = write("hold-a", "")
    with started(luigid.command("--module", "pair", "Pair", "--workers", "1")) as process:
        process.held()
        with luigid.assistant() as assistant:
            assistant.until(Path("other/_SUCCESS").exists)
            os.remove(hold)
            assert process.ended() == 0
    assert "was finished by an assistant" in process.said
    assert (result("other"), result()) == ("a\t2\n", "a\t1\n")


def test_sigterm_is_prompt_when_luigid_has_gone(luigid):
    write_input()
    write("hold-b2", "")
    with started(luigid.summing("--worker-ping-interval", 0.05)) as process:
        process.held()
        luigid.process.kill()
        process.until(lambda: "Failed connecting" in process.said)
        process.terminate()
        assert process.wait(20) == 143  # Luigi's retries would take a minute.


def test_a_job_that_waits_for_its_output_holds_no_resource(luigid):
    write_input()
    write("needy.py", NEEDY)
    hold = write("hold-b2 2", "")
    words = [
        "--module",
        "needy",
        "Needy",
        "--input",
        "in",
        "--output",
        "out",
        "--workers",
        "1",
        "--worker-keep-alive",
    ]
    words += ["--worker-wait-interval", "0.1", "--worker-wait-jitter", "0"]
    with started(luigid.command(*words), PRIORITY="0") as first:
        first.held()
        with started(luigid.command(*words), PRIORITY="9") as second:
            second.until(lambda: len(luigid.tasks("PENDING", "Needy")) == 2)
            os.remove(hold)
            assert (first.ended(), second.ended()) == (0, 0)


def test_reporting_to_luigid_is_no_read_and_hides_none(luigid):
    for number in range(400):
        write(f"files/{number}", "1")
    write("in", "".join(f"{number}\n" for number in range(400)))
    said = script(f"""
import time, luigi, polars as pl
from tasks import MapReduceTask

class Reads(MapReduceTask):
    def mapper(self, line):
        time.sleep(0.003)
        if line == "0":
            self.set_status_message(line)
        yield line, open("files/" + line).read()

pl.DataFrame({{"a": [1, 1]}}).group_by("a").len()
for _ in range(2):
    job = Reads(input_path="in", output_path="out")
    assert luigi.build([job], scheduler_host="127.0.0.1", scheduler_port={luigid.port})
""")
    assert said.count("is up to date") == 1
    assert Path("out/_luigi-mapreduce.json").read_text().count("file:files/") == 400
