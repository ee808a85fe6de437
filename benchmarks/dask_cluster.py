"""A real Dask scheduler and workers on 127.0.0.1, each process in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# Without a host, Dask looks for an outside interface.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(is_so: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{is_so} did not come true in {seconds} s.")
        time.sleep(0.02)


class DaskCluster:
    """Use it in a `with` block, which ends its processes."""

    def __init__(self, folder: Path, workers: int = 2) -> None:
        self._folder = folder.absolute()
        self._environment = {k: value for k, value in os.environ.items() if k != "PYTHONPATH"}
        self._logs: dict[subprocess.Popen[bytes], Path] = {}
        self.workers: list[subprocess.Popen[bytes]] = []
        note = self._folder / "scheduler.json"
        self.scheduler = self._start(["scheduler", "--port", "0", "--scheduler-file", str(note)])
        try:
            wait_until(lambda: note.exists() and note.read_text().endswith("}"))
            self.address: str = json.loads(note.read_text())["address"]
            self.add_workers(workers)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "DaskCluster":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._logs:
            process.kill()
            process.wait()

    def add_workers(self, count: int = 1, **variables: str) -> None:
        """Start workers with one thread each, and wait until they have joined."""
        words = ["worker", self.address, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        new = [self._start(words, **variables) for _ in range(count)]
        self.workers += new
        wait_until(lambda: all("Registered to" in self._logs[each].read_text() for each in new))

    def _start(self, words: list[str], **variables: str) -> "subprocess.Popen[bytes]":
        folder = self._folder / f"{words[0]}-{len(self._logs)}"
        folder.mkdir(parents=True)
        with open(folder / "log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *LOOPBACK],
                cwd=folder,
                env=self._environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._logs[process] = folder / "log"
        return process
