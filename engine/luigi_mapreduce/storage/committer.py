"""The output committer: replacing a result's files together, on a disk or behind a URL.

No file system replaces many files at once, so a commit goes in this order.

1. Every new file is drafted and synced, and `survey` finds nothing in the way.
2. The old manifest is written again, with the new hashes as `pending`. Whatever happens now, each
   file is known to be ours.
3. `_SUCCESS` is deleted.
4. Old files are removed, and new ones put in place.
5. The new manifest is written, and then `_SUCCESS`.

So a reader sees the old result, the new one, or no `_SUCCESS`, and a rerun finishes the work.
"""

import fcntl
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from luigi_mapreduce.budget import GB
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.hashing import file_digest
from luigi_mapreduce.storage import downloads, legacy, remote
from luigi_mapreduce.storage.commit import TemporaryFile, committed, make_folder
from luigi_mapreduce.storage.files import LocalFiles
from luigi_mapreduce.storage.layout import (
    DATES,
    DESCRIPTIONS,
    EDITED,
    MANIFEST,
    RUN,
    SUCCESS,
    TABLE_LOCK,
    WORK,
)
from luigi_mapreduce.storage.manifest import FORMAT, Manifest, WrittenFile
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.survey import Survey, survey


class OutputCommitter:
    """The drafts of a new set of files. Use it in a `with` block, which clears them away."""

    def __init__(self, output: Output, memory: int = GB) -> None:
        self.output = output
        self.drafts: list[TemporaryFile] = []
        self._files = output.files(memory)
        self._digests: dict[Path, str] = {}
        self._scratch: dict[Path, Path] = {}

    def __enter__(self) -> "OutputCommitter":
        return self

    def __exit__(self, *_: object) -> None:
        self._discard()

    def draft(self, path: Path) -> TemporaryFile:
        """Start one more file of the set."""
        self.drafts.append(self._temporary(path))
        return self.drafts[-1]

    def adopt(self, path: Path, finished: Path | str, digest: str = "") -> None:
        """Add a finished file or object to the set. It stays there, and must never be edited."""
        draft = self.draft(path)
        location = str(finished)
        if not remote.is_url(location):
            draft.link(Path(finished))
        elif digest and remote.is_one_store(location, self.output.url):
            draft.source = location
        elif version := remote.stamp(location):
            shutil.copyfileobj(downloads.RemoteFile(location, version), draft.file, remote.RANGE)
        else:
            raise InputChanged(f"{remote.masked(location)} was removed during the run.")
        draft.seal()
        self._digests[path] = digest

    def removed_partitions(self) -> list[str]:
        """Return the partitions that had rows of the result that is replaced, and now get none."""
        new = self.output.partition_names(draft.path for draft in self.drafts)
        return sorted(self.output.replaced_partitions() - new)

    def commit(self, manifest: Manifest, takes_over: bool = False) -> list[tuple[Path, Path]]:
        """Replace the old set by the drafts. Returns each edited file, with its copy."""
        output = self.output
        for draft in self.drafts:
            draft.seal()
        new = {
            draft.path: self._digests.get(draft.path) or file_digest(str(draft.temporary))
            for draft in self.drafts
        }
        with _table_lock(output):
            found = survey(output, manifest.job, new, takes_over)
            edited = [path for path in found.edited if found.ours[path] != new.get(path)]
            copies = self._keep_copies(edited)
            writer = self._claim(found, new, manifest)
            self._remove_markers(found)
            self._replace_files(found, new)
            present = self._files.stamps(new)
            if output.url:
                self._check_alone(writer, present.keys() == new.keys())
            manifest.files = {output.name(p): WrittenFile(new[p], present.get(p)) for p in new}
            if any(path.is_relative_to(output.typed_rows) for path in new):
                manifest.typed_rows = output.name(output.typed_rows)
            self._tidy(found)
            self._write_manifest(manifest)
            self._write_markers()
        return copies

    def migrate(self, manifest: Manifest) -> None:
        """Give a whole result the manifest and the typed rows that a commit would have left.

        This is for one of an earlier release, or one made before the job began to append.
        """
        output = self.output
        output.create()
        manifest = replace(manifest, files=dict(manifest.files), marker=SUCCESS)
        with _table_lock(output):
            if manifest.typed_rows:
                rows = output.path(manifest.typed_rows)
                source = LocalFiles() if rows.parent.name == WORK else self._files
                draft = self.draft(output.typed_rows)
                with source.open(rows) as file:
                    shutil.copyfileobj(file, draft.file)
                draft.seal()
                digest = file_digest(str(draft.temporary))
                self._files.put([draft])
                manifest.typed_rows = output.name(draft.path)
                written = WrittenFile(digest, self._files.stamp(draft.path))
                manifest.files[manifest.typed_rows] = written
            self._write(output.folder / SUCCESS, b"")
            self._write_manifest(manifest)
            leftovers = map(output.path, manifest.leftovers)
            self._files.remove(path for path in leftovers if path.name == MANIFEST)

    def _keep_copies(self, edited: list[Path]) -> list[tuple[Path, Path]]:
        output = self.output
        folder = output.folder / EDITED / f"{time.strftime('%Y%m%dT%H%M%S')}-{secrets.token_hex(2)}"
        copies = []
        for path in edited:
            copy = folder / path.relative_to(output.result.parent)
            with self._putting(copy) as draft, self._files.open(path) as file:
                shutil.copyfileobj(file, draft.file)
            copies.append((path, copy))
        return copies

    def _claim(self, found: Survey, new: dict[Path, str], manifest: Manifest) -> str:
        """Make the old files and the new both ours. Returns the mark of this commit."""
        output = self.output
        pending = {output.name(path): [digest] for path, digest in found.ours.items()}
        for path, digest in new.items():
            pending.setdefault(output.name(path), []).append(digest)
        earlier = found.earlier or Manifest(format=FORMAT, job=manifest.job, dates=manifest.dates)
        leftovers = list(map(output.name, found.leftovers))
        writer = secrets.token_hex(8)
        self._write_manifest(replace(earlier, pending=pending, leftovers=leftovers, writer=writer))
        return writer

    def _remove_markers(self, found: Survey) -> None:
        # A date's own marker goes first, so that no other date writes the table's again.
        self._files.remove([self.output.folder / SUCCESS])
        self._files.remove(self.output.table_markers)
        if (
            self.output.url
            and self.output.partition_names(found.ours)
            and not self.output.partitions
        ):
            self._files.remove([self.output.table / SUCCESS])  # The result is no table any more.
        self._files.remove(found.leftovers)

    def _replace_files(self, found: Survey, new: dict[Path, str]) -> None:
        outdated = [path for path in found.ours if path not in new]
        self._files.remove(outdated)
        if not self.output.url:
            self._remove_empty_folders(outdated)
            if self.output.partitions:
                make_folder(self.output.partitions)
        # An unchanged file keeps its stamp, so the jobs that read it stay up to date.
        changed = [draft for draft in self.drafts if found.ours.get(draft.path) != new[draft.path]]
        # By run.json other jobs know not to take these files for input, so it goes first.
        self._files.put(sorted(changed, key=lambda draft: draft.path.name != RUN))

    def _remove_empty_folders(self, removed: Iterable[Path]) -> None:
        output = self.output
        for folder in {path.parent for path in removed}:
            with suppress(OSError):
                while folder != output.partitions and (
                    folder.is_relative_to(output.table) or folder.is_relative_to(output.typed_rows)
                ):
                    folder.rmdir()
                    folder = folder.parent

    def _check_alone(self, writer: str, has_all_files: bool) -> None:
        """A bucket has no lock, so see whether another machine has published meanwhile."""
        stored = self.output.stored_manifest(self.output.folder)
        if stored is None or stored.writer != writer or not has_all_files:
            self._files.remove([self.output.folder / SUCCESS, *self.output.table_markers])
            location = self.output.location
            raise RunError(f"Another run is writing to {location}. Run again when it has ended.")

    def _tidy(self, found: Survey) -> None:
        """Do now what no rerun would do, once the result is up to date."""
        output = self.output
        if output.url:  # The report and its like are also kept here, where they can be opened.
            for draft in self.drafts:
                if draft.path.parent == output.folder and draft.path.name in DESCRIPTIONS:
                    draft.commit()
        self._discard()
        output.hashes.forget()
        for folder in {output.folder, *(path.parent for path in found.leftovers)}:
            if legacy.has_claim(folder):
                LocalFiles().remove(folder / name for name in legacy.OLD_FILES)

    def _write_manifest(self, manifest: Manifest) -> None:
        data = msgspec.json.encode(replace(manifest, format=FORMAT))
        self._write(self.output.folder / MANIFEST, data)
        if self.output.url:  # This copy is only for its stamp.
            with committed(self.output.folder / MANIFEST) as draft:
                draft.write(data)

    def _write_markers(self) -> None:
        """The marker in `folder` is last, since a rerun goes by that one."""
        self._update_table_markers()
        self._write(self.output.folder / SUCCESS, b"")
        if self.output.appends and self.output.url:
            # Two machines that finish together may each have waited for the other.
            self._update_table_markers()

    def _update_table_markers(self) -> None:
        """Mark the table as whole, unless another date is half written."""
        is_marked = False
        while is_marked != self._others_are_whole():
            is_marked = not is_marked
            for marker in self.output.table_markers:
                if is_marked:
                    self._write(marker, b"")
                else:
                    self._files.remove([marker])

    def _others_are_whole(self) -> bool:
        output = self.output
        if not output.appends:
            return True
        folders = output.dated_folders() | {output.folder: True}
        whole = output.stored_manifest(output.root)
        return all(folders.values()) and not (whole and whole.pending)

    def _write(self, path: Path, data: bytes) -> None:
        with self._putting(path) as draft:
            draft.write(data)

    @contextmanager
    def _putting(self, path: Path) -> Iterator[TemporaryFile]:
        """Write one file at once, apart from the set."""
        draft = self._temporary(path)
        try:
            yield draft
            self._files.put([draft])
        finally:
            draft.discard()

    def _temporary(self, path: Path) -> TemporaryFile:
        work = self.output.work
        if path.parent not in self._scratch:
            scratch = self._files.scratch_for(path, work)
            if scratch != work and scratch not in self._scratch.values():
                shutil.rmtree(scratch, ignore_errors=True)  # A killed run may have left it.
                scratch.mkdir()
            self._scratch[path.parent] = scratch
        return TemporaryFile(path, self._scratch[path.parent])

    def _discard(self) -> None:
        for draft in self.drafts:
            draft.discard()
        for scratch in set(self._scratch.values()) - {self.output.work}:
            shutil.rmtree(scratch, ignore_errors=True)
        self._scratch.clear()


@contextmanager
def _table_lock(output: Output) -> Iterator[None]:
    """Let one date at a time on this machine change a table."""
    if not (output.appends or (output.root / DATES).is_dir()):
        yield
        return
    with open(output.root / DATES / TABLE_LOCK, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
