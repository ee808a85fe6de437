"""Split's target, which is the input as hashed chunks packed into splits, and its reader."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import msgspec
import xxhash

from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.errors import Place
from luigi_mapreduce.formats.block import Block, Part
from luigi_mapreduce.formats.chunks import (
    Chunk,
    PlannedFile,
    Splitter,
    changed,
    open_input,
    read_in_place,
)
from luigi_mapreduce.formats.columnar.drift import Drift
from luigi_mapreduce.formats.text.records import count_line_ends
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import ReadOptions
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.listing import FolderColumn, folder_columns, shown

# A file's index in the plan, and a chunk's in the file.
Split = list[tuple[int, int]]


class InputSplits(msgspec.Struct, dict=True):
    """The input's files and splits, and what it takes to cut a file the same way again."""

    cut_by: str
    read_options: ReadOptions
    chunk_size: int
    files: list[PlannedFile]
    splits: list[Split]

    def chunks(self, split: int) -> Iterator[tuple[PlannedFile, Chunk]]:
        """A split's chunks, each with its file."""
        return (
            (self.files[file], self.files[file].chunks[chunk]) for file, chunk in self.splits[split]
        )

    def size(self, split: int) -> int:
        """A split's bytes, as unpacked text."""
        return sum(chunk.size for _, chunk in self.chunks(split))

    def parts(self, split: int) -> list[Part]:
        """A split's share of each of its files."""
        parts = []
        for file, pairs in groupby(self.splits[split], lambda pair: pair[0]):
            indexes, sizes = (
                [index for _, index in pairs],
                [chunk.size for chunk in self.files[file].chunks],
            )
            first, end = indexes[0], indexes[-1] + 1
            parts.append(
                Part(self._first_chunks[file] + first, sum(sizes[:first]), sum(sizes[first:end]))
            )
        return parts

    @cached_property
    def folders(self) -> dict[str, tuple[FolderColumn, ...]]:
        """The `key=value` folders above each file."""
        return folder_columns(file.path for file in self.files)

    @cached_property
    def drift(self) -> Drift:
        """How the types of the columns differ from file to file."""
        return Drift((file.path, file.types) for file in self.files)

    @cached_property
    def empty_files(self) -> list[PlannedFile]:
        """Return the file that gives the input's columns, if no record does."""
        files = self.files
        if any(file.is_text or chunk.lines for file in files for chunk in file.chunks):
            return []
        # A table with no header, and none of its columns named, has no fields.
        return [file for file in files if not file.reading.layout or file.reading.layout.fields][:1]

    @cached_property
    def _first_chunks(self) -> list[int]:
        return list(accumulate((len(file.chunks) for file in self.files), initial=0))


class _ReadTogether(NamedTuple):
    """Chunks that are read together. The first has the index `first` in its split."""

    first: int
    chunks: list[tuple[PlannedFile, Chunk]]


def keep_copy(store: Store, chunk: Chunk, parts: Sequence[bytes]) -> None:
    """Store a chunk's unpacked text, unless it has none or is there."""
    if chunk.offset is None and not store.holds(chunk.copy):
        with store.writing(chunk.copy) as writer:
            for part in parts:
                writer.add(part)


