"""Whether a job's published result is stale, and why."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from luigi_mapreduce.cache import reads
from luigi_mapreduce.dag.job_inputs import local_paths, named_paths, readable, versions_of
from luigi_mapreduce.errors import NoInput
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.storage import record
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.listing import InputFile, find_input, shown
from luigi_mapreduce.storage.output import RUN, SUCCESS, Manifest, Output

SHOWN_REASONS = 10
# Options that leave the result as it is.
TUNING = (
    *("split_size", "partitions", "memory"),
    *("backend", "queue", "hadoop_properties", "node_python"),
)
CHECKED = "checked.by"
FORCED = "--force was given"


def result_location(spec: JobSpec) -> str:
    """Return where the result is, for a message."""
    return backend_of(spec).result_location or shown(Output.of(spec.sink).location)


def reasons_to_run(spec: JobSpec, key: CacheKey) -> list[str]:
    """Return why the job must run. There is no reason when its result is up to date."""
    if spec.force:
        return [FORCED]
    manifest = Output.of(spec.sink).manifest()
    if manifest is None:
        return ["there is no earlier result to go by"]
    changes = list(islice(key.changes_since(manifest.request), SHOWN_REASONS))
    for read in islice(reads.changed(manifest.reads), SHOWN_REASONS):
        changes.append(f"{reads.label(read)} changed")
    if len(key.sources) > 1 and not changes and key.sources != manifest.request.sources:
        changes.append("the inputs are given in another order")
    reasons = [shown(readable(change)) for change in changes]
    reasons += reads.untracked_reasons(manifest.reads)
    reasons += damage(spec, manifest)
    backend = backend_of(spec)
    if not reasons and backend.result_location and backend.result_version() != manifest.remote:
        reasons.append(f"{backend.result_location} was changed or removed")
    return reasons


def damage(spec: JobSpec, manifest: Manifest) -> list[str]:
    """Return what is missing from the published files."""
    output = Output.of(spec.sink)
    found = [f"{name} was changed or removed" for name in output.damaged(manifest)]
    has_rows = output.name(output.typed_rows) in manifest.stamps or manifest.typed_rows_on_cluster
    if spec.keeps_typed_rows and not has_rows:
        found.append("another job needs its rows")
    return found


def is_settled_in(spec: JobSpec, invocation_id: str) -> bool:
    """Return True if this invocation has made or checked the result.

    The result then stands until the invocation ends, or a growing input would starve the tasks
    that wait for it.
    """
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest is None or invocation_id not in (manifest.command, _checked_by(output)):
        return False
    return not damage(spec, manifest)


def is_superseded(spec: JobSpec, invocation_id: str, started: float) -> bool:
    """Return True if a later invocation has published a result, which must not be replaced."""
    output = Output.of(spec.sink)
    manifest = output.manifest()
    stamp = output.manifest_stamp()
    if manifest is None or stamp is None:
        return False
    return manifest.command != invocation_id and stamp.modified > started * 1e9


def mark_checked(spec: JobSpec, invocation_id: str) -> None:
    """Tell the invocation's other processes that the result has been found up to date."""
    with suppress(OSError):
        (Output.of(spec.sink).work / CHECKED).write_text(invocation_id)


def has_whole_result(spec: JobSpec) -> bool:
    """Return True if this very job has left a result, and what remains of its input is the same."""
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest is None:
        return _has_whole_result_without_manifest(spec, output)
    remaining: list[InputFile] = []
    for path in local_paths(spec):
        with suppress(NoInput):
            remaining += find_input([path], output).files
    earlier = manifest.request
    return (
        earlier.sources == named_paths(spec)
        and versions_of(remaining).items() <= earlier.inputs.items()
        and _has_same_options(spec, earlier.options)
        and not damage(spec, manifest)
    )


def _has_whole_result_without_manifest(spec: JobSpec, output: Output) -> bool:
    """Go by run.json, since `_work/` was deleted or is another version's."""
    try:
        last = record.load(output.folder / RUN)
    except (OSError, msgspec.DecodeError):
        return False
    for name in (name for group in last.inputs for name in group.names):
        if not any(map(Path(os.path.abspath(name)).is_relative_to, named_paths(spec))):
            return False
    is_whole = (output.folder / SUCCESS).exists() and output.result.exists()
    return is_whole and last.job == spec.name and _has_same_options(spec, last.options)


def _has_same_options(spec: JobSpec, earlier: dict[str, str]) -> bool:
    """Compare the options that both know, since another release may have had others."""
    return all(
        earlier.get(name, value) == value
        for name, value in spec.options.items()
        if name not in TUNING
    )


def _checked_by(output: Output) -> str:
    try:
        return (output.work / CHECKED).read_text()
    except OSError:
        return ""
