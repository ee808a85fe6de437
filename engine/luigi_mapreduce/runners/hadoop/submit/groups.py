"""Which files share a mapper, and which need none because their map output was kept."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import ONLY_INPUT
from luigi_mapreduce.runners.hadoop.client.listing import ClusterFile
from luigi_mapreduce.runners.hadoop.client.paths import name_of
from luigi_mapreduce.runners.hadoop.node.node_files import UNPACKED_BY_HADOOP
from luigi_mapreduce.runners.hadoop.wire import File, Group
from luigi_mapreduce.storage.commit import committed
from luigi_mapreduce.storage.listing import folder_columns

MOST_FILES = 4000
# Hadoop lets a file's last part be this much larger than a split.
SLACK = 1.1
PACKED = (".gz", ".xz", ".zst", ".deflate", ".snappy", ".lz4", *UNPACKED_BY_HADOOP)
NEVER_CUT = (*PACKED, ".parquet", ".orc", ".arrow", ".feather", ".avro", ".xlsx")


class KeptGroup(NamedTuple):
    """Enough of a group to find it again among the input, and what else its mappers read."""

    name: str
    first_path: str
    length: int
    reads: dict[str, str]
    input: str = ONLY_INPUT


class Kept(msgspec.Struct):
    """The index of the map output that the last job kept. Without it, all is mapped again."""

    # How the paths start, of these files and of any that a second try of a task left.
    prefix: str = ""
    # One for each reducer.
    files: list[str] = []
    groups: list[KeptGroup] = []

    @classmethod
    def load(cls, path: Path) -> "Kept":
        """Read the index. One that is missing or damaged is empty."""
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, ValueError):
            return cls()

    def save(self, path: Path) -> None:
        """Write the index, whole or not at all."""
        with committed(path) as draft:
            draft.write(msgspec.json.encode(self))


def group_files(
    files: Sequence[ClusterFile],
    fingerprint: str,
    split_size: int,
    can_cut: bool,
    kept: Iterable[KeptGroup],
) -> list[Group]:
    """Return the groups in input order. Unchanged kept groups stay, and new files group apart."""
    folders = folder_columns(file.path for file in files)
    starts = {group.first_path: group for group in kept}

    def is_cut(file: ClusterFile) -> bool:
        is_hidden = name_of(file.path).startswith(("_", "."))  # Hadoop would skip it.
        is_large = file.size > SLACK * split_size
        return can_cut and is_large and not (is_hidden or file.path.endswith(NEVER_CUT))

    def group_of(members: Sequence[ClusterFile]) -> Group:
        listed = [File(file.path, file.size, folders[file.path]) for file in members]
        name = digest(fingerprint, [(*file, folders[file.path]) for file in members])
        size = sum(file.size for file in members)
        return Group(name, "cut" if is_cut(members[0]) else "whole", listed, size)

    def packed(new: Sequence[ClusterFile]) -> Iterator[Group]:
        start = size = 0
        for at, file in enumerate(new):
            if at > start and (size + file.size > split_size or at - start == MOST_FILES):
                yield group_of(new[start:at])
                start, size = at, 0
            size += file.size
        if new:
            yield group_of(new[start:])

    groups: list[Group] = []
    at = first_new = 0
    while at < len(files):
        earlier = starts.get(files[at].path)
        if earlier and (same := group_of(files[at : at + earlier.length])).name == earlier.name:
            groups += [*packed(files[first_new:at]), same]
            at = first_new = at + earlier.length
        else:
            at += 1
    return [*groups, *packed(files[first_new:])]


def mark_kept(groups: Iterable[Group], kept: Iterable[KeptGroup]) -> None:
    """Mark the kept groups that are still in order, as reducers merge old and new in one pass."""
    places = {group.name: place for place, group in enumerate(kept)}
    last = -1
    for group in groups:
        if places.get(group.name, -1) > last:
            group.is_kept, last = True, places[group.name]
