"""A mapper's input, as blocks. A whole file is fetched and read as a local run reads it; only large text is cut."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import xxhash

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.formats.block import Block, Part, Rejection, Schema
from luigi_mapreduce.formats.chunks import (
    WHOLE_FILE,
    RawBlock,
    Splitter,
    pack_block,
    unpack_block,
)
from luigi_mapreduce.formats.columnar.typed_file import TYPED_BLOCKS, TypedFile
from luigi_mapreduce.formats.source import OpenedFile, Reading
from luigi_mapreduce.formats.text.containers import TYPED, buffers, container_of
from luigi_mapreduce.formats.text.decoding import Unreadable, is_wide
from luigi_mapreduce.formats.text.records import SNIFFED, count_line_ends
from luigi_mapreduce.heartbeat import beat
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.runners.hadoop.node.node_files import UNPACKED_BY_HADOOP, NodeFiles
from luigi_mapreduce.runners.hadoop.wire import File, Group, Remark, Spec

HEAD, LAST_PIECE = SNIFFED + 2 * MB, MB
LENGTH_SIZE = 8


class _Text(NamedTuple):
    """A chunk of a file."""

    data: bytes
    layout: Schema | None
    file: File
    chunk: int
    part: Part


class GroupReader:
    """Reads one mapper's share of a group. `part` is what Hadoop gave it, on `stdin`, of a cut file."""

    def __init__(
        self,
        spec: Spec,
        group: Group,
        part: Part,
        stdin: IO[bytes],
        files: NodeFiles,
        kernel: Kernel,
    ):
        self._split_size = spec.split_size
        self._group, self._part, self._stdin, self._files, self._kernel = (
            group,
            part,
            stdin,
            files,
            kernel,
        )
        self._splitter = Splitter(
            kernel.form, spec.read_options, kernel.budget.block, kernel.budget.block
        )
        self._readings: list[Reading] = []
        # Each chunk's file, the byte from which its lines count, and its first line.
        self._chunks: list[tuple[str, int, int]] = []

    def blocks(self) -> Iterator[Block]:
        """In input order."""
        if self._group.kind == "staged":
            return _read_staged(self._files.open(self._group.files[0].path))
        return self._joined(self._cut() if self._group.kind == "cut" else self._whole())

    def readings(self) -> list[tuple[Reading, int]]:
        """How the files were read, once they have been."""
        return [(reading, len(list(run))) for reading, run in groupby(self._readings)]

    def remark(self, rejection: Rejection) -> Remark:
        """A rejection in words that the client can place."""
        chunk, line = rejection.place
        path, part, first = ("", chunk, 0) if self._group.kind == "staged" else self._chunks[chunk]
        return Remark(self._group.name, path, part, first + line, rejection.reason, rejection.text)

    def _whole(self) -> Iterator[_Text | Block]:
        files, form = self._group.files, self._kernel.form
        for file, copy in zip(files, self._files.fetch([file.path for file in files]), strict=True):
            with copy.open("r+b") as stream:
                _trim_to_listed_size(stream, file)
                if form.is_whole_file:
                    block = RawBlock(
                        [_hash_line(stream)], None, file.path, self._add_chunk(file, 0, 0)
                    )
                    block.local_path, block.part = str(copy), self._part_of(file)
                    self._readings.append(Reading(WHOLE_FILE, "", None, 0))
                    yield block
                    continue
                if (container := container_of(os.pread(stream.fileno(), 16, 0))) in TYPED:
                    yield from self._typed(file, stream, container)
                else:
                    yield from self._text(
                        file, OpenedFile.open(stream, file.path, form, self._splitter.read_options)
                    )
            copy.unlink()

    def _typed(self, file: File, stream: IO[bytes], container: str) -> Iterator[Block]:
        with closing(TypedFile(stream, file.path, container, file.folders)) as typed:
            layout = self._kernel.form.sniff_frame(typed.scan(), file.path)
            self._readings.append(Reading(container, "", layout, 0))
            rows, limit = (
                range(sum(group.rows for group in typed.groups)),
                TYPED_BLOCKS * self._kernel.budget.block,
            )
            yield from typed.blocks(rows, limit, layout, file.path, self._add_chunk(file, 0, 0))

    def _text(self, file: File, source: OpenedFile) -> Iterator[_Text]:
        try:
            source.sniff(file.path)
            yield from self._chunks_of(file, source, 0, source.skipped_lines, has_end=True)
        except Unreadable as error:
            raise RunError(f"{file.path}: {error}") from None
        self._readings.append(source.reading())

    def _cut(self) -> Iterator[_Text | Block]:
        """Every mapper of a file sniffs its head, so all come to the same verdict."""
        (file,), (_, start, length), form, read_options = (
            self._group.files,
            self._part,
            self._kernel.form,
            self._splitter.read_options,
        )
        try:
            sniffed = self._sniff_head(file) if start < file.size else None
            if sniffed is None:
                for _ in buffers(self._stdin):
                    pass
                yield from self._whole() if start == 0 else ()
                return
            # A head in plain ASCII leaves the encoding open.
            is_open = read_options.encoding or sniffed.encoding == "utf-8"
            source = OpenedFile(
                buffers(self._stdin),
                form,
                read_options if is_open else read_options._replace(encoding=sniffed.encoding),
            )
            lines = 0
            while start == 0 and lines < sniffed.skipped_lines and source.records.take():
                lines += 1
            source.follow(sniffed.layout)
            for text in self._chunks_of(
                file, source, start, lines, has_end=start + length >= file.size
            ):
                if _has_quoted_line_break(text.layout, text.data):
                    raise RunError(
                        f"{file.path} has quoted line breaks, at which Hadoop may cut a record in two. "
                        f"Give it one mapper with --split-size {file.size}."
                    )
                yield text
        except Unreadable as error:
            raise RunError(f"{file.path}, in the part from byte {start}: {error}") from None
        self._readings += [sniffed] if start == 0 else []

    def _sniff_head(self, file: File) -> Reading | None:
        """How a file is read. None if Hadoop's line reader would garble it, so that one mapper must fetch it all."""
        head = self._files.head(file.path, HEAD, unpack=file.path.endswith(".bz2"))
        if container_of(head) or is_wide(head):
            return None
        is_cut = len(head) >= HEAD
        if is_cut:
            head = head[: max(map(head.rfind, (b"\n", b"\r", b" "))) + 1 or HEAD]
        source = OpenedFile(iter([head]), self._kernel.form, self._splitter.read_options)
        source.sniff(file.path)
        # A format that read to the end of a cut head has taken it for the whole file.
        was_misled = is_cut and source.records.has_ended
        if was_misled or (source.layout and source.layout.is_indivisible):
            return None
        # Hadoop gives a mapper the lines that start in its part, and the first must get all that is above the data.
        is_header_long = source.records.position > self._split_size // 2
        if is_header_long or _has_quoted_line_break(source.layout, head):
            return None
        source.has_more()
        return source.reading()

    def _chunks_of(
        self, file: File, source: OpenedFile, start: int, lines: int, has_end: bool
    ) -> Iterator[_Text]:
        while source.has_more():
            data = b"".join(source.chunk(self._kernel.budget.block))
            # All the rows that the end's verdict may bear on go in the last chunk.
            if has_end and len(source.records.peek(LAST_PIECE)) < LAST_PIECE:
                data += source.records.take(LAST_PIECE)
                source.finish(file.path)
            yield _Text(
                data, source.layout, file, self._add_chunk(file, start, lines), self._part_of(file)
            )
            lines += count_line_ends([data])

    def _add_chunk(self, file: File, start: int, lines: int) -> int:
        beat()
        self._chunks.append((file.path, start, lines))
        return len(self._chunks) - 1

    def _joined(self, chunks: Iterable[_Text | Block]) -> Iterator[Block]:
        """Small chunks that are read alike make one block, so that many small files map as one."""
        held: list[_Text] = []
        size = 0
        for chunk in chunks:
            if held and (isinstance(chunk, Block) or not self._fits(held[0], chunk, size)):
                yield self._block(held)
                held, size = [], 0
            if isinstance(chunk, Block):
                yield chunk
            else:
                held.append(chunk)
                size += len(chunk.data)
        if held:
            yield self._block(held)

    def _fits(self, first: _Text, chunk: _Text, size: int) -> bool:
        if self._kernel.knows_files or size + len(chunk.data) > self._kernel.budget.block:
            return False
        return (first.layout, first.file.folders) == (chunk.layout, chunk.file.folders)

    def _block(self, held: list[_Text]) -> Block:
        _, layout, file, first, part = held[0]
        folders = file.folders if self._kernel.form.reads_folders else ()
        block = self._splitter.text_block(
            [each.data for each in held], layout, file.path, first, folders
        )
        block.part = part
        return block

    def _part_of(self, file: File) -> Part:
        is_cut = self._group.kind == "cut"
        return self._part if is_cut else Part(self._part.number + len(self._readings), 0, file.size)


