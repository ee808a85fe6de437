"""Split's target: the input as pieces with content hashes, packed into splits. Also, reading those pieces back."""

from collections.abc import Iterator

import msgspec
import xxhash

from luigi_mapreduce.errors import InputChanged, Place
from luigi_mapreduce.formats.block import Block
from luigi_mapreduce.formats.paths import shown
from luigi_mapreduce.formats.records import count_line_ends
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.store.stamps import Stamp
from luigi_mapreduce.store.work import Store


class Piece(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Whole records. They lie at `offset` in their file or, where that is None, in a UTF-8 copy in the store."""

    offset: int | None
    size: int
    digest: str

    @property
    def copy(self) -> str:
        return f"text-{self.digest}"


class PlannedFile(msgspec.Struct, array_like=True, gc=False):
    path: str
    stamp: Stamp
    reading: Reading
    pieces: list[Piece]


# A file's index in the plan, and a piece's in the file.
Split = list[tuple[int, int]]


class Plan(msgspec.Struct):
    cut_by: str
    files: list[PlannedFile]
    splits: list[Split]

    def pieces(self, split: int) -> Iterator[tuple[PlannedFile, Piece]]:
        return ((self.files[file], self.files[file].pieces[piece]) for file, piece in self.splits[split])

    def size(self, split: int) -> int:
        return sum(piece.size for _, piece in self.pieces(split))

    def copies(self) -> set[str]:
        return {piece.copy for file in self.files for piece in file.pieces if piece.offset is None}


def changed(path: str) -> InputChanged:
    """The error for a file that is no longer as it was planned."""
    return InputChanged(f"{shown(path)} changed while it was being read.")


class PlanReader:
    """Reads a plan's pieces back, as blocks for a kernel."""

    def __init__(self, plan: Plan, store: Store, kernel: Kernel) -> None:
        self.plan, self.store, self.kernel = plan, store, kernel
        self._first_lines: dict[int, list[int]] = {}

    def read(self, file: PlannedFile, piece: Piece) -> bytes:
        """A piece's bytes, which are checked to be the ones that were planned."""
        try:
            if piece.offset is None:
                data = b"".join(self.store.read(piece.copy))
            else:
                with open(file.path, "rb", buffering=0) as stream:
                    stream.seek(piece.offset)
                    data = stream.read(piece.size)
        except FileNotFoundError:
            raise InputChanged(f"{shown(file.path)} went away while it was being read.") from None
        if xxhash.xxh3_128_hexdigest(data) != piece.digest:
            raise changed(file.path)
        return data

    def blocks(self, split: int) -> Iterator[Block]:
        """A split's text. Small pieces that are read alike are joined, so that many small files map as one."""
        return (self._block(run, first) for first, run in self.runs(split))

    def runs(self, split: int) -> Iterator[tuple[int, list[tuple[PlannedFile, Piece]]]]:
        """The pieces of each block, with the first one's index in the split."""
        kernel = self.kernel
        held: list[tuple[PlannedFile, Piece]] = []
        first = size = 0
        for index, (file, piece) in enumerate(self.plan.pieces(split)):
            if held:
                last = held[-1][0]
                alike = last is file or (not kernel.knows_files and last.reading.layout == file.reading.layout)
                if not alike or size + piece.size > kernel.budget.block:
                    yield first, held
                    held, first, size = [], index, 0
            held.append((file, piece))
            size += piece.size
        if held:
            yield first, held

    def locate(self, split: int, place: Place) -> tuple[str, int]:
        """A record's file and line. Lines are counted only now, since most runs never need them."""
        file_index, piece = self.plan.splits[split][place.piece]
        file = self.plan.files[file_index]
        firsts = self._first_lines.setdefault(file_index, [file.reading.skipped_lines + 1])
        while len(firsts) <= piece:
            firsts.append(firsts[-1] + count_line_ends([self.read(file, file.pieces[len(firsts) - 1])]))
        return shown(file.path), firsts[piece] + place.line

    def where(self, split: int, place: Place) -> str:
        return "{}:{}".format(*self.locate(split, place))

    def _block(self, pieces: list[tuple[PlannedFile, Piece]], first: int) -> Block:
        file = pieces[0][0]
        return Block([self.read(*each) for each in pieces], file.reading.layout, file.path, first)
