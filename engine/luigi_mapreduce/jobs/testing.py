"""Running a job on a few records, for a test of one's own."""

import io
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import frames
from luigi_mapreduce.counters import Grouped
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.kind import hook, input_names
from luigi_mapreduce.dag.publish import publish
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.formats.base import JsonLines
from luigi_mapreduce.formats.table.table import Table
from luigi_mapreduce.formats.write import rows as result_rows
from luigi_mapreduce.formats.write.result_types import Columns, result_table
from luigi_mapreduce.jobs import named_inputs, resolve
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.plan import ONLY_INPUT, JobSpec, Sink, Source
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.record import RejectedRecord

Records = Iterable[Any] | pl.DataFrame | pl.LazyFrame
"""Lines, tuples, dicts or a frame."""


@dataclass(frozen=True)
class RunJobResult:
    """What `run_job` returns."""

    rows: list[tuple[Any, ...]]
    """A tuple for each row of the result, with the values' types."""
    counters: Grouped
    """The counters, by group and name."""
    text: str
    """The content of result.tsv."""
    rejected: list[RejectedRecord]
    """The bad records that were let through, each with its `file`, `line`, `reason` and `text`."""
    _stored_rows: list[pl.DataFrame] = field(repr=False, compare=False)
    _columns: Columns = field(repr=False, compare=False)

    @property
    def frame(self) -> pl.DataFrame:
        """The rows as a DataFrame with named columns, which `run_job` takes for the next job."""
        table = result_table(lambda: iter(self._stored_rows), self._columns)
        return pl.concat(table.frames())


def run_job(job: Job | type[Job], lines: Records | Mapping[str, Any]) -> RunJobResult:
    """Run a job on a few records in this process, and return a RunJobResult.

    The input is lines, tuples, dicts, a frame, or `{file name: lines or bytes}`. A join takes a
    dict with one of those for each input. The job's `requires()` and `output()` are not used. A
    failure raises RunError. If the job's code raised an error other than BadRecord, that is its
    `__cause__`.
    """
    job = job() if isinstance(job, type) else job
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sources = {
            name: _stored(job, name, content, folder / "in" / name)
            for name, content in _by_input(job, lines).items()
        }
        sink = Sink(folder / "out", folder / "out" / "result.tsv")
        try:
            counters, rejected = _run(job, resolve.standalone_spec(job, sources, sink))
        except pl.exceptions.PolarsError as error:
            raise RunError(explain(error)) from error
        stored = list(map(frames.from_line, Output.of(sink).typed_rows.read_bytes().splitlines()))
        rows = [row for frame in stored for row in result_rows.typed_rows(frame)]
        text = sink.result.read_bytes().decode(errors="surrogateescape")
        # The scratch folder means nothing to the caller.
        rejected = [
            replace(each, file=each.file.rpartition(folder.name + "/in/")[2]) for each in rejected
        ]
        return RunJobResult(rows, counters, text, rejected, stored, hook(job, "columns", ()))


def _by_input(job: Job, given: Any) -> dict[str, Any]:
    if not resolve.is_join(job):
        return {ONLY_INPUT: given}
    named_inputs.check_formats(job)
    names = input_names(job)
    if not isinstance(given, Mapping) or given.keys() != set(names):
        raise RunError(f"Give {job.task_family} a dict with the keys {', '.join(names)}.")
    return {name: given[name] for name in names}


def _stored(job: Job, name: str, content: Any, folder: Path) -> Source:
    """Write one input's files, in the form in which the job would meet it in a pipeline."""
    if isinstance(content, Mapping):
        files = content
    elif isinstance(content, str | bytes):
        files = {"input.txt": content}
    else:
        is_frame = isinstance(content, pl.DataFrame | pl.LazyFrame)
        records = content.lazy().collect() if is_frame else list(content)
        is_text = not is_frame and all(isinstance(each, str) for each in records)
        # A join's empty list may stand for rows, whose mapper could take no line.
        is_empty_side = name != ONLY_INPUT and is_text and not records
        if (is_empty_side or not is_text) and resolve.wants_typed_rows(job, name):
            path = folder / "rows"
            _write_lines(path, b"" if is_text else frames.to_line(_as_upstream_rows(records)))
            return Source((str(path),), upstream_results={str(path): str(path)})
        form = job.input_format if name == ONLY_INPUT else job.input_format[name]
        files = {"input.txt": records} if is_text else _as_file(records, form)
    for file, lines in files.items():
        _write_lines(folder / file, lines)
    return Source((str(folder),), resolve.read_options(job))


def _has_columns(records: list[Any] | pl.DataFrame) -> bool:
    return isinstance(records, pl.DataFrame) or isinstance(records[0], Mapping)


def _as_upstream_rows(records: list[Any] | pl.DataFrame) -> pl.DataFrame:
    """Return dicts or a frame as a frame job's rows, and tuples as a record job's."""
    if _has_columns(records):
        return pl.DataFrame(records, infer_schema_length=None)
    schema = dict.fromkeys([result_rows.TEXT, result_rows.ROW, result_rows.SHAPE], pl.Binary)
    written = pl.DataFrame(list(map(result_rows.written, records)), schema, orient="row")
    return written.cast({result_rows.TEXT: pl.String})


def _as_file(records: list[Any] | pl.DataFrame, form: Any) -> dict[str, bytes]:
    """Return the name and the bytes of a file that gives these records to a format."""
    is_frame = isinstance(records, pl.DataFrame)
    if isinstance(form, Table) and _has_columns(records):
        file = io.BytesIO()
        _as_upstream_rows(records).write_parquet(file)
        return {"input.parquet": file.getvalue()}
    if isinstance(records, pl.DataFrame) and isinstance(form, JsonLines):
        return {"input.jsonl": records.write_ndjson().encode()}
    if not is_frame and (isinstance(form, JsonLines) or _has_columns(records)):
        return {"input.jsonl": msgspec.json.Encoder().encode_lines(records)}
    return {"input.tsv": result_rows.text_of(_as_upstream_rows(records))}


def _write_lines(path: Path, lines: Iterable[str] | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(lines, bytes):
        path.write_bytes(lines)
        return
    lines = [lines] if isinstance(lines, str) else lines
    path.write_bytes("".join(line.removesuffix("\n") + "\n" for line in lines).encode())


def _run(job: Job, spec: JobSpec) -> tuple[Grouped, list[RejectedRecord]]:
    """Give each task a job of its own, as a worker does."""
    Output.of(spec.sink).create()
    attempt, load_job = Attempt.in_this_process(job, spec)
    for tasks in LocalRunner(spec, attempt.context(load_job())).stages():
        for task in tasks:
            LocalRunner(spec, attempt.context(load_job())).execute(task)
    loaded = load_job()
    context = attempt.context(loaded)
    runner = LocalRunner(spec, context)
    rejected = list(runner.result().rejected)
    return publish(attempt, loaded, context, runner).counters, rejected
