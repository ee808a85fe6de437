"""Which files an input names, here or behind a URL, and what their folders' names say of them."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from luigi_mapreduce.errors import NoInput, RunError
from luigi_mapreduce.storage import bucket, remote
from luigi_mapreduce.storage.output import (
    COUNTERS,
    GENERATOR,
    REJECTED,
    REPORT,
    RUN,
    SUCCESS,
    Output,
)
from luigi_mapreduce.storage.stamps import Stamp, stamp, stamp_of

# Hadoop's hidden names, and the lock file that Excel keeps beside an open workbook. `_day=1` is a partition.
HIDDEN = re.compile(r"[.]|~[$]|_[^=]*$")
# Hidden names that hold nobody's data, and so need no word in the summary.
MARKERS = re.compile(r"_SUCCESS|_work|_.+\.run|__pycache__|\..+\.crc|\.DS_Store|\.git|\.venv|~\$.*")
RESULT = "result.tsv"
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
SHOWN_NAMES = 5


class InputFile(NamedTuple):
    """A file or an object, as it was when it was listed."""

    path: str
    stamp: Stamp


class Input(NamedTuple):
    """The files to read, and lines for the summary that name what was left out."""

    files: list[InputFile]
    skipped: list[str]


class FolderColumn(NamedTuple):
    """A `key=value` folder above a file. `kind` is int, date or text, whichever fits that key in every file."""

    name: str
    text: str | None
    kind: str


def find_input(inputs: Iterable[str], output: Output) -> Input:
    """Each input's files in path order. What a job wrote to its output folder is read only where it is asked for."""
    found: dict[str, InputFile] = {}
    hidden: list[str] = []
    outputs: list[str] = []
    for pattern in map(remote.normal, inputs):
        search = _Search(pattern, output)
        try:
            found.update((file.path, file) for file in search.files())
        except OSError as error:
            raise RunError(f"Cannot read {shown(error.filename)}: {error.strerror}.") from None
        hidden += search.hidden
        outputs += search.outputs
    reasons = {"for a name that starts with _ or .": hidden, "as a job's output": outputs}
    left_out = {why: sorted(set(paths) - found.keys()) for why, paths in reasons.items()}
    lines = [
        f"Skipped {why}: {_some(paths)}. Name one with --input to read it."
        for why, paths in left_out.items()
        if paths
    ]
    return Input(list(found.values()), lines)


def side_files(url: str) -> list[InputFile]:
    """The object at a URL, or all those below it."""
    return [InputFile(*each) for each in remote.listing(url).items()]


def current_stamp(path: str) -> Stamp | None:
    """The stamp that a file or an object has now."""
    return remote.stamp(path) if remote.is_url(path) else stamp(path)


def absolute(path: str) -> str:
    """A path that means the same from any folder."""
    return path if remote.is_url(path) else os.path.abspath(path)


def shown(path: str | os.PathLike[str]) -> str:
    """A path as short as it can be said from the current folder, and valid as UTF-8."""
    if remote.is_url(path):
        return remote.masked(os.fspath(path))
    return os.fsencode(os.fspath(path).removeprefix(os.getcwd() + os.sep)).decode(
        errors="backslashreplace"
    )


def folder_columns(paths: Iterable[str]) -> dict[str, tuple[FolderColumn, ...]]:
    """The `key=value` folders above each file."""
    values = {path: dict(_keys_and_values(path)) for path in paths}
    seen: dict[str, set[str]] = {}
    for name, text in (pair for each in values.values() for pair in each.items()):
        seen.setdefault(name, set()).update(() if text is None else (text,))
    kinds = {name: _kind(texts) for name, texts in seen.items()}
    return {
        path: tuple(FolderColumn(*pair, kinds[pair[0]]) for pair in each.items())
        for path, each in values.items()
    }


