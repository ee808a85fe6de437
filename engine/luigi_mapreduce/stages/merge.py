"""Merge: the partitions in key order as the result, then the files that describe it, and `_SUCCESS` last."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from heapq import nlargest
from typing import IO, Any, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames, sorting
from luigi_mapreduce.counters import Counters, grouped
from luigi_mapreduce.formats import tsv
from luigi_mapreduce.formats.paths import shown
from luigi_mapreduce.formats.rows import TEXT, field_names, text_of, visible
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.kernels.base import HEAVY_KEYS, Kernel
from luigi_mapreduce.store import output
from luigi_mapreduce.store.chart import Chart
from luigi_mapreduce.store.commit import Draft
from luigi_mapreduce.store.output import Publication
from luigi_mapreduce.store.record import (
    STAGES,
    InputRecord,
    RejectedRecord,
    ResultRecord,
    RunRecord,
    StageCount,
    TaskRecord,
)
from luigi_mapreduce.store.work import Store
from luigi_mapreduce.version import __version__

SHOWN_ROWS, SHOWN_FIELDS, SHOWN_TEXT = 20, 20, 200
SHOWN_FILES, SHOWN_READINGS = 5, 50
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


@dataclass
class Work:
    """What the stages before Merge did, here or on Hadoop."""

    counters: Counters
    inputs: list[InputRecord]
    tasks: list[TaskRecord]
    rejected: Iterable[RejectedRecord]
    # Each gives one partition's rows, in order.
    partitions: Sequence[Callable[[], Iterator[pl.DataFrame]]] = ()
    heavy_keys: list[tuple[str, int]] = field(default_factory=list)
    application: str | None = None
    # Hadoop's own tasks, which have no TaskRecord.
    stages: dict[str, StageCount] = field(default_factory=dict)
    # Set where the rows stay on HDFS.
    remote_result: ResultRecord | None = None
    remote_fingerprint: str = ""


@dataclass(frozen=True)
class Presentation:
    """How a job wants its result written and shown."""

    columns: Any
    chart: Callable[[pl.LazyFrame], Chart | None]
    notes: Callable[[Counters], list[str]]
    export: str | None
    keeps_typed_rows: bool


class Occasion(NamedTuple):
    """Which job ran, when and why, for run.json."""

    job: str
    started: float
    options: dict[str, str]
    reasons: list[str]


def merge(
    kernel: Kernel,
    work: Work,
    presentation: Presentation,
    occasion: Occasion,
    publication: Publication,
    render: Callable[[RunRecord], str],
    advance: Callable[[float], None],
) -> RunRecord:
    """Draft the result and the files that describe it. `render` makes the report."""
    started, folder = time.time(), publication.output.folder
    result = work.remote_result or _write_result(kernel, work, presentation, publication, advance)
    first_rejected = _write_rejected(work.rejected, publication.draft(folder / output.REJECTED))
    counters = grouped(work.counters, always=names.ALWAYS_SHOWN)
    counters_file, report_file, run_file = (
        publication.draft(folder / name) for name in (output.COUNTERS, output.REPORT, output.RUN)
    )
    tasks = [*work.tasks, TaskRecord("merge", 0, False, started, time.time() - started)]
    record = RunRecord(
        generator=output.GENERATOR,
        version=__version__,
        job=occasion.job,
        backend="hadoop" if work.application else "local",
        started=datetime.fromtimestamp(occasion.started).astimezone().isoformat(timespec="seconds"),
        seconds=round(time.time() - occasion.started, 3),
        options=occasion.options,
        reasons=occasion.reasons,
        stages={stage: _count(task for task in tasks if task.stage == stage) for stage in STAGES} | work.stages,
        inputs=work.inputs,
        result=result,
        notes=presentation.notes(work.counters),
        first_rejected=first_rejected,
        heavy_keys=nlargest(HEAVY_KEYS, work.heavy_keys, key=lambda pair: pair[1]),
        counters=counters,
        tasks=[replace(task, start=task.start and round(task.start - occasion.started, 3)) for task in tasks],
        application=work.application,
        files=[*(publication.output.name(draft.path) for draft in publication.drafts), output.SUCCESS],
    )
    counters_file.write(_json(counters))
    report_file.write(render(record).encode())
    run_file.write(_json(record))
    return record


def describe_inputs(kernel: Kernel, files: Iterable[tuple[str, int, Reading | None]]) -> list[InputRecord]:
    """Group files, given by name and size, by how they were read."""
    alike: dict[Reading | None, InputRecord] = {}
    for name, size, reading in files:
        if reading not in alike and len(alike) >= SHOWN_READINGS:
            reading = None
        if reading not in alike:
            alike[reading] = InputRecord([], 0, 0, reading.describe(kernel.form)[:1000] if reading else "")
        record = alike[reading]
        record.files, record.size = record.files + 1, record.size + size
        if len(record.names) < SHOWN_FILES:
            record.names.append(shown(name))
    return list(alike.values())


def task_record(store: Store, stage: str, index: int, name: str) -> TaskRecord:
    """How a stored target came about. Its start is by the clock, until `merge` counts it from the run's."""
    entry = store.entry(name)
    if entry.run_id != store.run_id:
        return TaskRecord(stage, index, True, size=store.size(name))
    return TaskRecord(stage, index, False, entry.started, round(entry.seconds, 3), store.size(name))


