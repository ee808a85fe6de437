"""The output folder: whose files are in it, whether they are up to date, and replacing them together."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.store.commit import Draft, committed, sync_folder
from luigi_mapreduce.store.stamps import Stamp, settle, stamp

GENERATOR = "luigi-mapreduce"
RUN, COUNTERS, REJECTED, REPORT, SUCCESS = "run.json", "counters.json", "rejected.tsv", "report.html", "_SUCCESS"
EXPORTS = ("xlsx", "parquet", "jsonl")

Record = TypeVar("Record")


class Request(msgspec.Struct, frozen=True):
    """Everything that a result depends on, by the name that a user knows it by."""

    code: dict[str, str]
    options: dict[str, str]
    inputs: dict[str, str]

    def changes_since(self, earlier: "Request") -> Iterator[str]:
        for part in ("inputs", "code"):
            now, then = getattr(self, part), getattr(earlier, part)
            for name in sorted(now.keys() | then.keys()):
                if now.get(name) != then.get(name):
                    yield f"{name} {'is new' if name not in then else 'is gone' if name not in now else 'changed'}"
        for name in sorted(self.options.keys() | earlier.options.keys()):
            now, then = self.options.get(name, ""), earlier.options.get(name, "")
            if now != then:
                yield f"--{name.replace('_', '-')} was {then or 'not set'}, and is {now or 'not set'}"


class Manifest(msgspec.Struct):
    request: Request
    invocation: str
    stamps: dict[str, Stamp | None]
    # A fingerprint of the result, where that stays on HDFS.
    remote: str


class Claim(msgspec.Struct):
    """The files that are ours to replace. run.json has these fields too, so the claim outlives `_work/`."""

    generator: str
    files: list[str]


@dataclass(frozen=True)
class Output:
    folder: Path
    result: Path

    @property
    def work(self) -> Path:
        return self.folder / "_work"

    @property
    def typed_rows(self) -> Path:
        """The result with its types, for the next job of a chain."""
        return self.work / "rows"

    def export(self, form: str) -> Path:
        return self.folder / f"result.{form}"

    def possible_files(self) -> list[Path]:
        beside = [self.folder / name for name in (RUN, COUNTERS, REJECTED, REPORT, SUCCESS)]
        return [self.result, *beside, *map(self.export, EXPORTS)]

    def create(self) -> None:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(f"Cannot write to {self.folder}: {error.strerror}. Choose another --output.") from None
        if not all(os.access(folder, os.W_OK) for folder in (self.folder, self.work, self.result.parent)):
            raise RunError(f"Cannot write to {self.folder}: Permission denied. Choose another --output.")

    def manifest(self) -> Manifest | None:
        return _read(self.work / "manifest.json", Manifest)

    def damaged(self, manifest: Manifest) -> list[str]:
        """The published files that are no longer as they were left."""
        return [name for name, was in manifest.stamps.items() if stamp(self.folder / name) != was]

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.folder)

    def check_clear(self, export: str | None) -> None:
        """Refuse at the start what would be refused at the end."""
        unused = [self.export(form) for form in EXPORTS if form != export]
        self.check_ours(path for path in self.possible_files() if path not in unused)

    def check_ours(self, paths: Iterable[Path]) -> None:
        claimed = self._claimed()
        for path in paths:
            if os.path.lexists(path) and self.name(path) not in claimed:
                raise RunError(f"{path} is in the way, and no job wrote it. Move it, or choose another --output.")

    @contextmanager
    def publishing(self, request: Request, invocation: str, remote: str) -> Iterator["Publication"]:
        """Draft a set of files, then replace the old set. Until all are on disk the old one stays whole."""
        publication = Publication(self)
        try:
            yield publication
            publication.draft(self.folder / SUCCESS)
            self._replace(publication.drafts, Manifest(request, invocation, {}, remote))
        finally:
            for draft in publication.drafts:
                draft.discard()

    def _replace(self, drafts: list[Draft], manifest: Manifest) -> None:
        success = self.folder / SUCCESS
        paths = [draft.path for draft in drafts]
        self.check_ours(path for path in paths if path != self.typed_rows)
        for draft in drafts:
            draft.seal()
        earlier = self._claimed()
        outdated = [path for path in self.possible_files() if path not in paths and self.name(path) in earlier]
        self._claim([*paths, *outdated])
        (self.work / "manifest.json").unlink(missing_ok=True)
        success.unlink(missing_ok=True)
        sync_folder(self.folder)
        for path in outdated if self.typed_rows in paths else [*outdated, self.typed_rows]:
            path.unlink(missing_ok=True)
        # run.json goes first, since it claims the others. _SUCCESS was drafted last, and stays last.
        for draft in sorted(drafts, key=lambda draft: draft.path != self.folder / RUN):
            # An unchanged file keeps its stamp, so the jobs that read it stay up to date.
            if not (draft.path.is_file() and filecmp.cmp(draft.temporary, draft.path, shallow=False)):
                draft.commit()
            draft.discard()  # Before the manifest, after which no rerun would clear it.
        self._claim(paths)
        manifest.stamps = {self.name(path): stamp(path) for path in paths}
        with committed(self.work / "manifest.json") as draft:
            draft.write(msgspec.json.encode(manifest))
        settle(filter(None, manifest.stamps.values()))

    def _claim(self, paths: list[Path]) -> None:
        claim = Claim(GENERATOR, sorted(map(self.name, paths)))
        if claim != _read(self.work / "claim.json", Claim):
            with committed(self.work / "claim.json") as draft:
                draft.write(msgspec.json.encode(claim))

    def _claimed(self) -> set[str]:
        claims = (_read(path, Claim) for path in (self.work / "claim.json", self.folder / RUN))
        return {name for claim in claims if claim and claim.generator == GENERATOR for name in claim.files}


class Publication:
    def __init__(self, output: Output) -> None:
        self.drafts: list[Draft] = []
        self._output = output

    def draft(self, path: Path) -> Draft:
        self.drafts.append(Draft(path, self._output.work))
        return self.drafts[-1]


def _read(path: Path, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
