"""How a task reaches the cluster's files: by Hadoop's shell, with its container's tokens."""

import os
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO

from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.heartbeat import beat
from luigi_mapreduce.processes.events import leave_thread_unrecorded
from luigi_mapreduce.runners.hadoop.client.commands import MISSING, failed
from luigi_mapreduce.runners.hadoop.client.paths import command_lines, literal, name_of, split_host

# Java reserves gigabytes of virtual memory unless it is told not to, and YARN counts them.
SMALL_JAVA = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:CompressedClassSpaceSize=64m",
    "-XX:ReservedCodeCacheSize=48m",
    "-XX:ActiveProcessorCount=2",
    "-XX:TieredStopAtLevel=1",
)
FS_SHELL = "org.apache.hadoop.fs.FsShell"
# These codecs need a library that only the cluster has.
UNPACKED_BY_HADOOP = (".lzo", ".lzo_deflate")


class NodeFiles:
    """`command` is the client's `hadoop fs` under the local runner, and empty on YARN."""

    def __init__(self, command: Sequence[str], scratch: Path) -> None:
        home = os.environ.get("JAVA_HOME")
        java = os.path.join(home, "bin/java") if home else "java"
        shell = [java, "-Xmx128m", *SMALL_JAVA, f"-Djava.io.tmpdir={scratch}", FS_SHELL]
        self._command = list(command) or [*shell, "-conf", os.path.abspath("job.xml")]
        # Without Kerberos a container runs as YARN's user, and this variable names the job's.
        user = {} if command else {"HADOOP_USER_NAME": os.environ["mapreduce_job_user_name"]}  # noqa: SIM112
        self._environment = os.environ | user
        self._scratch = scratch
        self._separator = secrets.token_hex(16).encode()
        (scratch / "separator").write_bytes(self._separator)

    def fetch(self, paths: Sequence[str]) -> Iterator[Path]:
        """Yield a copy of each file in the scratch folder, with one JVM for thousands."""
        for verb, alike in groupby(paths, _verb):
            for some in command_lines(alike, self._separator_url):
                with self._reading(verb, some) as contents:
                    for path, chunks in zip(some, contents, strict=True):
                        copy = Path(tempfile.mkdtemp(dir=self._scratch), name_of(path))
                        with copy.open("wb") as file:
                            file.writelines(chunks)
                        yield copy

    def open(self, path: str) -> IO[bytes]:
        """Open one of our own files, which the local runner's tasks find on their disk."""
        host, rest = split_host(path)
        (copy,) = [Path(rest)] if host == "file://" else self.fetch([path])
        try:
            with reads.unrecorded():
                return copy.open("rb")
        except FileNotFoundError:
            raise InputChanged(f"{path} went away while it was being read.") from None

    def head(self, path: str, size: int, unpack: bool) -> bytes:
        """Return at least `size` bytes from a file's start, or all of it."""
        head = bytearray()
        with self._reading("-text" if unpack else "-cat", [path]) as contents:
            for chunk in next(contents):
                head += chunk
                if len(head) >= size:
                    break
        return bytes(head)

    def put(self, source: Path, folder: str, *options: str) -> None:
        """Copy a file or a folder into `folder`."""
        with self._running(*options, "-put", source.as_uri(), literal(folder)) as (process, log):
            # A copy moves no data through this process, and Hadoop has timeouts of its own.
            while process.poll() is None:
                beat()
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=1)
            if process.returncode:
                raise failed(f"Cannot write to {folder}", _lines(log))

    @property
    def _separator_url(self) -> str:
        return "file://" + literal(str(self._scratch / "separator"))

    @contextmanager
    def _reading(self, verb: str, paths: Sequence[str]) -> Iterator[Iterator[Iterator[bytes]]]:
        """Give each file's chunks. A separator ends each, since an open file outgrows its size."""
        words = [word for path in paths for word in (literal(path), self._separator_url)]
        command = ["-D", "io.file.buffer.size=131072", verb, self._separator_url, *words]
        with self._running(*command) as (process, log):
            assert process.stdout
            stream = _Separated(process.stdout, self._separator)
            checked = 0

            def content(path: str) -> Iterator[bytes]:
                nonlocal checked
                yield from stream.next_part()
                # The shell complains, and goes on to the next file.
                start = max(0, checked - 10)
                checked = os.fstat(log.fileno()).st_size
                marks = (f"{verb[1:]}: ", f"{verb}: ")
                errors = [line for line in _lines(log, start) if line.startswith(marks)]
                if errors and re.search(MISSING, errors[0]):
                    raise InputChanged(f"A file went away while it was being read ({errors[0]}).")
                if errors or stream.has_ended:
                    raise failed(f"Cannot read {path}", _lines(log))

            for _ in content(paths[0]):  # Whatever Java prints as it starts.
                pass
            yield map(content, paths)

    @contextmanager
    def _running(self, *words: str) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes]]]:
        with tempfile.TemporaryFile(dir=self._scratch) as log:
            try:
                # Java has threads of its own, which a mere pause of the recording would not cover.
                with ThreadPoolExecutor(1, initializer=leave_thread_unrecorded) as unrecorded:
                    process = unrecorded.submit(
                        subprocess.Popen[bytes],
                        [*self._command, *words],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=log,
                        env=self._environment,
                    ).result()
            except OSError as error:
                raise RunError(f"A node cannot run {self._command[0]}: {error.strerror}.") from None
            with process:
                try:
                    yield process, log
                finally:
                    process.kill()


class _Separated:
    """A stream of parts, each followed by a separator."""

    def __init__(self, stream: IO[bytes], separator: bytes) -> None:
        self.has_ended = False
        self._stream, self._separator, self._held = stream, separator, b""

    def next_part(self) -> Iterator[bytes]:
        while (end := self._held.find(self._separator)) < 0:
            yield self._held[: -len(self._separator)]
            chunk = os.read(self._stream.fileno(), MB)
            self._held, self.has_ended = self._held[-len(self._separator) :] + chunk, not chunk
            if self.has_ended:
                return
            beat()
        part, self._held = self._held[:end], self._held[end + len(self._separator) :]
        yield part


def _verb(path: str) -> str:
    return "-text" if path.endswith(UNPACKED_BY_HADOOP) else "-cat"


def _lines(log: IO[bytes], start: int = 0) -> list[str]:
    """Read without moving the offset, which the writer shares."""
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), size - start, start).decode(errors="replace").splitlines()