def _keys_and_values(path: str) -> Iterator[tuple[str, str | None]]:
    for folder in os.fsencode(path).decode(errors="replace").split("/")[:-1] if "=" in path else ():
        name, equals, text = folder.partition("=")
        if name and equals:
            yield unquote(name), None if text == NULL_FOLDER else unquote(text)


def _kind(texts: set[str]) -> str:
    """A value has a type only if that gives its text back, so `007` stays text."""
    with suppress(ValueError):
        if texts and all(str(int(text)) == text and abs(int(text)) < 2**63 for text in texts):
            return "int"
    with suppress(ValueError):
        if texts and all(str(date.fromisoformat(text)) == text for text in texts):
            return "date"
    return "text"


class _Claim(msgspec.Struct):
    generator: str
    files: list[str]


class _Disk:
    """Local folders."""

    def matches(self, pattern: str) -> list[str]:
        return [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)

    def look(self, path: str) -> Stamp | list[str]:
        """A file's stamp, or the names in a folder."""
        status = os.stat(path)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            raise RunError(
                f"{shown(path)} is a pipe or a device, which cannot be read twice. Save it to a file first."
            )
        return stamp_of(status) if stat.S_ISREG(status.st_mode) else os.listdir(path)

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def is_unfinished(self, folder: str) -> bool:
        """Whether a folder is a job's own output(), and its partitions are not yet all from one run."""
        beside = _run_folder(folder)
        return bool(self.written_by_job(beside)) and not os.path.exists(f"{beside}/{SUCCESS}")

    def written_by_job(self, folder: str) -> set[str]:
        """The names in a folder that a job has published there."""
        with suppress(OSError, msgspec.DecodeError), open(os.path.join(folder, RUN), "rb") as file:
            # A run.json of the user's may be large.
            if GENERATOR.encode() in (head := file.read(100)):
                claim = msgspec.json.decode(head + file.read(), type=_Claim)
                return {
                    name.partition("/")[0] for name in claim.files if claim.generator == GENERATOR
                }
        return set()


class _Bucket(_Disk):
    """The folders that one listing implies."""

    def __init__(self, pattern: str, tail: str) -> None:
        wildcard = None if pattern.startswith("http") else re.search(r"/([^/*?[]*)[*?[]", pattern)
        top = pattern[: wildcard.start()] if wildcard else _trimmed(pattern)
        found = remote.listing(
            f"{top}/{tail}" if top.endswith(":/") else top + tail, wildcard[1] if wildcard else ""
        )
        self._objects = {url.removesuffix(tail): each for url, each in found.items()}
        self._folders: dict[str, set[str]] = {}
        for url in self._objects:
            while len(url) > len(top):
                url, _, name = url.rpartition("/")
                self._folders.setdefault(url, set()).add(name)

    def matches(self, pattern: str) -> list[str]:
        from fsspec.utils import glob_translate

        urls, pattern = self._objects.keys() | self._folders.keys(), _trimmed(pattern)
        return (
            [pattern]
            if pattern in urls
            else list(filter(re.compile(glob_translate(pattern)).match, urls))
        )

    def look(self, path: str) -> Stamp | list[str]:
        return list(self._folders[path]) if path in self._folders else self._objects[path]

    def real(self, path: str) -> str:
        return path

    def is_unfinished(self, folder: str) -> bool:
        names = self._folders.get(folder, set())
        if SUCCESS not in names and any("=" in name for name in names):
            with suppress(RunError):  # Leave to read a folder need not reach beside it.
                return bool(remote.listing(f"{_run_folder(folder)}/{bucket.CLAIM}"))
        return False

    def written_by_job(self, folder: str) -> set[str]:
        if bucket.CLAIM not in (names := self._folders.get(folder, set())):
            return set()
        described = {bucket.CLAIM, RUN, COUNTERS, REJECTED, REPORT, SUCCESS}
        return {name for name in names if name in described or name.partition(".")[0] == "result"}


