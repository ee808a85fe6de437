"""Which files an input names, here or behind a URL."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import xxhash

from luigi_mapreduce.errors import NoInput, RunError
from luigi_mapreduce.storage import globs, remote, tables
from luigi_mapreduce.storage.output import SUCCESS, Output
from luigi_mapreduce.storage.paths import NULL_FOLDER, FolderColumn, absolute, folder_columns, shown
from luigi_mapreduce.storage.stamps import Stamp, stamp
from luigi_mapreduce.storage.trees import HIDDEN, Bucket, Disk, trimmed

__all__ = [
    "HIDDEN",
    "NULL_FOLDER",
    "FolderColumn",
    "Input",
    "InputFile",
    "absolute",
    "current_stamp",
    "find_input",
    "folder_columns",
    "shown",
    "side_files",
]

# Hidden names that hold nobody's data, and so need no word in the summary.
MARKERS = re.compile(
    r"_SUCCESS|_work|_luigi-mapreduce\.json|_rows|_dates|_staging-.+|_.+\.run"
    r"|__pycache__|\..+\.crc|\.DS_Store|\.git|\.venv|~\$.*"
)
RESULT = "result.tsv"
SHOWN_NAMES = 5


class InputFile(NamedTuple):
    """A file or an object, as it was when it was listed."""

    path: str
    stamp: Stamp
    table: bytes = b""
    """What its Delta or Iceberg table says of it: a packed `tables.TableFile`."""

    @property
    def version(self) -> str:
        """Changes with the file, and with the way in which its table reads it."""
        table = xxhash.xxh3_128_hexdigest(self.table) if self.table else ""
        return f"{tuple(self.stamp)}{table}"


class Input(NamedTuple):
    """The files to read, and lines for the summary that name what was left out."""

    files: list[InputFile]
    skipped: list[str]


def find_input(inputs: Iterable[str], output: Output) -> Input:
    """Return each input's files in path order. A job's output is read only if it is asked for."""
    found: dict[str, InputFile] = {}
    hidden: list[str] = []
    outputs: list[str] = []
    lines: list[str] = []
    cleared: set[tuple[str, str]] = set()
    for pattern in map(remote.normal, inputs):
        search = _Search(pattern, output)
        try:
            found.update((file.path, file) for file in search.files(cleared))
        except OSError as error:
            path = error.filename or pattern
            raise RunError(f"Cannot read {shown(path)}: {error.strerror}.") from None
        hidden += search.hidden
        outputs += search.outputs
        lines += search.tables.values()
    reasons = {"for a name that starts with _ or .": hidden, "as a job's output": outputs}
    for why, paths in reasons.items():
        if left_out := sorted(set(paths) - found.keys()):
            lines.append(f"Skipped {why}: {_some(left_out)}. Name one with --input to read it.")
    return Input(list(found.values()), lines)


def side_files(url: str) -> list[InputFile]:
    """Return the object at a URL, or all those below it."""
    return [InputFile(*each) for each in remote.listing(url).items()]


def current_stamp(path: str) -> Stamp | None:
    """Return the stamp that a file or an object has now."""
    return remote.stamp(path) if remote.is_url(path) else stamp(path)


class _Search:
    """One input: its files, the paths that were passed over, and a note on each table in it."""

    def __init__(self, pattern: str, output: Output) -> None:
        self.hidden: list[str] = []
        self.outputs: list[str] = []
        self.tables: dict[str, str] = {}
        self._pattern, self._tail = remote.unchained(pattern)
        self._tree = Bucket(self._pattern, self._tail) if remote.is_url(pattern) else Disk()
        place = output.url_of if output.url and remote.is_url(pattern) else os.path.realpath
        self._own_folder = place(output.folder)
        self._own = {place(output.result), place(output.work)}
        self._written_by_job = cache(self._tree.written_by_job)
        self._real = cache(self._tree.real)

    def files(self, cleared: set[tuple[str, str]]) -> list[InputFile]:
        """Find the files. `cleared` is for `tables.refuse_parts`."""
        name = shown(self._pattern + self._tail)
        is_named = self._tree.exists(trimmed(self._pattern))
        matches = [trimmed(self._pattern)] if is_named else self._tree.glob(self._pattern)
        paths = list(map(absolute, matches))
        for path in self._tree.hidden:
            self._hide(absolute(path))
        if not (paths or self._tree.hidden):
            raise NoInput(
                f"No input: {name} does not exist. Give --input a file, a folder or a glob."
            )
        if is_named and self._is_own(self._real(paths[0])):
            raise RunError(f"{name} is this job's own output. Choose another --input or --output.")
        top = paths[0] if is_named else globs.fixed_start(self._pattern).rpartition("/")[0]
        if self._tree.is_unfinished(absolute(top)):
            raise RunError(
                f"{shown(top)} is half written: the job that writes it has not finished."
            )
        # A pattern such as `t/part-*` has listed only some of the names in `t`.
        is_listed_whole = is_named or self._pattern.startswith(f"{top}/*")
        tables.refuse_parts(self._tree, paths, top if is_listed_whole else "", cleared)
        files = [file for path in paths for file in self._walk(path, (), is_named)]
        if files or self.tables or (files := self._results(paths)):
            return sorted({file._replace(path=file.path + self._tail) for file in files})
        if self.outputs:
            raise NoInput(
                f"No input: {name} holds only what jobs wrote, such as {shown(min(self.outputs))}. "
                "To read a job's result, give --input its output folder, or a glob of such folders."
            )
        raise NoInput(
            f"No input: {name} holds no file to read (names that start with _ or . are skipped)."
        )

    def _walk(
        self, path: str, ancestors: tuple[str, ...], is_named: bool = False
    ) -> Iterator[InputFile]:
        if not is_named and self._is_own(path):
            return
        if not is_named and self._is_output(path):
            self.outputs.append(path)
            return
        found = self._tree.stamp(path)
        if found and is_named and tables.is_iceberg_metadata(path):
            yield from self._table(tables.ICEBERG, path)
        elif found:
            yield InputFile(path, found)
        if found and isinstance(self._tree, Disk):
            return
        names = self._tree.names(path)
        if kind := tables.kind_of(self._tree, path, names):
            yield from self._table(kind, path)
        elif names and (real := self._real(path)) not in ancestors:  # A link may lead back up.
            for name in names:
                child = f"/{name}" if path == "/" else f"{path}/{name}"
                if HIDDEN.match(name):
                    self._hide(child)
                elif real == self._own_folder and not is_named:
                    self.outputs += [] if self._is_own(child) else [child]
                else:
                    yield from self._walk(child, (*ancestors, real))

    def _table(self, kind: str, path: str) -> Iterator[InputFile]:
        if self._tail:
            raise RunError(
                f"{shown(path)} is a {kind} table behind a chained URL. Give its own path or URL."
            )
        version, files = tables.live_files(self._tree, kind, path)
        self.tables[path] = f"Read the {kind} table {shown(path)} at {version}."
        for file, table in files.items():
            found = self._tree.stamp(file) if self._tree.exists(file) else current_stamp(file)
            if found is None:
                raise RunError(
                    f"The {kind} table {shown(path)} has lost its file {shown(file)}. "
                    "Restore the file, or repair the table."
                )
            yield InputFile(file, found, table)

    def _results(self, paths: Sequence[str]) -> list[InputFile]:
        """An input that matches only what jobs wrote means their results, or else those files."""
        results = [
            path if os.path.basename(path) == RESULT else f"{path}/{RESULT}" for path in paths
        ]
        wanted = set(self.outputs).intersection(results) or set(self.outputs).intersection(paths)
        folders = {os.path.dirname(path) for path in wanted}
        for folder in folders:
            if SUCCESS not in self._tree.names(folder):
                raise RunError(
                    f"{shown(folder)} has no {SUCCESS}: the job that writes it has not finished."
                )
        self.outputs = [path for path in self.outputs if os.path.dirname(path) not in folders]
        return [file for path in wanted for file in self._walk(path, (), is_named=True)]

    def _hide(self, path: str) -> None:
        if not (MARKERS.fullmatch(os.path.basename(path)) or self._is_output(path)):
            self.hidden.append(path)

    def _is_output(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self._written_by_job(folder)

    def _is_own(self, path: str) -> bool:
        folder, name = os.path.split(path)
        real = self._real(folder)
        return f"{real}/{name}" in self._own or (real == self._own_folder and self._is_output(path))


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - SHOWN_NAMES:,} more" if len(paths) > SHOWN_NAMES else ""
    return ", ".join(shown(path).replace("\n", "\\n") for path in paths[:SHOWN_NAMES]) + more
