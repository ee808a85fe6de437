"""Merge: the partitions in key order as the result, and then the files that describe it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from heapq import nlargest
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.counters import Counters, grouped
from luigi_mapreduce.formats.block import Schema
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.formats.write import export, tsv
from luigi_mapreduce.formats.write.result_types import Columns, ResultTable
from luigi_mapreduce.formats.write.rows import TEXT, field_names, text_of, visible
from luigi_mapreduce.kernels.base import HOT_KEYS, Kernel
from luigi_mapreduce.plan import FileType, JobSpec, Source
from luigi_mapreduce.stages import parts
from luigi_mapreduce.stages.folders import write_partitions
from luigi_mapreduce.stages.parts import Parts
from luigi_mapreduce.stages.result import ResultRows, write_lines
from luigi_mapreduce.stages.task import Advance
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

ALWAYS_TYPED_BYTES = MB
MERGING_THREADS = 2
SHOWN_ROWS, SHOWN_FIELDS, SHOWN_TEXT = 1000, 20, 200
SHOWN_REJECTED = 20
SHOWN_FILES, SHOWN_READINGS = 5, 50


class StagedFile(NamedTuple):
    """A file of the result that waits in the work directory."""

    path: bytes
    location: str
    digest: str


class StagedResult(NamedTuple):
    """A result that another machine has written, and that is yet to be committed."""

    record: ResultRecord
    files: list[StagedFile]


@dataclass
class JobResult:
    """What the stages before Merge did, here or on a cluster."""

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
    parts: Parts | None = None
    """The files of a partitioned result, where the reducers have written them."""
    staged: StagedResult | None = None
    backend: str = "local"


@dataclass(frozen=True)
class OutputOptions:
    """How a job wants its result written and shown."""

    columns: Columns
    chart: Callable[[pl.LazyFrame], Chart | None]
    notes: Callable[[Counters], list[str]]
    export: str | None
    keeps_typed_rows: bool
    check: Callable[[pl.LazyFrame], None] | None = None
    """Raises RunError if the result must not be published."""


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
    advance: Advance,
) -> RunRecord:
    """Draft the result and the files that describe it. `render` makes the report."""
    started, folder = time.time(), committer.output.folder
    if work.staged:
        result = work.staged.record
        for file in work.staged.files:
            committer.adopt(Path(os.fsdecode(file.path)), file.location, file.digest)
    else:
        result = work.remote_result or write_result(
            kernel, work, output_options, committer, advance
        )
    notes = [*metadata.notes, *kernel.form.notes(work.layouts)]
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
        backend="hadoop" if work.application else work.backend,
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


def keeps_typed_rows(spec: JobSpec, size: int) -> bool:
    """Return True if a result of `size` bytes is also stored with its types, for another job.

    A small one, or one of a pipeline, is so unasked. By the time that a job wants the rows, their
    input may have expired.
    """
    may_be_needed = spec.is_in_pipeline or bool(spec.sink.dates) or size <= ALWAYS_TYPED_BYTES
    return spec.keeps_typed_rows or may_be_needed


def describe_inputs(
    kernel: Kernel, source: Source, files: Iterable[tuple[str, int, Reading | None]]
) -> list[InputRecord]:
    """Group an input's files, given by name and size, by how they were read."""
    alike: dict[str, InputRecord] = {}
    describe = cache(lambda reading: reading.describe(kernel.form)[:1000] if reading else "")
    for name, size, reading in files:
        read_as = "typed rows" if source.upstream_results else describe(reading)
        if read_as not in alike and len(alike) >= SHOWN_READINGS:
            read_as = ""
        record = alike.setdefault(read_as, InputRecord([], 0, 0, read_as))
        record.files, record.size = record.files + 1, record.size + size
        if len(record.names) < SHOWN_FILES:
            record.names.append(shown(source.upstream_results.get(name, name)))
    return list(alike.values())


