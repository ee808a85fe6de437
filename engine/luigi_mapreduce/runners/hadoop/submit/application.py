"""One Streaming job on the cluster: submitting it, following it, finding it again, and killing it.

Nothing here depends on the client's log, which a cluster may silence. It only adds progress and Hadoop's own counters.
"""

import re
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Protocol

import msgspec
import psutil

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop, failed
from luigi_mapreduce.runners.hadoop.wire import Failure

LOG_LINES = 2000
TRIES, PAUSE_SECONDS = 6, 2
SILENCE_SECONDS = 8
RUNNING, SUCCEEDED = "UNDEFINED", "SUCCEEDED"
LISTED = re.compile(r"^(application_\d+_\d+)\s.*\s(\w+)\s+([\d.]+)%\s+(\S+)\s*$", re.MULTILINE)


class Watcher(Protocol):
    """Whoever shows the job to the user."""

    def track(self, application: str, url: str) -> None:
        """The job has this id, and perhaps a web page."""

    def advance(self, mapped: float, reduced: float) -> None:
        """These shares of it are done."""


class ApplicationFailed(RunError):
    """The job is over, and has no result. `failure` is what a task said, if one did."""

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure


class Application:
    """The job that has a tag. `client` is the process that submits it."""

    def __init__(self, hadoop: Hadoop, tag: str, watcher: Watcher, client: int = 0) -> None:
        self.tag, self.id, self.client = tag, "", client
        self._hadoop, self._watcher = hadoop, watcher
        self._log: deque[str] = deque(maxlen=LOG_LINES)
        self._failure, self._has_url = "", False

    def run(
        self,
        words: list[str],
        settings: bytes,
        files: Mapping[str, bytes],
        started: Callable[[], None],
    ) -> None:
        """Submit the job, and wait for it. `settings` is an XML file, and each task gets `files`."""
        # The local runner links a job's files into the current folder, where one of the same name would win.
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "client")).mkdir()
            for name, content in {**files, "settings.xml": settings}.items():
                Path(scratch, name).write_bytes(content)
            tags = ",".join(filter(None, [self._hadoop.setting("mapreduce.job.tags"), self.tag]))
            shipped = ",".join(Path(scratch, name).as_uri() for name in files)
            generic = [
                "-conf",
                f"{scratch}/settings.xml",
                "-files",
                shipped,
                "-D",
                f"mapreduce.job.tags={tags}",
            ]
            command = ["jar", self._hadoop.streaming_jar(), *generic, *words]
            with self._hadoop.start(
                "hadoop", *command, cwd=folder, stderr=subprocess.STDOUT
            ) as client:
                assert client.stdout
                self.client, ended = client.pid, Event()
                try:
                    started()
                    Thread(target=self._find_if_silent, args=[ended], daemon=True).start()
                    self._follow(
                        line.decode(errors="replace").rstrip("\n") for line in client.stdout
                    )
                    client.wait()
                finally:
                    ended.set()
                    self.end_client()
        # A client can fail while its job goes on.
        if client.returncode and self.wait() != SUCCEEDED:
            raise self._explain()

    def wait(self) -> str | None:
        """How the job ended, or None if YARN knows of none."""
        while (state := self._ask_patiently()) == RUNNING:
            time.sleep(PAUSE_SECONDS)
        return state

    def kill(self) -> None:
        """End the job, if it runs."""
        self.end_client()
        if self._hadoop.uses_yarn and (self.id or self._ask(quietly=True)):
            try:
                self._hadoop.call("yarn", "application", "-kill", self.id)
            except RunError:
                if self._ask(quietly=True) == RUNNING:
                    raise

    def end_client(self) -> None:
        """Also one that outlived an earlier run: it might still submit. The tag shows that the id is still its own."""
        with suppress(psutil.Error):
            client = psutil.Process(self.client)
            if self.client and any(self.tag in word for word in client.cmdline()):
                for process in (*client.children(recursive=True), client):
                    process.kill()

    def counters(self) -> Counters:
        """Hadoop's own, if it will tell them."""
        if not (counters := read_counters(self._log)) and self._hadoop.uses_yarn:
            with suppress(RunError):
                if self.id or self._ask():
                    status = self._hadoop.call(
                        "mapred", "job", "-status", self.id.replace("application", "job")
                    )
                    counters = read_counters(status.splitlines())
        return counters

    def _ask(self, quietly: bool = False) -> str | None:
        """The job's final state, which is RUNNING until it has one."""
        if not self._hadoop.uses_yarn:
            return None
        listing = self._hadoop.call(
            "yarn", "application", "-list", "-appTags", self.tag, "-appStates", "ALL"
        )
        if not (found := LISTED.search(listing)):
            return None
        application, state, percent, url = found.groups()
        url = "" if url == "N/A" else url  # A job has no page while it waits in its queue.
        if not quietly and (not self.id or (url and not self._has_url)):
            self._has_url = bool(url)
            self._watcher.track(application, url)
        if not quietly and state == RUNNING:
            self._watcher.advance(min(1, float(percent) / 50), max(0, float(percent) / 50 - 1))
        self.id = application
        return state

    def _ask_patiently(self) -> str | None:
        for _ in range(TRIES - 1):
            with suppress(RunError):
                return self._ask()
            time.sleep(PAUSE_SECONDS)
        try:
            return self._ask()
        except RunError as error:
            raise RunError(
                f"{error}\nThe job may still be running. Run again to pick it up."
            ) from None

    def _find_if_silent(self, ended: Event) -> None:
        seconds = SILENCE_SECONDS
        while not ended.wait(seconds) and not self._has_url:
            seconds = min(seconds + 2, 300)
            with suppress(RunError):
                self._ask()

    def _follow(self, lines: Iterable[str]) -> None:
        url = ""
        for line in lines:
            self._log.append(line)
            if line.startswith(wire.FAILURE_MARK):
                self._failure = self._failure or line
            elif found := re.search(r"The url to track the job: (\S+)", line):
                url = found[1] if self._hadoop.uses_yarn else ""
            elif not self.id and (found := re.search(r"Running job: (\S+)", line)):
                self.id, self._has_url = application_of(found[1]), True
                self._watcher.track(self.id, url)
            elif found := re.search(
                r" map (\d+)% reduce (\d\d?)%$", line
            ):  # A failed job ends on 100% too.
                self._watcher.advance(int(found[1]) / 100, int(found[2]) / 100)

    def _explain(self) -> ApplicationFailed:
        log, hint = [line for line in self._log if not line.startswith("\t")], ""
        if self.id and self._hadoop.uses_yarn:
            hint = f" (each task's stderr has more: yarn logs -applicationId {self.id})"
            with suppress(RunError):
                status = self._hadoop.call("yarn", "application", "-status", self.id)
                log += (
                    status.partition("Diagnostics : ")[2].partition("\tUnmanaged")[0].splitlines()
                )
            if any(re.search("subprocess failed|Broken pipe|tasks failed", line) for line in log):
                log += self._search_task_logs()
        for line in [self._failure, *log]:
            if missing := re.search(r'Cannot run program "([^"]*)"', line):
                return ApplicationFailed(
                    f"A node cannot run {missing[1]}. Name its Python with --node-python."
                )
            if line.startswith(wire.FAILURE_MARK):
                with suppress(msgspec.DecodeError):
                    failure = msgspec.json.decode(
                        line.removeprefix(wire.FAILURE_MARK), type=Failure
                    )
                    return ApplicationFailed(failure.message, failure)
        return ApplicationFailed(
            str(failed(f"Hadoop job {self.id or 'submission'} failed{hint}", log))
        )

    def _search_task_logs(self) -> list[str]:
        """What a task said as it failed, or else why Hadoop ended it. YARN gathers the logs seconds after the job."""
        words = (
            "logs",
            "-applicationId",
            self.id,
            "-log_files",
            "stderr,syslog",
            "-size",
            "-200000",
        )
        reasons: list[str] = []
        for _ in range(TRIES):
            with suppress(RunError):
                for line in (
                    each.decode(errors="replace") for each in self._hadoop.lines("yarn", *words)
                ):
                    if line.startswith(wire.FAILURE_MARK) or "Cannot run program" in line:
                        return [line]
                    reasons += re.findall(r"Diagnostics report from (attempt_.*)", line)
            if any(re.search("Timed out|beyond the|OutOfMemory", reason) for reason in reasons):
                break
            time.sleep(PAUSE_SECONDS)
        return reasons


def application_of(job: str) -> str:
    """YARN's name for a job. The local runner has no other."""
    return re.sub(r"^job(?=_\d)", "application", job)


def read_counters(log: Iterable[str]) -> Counters:
    """From a job client's output, which ends with them."""
    counters = Counters()
    group = None
    for line in log:
        if re.search(r"\bCounters: \d+$", line):
            counters, group = Counters(), ""
        elif group is not None and (counter := re.fullmatch(r"\t\t(.*)=(-?\d+)", line)):
            counters[group, counter[1]] = int(counter[2])
        elif group is not None and line.startswith("\t"):
            group = line.strip()
    return counters
