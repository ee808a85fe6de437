"""Split's target: the input as pieces with content hashes, packed into splits. Also, reading those pieces back."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

import msgspec
import xxhash

from luigi_mapreduce.errors import Place
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.block import Block, Part
from luigi_mapreduce.formats.paths import FolderColumn, InputFile, folder_columns, shown
from luigi_mapreduce.formats.pieces import Cutter, Piece, PlannedFile, changed, open_input, read_in_place
from luigi_mapreduce.formats.records import count_line_ends
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.store import remote
from luigi_mapreduce.store.work import Store

# A file's index in the plan, and a piece's in the file.
Split = list[tuple[int, int]]


class Plan(msgspec.Struct, dict=True):
    """The input's files and splits, and what it takes to cut a file the same way again."""

    cut_by: str
    hints: Hints
    piece_size: int
    files: list[PlannedFile]
    splits: list[Split]

    def pieces(self, split: int) -> Iterator[tuple[PlannedFile, Piece]]:
        """A split's pieces, each with its file."""
        return ((self.files[file], self.files[file].pieces[piece]) for file, piece in self.splits[split])

    def size(self, split: int) -> int:
        """A split's bytes, as unpacked text."""
        return sum(piece.size for _, piece in self.pieces(split))

    def parts(self, split: int) -> list[Part]:
        """A split's share of each of its files."""
        parts = []
        for file, pairs in groupby(self.splits[split], lambda pair: pair[0]):
            indexes, sizes = [index for _, index in pairs], [piece.size for piece in self.files[file].pieces]
            first, end = indexes[0], indexes[-1] + 1
            parts.append(Part(self._first_pieces[file] + first, sum(sizes[:first]), sum(sizes[first:end])))
        return parts

    @cached_property
    def folders(self) -> dict[str, tuple[FolderColumn, ...]]:
        """The `key=value` folders above each file."""
        return folder_columns(file.path for file in self.files)

    @cached_property
    def _first_pieces(self) -> list[int]:
        return list(accumulate((len(file.pieces) for file in self.files), initial=0))


class _Run(NamedTuple):
    """Pieces that are read together. The first has the index `first` in its split."""

    first: int
    pieces: list[tuple[PlannedFile, Piece]]


def keep_copy(store: Store, piece: Piece, parts: Sequence[bytes]) -> None:
    """Store a piece's unpacked text, unless it has none or is there."""
    if piece.offset is None and not store.holds(piece.copy):
        with store.writing(piece.copy) as writer:
            for part in parts:
                writer.add(part)


class PlanReader:
    """Reads a plan's pieces back, as blocks for a kernel."""

    def __init__(self, plan: Plan, store: Store, kernel: Kernel) -> None:
        self.plan, self.store, self.kernel = plan, store, kernel
        self._cutter = Cutter(kernel.form, plan.hints, plan.piece_size, 0)
        self._first_lines: dict[int, list[int]] = {}

    def identity(self, split: int) -> list[object]:
        """All that the kernel can see of a split. Two with the same identity map alike."""
        positions = self.plan.parts(split) if self.kernel.knows_positions else []
        return [*((piece.digest, *self._seen_of(file)) for file, piece in self.plan.pieces(split)), *positions]

    def blocks(self, split: int) -> Iterator[Block]:
        """A split's records. Small pieces that are read alike are joined, so that many small files map as one."""
        paths = dict.fromkeys(file.path for file, _ in self.plan.pieces(split))
        parts = dict(zip(paths, self.plan.parts(split), strict=True))
        texts = self._texts(split)

        def with_part(block: Block) -> Block:
            block.part = parts[block.file]
            return block

        for first, pieces in self._runs(split):
            file = pieces[0][0]
            folders, limit = self._folders(file), self.kernel.budget.block
            if file.is_text:
                layout = file.reading.layout
                yield with_part(
                    self._cutter.text_block([next(texts) for _ in pieces], layout, file.path, first, folders)
                )
            else:
                yield from map(
                    with_part, self._cutter.blocks(file, [each for _, each in pieces], first, folders, limit)
                )

    def read(self, file: PlannedFile, piece: Piece) -> bytes:
        """A piece of text, which is checked to be the one that was planned."""
        if piece.offset is not None:
            data = read_in_place(file, piece)
        elif self.store.holds(piece.copy):
            data = b"".join(self.store.read(piece.copy))
        else:
            data = self._unpack_again(file, piece)
        if xxhash.xxh3_128_hexdigest(data) != piece.digest:
            raise changed(file.path)
        return data

    def locate(self, split: int, place: Place) -> tuple[str, int]:
        """A record's file and line. Plain local text is counted only now, since most runs never need that."""
        file_index, index = self.plan.splits[split][place.piece]
        file = self.plan.files[file_index]
        firsts = self._first_lines.setdefault(file_index, [file.reading.skipped_lines + 1])
        for piece in file.pieces[len(firsts) - 1 : index]:
            firsts.append(firsts[-1] + (piece.lines or count_line_ends([self.read(file, piece)])))
        return shown(file.path), firsts[index] + place.line

    def where(self, split: int, place: Place) -> str:
        """A record's place as `file:line`."""
        return "{}:{}".format(*self.locate(split, place))

    def _folders(self, file: PlannedFile) -> tuple[FolderColumn, ...]:
        return self.plan.folders[file.path] if self.kernel.form.reads_folders or not file.is_text else ()

    def _seen_of(self, file: PlannedFile) -> tuple[object, ...]:
        return file.reading.layout, self._folders(file), self.kernel.knows_files and file.path

    def _runs(self, split: int) -> Iterator[_Run]:
        run, size = _Run(0, []), 0
        for index, (file, piece) in enumerate(self.plan.pieces(split)):
            if run.pieces:
                last = run.pieces[-1][0]
                fits = size + piece.size <= self.kernel.budget.block
                is_alike = last is file or (last.is_text and self._seen_of(last) == self._seen_of(file))
                if not (is_alike and fits if file.is_text else last is file):
                    yield run
                    run, size = _Run(index, []), 0
            run.pieces.append((file, piece))
            size += piece.size
        if run.pieces:
            yield run

    def _texts(self, split: int) -> Iterator[bytes]:
        """A split's pieces of text in turn. Small objects are fetched ahead, since each is mostly a wait."""

        def is_small_object(pair: tuple[PlannedFile, Piece]) -> bool:
            file, piece = pair
            # Two pieces of a packed object might each have to unpack it.
            stands_alone = piece.offset is not None or len(file.pieces) == 1
            return remote.is_url(file.path) and piece.size <= remote.RANGE and stands_alone

        pieces = (pair for pair in self.plan.pieces(split) if pair[0].is_text)
        for are_small, pairs in groupby(pieces, is_small_object):
            yield from (remote.in_parallel if are_small else map)(lambda pair: self.read(*pair), pairs)

    def _unpack_again(self, file: PlannedFile, wanted: Piece) -> bytes:
        """A success leaves no copies. The file's other pieces are kept now, or each map would unpack all of it."""
        found: list[bytes] = []

        def keep(piece: Piece, parts: Sequence[bytes]) -> None:
            if piece.digest == wanted.digest:
                found[:] = parts
            else:
                keep_copy(self.store, piece, parts)

        with open_input(listed := InputFile(file.path, file.stamp)) as stream:
            self._cutter.cut(listed, stream, (), keep)
        return b"".join(found)
