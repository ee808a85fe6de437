"""Cutting any file into hashed chunks, and turning chunks into blocks.

Text is cut at record ends and a typed file at row groups. Nothing above this module knows which.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import polars as pl
import xxhash
from msgspec.structs import replace

from luigi_mapreduce.budget import KB, MB
from luigi_mapreduce.errors import InputChanged, Place, RunError
from luigi_mapreduce.formats.base import Format
from luigi_mapreduce.formats.block import Block, MapContext, Part, Schema
from luigi_mapreduce.formats.columnar.drift import pack_types
from luigi_mapreduce.formats.columnar.reader import RowGroup
from luigi_mapreduce.formats.columnar.typed_block import TypedBlock
from luigi_mapreduce.formats.columnar.typed_file import TYPED_BLOCKS, TypedFile, size_as_text
from luigi_mapreduce.formats.source import OpenedFile, Reading
from luigi_mapreduce.formats.text.containers import PARQUET, TYPED, buffers, container_of
from luigi_mapreduce.formats.text.decoding import RAW, Unreadable
from luigi_mapreduce.formats.text.records import count_line_ends
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.plan import ReadOptions
from luigi_mapreduce.processes.events import open_unrecorded
from luigi_mapreduce.storage import downloads, remote
from luigi_mapreduce.storage.downloads import RemoteFile
from luigi_mapreduce.storage.listing import FolderColumn, InputFile, current_stamp, shown
from luigi_mapreduce.storage.stamps import Stamp, stamp_of

WHOLE_FILE = "whole file"
# What is fetched of an object before its turn comes: its ends, or all of a small text.
ENDS, SMALL_OBJECT = 32 * KB, 4 * MB
HASHED_AT_ONCE = 16 * MB

Folders = Sequence[FolderColumn]


class Chunk(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Whole records. `offset` is a byte, or a row of a typed file. Unpacked text has none."""

    offset: int | None
    size: int
    digest: str
    # Lines, or rows. Plain local text is counted later, and only if a bad record needs its place.
    lines: int | None = None

    @property
    def copy(self) -> str:
        """The name of its unpacked text in the store."""
        return f"text-{self.digest}"


class PlannedFile(msgspec.Struct, array_like=True, gc=False):
    """An input file, cut."""

    path: str
    stamp: Stamp
    reading: Reading
    chunks: list[Chunk]
    table: bytes = b""
    """As in InputFile."""
    types: bytes = b""
    """The packed types of a typed file's columns."""
    copy: str = ""
    """Where a cluster has its copy of the file. The stamp is then the copy's."""

    @property
    def listed(self) -> InputFile:
        """Return the file to open, as it was listed."""
        return InputFile(self.copy or self.path, self.stamp, self.table)

    @property
    def is_text(self) -> bool:
        """Whether its chunks are bytes, which may be joined to those of other files."""
        return self.reading.container not in (*TYPED, WHOLE_FILE)


Keep = Callable[[Chunk, Sequence[bytes]], None]


class RawBlock(Block):
    """Bytes for a program that takes them in any encoding."""

    def screen(self, context: MapContext) -> Block:
        """No bytes are bad."""
        return self

    def text(self, line: int, count: int = 1) -> str:
        """Some lines for a message, with escapes for what is not UTF-8."""
        return b"\n".join(self.data.split(b"\n", line + count)[line : line + count]).decode(
            errors="backslashreplace"
        )


def changed(path: str) -> InputChanged:
    """The error for a file that is no longer as it was listed."""
    return InputChanged(f"{shown(path)} changed while it was being read.")


def open_input(file: InputFile) -> IO[bytes]:
    """A file or an object, to be read as it was listed."""
    if remote.is_url(file.path):
        return cast(IO[bytes], RemoteFile(file.path, file.stamp))
    try:
        # A task is named by the bytes of its own split, so the whole file is no read of its own.
        return open_unrecorded(file.path, "rb", buffering=0)
    except FileNotFoundError:
        raise InputChanged(f"{shown(file.path)} went away while it was being read.") from None
    except OSError as error:
        raise RunError(f"Cannot read {shown(file.path)}: {error.strerror}.") from None


def opened(files: Sequence[InputFile]) -> Iterator[IO[bytes]]:
    """Open each file in turn. While one is cut, the ends of the next few objects are fetched."""

    def with_ends(file: InputFile) -> IO[bytes]:
        if isinstance(stream := open_input(file), RemoteFile):
            size = file.stamp.size
            stream.hold([(0, size if size < 4 * ENDS else ENDS)])
            if size >= 4 * ENDS:
                is_small_text = size <= SMALL_OBJECT and _container(stream) != PARQUET
                stream.hold([(ENDS, size - ENDS) if is_small_text else (size - ENDS, ENDS)])
        return stream

    return (remote.in_parallel if any(remote.is_url(file.path) for file in files) else map)(
        with_ends, files
    )


