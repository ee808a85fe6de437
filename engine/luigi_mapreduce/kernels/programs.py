"""Running a user's Streaming program: lines in, lines out, and counters on stderr."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import IO, Any

import polars as pl

from luigi_mapreduce.budget import MB
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.block import read_lines
from luigi_mapreduce.formats.containers import chunks
from luigi_mapreduce.formats.records import Records, with_line_feeds
from luigi_mapreduce.formats.text import Unreadable

COUNTER = re.compile(r"reporter:counter:([^,]*),([^,]*),\s*([-+]?\d+)\s*")
STDERR_LINES = 30


@dataclass(frozen=True)
class Program:
    """A command that runs in a fresh folder, which holds `files` under their names and nothing else."""

    role: str
    command: list[str]
    files: Mapping[str, str]

    def run(self, text: Iterable[bytes], counters: Counters, input_file: str = "") -> Iterator[pl.Series]:
        with tempfile.TemporaryDirectory() as folder, self._start(Path(folder), input_file) as process:
            assert process.stdin and process.stdout and process.stderr
            fed = _in_thread(partial(_feed, text, process.stdin))
            heard = _in_thread(partial(_listen, process.stderr))
            try:
                yield from map(read_lines, iter(partial(_next_lines, Records(chunks(process.stdout))), b""))
                process.wait()
            except (Unreadable, pl.exceptions.ComputeError) as error:
                raise RunError(f"{self._name} must print lines of UTF-8 text: {error}") from None
            finally:
                process.kill()
            fed.result()
            counted, said = heard.result()
        if process.returncode:
            where = f" on {input_file}" if input_file else ""
            raise RunError("\n".join([f"{self._name} failed{where}, with exit code {process.returncode}.", *said]))
        counters.update(counted)

    @property
    def _name(self) -> str:
        return f"The {self.role} ({shlex.join(self.command)})"

    def _start(self, folder: Path, input_file: str) -> "subprocess.Popen[bytes]":
        for name, source in self.files.items():
            _provide(Path(source), folder / name)
        command = self.command
        if command[0] in self.files:
            command = [str(folder / command[0]), *command[1:]]
        variables = dict.fromkeys(("mapreduce_map_input_file", "map_input_file"), input_file) if input_file else {}
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=os.environ | variables
            )
        except OSError as error:
            raise RunError(f"{self._name} cannot start: {error.strerror}.") from None


def _provide(source: Path, target: Path) -> None:
    """Scripts are copied, not linked: Python would follow a link to modules that no fingerprint covers."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() or source.stat().st_size > MB:
        target.symlink_to(source.absolute())
    else:
        shutil.copyfile(source, target)
        target.chmod(0o700)


def _next_lines(records: Records) -> bytes:
    return with_line_feeds(records.take(MB))


def _feed(text: Iterable[bytes], stdin: IO[bytes]) -> None:
    """A program may stop reading early. The rest is still drawn, so that it is checked and counted."""
    try:
        for data in text:
            with suppress(BrokenPipeError):
                stdin.write(data)
    finally:
        with suppress(BrokenPipeError):
            stdin.close()


def _listen(stderr: IO[bytes]) -> tuple[Counters, deque[str]]:
    counters, said = Counters(), deque[str](maxlen=STDERR_LINES)
    for raw in stderr:
        line = raw.decode(errors="backslashreplace").rstrip()
        if match := COUNTER.fullmatch(line):
            counters[match[1], match[2]] += int(match[3])
        elif not line.startswith("reporter:status:"):
            said.append(line[:1000])
    return counters, said


def _in_thread(work: "partial[Any]") -> "Future[Any]":
    """In a daemon thread, which cannot hold up the end of a stopped run."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
