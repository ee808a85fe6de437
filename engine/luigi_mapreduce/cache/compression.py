"""How a work file's segments are compressed. LZ4 takes half the time, and Zstandard half the room.

>>> decompress(compress(b"to be or not to be", "lz4"), "lz4")
b'to be or not to be'
"""

from typing import Literal

import cramjam

Codec = Literal["none", "lz4", "zstd"]

SAMPLES, SAMPLE_SIZE = 8, 1024
SAMPLED_FROM = 4 * SAMPLES * SAMPLE_SIZE
WORTHWHILE_RATIO = 0.8


def worthwhile(codec: Codec, data: bytes) -> Codec:
    """Return "none" if samples show few repeats, since a codec then takes longer than the disk.

    >>> import random
    >>> worthwhile("zstd", bytes(10**5)), worthwhile("zstd", random.Random(0).randbytes(10**5))
    ('zstd', 'none')
    """
    if codec == "none" or len(data) < SAMPLED_FROM:
        return codec
    step = len(data) // SAMPLES
    sample = b"".join(data[at : at + SAMPLE_SIZE] for at in range(step // 2, len(data), step))
    has_repeats = len(compress(sample, "lz4")) < WORTHWHILE_RATIO * len(sample)
    return codec if has_repeats else "none"


def compress(data: bytes, codec: Codec) -> bytes:
    """Return the bytes as they are stored."""
    if codec == "lz4":
        return bytes(cramjam.lz4.compress_block(data, mode="fast"))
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
