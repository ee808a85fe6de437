"""How a work file's segments are compressed. LZ4 takes half the time, and Zstandard half the room.

>>> decompress(compress(b"to be or not to be", "lz4"), "lz4")
b'to be or not to be'
"""

from typing import Literal

import cramjam

Codec = Literal["none", "lz4", "zstd"]

SAMPLES, SAMPLE_SIZE = 4, 4096
WORTHWHILE_RATIO = 0.8
ONLY_COPIES = 65537
"""LZ4's highest acceleration, at which it hardly looks for repeats."""


def compress(data: bytes, codec: Codec) -> bytes:
    """Return the bytes as they are stored."""
    if codec == "lz4":
        speed = 1 if _is_compressible(data) else ONLY_COPIES
        return bytes(cramjam.lz4.compress_block(data, mode="fast", acceleration=speed))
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


def _is_compressible(data: bytes) -> bool:
    """Return False if samples show little gain, for which LZ4 takes longer than the disk does."""
    if len(data) < 8 * SAMPLES * SAMPLE_SIZE:
        return True
    step = len(data) // SAMPLES
    sample = b"".join(data[at : at + SAMPLE_SIZE] for at in range(step // 2, len(data), step))
    return len(cramjam.lz4.compress_block(sample)) < WORTHWHILE_RATIO * len(sample)