def write_staged(blocks: Iterable[Block], has_whole_files: bool, path: Path) -> None:
    """A split of local input as one file: each block, and then its file if the job opens that itself."""
    with path.open("wb") as staged:
        for block in blocks:
            data = pack_block(block)
            size = os.path.getsize(block.local_path) + 1 if has_whole_files else 0
            staged.writelines([len(data).to_bytes(LENGTH_SIZE), data, size.to_bytes(LENGTH_SIZE)])
            if has_whole_files:
                with open(block.local_path, "rb") as file:
                    staged.writelines(buffers(file))


def _read_staged(staged: IO[bytes]) -> Iterator[Block]:
    with staged:
        while length := int.from_bytes(staged.read(LENGTH_SIZE)):
            beat()
            block = unpack_block(staged.read(length))
            if size := int.from_bytes(staged.read(LENGTH_SIZE)):
                block.local_path = os.path.join(tempfile.mkdtemp(), os.path.basename(block.file))
                with open(block.local_path, "wb") as file:
                    file.writelines(staged.read(min(MB, left)) for left in range(size - 1, 0, -MB))
            yield block


def _trim_to_listed_size(copy: IO[bytes], file: File) -> None:
    """A file that is open for writing has more than it was listed with, and that may end within a line."""
    size = os.fstat(copy.fileno()).st_size
    if size == file.size or file.path.endswith(UNPACKED_BY_HADOOP):
        return
    if size < file.size:
        raise InputChanged(f"{file.path} changed while it was being read.")
    start = max(0, file.size - MB)
    last_line_end = start + os.pread(copy.fileno(), file.size - start, start).rfind(b"\n") + 1
    copy.truncate(file.size if container_of(os.pread(copy.fileno(), 16, 0)) else last_line_end)


def _has_quoted_line_break(layout: Schema | None, text: bytes) -> bool:
    return layout is not None and layout.dialect.next_long_quote(text, 0, len(text)) < len(text)


def _hash_line(stream: IO[bytes]) -> bytes:
    state = xxhash.xxh3_128()
    for buffer in buffers(stream):
        state.update(buffer)
    return f"{state.hexdigest()}\n".encode()
