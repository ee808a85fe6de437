"""run.json: what the last run that did work read, ran and made, for the summary and the report."""

from pathlib import Path

import msgspec

from luigi_mapreduce.counters import Grouped
from luigi_mapreduce.storage.chart import Chart

STAGES = ("split", "map", "shuffle", "reduce", "merge")


class StageCount(msgspec.Struct):
    """How many tasks of a stage ran, and how many were reused."""

    ran: int = 0
    reused: int = 0


class TaskRecord(msgspec.Struct):
    """`start` is in seconds from the start of the run. A reused task has no times."""

    stage: str
    index: int
    reused: bool
    start: float | None = None
    seconds: float | None = None
    size: int = 0


class InputRecord(msgspec.Struct):
    """Files that were read the same way. `names` holds the first few."""

    names: list[str]
    files: int
    size: int
    read_as: str


class RejectedRecord(msgspec.Struct):
    """A bad record, with where it is and why it is bad."""

    file: str
    line: str
    reason: str
    text: str


class ResultRecord(msgspec.Struct):
    """Where the result is, and enough of it to show."""

    path: str
    rows: int = 0
    columns: list[str] = []
    first_rows: list[list[str]] = []
    chart: Chart | None = None


class RunRecord(msgspec.Struct, kw_only=True):
    """All of run.json."""

    generator: str
    version: str
    job: str
    backend: str
    started: str
    seconds: float
    options: dict[str, str]
    reasons: list[str]
    stages: dict[str, StageCount]
    inputs: list[InputRecord]
    result: ResultRecord
    notes: list[str]
    first_rejected: list[RejectedRecord]
    heavy_keys: list[tuple[str, int]]
    counters: Grouped
    tasks: list[TaskRecord]
    application: str | None
    files: list[str]

    @property
    def cluster(self) -> str:
        """Return the cluster that the job ran on, if any, as a summary names it."""
        return {"hadoop": f"Hadoop ({self.application})", "dask": "Dask"}.get(self.backend, "")


def load(path: Path) -> RunRecord:
    """Read a run.json."""
    return msgspec.json.decode(path.read_bytes(), type=RunRecord)
