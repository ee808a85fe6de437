"""The end of an attempt: its result and report, and the record by which those are judged."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag import lost_input, staleness
from luigi_mapreduce.dag.attempt import Attempt
from luigi_mapreduce.dag.job_inputs import readable
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.errors import InputChanged
from luigi_mapreduce.kernels import core
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.runners.base import RunContext, Runner
from luigi_mapreduce.runners.local import LocalRunner
from luigi_mapreduce.runners.split_input import SplitInputs
from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.task import Advance, Task, ignore_progress
from luigi_mapreduce.storage import survey
from luigi_mapreduce.storage.committer import OutputCommitter
from luigi_mapreduce.storage.listing import current_stamp, shown
from luigi_mapreduce.storage.manifest import FORMAT, Manifest
from luigi_mapreduce.storage.record import RunRecord

# An input this small, or one that expires, is hashed for the manifest. A larger one whose stamps
# have changed is hashed by Split instead, which then finds every map done.
ALWAYS_HASHED_BYTES = 32 * MB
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
    warnings: list[str] | None = None,
) -> RunRecord:
    """Merge the partitions, and keep with the result all that its tasks read.

    `warnings` gets those of the record's notes that tell of data that is missing or set aside.
    """
    from luigi_mapreduce.views.report import render

    spec, store, kernel = attempt.spec, context.store, context.kernel
    warnings = [] if warnings is None else warnings
    warnings += [*attempt.listing.notes, *gone_inputs(attempt)]
    output = attempt.output
    result = runner.result()
    kernel.check_counters(result.counters)
    render_page = partial(render, worked_record=_worked_record(job, runner))
    result.counters.update(kind_of(job).earlier_counters())
    committer = OutputCommitter(output, spec.memory)

    def closing_notes(counters: Counters) -> list[str]:
        lines = kernel.form.counter_notes(counters)
        warnings.extend(lines)
        lines += context.output_options.notes(counters)
        if removed := committer.removed_partitions():
            whose = "this date's rows from " if output.appends else ""
            lines.append(f"Removed {whose}these partitions: {', '.join(removed)}")
            warnings.append(lines[-1])
        return lines

    options = replace(context.output_options, notes=closing_notes)
    if merge.keeps_typed_rows(spec, result.size) and not result.remote_result:
        options = replace(options, keeps_typed_rows=True)
    warnings += runner.notes()
    notes = list(warnings)
    if kernel.uses_core and not core.IS_COMPILED:
        notes.append(PLAIN_CORE)
    metadata = merge.AttemptMetadata(
        spec.name, attempt.started, dict(spec.options), attempt.reasons, notes
    )
    manifest = _manifest(attempt, context, result)

    with committer:
        with context.recording("merge") as of_merge:
            record = merge.merge(kernel, result, options, metadata, committer, render_page, advance)
        manifest.reads, outdated = reads.merged([*result.reads, of_merge])
        if outdated:
            raise InputChanged(f"{reads.label(outdated[0])} changed while it was being read.")
        store.keep_only(_reusable(store, result.targets, manifest))
        manifest.published = time.time()
        if result.remote_result:  # If this fails, the local record must not call the job done.
            backend_of(spec).write_manifest(msgspec.json.encode(manifest))
        copies = committer.commit(manifest, spec.accepts_lost_input)
    store.remove(store.names("draft"))  # A task that was killed and tried again leaves one.
    for edited, copy in copies:
        was, now = (shown(output.url_of(path)) for path in (edited, copy))
        record.notes.append(f"{was} may have been edited, so it is kept as {now}")
        warnings.append(record.notes[-1])
    return record


def check_clear(attempt: Attempt) -> survey.Survey:
    """Raise RunError before any work if the result could not be published."""
    spec = attempt.spec
    return survey.check_clear(attempt.output, spec.name, spec.export, spec.accepts_lost_input)


def gone_inputs(attempt: Attempt) -> list[str]:
    """Return a line that names the files which the last result had, and this one lacks."""
    gone = lost_input.gone_since_result(attempt.spec, attempt.cache_key)
    return [f"Gone from the input since the last run: {', '.join(gone)}"] if gone else []


def sweep(spec: JobSpec, context: RunContext, planned: list[Task]) -> None:
    """Clear what failed runs have left of a stage, now that its tasks are known."""
    stages = {task.target.partition("-")[0] for task in planned}
    if not stages or "split" in stages:  # Split reuses what the plans before it know.
        return
    needed = {task.target for task in planned}
    if stages & {"map", "hadoop"}:
        inputs = SplitInputs(spec, context)
        needed.update(task.target for task in inputs.tasks)
        stages.add("split")
        if set(context.store.names("map")) - needed:
            needed.update(inputs.map_targets)
    context.store.sweep(stages, needed)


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
    inputs = runner.inputs
    if sum(map(inputs.size, range(len(inputs.splits)))) > LARGEST_WORKED_INPUT:
        return []
    with runner.context.recording("trace"):
        return Trace(runner, None).worked_record()


def _manifest(attempt: Attempt, context: RunContext, result: merge.JobResult) -> Manifest:
    """Return the manifest of a new result, but for its reads and its files."""
    spec = attempt.spec
    return Manifest(
        format=FORMAT,
        job=spec.name,
        dates=dict(spec.sink.dates),
        key=attempt.cache_key,
        contents=_input_contents(attempt),
        made_in=readable(str(spec.sink.folder)),
        sees_paths=context.kernel.knows_files and context.sees_full_paths,
        input_expires=spec.input_expires,
        invocation=attempt.invocation.id,
        remote=result.remote_fingerprint,
        typed_rows_on_cluster=bool(result.remote_result) and spec.keeps_typed_rows,
    )


def _input_contents(attempt: Attempt) -> dict[str, str]:
    """Return the hashes of local inputs. Those of the last result serve for unchanged files."""
    key, output = attempt.cache_key, attempt.output
    size = sum(file.stamp.size for file in attempt.listing.inputs)
    hashes_all = attempt.spec.input_expires or size <= ALWAYS_HASHED_BYTES
    earlier = output.manifest()
    known = {}
    if earlier and earlier.key:
        known = {(name, earlier.key.inputs[name]): each for name, each in earlier.contents.items()}
    contents = {}
    for name in key.inputs if hashes_all else key.side_files:
        version = key.inputs[name]
        if content := known.get((name, version)) or staleness.content_of(output, name, version):
            contents[name] = content
    return contents


def _reusable(store: Store, targets: set[str], manifest: Manifest) -> set[str]:
    """Work with untracked reads has served to resume this run, and must not serve the next."""
    if not reads.has_untracked(manifest.reads):
        return targets
    held = filter(store.holds, targets)
    return {name for name in held if not reads.has_untracked(store.entry(name).reads)}
