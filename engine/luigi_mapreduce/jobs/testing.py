"""Running a job on a few lines, for a test of one's own."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from luigi_mapreduce import frames
from luigi_mapreduce.counters import Grouped
from luigi_mapreduce.dag.command import Command
from luigi_mapreduce.dag.prepare import prepare
from luigi_mapreduce.dag.publish import publish
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.formats.write.rows import typed_rows
from luigi_mapreduce.jobs import places
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.stages.pipeline import Fingerprints
from luigi_mapreduce.storage.output import Output


@dataclass(frozen=True)
class RunJobResult:
    """What `run_job` gives."""

    rows: list[tuple[Any, ...]]
    counters: Grouped
    text: str
    """The content of result.tsv."""


def run_job(
    job: Job | type[Job], lines: Iterable[str] | Mapping[str, Iterable[str]]
) -> RunJobResult:
    """Run the five stages in this process, on lines or on `{file name: lines}`. A failure raises RunError."""
    job = job() if isinstance(job, type) else job
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in (
            lines if isinstance(lines, Mapping) else {"input.txt": lines}
        ).items():
            (path := folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            content = [content] if isinstance(content, str) else content
            path.write_bytes("".join(line.removesuffix("\n") + "\n" for line in content).encode())
        output = Output(folder / "out", folder / "out" / "result.tsv")
        counters = _run(job, str(folder / "in"), output)
        rows = [
            row
            for line in output.typed_rows.read_bytes().splitlines()
            for row in typed_rows(frames.from_line(line))
        ]
        return RunJobResult(
            rows,
            counters,
            output.result.read_bytes().decode(errors="surrogateescape"),
        )


def _run(job: Job, source: str, output: Output) -> Grouped:
    """Each step gets a job of its own, as it does in a worker."""
    output.create()
    assignment = places.assignment_alone(job, source, output)
    prepared = prepare(job, "")
    snapshot = assignment.snapshot(assignment.listing(), prepared)
    run = Run(assignment, prepared, snapshot, Fingerprints("", ""), [], Command.new(), time.time())

    def unpacked() -> Any:
        return prepared.parcel.unpack(type(job))

    for steps in run.pipeline(unpacked()).rounds():
        for step in steps:
            run.pipeline(unpacked()).execute(step)
    return publish(run, last := unpacked(), run.pipeline(last)).counters
