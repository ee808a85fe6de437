"""Running a user's Streaming program: lines in, lines out, and counters on stderr."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import IO, Any, NamedTuple, Protocol

from luigi_mapreduce import heartbeat
from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.text.records import LONGEST_RECORD
from luigi_mapreduce.kernels.streaming.workspace import Workspace, executable_copy
from luigi_mapreduce.storage.listing import shown

COUNTER = re.compile(rb"reporter:counter:([^,]*),([^,]*),\s*([-+]?\d+)\s*")
STDERR_LINES = 30
PIPE_SIZE = 64 * KB
# These say where things are, so a program gets those of the machine that it runs on.
MACHINE_VARIABLES = (
    *("PATH", "HOME", "USER", "LD_LIBRARY_PATH", "JAVA_HOME"),
    *("HADOOP_HOME", "HADOOP_CONF_DIR", "HADOOP_TOKEN_FILE_LOCATION"),
)
# These change what a program prints, so it gets the caller's wherever it runs.
LOCALE_VARIABLES = ("LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_NUMERIC", "LC_TIME", "TZ")
# Finds the names of the variables that say where in the input a mapper is.
POSITION_VARIABLE = re.compile(
    rb"map(red(uce)?[._](tip|task[._](id|attempt|partition))|[._]input[._](start|length))"
)
# Its input ends when this process does, however that happens. It then kills the program's group.
WATCHDOG = 'read group; read _; kill -s KILL -- "-$group"'


class TaskInfo(NamedTuple):
    """One run of a program."""

    is_map: bool
    number: int = 0
    file: str = ""
    start: int = 0
    length: int = 0

    def variables(self) -> dict[str, str]:
        """Return what Hadoop tells a task, under new names and old. Every run has the same ids."""
        job = "local_0001"
        task = f"{job}_{'m' if self.is_map else 'r'}_{self.number:06}"
        values = {
            ("mapreduce_job_id", "mapred_job_id"): f"job_{job}",
            ("mapreduce_task_id", "mapred_tip_id"): f"task_{task}",
            ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{task}_0",
            ("mapreduce_task_ismap", "mapred_task_is_map"): str(self.is_map).lower(),
            ("mapreduce_task_partition", "mapred_task_partition"): str(self.number),
        }
        if self.file:
            url = f"file:{self.file}" if os.path.isabs(self.file) else self.file
            values |= {
                ("mapreduce_map_input_file", "map_input_file"): url,
                ("mapreduce_map_input_start", "map_input_start"): str(self.start),
                ("mapreduce_map_input_length", "map_input_length"): str(self.length),
            }
        return {name: value for names, value in values.items() for name in names}

    @property
    def where(self) -> str:
        """Return the input file, as part of a message."""
        return f" on {shown(self.file)}" if self.file else ""


class Filter(Protocol):
    """A mapper, a combiner or a reducer."""

    def run(self, data: Iterable[bytes], counters: Counters, task: TaskInfo) -> Iterator[bytes]:
        """Filter chunks of whole lines into chunks of whole lines."""


class Stderr:
    """Takes what a program says: it adds up the counters, and keeps the last of the other lines."""

    def __init__(self, counters: Counters) -> None:
        self.said = deque[str](maxlen=STDERR_LINES)
        self._counters = counters

    def write(self, data: bytes) -> None:
        """Take whole lines."""
        heartbeat.beat()
        for line in data.splitlines():
            if match := COUNTER.fullmatch(line):
                self._counters[_text(match[1]), _text(match[2])] += int(match[3])
            elif not line.startswith(b"reporter:status:"):
                self.said.append(_text(line[:1000]))

    def flush(self) -> None:
        """Do nothing, since no line is held back."""


@dataclass(frozen=True)
class Program:
    """A command that runs in its workspace, with no shell. All that it starts ends with us."""

    role: str
    command: Sequence[str]
    workspace: Workspace
    highest_exit_code: int = 0
    """The highest that is no failure."""

    def run(self, data: Iterable[bytes], counters: Counters, task: TaskInfo) -> Iterator[bytes]:
        """Filter chunks of whole lines into chunks of whole lines."""
        counted = Counters()
        stderr = Stderr(counted)
        with (
            self.workspace.folder() as folder,
            _watchdog() as watchdog,
            self._start(folder, task) as process,
        ):
            assert process.stdin and process.stdout and process.stderr
            try:
                watchdog.write(b"%d\n" % process.pid)
                fed = _in_thread(partial(_feed, data, process.stdin))
                heard = _in_thread(partial(_listen, process.stderr, stderr))
                yield from whole_lines(process.stdout, self._name)
                process.wait()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            fed.result()
            heard.result()
            self._check_exit(process.returncode, task, stderr)
        counters.update(counted)

    def _check_exit(self, code: int, task: TaskInfo, stderr: Stderr) -> None:
        # A program that a signal killed was cut short, whatever the job says of exit codes.
        if 0 <= code <= self.highest_exit_code:
            return
        how = f"exit code {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
        raise RunError("\n".join([f"{self._name} failed{task.where}, with {how}.", *stderr.said]))

    @property
    def _name(self) -> str:
        return f"The {self.role} ({shlex.join(self.command)})"

    def _start(self, folder: Path, task: TaskInfo) -> "subprocess.Popen[bytes]":
        program, *arguments = self.command
        own = folder / program
        if own.is_file() and not os.path.isabs(program):
            if not os.access(own, os.X_OK):
                # Hadoop makes it executable. It may be a link to the user's file, so we run a copy.
                own = executable_copy(own, folder.parent / f"run-{own.name}")
            program = str(own)
        environment = {name: os.environ[name] for name in MACHINE_VARIABLES if name in os.environ}
        environment |= {
            "TMPDIR": str(folder.parent),
            "PYTHONHASHSEED": "0",  # A Python program then goes through a set in one order.
            **self.workspace.variables_in(folder),
            **task.variables(),
        }
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            return subprocess.Popen(
                [program, *arguments], cwd=folder, env=environment, start_new_session=True, **pipes
            )
        except OSError as error:
            found = shutil.which(program, path=environment.get("PATH"))
            raise RunError(f"{self._name} cannot start: {_why_not(error, found)}.") from None


def whole_lines(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Yield what `name` printed, in chunks that end with a line."""
    while data := stream.read(MB):
        if len(rest := stream.readline(LONGEST_RECORD)) == LONGEST_RECORD:
            raise RunError(
                f"{name} printed a line longer than the limit of {LONGEST_RECORD // MB} MB."
            )
        heartbeat.beat()
        yield data + rest


