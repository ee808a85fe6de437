"""The end of a run: its result and report, and the manifest by which the next command tells whether they are stale."""

from typing import Any

from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.pipeline import Advance, Pipeline
from luigi_mapreduce.storage.listing import current_stamp
from luigi_mapreduce.storage.output import Manifest
from luigi_mapreduce.storage.record import RunRecord

# A result this small, or one of a pipeline, keeps its typed rows unasked: by the time that a job wants them, its
# input may have expired.
ALWAYS_TYPED_BYTES = MB
PLAIN_CORE = "The compiled core is not installed, so this ran more slowly. Install a C++ compiler, and reinstall."


def publish(run: Run, job: Any, pipeline: Pipeline, advance: Advance = lambda _: None) -> RunRecord:
    """Merge, and keep with the result all that its tasks read."""
    from luigi_mapreduce.kernels import core
    from luigi_mapreduce.views.report import render

    assignment, store, targets = run.assignment, pipeline.store, pipeline.targets()
    store.remove(set(store.names()) - targets)
    work = pipeline.work()
    work.counters.update(job.earlier_counters())
    size = sum(store.size(name) for name in targets if name.startswith(("reduce", "hadoop")))
    keeps_rows = not work.remote_result and (
        assignment.is_in_pipeline or size <= ALWAYS_TYPED_BYTES
    )
    output_options = assignment.output_options(job, keeps_rows)
    notes = [
        *run.snapshot.notes,
        *([PLAIN_CORE] if pipeline.kernel.uses_core and not core.IS_COMPILED else []),
    ]
    metadata = merge.AttemptMetadata(
        assignment.name, run.started, assignment.options, run.reasons, notes
    )
    manifest = Manifest(run.snapshot.request, run.command.id, remote=work.remote_fingerprint)
    manifest.typed_rows_on_cluster = bool(work.remote_result) and assignment.keeps_typed_rows
    of_tasks = [store.entry(name).reads for name in pipeline.outputs()]
    with assignment.output.publishing(manifest) as committer:
        with pipeline.recording() as of_merge:
            record = merge.merge(
                pipeline.kernel, work, output_options, metadata, committer, render, advance
            )
        manifest.reads, outdated = reads.merged([*of_tasks, of_merge])
        if outdated:
            raise InputChanged(f"{reads.label(outdated[0])} changed while it was being read.")
        if reads.has_untracked(
            manifest.reads
        ):  # Such work served to resume this run, and must not serve the next.
            store.remove(
                [
                    name
                    for name in targets
                    if not store.holds(name) or reads.has_untracked(store.entry(name).reads)
                ]
            )
        store.remove(
            store.names("text")
        )  # Finding the lines of bad records may have unpacked some input.
    return record


def warning(run: Run) -> str:
    """What to say if a local input has changed since it was listed."""
    is_overtaken = any(
        "://" not in path and current_stamp(path) != was for path, was in run.snapshot.inputs
    )
    return (
        "The input has changed since it was read. Run again to take that in."
        if is_overtaken
        else ""
    )
