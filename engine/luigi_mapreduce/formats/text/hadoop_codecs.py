"""The codecs of Hadoop's part files. They have no signature, so a file's name has a say."""

import re
import zlib
from collections.abc import Iterator
from typing import IO

from luigi_mapreduce.budget import KB, MB

DEFLATE, SNAPPY, LZ4 = "deflate", "snappy", "lz4"
LENGTH_SIZE = 4
LARGEST_BLOCK = 256 * MB
# How each starts: with zlib's header, or with the length of a block.
HEADS = {
    DEFLATE: re.compile(rb"\x78[\x01\x5e\x9c\xda]"),
    SNAPPY: re.compile(rb"[\x00-\x08]"),
    LZ4: re.compile(rb"[\x00-\x08]"),
}


def codec_of(name: str, head: bytes) -> str:
    r"""Return the codec that a file's name gives, unless its first bytes rule that out.

    >>> codec_of("part-00000.deflate", b"\x78\x9c"), codec_of("notes.deflate", b"text")
    ('deflate', '')
    """
    codec = name.rpartition(".")[2]
    return codec if codec in HEADS and HEADS[codec].match(head) else ""


def unpacked(file: IO[bytes], codec: str) -> Iterator[bytes]:
    """Yield a file's content. Holds one block in memory."""
    return _inflated(file) if codec == DEFLATE else _blocks(file, codec)


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    """Unpack one zlib stream after another, as `hadoop fs -getmerge` leaves them."""
    data = b""
    while data := data or file.read(64 * KB):
        stream = zlib.decompressobj()
        while not stream.eof:
            data = data or file.read(64 * KB)
            text = stream.decompress(data, MB)
            if not (data or text):
                raise EOFError("it ends too soon")
            data = stream.unconsumed_tail
            if text:
                yield text
        data = stream.unused_data


def _blocks(file: IO[bytes], codec: str) -> Iterator[bytes]:
    """Unpack blocks. Each has its unpacked length, and then parts that each have their own."""
    import cramjam

    while start := file.read(1):
        left = _length(start + _exactly(file, LENGTH_SIZE - 1))
        while left:
            packed = _exactly(file, _length(_exactly(file, LENGTH_SIZE)))
            buffer = bytearray(left)
            if codec == SNAPPY:
                size = cramjam.snappy.decompress_raw_into(packed, buffer)
            else:
                size = cramjam.lz4.decompress_block_into(packed, buffer, output_len=left)
            left -= size
            yield bytes(buffer[:size])


def _length(data: bytes) -> int:
    length = int.from_bytes(data)
    if length > LARGEST_BLOCK:
        raise ValueError(f"a block claims {length:,} bytes")
    return length


def _exactly(file: IO[bytes], size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = file.read(size - len(data))
        if not more:
            raise EOFError("it ends too soon")
        data += more
    return data