def _why_not(error: OSError, path: str | None) -> str:
    if path is None:
        return "there is no such program, here or on PATH"
    with open(path, "rb") as file:
        first = file.readline(200)
    if first.startswith(b"#!"):
        line = _text(first).strip()
        return f"its first line, {line}, names a program that cannot run here ({error.strerror})"
    if error.errno != errno.ENOEXEC or b"\0" in first:
        return f"it was built for another kind of machine, or is not a program ({error.strerror})"
    if first.startswith(b"\xef\xbb\xbf#!"):
        return "a byte order mark hides its #! line. Save it as UTF-8 with no BOM"
    return "it has no #! line. Add one, or name its interpreter, as in 'python3 mapper.py'"


@contextmanager
def _watchdog() -> Iterator[IO[bytes]]:
    command = ["/bin/sh", "-c", WATCHDOG]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ) as process:
        assert process.stdin
        try:
            yield process.stdin
        finally:
            process.kill()


def _feed(data: Iterable[bytes], stdin: IO[bytes]) -> None:
    """Write the input. If the program stops reading, the rest is still checked and counted."""
    try:
        for chunk in data:
            with suppress(BrokenPipeError):
                for start in range(0, len(chunk), PIPE_SIZE):
                    stdin.write(chunk[start : start + PIPE_SIZE])
                    heartbeat.beat()
    finally:
        with suppress(BrokenPipeError):
            stdin.close()


def _listen(pipe: IO[bytes], stderr: Stderr) -> None:
    for line in iter(partial(pipe.readline, MB), b""):
        stderr.write(line)


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _in_thread(work: "partial[Any]") -> "Future[Any]":
    """Start work in a daemon thread, which cannot hold up the end of a stopped run."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
