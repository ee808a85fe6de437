"""What the tests of reruns share: inputs, the log of calls, and real processes to wait on."""

import importlib
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from harness import build, command, environment, write
from logged_job import LoggedSum

PATIENCE = 120
PUBLISHED = ("result.tsv", "counters.json", "rejected.tsv")


def lines(letter, count=4):
    return [f"{letter}{number} {number}" for number in range(count)]


def write_lines(path, some):
    return write(path, "".join(f"{line}\n" for line in some))


def write_input():
    """Three files, and so three splits, with four keys each."""
    for letter in "abc":
        write_lines(f"in/{letter}", lines(letter))


def summing(**options):
    return LoggedSum(
        **{"input_path": "in", "output_path": "out", "partitions": 4, "cores": 1} | options
    )


def calls():
    """The records that were mapped and the keys that were reduced since the last look."""
    log = Path("calls.log")
    logged = [line.split(" ", 1) for line in log.read_text().splitlines()] if log.exists() else []
    log.unlink(missing_ok=True)
    return tuple(
        sorted(what for method, what in logged if method == wanted) for wanted in ("map", "reduce")
    )


def call_counts():
    return tuple(map(len, calls()))


def published(folder="out"):
    return {name: Path(folder, name).read_bytes() for name in PUBLISHED}


def clean_run(**options):
    """What a first run publishes."""
    assert build(summing(**options, output_path="clean", force=True))
    calls()
    return published("clean")


def tree(folder="."):
    """Every file and folder, with what would show a write to it."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {
        path: (status.st_ino, status.st_size, status.st_ctime_ns)
        for path in paths
        for status in [path.stat()]
    }


def work_files(folder="out"):
    return Counter(path.name.partition("-")[0] for path in Path(folder, "_work").glob("*-*"))


def forget_modules():
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__", "")).startswith(str(Path.cwd())):
            del sys.modules[name]
    importlib.invalidate_caches()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return found


def summing_command(*flags):
    return command(
        "LoggedSum",
        "--input",
        "in",
        "--output",
        "out",
        "--partitions",
        4,
        *flags,
        module="logged_job",
    )


class Process(subprocess.Popen):
    """In a session of its own, by which all that it starts can be found."""

    def __init__(self, arguments, **variables):
        search = os.pathsep.join([environment()["PYTHONPATH"], str(Path(__file__).parent)])
        self._log = Path(f"said-{time.monotonic_ns()}.log").absolute()
        with self._log.open("w") as log:
            super().__init__(
                arguments,
                env=environment(PYTHONPATH=search, PYTHONDONTWRITEBYTECODE="1", **variables),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def said(self):
        return self._log.read_text()

    def family(self):
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if (
                    os.getsid(pid) == self.pid
                    and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
                ):
                    found.append(pid)
        return found

    def until(self, condition):
        def met():
            has_ended = self.poll() is not None
            found = condition()
            assert found or not has_ended, self.said
            return found

        return wait_until(met)

    def held(self):
        """Wait for the job to reach a hold, and give the process that is in it."""
        (mark, *_) = self.until(lambda: list(Path().glob("held-*")))
        mark.unlink()
        return int(mark.name.removeprefix("held-"))

    def ended(self):
        """Wait for it and for all that it started, and give its exit code."""
        self.wait(PATIENCE)
        wait_until(lambda: not self.family())
        return self.returncode


@contextmanager
def started(arguments, **variables):
    process = Process(arguments, **variables)
    try:
        yield process
    finally:
        if process.family():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finished(arguments, fails=False, **variables):
    with started(arguments, **variables) as process:
        assert bool(process.ended()) == fails, process.said
        return process.said


def script(text, *arguments, **variables):
    return finished([sys.executable, write("script.py", text), *arguments], **variables)
