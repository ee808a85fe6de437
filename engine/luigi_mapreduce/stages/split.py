"""Split: read the input once, to settle how each file is read and to cut it into hashed pieces.

Where a cut falls depends on the input alone, never on an earlier run, so a rerun counts as a clean run does.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO

import msgspec
import xxhash

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.paths import InputFile, shown
from luigi_mapreduce.formats.records import count_line_ends
from luigi_mapreduce.formats.source import Source
from luigi_mapreduce.formats.text import Unreadable
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.run import Run, changed
from luigi_mapreduce.stages.plan import Piece, Plan, PlannedFile, Split
from luigi_mapreduce.store.stamps import settle, stamp

# Luigi's scheduler is quadratic, so pieces and files are packed once there would be more splits than these.
MOST_SPLITS = 256
MOST_FILE_SPLITS = 32

Advance = Callable[[float], None]


def target(run: Run) -> str:
    return "split-" + digest(_cut_by(run), run.settings.split_size, run.inputs)


def is_done(run: Run) -> bool:
    return run.store.holds(target(run)) and all(map(run.store.holds, load(run).copies()))


def load(run: Run, name: str = "") -> Plan:
    return msgspec.msgpack.decode(b"".join(run.store.read(name or target(run))), type=Plan)


def split(run: Run, target: str, advance: Advance) -> None:
    with run.store.writing(target) as writer:
        writer.add(msgspec.msgpack.encode(make_plan(run, advance, keep_copies=True)))


def make_plan(run: Run, advance: Advance, keep_copies: bool) -> Plan:
    settle(file.stamp for file in run.inputs)
    known = {(file.path, file.stamp): file for file in _earlier_files(run)}
    total, done = run.input_size or 1, 0
    files = []
    for file in run.inputs:
        planned = known.get(file)
        if not (planned and all(run.store.holds(piece.copy) for piece in planned.pieces if piece.offset is None)):
            planned = _plan_file(run, file, keep_copies, lambda at, done=done: advance((done + at) / total))  # type: ignore[misc]
        files.append(planned)
        done += file.stamp.size
    for file in run.inputs:
        if stamp(file.path) != file.stamp:
            raise changed(file.path)
    return Plan(_cut_by(run), files, list(_pack(files, _split_size(run))) or [[]])


def _split_size(run: Run) -> int:
    return run.settings.split_size or run.kernel.split_size(run.input_size)


def _piece_size(run: Run) -> int:
    """A split's size, or the largest equal share of it that fits a block."""
    return _split_size(run) // -(-_split_size(run) // run.kernel.budget.block)


def _cut_by(run: Run) -> str:
    return digest(run.fingerprints.map, run.settings.hints, _piece_size(run))


def _earlier_files(run: Run) -> Iterator[PlannedFile]:
    for name in filter(run.store.holds, run.store.names("split")):
        with suppress(msgspec.DecodeError):  # Another version's.
            plan = load(run, name)
            yield from plan.files if plan.cut_by == _cut_by(run) else ()


def _plan_file(run: Run, file: InputFile, keep_copies: bool, advance: Advance) -> PlannedFile:
    name = shown(file.path)
    try:
        stream = open(file.path, "rb", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        raise changed(file.path) from None
    except OSError as error:
        raise RunError(f"Cannot read {name}: {error.strerror}.") from None
    with stream:
        source = Source.open(stream, name, run.kernel.form, run.settings.hints)
        pieces = []
        try:
            source.survey(name)
            while source.has_more():
                pieces.append(_next_piece(run, source, stream, file, keep_copies))
                advance(stream.tell())
        except Unreadable as error:
            if stamp(file.path) != file.stamp:
                raise changed(file.path) from None
            raise RunError(f"{name}:{_line_reached(run, stream, name, error)}: {error}") from None
    return PlannedFile(file.path, file.stamp, source.reading(), pieces)


def _next_piece(run: Run, source: Source, stream: IO[bytes], file: InputFile, keep_copy: bool) -> Piece:
    start, state = source.records.position, xxhash.xxh3_128()
    in_place, parts = 0, []
    for part in source.piece(_piece_size(run)):
        state.update(part)
        if source.is_verbatim:
            in_place += len(part)
        else:
            parts.append(part)
    offset = start + source.text.mark_size if source.is_verbatim else None
    piece = Piece(offset, source.records.position - start, state.hexdigest())
    if offset is None and keep_copy and not run.store.holds(piece.copy):
        with run.store.writing(piece.copy) as writer:
            # A file that starts as ASCII may prove to be in another encoding part of the way through a piece.
            for part in (os.pread(stream.fileno(), in_place, start if in_place else 0), *parts):
                writer.add(part)
            if stamp(file.path) != file.stamp:
                raise changed(file.path)
    return piece


def _line_reached(run: Run, stream: IO[bytes], name: str, error: Unreadable) -> int:
    def readable(chunks: Iterable[bytes]) -> Iterator[bytes]:
        left = error.position
        with suppress(Unreadable):
            for chunk in chunks:
                yield chunk[:left]
                if left is not None and (left := left - len(chunk)) <= 0:
                    return

    return count_line_ends(readable(Source.open(stream, name, run.kernel.form, run.settings.hints).text)) + 1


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
