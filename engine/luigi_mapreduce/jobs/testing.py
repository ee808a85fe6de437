"""Running a job on a few lines, for a test of one's own."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from luigi_mapreduce import frames
from luigi_mapreduce.counters import Grouped
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.publish import publish
from luigi_mapreduce.formats.write.rows import typed_rows
from luigi_mapreduce.jobs import resolve
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.plan import JobSpec, Sink, Source
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.storage.output import Output


@dataclass(frozen=True)
class RunJobResult:
    """What `run_job` returns."""

    rows: list[tuple[Any, ...]]
    counters: Grouped
    text: str
    """The content of result.tsv."""


def run_job(
    job: Job | type[Job], lines: Iterable[str] | Mapping[str, Iterable[str] | bytes]
) -> RunJobResult:
    """Run the five stages in this process, on lines or on `{file name: lines or bytes}`.

    A failure raises RunError.
    """
    job = job() if isinstance(job, type) else job
    files = lines if isinstance(lines, Mapping) else {"input.txt": lines}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in files.items():
            _write_lines(folder / "in" / name, content)
        sink = Sink(folder / "out", folder / "out" / "result.tsv")
        source = Source((str(folder / "in"),), resolve.read_options(job))
        counters = _run(job, resolve.standalone_spec(job, source, sink))
        stored = Output.of(sink).typed_rows.read_bytes().splitlines()
        rows = [row for line in stored for row in typed_rows(frames.from_line(line))]
        text = sink.result.read_bytes().decode(errors="surrogateescape")
        return RunJobResult(rows, counters, text)


def _write_lines(path: Path, lines: Iterable[str] | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(lines, bytes):
        path.write_bytes(lines)
        return
    lines = [lines] if isinstance(lines, str) else lines
    path.write_bytes("".join(line.removesuffix("\n") + "\n" for line in lines).encode())


def _run(job: Job, spec: JobSpec) -> Grouped:
    """Give each task a job of its own, as a worker does."""
    Output.of(spec.sink).create()
    attempt, load_job = Attempt.in_this_process(job, spec)
    for tasks in LocalRunner(spec, attempt.context(load_job())).stages():
        for task in tasks:
            LocalRunner(spec, attempt.context(load_job())).execute(task)
    loaded = load_job()
    context = attempt.context(loaded)
    return publish(attempt, loaded, context, LocalRunner(spec, context)).counters