class Splitter:
    """Cuts a job's files: text by `chunk_size`, and row groups into runs of at least `run_size`."""

    def __init__(
        self, form: Format, read_options: ReadOptions, chunk_size: int, run_size: int
    ) -> None:
        self.form, self.read_options = form, form.read_options(read_options)
        self._chunk_size, self._run_size = chunk_size, run_size

    def cut(self, file: InputFile, stream: IO[bytes], folders: Folders, keep: Keep) -> PlannedFile:
        """Settle how a file is read, and cut it. `keep` gets each chunk, with any unpacked text."""
        name = shown(file.path)
        if self.form.is_whole_file:
            whole = Chunk(0, file.stamp.size, _version(file, stream), 1)
            return PlannedFile(file.path, file.stamp, Reading(WHOLE_FILE, "", None, 0), [whole])
        if (container := _container(stream)) in TYPED:
            with closing(TypedFile(stream, name, container, folders, file.table)) as typed:
                reading = Reading(container, "", self.form.sniff_frame(typed.scan(), name), 0)
                runs = list(self._typed_chunks(file, stream, typed))
                types = pack_types(typed.types)
                return PlannedFile(file.path, file.stamp, reading, runs, file.table, types)
        if file.table:
            raise RunError(f"{name} belongs to a table, but is damaged: it is no typed file.")
        source, chunks = OpenedFile.open(stream, name, self.form, self.read_options), []
        try:
            source.sniff(name)
            while source.has_more():
                chunk, parts = self._text_chunk(source, stream)
                keep(chunk, parts)
                chunks.append(chunk)
            source.finish(name)
        except Unreadable as error:
            _check_unchanged(file, stream)
            raise _unreadable(error, stream, name, self.form, self.read_options) from None
        reading = source.reading()
        if self.read_options.encoding == RAW:
            reading = replace(reading, encoding="")
        return PlannedFile(file.path, file.stamp, reading, chunks)

    def _text_chunk(self, source: OpenedFile, stream: IO[bytes]) -> tuple[Chunk, list[bytes]]:
        start, state = source.records.position, xxhash.xxh3_128()
        in_place = lines = 0
        parts = []
        for part in source.chunk(self._chunk_size):
            state.update(part)
            if source.is_verbatim:
                in_place += len(part)
                lines += count_line_ends([part]) if isinstance(stream, RemoteFile) else 0
            else:
                parts.append(part)
        size = source.records.position - start
        if source.is_verbatim:
            return Chunk(start + source.text.mark_size, size, state.hexdigest(), lines or None), []
        if in_place:  # The file started as ASCII, and then proved to be in another encoding.
            position = stream.tell()
            stream.seek(start)
            parts.insert(0, stream.read(in_place))
            stream.seek(position)
            # A copy is named by what it holds, even if the file has changed.
            state = xxhash.xxh3_128(b"".join(parts))
        return Chunk(None, size, state.hexdigest(), count_line_ends(parts)), parts

    def _typed_chunks(
        self, file: InputFile, stream: IO[bytes], typed: TypedFile
    ) -> Iterator[Chunk]:
        # A local row group is known by its bytes, so its map outlives a change to another group.
        by_bytes = typed.container == PARQUET and not isinstance(stream, RemoteFile)
        version = "" if by_bytes else _version(file, stream)
        run_size = self._run_size if typed.can_be_cut else sys.maxsize
        for groups in _runs(typed.groups, run_size):
            first, rows = groups[0].first, sum(group.rows for group in groups)
            content = _hashes(stream, groups) if by_bytes else (version, first)
            yield Chunk(
                first,
                sum(map(size_as_text, groups)),
                digest(content, rows, str(typed.schema)),
                rows,
            )

    def text_block(
        self, parts: Sequence[bytes], layout: Schema | None, path: str, first: int, folders: Folders
    ) -> Block:
        """Chunks of text, of which the first has this index in its split."""
        kind = RawBlock if self.read_options.encoding == RAW else Block
        return kind(parts, layout, path, first, {each.name: each.text for each in folders})

    def empty_block(self, file: PlannedFile, folders: Folders) -> Block:
        """Return a block with no records, which is read as those of a file would be."""
        layout, container = file.reading.layout, file.reading.container
        if file.is_text:
            return self.text_block([b""], layout, file.path, 0, folders)
        with (
            open_input(file.listed) as stream,
            closing(TypedFile(stream, shown(file.path), container, folders, file.table)) as typed,
        ):
            schema = typed.schema
        columns = pl.DataFrame(schema=schema).to_dict()
        return TypedBlock(lambda _: columns, schema, 0, layout, file.path, Place(0, 0), 0)

    def blocks(
        self,
        file: PlannedFile,
        chunks: Sequence[Chunk],
        first: int,
        folders: Folders,
        limit: int,
        wider: Mapping[str, Any],
    ) -> Iterator[Block]:
        """Chunks of a file that is not text, as blocks of about `limit` bytes.

        `wider` has the types that some columns take, to match other files.
        """
        if file.reading.container == WHOLE_FILE:
            yield from _whole_file(file, first)
            return
        with open_input(file.listed) as stream:
            _check_unchanged(file.listed, stream)
            name, container = shown(file.path), file.reading.container
            with closing(TypedFile(stream, name, container, folders, file.table, wider)) as typed:
                for index, chunk in enumerate(chunks, first):
                    rows = range(chunk.offset or 0, (chunk.offset or 0) + (chunk.lines or 0))
                    yield from typed.blocks(
                        rows,
                        TYPED_BLOCKS * limit,
                        file.reading.layout,
                        file.path,
                        index,
                    )


