"""Merge: the partitions in key order as the result, then the files that describe it, and `_SUCCESS` last."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from heapq import nlargest
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames, sorting
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.counters import Counters, grouped
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.formats.write import export, tsv
from luigi_mapreduce.formats.write.result_types import Columns, Rows
from luigi_mapreduce.formats.write.rows import TEXT, field_names, text_of, visible
from luigi_mapreduce.kernels.base import HOT_KEYS, Kernel
from luigi_mapreduce.plan import FileType
from luigi_mapreduce.storage.chart import Chart
from luigi_mapreduce.storage.commit import TemporaryFile
from luigi_mapreduce.storage.committer import OutputCommitter
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.output import (
    COUNTERS,
    GENERATOR,
    REJECTED,
    REPORT,
    RUN,
    SUCCESS,
)
from luigi_mapreduce.storage.record import (
    STAGES,
    InputRecord,
    RejectedRecord,
    ResultRecord,
    RunRecord,
    StageCount,
    TaskRecord,
)
from luigi_mapreduce.version import __version__

SHOWN_ROWS, SHOWN_FIELDS, SHOWN_TEXT = 1000, 20, 200
SHOWN_REJECTED = 20
SHOWN_FILES, SHOWN_READINGS = 5, 50


@dataclass
class JobResult:
    """What the stages before Merge did, here or on Hadoop."""

    counters: Counters
    inputs: list[InputRecord]
    tasks: list[TaskRecord]
    rejected: Iterable[RejectedRecord]
    # Each gives one partition's rows, in order.
    partitions: Sequence[Callable[[], Iterator[pl.DataFrame]]] = ()
    hot_keys: list[tuple[str, int]] = field(default_factory=list)
    application: str | None = None
    # Hadoop's own tasks, which have no TaskRecord.
    stages: dict[str, StageCount] = field(default_factory=dict)
    # Set where the rows stay on HDFS.
    remote_result: ResultRecord | None = None
    remote_fingerprint: str = ""
    layouts: Sequence[Schema | None] = ()
    reads: Sequence[dict[str, str]] = ()
    """What the job's code read in each task."""
    targets: set[str] = field(default_factory=set)
    """The work files that are worth keeping after a success."""
    size: int = 0
    """The bytes of the partitions' rows."""


@dataclass(frozen=True)
class OutputOptions:
    """How a job wants its result written and shown."""

    columns: Columns
    chart: Callable[[pl.LazyFrame], Chart | None]
    notes: Callable[[Counters], list[str]]
    export: str | None
    keeps_typed_rows: bool


class AttemptMetadata(NamedTuple):
    """Which job ran, when and why, for run.json."""

    job: str
    started: float
    options: dict[str, str]
    reasons: list[str]
    notes: Sequence[str] = ()


def merge(
    kernel: Kernel,
    work: JobResult,
    output_options: OutputOptions,
    metadata: AttemptMetadata,
    committer: OutputCommitter,
    render: Callable[[RunRecord], str],
    advance: Callable[[float], None],
) -> RunRecord:
    """Draft the result and the files that describe it. `render` makes the report."""
    started, folder = time.time(), committer.output.folder
    result = work.remote_result or _write_result(kernel, work, output_options, committer, advance)
    notes = [*metadata.notes, *kernel.form.notes(work.layouts)]
    if result.rows and not work.remote_result:
        reduced = frames.lazy(
            lambda: (rows for partition in work.partitions for rows in partition())
        )
        result.chart = output_options.chart(reduced)
    first_rejected = _write_rejected(work.rejected, committer.draft(folder / REJECTED))
    counters = grouped(work.counters, always=names.ALWAYS_SHOWN)
    counters_file, report_file, run_file = (
        committer.draft(folder / name) for name in (COUNTERS, REPORT, RUN)
    )
    tasks = [*work.tasks, TaskRecord("merge", 0, False, started, time.time() - started)]
    record = RunRecord(
        generator=GENERATOR,
        version=__version__,
        job=metadata.job,
        backend="hadoop" if work.application else "local",
        started=datetime.fromtimestamp(metadata.started).astimezone().isoformat(timespec="seconds"),
        seconds=round(time.time() - metadata.started, 3),
        options=metadata.options,
        reasons=metadata.reasons,
        stages={stage: _count(task for task in tasks if task.stage == stage) for stage in STAGES}
        | work.stages,
        inputs=work.inputs,
        result=result,
        notes=[*notes, *output_options.notes(work.counters)],
        first_rejected=first_rejected,
        heavy_keys=nlargest(HOT_KEYS, work.hot_keys, key=lambda pair: pair[1]),
        counters=counters,
        tasks=[
            replace(task, start=task.start and round(task.start - metadata.started, 3))
            for task in tasks
        ],
        application=work.application,
        files=[*(committer.output.name(draft.path) for draft in committer.drafts), SUCCESS],
    )
    counters_file.write(_json(counters))
    report_file.write(render(record).encode())
    run_file.write(_json(record))
    return record


