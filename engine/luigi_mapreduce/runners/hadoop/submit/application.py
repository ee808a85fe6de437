"""One Streaming job on the cluster: submitting, following, finding and killing it.

Nothing here depends on the client's log, which a cluster may silence. The log only adds progress
and Hadoop's own counters.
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
from typing import NamedTuple, Protocol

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
RUNNING = "UNDEFINED"
SUCCEEDED = "SUCCEEDED"
LISTED = re.compile(r"^ *(application_\d+_\d+)\t.*\t *(\w+)\t([^\t]*)\t *(\S*) *$", re.MULTILINE)
NONE_LISTED = re.compile(r"^Total number of applications .*: ?0$", re.MULTILINE)
# A failed job ends on 100% too, so that is not taken for progress.
PROGRESS = re.compile(r" map (\d+)% reduce (\d\d?)%$")


class Watcher(Protocol):
    """Whoever shows the job to the user."""

    def track(self, application: str, url: str) -> None:
        """Show the job's id, and any web page."""

    def advance(self, mapped: float, reduced: float) -> None:
        """Show which shares of the job are done."""


class ListedApplication(NamedTuple):
    """A line of `yarn application -list`."""

    id: str
    final_state: str
    share_done: float
    url: str


class ApplicationFailed(RunError):
    """The job is over, and has no result. `failure` is what a task said, if one did."""

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure


class Application:
    """The job that has a tag. `client` is the process that submits it."""

    def __init__(self, hadoop: Hadoop, tag: str, watcher: Watcher, client: int = 0) -> None:
        self.tag = tag
        self.id = ""
        self.client = client
        self._hadoop = hadoop
        self._watcher = watcher
        self._log: deque[str] = deque(maxlen=LOG_LINES)
        self._failure = ""
        self._has_url = False

    def run(
        self,
        words: list[str],
        settings: bytes,
        files: Mapping[str, bytes],
        started: Callable[[], None],
    ) -> None:
        """Submit the job and wait for it. `settings` is an XML file, and each task gets `files`."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in {**files, "settings.xml": settings}.items():
                Path(scratch, name).write_bytes(content)
            tags = ",".join(filter(None, [self._hadoop.setting("mapreduce.job.tags"), self.tag]))
            shipped = ",".join(Path(scratch, name).as_uri() for name in files)
            command = ["jar", self._hadoop.streaming_jar(), "-conf", f"{scratch}/settings.xml"]
            command += ["-files", shipped, "-D", f"mapreduce.job.tags={tags}", *words]
            # The local runner links a job's files into the current folder, so that must be empty.
            folder = Path(scratch, "client")
            folder.mkdir()
            client = self._hadoop.start("hadoop", *command, cwd=folder, stderr=subprocess.STDOUT)
            with client:
                assert client.stdout
                self.client = client.pid
                ended = Event()
                try:
                    started()
                    Thread(target=self._find_if_silent, args=[ended], daemon=True).start()
                    lines = (line.decode(errors="replace").rstrip("\n") for line in client.stdout)
                    self._follow(lines)
                    client.wait()
                finally:
                    ended.set()
                    self.end_client()
        # A client can fail while its job goes on.
        if client.returncode and self.wait() != SUCCEEDED:
            raise self._explain()

    def wait(self) -> str | None:
        """Return how the job ended, or None if YARN knows of none."""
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
        """Kill the client, even one of an earlier run, which might still submit.

        The tag among its arguments shows that the process id is still its own.
        """
        with suppress(psutil.Error):
            client = psutil.Process(self.client)
            if self.client and any(self.tag in word for word in client.cmdline()):
                for process in (*client.children(recursive=True), client):
                    process.kill()

    def counters(self) -> Counters:
        """Return Hadoop's own counters, if it will tell them."""
        counters = read_counters(self._log)
        if not counters and self._hadoop.uses_yarn:
            with suppress(RunError):
                if self.id or self._ask():
                    job = self.id.replace("application", "job")
                    status = self._hadoop.call("mapred", "job", "-status", job)
                    counters = read_counters(status.splitlines())
        return counters

    def _ask(self, quietly: bool = False) -> str | None:
        """Return the job's final state, which is RUNNING until it has one."""
        if not self._hadoop.uses_yarn:
            return None
        listing = self._hadoop.call(
            "yarn", "application", "-list", "-appTags", self.tag, "-appStates", "ALL"
        )
        listed = read_listing(listing)
        if listed is None:
            return None
        application, state, share, url = listed
        if not quietly and (not self.id or (url and not self._has_url)):
            self._has_url = bool(url)
            self._watcher.track(application, url)
        if not quietly and state == RUNNING:
            self._watcher.advance(min(1, 2 * share), max(0, 2 * share - 1))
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
            elif found := PROGRESS.search(line):
                self._watcher.advance(int(found[1]) / 100, int(found[2]) / 100)

    def _explain(self) -> ApplicationFailed:
        log = [line for line in self._log if not line.startswith("\t")]
        hint = ""
        if self.id and self._hadoop.uses_yarn:
            hint = f" (each task's stderr has more: yarn logs -applicationId {self.id})"
            with suppress(RunError):
                status = self._hadoop.call("yarn", "application", "-status", self.id)
                diagnostics = status.partition("Diagnostics : ")[2].partition("\tUnmanaged")[0]
                log += diagnostics.splitlines()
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
        """Return what a task said as it failed, or else why Hadoop ended it.

        It takes a few tries, since YARN gathers the logs some seconds after the job.
        """
        words = f"logs -applicationId {self.id} -log_files stderr,syslog -size -200000".split()
        reasons: list[str] = []
        for _ in range(TRIES):
            with suppress(RunError):
                for data in self._hadoop.lines("yarn", *words):
                    line = data.decode(errors="replace")
                    if line.startswith(wire.FAILURE_MARK) or "Cannot run program" in line:
                        return [line]
                    reasons += re.findall(r"Diagnostics report from (attempt_.*)", line)
            if any(re.search("Timed out|beyond the|OutOfMemory", reason) for reason in reasons):
                break
            time.sleep(PAUSE_SECONDS)
        return reasons


def read_listing(listing: str) -> ListedApplication | None:
    """Read the output of `yarn application -list`. Return None only if it says that there is none.

    A rerun removes the folder of a job that YARN does not know, so any doubt is an error.
    """
    found = LISTED.search(listing)
    if not found:
        if NONE_LISTED.search(listing):
            return None
        raise failed("`yarn application -list` printed no list of jobs", listing.splitlines())
    application, state, progress, url = found.groups()
    percent = re.search(r"\d+", progress)  # What surrounds the number depends on the locale.
    share = int(percent[0]) / 100 if percent else 0
    # A job has no page while it waits in its queue.
    return ListedApplication(application, state, share, "" if url == "N/A" else url)


def application_of(job: str) -> str:
    """Return YARN's name for a job. A job of the local runner keeps its own.

    >>> application_of("job_17_0001")
    'application_17_0001'
    """
    return re.sub(r"^job(?=_\d)", "application", job)


def read_counters(log: Iterable[str]) -> Counters:
    """Read the counters with which a job client's output ends."""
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
