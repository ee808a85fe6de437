"""Setting a job up on a machine that shares no files with the client, and recording its reads.

The reads go back under the names that the client knows, so that it can check them.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads, recorder
from luigi_mapreduce.cache.reads import Reads
from luigi_mapreduce.dag import invocation, loading, settings
from luigi_mapreduce.dag.kind import kind_of, marks_of
from luigi_mapreduce.dag.prepare import Prepared
from luigi_mapreduce.dag.program import Imports
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import Source
from luigi_mapreduce.runners.bundle import CODE, LIBRARIES


@dataclass
class OnNode:
    """The job as a node gets it."""

    prepared: Prepared
    invocation: invocation.Invocation | None
    sources: dict[str, Source]
    """The job's inputs, less their paths, which may hold secrets."""
    feeds_join: bool
    links: list[tuple[str, str]]
    """Each shipped file, with a name by which the job's code may open it."""
    declared: tuple[str, ...]
    """The side files. The job's fingerprints cover them, so their reads do not count."""
    origins: dict[str, str]
    """The client's path for each place in the code archive. An empty one does not count."""
    variables: dict[str, str]
    settings: settings.Settings

    @contextmanager
    def open(
        self, task: str, budget: Budget, side_files: Mapping[str, str]
    ) -> Iterator[tuple[Kernel, Reads]]:
        """In a new process, give a task's kernel, and a dict that is filled with its reads."""
        links = self.make_links(side_files, Path())
        os.environ.update(self.variables | dict(os.environ))
        settings.apply(self.settings)
        settings.record_lookups()
        recorder.leave_out_loaded_packages()
        recorder.search_path = list(sys.path)
        with self._translating(links) as (found, translated):
            loading.import_modules(self.imports, "")
            job = self.load(side_files)
            kernel = kind_of(job).kernel_for(self.sources, self.feeds_join, budget)
            with (
                invocation.acting_for(self.invocation),
                self._recording_into(found, job, task, (tempfile.gettempdir(),)),
            ):
                yield kernel, translated

    @property
    def imports(self) -> Imports:
        """Return what a node imports, which of the user's modules is only those of the job."""
        return replace(self.prepared.imports, modules=tuple(self.prepared.modules))

    def load(self, side_files: Mapping[str, str]) -> Any:
        """Return the job, in a process that has imported its modules."""
        with loading.recording_load(self.imports):
            job = self.prepared.load()
        marks_of(job).side_file_place = partial(_place, side_files)
        return job

    @contextmanager
    def recording(
        self, job: Any, task: str, ignored: tuple[str, ...], links: Mapping[str, str]
    ) -> Iterator[Reads]:
        """Give a dict that is filled, even if the task fails, with what the loaded job read."""
        with (
            self._translating(links) as (found, translated),
            self._recording_into(found, job, task, ignored),
        ):
            yield translated

    def make_links(self, side_files: Mapping[str, str], folder: Path) -> dict[str, str]:
        """Link the shipped files into the task's folder, and return the file of each new link."""
        made = {}
        for path, name in self.links:
            name = os.path.normpath(name)
            link = folder / name
            if is_inside(name) and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                if os.path.exists(side_files[path]):
                    link.symlink_to(side_files[path])
                else:  # An archive holds no empty folder.
                    link.mkdir()
                made[name] = path
        return made

    @contextmanager
    def _recording_into(
        self, found: Reads, job: Any, task: str, ignored: tuple[str, ...]
    ) -> Iterator[None]:
        recorded: Reads = {}
        try:
            with self.prepared.recording(job, task, ignored) as recorded:
                yield
        finally:
            found |= recorded

    @contextmanager
    def _translating(self, links: Mapping[str, str]) -> Iterator[tuple[Reads, Reads]]:
        """Give a dict for the node's reads, and one that gets them under the client's names."""
        found: Reads = {}
        translated: Reads = {}
        try:
            yield found, translated
        finally:
            # The import system does not say where it looked, so ask for what the job has added.
            for folder in set(sys.path).difference(recorder.search_path):
                name = os.path.relpath(folder or os.curdir)
                if is_inside(name):
                    found[f"folder:{name}"] = reads.current(f"folder:{name}")
            translated |= self._for_client(found, links)

    def _for_client(self, found: Reads, links: Mapping[str, str]) -> Reads:
        translated = {}
        for key, value in found.items():
            kind, name = reads.kind_of(key), reads.name_of(key)
            if not is_about_path(key):
                translated[key] = value
            elif path := self._on_client(kind, reads.in_project(name), links):
                # A shipped copy has a time of its own, which only a job that asks for times minds.
                is_of_copy = kind == "time" and not os.path.isabs(path)
                if self.prepared.asks_file_times or not is_of_copy:
                    translated[f"{kind}:{path}"] = value
        return translated

    def _on_client(self, kind: str, path: str, links: Mapping[str, str]) -> str | None:
        """Return what the client calls a path, or None if it does not count."""
        if _inside_archive(path, LIBRARIES) is not None:
            return None  # A package counts by its name.
        place = _inside_archive(path, CODE)
        if place is not None:
            return self._origin(kind, place)
        if Path(path).is_relative_to(os.getcwd()):
            path = os.path.relpath(path)
        for link, target in links.items():
            if Path(path).is_relative_to(link):
                return None if target in self.declared or kind == "link" else path
        # The folders above the archives and the task's own are the cluster's business.
        for own in (CODE, LIBRARIES, os.curdir):
            if os.path.isabs(path) and Path(own).resolve().is_relative_to(path):
                return None
        return path

    def _origin(self, kind: str, place: str) -> str | None:
        """Return the client's path for a place in the code archive."""
        tops = (str(top) for top in (Path(place), *Path(place).parents))
        top = next((top for top in tops if top in self.origins), None)
        if top is None or not self.origins[top] or kind == "link":
            return None
        return os.path.normpath(os.path.join(self.origins[top], os.path.relpath(place, top)))


def is_about_path(key: str) -> bool:
    """Return True for a read, or a write, of a file or a folder."""
    kind = reads.kind_of(key)
    return kind in reads.WRITES or (kind in reads.KINDS and reads.KINDS[kind].is_path)


def is_inside(path: str) -> bool:
    """Return True for a path that leads to somewhere below the current folder.

    >>> is_inside("a/b"), is_inside("../a"), is_inside(".")
    (True, False, False)
    """
    parts = Path(path).parts
    return bool(parts) and not os.path.isabs(path) and os.pardir not in parts


def _inside_archive(path: str, archive: str) -> str | None:
    """Return a path's place in an archive, which has a link in the task's folder, or None."""
    for top in (os.path.abspath(archive), os.path.realpath(archive)):
        if Path(os.path.abspath(path)).is_relative_to(top):
            return os.path.relpath(path, top)
    return None


def _place(side_files: Mapping[str, str], path: str) -> str:
    return side_files.get(path, path)
