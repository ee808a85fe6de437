"""Reading and writing lines by an mrjob protocol, where mrjob itself spends most of its time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from json.encoder import encode_basestring_ascii
from typing import IO, Any

import msgspec

from luigi_mapreduce.budget import KB
from luigi_mapreduce.kernels.mrjob.script import is_mrjobs_own

Pair = tuple[Any, Any]
Record = tuple[Any, Any, bytes]
"""A key, a value, and the line that they came from."""
# Values of these types cannot change, and two that are equal are written alike.
SCALARS = frozenset({str, int, bytes, type(None)})
REMEMBERED_LINES, LONGEST_REMEMBERED = 250_000, 100


class Reader(dict[bytes, Record]):
    """Decodes a file's lines. One that comes again is looked up instead."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._is_reading = False

    def records(self, read: Callable[[bytes], Pair]) -> Iterator[Record]:
        """Yield each line in turn, decoded by a protocol's `read`."""
        self._read, self._remembers = _quicker_read(read), is_mrjobs_own(read)
        return chain(self._reading(True), map(self.__getitem__, self._file), self._reading(False))

    def line_in_hand(self) -> str | None:
        """Return the line that was read last, or its end if it is long."""
        if not self._is_reading:
            return None
        end = self._file.tell()
        start = self._file.seek(max(0, end - 64 * KB))
        _, _, line = self._file.read(end - start).removesuffix(b"\n").rpartition(b"\n")
        return line.decode(errors="backslashreplace")

    def __missing__(self, line: bytes) -> Record:
        try:
            key, value = self._read(line.rstrip(b"\r\n"))
        except StopIteration as error:  # It would pass for the end of the input.
            raise RuntimeError("the protocol raised StopIteration") from error
        record = key, value, line
        if self._remembers and type(key) in SCALARS and type(value) in SCALARS:
            _remember(self, line, record, line)
        return record

    def _reading(self, is_reading: bool) -> Iterator[Record]:
        self._is_reading = is_reading
        yield from ()


def written(pairs: Iterable[Pair], write: Callable[[Any, Any], bytes]) -> Iterator[bytes]:
    """Yield each pair's line.

    For speed, a text and a count in the default protocol are written here, and a pair that comes
    again is looked up.
    """
    known: dict[Pair, bytes] = {}
    is_json, scalars = _is_standard_json(write), SCALARS if is_mrjobs_own(write) else ()
    for key, value in pairs:
        if is_json and type(key) is str and type(value) is int:
            yield f"{encode_basestring_ascii(key)}\t{value}\n".encode()
        elif type(key) in scalars and type(value) in scalars:
            if not (line := known.get((key, value))):
                line = write(key, value) + b"\n"
                _remember(known, (key, value), line, line)
            yield line
        else:
            yield write(key, value) + b"\n"


def _remember(known: dict[Any, Any], question: Any, answer: Any, line: bytes) -> None:
    if len(line) <= LONGEST_REMEMBERED:
        if len(known) >= REMEMBERED_LINES:
            known.clear()
        known[question] = answer


def _is_standard_json(method: Any) -> bool:
    return is_mrjobs_own(method) and type(method.__self__).__name__ == "StandardJSONProtocol"


def _quicker_read(read: Callable[[bytes], Pair]) -> Callable[[bytes], Pair]:
    """Parse the default protocol with a faster library, and leave to mrjob what that refuses."""
    decode = msgspec.json.Decoder().decode

    def read_json(line: bytes) -> Pair:
        key, _, value = line.partition(b"\t")
        try:
            return decode(key), decode(value)
        except ValueError:
            return read(line)

    return read_json if _is_standard_json(read) else read
