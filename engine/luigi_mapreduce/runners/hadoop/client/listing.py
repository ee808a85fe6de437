"""Which files a cluster input names, and the version of each: its size, and its time to the millisecond.

`-ls` gives paths, but times only to the minute. `-stat` gives milliseconds, but only a file's own name. Together they
take two JVMs for any number of files, and read no data.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from luigi_mapreduce.errors import NoInput
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.runners.hadoop.client.commands import MISSING, Hadoop, Listed
from luigi_mapreduce.runners.hadoop.client.paths import command_lines, literal, name_of, split_host
from luigi_mapreduce.storage.listing import HIDDEN

# What `hadoop fs -put` calls a file until it is whole.
BEING_COPIED = "._COPYING_"
MOST_GLOBS = 500


class ClusterFile(NamedTuple):
    """An input file on the cluster, as it was listed."""

    path: str
    size: int
    version: str

    @classmethod
    def of(cls, path: str, version: str) -> "ClusterFile":
        """A version starts with the size."""
        return cls(path, int(version.split()[0]), version)


class Stat(NamedTuple):
    """A line of `hadoop fs -stat`."""

    size: int
    milliseconds: int

    @property
    def minute(self) -> str:
        """The time as `-ls` shows it."""
        return time.strftime("%Y-%m-%d %H:%M", time.gmtime(self.milliseconds // 1000))


def list_files(hadoop: Hadoop, inputs: Sequence[str], output: str | None) -> list[ClusterFile]:
    """Each input's files in path order, without those under `output`. A name is a glob if no file has it."""
    globs = list(dict.fromkeys(glob for path in inputs for glob in (literal(path), path)))
    listings = dict(zip(globs, hadoop.ls(*globs), strict=True))
    own = (hadoop.qualify(output) + "/",) if output else ()
    found: dict[str, Listed] = {}
    for path in inputs:
        listing, named = listings[literal(path)] or listings[path], set(path.split("/"))
        visible = (
            file for file in sorted(listing) if not file.is_folder and _is_input(file.path, named)
        )
        files = {hadoop.qualify(file.path): file for file in visible}
        files = {
            qualified: file for qualified, file in files.items() if not qualified.startswith(own)
        }
        is_empty_result = any(
            name_of(each.path) == "_SUCCESS" and _is_input(each.path[:-8], named)
            for each in listing
        )
        if not files and not is_empty_result:
            raise NoInput(f"No input: {path} does not exist, or holds no file to read.")
        found |= files
    return _with_versions(hadoop, list(found.values()))


def changed_files(hadoop: Hadoop, files: Sequence[ClusterFile]) -> list[ClusterFile]:
    """Those whose time is not what it was. A file that is open for writing grows, and keeps its time."""
    listed = [
        Listed(file.path, False, file.size, " ".join(file.version.split()[1:3])) for file in files
    ]
    return [
        file for file, now in zip(files, _with_versions(hadoop, listed), strict=True) if file != now
    ]


def _is_input(path: str, named: set[str]) -> bool:
    return not any(
        HIDDEN.match(part) or part.endswith(BEING_COPIED) for part in set(path.split("/")) - named
    )


def _with_versions(hadoop: Hadoop, files: list[Listed]) -> list[ClusterFile]:
    stats = _stats(hadoop, [file.path for file in files])
    names = Counter(name_of(file.path) for file in files)
    # Namesakes are told apart by their order, which is certain if each was asked for by its own path.
    asked = stats if len(files) <= MOST_GLOBS else {}
    in_order = {name: iter(some) for name, some in asked.items() if len(some) == names[name]}
    # Otherwise, those that are alike in size and minute share a version, which changes when any of them does.
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for name, some in stats.items():
        for stat in some:
            alike[name, stat.size, stat.minute].append(stat.milliseconds)
            alike[name, None, None].append(stat.milliseconds)
    shared = {key: digest(sorted(times)) if times[1:] else times[0] for key, times in alike.items()}

    def stamp(file: Listed) -> object:
        if (name := name_of(file.path)) in in_order:
            return next(in_order[name]).milliseconds
        return shared.get((name, file.size, file.modified)) or shared.get(
            (name, None, None), "gone"
        )

    return [
        ClusterFile(file.path, file.size, f"{file.size} {file.modified} {stamp(file)}")
        for file in files
    ]


def _stats(hadoop: Hadoop, paths: list[str]) -> dict[str, list[Stat]]:
    """By name. Of these files, and perhaps of their neighbours."""
    stats = defaultdict(list)
    for globs in command_lines(_few_globs(paths)):
        printed = hadoop.fs("-stat", "%F %b %Y %n", *globs, tolerate=MISSING + "|Permission denied")
        for size, milliseconds, name in re.findall(
            r"^regular file (\d+) (\d+) (.*)$", printed, re.MULTILINE
        ):
            stats[name].append(Stat(int(size), int(milliseconds)))
    return stats


def _few_globs(paths: list[str]) -> list[str]:
    """The paths, with as many of their last parts replaced by `*` as it takes to make them few."""
    places = [(host, tuple(literal(rest).split("/")[1:])) for host, rest in map(split_host, paths)]
    for depth in range(1, max((len(parts) for _, parts in places), default=0) + 1):
        if len(places) > MOST_GLOBS:
            wider = (
                (host, parts[:-depth] + ("*",) * min(depth, len(parts))) for host, parts in places
            )
            places = list(dict.fromkeys(wider))
    return ["/".join([host, *parts]) for host, parts in places]