def task_record(store: Store, stage: str, index: int, name: str) -> TaskRecord:
    """Return how a stored target came about. Its start is by the clock, until `merge` moves it."""
    entry = store.entry(name)
    if entry.run_id != store.run_id:
        return TaskRecord(stage, index, True, size=store.size(name))
    return TaskRecord(stage, index, False, entry.started, round(entry.seconds, 3), store.size(name))


def first_rows(text: bytes, count: int) -> list[list[str]]:
    """Return the fields of a result's first lines, which may be any bytes, cut to fit a page."""
    lines = (line.decode(errors="replace") for line in text.split(b"\n", count)[:-1])
    return [
        [each[:SHOWN_TEXT] for each in line.split("\t", SHOWN_FIELDS)[:SHOWN_FIELDS]]
        for line in lines
    ]


def write_result(
    kernel: Kernel,
    work: JobResult,
    options: OutputOptions,
    committer: OutputCommitter,
    advance: Advance,
) -> ResultRecord:
    """Draft the result in every form that is asked for, and no other."""
    output, result = committer.output, ResultRows(kernel, work.partitions)
    record = _described(output.location, result, options.columns)
    table = cache(lambda: result.table(options.columns))
    if options.check:
        options.check(frames.lazy(table().frames))
    is_one_file = output.partitions != output.result
    is_text = is_one_file and output.result_type.form == "tsv"

    def count_rows(count: int) -> None:
        record.rows += count
        advance(record.rows / max(1, work.counters[names.REDUCE_OUTPUT]))

    text_bytes = 0
    if is_text or options.keeps_typed_rows:
        typed = committer.draft(output.typed_rows).file if options.keeps_typed_rows else None
        text = _creating(committer, output.result, output.result_type) if is_text else nullcontext()
        with text as file:
            text_bytes = write_lines(result.in_order(MERGING_THREADS), file, typed, count_rows)
        if typed and not record.rows:  # A frame job's columns are known even with no rows.
            empty = (rows for rows in islice(result.in_order(), 1) if TEXT not in rows.columns)
            typed.writelines(map(frames.to_line, empty))
    else:
        record.rows = work.parts.rows if work.parts else table().height

    exports = {output.result: output.result_type} if is_one_file and not is_text else {}
    if options.export and not output.partitions:
        exports[output.export(options.export)] = FileType(options.export)
    for path, kind in exports.items():
        with _creating(committer, path, kind) as file:
            export.write(kind.form, table(), file, kernel.form.headings(work.layouts))
    if output.partitions:
        kind = parts.file_type(output, options.export)
        if work.parts:
            _copy_parts(work.parts, kind, committer)
        else:
            _write_parts(table(), kind, kernel.budget, committer)

    drafts = (draft for draft in committer.drafts if draft.path.is_relative_to(output.result))
    work.counters[names.BYTES_WRITTEN] = text_bytes or sum(
        draft.temporary.stat().st_size for draft in drafts
    )
    if record.rows:
        record.chart = options.chart(frames.lazy(result.as_reduced))
    return record


def _described(location: str, result: ResultRows, columns: Columns) -> ResultRecord:
    """Return a record of the result's columns and its first rows."""
    record = ResultRecord(location, columns=list(columns))
    for rows in result.in_order():
        wanted = SHOWN_ROWS - len(record.first_rows)
        record.first_rows += first_rows(text_of(rows.head(wanted)), wanted)
        if TEXT not in rows.columns and len(columns) != visible(rows).width:
            record.columns = visible(rows).columns
        if len(record.first_rows) == SHOWN_ROWS:
            break
    record.columns = record.columns or field_names(max(map(len, record.first_rows), default=2))
    return record


def _copy_parts(written: Parts, kind: FileType, committer: OutputCommitter) -> None:
    for folder, pieces in written.files():
        draft = committer.draft(committer.output.part_path(folder, kind))
        draft.file.writelines(pieces)
        draft.seal()


def _write_parts(
    table: ResultTable, kind: FileType, budget: Budget, committer: OutputCommitter
) -> None:
    def create(folder: str) -> AbstractContextManager[IO[bytes]]:
        return _creating(committer, committer.output.part_path(folder, kind), kind)

    write_partitions(kind.form, table, committer.output.partition_by, budget, create)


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
