"""Split: read the input once, to settle how each file is read and to cut it into hashed pieces.

Where a cut falls depends on the input alone, never on an earlier run, so a rerun counts as a clean run does.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import msgspec
import xxhash

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Format, Hints
from luigi_mapreduce.formats.paths import InputFile, shown
from luigi_mapreduce.formats.records import count_line_ends
from luigi_mapreduce.formats.source import Source
from luigi_mapreduce.formats.text import Unreadable
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.stages.plan import Piece, Plan, PlannedFile, Split, changed
from luigi_mapreduce.store.stamps import settle, stamp
from luigi_mapreduce.store.work import Store, Writer

# Luigi's scheduler is quadratic, so pieces and files are packed once there would be more splits than these.
MOST_SPLITS = 256
MOST_FILE_SPLITS = 32

Advance = Callable[[float], None]


class Cutting(NamedTuple):
    """How the input is read and cut. `fingerprint` is that of the job's code, which gives the format."""

    form: Format
    fingerprint: str
    hints: Hints
    split_size: int
    block_size: int

    @property
    def piece_size(self) -> int:
        """A split's size, or the largest equal share of it that fits a block."""
        return self.split_size // -(-self.split_size // self.block_size)

    @property
    def digest(self) -> str:
        """Equal for two cuttings that give a file the same pieces."""
        return digest(self.fingerprint, self.hints, self.piece_size)


def target(inputs: list[InputFile], cutting: Cutting) -> str:
    """The plan's name in the store."""
    return "split-" + digest(cutting.digest, cutting.split_size, inputs)


def load(store: Store, name: str) -> Plan:
    """A stored plan."""
    return msgspec.msgpack.decode(b"".join(store.read(name)), type=Plan)


def split(inputs: list[InputFile], cutting: Cutting, store: Store, writer: Writer, advance: Advance) -> None:
    """Plan the splits, and store the plan."""
    writer.add(msgspec.msgpack.encode(make_plan(inputs, cutting, store, advance, keep_copies=True)))


def make_plan(inputs: list[InputFile], cutting: Cutting, store: Store, advance: Advance, keep_copies: bool) -> Plan:
    """Only the files that no earlier plan has as they are now are read."""
    settle(file.stamp for file in inputs)
    known = {(file.path, file.stamp): file for file in _earlier_files(store, cutting)}
    total, done = sum(file.stamp.size for file in inputs) or 1, 0
    files = []
    for file in inputs:
        planned = known.get(file)
        if not (planned and all(store.holds(piece.copy) for piece in planned.pieces if piece.offset is None)):
            copies = store if keep_copies else None
            planned = _plan_file(file, cutting, copies, lambda at, done=done: advance((done + at) / total))  # type: ignore[misc]
        files.append(planned)
        done += file.stamp.size
    for file in inputs:
        if stamp(file.path) != file.stamp:
            raise changed(file.path)
    return Plan(cutting.digest, files, list(_pack(files, cutting.split_size)) or [[]])


def _earlier_files(store: Store, cutting: Cutting) -> Iterator[PlannedFile]:
    for name in filter(store.holds, store.names("split")):
        with suppress(msgspec.DecodeError):  # Another version's.
            plan = load(store, name)
            yield from plan.files if plan.cut_by == cutting.digest else ()


def _plan_file(file: InputFile, cutting: Cutting, copies: Store | None, advance: Advance) -> PlannedFile:
    name = shown(file.path)
    try:
        stream = open(file.path, "rb", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        raise changed(file.path) from None
    except OSError as error:
        raise RunError(f"Cannot read {name}: {error.strerror}.") from None
    with stream:
        source = Source.open(stream, name, cutting.form, cutting.hints)
        pieces = []
        try:
            source.survey(name)
            while source.has_more():
                pieces.append(_next_piece(source, cutting.piece_size, stream, file, copies))
                advance(stream.tell())
        except Unreadable as error:
            if stamp(file.path) != file.stamp:
                raise changed(file.path) from None
            raise RunError(f"{name}:{_line_reached(cutting, stream, name, error)}: {error}") from None
    return PlannedFile(file.path, file.stamp, source.reading(), pieces)


def _next_piece(source: Source, size: int, stream: IO[bytes], file: InputFile, copies: Store | None) -> Piece:
    start, state = source.records.position, xxhash.xxh3_128()
    in_place, parts = 0, []
    for part in source.piece(size):
        state.update(part)
        if source.is_verbatim:
            in_place += len(part)
        else:
            parts.append(part)
    offset = start + source.text.mark_size if source.is_verbatim else None
    piece = Piece(offset, source.records.position - start, state.hexdigest())
    if offset is None and copies and not copies.holds(piece.copy):
        with copies.writing(piece.copy) as writer:
            # A file that starts as ASCII may prove to be in another encoding part of the way through a piece.
            for part in (os.pread(stream.fileno(), in_place, start if in_place else 0), *parts):
                writer.add(part)
            if stamp(file.path) != file.stamp:
                raise changed(file.path)
    return piece


def _line_reached(cutting: Cutting, stream: IO[bytes], name: str, error: Unreadable) -> int:
    def readable(chunks: Iterable[bytes]) -> Iterator[bytes]:
        left = error.position
        with suppress(Unreadable):
            for chunk in chunks:
                yield chunk[:left]
                if left is not None and (left := left - len(chunk)) <= 0:
                    return

    return count_line_ends(readable(Source.open(stream, name, cutting.form, cutting.hints).text)) + 1


def _pack(files: list[PlannedFile], split_size: int) -> Iterator[Split]:
    """A split ends when it is full, or at a file whose name draws the lot, so a new file disturbs only its own."""
    total = sum(piece.size for file in files for piece in file.pieces)
    full = split_size * _power_of_two(total / (MOST_SPLITS * split_size)) * 3 // 4
    files_in_split = _power_of_two(len(files) / MOST_FILE_SPLITS)
    held: Split = []
    size = 0
    for file_index, file in enumerate(files):
        draws_lot = xxhash.xxh3_64_intdigest(os.fsencode(file.path)) % files_in_split == 0
        for index, piece in enumerate(file.pieces):
            held.append((file_index, index))
            size += piece.size
            if size >= full or (draws_lot and index == len(file.pieces) - 1):
                yield held
                held, size = [], 0
    if held:
        yield held


def _power_of_two(at_least: float) -> int:
    return 1 << max(0, math.ceil(at_least) - 1).bit_length()
