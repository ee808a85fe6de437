"""An attempt as files in `_work/`, from which any process can take up any of its tasks.

lock                    Held by the invocation whose attempt has the output. It names that.
lock.tasks              Shared by the tasks at work, which may outlive a killed invocation.
run.INVOCATION.NUMBER.HASH/
    run                 The pickled Attempt. HASH is of these bytes.
    stage-N             The tasks of each stage, once the stage before it is done.
    tasks-*, progress-* How far each stage is, as `views.progress.Board` keeps it.
    room                Set aside for the outcome, since the disk may be full by then.
    outcome             What `room` is renamed to.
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
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages.task import Task

LOCK = "lock"
TASKS_LOCK = "lock.tasks"
HANDOVER = 10  # seconds
ANY_INVOCATION = "?" * 10


class Outcome(NamedTuple):
    """How an attempt ended: with a summary, with an input that changed, or else with a failure."""

    complaint: str
    summary: tuple[str, ...] = ()
    input_changed: bool = False


class AttemptDirectory(NamedTuple):
    """An attempt's files. The attempt is over once it has an outcome, or its directory is gone."""

    path: Path

    @classmethod
    def create(cls, attempt: Attempt, number: int) -> "AttemptDirectory":
        """Save an attempt where only its owner can look, since a job's state may hold secrets."""
        data = pickle.dumps(attempt)
        path = attempt.output.work / f"run.{attempt.invocation.id}.{number}.{digest(data)}"
        path.mkdir(0o700)
        with suppress(FileNotFoundError):  # Another attempt has just taken the output.
            (path / "run").write_bytes(data)
            (path / "room").write_bytes(bytes(4 * KB))
        return cls(path)

    @classmethod
    def all_in(cls, work: Path, invocation_id: str = ANY_INVOCATION) -> list["AttemptDirectory"]:
        """Return the attempts of one invocation, or of any."""
        return [cls(path) for path in work.glob(f"run.{invocation_id}.*{'[0-9a-f]' * 32}")]

    @property
    def number(self) -> int:
        """Return which attempt of its invocation this is, from 1."""
        return int(self.path.name.split(".")[2])

    @lru_cache(maxsize=4)  # noqa: B019 - a tuple
    def load(self) -> Attempt:
        """Unpickle the attempt, but only from the very bytes that the directory is named after."""
        data = (self.path / "run").read_bytes()
        if not self.path.name.endswith(digest(data)):
            raise InputChanged(f"{self.path} was damaged during the run.")
        attempt: Attempt = pickle.loads(data)
        return attempt

    def stage(self, number: int) -> list[Task]:
        """Return the tasks of a stage. There are none until it is planned."""
        try:
            data = (self.path / f"stage-{number}").read_bytes()
        except FileNotFoundError:
            return []
        return msgspec.json.decode(data, type=list[Task])

    def write_stage(self, number: int, tasks: list[Task]) -> None:
        """Save the tasks of a stage. They are not synced, since no attempt outlasts a crash."""
        temporary = self.path / "draft"
        temporary.write_bytes(msgspec.json.encode(tasks))
        temporary.rename(self.path / f"stage-{number}")

    def outcome(self) -> Outcome | None:
        """Return how the attempt ended, or None while it goes on or if it was cut short."""
        try:
            return msgspec.json.decode((self.path / "outcome").read_bytes(), type=Outcome)
        except FileNotFoundError:
            return None

    def end(self, outcome: Outcome) -> None:
        """End the attempt. The first outcome stands."""
        with suppress(FileNotFoundError), open(self.path / "room", "r+b") as room:
            fcntl.flock(room, fcntl.LOCK_EX)
            if not self.is_over():
                room.write(msgspec.json.encode(outcome))
                room.truncate()
                (self.path / "room").rename(self.path / "outcome")
        self.forget_job()

    def is_over(self) -> bool:
        """Return True if there is nothing left for a task to do."""
        return not (self.path / "room").exists()

    def forget_job(self) -> None:
        """Leave none of the job's state on disk, whatever happens next."""
        (self.path / "run").unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the directory."""
        shutil.rmtree(self.path, ignore_errors=True)

    def take_output(self, lock: IO[str], holder: str) -> None:
        """Take the lock, and end every other attempt.

        Raises BlockingIOError if another is at work, or has published since this one was planned.
        """
        with open(self.path.with_name(TASKS_LOCK), "a") as tasks_lock:
            for each in (lock, tasks_lock):
                fcntl.flock(each, fcntl.LOCK_EX | fcntl.LOCK_NB)
            attempt = self.load()
            if attempt.replaces != attempt.output.manifest_stamp():
                raise BlockingIOError
            for other in set(self.all_in(self.path.parent)) - {self}:
                other.remove()
        lock.truncate(0)
        print(holder, end="", file=lock, flush=True)

    def has_output(self) -> bool:
        """Return True if the invocation still holds the output for this attempt."""
        return _is_held(self.path.with_name(LOCK)) and self.path.exists()

    def is_looked_after(self) -> bool:
        """Return True if a process holds the output for this attempt, or did a moment ago."""
        try:
            return self.has_output() or time.time() - self.path.stat().st_mtime < HANDOVER
        except FileNotFoundError:
            return False

    @contextmanager
    def taking_part(self) -> Iterator[bool]:
        """Give True if a task should do its work. Meanwhile no other attempt takes the output."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError):
                lock = stack.enter_context(open(self.path.with_name(TASKS_LOCK)))
                fcntl.flock(lock, fcntl.LOCK_SH)
            if not self.has_output():
                self.end(Outcome("The command that started this run has gone."))
            yield not self.is_over()


def wait_for_output(work: Path, announce: Callable[[str], None]) -> None:
    """Wait until no attempt is at work. `announce` gets the holder's name, unless that is soon."""
    for turn in count():
        if not (_is_held(work / LOCK) or _is_held(work / TASKS_LOCK)):
            return
        if turn == 10:
            announce((work / LOCK).read_text())
        time.sleep(0.02)


def _is_held(path: Path) -> bool:
    try:
        with open(path, "r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
