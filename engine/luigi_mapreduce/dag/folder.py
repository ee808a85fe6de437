"""A run as files in `_work/`, from which any process can take up any of its tasks, and the locks that keep runs apart.

lock                        Held by the command whose run has the output. It names that command.
lock.tasks                  Shared by the tasks at work, which may outlive a killed command.
run.COMMAND.ATTEMPT.HASH/
    run                     The pickled Run. HASH is of these bytes.
    round-N                 The steps of each round, once the round before it is done.
    tasks-*, progress-*     How far each stage is, as `views.progress.Board` keeps it.
    room                    Set aside for the outcome, since the disk may be full by then. It is renamed to that.
"""

import fcntl
import pickle
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from luigi_mapreduce.budget import KB
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages.pipeline import Task

LOCK, TASKS_LOCK = "lock", "lock.tasks"


class Outcome(NamedTuple):
    """How a run ended: with a summary, with an input that changed under it, or else with a failure."""

    complaint: str
    summary: tuple[str, ...] = ()
    input_changed: bool = False


class RunFolder(NamedTuple):
    """A run's files. The run is over once it has an outcome, or its folder is gone."""

    path: Path

    @classmethod
    def create(cls, run: Run, attempt: int) -> "RunFolder":
        """Only its owner can look inside, since the job's state may hold secrets."""
        data = pickle.dumps(run)
        path = run.assignment.output.work / f"run.{run.command.id}.{attempt}.{digest(data)}"
        path.mkdir(0o700)
        with suppress(FileNotFoundError):  # Another run has just taken the output.
            (path / "run").write_bytes(data)
            (path / "room").write_bytes(bytes(4 * KB))
        return cls(path)

    @classmethod
    def all_in(cls, work: Path, command: str = "?" * 10) -> list["RunFolder"]:
        """The runs of one command, or of any."""
        return [cls(path) for path in work.glob(f"run.{command}.*{'[0-9a-f]' * 32}")]

    @property
    def attempt(self) -> int:
        """From 1."""
        return int(self.path.name.split(".")[2])

    @lru_cache(maxsize=4)  # noqa: B019 - a tuple
    def load(self) -> Run:
        """Only the very bytes that the folder is named after are unpickled."""
        if not self.path.name.endswith(digest(data := (self.path / "run").read_bytes())):
            raise InputChanged(f"{self.path} was damaged during the run.")
        return pickle.loads(data)  # type: ignore[no-any-return]

    def round(self, number: int) -> list[Task]:
        """Empty if it is not planned yet."""
        with suppress(FileNotFoundError):
            return msgspec.json.decode(
                (self.path / f"round-{number}").read_bytes(), type=list[Task]
            )
        return []

    def write_round(self, number: int, steps: list[Task]) -> None:
        """Not synced: a run does not outlast a crash."""
        (self.path / "draft").write_bytes(msgspec.json.encode(steps))
        (self.path / "draft").rename(self.path / f"round-{number}")

    def outcome(self) -> Outcome | None:
        """None while the run goes on, and when it was cut short."""
        with suppress(FileNotFoundError):
            return msgspec.json.decode((self.path / "outcome").read_bytes(), type=Outcome)
        return None

    def end(self, outcome: Outcome) -> None:
        """The first outcome stands."""
        with suppress(FileNotFoundError), open(self.path / "room", "r+b") as room:
            fcntl.flock(room, fcntl.LOCK_EX)
            if not self.is_over():
                room.write(msgspec.json.encode(outcome))
                room.truncate()
                (self.path / "room").rename(self.path / "outcome")
        self.forget_job()

    def is_over(self) -> bool:
        """Whether there is nothing left for a task to do."""
        return not (self.path / "room").exists()

    def forget_job(self) -> None:
        """Leave none of the job's state on disk, whatever happens next."""
        (self.path / "run").unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the folder."""
        shutil.rmtree(self.path, ignore_errors=True)

    def take_output(self, lock: IO[str], holder: str) -> None:
        """Take the lock, and end every other run. Raises BlockingIOError if one is at work, or has overtaken this."""
        with open(self.path.with_name(TASKS_LOCK), "a") as tasks:
            for each in (lock, tasks):
                fcntl.flock(each, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self.load().replaces != self.load().assignment.output.manifest_stamp():
                raise BlockingIOError
            for other in set(self.all_in(self.path.parent)) - {self}:
                other.remove()
        lock.truncate(0)
        print(holder, end="", file=lock, flush=True)

    def has_output(self) -> bool:
        """Whether the command still holds the output for this run."""
        return _is_held(self.path.with_name(LOCK)) and self.path.exists()

    @contextmanager
    def taking_part(self) -> Iterator[bool]:
        """Whether a task should do its work. While it does, no other run can take the output."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError):
                fcntl.flock(
                    stack.enter_context(open(self.path.with_name(TASKS_LOCK))), fcntl.LOCK_SH
                )
            if not self.has_output():
                self.end(Outcome("The command that started this run has gone."))
            yield not self.is_over()


def wait_for_output(work: Path, tell: Callable[[str], None]) -> None:
    """Until no run is at work there. `tell` gets the holder's name, unless the wait is only a moment."""
    for turn in count():
        if not (_is_held(work / LOCK) or _is_held(work / TASKS_LOCK)):
            return
        if turn == 10:
            tell((work / LOCK).read_text())
        time.sleep(0.02)


def _is_held(path: Path) -> bool:
    try:
        with open(path, "r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
