"""Which files an input names."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.store.output import Output
from luigi_mapreduce.store.stamps import Stamp, stamp_of

# Hadoop's hidden names, and the lock file that Excel keeps beside an open workbook.
HIDDEN = ("_", ".", "~$")


class InputFile(NamedTuple):
    path: str
    stamp: Stamp


def find_files(inputs: Iterable[str], output: Output) -> list[InputFile]:
    """Each input's files in path order, without the job's own output."""
    own = {os.path.realpath(path) for path in (*output.possible_files(), output.folder, output.work)}
    found: dict[str, InputFile] = {}
    for pattern in inputs:
        try:
            files = sorted(_expand(pattern, own))
        except OSError as error:
            raise RunError(f"Cannot read {shown(error.filename)}: {error.strerror}.") from None
        if not files:
            raise RunError(f"No input: {pattern} holds no file to read (names that start with _ or . are skipped).")
        found.update((file.path, file) for file in files)
    return list(found.values())


def shown(path: str | os.PathLike[str]) -> str:
    """A path as short as it can be said from the current folder, and valid as UTF-8."""
    return os.fsencode(os.fspath(path).removeprefix(os.getcwd() + os.sep)).decode(errors="backslashreplace")


def _expand(pattern: str, own: set[str]) -> Iterator[InputFile]:
    if os.path.lexists(pattern):
        if os.path.realpath(pattern) in own and not os.path.isdir(pattern):
            raise RunError(f"{pattern} is this job's own output. Choose another --input or --output.")
        yield from _walk(os.path.abspath(pattern), own, ())
        return
    matches = glob.glob(os.path.expanduser(pattern), recursive=True)
    if not matches:
        raise RunError(f"No input: {pattern} does not exist. Give --input a file, a folder or a glob.")
    named = set(pattern.split(os.sep))
    for match in matches:
        real = os.path.realpath(match)
        by_wildcard = [part for part in match.split(os.sep) if part not in named]
        asked_for_hidden = os.path.basename(pattern).startswith(HIDDEN)
        if real not in own and (asked_for_hidden or not any(part.startswith(HIDDEN) for part in by_wildcard)):
            yield from _walk(os.path.abspath(match), own, ())


def _walk(path: str, own: set[str], ancestors: tuple[str, ...]) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, stamp_of(status))
    elif not stat.S_ISDIR(status.st_mode):
        raise RunError(f"{shown(path)} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    elif (real := os.path.realpath(path)) not in ancestors:  # A link may lead back up.
        for name in os.listdir(path):
            if not name.startswith(HIDDEN) and f"{real}/{name}" not in own:
                yield from _walk(os.path.join(path, name), own, (*ancestors, real))
