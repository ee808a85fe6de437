"""One attempt at a job, as files in `_work/` from which any process can take up any of its tasks.

run.COMMAND.HASH/
    run         The job and all that it is to read, pickled. HASH is of these bytes.
    command     Locked while the command lives. It names the command once that has the lock on the output.
    round-N     The tasks of each round, once the round before it is done.
    progress-*  A byte for each task of a stage.
    outcome     How the run ended.
"""

import fcntl
import os
import pickle
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.dag.assignment import Assignment, Snapshot
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.parcel import Prepared
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.formats.paths import current_stamp
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.pipeline import Advance, Fingerprints, Pipeline, Step
from luigi_mapreduce.store import reads
from luigi_mapreduce.store.output import Manifest
from luigi_mapreduce.store.record import RunRecord
from luigi_mapreduce.store.work import Store
from luigi_mapreduce.views.progress import StageProgress

T = TypeVar("T")
# A result this small, or one of a pipeline, keeps its typed rows unasked: by the time that a job wants them, its
# input may have expired.
ALWAYS_TYPED_BYTES = MB
PLAIN_CORE = "The compiled core is not installed, so this ran more slowly. Install a C++ compiler, and reinstall."
LOCK, TASKS_LOCK = "lock", "lock.tasks"


class Planned(NamedTuple):
    """A step, and whether an earlier run has done it."""

    step: Step
    is_reused: bool


class Outcome(msgspec.Struct):
    """How a run ended: with a summary, with a failure, or with a need to start again."""

    summary: list[str] = []
    warning: str = ""
    failure: str = ""
    starts_again: bool = False
    input_change: str = ""
    attempt: int = 1


@dataclass
class Run:
    """All that a run's tasks need."""

    assignment: Assignment
    prepared: Prepared
    snapshot: Snapshot
    fingerprints: Fingerprints
    reasons: list[str]
    command: Command
    started: float
    earlier_command: str | None = None
    """The one that made the result which this run set out to replace."""
    attempt: int = 1
    cores: int | None = None
    surroundings: dict[str, str] | None = None
    """Hashes of the command's variables and settings, for an assistant to compare with its own."""
    reporters: bytes = b""
    """The job's line to luigid, pickled."""

    @property
    def id(self) -> str:
        """Marks the targets that this run makes."""
        return digest(self.command.id, self.started)[:12]

    def pipeline(self, job: Any, advance: Advance = lambda _: None) -> Pipeline:
        """The stages of an unpacked job, here or on Hadoop."""
        pipeline = self.assignment.pipeline(job, self.prepared.parcel, self.snapshot, self.fingerprints, self.id)
        if self.assignment.remote is None:
            return pipeline
        from luigi_mapreduce.dag.hadoop import on_hadoop

        return on_hadoop(pipeline, job, self.assignment, self.prepared, self.snapshot, self._presentation(job), advance)

    def plan(self, pipeline: Pipeline, number: int) -> list[Planned]:
        """A round's tasks. A target that cannot be reused is removed, so one that exists is right."""
        planned = [Planned(step, pipeline.is_done(step)) for step in next(islice(pipeline.rounds(), number, None), [])]
        pipeline.store.remove(step.target for step, is_reused in planned if not is_reused)
        return planned

    def publish(self, job: Any, pipeline: Pipeline, advance: Advance = lambda _: None) -> RunRecord:
        """Merge, and keep with the result all that its tasks read."""
        from luigi_mapreduce.kernels import core
        from luigi_mapreduce.views.report import render

        assignment, store, targets = self.assignment, pipeline.store, pipeline.targets()
        store.remove(set(store.names()) - targets)
        work = pipeline.work()
        work.counters.update(job.earlier_counters())
        size = sum(store.size(name) for name in targets if name.startswith(("reduce", "hadoop")))
        keeps_rows = not work.remote_result and (assignment.is_in_pipeline or size <= ALWAYS_TYPED_BYTES)
        presentation = self._presentation(job, keeps_rows)
        notes = [*self.snapshot.notes, *([PLAIN_CORE] if pipeline.kernel.uses_core and not core.IS_COMPILED else [])]
        occasion = merge.Occasion(assignment.name, self.started, assignment.options, self.reasons, notes)
        manifest = Manifest(self.snapshot.request, self.command.id, remote=work.remote_fingerprint)
        manifest.typed_rows_on_cluster = bool(work.remote_result) and assignment.keeps_typed_rows
        of_tasks = {name: store.entry(name).reads for name in targets}
        with assignment.output.publishing(manifest) as publication:
            with pipeline.recording() as of_merge:
                record = merge.merge(pipeline.kernel, work, presentation, occasion, publication, render, advance)
            manifest.reads, outdated = reads.merged([*of_tasks.values(), of_merge])
            if outdated:
                raise InputChanged(f"{reads.label(outdated[0])} changed while it was being read.")
            # What cannot be checked served to resume this run, and must not serve the next.
            store.remove(name for name, each in of_tasks.items() if reads.UNSEEN in map(reads.kind_of, each))
            store.remove(store.names("text"))  # Finding the lines of bad records may have unpacked some input.
        return record

    def check_surroundings(self, store: Store, target: str) -> None:
        """Refuse work that was done with other variables or settings than the command's."""
        for key, value in store.entry(target).reads.items():
            expected = (self.surroundings or {}).get(key, reads.MISSING)
            if self.surroundings and reads.kind_of(key) in ("variable", "setting") and value != expected:
                store.remove([target])
                raise RunError(f"The job reads {reads.label(key)}, which is not the same for an assistant as here.")

    def is_overtaken(self) -> bool:
        """Whether a local input has changed since it was listed."""
        return any("://" not in path and current_stamp(path) != was for path, was in self.snapshot.inputs)

    def _presentation(self, job: Any, keeps_rows: bool = False) -> merge.Presentation:
        keeps_rows |= self.assignment.keeps_typed_rows
        return merge.Presentation(job.columns, job.chart, job.notes, self.assignment.export, keeps_rows)


