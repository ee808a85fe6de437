"""A result that has outlived some or all of its input, as when old logs are deleted.

It cannot be made again, so it stands. Only `--force` replaces it by what is left.
"""

import ast
from collections.abc import Iterable
from itertools import islice

from luigi_mapreduce.cache import reads
from luigi_mapreduce.dag import staleness
from luigi_mapreduce.dag.job_inputs import named_paths
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.storage.cache_key import CacheKey, differences
from luigi_mapreduce.storage.globs import fixed_start
from luigi_mapreduce.storage.listing import current_stamp, shown
from luigi_mapreduce.storage.manifest import Manifest
from luigi_mapreduce.storage.output import Output

# Options that leave the result as it is.
TUNING = (
    *("split_size", "partitions", "memory"),
    *("backend", "queue", "hadoop_properties", "node_python"),
)
SHOWN_CHANGES = 5


def gone_since_result(spec: JobSpec, key: CacheKey) -> list[str]:
    """Return the files that the published result was made from, and that are no longer there."""
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest is None or manifest.key is None:
        return []
    earlier = staleness.earlier_key(output, manifest, key)
    return [shown(name) for name in key.lost_since(earlier) if _is_gone(name, key, earlier)]


def stands_without_input(spec: JobSpec, remains: CacheKey) -> list[str]:
    """Return what to say if the result stands though an input path matches nothing, else nothing.

    `remains` is the key of the files that are left.
    """
    manifest = Output.of(spec.sink).manifest()
    if manifest is None or spec.accepts_lost_input or not _has_only_lost(spec, manifest, remains):
        return []
    if _why_it_cannot_stand(spec, manifest):
        return []
    has_some = remains.inputs.keys() - set(remains.side_files)
    state = "has lost some of its input" if has_some else "has no input any more"
    return [
        f"{spec.name} {state}, so its result stands: {staleness.result_location(spec)}",
        *_details(spec, manifest, remains),
    ]


def stands_with_less_input(spec: JobSpec, key: CacheKey) -> list[str]:
    """Return what to say if a dated job keeps its result though some files are gone, else nothing.

    Raises RunError if the result cannot stand, and a run would shrink it.
    """
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest is None or spec.accepts_lost_input:
        return []
    if not (spec.input_expires or manifest.input_expires):
        return []
    gone = gone_since_result(spec, key)
    if not gone or not _has_only_lost(spec, manifest, key):
        return []
    result = staleness.result_location(spec)
    if reason := _why_it_cannot_stand(spec, manifest):
        if not output.has_data(manifest):
            return []
        raise RunError(
            f"{result} must be made again, since {reason}. But some of its input is gone: "
            f"{', '.join(gone)}. Restore that, or add --force to make do with what is left."
        )
    return [
        f"{spec.name} has lost some of its input, so its result stands: {result}",
        *_details(spec, manifest, key),
        "  With --force it is made again from what is left.",
    ]


def _has_only_lost(spec: JobSpec, manifest: Manifest, key: CacheKey) -> bool:
    """Return True if the job reads the same paths, and each file left in them is unchanged."""
    output = Output.of(spec.sink)
    if manifest.key is None or output.is_of_other_date(manifest):
        return False
    earlier = staleness.earlier_key(output, manifest, key)
    if earlier.sources:
        has_same_sources = earlier.sources == key.sources or (
            _has_fewer_sources(key, earlier)
            and all(_is_gone(name, key, earlier) for name in key.lost_since(earlier))
        )
    else:  # An earlier release has left only the names of some files.
        has_same_sources = any(_is_under(name, key.sources) for name in earlier.inputs) and all(
            any(_is_under(name, [source]) for name in earlier.inputs) for source in key.sources
        )
    is_unhashed = not manifest.key.code
    changed = [
        name
        for name in key.inputs.keys() - set(key.side_files)
        if name not in earlier.inputs
        or not _is_same(earlier.inputs[name], key.inputs[name], is_unhashed)
    ]
    return has_same_sources and (not changed or _has_expired_input(spec, key, earlier, changed))


def _has_expired_input(spec: JobSpec, key: CacheKey, earlier: CacheKey, changed: list[str]) -> bool:
    """Return True if one input of a join has only lost files, whatever became of the others.

    A table of users goes on changing after a night's events have expired.
    """
    for paths in map(named_paths, spec.inputs.values() if spec.is_join else ()):
        has_lost = any(_is_under(name, paths) for name in key.lost_since(earlier))
        if has_lost and not any(_is_under(name, paths) for name in changed):
            return True
    return False


def _is_gone(name: str, key: CacheKey, earlier: CacheKey) -> bool:
    """Return True if a file that is no longer listed was deleted, and not just left out."""
    if _is_under(name, key.sources):
        return True
    # A job may name its files one by one, from a listing of its own.
    return _has_fewer_sources(key, earlier) and current_stamp(name) is None


def _has_fewer_sources(key: CacheKey, earlier: CacheKey) -> bool:
    return set(key.sources) < set(earlier.sources)


def _is_same(old: str, new: str, is_unhashed: bool) -> bool:
    """Compare versions. Earlier releases hashed no input, so there size and time must do."""
    if old == new or not is_unhashed:
        return old == new
    if not (old.endswith(")") and new.endswith(")")):
        return not old
    size, modified = ast.literal_eval(old)[:2]
    return bool(modified) and ast.literal_eval(new)[:2] == (size, modified)


def _why_it_cannot_stand(spec: JobSpec, manifest: Manifest) -> str:
    """Return why the result is no answer to this job, if it is not."""
    assert manifest.key is not None
    if manifest.job != spec.name:
        return f"{manifest.job or 'another job'} made it"
    for name, value in spec.options.items():
        # Another release may have had other options.
        if name not in TUNING and manifest.key.options.get(name, value) != value:
            return f"--{name.replace('_', '-')} has changed"
    backend = backend_of(spec)
    if backend.result_location and backend.result_version() != manifest.remote:
        return "it was changed or removed"
    return next(iter(staleness.damage(spec, manifest, needs_all=False)), "")


def _details(spec: JobSpec, manifest: Manifest, key: CacheKey) -> list[str]:
    """Return lines on what is gone, and on what has changed that the result does not reflect."""
    earlier = staleness.earlier_key(Output.of(spec.sink), manifest, key)
    lines = []
    if gone := gone_since_result(spec, key):
        lines.append(f"  Gone: {', '.join(gone)}")
    if not earlier.code:
        return [*lines, "  An earlier release made it, with code that may have changed since."]
    changes = [*differences(key.code, earlier.code)] if key.code else []
    changes += differences(_side_files(key), _side_files(earlier))
    if spec.is_join:
        left = {name: each for name, each in key.inputs.items() if name not in key.side_files}
        changes += (f"{name} changed" for name in left if left[name] != earlier.inputs.get(name))
    changes += (f"{reads.label(read)} changed" for read in reads.changed(manifest.reads))
    if changes:
        some = "; ".join(map(staleness.shown_change, islice(changes, SHOWN_CHANGES)))
        lines.append(f"  The job's code, or what that reads, has changed since it was made: {some}")
    return lines


def _side_files(key: CacheKey) -> dict[str, str]:
    return {name: key.inputs[name] for name in key.side_files}


def _is_under(name: str, sources: Iterable[str]) -> bool:
    """Return True if a file may have been found by one of some paths and patterns."""
    for source in sources:
        start = fixed_start(source)
        if name == source or name.startswith(source.rstrip("/") + "/"):
            return True
        if start != source and name.startswith(start):
            return True
    return False
