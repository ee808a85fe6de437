"""The end of an attempt: its result and report, and the record by which those are judged."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.kernels import core
from luigi_mapreduce.runners.base import RunContext, Runner
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.task import Advance, ignore_progress
from luigi_mapreduce.storage.listing import current_stamp
from luigi_mapreduce.storage.output import Manifest
from luigi_mapreduce.storage.record import RunRecord

# A result this small, or one of a pipeline, keeps its typed rows unasked. By the time that a job
# wants them, its input may have expired.
ALWAYS_TYPED_BYTES = MB
LARGEST_WORKED_INPUT = 256 * KB
PLAIN_CORE = (
    "The compiled core is not installed, so this ran more slowly. "
    "Install a C++ compiler, and reinstall."
)


def publish(
    attempt: Attempt,
    job: Any,
    context: RunContext,
    runner: Runner,
    advance: Advance = ignore_progress,
) -> RunRecord:
    """Merge the partitions, and keep with the result all that its tasks read."""
    from luigi_mapreduce.views.report import render

    spec, store, kernel = attempt.spec, context.store, context.kernel
    result = runner.result()
    render_page = partial(render, worked_record=_worked_record(job, runner))
    store.remove(set(store.names()) - result.targets)
    result.counters.update(kind_of(job).earlier_counters())

    options = context.output_options
    if not result.remote_result and (spec.is_in_pipeline or result.size <= ALWAYS_TYPED_BYTES):
        options = replace(options, keeps_typed_rows=True)
    notes = list(attempt.listing.notes)
    if kernel.uses_core and not core.IS_COMPILED:
        notes.append(PLAIN_CORE)
    metadata = merge.AttemptMetadata(
        spec.name, attempt.started, dict(spec.options), attempt.reasons, notes
    )
    manifest = Manifest(attempt.cache_key, attempt.invocation.id, remote=result.remote_fingerprint)
    manifest.typed_rows_on_cluster = bool(result.remote_result) and spec.keeps_typed_rows

    with attempt.output.publishing(manifest) as committer:
        with context.recording("merge") as of_merge:
            record = merge.merge(kernel, result, options, metadata, committer, render_page, advance)
        manifest.reads, outdated = reads.merged([*result.reads, of_merge])
        if outdated:
            raise InputChanged(f"{reads.label(outdated[0])} changed while it was being read.")
        if reads.has_untracked(manifest.reads):
            _remove_untracked_work(store, result.targets)
        store.remove(store.names("text"))  # Locating bad records may have unpacked some input.
    return record


def warning(attempt: Attempt) -> str:
    """Return what to say if a local input has changed since it was listed."""
    local = (file for file in attempt.listing.inputs if "://" not in file.path)
    if any(current_stamp(file.path) != file.stamp for file in local):
        return "The input has changed since it was read. Run again to take that in."
    return ""


def _worked_record(job: Any, runner: Runner) -> list[str]:
    """Follow the first record of a small input, for the report of a job that has a sample.

    This calls the mapper and the reducer again, which another job might not expect.
    """
    from luigi_mapreduce.views.trace import Trace

    if not (isinstance(getattr(job, "sample", None), Path) and isinstance(runner, LocalRunner)):
        return []
    plan = runner.input.splits
    if sum(map(plan.size, range(len(plan.splits)))) > LARGEST_WORKED_INPUT:
        return []
    with runner.context.recording("trace"):
        return Trace(runner, None).worked_record()


def _remove_untracked_work(store: Store, targets: set[str]) -> None:
    """Such work served to resume this run, and must not serve the next."""
    for name in targets:
        if not store.holds(name) or reads.has_untracked(store.entry(name).reads):
            store.remove([name])
