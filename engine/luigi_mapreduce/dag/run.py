"""One attempt at a job: all that its tasks need to know."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from luigi_mapreduce.dag.assignment import Assignment, Snapshot
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.isolation import Call
from luigi_mapreduce.dag.parcel import Prepared
from luigi_mapreduce.dag.prepare import prepare
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages.pipeline import Advance, Fingerprints, Pipeline
from luigi_mapreduce.storage.stamps import Stamp


@dataclass
class Run:
    """A job as it was when the run began, with the reasons for the run."""

    assignment: Assignment
    prepared: Prepared
    snapshot: Snapshot
    fingerprints: Fingerprints
    reasons: list[str]
    command: Command
    started: float
    replaces: Stamp | None = None
    """That of the manifest before the run was planned. If another run publishes meanwhile, this one is too old."""
    line_to_luigid: bytes = b""
    surroundings: Mapping[str, str] = field(default_factory=dict)
    """Hashes of the command's variables and settings, for an assistant to compare with its own."""

    @classmethod
    def of(cls, job: Any, assignment: Assignment, command: Command) -> "Run":
        """A run as it would be now."""
        started, state = time.time(), prepared(job, command)
        snapshot = assignment.snapshot(assignment.listing(), state)
        fingerprints = assignment.fingerprints(state, snapshot)
        return cls(
            assignment,
            state,
            snapshot,
            fingerprints,
            assignment.reasons(snapshot),
            command,
            started,
        )

    def local_pipeline(self, job: Any) -> Pipeline:
        """The stages of an unpacked job, on this machine."""
        run_id = digest(self.command.id, self.started)[:12]
        return self.assignment.pipeline(
            job, self.prepared.parcel, self.snapshot, self.fingerprints, run_id
        )

    def pipeline(self, job: Any, advance: Advance = lambda _: None) -> Pipeline:
        """The stages of an unpacked job, here or on Hadoop."""
        if self.assignment.remote is None:
            return self.local_pipeline(job)
        from luigi_mapreduce.dag.hadoop import on_hadoop

        return on_hadoop(
            self.local_pipeline(job), job, self.assignment, self.prepared, self.snapshot, advance
        )


def prepared(job: Any, command: Command) -> Prepared:
    """The job after `init_local`, which runs once in each command."""
    if job._prepared is None or job._prepared[0] != command.id:
        call = Call(partial(prepare, command=command.id), job, is_light=command.is_light)
        job._prepared = command.id, call.with_retries("init_local")
    return job._prepared[1]  # type: ignore[no-any-return]
