"""How a work file's segments are compressed. LZ4 takes half the time, and Zstandard half the room.

>>> decompress(compress(b"to be or not to be", "lz4"), "lz4")
b'to be or not to be'
"""

from typing import Literal

import cramjam

Codec = Literal["none", "lz4", "zstd"]


def compress(data: bytes, codec: Codec) -> bytes:
    """Return the bytes as they are stored."""
    if codec == "lz4":
        return bytes(cramjam.lz4.compress_block(data))
    if codec == "zstd":
        return bytes(cramjam.zstd.compress(data, level=1))
    return data


def decompress(stored: bytes, codec: Codec) -> bytes:
    """Return the bytes that `compress` was given."""
    if codec == "lz4":
        return bytes(cramjam.lz4.decompress_block(stored))
    if codec == "zstd":
        return bytes(cramjam.zstd.decompress(stored))
    return stored
