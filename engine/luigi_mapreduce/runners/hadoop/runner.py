"""Map, Shuffle and Reduce as one Hadoop job, whose target has the counters and any local rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import msgspec

from luigi_mapreduce import counters as names
from luigi_mapreduce.cache.reads import kind_of
from luigi_mapreduce.cache.work import Writer
from luigi_mapreduce.counters import summed
from luigi_mapreduce.errors import InputChanged, Place, RunError
from luigi_mapreduce.formats.block import SHOWN_REJECTIONS, exceeds
from luigi_mapreduce.formats.chunks import changed
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Bundler, RunContext, Runner
from luigi_mapreduce.runners.hadoop.client.listing import ClusterFile, changed_files
from luigi_mapreduce.runners.hadoop.cluster import Cluster
from luigi_mapreduce.runners.hadoop.submit.application import ApplicationFailed
from luigi_mapreduce.runners.hadoop.submit.groups import Kept
from luigi_mapreduce.runners.hadoop.submit.inputs import JobInput
from luigi_mapreduce.runners.hadoop.submit.planner import Planner
from luigi_mapreduce.runners.hadoop.submit.reports import ApplicationResult, Reports
from luigi_mapreduce.runners.hadoop.submit.submission import Note, Submission
from luigi_mapreduce.runners.hadoop.wire import Frame, MapReport, ReduceReport, Remark, Remarks
from luigi_mapreduce.runners.split_input import SplitInputs
from luigi_mapreduce.stages import map as mapping
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.task import Advance, Task, ignore_progress
from luigi_mapreduce.storage.record import RejectedRecord, ResultRecord, StageCount

# The target's segments: each partition's rows under its number, and these.
OUTCOME, REJECTED = -1, -2


class SubmitAgain(Exception):
    """The job that ran is of no use, and the next will be."""


@dataclass
class _Watcher:
    announce: Callable[[str, str], None]
    share: Advance = ignore_progress

    def track(self, application: str, url: str) -> None:
        self.announce(f"Hadoop job {application}", url)

    def advance(self, mapped: float, reduced: float) -> None:
        self.share((mapped + reduced) / 2)


class HadoopRunner(Runner):
    """Split here, then one Hadoop job in place of Map, Shuffle and Reduce."""

    def __init__(self, spec: JobSpec, context: RunContext, cluster: Cluster) -> None:
        self.spec = spec
        self.context = context
        self.store = context.store
        self.cluster = cluster
        self.local = SplitInputs(spec, context)
        properties = cluster.hadoop.properties
        self.inputs = [JobInput(spec, context, each, properties) for each in self.local.each]
        self._watcher = _Watcher(context.announce)

    @cached_property
    def target(self) -> str:
        """Return the Hadoop job's target."""
        spec, context = self.spec, self.context
        code = (context.fingerprints.map, context.fingerprints.reduce)
        inputs = [(each.fingerprint, each.local.map_targets, each.files) for each in self.inputs]
        finish = None
        if self.cluster.output:  # A result that stays on the cluster is finished there.
            written_as = (spec.export, spec.keeps_typed_rows)
            finish = (self.cluster.output, context.fingerprints.merge, written_as)
        return "hadoop-" + digest(code, inputs, spec.partitions, finish)

    def stages(self) -> Iterator[list[Task]]:
        """Yield Split, and then the Hadoop job."""
        yield self.local.tasks
        yield [Task("hadoop", 0, self.target, sum(each.size for each in self.inputs))]

    def is_done(self, task: Task) -> bool:
        """Return True if the target is whole, and a result on the cluster is as the job left it."""
        if not self.store.holds(task.target):
            return False
        if task.stage == "split" or not self.cluster.output:
            return True
        is_new = self.store.entry(self.target).run_id == self.store.run_id
        return is_new or self._outcome().output_version == self._output_version

    def execute(self, task: Task, advance: Advance = ignore_progress) -> None:
        """Pick up the job that an earlier run left, or else submit one."""
        if task.stage == "split":
            return next(each for each in self.local.each if each.task == task).execute(advance)
        self._watcher.share = advance
        self.store.remove([self.target])
        with suppress(SubmitAgain):
            if submission := self._resume():
                return self._complete(submission, is_resumed=True)
        while True:
            with suppress(SubmitAgain):
                return self._complete(self._submit())

    def result(self) -> merge.JobResult:
        """Return what Merge needs of the finished job."""
        store, outcome, entry = self.store, self._outcome(), self.store.entry(self.target)
        counters = summed([entry.counters])
        if exceeds(counters, self.spec.max_bad_records):
            raise mapping.failure("", self._rejected(), self.spec.max_bad_records)
        files, described = [], []
        for each in self.inputs:
            own = each.files_as_read(outcome.inputs[each.name].readings)
            described += merge.describe_inputs(each.kernel, self.spec.inputs[each.name], own)
            files += own
        counters[names.BYTES_READ] = sum(size for _, size, _ in files)
        planned = [task for stage in self.stages() for task in stage]
        tasks = [merge.task_record(store, task.stage, task.number, task.target) for task in planned]
        reduces = StageCount(outcome.partitions, 0)
        stages = {"map": outcome.maps, "shuffle": reduces, "reduce": reduces}
        if tasks[-1].reused:
            stages = {
                stage: StageCount(0, count.ran + count.reused) for stage, count in stages.items()
            }
        on_cluster = None
        if self.cluster.output:
            on_cluster = ResultRecord(self.cluster.output, counters[names.REDUCE_OUTPUT])
        return merge.JobResult(
            counters,
            described,
            tasks,
            self._rejected(),
            [partial(store.frames, self.target, [number]) for number in range(outcome.partitions)],
            entry.hot_keys,
            outcome.application,
            stages,
            on_cluster,
            outcome.output_version,
            [reading.layout for _, _, reading in files if reading],
            reads=[store.entry(task.target).reads for task in planned],
            targets={task.target for task in planned},
            size=store.size(self.target),
        )

    def notes(self) -> list[str]:
        """Return what the format of each input of a join has to say of that input."""
        notes: list[str] = []
        for each in self.inputs if self.spec.is_join else ():
            mapped = self._outcome().inputs[each.name]
            files = each.files_as_read(mapped.readings)
            lines = each.kernel.form.notes(reading.layout for _, _, reading in files if reading)
            lines += each.kernel.form.counter_notes(summed([mapped.counters]))
            notes += (f"{each.name}: {line}" for line in lines)
        return notes

    @cached_property
    def _bundler(self) -> Bundler:
        return self.context.bundler()

    def _resume(self) -> Submission | None:
        """Return an earlier run's finished job if it was for this target, or else clear it away."""
        if earlier := Submission.left_behind(self.cluster.hadoop, self._note, self._watcher):
            if earlier.note.target == self.target and self.store.reuse and earlier.resume():
                return earlier
            earlier.application.kill()
            earlier.restore()
            earlier.discard()
        return None

    def _submit(self) -> Submission:
        job = self._planner.prepare(self._bundler.pack, Kept.load(self._kept_index))
        output = self.cluster.result.path if self.cluster.result else ""
        # The command holds the job's properties, and those may be secret.
        spec = msgspec.structs.replace(job.spec, file_command=[])
        note = Note(self.target, job.tag, job.folder, spec, output)
        submission = Submission(self.cluster.hadoop, note, self._note, self._watcher)
        try:
            submission.run(job.words, job.settings, job.files)
        except ApplicationFailed as error:
            if not (failure := error.failure):
                raise
            if failure.input_changed:
                raise InputChanged(failure.message) from None
            if self._bundler.review(failure.reads):
                raise SubmitAgain from None
            if failure.remarks:
                records = map(self._record, failure.remarks)
                raise mapping.failure(failure.method, records, self.spec.max_bad_records) from None
            raise
        return submission

    def _complete(self, submission: Submission, is_resumed: bool = False) -> None:
        """Fetch, check and publish a finished job. After a failure it stays for the next run."""
        spec = submission.note.spec
        result = self.cluster.result
        version = ""
        with self.store.writing(self.target) as writer, ThreadPoolExecutor() as pool:
            # Each of these starts a JVM.
            listed = [each.files for each in self.inputs]
            changes = pool.map(partial(changed_files, self.cluster.hadoop), listed)
            cluster_counters = pool.submit(submission.application.counters)
            survey = pool.submit(result.survey, submission.note.tag) if result else None
            reports = self._fetch(submission, writer)
            overtaken = [file for files in changes for file in files]
            try:
                self._check(reports, overtaken, is_resumed)
            except (RunError, SubmitAgain):
                if is_resumed:
                    submission.restore()
                submission.discard()
                raise
            if result and survey:
                version = result.publish(submission.note.tag, *survey.result())
                if not version:
                    submission.discard()
                    raise SubmitAgain
            # Hadoop's counters of the usual names count the wire's lines, so ours take their place.
            for name, count in cluster_counters.result().items():
                if name not in names.ALWAYS_SHOWN:
                    writer.counters[name] += count
            writer.counters.update(reports.counters)
            writer.entry.reads = reports.reads
            writer.entry.hot_keys = [key for report in reports.reduces for key in report.hot_keys]
            writer.add(msgspec.msgpack.encode(reports.outcome(version)), OUTCOME)
        replaced = Kept.load(self._kept_index).prefix
        reports.kept().save(self._kept_index)
        with suppress(RunError):  # The note stays, so the next job tries again.
            submission.clear_away(replaced if replaced != spec.keep_at else "")

    def _fetch(self, submission: Submission, writer: Writer) -> Reports:
        reports = Reports(submission.note.spec)
        for message in submission.messages():
            match message:
                case Frame(data):
                    writer.add(data, len(reports.reduces))
                case Remarks(remarks):
                    records = list(map(self._record, remarks))
                    room = SHOWN_REJECTIONS - len(reports.first_rejected)
                    reports.first_rejected += records[:room]
                    writer.add(msgspec.msgpack.encode(records), REJECTED)
                case MapReport():
                    reports.maps[message.group].append(message)
                case ReduceReport():
                    reports.reduces.append(message)
        if not reports.are_all_in():
            raise RunError(
                f"Some tasks' output is missing from {submission.note.folder}. "
                "Run the job anew with --force."
            )
        return reports

    def _check(self, reports: Reports, overtaken: list[ClusterFile], is_resumed: bool) -> None:
        """Raise if a job that succeeded must not be published."""
        if overtaken:
            raise changed(overtaken[0].path)
        # `review` would take a changed variable that an earlier run sent for the node's own.
        variables = {
            key: value for key, value in reports.reads.items() if kind_of(key) == "variable"
        }
        if is_resumed and not self.store.is_unchanged(variables):
            raise SubmitAgain
        if self._bundler.review(reports.reads):
            raise SubmitAgain
        if exceeds(reports.counters, self.spec.max_bad_records):
            raise mapping.failure("", reports.first_rejected, self.spec.max_bad_records)
        shapes = [report.shapes for report in reports.reduces]
        if self.cluster.output and not self.context.kernel.finishes_apart(shapes):
            self._planner.needs_one_reducer = True
            raise SubmitAgain

    def _record(self, remark: Remark) -> RejectedRecord:
        if remark.file:
            place = f"{remark.line + 1}" + (f" after byte {remark.part}" if remark.part else "")
            return RejectedRecord(remark.file, place, remark.reason, remark.text)
        source = next(each for each in self.inputs if remark.group in each.splits)
        split = source.splits[remark.group]
        file, line = source.local.reader.locate(split, Place(remark.part, remark.line))
        return RejectedRecord(file, str(line), remark.reason, remark.text)

    def _rejected(self) -> Iterator[RejectedRecord]:
        for data in self.store.read(self.target, [REJECTED]):
            yield from msgspec.msgpack.decode(data, type=list[RejectedRecord])

    def _outcome(self) -> ApplicationResult:
        return msgspec.msgpack.decode(
            b"".join(self.store.read(self.target, [OUTCOME])), type=ApplicationResult
        )

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.spec, self.context, self.inputs, self.cluster)

    @cached_property
    def _output_version(self) -> str:
        return self.cluster.output_version()

    @property
    def _note(self) -> Path:
        return self.store.folder / "submission.json"

    @property
    def _kept_index(self) -> Path:
        return self.store.folder / "kept.json"
