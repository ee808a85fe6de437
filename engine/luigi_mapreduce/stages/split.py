"""Split: read the input once, to settle how each file is read and to cut it into hashed chunks.

Where a cut falls depends on the input alone, so a rerun counts as a clean run does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.work import Store, Writer
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.chunks import Chunk, PlannedFile, Splitter, changed, opened
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import ReadOptions
from luigi_mapreduce.stages.splits import InputSplits, Split, keep_copy
from luigi_mapreduce.storage.listing import InputFile, folder_columns, shown
from luigi_mapreduce.storage.remote import is_url, masked
from luigi_mapreduce.storage.stamps import settle, stamp

# Luigi's scheduler is quadratic, so chunks and files are packed into at most about so many splits.
MOST_SPLITS = 256
# Up to so many files have a split each. More are packed, since a task costs a tenth of a second.
MOST_FILES_APART = 32
MOST_FILE_SPLITS = 16
LARGE_FILE = 8 * MB

Advance = Callable[[float], None]


class SplitOptions(NamedTuple):
    """How the input is read and cut. `fingerprint` is that of the code which gives the format."""

    form: Format
    fingerprint: str
    read_options: ReadOptions
    split_size: int
    block_size: int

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
    return "split-" + digest(split_options.digest, split_options.split_size, inputs)


def load(store: Store, name: str, inputs: list[InputFile]) -> InputSplits:
    """Return a stored plan. The URLs that it keeps only as hashes are taken from `inputs`."""
    plan = msgspec.msgpack.decode(b"".join(store.read(name)), type=InputSplits)
    urls = {_stored_path(file.path): file.path for file in inputs if is_url(file.path)}
    for file in plan.files if urls else ():
        file.path = urls.get(file.path, file.path)
    return plan


def split(
    inputs: list[InputFile],
    split_options: SplitOptions,
    store: Store,
    writer: Writer,
    advance: Advance,
) -> None:
    """Plan the splits, and store the plan."""
    plan = make_plan(inputs, split_options, store, advance, keep_copies=True)
    plan.files = [replace(file, path=_stored_path(file.path)) for file in plan.files]
    writer.add(msgspec.msgpack.encode(plan))


def make_plan(
    inputs: list[InputFile],
    split_options: SplitOptions,
    store: Store,
    advance: Advance,
    keep_copies: bool,
) -> InputSplits:
    """Only the files that no earlier plan has as they are now are read."""
    local = [file for file in inputs if not is_url(file.path)]
    settle(file.stamp for file in local)
    known = {file.listed: file for file in _earlier_files(store, split_options, inputs)}
    new = [file for file in inputs if file not in known]
    splitter = Splitter(
        split_options.form,
        split_options.read_options,
        split_options.chunk_size,
        min(split_options.split_size, split_options.block_size),
    )
    folders = folder_columns(file.path for file in inputs)
    total, done = sum(file.stamp.size for file in new) or 1, 0

    def keep(chunk: Chunk, parts: Sequence[bytes]) -> None:
        if keep_copies:
            keep_copy(store, chunk, parts)
        advance((done + stream.tell()) / total)

    for file, stream in zip(new, opened(new), strict=True):
        with stream:
            known[file] = splitter.cut(file, stream, folders[file.path], keep)
        done += file.stamp.size
        advance(done / total)
    for file in local:  # An object's version is checked with each read.
        if stamp(file.path) != file.stamp:
            raise changed(file.path)
    files = [known[file] for file in inputs]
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


def _earlier_files(
    store: Store, split_options: SplitOptions, inputs: list[InputFile]
) -> Iterator[PlannedFile]:
    for name in filter(store.holds, store.names("split")):
        with suppress(msgspec.DecodeError):  # Another version's.
            plan = load(store, name, inputs)
            yield from plan.files if plan.cut_by == split_options.digest else ()


def _pack(files: list[PlannedFile], split_options: SplitOptions) -> Iterator[Split]:
    """End a split when it is full, or by a file's name, so that a new file disturbs only its own.

    A large file shares a split with no other.
    """
    total = sum(chunk.size for file in files for chunk in file.chunks)
    aim = split_options.split_size * power_of_two(total / (MOST_SPLITS * split_options.split_size))
    full = max(aim * 3 // 4, aim - split_options.chunk_size // 2)
    large = min(full // 2, LARGE_FILE * power_of_two(total / (MOST_SPLITS * LARGE_FILE)))
    files_in_split = 1
    if len(files) > MOST_FILES_APART:
        files_in_split = power_of_two(len(files) / MOST_FILE_SPLITS)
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
