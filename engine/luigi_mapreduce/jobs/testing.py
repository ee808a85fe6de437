"""Running a job on a few lines, for a test of one's own."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.counters import Grouped, grouped
from luigi_mapreduce.formats.rows import typed_rows
from luigi_mapreduce.jobs.assignment import Assignment
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.store.output import Output


@dataclass(frozen=True)
class Outcome:
    rows: list[tuple[Any, ...]]
    counters: Grouped
    text: str
    """The content of result.tsv."""


def run_job(job: Job | type[Job], lines: Iterable[str] | Mapping[str, Iterable[str]]) -> Outcome:
    """Run the five stages in this process, on lines or on `{file name: lines}`. A failure raises RunError."""
    job = job() if isinstance(job, type) else job
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in (lines if isinstance(lines, Mapping) else {"input.txt": lines}).items():
            (path := folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            content = [content] if isinstance(content, str) else content
            path.write_bytes("".join(line.removesuffix("\n") + "\n" for line in content).encode())
        output = Output(folder / "out", folder / "out" / "result.tsv")
        output.create()
        assignment = Assignment(job.detached(), [str(folder / "in")], False, True, [], output, None, 1, "")
        assignment.job.init_local()
        run = assignment.start(assignment.snapshot(), [])
        run.pipeline.run_in_turn()
        work = run.publish()
        rows = [
            row for line in output.typed_rows.read_bytes().splitlines() for row in typed_rows(frames.from_line(line))
        ]
        return Outcome(
            rows,
            grouped(work.counters, names.ALWAYS_SHOWN),
            output.result.read_bytes().decode(errors="surrogateescape"),
        )
