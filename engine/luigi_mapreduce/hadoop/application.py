"""One Streaming job on the cluster: submitting it, following it, finding it again, and killing it."""

import re
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
import psutil

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hadoop import wire
from luigi_mapreduce.hadoop.client import Hadoop, failed
from luigi_mapreduce.hadoop.wire import Failure
from luigi_mapreduce.store.commit import committed

LOG_LINES = 2000
LOG_TRIES = 6


class Watcher(Protocol):
    def track(self, application: str, url: str) -> None: ...
    def advance(self, mapped: float, reduced: float) -> None: ...


class Submission(msgspec.Struct):
    """Kept on disk while a job may be running, so that a rerun finds it after its client was killed."""

    target: str
    tag: str
    folder: str
    client: int = 0


class NodeFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Application:
    def __init__(self, hadoop: Hadoop, submission: Submission, watcher: Watcher) -> None:
        self.submission, self.id = submission, ""
        self._failure = ""
        self._hadoop, self._watcher = hadoop, watcher

    def submit(self, words: list[str], files: Mapping[str, bytes], note: Path) -> Counters:
        # The local runner links a job's files into the current folder, where one of the same name would win.
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "client")).mkdir()
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            shipped = ",".join(Path(scratch, name).as_uri() for name in files)
            generic = ["-files", shipped, "-D", f"mapreduce.job.tags={self.submission.tag}"]
            command = ["jar", self._hadoop.streaming_jar, *generic, *words, "-output", self.submission.folder]
            with self._hadoop.start("hadoop", *command, cwd=folder, stderr=subprocess.STDOUT) as client:
                try:
                    self.submission.client = client.pid
                    with committed(note) as draft:
                        draft.write(msgspec.json.encode(self.submission))
                    assert client.stdout
                    log = self._follow(line.decode(errors="replace").rstrip("\n") for line in client.stdout)
                    client.wait()
                finally:
                    self.end_client()
        if client.returncode:
            raise self._explain(log)
        return wire.read_counters(log)

    def resume(self) -> Counters | None:
        """Wait for the job that an earlier client left. None if there is none, or it did not succeed."""
        self.end_client()
        if not self._find():
            return None
        while True:
            status = self._hadoop.call("mapred", "job", "-status", self.id.replace("application", "job"), tolerate="")
            shares = [float(share) for share in re.findall(r"\(\) completion: (\S+)", status)]
            if len(shares) == 2:
                self._watcher.advance(*shares)
            state = re.search(r"Job state: (\w+)", status)
            if not state or state[1] not in ("PREP", "RUNNING"):
                succeeded = state and state[1] == "SUCCEEDED" and wire.OUR_GROUP in status
                return wire.read_counters(status.splitlines()) if succeeded else None
            time.sleep(2)

    def kill(self) -> None:
        self.end_client()
        if self._hadoop.uses_yarn and (self.id or self._find(quietly=True)):
            self._hadoop.call("yarn", "application", "-kill", self.id, tolerate="")

    def end_client(self) -> None:
        """Also one that outlived an earlier run: it might still submit. The tag shows that the id is still its own."""
        with suppress(psutil.Error):
            client = psutil.Process(self.submission.client)
            if self.submission.client and any(self.submission.tag in word for word in client.cmdline()):
                for process in (*client.children(recursive=True), client):
                    process.kill()

    def _find(self, quietly: bool = False) -> bool:
        if not self._hadoop.uses_yarn:
            return False
        listing = self._hadoop.call(
            "yarn", "application", "-list", "-appTags", self.submission.tag, "-appStates", "ALL"
        )
        if found := re.search(r"^(application_\d+_\d+)\s.*\s(\S+)$", listing, re.MULTILINE):
            self.id = found[1]
            if not quietly:
                self._watcher.track(self.id, found[2])
        return bool(found)

    def _follow(self, lines: Iterable[str]) -> deque[str]:
        log: deque[str] = deque(maxlen=LOG_LINES)
        url = ""
        for line in lines:
            log.append(line)
            if line.startswith(wire.FAILURE_MARK):
                self._failure = self._failure or line
            elif found := re.search(r"The url to track the job: (\S+)", line):
                url = found[1] if self._hadoop.uses_yarn else ""
            elif not self.id and (found := re.search(r"Running job: (\S+)", line)):
                self.id = re.sub(r"^job(?=_\d)", "application", found[1])
                self._watcher.track(self.id, url)
            elif found := re.search(r" map (\d+)% reduce (\d\d?)%$", line):  # A failed job ends on 100% too.
                self._watcher.advance(int(found[1]) / 100, int(found[2]) / 100)
        return log

    def _explain(self, log: deque[str]) -> Exception:
        if missing := next(filter(None, (re.search(r'Cannot run program "([^"]*)"', line) for line in log)), None):
            return RunError(f"A node cannot run {missing[1]}. Name its Python with --node-python.")
        a_task_failed = any(re.search("subprocess failed|Broken pipe|tasks failed", line) for line in log)
        if marked := self._failure or (a_task_failed and self._hadoop.uses_yarn and self._search_task_logs()):
            with suppress(msgspec.DecodeError):
                return NodeFailed(msgspec.json.decode(marked.removeprefix(wire.FAILURE_MARK), type=Failure))
        hint = f" (each task's stderr has more: yarn logs -applicationId {self.id})" if a_task_failed else ""
        telling = [line for line in log if not line.startswith("\t")]
        return failed(f"Hadoop job {self.id or 'submission'} failed{hint}", telling)

    def _search_task_logs(self) -> str:
        """YARN gathers the logs some seconds after the job ends."""
        for _ in range(LOG_TRIES):
            words = ("logs", "-applicationId", self.id, "-log_files", "stderr", "-size", "-200000")
            for line in self._hadoop.call("yarn", *words, tolerate="").split("\n"):
                if line.startswith(wire.FAILURE_MARK):
                    return line
            time.sleep(2)
        return ""