@dataclass(frozen=True)
class RunFolder:
    """A run's files."""

    path: Path

    @classmethod
    def create(cls, run: Run) -> "RunFolder":
        """Only its owner can look inside, since the job's state may hold secrets."""
        data = pickle.dumps(run)
        path = run.assignment.output.work / f"run.{run.command.id}.{digest(data)}"
        path.mkdir(0o700)
        (path / "room").write_bytes(bytes(4 * KB))
        (path / "run").write_bytes(data)
        return cls(path)

    @classmethod
    def all_in(cls, work: Path, command: str = "?" * 10) -> list["RunFolder"]:
        """The runs of one command, or of any."""
        return [cls(path) for path in work.glob(f"run.{command}.{'[0-9a-f]' * 32}")]

    def load(self) -> Run:
        """Only the very bytes that the folder is named after are unpickled."""
        return _load(self.path)

    def round(self, number: int) -> list[Planned] | None:
        """None if it is not planned yet."""
        return self._read(f"round-{number}", list[Planned])

    def write_round(self, number: int, planned: list[Planned]) -> None:
        """Store a round's tasks."""
        (draft := self.path / "draft").write_bytes(msgspec.msgpack.encode(planned))
        draft.rename(self.path / f"round-{number}")  # Not synced: a run does not outlast a crash.

    def advancer(self, stage: str, number: int) -> Advance:
        """Takes the share of a task that is done."""

        def advance(share: float) -> None:
            with suppress(OSError), open(self.path / f"progress-{stage}", "r+b", opener=_creating) as file:
                file.seek(number)
                file.write(bytes([max(1, min(100, int(100 * share)))]))

        return advance

    def progress(self, known: dict[str, StageProgress]) -> dict[str, StageProgress]:
        """Bring each stage's progress up to date."""
        for path in sorted(self.path.glob("round-?")):
            planned = self._read(path.name, list[Planned]) or []
            for stage in dict.fromkeys(step.stage for step, _ in planned if step.stage not in known):
                tasks = [each for each in planned if each.step.stage == stage]
                known[stage] = StageProgress([step.size for step, _ in tasks], [each.is_reused for each in tasks])
        for stage, progress in known.items():
            with suppress(OSError):
                progress.update([each / 100 for each in (self.path / f"progress-{stage}").read_bytes()])
        return known

    def outcome(self) -> Outcome | None:
        """None while the run goes on."""
        return self._read("outcome", Outcome)

    def end(self, outcome: Outcome) -> None:
        """The first outcome stands. It is written into room set aside for it, since the disk may be full."""
        with suppress(FileNotFoundError), open(self.path / "room", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not self.is_over():
                file.write(msgspec.msgpack.encode(outcome))
                file.truncate()
                file.flush()
                os.rename(self.path / "room", self.path / "outcome")

    def is_over(self) -> bool:
        """Whether there is nothing left for a task to do."""
        return (self.path / "outcome").exists() or not self.path.exists()

    def holder(self) -> str | None:
        """The command's name if it holds the output, nothing if it waits for that, and None if it is gone."""
        with suppress(FileNotFoundError), open(self.path / "command") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
        return None

    @contextmanager
    def taking_part(self) -> Iterator[bool]:
        """Whether a task should do its work. While it does, no other run can take the output."""
        while self.holder() == "" and not self.is_over():
            time.sleep(0.02)
        with ExitStack() as stack:
            with suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(open(self.path.parent / TASKS_LOCK)), fcntl.LOCK_SH)
            if self.holder() is None:
                self.end(Outcome(failure="The command that started this run has gone."))
            yield not self.is_over()

    def wait_for_release(self) -> None:
        """Until the command has cleared its progress bars, and let go of the output."""
        with suppress(FileNotFoundError), open(self.path / "command") as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def forget_job(self) -> None:
        """Leave none of the job's state on disk, whatever happens next."""
        (self.path / "run").unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the folder."""
        shutil.rmtree(self.path, ignore_errors=True)

    def _read(self, name: str, kind: type[T]) -> T | None:
        with suppress(FileNotFoundError):
            return msgspec.msgpack.decode((self.path / name).read_bytes(), type=kind)
        return None


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


@lru_cache(maxsize=4)
def _load(path: Path) -> Run:
    data = (path / "run").read_bytes()
    if not path.name.endswith(digest(data)):
        raise InputChanged(f"{path} was damaged during the run.")
    return pickle.loads(data)  # type: ignore[no-any-return]