class _Search:
    """One input: its files, and the paths that were passed over."""

    def __init__(self, pattern: str, output: Output) -> None:
        self.hidden: list[str] = []
        self.outputs: list[str] = []
        self._pattern, self._tail = remote.unchained(pattern)
        self._tree = _Bucket(self._pattern, self._tail) if remote.is_url(pattern) else _Disk()
        place = output.url_of if output.url and remote.is_url(pattern) else os.path.realpath
        self._own_folder, self._own = (
            place(output.folder),
            {place(output.result), place(output.work)},
        )
        self._written_by_job, self._real = cache(self._tree.written_by_job), cache(self._tree.real)

    def files(self) -> list[InputFile]:
        name = shown(self._pattern + self._tail)
        if not (matches := self._tree.matches(self._pattern)):
            raise NoInput(
                f"No input: {name} does not exist. Give --input a file, a folder or a glob."
            )
        is_named = len(matches) == 1 and matches[0].rstrip("/") == self._pattern.rstrip("/")
        paths = [absolute(match) for match in matches if is_named or self._is_visible(match)]
        if is_named and self._is_own(self._real(paths[0])):
            raise RunError(f"{name} is this job's own output. Choose another --input or --output.")
        if self._tree.is_unfinished(
            top := absolute(re.split(r"/[^/]*[*?[]", self._pattern)[0].rstrip("/"))
        ):
            raise RunError(
                f"{shown(top)} is half written: the job that writes it has not finished."
            )
        files = [
            file for path in paths for file in self._walk(path, (), is_named)
        ] or self._results(paths)
        if files:
            return sorted({InputFile(path + self._tail, found) for path, found in files})
        if self.outputs:
            raise NoInput(
                f"No input: {name} holds only what jobs wrote, such as {shown(min(self.outputs))}. "
                "To read a job's result, give --input its output folder, or a glob of such folders."
            )
        raise NoInput(
            f"No input: {name} holds no file to read (names that start with _ or . are skipped)."
        )

    def _is_visible(self, match: str) -> bool:
        """A wildcard passes over hidden names, unless the pattern itself asks for them."""
        named, parts = self._pattern.split("/"), match.split("/")
        for at, part in enumerate(parts if not HIDDEN.match(named[-1]) else ()):
            if part not in named and HIDDEN.match(part):
                self._hide(absolute("/".join(parts[: at + 1])))
                return False
        return True

    def _walk(
        self, path: str, ancestors: tuple[str, ...], is_named: bool = False
    ) -> Iterator[InputFile]:
        if not is_named and self._is_own(path):
            return
        if not is_named and self._is_output(path):
            self.outputs.append(path)
        elif isinstance(found := self._tree.look(path), Stamp):
            yield InputFile(path, found)
        elif (real := self._real(path)) not in ancestors:  # A link may lead back up.
            for name in found:
                child = f"/{name}" if path == "/" else f"{path}/{name}"
                if HIDDEN.match(name):
                    self._hide(child)
                elif real == self._own_folder and not is_named:
                    self.outputs += [] if self._is_own(child) else [child]
                else:
                    yield from self._walk(child, (*ancestors, real))

    def _results(self, paths: Sequence[str]) -> list[InputFile]:
        """An input that matches nothing but jobs' folders or files asks for their results, or else for those files."""
        results = [
            path if os.path.basename(path) == RESULT else f"{path}/{RESULT}" for path in paths
        ]
        wanted = set(self.outputs).intersection(results) or set(self.outputs).intersection(paths)
        folders = {os.path.dirname(path) for path in wanted}
        for folder in folders:
            if SUCCESS not in self._tree.look(folder):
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


def _trimmed(url: str) -> str:
    return re.sub(r"(?<!:)/+$", "", url)


def _run_folder(target: str) -> str:
    above, _, name = target.rpartition("/")
    return f"{above}/_{name}.run"


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - SHOWN_NAMES:,} more" if len(paths) > SHOWN_NAMES else ""
    return ", ".join(shown(path).replace("\n", "\\n") for path in paths[:SHOWN_NAMES]) + more
