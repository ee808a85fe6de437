"""Reading and writing lines by an mrjob protocol, where mrjob itself spends most of its time."""

import json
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

decode_json = msgspec.json.Decoder().decode


class Reader(dict[bytes, Record]):
    """Decodes a file's lines. One that comes again is looked up instead."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._is_reading = False
        self._last_key: tuple[bytes | None, Any] = None, None

    def records(self, read: Callable[[bytes], Pair]) -> Iterator[Record]:
        """Yield each line in turn, decoded by a protocol's `read`."""
        self._read, self._remembers = read, is_mrjobs_own(read)
        self._is_json = _is_standard_json(read)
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
        if self._is_json:
            # A faster library parses the default protocol. Like mrjob, it decodes a key once.
            raw_key, _, raw_value = line.partition(b"\t")
            last_raw_key, key = self._last_key
            try:
                if raw_key != last_raw_key:
                    key = decode_json(raw_key)
                    self._last_key = raw_key, key
                value = decode_json(raw_value)
            except ValueError:
                key, value = self._by_protocol(line)
        else:
            key, value = self._by_protocol(line)
        record = key, value, line
        if self._remembers and type(key) in SCALARS and type(value) in SCALARS:
            _remember(self, line, record, line)
        return record

    def _by_protocol(self, line: bytes) -> Pair:
        try:
            return self._read(line.rstrip(b"\r\n"))
        except StopIteration as error:  # It would pass for the end of the input.
            raise RuntimeError("the protocol raised StopIteration") from error

    def _reading(self, is_reading: bool) -> Iterator[Record]:
        self._is_reading = is_reading
        yield from ()


def written(pairs: Iterable[Pair], write: Callable[[Any, Any], bytes]) -> Iterator[bytes]:
    """Yield each pair's line, as a protocol's `write` makes it."""
    if _is_standard_json(write):
        return _written_as_json(pairs)
    return _written_once(pairs, write)


def _written_as_json(pairs: Iterable[Pair]) -> Iterator[bytes]:
    """Write the default protocol. `json.dumps` spends most of its time making this encoder."""
    refuse = json.JSONEncoder().default
    encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
        {}, refuse, encode_basestring_ascii, None, ": ", ", ", False, False, True
    )
    join = "".join
    for key, value in pairs:
        key_text = encode_basestring_ascii(key) if type(key) is str else join(encode(key, 0))
        value_text = value if type(value) is int else join(encode(value, 0))
        yield f"{key_text}\t{value_text}\n".encode()


def _written_once(pairs: Iterable[Pair], write: Callable[[Any, Any], bytes]) -> Iterator[bytes]:
    """Call a protocol. If it is one of mrjob's, a pair that comes again is looked up."""
    known: dict[Pair, bytes] = {}
    scalars = SCALARS if is_mrjobs_own(write) else ()
    for key, value in pairs:
        if type(key) in scalars and type(value) in scalars:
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
