"""Delta, Iceberg and Hudi tables, whose folders also hold files that are no longer part of them.

This module detects a table. `table_logs.py` asks the table's own library for its live files.
"""

import os
import pickle
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.paths import shown
from luigi_mapreduce.storage.stamps import Stamp
from luigi_mapreduce.storage.trees import Tree

DELTA, ICEBERG, HUDI = "Delta", "Iceberg", "Hudi"
# The folder in which each kind of table keeps its log. A table may have two, and Delta's leads.
LOGS = {DELTA: "_delta_log", HUDI: ".hoodie", ICEBERG: "metadata"}
ICEBERG_METADATA = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?")

Log = tuple[tuple[str, Stamp], ...]
"""The files of a table's log, each with its stamp."""


class TableColumn(NamedTuple):
    """One of a table's columns, and where one of the table's files has it."""

    name: str
    dtype: Any
    """Its Polars type, or None if the type in the file is to be kept."""
    stored_as: str | None
    """Its name in the file. A partition column has none."""
    field_id: int | None = None
    """What stands for the name, in a file that numbers its columns."""
    aliases: tuple[str, ...] = ()
    """Other names that it may have, in a file that does not number its columns."""
    value: Any = None
    """Its value in every row, if the file does not have it."""
    refusal: str = ""
    """Why it cannot be read."""


class TableFile(NamedTuple):
    """How a table reads one of its files."""

    columns: list[TableColumn]
    deleted: bytes = b""
    """A Boolean column, as an Arrow stream, that is true for each row that has been deleted."""


def is_iceberg_metadata(path: str) -> bool:
    """Return True for a file that describes one version of an Iceberg table."""
    folder, name = os.path.split(path)
    return os.path.basename(folder) == LOGS[ICEBERG] and bool(ICEBERG_METADATA.fullmatch(name))


def kind_of(tree: Tree, folder: str, names: Collection[str]) -> str | None:
    """Return the kind of table that a folder with these names is, or None for a plain folder."""
    for kind, log in LOGS.items():
        if log in names and (kind != ICEBERG or _is_log(kind, tree.names(f"{folder}/{log}"))):
            return kind
    return None


def refuse_parts(tree: Tree, paths: Iterable[str], top: str, cleared: set[tuple[str, str]]) -> None:
    """Raise RunError if a path lies inside a table. A table's log may be read as plain files.

    All that lies below the folder `top` has been listed already. `cleared` remembers, from one
    input to the next, each log that a folder was found not to have.
    """
    # For each folder above the paths, the names in it that lead to one, each with such a path.
    inside: dict[str, dict[str, str]] = defaultdict(dict)
    real = cache(tree.real)
    for path in paths:
        below, name = os.path.split(path)
        for folder, child in _folders_above(f"{real(below)}/{name}"):
            if child in inside[folder]:
                break
            inside[folder][child] = path

    def error_at(folder: str) -> RunError | None:
        was_listed = remote.is_url(top) and f"{folder}/".startswith(top + "/")
        names = tree.names if was_listed else tree.names_beside
        for kind, log in LOGS.items():
            data = [path for child, path in inside[folder].items() if child != log]
            if not data or (folder, log) in cleared:
                continue
            is_there = kind != ICEBERG and tree.exists(f"{folder}/{log}")
            if is_there or _is_log(kind, names(f"{folder}/{log}")):
                return _part_of_table(kind, folder, min(data))
            cleared.add((folder, log))
        return None

    is_s3 = any(folder.startswith(remote.S3) for folder in inside)
    for error in (remote.in_parallel if is_s3 else map)(error_at, inside):
        if error:
            raise error


def refuse_listed_tables(paths: Iterable[str]) -> None:
    """Raise RunError if a flat listing, hidden files and all, shows a table. This is for HDFS."""
    for path in paths:
        for kind, log in LOGS.items():
            folder, found, name = path.rpartition(f"/{log}/")
            if found and _is_log(kind, [name]):
                raise RunError(
                    f"{shown(folder)} is a {kind} table, whose live files Hadoop cannot list. "
                    "Export its rows to Parquet, and read those."
                )


def live_files(tree: Tree, kind: str, path: str) -> tuple[str, dict[str, bytes]]:
    """Return a table's version, and each live file with its packed TableFile.

    `path` is the table's folder, or the metadata file of one version of an Iceberg table.
    """
    if kind == HUDI:
        raise _part_of_table(kind, path, path)
    if is_iceberg_metadata(path):
        root, files = os.path.dirname(os.path.dirname(path)), [path]
    else:
        root, folder = path, f"{path}/{LOGS[kind]}"
        files = [f"{folder}/{name}" for name in sorted(tree.names(folder))]
    log = tuple((file, stamp) for file in files if (stamp := tree.stamp(file)))
    return _ask_library(kind, root, log)


@lru_cache(maxsize=8)
def _ask_library(kind: str, root: str, log: Log) -> tuple[str, dict[str, bytes]]:
    """The libraries run in a process of their own, since deltalake does not survive a fork."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.table_logs"],
        input=pickle.dumps((kind, root, log)),
        capture_output=True,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"Cannot read the {kind} table {shown(root)}: {cause}")
    answer = pickle.loads(done.stdout)
    if isinstance(answer, RunError):
        raise answer
    return answer  # type: ignore[no-any-return]


def _is_log(kind: str, names: Collection[str]) -> bool:
    """Any folder may be called `metadata`, so there the names decide."""
    return any(map(ICEBERG_METADATA.fullmatch, names)) if kind == ICEBERG else bool(names)


def _folders_above(path: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a path, with the name in it that leads to the path.

    >>> list(_folders_above("s3://bucket/a/b"))
    [('s3://bucket/a', 'b'), ('s3://bucket', 'a')]
    """
    folder, _, name = path.rpartition("/")
    while folder and not folder.endswith((":", ":/")):
        yield folder, name
        folder, _, name = folder.rpartition("/")


def _part_of_table(kind: str, root: str, path: str) -> RunError:
    if kind == HUDI:
        return RunError(
            f"{shown(root)} is a Hudi table, whose live files cannot be told from its dead ones "
            "here. Export its rows to Parquet, and read those."
        )
    return RunError(
        f"{shown(path)} lies inside the {kind} table {shown(root)}, which also keeps files that "
        f"were overwritten or deleted. Give --input {shown(root)}, and filter in the mapper."
    )
