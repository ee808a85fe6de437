"""Split: read the input once, to settle how each file is read and to cut it into hashed chunks.

Where a cut falls depends on the input alone, so a rerun counts as a clean run does.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from luigi_mapreduce.budget import GB, MB
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.chunks import Chunk, Folders, PlannedFile, Splitter, changed, opened
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import ReadOptions
from luigi_mapreduce.stages.splits import InputSplits, Split, keep_copy
from luigi_mapreduce.storage.listing import InputFile, folder_columns, shown
from luigi_mapreduce.storage.remote import is_url, masked
from luigi_mapreduce.storage.stamps import settle, stamp

# Luigi's scheduler is quadratic, so chunks and files are packed into at most about so many splits.
MOST_SPLITS = 256
# Past this size it is the number of splits that grows, since a cluster needs many.
LARGEST_PACKED = GB
# Up to so many files have a split each. More are packed, since a task costs a tenth of a second.
MOST_FILES_APART = 32
MOST_FILE_SPLITS = 16
LARGE_FILE = 8 * MB

Advance = Callable[[float], None]
Planned = dict[InputFile, PlannedFile]


class SplitOptions(NamedTuple):
    """How the input is read and cut. `fingerprint` is that of the code which gives the format."""

    form: Format
    fingerprint: str
    read_options: ReadOptions
    split_size: int
    block_size: int
    scale: int = 1
    """How many times the usual number of splits there may be."""

    @property
    def chunk_size(self) -> int:
        """A split's size, or the largest equal share of it that fits a block."""
        return self.split_size // -(-self.split_size // self.block_size)

    @property
    def digest(self) -> str:
        """Equal for two cuttings that give a file the same chunks."""
        return digest(
            self.fingerprint,
            self.read_options,
            self.chunk_size,
            min(self.split_size, self.block_size),
        )


def target(inputs: list[InputFile], split_options: SplitOptions) -> str:
    """The plan's name in the store."""
    return "split-" + digest(
        split_options.digest, split_options.split_size, split_options.scale, inputs
    )


def load(store: Store, name: str, inputs: list[InputFile]) -> InputSplits:
    """Return a stored plan. The URLs that it keeps only as hashes are taken from `inputs`."""
    plan = msgspec.msgpack.decode(b"".join(store.read(name)), type=InputSplits)
    urls = {_stored_path(file.path): file.path for file in inputs if is_url(file.path)}
    for file in plan.files if urls else ():
        file.path = urls.get(file.path, file.path)
    return plan


def save(plan: InputSplits, writer: Writer) -> None:
    """Store a plan."""
    files = [replace(file, path=_stored_path(file.path)) for file in plan.files]
    writer.add(msgspec.msgpack.encode(replace(plan, files=files)))


def known_files(store: Store, split_options: SplitOptions, inputs: list[InputFile]) -> Planned:
    """Return the files that earlier plans have cut, as they were then."""
    known: Planned = {}
    for name in filter(store.holds, store.names("split")):
        with suppress(msgspec.DecodeError):  # Another version's.
            plan = load(store, name, inputs)
            if plan.cut_by == split_options.digest:
                known |= {file.listed: file for file in plan.files}
    return known


def make_plan(
    inputs: list[InputFile],
    split_options: SplitOptions,
    store: Store,
    advance: Advance,
    keep_copies: bool,
    known: Planned | None = None,
) -> InputSplits:
    """Only the files that are not `known`, by default from an earlier plan, are read."""
    local = [file for file in inputs if not is_url(file.path)]
    settle(file.stamp for file in local)
    if known is None:
        known = known_files(store, split_options, inputs)
    folders = folder_columns(file.path for file in inputs)
    new = {file: folders[file.path] for file in inputs if file not in known}
    planned = known | cut_files(new, split_options, store, advance, keep_copies)
    for file in local:  # An object's version is checked with each read.
        if stamp(file.path) != file.stamp:
            raise changed(file.path)
    return plan_of([planned[file] for file in inputs], split_options)


def cut_files(
    files: Mapping[InputFile, Folders],
    split_options: SplitOptions,
    store: Store,
    advance: Advance,
    keep_copies: bool,
) -> Planned:
    """Read some files, each given with the `key=value` folders above it, and cut them."""
    splitter = Splitter(
        split_options.form,
        split_options.read_options,
        split_options.chunk_size,
        min(split_options.split_size, split_options.block_size),
    )
    total, done = sum(file.stamp.size for file in files) or 1, 0

    def keep(chunk: Chunk, parts: Sequence[bytes]) -> None:
        if keep_copies:
            keep_copy(store, chunk, parts)
        advance((done + stream.tell()) / total)

    planned = {}
    for file, stream in zip(files, opened(list(files)), strict=True):
        with stream:
            planned[file] = splitter.cut(file, stream, files[file], keep)
        done += file.stamp.size
        advance(done / total)
    return planned


def plan_of(files: list[PlannedFile], split_options: SplitOptions) -> InputSplits:
    """Pack the chunks of some files into splits."""
    return InputSplits(
        split_options.digest,
        split_options.read_options,
        split_options.chunk_size,
        files,
        list(_pack(files, split_options)) or [[]],
    )


def _stored_path(path: str) -> str:
    """Return a path as a work file may hold it, which is with no password or signature."""
    return digest(path) if is_url(path) and masked(path) != path else path


def _pack(files: list[PlannedFile], split_options: SplitOptions) -> Iterator[Split]:
    """End a split when it is full, or by a file's name, so that a new file disturbs only its own.

    A large file shares a split with no other.
    """
    total = sum(chunk.size for file in files for chunk in file.chunks)
    size, scale = split_options.split_size, split_options.scale
    growth = min(total / (scale * MOST_SPLITS * size), LARGEST_PACKED / (2 * size))
    aim = size * power_of_two(growth)
    full = max(aim * 3 // 4, aim - split_options.chunk_size // 2)
    large = min(full // 2, LARGE_FILE * power_of_two(total / (MOST_SPLITS * LARGE_FILE)))
    files_in_split = 1
    if len(files) > scale * MOST_FILES_APART:
        files_in_split = power_of_two(len(files) / (scale * MOST_FILE_SPLITS))
    held: Split = []
    size = 0
    for file_index, file in enumerate(files):
        is_boundary = xxhash.xxh3_64_intdigest(shown(file.path).encode()) % files_in_split == 0
        stands_alone = sum(chunk.size for chunk in file.chunks) >= large
        if stands_alone and held:
            yield held
            held, size = [], 0
        for index, chunk in enumerate(file.chunks):
            held.append((file_index, index))
            size += chunk.size
            if size >= full or ((is_boundary or stands_alone) and index == len(file.chunks) - 1):
                yield held
                held, size = [], 0
    if held:
        yield held


def power_of_two(at_least: float) -> int:
    """A size that follows a growing input in few steps."""
    return 1 << max(0, math.ceil(at_least) - 1).bit_length()
