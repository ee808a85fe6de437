"""A job on Dask as one task here, whose target tells Merge what the workers have made."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace

from luigi_mapreduce.cache.work import Entry
from luigi_mapreduce.counters import summed
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import RunContext, Runner
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.stages import merge, shuffle
from luigi_mapreduce.stages.task import Advance, Task, ignore_progress
from luigi_mapreduce.storage import remote


class Outcome(msgspec.Struct):
    """What the workers have made."""

    entries: dict[str, Entry]
    """Each work file's entry, as its summary has it."""
    shuffles: list[str]
    kept: set[str]
    """The work files that a later run may need, beside those of the stages."""
    staged: str
    """The work file that lists the result's files, if a worker has written those."""


class DaskRunner(Runner):
    """Holds one connection, or one cluster of the job's own, for all the stages."""

    def __init__(self, spec: JobSpec, context: RunContext) -> None:
        self.spec = spec
        self.context = context
        self.store = context.store
        self._target = "dask-" + digest(self.store.run_id)

    def stages(self) -> Iterator[list[Task]]:
        """Yield no task for Split, which is part of the one that follows."""
        shuffle.check_partitions(self.context.kernel, self.spec.partitions)
        yield []
        yield [Task("dask", 0, self._target, 0)]

    def is_done(self, task: Task) -> bool:
        """Return True once this attempt has been through the cluster."""
        return self.store.holds(task.target)

    def execute(self, task: Task, advance: Advance = ignore_progress) -> None:
        """Run the stages on the cluster."""
        # These import Dask, which takes half a second that Merge can do without.
        from luigi_mapreduce.runners.dask.cluster import connected
        from luigi_mapreduce.runners.dask.dispatcher import Dispatcher
        from luigi_mapreduce.runners.dask.driver import Driver

        context = self.context
        dispatcher = Dispatcher(self.spec, context)
        try:
            with connected(self.spec.backend_options, context.own_cluster) as cluster:
                if url := cluster.dashboard():
                    context.announce("Dask's dashboard", url)
                dispatcher.use(cluster)
                driver = Driver(self.spec, context, dispatcher, self.progress)
                staged = driver.drive()
        finally:
            with suppress(RunError):  # The next run clears them away too.
                self.store.remove(dispatcher.parcels)
        entries = {name: each.entry for name, each in dispatcher.summaries.items()}
        kept = dispatcher.kept | {name for name in entries if name.startswith("pack-")}
        with self.store.writing(task.target) as writer:
            writer.codec = "zstd"
            writer.add(msgspec.msgpack.encode(Outcome(entries, driver.shuffles, kept, staged)))

    def result(self) -> merge.JobResult:
        """Return what a local run would, with any files that a worker has written."""
        outcome, store = self._outcome, self.store
        result = self._as_local.result()
        result.backend = "dask"
        result.targets |= outcome.kept
        if outcome.staged:
            entry = outcome.entries[outcome.staged]
            store.forget(outcome.staged)
            data = b"".join(store.read(outcome.staged))
            result.staged = msgspec.msgpack.decode(data, type=merge.StagedResult)
            result.counters.update(summed([entry.counters]))
            result.reads = [*result.reads, entry.reads]
        return result

    def notes(self) -> list[str]:
        """Return what a local run would."""
        return self._as_local.notes()

    @cached_property
    def _outcome(self) -> Outcome:
        return msgspec.msgpack.decode(b"".join(self.store.read(self._target)), type=Outcome)

    @cached_property
    def _as_local(self) -> LocalRunner:
        """Return a local runner that finds all its tasks done, and opens few of their files."""
        outcome, store = self._outcome, self.store
        for name, entry in outcome.entries.items():
            store.assume(name, entry)
        runner = LocalRunner(self.spec, self.context)
        runner.shuffles = outcome.shuffles
        row_files, _ = runner.row_files, runner.reduces
        runner.part_options = None  # Only the worker that writes the result has a use for parts.

        def restore_segments(name: str) -> None:
            store.forget(name)
            store.assume(name, replace(outcome.entries[name], segments=store.entry(name).segments))

        if not outcome.staged:  # The rows are read here.
            list(remote.in_parallel(restore_segments, row_files))
        return runner