def first_rows(text: bytes, count: int) -> list[list[str]]:
    lines = text.split(b"\n", count)[:-1]
    return [[each[:SHOWN_TEXT] for each in line.decode().split("\t", SHOWN_FIELDS)[:SHOWN_FIELDS]] for line in lines]


def _write_result(
    kernel: Kernel, work: Work, presentation: Presentation, publication: Publication, advance: Callable[[float], None]
) -> ResultRecord:
    path = publication.output.result
    record = ResultRecord(str(path), columns=list(presentation.columns))
    empty = [rows for partition in work.partitions if (rows := next(partition(), None)) is not None][:1]

    def merged() -> Iterator[pl.DataFrame]:
        yield from (rows.clear() for rows in empty)
        yield from sorting.merge([partition() for partition in work.partitions], kernel.result_order, kernel.budget)

    with ExitStack() as stack:
        file: IO[bytes] = publication.draft(path).file
        if path.suffix in COMPRESSED:
            from xopen import xopen

            file = stack.enter_context(xopen(file, "wb", threads=0, format=path.suffix[1:]))
        typed = publication.draft(publication.output.typed_rows) if presentation.keeps_typed_rows else None
        written = 0
        for rows in kernel.finish(merged):
            written += file.write(text := text_of(rows))
            if len(record.first_rows) < SHOWN_ROWS:
                record.first_rows += first_rows(text, SHOWN_ROWS - len(record.first_rows))
                record.columns = record.columns or (visible(rows).columns if TEXT not in rows.columns else [])
            if typed and rows.height:
                typed.write(frames.to_line(rows))
            record.rows += rows.height
            advance(record.rows / max(1, work.counters[names.REDUCE_OUTPUT]))
    work.counters[names.BYTES_WRITTEN] = written
    record.columns = record.columns or field_names(max(map(len, record.first_rows), default=2))
    if presentation.export:
        from luigi_mapreduce.formats.export import export

        draft = publication.draft(publication.output.export(presentation.export))
        export(presentation.export, lambda: kernel.finish(merged), presentation.columns, record.rows, draft)
    if record.rows:
        record.chart = presentation.chart(frames.lazy(lambda: (rows for each in work.partitions for rows in each())))
    return record


def _write_rejected(rejected: Iterable[RejectedRecord], draft: Draft) -> list[RejectedRecord]:
    first: list[RejectedRecord] = []
    for each in rejected:
        draft.write(f"{tsv.line(msgspec.structs.astuple(each))}\n".encode())
        if len(first) < SHOWN_ROWS:
            first.append(replace(each, reason=each.reason[:SHOWN_TEXT], text=each.text[:SHOWN_TEXT]))
    return first


def _count(tasks: Iterable[TaskRecord]) -> StageCount:
    reused = [task.reused for task in tasks]
    return StageCount(ran=reused.count(False), reused=reused.count(True))


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
