"""Whether a job's published result is stale, and why."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from luigi_mapreduce.cache import reads
from luigi_mapreduce.dag.job_inputs import readable
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.redaction import redact
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.storage.cache_key import CacheKey, moved_along
from luigi_mapreduce.storage.committer import OutputCommitter
from luigi_mapreduce.storage.files import LocalFiles
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.manifest import Manifest, decode
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.stamps import Stamp, stamp

SHOWN_REASONS = 10
CHECKED = "checked.by"
FORCED = "--force was given"


def result_location(spec: JobSpec) -> str:
    """Return where the result is, for a message."""
    return backend_of(spec).result_location or shown(Output.of(spec.sink).location)


def fetch_manifest(spec: JobSpec) -> None:
    """Take over the manifest of a result on a cluster, which another machine may have made."""
    backend, output = backend_of(spec), Output.of(spec.sink)
    data = backend.read_manifest() if backend.result_location else None
    found = decode(data, result_location(spec)) if data else None
    own = output.manifest() if found else None
    if found and not (own and own.published == found.published):
        output.create()
        with OutputCommitter(output) as committer:
            committer.migrate(replace(found, files=own.files if own else {}))


def reasons_to_run(spec: JobSpec, key: CacheKey) -> list[str]:
    """Return why the job must run. There is no reason when its result is up to date."""
    if spec.force:
        return [FORCED]
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest is None or manifest.key is None:
        return ["there is no earlier result to go by"]
    if not manifest.key.code:
        return ["the earlier result has no record of this release"]
    earlier = manifest.key if manifest.sees_paths else earlier_key(output, manifest, key)
    changes = list(islice(key.changes_since(earlier), SHOWN_REASONS))
    for read in islice(reads.changed(manifest.reads), SHOWN_REASONS):
        changes.append(f"{reads.label(read)} changed")
    if len(key.sources) > 1 and not changes and key.sources != earlier.sources:
        changes.append("the inputs are given in another order")
    if not changes and output.is_of_other_date(manifest):
        changes.append("the earlier result is another date's")
    reasons = [shown_change(change) for change in changes]
    reasons += map(redact, reads.untracked_reasons(manifest.reads))
    reasons += damage(spec, manifest)
    backend = backend_of(spec)
    if not reasons and backend.result_location and backend.result_version() != manifest.remote:
        reasons.append(f"{backend.result_location} was changed or removed")
    return reasons


def shown_change(change: str) -> str:
    """Return a sentence that may start with a path, as it is said from the current folder."""
    return redact(readable(change.removeprefix(os.getcwd() + os.sep)))


def earlier_key(output: Output, manifest: Manifest, key: CacheKey) -> CacheKey:
    """Return a result's key in today's terms, so that only a true change makes it differ.

    A path follows the output folder if both have moved, as in a copy of the project. A file that
    has a new stamp and its old content gets the new version.
    """
    assert manifest.key is not None
    known = {*key.inputs, *key.sources}
    missing = [name for name in (*manifest.key.inputs, *manifest.key.sources) if name not in known]
    moves = moved_along(missing, manifest.made_in, readable(str(output.folder)))
    # A `key=value` folder is a column, so a move from one to another is a change.
    moves = {old: new for old, new in moves.items() if _columns_in(old) == _columns_in(new)}
    earlier = manifest.key.renamed(moves)
    versions = dict(earlier.inputs)
    for old_name, content in manifest.contents.items():
        name = moves.get(old_name, old_name)
        version = key.inputs.get(name)
        if (
            version
            and version != versions.get(name)
            and content_of(output, name, version) == content
        ):
            versions[name] = version
    return replace(earlier, inputs=versions)


def content_of(output: Output, name: str, version: str) -> str | None:
    """Return the hash of a local input file, if it still has this version."""
    found = local_stamp(name, version)
    if found is None:
        return None
    with suppress(OSError):
        content = output.hashes.of(LocalFiles(), Path(name), found)
        return content if stamp(name) == found else None
    return None


def local_stamp(name: str, version: str) -> Stamp | None:
    """Return the stamp of a local file whose version is that stamp and nothing more."""
    found = stamp(name) if os.path.isabs(name) else None
    return found if found and str(tuple(found)) == version else None


def damage(spec: JobSpec, manifest: Manifest, needs_all: bool = True) -> list[str]:
    """Return what is missing from the published files, or only from those that are needed."""
    output = Output.of(spec.sink)
    paths = output.damaged(manifest)
    if not needs_all:
        paths = [
            path for path in paths if not (output.is_description(path) or output.is_export(path))
        ]
    if not (needs_all or spec.keeps_typed_rows):
        paths = [path for path in paths if not path.is_relative_to(output.typed_rows)]
    found = [f"{output.name(path)} was changed or removed" for path in paths]
    if spec.keeps_typed_rows and not (manifest.typed_rows or manifest.typed_rows_on_cluster):
        found.append("another job needs its rows")
    return found


def accept(spec: JobSpec) -> None:
    """Make a result that has been found good ready for use, and quicker to judge next time."""
    output = Output.of(spec.sink)
    manifest = output.manifest()
    if manifest and manifest.needs_migration:
        try:
            with OutputCommitter(output, spec.memory) as committer:
                committer.migrate(manifest)
        except (OSError, RunError):
            if spec.keeps_typed_rows:  # Otherwise a folder that may not be written serves as it is.
                raise
    output.hashes.save()


def is_settled_in(spec: JobSpec, invocation_id: str) -> bool:
    """Return True if this invocation has made or checked the result.

    The result then stands until the invocation ends, or a growing input would starve the tasks
    that wait for it.
    """
    output = Output.of(spec.sink)
    if not output.work.exists():
        return False
    manifest = output.manifest()
    if manifest is None or invocation_id not in (manifest.invocation, _checked_by(output)):
        return False
    if output.is_of_other_date(manifest):
        return False
    return not damage(spec, manifest, needs_all=False)


def is_superseded(spec: JobSpec, invocation_id: str, started: float) -> bool:
    """Return True if a later invocation has published a result, which must not be replaced."""
    manifest = Output.of(spec.sink).manifest()
    if manifest is None or manifest.pending:
        return False
    return manifest.invocation != invocation_id and manifest.published > started


def mark_checked(spec: JobSpec, invocation_id: str) -> None:
    """Tell the invocation's other processes that the result has been found up to date."""
    with suppress(OSError):
        (Output.of(spec.sink).work / CHECKED).write_text(invocation_id)


def _checked_by(output: Output) -> str:
    try:
        return (output.work / CHECKED).read_text(errors="replace")
    except OSError:
        return ""


def _columns_in(path: str) -> list[str]:
    return [part for part in path.split("/") if "=" in part]