def describe_inputs(
    kernel: Kernel, files: Iterable[tuple[str, int, Reading | None]]
) -> list[InputRecord]:
    """Group files, given by name and size, by how they were read."""
    alike: dict[str, InputRecord] = {}
    describe = cache(lambda reading: reading.describe(kernel.form)[:1000] if reading else "")
    for name, size, reading in files:
        read_as = describe(reading)
        if read_as not in alike and len(alike) >= SHOWN_READINGS:
            read_as = ""
        record = alike.setdefault(read_as, InputRecord([], 0, 0, read_as))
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
    """The fields of a result's first lines, cut to fit a page. A Streaming program may print any bytes."""
    lines = (line.decode(errors="replace") for line in text.split(b"\n", count)[:-1])
    return [
        [each[:SHOWN_TEXT] for each in line.split("\t", SHOWN_FIELDS)[:SHOWN_FIELDS]]
        for line in lines
    ]


def _merged(kernel: Kernel, work: JobResult) -> Rows:
    """The result's rows, as often as they are asked for."""
    # Even a result with no rows has its columns.
    empty = [
        rows.clear()
        for partition in work.partitions
        if (rows := next(partition(), None)) is not None
    ][:1]

    def in_order() -> Iterator[pl.DataFrame]:
        yield from empty
        yield from sorting.merge(
            [partition() for partition in work.partitions], kernel.result_order, kernel.budget
        )

    return lambda: kernel.finish(in_order)


def _write_result(
    kernel: Kernel,
    work: JobResult,
    output_options: OutputOptions,
    committer: OutputCommitter,
    advance: Callable[[float], None],
) -> ResultRecord:
    """Draft the result in every form that is asked for."""
    output, result, columns = committer.output, _merged(kernel, work), output_options.columns
    record = ResultRecord(output.location, columns=list(columns))
    typed = committer.draft(output.typed_rows) if output_options.keeps_typed_rows else None
    is_one_file = output.partitions != output.result
    is_text = is_one_file and output.result_type.form == "tsv"
    written = 0
    with (
        _creating(committer, output.result, output.result_type)
        if is_text
        else nullcontext() as file
    ):
        for rows in result():
            text = text_of(rows if file else rows.head(SHOWN_ROWS))
            if file:
                file.write(text)
                written += len(text)
            if len(record.first_rows) < SHOWN_ROWS:
                record.first_rows += first_rows(text, SHOWN_ROWS - len(record.first_rows))
                if TEXT not in rows.columns and len(columns) != visible(rows).width:
                    record.columns = visible(rows).columns
            if typed and rows.height:
                typed.write(frames.to_line(rows))
            record.rows += rows.height
            advance(record.rows / max(1, work.counters[names.REDUCE_OUTPUT]))
    record.columns = record.columns or field_names(max(map(len, record.first_rows), default=2))

    exports = {output.result: output.result_type} if is_one_file and not is_text else {}
    if output_options.export and not output.partitions:
        exports[output.export(output_options.export)] = FileType(output_options.export)
    for path, kind in exports.items():
        with _creating(committer, path, kind) as file:
            export.write(kind.form, result, columns, file, kernel.form.headings(work.layouts))
    if folder := output.partitions:
        kind = (
            output.result_type
            if folder == output.result
            else FileType(output_options.export or "tsv")
        )

        def create(name: str) -> AbstractContextManager[IO[bytes]]:
            return _creating(committer, output.part_path(name, kind), kind)

        export.write_partitions(
            kind.form, result, columns, output.partition_by, kernel.budget, create
        )
    drafts = (draft for draft in committer.drafts if draft.path.is_relative_to(output.result))
    work.counters[names.BYTES_WRITTEN] = written or sum(
        draft.temporary.stat().st_size for draft in drafts
    )
    return record


@contextmanager
def _creating(committer: OutputCommitter, path: Path, kind: FileType) -> Iterator[IO[bytes]]:
    draft = committer.draft(path)
    with export.packed(draft.file, kind) as file:
        yield file
    draft.seal()  # Or thousands of partitions would each hold a file open.


def _write_rejected(
    rejected: Iterable[RejectedRecord], draft: TemporaryFile
) -> list[RejectedRecord]:
    first: list[RejectedRecord] = []
    for each in rejected:
        draft.write(f"{tsv.line(msgspec.structs.astuple(each))}\n".encode())
        if len(first) < SHOWN_REJECTED:
            first.append(
                replace(each, reason=each.reason[:SHOWN_TEXT], text=each.text[:SHOWN_TEXT])
            )
    return first


def _count(tasks: Iterable[TaskRecord]) -> StageCount:
    reused = [task.reused for task in tasks]
    return StageCount(ran=reused.count(False), reused=reused.count(True))


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
