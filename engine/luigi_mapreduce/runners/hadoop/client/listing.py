"""Which files a cluster input names, and each one's version: its size and its exact time.

`-ls` gives paths, but times only to the minute. `-stat` gives milliseconds, but only a file's own
name. Together they take two JVMs for any number of files, and read no data.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from luigi_mapreduce.errors import NoInput
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.runners.hadoop.client.commands import MISSING, Hadoop, Listed
from luigi_mapreduce.runners.hadoop.client.paths import (
    command_lines,
    literal,
    name_of,
    parent_of,
    split_host,
)
from luigi_mapreduce.storage import globs, tables
from luigi_mapreduce.storage.listing import HIDDEN

# What `hadoop fs -put` calls a file until it is whole.
BEING_COPIED = "._COPYING_"
MOST_GLOBS = 500
STAT = re.compile(r"^regular file (\d+) (\d+) (.*)$", re.MULTILINE)


class ClusterFile(NamedTuple):
    """An input file on the cluster, as it was listed."""

    path: str
    size: int
    version: str

    @classmethod
    def of(cls, path: str, version: str) -> "ClusterFile":
        """Return the file that has this version, which starts with its size."""
        return cls(path, int(version.split()[0]), version)


class Stat(NamedTuple):
    """A line of `hadoop fs -stat`."""

    size: int
    milliseconds: int

    @property
    def minute(self) -> str:
        """Return the time as `-ls` shows it."""
        return time.strftime("%Y-%m-%d %H:%M", time.gmtime(self.milliseconds // 1000))


def list_files(hadoop: Hadoop, inputs: Sequence[str], output: str | None) -> list[ClusterFile]:
    """Return each input's files in path order, less those under `output`."""
    own = (hadoop.qualify(output) + "/",) if output else ()
    found: dict[str, Listed] = {}
    for path, listing in zip(inputs, _listings(hadoop, inputs), strict=True):
        named = {part for each in (path, *globs.alternatives(path)) for part in each.split("/")}
        files = {}
        for file in sorted(each for each in listing if not each.is_folder):
            qualified = hadoop.qualify(file.path)
            if _is_input(file.path, named) and not qualified.startswith(own):
                files[qualified] = file
        markers = (each.path for each in listing if name_of(each.path) == "_SUCCESS")
        is_empty_result = any(_is_input(parent_of(marker), named) for marker in markers)
        if not files and not is_empty_result:
            raise NoInput(f"No input: {path} does not exist, or holds no file to read.")
        found |= files
    return _with_versions(hadoop, list(found.values()))


def changed_files(hadoop: Hadoop, files: Sequence[ClusterFile]) -> list[ClusterFile]:
    """Return those whose time has changed. A file that is open for writing keeps its time."""
    listed = []
    for file in files:
        _, day, minute, _ = file.version.split()
        listed.append(Listed(file.path, False, file.size, f"{day} {minute}"))
    now = _with_versions(hadoop, listed)
    return [file for file, current in zip(files, now, strict=True) if file != current]


def _listings(hadoop: Hadoop, inputs: Sequence[str]) -> Iterator[list[Listed]]:
    """Yield all that lies under each input, from one JVM. A name is a glob if no file has it."""
    wanted = []
    for path in inputs:
        for folder in map(_for_hadoop, globs.alternatives(path)):
            wanted += [folder, *_table_logs_above(folder)]
        wanted.append(literal(path))
    wanted = list(dict.fromkeys(wanted))
    listings = dict(zip(wanted, hadoop.ls(*wanted), strict=True))
    tables.refuse_listed_tables(each.path for listing in listings.values() for each in listing)
    for path in inputs:
        yield listings[literal(path)] or list(_matches(path, listings))


def _matches(pattern: str, listings: Mapping[str, list[Listed]]) -> Iterator[Listed]:
    for alternative in globs.alternatives(pattern):
        folder = _for_hadoop(alternative)
        _, wanted = split_host(alternative)
        for each in listings[folder]:
            if folder == alternative or globs.selects(wanted, split_host(each.path)[1]):
                yield each


def _for_hadoop(pattern: str) -> str:
    """Return what Hadoop must list for a pattern. It reads all of our syntax but `**`.

    >>> _for_hadoop("hdfs:///logs/202?/**/*.gz")
    'hdfs:///logs/202?/'
    """
    return re.split(r"(?<=/)\*\*(?:/|$)", pattern)[0]


def _table_logs_above(pattern: str) -> Iterator[str]:
    """Yield where the log would be, if a pattern led into a Delta, Iceberg or Hudi table."""
    host, path = split_host(pattern)
    for folder in PurePosixPath(path).parents[:-1]:
        for log in tables.LOGS.values():
            yield f"{host}{folder}/{log}"


def _is_input(path: str, named: set[str]) -> bool:
    """Return False for a path with a hidden part that the user did not name."""
    parts = set(path.split("/")) - named
    return not any(HIDDEN.match(part) or part.endswith(BEING_COPIED) for part in parts)


def _with_versions(hadoop: Hadoop, files: list[Listed]) -> list[ClusterFile]:
    stats = _stats(hadoop, [file.path for file in files])
    names = Counter(name_of(file.path) for file in files)
    # Files of one name are told apart by their order, if each was asked for by its own path.
    asked = stats if len(files) <= MOST_GLOBS else {}
    in_order = {name: iter(some) for name, some in asked.items() if len(some) == names[name]}
    # Otherwise those of one size and minute share a version, which changes when any of them does.
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for name, some in stats.items():
        for stat in some:
            alike[name, stat.size, stat.minute].append(stat.milliseconds)
            alike[name, None, None].append(stat.milliseconds)
    shared = {key: digest(sorted(times)) if times[1:] else times[0] for key, times in alike.items()}

    def stamp(file: Listed) -> object:
        name = name_of(file.path)
        if name in in_order:
            return next(in_order[name]).milliseconds
        of_name = shared.get((name, None, None), "gone")
        return shared.get((name, file.size, file.modified), of_name)

    return [
        ClusterFile(file.path, file.size, f"{file.size} {file.modified} {stamp(file)}")
        for file in files
    ]


def _stats(hadoop: Hadoop, paths: list[str]) -> dict[str, list[Stat]]:
    """Return by name the stats of these files, and perhaps of their neighbours."""
    stats = defaultdict(list)
    tolerated = f"{MISSING}|Permission denied"
    for patterns in command_lines(_few_globs(paths)):
        printed = hadoop.fs("-stat", "%F %b %Y %n", *patterns, tolerate=tolerated)
        for size, milliseconds, name in STAT.findall(printed):
            stats[name].append(Stat(int(size), int(milliseconds)))
    return stats


def _few_globs(paths: list[str]) -> list[str]:
    """Replace as many of the paths' last parts by `*` as it takes to make the paths few."""
    places = [(host, tuple(literal(rest).split("/")[1:])) for host, rest in map(split_host, paths)]
    for depth in range(1, max((len(parts) for _, parts in places), default=0) + 1):
        if len(places) > MOST_GLOBS:
            wider = (
                (host, parts[:-depth] + ("*",) * min(depth, len(parts))) for host, parts in places
            )
            places = list(dict.fromkeys(wider))
    return ["/".join([host, *parts]) for host, parts in places]
