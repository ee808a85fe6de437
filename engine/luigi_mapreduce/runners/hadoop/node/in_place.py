"""A mapper's input, as blocks.

Whole files are fetched, and then cut and read by the same code as in a local run. Only large text
is different: Hadoop cuts it, and gives each mapper its lines on stdin.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.errors import InputChanged, RunError
from luigi_mapreduce.formats.block import Block, Part, Rejection, Schema
from luigi_mapreduce.formats.chunks import Chunk, PlannedFile, Splitter, pack_block, unpack_block
from luigi_mapreduce.formats.source import OpenedFile, Reading
from luigi_mapreduce.formats.text.containers import buffers, container_of
from luigi_mapreduce.formats.text.decoding import Unreadable, is_wide
from luigi_mapreduce.formats.text.records import SNIFFED, count_line_ends
from luigi_mapreduce.heartbeat import beat
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.runners.hadoop.node.node_files import UNPACKED_BY_HADOOP, NodeFiles
from luigi_mapreduce.runners.hadoop.wire import File, Group, Remark, Spec
from luigi_mapreduce.stages.splits import InputSplits, SplitReader, keep_copy
from luigi_mapreduce.storage.listing import InputFile
from luigi_mapreduce.storage.stamps import stamp_of

HEAD = SNIFFED + 2 * MB
LAST_CHUNK = MB
LENGTH_SIZE = 8


class GroupReader:
    """Reads one mapper's share of a group. `part` is the part of a cut file that is on `stdin`."""

    def __init__(
        self,
        spec: Spec,
        group: Group,
        part: Part,
        stdin: IO[bytes],
        files: NodeFiles,
        kernel: Kernel,
    ):
        self._spec = spec
        self._group = group
        self._part = part
        self._stdin = stdin
        self._files = files
        self._kernel = kernel
        block_size = kernel.budget.block
        self._read_options = spec.read_options[group.input]
        self._splitter = Splitter(kernel.form, self._read_options, block_size, block_size)
        self._readings: list[Reading] = []
        self._fetched: SplitReader | None = None
        # For each chunk of a cut file, the lines before it in this part.
        self._first_lines: list[int] = []

    def blocks(self) -> Iterator[Block]:
        """Yield the blocks in input order."""
        if self._group.kind == "staged":
            return _read_staged(self._files.open(self._group.files[0].path))
        return self._cut() if self._group.kind == "cut" else self._whole()

    def readings(self) -> list[tuple[Reading, int]]:
        """Return how the files were read, in runs of files that were read alike."""
        return [(reading, len(list(run))) for reading, run in groupby(self._readings)]

    def remark(self, rejection: Rejection) -> Remark:
        """Return a rejection with a place that the client can name."""
        chunk, line = rejection.place
        if self._group.kind == "staged":
            path, part = "", chunk
        elif self._fetched:
            path, number = self._fetched.locate(0, rejection.place)
            part, line = 0, number - 1
        else:
            path, part = self._group.files[0].path, self._part.start
            line += self._first_lines[chunk]
        return Remark(self._group.name, path, part, line, rejection.reason, rejection.text)

    def _whole(self) -> Iterator[Block]:
        """Fetch the group's files, and read them as one split."""
        files = self._group.files
        store = Store(Path(tempfile.mkdtemp()), self._group.name)
        copies = self._files.fetch([file.path for file in files])
        planned = [self._plan(file, copy, store) for file, copy in zip(files, copies, strict=True)]
        self._readings = [file.reading for file in planned]
        split = [
            (at, index) for at, file in enumerate(planned) for index in range(len(file.chunks))
        ]
        plan = InputSplits("", self._read_options, self._kernel.budget.block, planned, [split])
        # The client typed the folders' values by all of the input, and not by this group alone.
        plan.folders = {file.path: file.folders for file in files}
        self._fetched = SplitReader(plan, store, self._kernel)
        numbered = enumerate(files, self._part.number)
        parts = {file.path: Part(number, 0, file.size) for number, file in numbered}
        for block in self._fetched.blocks(0):
            beat()
            block.part = parts[block.file]
            yield block

    def _plan(self, file: File, copy: Path, store: Store) -> PlannedFile:
        def keep(chunk: Chunk, parts: Sequence[bytes]) -> None:
            beat()
            keep_copy(store, chunk, parts)

        with copy.open("r+b", buffering=0) as stream:
            _trim_to_listed_size(stream, file)
            listed = InputFile(file.path, stamp_of(os.fstat(stream.fileno())))
            return replace(self._splitter.cut(listed, stream, file.folders, keep), copy=str(copy))

    def _cut(self) -> Iterator[Block]:
        """Read a part of a file. Each mapper sniffs the file's head, so all read it alike."""
        (file,) = self._group.files
        start = self._part.start
        try:
            sniffed = self._sniff_head(file) if start < file.size else None
            if sniffed:
                yield from self._from_stdin(file, sniffed)
                return
        except Unreadable as error:
            raise RunError(f"{file.path}, in the part from byte {start}: {error}") from None
        for _ in buffers(self._stdin):
            pass
        if start == 0:
            yield from self._whole()

    def _sniff_head(self, file: File) -> Reading | None:
        """Return how a file is read, or None if one mapper must fetch all of it."""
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
        # A mapper gets the lines that start in its part, and the first needs all above the data.
        is_header_long = source.records.position > self._spec.split_size // 2
        if is_header_long or _has_quoted_line_break(source.layout, head):
            return None
        source.has_more()
        return source.reading()

    def _from_stdin(self, file: File, sniffed: Reading) -> Iterator[Block]:
        form = self._kernel.form
        options = self._splitter.read_options
        # A head in plain ASCII leaves the encoding open.
        if not options.encoding and sniffed.encoding != "utf-8":
            options = options._replace(encoding=sniffed.encoding)
        source = OpenedFile(buffers(self._stdin), form, options)
        lines = 0
        if self._part.start == 0:
            self._readings = [sniffed]
            while lines < sniffed.skipped_lines and source.records.take():
                lines += 1
        source.follow(sniffed.layout)
        folders = file.folders if form.reads_folders else ()
        while source.has_more():
            data = self._next_chunk(source, file)
            index = len(self._first_lines)
            self._first_lines.append(lines)
            lines += count_line_ends([data])
            block = self._splitter.text_block([data], source.layout, file.path, index, folders)
            block.part = self._part
            beat()
            yield block

    def _next_chunk(self, source: OpenedFile, file: File) -> bytes:
        data = b"".join(source.chunk(self._kernel.budget.block))
        is_last_part = self._part.start + self._part.length >= file.size
        # The last chunk gets all the rows on which the file's end may bear, such as a footer.
        if is_last_part and len(source.records.peek(LAST_CHUNK)) < LAST_CHUNK:
            data += source.records.take(LAST_CHUNK)
            source.finish(file.path)
        if _has_quoted_line_break(source.layout, data):
            raise RunError(
                f"{file.path} has quoted line breaks, at which Hadoop may cut a record in two. "
                f"Give it one mapper with --split-size {file.size}."
            )
        return data


def write_staged(blocks: Iterable[Block], has_whole_files: bool, path: Path) -> None:
    """Write a split of local input: each block, and then its file if the job opens that itself."""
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
    """Cut a file that is open for writing back to the last whole line that it was listed with."""
    size = os.fstat(copy.fileno()).st_size
    if size == file.size or file.path.endswith(UNPACKED_BY_HADOOP):
        return
    if size < file.size:
        raise InputChanged(f"{file.path} changed while it was being read.")
    start = max(0, file.size - MB)
    last_line_end = start + os.pread(copy.fileno(), file.size - start, start).rfind(b"\n") + 1
    is_packed = container_of(os.pread(copy.fileno(), 16, 0), file.path)
    copy.truncate(file.size if is_packed else last_line_end)


def _has_quoted_line_break(layout: Schema | None, text: bytes) -> bool:
    return layout is not None and layout.dialect.next_long_quote(text, 0, len(text)) < len(text)