class SplitReader:
    """Reads a plan's chunks back, as blocks for a kernel."""

    def __init__(self, plan: InputSplits, store: Store, kernel: Kernel) -> None:
        self.plan, self.store, self.kernel = plan, store, kernel
        self._splitter = Splitter(kernel.form, plan.read_options, plan.chunk_size, 0)
        self._first_lines: dict[int, list[int]] = {}

    def identity(self, split: int, sees_full_paths: bool = True) -> list[object]:
        """All that the kernel can see of a split. Two with the same identity map alike."""
        positions = self.plan.parts(split) if self.kernel.knows_positions else []
        chunks = self.plan.chunks(split)
        seen = ((chunk.digest, *self._seen_of(file, sees_full_paths)) for file, chunk in chunks)
        empty = [(file.types, *self._seen_of(file, sees_full_paths)) for file in self._empty_files]
        return [*seen, *positions, *empty]

    def blocks(self, split: int) -> Iterator[Block]:
        """Yield a split's records. Small chunks that are read alike are joined into one block."""
        paths = dict.fromkeys(file.path for file, _ in self.plan.chunks(split))
        parts = dict(zip(paths, self.plan.parts(split), strict=True))
        texts = self._texts(split)

        def with_part(block: Block) -> Block:
            block.part = parts[block.file]
            return block

        for file in self._empty_files:
            yield self._splitter.empty_block(file, self._folders(file))
        for first, chunks in self._runs(split):
            file = chunks[0][0]
            folders, limit = self._folders(file), self.kernel.budget.block
            if file.is_text:
                layout = file.reading.layout
                yield with_part(
                    self._splitter.text_block(
                        [next(texts) for _ in chunks], layout, file.path, first, folders
                    )
                )
            else:
                yield from map(
                    with_part,
                    self._splitter.blocks(
                        file, [each for _, each in chunks], first, folders, limit, self._wider(file)
                    ),
                )

    def read(self, file: PlannedFile, chunk: Chunk) -> bytes:
        """A chunk of text, which is checked to be the one that was planned."""
        if chunk.offset is not None:
            data = read_in_place(file, chunk)
        elif self.store.holds(chunk.copy):
            data = b"".join(self.store.read(chunk.copy))
        else:
            data = self._unpack_again(file, chunk)
        if xxhash.xxh3_128_hexdigest(data) != chunk.digest:
            raise changed(file.path)
        return data

    def locate(self, split: int, place: Place) -> tuple[str, int]:
        """Return a record's file and line. Plain local text is counted only now, when needed."""
        file_index, index = self.plan.splits[split][place.chunk]
        file = self.plan.files[file_index]
        firsts = self._first_lines.setdefault(file_index, [file.reading.skipped_lines + 1])
        for chunk in file.chunks[len(firsts) - 1 : index]:
            firsts.append(firsts[-1] + (chunk.lines or count_line_ends([self.read(file, chunk)])))
        return shown(file.path), firsts[index] + place.line

    def where(self, split: int, place: Place) -> str:
        """A record's place as `file:line`."""
        return "{}:{}".format(*self.locate(split, place))

    @cached_property
    def _empty_files(self) -> list[PlannedFile]:
        """Return the file that gives its columns, if the kernel needs them and no record does."""
        return self.plan.empty_files if self.kernel.needs_columns else []

    def _folders(self, file: PlannedFile) -> tuple[FolderColumn, ...]:
        return (
            self.plan.folders[file.path]
            if self.kernel.form.reads_folders or not file.is_text
            else ()
        )

    def _wider(self, file: PlannedFile) -> dict[str, Any]:
        """A record job needs no wider types, since Python compares values whatever their types."""
        is_frame_job = self.kernel.is_vectorised and self.kernel.form.keeps_types
        return self.plan.drift.wider(file.types) if is_frame_job else {}

    def _seen_of(self, file: PlannedFile, sees_full_paths: bool = True) -> tuple[object, ...]:
        path = self.kernel.knows_files and (file.path if sees_full_paths else shown(file.path))
        return file.reading.layout, self._folders(file), path, file.table, str(self._wider(file))

    def _runs(self, split: int) -> Iterator[_ReadTogether]:
        run, size = _ReadTogether(0, []), 0
        for index, (file, chunk) in enumerate(self.plan.chunks(split)):
            if run.chunks:
                last = run.chunks[-1][0]
                fits = size + chunk.size <= self.kernel.budget.block
                is_alike = last is file or (
                    last.is_text and self._seen_of(last) == self._seen_of(file)
                )
                if not (is_alike and fits if file.is_text else last is file):
                    yield run
                    run, size = _ReadTogether(index, []), 0
            run.chunks.append((file, chunk))
            size += chunk.size
        if run.chunks:
            yield run

    def _texts(self, split: int) -> Iterator[bytes]:
        """Yield a split's chunks of text. Small objects are fetched ahead, as each is a wait."""

        def is_small_object(pair: tuple[PlannedFile, Chunk]) -> bool:
            file, chunk = pair
            # Two chunks of a packed object might each have to unpack it.
            stands_alone = chunk.offset is not None or len(file.chunks) == 1
            return remote.is_url(file.listed.path) and chunk.size <= remote.RANGE and stands_alone

        chunks = (pair for pair in self.plan.chunks(split) if pair[0].is_text)
        for are_small, pairs in groupby(chunks, is_small_object):
            yield from (remote.in_parallel if are_small else map)(
                lambda pair: self.read(*pair), pairs
            )

    def _unpack_again(self, file: PlannedFile, wanted: Chunk) -> bytes:
        """Unpack a chunk whose copy is gone. Keep the file's others, or each map would do this."""
        found: list[bytes] = []

        def keep(chunk: Chunk, parts: Sequence[bytes]) -> None:
            if chunk.digest == wanted.digest:
                found[:] = parts
            else:
                keep_copy(self.store, chunk, parts)

        with open_input(file.listed) as stream:
            self._splitter.cut(file.listed, stream, (), keep)
        return b"".join(found)
