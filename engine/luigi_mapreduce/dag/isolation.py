"""Running a job's code where it can harm nothing: in a child of the task's process.

So a task outlives a mapper that dies, nothing that one task keeps reaches the next, and Luigi's worker never runs
Polars and stays fit to fork. Where the user's own code has run Polars, a fork would hang. The work is then done in
that process, or, if it is already such a fork, in a new interpreter.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from threading import Thread
from typing import Any, Generic, NoReturn, TypeVar

import polars as pl

from luigi_mapreduce.dag import command, processes, settings
from luigi_mapreduce.dag.parcel import OtherCode, Parcel, pack
from luigi_mapreduce.dag.prepare import NeedsFixedSeed, has_fixed_seed
from luigi_mapreduce.dag.processes import Polars
from luigi_mapreduce.dag.reach import Reach
from luigi_mapreduce.errors import InputChanged, PassingError, RunError, explain, is_passing
from luigi_mapreduce.views.terminal import say

T = TypeVar("T")
ATTEMPTS = 3
PAUSE = 0.5  # seconds

# Until our handlers are in place, Ctrl-C should end it without a traceback.
START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = {path!r}
from luigi_mapreduce.dag.isolation import serve
serve({answer}, {parent})
"""


@dataclass
class Call(Generic[T]):
    """`work(job)`, where the job is given as it is or in a parcel."""

    work: Callable[[Any], T]
    job: Any
    threads: int | None = None
    """For Polars. The default is every core."""
    reporters: Mapping[str, Callable[..., None]] = field(default_factory=dict)
    """Luigi's `set_status_message` and the like, which the job can call from the child."""
    patience: float = 0.5
    """Seconds in which the work may clean up after Ctrl-C."""
    is_light: bool = False
    """Whether it is not worth a process, and this one will never need to fork."""

    def with_retries(self, name: str) -> T:
        """The work's result, if need be after a passing error or two."""
        for attempt in range(1, ATTEMPTS):
            try:
                return self.isolated()
            except PassingError as error:
                say(f"{name} is tried again: {str(error).splitlines()[-1]}", error=True)
                time.sleep(PAUSE * attempt)
        try:
            return self.isolated()
        except PassingError as error:
            raise RunError(f"{error}\n{name} was tried {ATTEMPTS} times.") from None

    def isolated(self) -> T:
        """The work's result. Any failure is a RunError."""
        parcel = self.job if isinstance(self.job, Parcel) else None
        kind = parcel.live_class() if parcel else type(self.job)
        is_here = self.is_light or Polars.has_run()
        if kind and not Polars.is_stuck and not (parcel and _needs_interpreter(parcel, would_fork=not is_here)):
            with suppress(NeedsFixedSeed):
                return self._here(kind) if is_here else self._in_fork(kind)
        parcel = parcel or pack(self.job)
        with suppress(*[OtherCode] if kind else ()):
            if not kind or parcel.is_importable:
                return self._in_interpreter(parcel, b"")
        return self._in_interpreter(parcel, parcel.by_value(kind))

    def _do(self, kind: Any, reporters: Mapping[str, Callable[..., None]], is_forked: bool) -> T:
        try:
            job = self.job.unpack(kind, is_forked) if isinstance(self.job, Parcel) else self.job
            vars(job).update(reporters)
            return self.work(job)
        except (KeyboardInterrupt, NeedsFixedSeed):
            raise
        except BaseException as error:  # A Polars panic, or sys.exit() in a job, is no Exception.
            failure = (
                InputChanged if isinstance(error, InputChanged) else PassingError if is_passing(error) else RunError
            )
            raise failure(explain(error)) from None

    def _here(self, kind: Any) -> T:
        reach = self.job.reach(kind) if isinstance(self.job, Parcel) else Reach(self.job)
        with reach.undoing_changes(), _without_exit():
            return self._do(kind, self.reporters, is_forked=False)

    def _in_fork(self, kind: Any) -> T:
        answers, answer = Pipe(duplex=False)
        parent = os.getpid()
        self._flush()
        if not (child := os.fork()):
            self._answer(answer, parent, lambda: kind)
        answer.close()
        return self._wait(child, answers)

    def _in_interpreter(self, parcel: Parcel, by_value: bytes) -> T:
        answers, answer = Pipe(duplex=False)
        call = Call(self.work, parcel, self.threads, dict.fromkeys(self.reporters, print))
        start = START.format(path=parcel.path, answer=answer.fileno(), parent=os.getpid())
        seed = {} if has_fixed_seed() and "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": "0"}
        with answer:
            child = subprocess.Popen(
                [sys.executable, "-c", start],
                stdin=subprocess.PIPE,
                pass_fds=[answer.fileno()],
                cwd=parcel.folder,
                env=os.environ | seed,
            )
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:
            given = settings.configured() | parcel.typed_settings
            pickle.dump((call, by_value, command.current(), given, list(seed)), child.stdin)
        child.returncode = 0  # It is waited for by its id.
        return self._wait(child.pid, answers)

    def _answer(self, answer: Connection, parent: int, find_class: Callable[[], Any]) -> NoReturn:
        """The child's side."""

        def relay(name: str) -> Callable[..., None]:
            return lambda *arguments: answer.send((name, arguments))

        try:
            processes.follow(parent)
            _set_threads(self.threads)
            try:
                outcome: Any = ("result", self._do(find_class(), {name: relay(name) for name in self.reporters}, True))
            except (RunError, NeedsFixedSeed) as error:
                outcome = ("error", error)
            except Exception as error:
                outcome = ("error", RunError(f"A worker cannot set the job up.\n{explain(error)}"))
            self._flush()
            answer.send(outcome)
        finally:
            os._exit(1)

    def _flush(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        if isinstance(self.job, Parcel):
            self.job.flush()

    def _wait(self, child: int, answers: Connection) -> T:
        status: int | None = None
        try:
            with answers, suppress(EOFError):
                # A program that the job has started may hold the pipe open.
                while answers.poll(0.2 if status is None else 0) or status is None:
                    if not answers.poll():
                        status = _status(child, os.WNOHANG)
                        continue
                    name, content = answers.recv()
                    if name == "error":
                        raise content
                    if name == "result":
                        _reap(child, status)
                        return content  # type: ignore[no-any-return]
                    self.reporters[name](*content)
        except KeyboardInterrupt:
            _reap(child, _stop(child, self.patience) if status is None else status)
            raise
        except BaseException:
            _reap(child, status)
            raise
        status = _status(child) if status is None else status
        how = f"signal {-status}" if status and status < 0 else f"exit code {status}"
        raise PassingError(f"A worker died ({how}). If it ran out of memory, lower --memory or --workers.")


def serve(answer: int, parent: int) -> None:
    """A new interpreter's side."""
    call, by_value, its_command, given, added_variables = pickle.load(sys.stdin.buffer)
    for name in added_variables:
        del os.environ[name]
    settings.apply(given)

    def find_class() -> Any:
        return (not by_value and call.job.import_class()) or call.job.load_class(by_value)

    with command.acting_for(its_command):
        call._answer(Connection(answer), parent, find_class)


def _needs_interpreter(parcel: Parcel, would_fork: bool) -> bool:
    """A fork would share a module's connection with other tasks, and find its pool without threads."""
    has_other_seed = parcel.calls_hash and not has_fixed_seed()
    return has_other_seed or parcel.folder != os.getcwd() or (would_fork and parcel.is_live and parcel.is_importable)


def _set_threads(threads: int | None) -> None:
    """Polars fixes their number at its first query."""
    if threads and "POLARS_MAX_THREADS" not in os.environ:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
        pl.Config.reload_env_vars()
        pl.thread_pool_size()
        del os.environ["POLARS_MAX_THREADS"]


def _status(child: int, options: int = 0) -> int | None:
    pid, status = os.waitpid(child, options)
    return os.waitstatus_to_exitcode(status) if pid else None


def _reap(child: int, status: int | None) -> None:
    """A large process takes a while to end, which need not hold up the next task."""
    if status is None:
        Thread(target=_status, args=[child]).start()


def _stop(child: int, patience: float) -> int | None:
    os.kill(child, signal.SIGTERM)
    deadline = time.monotonic() + patience
    status = None
    try:
        while (status := _status(child, os.WNOHANG)) is None and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        if status is None:
            processes.kill_descendants(child)
            os.kill(child, signal.SIGKILL)
    return status


@contextmanager
def _without_exit() -> Iterator[None]:
    """In the user's own process, a job that ends it would pass for a success."""
    real, process = os._exit, os.getpid()

    def refuse(status: int) -> NoReturn:
        if os.getpid() != process:
            real(status)
        raise RunError(f"The job's code tried to end its process, with os._exit({status}).")

    os._exit = refuse
    try:
        yield
    finally:
        os._exit = real
