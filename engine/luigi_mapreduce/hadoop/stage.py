"""Map, shuffle and reduce as one Hadoop job. Its target holds the counters and, for a local output, the rows."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.counters import Counters, summed
from luigi_mapreduce.errors import Place, RunError
from luigi_mapreduce.formats.block import SHOWN_REJECTIONS
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.hadoop import wire
from luigi_mapreduce.hadoop.application import Application, NodeFailed, Submission, Watcher
from luigi_mapreduce.hadoop.client import Hadoop, failed, literal
from luigi_mapreduce.hadoop.remote import Remote, RemoteFile, name_of, version_of
from luigi_mapreduce.hadoop.request import Cargo, StreamingRequest
from luigi_mapreduce.hadoop.wire import Failure, Remark
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.pipeline import Advance, Pipeline, Step
from luigi_mapreduce.stages.plan import changed
from luigi_mapreduce.store.record import RejectedRecord, ResultRecord, StageCount
from luigi_mapreduce.store.work import Writer

# The target's segments: each partition's rows under its number, and these.
OUTCOME, REMARKS = -1, -2


class Outcome(msgspec.Struct):
    application: str
    partitions: int
    readings: dict[str, Reading]
    output_version: str


@dataclass(kw_only=True)
class HadoopPipeline(Pipeline):
    """Split here, then one Hadoop job in place of Map, Shuffle and Reduce."""

    name: str
    remote: Remote
    files: list[RemoteFile]
    pack: Callable[[], Cargo]
    # Of all the job's code and options, since a result that stays on HDFS is finished there.
    finish_fingerprint: str
    watcher: Watcher

    @cached_property
    def target(self) -> str:
        """The Hadoop job's target."""
        settings = self.settings
        finish = self.remote.output and (self.remote.output, self.finish_fingerprint)
        shape = (settings.hints, settings.split_size, settings.partitions, self._hadoop.properties)
        return "hadoop-" + digest(self.fingerprints, self.maps, self.files, shape, finish)

    def rounds(self) -> Iterator[list[Step]]:
        yield [self.split_step]
        yield [Step("hadoop", 0, self.target, self.input_size + sum(file.size for file in self.files))]

    def is_done(self, step: Step) -> bool:
        if not super().is_done(step):
            return False
        if step.stage == "split" or not self.remote.output or self.store.entry(self.target).run_id == self.store.run_id:
            return True
        return self._outcome().output_version == self._output_version

    def execute(self, step: Step, advance: Advance = lambda _: None) -> None:
        if step.stage == "split":
            return super().execute(step, advance)
        self.store.remove([self.target])
        request = StreamingRequest(self, self.name, self.remote, self.files, self.pack())
        with self.store.writing(self.target) as writer:
            application, counters = self._resume(self.watcher) or self._submit(request, self.watcher)
            try:
                self._collect(request, application, counters, writer)
            except RunError:
                self._abandon(application)
                raise
        if not self.remote.output:
            self._abandon(application)
        self._note.unlink(missing_ok=True)

    def targets(self) -> set[str]:
        return {self.split_step.target, *self.plan.copies(), self.target}

    def work(self) -> merge.Work:
        store, plan, outcome = self.store, self.plan, self._outcome()
        entry = store.entry(self.target)
        counters = summed([entry.counters])
        if counters[names.REJECTED] > self.settings.max_bad_records:
            raise self._too_many(self._rejected())
        local = [(file.path, file.stamp.size, file.reading) for file in plan.files]
        on_hdfs = [(file.path, file.size, outcome.readings.get(file.path)) for file in self.files]
        counters[names.BYTES_READ] = sum(size for _, size, _ in (*local, *on_hdfs))
        tasks = [merge.task_record(store, step.stage, 0, step.target) for (step,) in self.rounds()]
        launched = {"map": counters[names.MAP_TASKS], "shuffle": outcome.partitions, "reduce": outcome.partitions}
        remote_result = None
        if self.remote.output:
            remote_result = ResultRecord(self.remote.output, counters[names.REDUCE_OUTPUT])
        return merge.Work(
            counters,
            merge.describe_inputs(self.kernel, [*local, *on_hdfs]),
            tasks,
            self._rejected(),
            [partial(store.frames, self.target, [number]) for number in range(outcome.partitions)],
            entry.heavy_keys,
            outcome.application,
            {stage: StageCount(0, n) if tasks[1].reused else StageCount(n, 0) for stage, n in launched.items()},
            remote_result,
            outcome.output_version,
        )

    @property
    def _hadoop(self) -> Hadoop:
        return self.remote.hadoop

    @property
    def _note(self) -> Path:
        return self.store.folder / "submission.json"

    def _resume(self, watcher: Watcher) -> tuple[Application, Counters] | None:
        try:
            earlier = Application(self._hadoop, msgspec.json.decode(self._note.read_bytes(), type=Submission), watcher)
        except (OSError, msgspec.DecodeError):
            return None
        if earlier.submission.target == self.target and self.store.reuse:
            counters = self._see_through(earlier, earlier.resume)
            if counters and self._hadoop.ls(literal(f"{earlier.submission.folder}/_SUCCESS")):
                return earlier, counters
        earlier.kill()
        self._abandon(earlier)
        return None

    def _submit(self, request: StreamingRequest, watcher: Watcher) -> tuple[Application, Counters]:
        self._hadoop.streaming_jar  # noqa: B018 - say that it is missing before anything is uploaded
        with ThreadPoolExecutor() as pool:
            words = pool.submit(request.arguments)
            checks = [pool.submit(self.remote.check_output)] if self.remote.output else []
            request.staging.provide(request.uploads())
        for check in checks:
            check.result()
        attempt = f"attempt-{secrets.token_hex(16)}"
        parent, _, name = (self.remote.output or "").rpartition("/")
        # Beside the output, a rename puts it in place.
        folder = f"{parent}/_{name}-{attempt}" if self.remote.output else request.staging.path(attempt)
        application = Application(self._hadoop, Submission(self.target, attempt, folder), watcher)
        files = {wire.SPEC_FILE: msgspec.msgpack.encode(request.spec), wire.JOB_FILE: request.cargo.job}
        try:
            return application, self._see_through(
                application, partial(application.submit, words.result(), files, self._note)
            )
        except NodeFailed as error:
            self._abandon(application)
            raise self._explain(error.failure) from None

    def _see_through(self, application: Application, wait: Callable[[], Any]) -> Any:
        try:
            return wait()
        except KeyboardInterrupt:
            with suppress(RunError):
                application.kill()
                self._abandon(application)
            raise

    def _abandon(self, application: Application) -> None:
        with suppress(RunError):
            self._hadoop.fs("-rm", "-r", "-f", "-skipTrash", literal(application.submission.folder))
        self._note.unlink(missing_ok=True)

    def _collect(self, request: StreamingRequest, application: Application, counters: Counters, writer: Writer) -> None:
        spec, folder = request.spec, application.submission.folder
        remarks_part = f"{literal(folder)}/part-{spec.reducers:05}*"
        examples: list[RejectedRecord] = []
        partition = 0
        wanted = (
            [f"{literal(folder)}/part-*"] if not spec.writes_text else [remarks_part] * bool(counters[names.REJECTED])
        )
        with ThreadPoolExecutor() as pool:
            overtaken = pool.submit(self.remote.changed, self.files)
            for line in self._lines(wanted):
                if line.startswith(b"{"):
                    if len(examples) < SHOWN_REJECTIONS:
                        examples.append(self._record(msgspec.json.decode(line, type=Remark)))
                    writer.add(line, REMARKS)
                elif line.startswith(b"["):
                    writer.entry.heavy_keys += msgspec.json.decode(line, type=list[tuple[str, int]])
                    partition += 1
                else:
                    writer.add(frames.encode(frames.from_line(line)), partition)
        for file in overtaken.result():
            raise changed(file.path)
        if counters[names.REJECTED] > spec.max_bad_records:
            raise self._too_many(examples)
        counters[names.REDUCE_TASKS] = spec.reducers
        version = ""
        if spec.writes_text:
            if spec.all_reducers > spec.reducers:
                self._hadoop.fs("-rm", "-f", "-skipTrash", remarks_part)
            listing = self.remote.publish(folder)
            counters[names.BYTES_WRITTEN] = sum(each.size for each in listing if name_of(each.path).startswith("part-"))
            version = version_of(listing)
        writer.counters.update(counters)
        writer.add(msgspec.msgpack.encode(Outcome(application.id, spec.reducers, request.readings(), version)), OUTCOME)

    def _lines(self, patterns: list[str]) -> Iterator[bytes]:
        for pattern in patterns:
            with self._hadoop.start("hadoop", "fs", *self._hadoop.defines(), "-text", pattern) as process:
                assert process.stdout and process.stderr
                yield from process.stdout
                complaints = process.stderr.read().decode(errors="replace")
            if process.returncode:
                raise failed("Cannot fetch the result", complaints.splitlines())

    def _outcome(self) -> Outcome:
        return msgspec.msgpack.decode(b"".join(self.store.read(self.target, [OUTCOME])), type=Outcome)

    @cached_property
    def _output_version(self) -> str:
        return self.remote.output_version()

    def _rejected(self) -> Iterator[RejectedRecord]:
        for line in self.store.read(self.target, [REMARKS]):
            yield self._record(msgspec.json.decode(line, type=Remark))

    def _record(self, remark: Remark) -> RejectedRecord:
        if isinstance(remark.source, int):
            file, line = self.reader.locate(remark.source, Place(remark.part, remark.line))
            return RejectedRecord(file, str(line), remark.reason, remark.text)
        place = f"{remark.line + 1}" + (f" after byte {remark.part}" if remark.part else "")
        return RejectedRecord(remark.source, place, remark.reason, remark.text)

    def _too_many(self, records: Iterable[RejectedRecord]) -> RunError:
        return mapping.failure("", records, self.settings.max_bad_records)

    def _explain(self, failure: Failure) -> RunError:
        if not failure.remarks:
            return RunError(failure.message)
        return mapping.failure(failure.method, map(self._record, failure.remarks), self.settings.max_bad_records)
