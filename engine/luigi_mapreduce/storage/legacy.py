"""Reading the folders of releases 0.2 and 0.3, and any folder that has lost its manifest.

Those releases kept what they knew in `_work/`: manifest.json, claim.json and the typed rows.
Beside a result in a bucket they kept a list of its objects. Failing all that, run.json has the
names of the files, but no hashes.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.redaction import HIDDEN, recorded_option
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.files import Files, LocalFiles
from luigi_mapreduce.storage.layout import GENERATOR, RUN, SUCCESS, WORK, Layout
from luigi_mapreduce.storage.manifest import FORMAT, Manifest, WrittenFile
from luigi_mapreduce.storage.stamps import Stamp

OLD_MANIFEST = f"{WORK}/manifest.json"
OLD_CLAIM = f"{WORK}/claim.json"
OLD_ROWS = f"{WORK}/rows"
OLD_FILES = (OLD_MANIFEST, OLD_CLAIM, OLD_ROWS)

Record = TypeVar("Record")


class _Inputs(msgspec.Struct):
    names: list[str]


class _Result(msgspec.Struct):
    path: str = ""


class _Run(msgspec.Struct):
    generator: str
    files: list[str]
    job: str = ""
    options: dict[str, str] = {}
    inputs: list[_Inputs] = []
    result: _Result = msgspec.field(default_factory=_Result)


class _Claim(msgspec.Struct):
    generator: str
    files: list[str]
    written: dict[str, list[tuple[str, int]]] = {}
    """The hashes and inodes that each file may have."""


class _Manifest(msgspec.Struct):
    request: CacheKey
    stamps: dict[str, Stamp | None] = {}
    remote: str = ""
    typed_rows_on_cluster: bool = False


class _Objects(msgspec.Struct):
    objects: dict[str, tuple[list[str], Stamp | None]]


def has_claim(folder: Path) -> bool:
    """Return True if an earlier release has used this folder's `_work/`."""
    claim = _read(LocalFiles(), folder / OLD_CLAIM, _Claim)
    return claim is not None and claim.generator == GENERATOR


def manifest_in(layout: Layout, folder: Path, stored: bytes) -> Manifest | None:
    """Return what a folder says of its result, though `stored` is no manifest of this format."""
    run = _read(layout.files(), folder / RUN, _Run)
    if run is not None and run.generator != GENERATOR:
        run = None
    claim = _read(LocalFiles(), folder / OLD_CLAIM, _Claim) if has_claim(folder) else None
    old = _read(LocalFiles(), folder / OLD_MANIFEST, _Manifest) if claim else None
    objects = _decode(stored, _Objects)
    if not (run or objects or (claim and not layout.url)):
        return None

    manifest = Manifest(format=FORMAT - 1, job=run.job if run else "")
    names = [*(run.files if run else ()), *(claim.files if claim and not layout.url else ())]
    manifest.files = {name: WrittenFile("") for name in names}
    if objects:
        _add_objects(manifest, objects, layout, folder)
    elif claim and not layout.url:
        _add_local_files(manifest, claim, old, folder)
    for name in [name for name in manifest.files if Path(name).name == SUCCESS]:
        del manifest.files[name]
    manifest.files.pop(OLD_ROWS, None)
    if run:
        _add_origin(manifest, run, old, layout, folder)
    if claim and old and _has_whole_rows(claim, old, folder):
        manifest.typed_rows = OLD_ROWS
    return manifest


def _add_origin(
    manifest: Manifest, run: _Run, old: _Manifest | None, layout: Layout, folder: Path
) -> None:
    """Add what the result was made from. It has no code hashes, so it is never up to date."""
    names = [name for group in run.inputs for name in group.names]
    inputs = {name if remote.is_url(name) else os.path.abspath(name): "" for name in names}
    key = old.request if old else CacheKey({}, run.options, inputs)
    options = {
        name: value if HIDDEN in value else recorded_option(name, value)
        for name, value in key.options.items()
    }
    manifest.key = replace(key, code={}, options=options)
    for name, value in layout.dates:
        if stored := options.get(name):  # A date from luigi.cfg was stored as its hash.
            manifest.dates[name] = value if stored == digest(value.encode()) else stored
    if old:
        manifest.remote = old.remote
        manifest.typed_rows_on_cluster = old.typed_rows_on_cluster
    if old and os.path.isabs(run.result.path):
        below = folder.relative_to(layout.result.parent)
        manifest.made_in = str(Path(run.result.path).parent / below)


def _add_local_files(
    manifest: Manifest, claim: _Claim, old: _Manifest | None, folder: Path
) -> None:
    for name in claim.files:
        stamp = old.stamps.get(name) if old else None
        if hashes := [each for each, _ in claim.written.get(name, ())]:
            manifest.files[name] = WrittenFile(hashes[-1], stamp)
            if len(hashes) > 1:
                manifest.pending[name] = hashes
        elif stamp and _has_size_and_time(folder / name, stamp):
            manifest.files[name] = WrittenFile(file_digest(str(folder / name)))


def _add_objects(manifest: Manifest, found: _Objects, layout: Layout, folder: Path) -> None:
    for name, (hashes, stamp) in found.objects.items():
        name = os.path.relpath(layout.result.parent / name, folder)
        manifest.files[name] = WrittenFile(hashes[0], stamp)
        if len(hashes) > 1:
            manifest.pending[name] = hashes


def _has_whole_rows(claim: _Claim, old: _Manifest, folder: Path) -> bool:
    rows, stamp = folder / OLD_ROWS, old.stamps.get(OLD_ROWS)
    if stamp is None or not rows.is_file():
        return False
    if hashes := [each for each, _ in claim.written.get(OLD_ROWS, ())]:
        return file_digest(str(rows)) in hashes
    return _has_size_and_time(rows, stamp)


def _has_size_and_time(path: Path, stamp: Stamp) -> bool:
    now = LocalFiles().stamp(path)
    return now is not None and (now.size, now.modified) == (stamp.size, stamp.modified)


def _read(files: Files, path: Path, kind: type[Record]) -> Record | None:
    with suppress(OSError), files.open(path) as file:
        return _decode(file.read(), kind)
    return None


def _decode(data: bytes, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
