"""Running a job's code where it can harm nothing: in a child of the task's process.

So a task outlives a mapper that dies, nothing that one task keeps reaches the next, and Luigi's worker never runs
Polars and stays fit to fork. Where the user's own code has run Polars, a fork would hang. The work is then done in
that process, or, if it is already such a fork, in a new interpreter.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from threading import RLock, Thread
from typing import Any, Generic, NoReturn, TypeVar

import polars as pl

from luigi_mapreduce.dag import invocation, processes, settings
from luigi_mapreduce.dag.parcel import OtherCode, Parcel, pack
from luigi_mapreduce.dag.prepare import NeedsFixedSeed, has_fixed_seed
from luigi_mapreduce.dag.processes import Polars
from luigi_mapreduce.dag.reach import Reach
from luigi_mapreduce.errors import InputChanged, RunError, TransientError, explain, is_transient
from luigi_mapreduce.views.terminal import say

T = TypeVar("T")
ATTEMPTS = 3
PAUSE = 0.5  # seconds
# What a task records and undoes is the whole process's.
_one_at_a_time = RLock()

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
    patience: float = 0.5
    """Seconds in which the work may clean up after Ctrl-C."""

    def with_retries(self, name: str) -> T:
        """The work's result, if need be after a passing error or two."""
        for attempt in range(1, ATTEMPTS):
            try:
                return self.isolated()
            except TransientError as error:
                say(f"{name} is tried again: {str(error).splitlines()[-1]}", error=True)
                time.sleep(PAUSE * attempt)
        try:
            return self.isolated()
        except TransientError as error:
            raise RunError(f"{error}\n{name} was tried {ATTEMPTS} times.") from None

    def isolated(self) -> T:
        """The work's result. Any failure is a RunError."""
        parcel = self.job if isinstance(self.job, Parcel) else None
        kind = parcel.live_class() if parcel else type(self.job)
        is_here = Polars.has_run()
        if (
            kind
            and not Polars.is_stuck
            and not (parcel and _needs_interpreter(parcel, would_fork=not is_here))
        ):
            with suppress(NeedsFixedSeed):
                return self._here(kind) if is_here else self._in_fork(kind)
        parcel = parcel or pack(self.job)
        with suppress(*[OtherCode] if kind else ()):
            if not kind or parcel.is_importable:
                return self._in_interpreter(parcel, b"")
        return self._in_interpreter(parcel, parcel.by_value(kind))

    def _do(self, kind: Any, is_forked: bool) -> T:
        try:
            return self.work(
                self.job.unpack(kind, is_forked) if isinstance(self.job, Parcel) else self.job
            )
        except (KeyboardInterrupt, NeedsFixedSeed):
            raise
        except BaseException as error:  # A Polars panic, or sys.exit() in a job, is no Exception.
            failure = (
                InputChanged
                if isinstance(error, InputChanged)
                else TransientError
                if is_transient(error)
                else RunError
            )
            raise failure(explain(error)) from None

    def _here(self, kind: Any) -> T:
        reach = self.job.reach(kind) if isinstance(self.job, Parcel) else Reach(self.job)
        with _one_at_a_time, reach.undoing_changes(), _without_exit():
            return self._do(kind, is_forked=False)

    def _in_fork(self, kind: Any) -> T:
        (ours, theirs), parent = Pipe(), os.getpid()
        self._flush()
        if not (child := os.fork()):
            self._answer(theirs, parent, lambda: kind)
        return self._wait(child, ours, theirs)

    def _in_interpreter(self, parcel: Parcel, by_value: bytes) -> T:
        ours, theirs = Pipe()
        start = START.format(path=parcel.path, answer=theirs.fileno(), parent=os.getpid())
        seed = (
            {} if has_fixed_seed() and "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": "0"}
        )
        given = settings.configured() | parcel.typed_settings
        order = (
            Call(self.work, parcel, self.threads),
            by_value,
            invocation.current(),
            given,
            list(seed),
        )
        words = [sys.executable, "-c", start]
        child = subprocess.Popen(
            words, pass_fds=[theirs.fileno()], cwd=parcel.folder, env=os.environ | seed
        )
        child.returncode = 0  # It is waited for by its id.
        return self._wait(child.pid, ours, theirs, order)

    def _answer(self, answer: Connection, parent: int, find_class: Callable[[], Any]) -> NoReturn:
        """The child's side."""
        try:
            processes.follow(parent)
            _set_threads(self.threads)
            try:
                outcome: Any = self._do(find_class(), is_forked=True)
            except (RunError, NeedsFixedSeed) as error:
                outcome = error
            except Exception as error:
                outcome = RunError(f"A worker cannot set the job up.\n{explain(error)}")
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

    def _wait(self, child: int, ours: Connection, theirs: Connection, order: object = None) -> T:
        """The first answer counts: the child's own, or the news of its end, which takes a large process a while."""

        def await_end(_still_open: Connection) -> None:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            how = f"signal {-status}" if status < 0 else f"exit code {status}"
            with suppress(OSError), theirs:
                theirs.send(
                    TransientError(
                        f"A worker died ({how}). If it ran out of memory, lower --memory or --workers."
                    )
                )

        (ended := Thread(target=await_end, args=[ours])).start()
        try:
            with suppress(ConnectionError):
                ours.send(order) if order else None
            ours.poll(
                None
            )  # Unlike a read, this is cut short by a signal under Polars' handler too.
            outcome = ours.recv()
        except BaseException:
            ours.close()
            processes.stop(child, ended, self.patience)
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]


def serve(descriptor: int, parent: int) -> None:
    """A new interpreter's side."""
    call, by_value, its_command, given, added_variables = (answer := Connection(descriptor)).recv()
    for name in added_variables:
        del os.environ[name]
    settings.apply(given)
    with invocation.acting_for(its_command):
        call._answer(
            answer,
            parent,
            lambda: (not by_value and call.job.import_class()) or call.job.load_class(by_value),
        )


def _needs_interpreter(parcel: Parcel, would_fork: bool) -> bool:
    """A fork would share a module's connection with other tasks, and find its pool without threads."""
    has_other_seed = parcel.calls_hash and not has_fixed_seed()
    return (
        has_other_seed
        or parcel.folder != os.getcwd()
        or (would_fork and parcel.is_live and parcel.is_importable)
    )


def _set_threads(threads: int | None) -> None:
    """Polars fixes their number at its first query."""
    if threads and "POLARS_MAX_THREADS" not in os.environ:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
        pl.Config.reload_env_vars()
        pl.thread_pool_size()
        del os.environ["POLARS_MAX_THREADS"]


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