def read_in_place(file: PlannedFile, chunk: Chunk) -> bytes:
    """The bytes where a chunk of text was. The caller checks them against its digest."""
    assert chunk.offset is not None
    if remote.is_url(file.listed.path):
        return downloads.read_all(file.listed.path, chunk.offset, chunk.size, file.stamp)
    with open_input(file.listed) as stream:
        stream.seek(chunk.offset)
        return stream.read(chunk.size)


class _PackedBlock(msgspec.Struct, array_like=True):
    kind: str
    parts: Sequence[bytes]
    layout: Schema | None
    file: str
    start: Place
    folders: dict[str, str | None]
    part: Part


def pack_block(block: Block) -> bytes:
    """A block as bytes, for a process that cannot reach its file."""
    parts, start = block.parts, Place(block.first_chunk, 0)
    if isinstance(block, TypedBlock):
        parts, start = [block.pack()], block.start
    kind = type(block).__name__
    return msgspec.msgpack.encode(
        _PackedBlock(kind, parts, block.layout, block.file, start, dict(block.folders), block.part)
    )


def unpack_block(data: bytes) -> Block:
    """The block that `pack_block` was given."""
    packed = msgspec.msgpack.decode(data, type=_PackedBlock)
    if packed.kind == TypedBlock.__name__:
        block: Block = TypedBlock.unpack(packed.parts[0], packed.layout, packed.file, packed.start)
    else:
        kind = RawBlock if packed.kind == RawBlock.__name__ else Block
        block = kind(packed.parts, packed.layout, packed.file, packed.start.chunk, packed.folders)
    block.part = packed.part
    return block


def _check_unchanged(file: InputFile, stream: IO[bytes]) -> None:
    """Raise InputChanged if an open file is not as listed. Each read of an object checks that."""
    if not isinstance(stream, RemoteFile) and stamp_of(os.fstat(stream.fileno())) != file.stamp:
        raise changed(file.path) from None


def _container(stream: IO[bytes]) -> str:
    stream.seek(0)
    return container_of(stream.read(16))


def _version(file: InputFile, stream: IO[bytes]) -> str:
    """Hash a file's bytes or, to spare a download, an object's URL and ETag."""
    if isinstance(stream, RemoteFile):
        return digest(file.path, file.stamp)
    state = xxhash.xxh3_128()
    stream.seek(0)
    for buffer in buffers(stream):
        state.update(buffer)
    return state.hexdigest()


def _runs(groups: Sequence[RowGroup], size: int) -> Iterator[list[RowGroup]]:
    """Yield runs of about `size`. A short end is not worth a task, so it joins the last."""
    held: list[RowGroup] = []
    total, left = 0, sum(map(size_as_text, groups))
    for group in groups:
        held.append(group)
        total, left = total + size_as_text(group), left - size_as_text(group)
        if not left or (total >= size and left >= size / 2):
            yield held
            held, total = [], 0


def _hashes(stream: IO[bytes], groups: Sequence[RowGroup]) -> list[str]:
    """Hash each group's bytes. Split is one task, so only threads keep the other cores at work."""

    def of_group(group: RowGroup) -> str:
        state = xxhash.xxh3_128()
        for _, start, size, _ in group.column_chunks:
            for at in range(start, start + size, 256 * KB):
                state.update(os.pread(stream.fileno(), min(256 * KB, start + size - at), at))
        return state.hexdigest()

    def of_run(run: Sequence[RowGroup]) -> list[str]:
        return list(map(of_group, run))

    # With less work than this for each, threads spend more time taking turns than they save.
    runs = list(_runs(groups, HASHED_AT_ONCE))
    hashed = (
        remote.in_parallel(of_run, runs, os.cpu_count() or 1) if runs[1:] else map(of_run, runs)
    )
    return list(chain.from_iterable(hashed))


def _whole_file(file: PlannedFile, index: int) -> Iterator[Block]:
    block = RawBlock([f"{file.chunks[0].digest}\n".encode()], None, file.path, index)
    path = file.listed.path
    with tempfile.TemporaryDirectory() as scratch:
        block.local_path = downloads.fetch(path, Path(scratch)) if remote.is_url(path) else path
        yield block
    if current_stamp(path) != file.stamp:
        raise changed(file.path)


def _unreadable(
    error: Unreadable, stream: IO[bytes], name: str, form: Format, read_options: ReadOptions
) -> RunError:
    """The error, with its line."""

    def readable(buffers: Iterable[bytes]) -> Iterator[bytes]:
        left = error.position
        with suppress(Unreadable):
            for buffer in buffers:
                yield buffer[:left]
                if left is not None and (left := left - len(buffer)) <= 0:
                    return

    text = OpenedFile.open(stream, name, form, read_options).text
    return RunError(f"{name}:{count_line_ends(readable(text)) + 1}: {error}")
