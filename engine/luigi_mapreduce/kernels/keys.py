"""What counts as one key, and the order of keys: both are those of the bytes that `encode` gives.

Keys are the same only in both type and value, so 1, 1.0 and True are three keys. None sorts first, then numbers by
value, text by code point, bytes, and tuples item by item.
"""

import math
import struct
from decimal import Decimal
from typing import Any

import polars as pl

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.values import Unsupported

END, NONE, NUMBER, TEXT, BYTES, TUPLE = (bytes([tag]) for tag in range(6))
NUMBER_TYPES = {bool: b"a", int: b"b", float: b"c", Decimal: b"d"}
SIGN, ALL_BITS = 1 << 63, (1 << 64) - 1
EXACT = b"\x01"


def encode(key: Any) -> bytes:
    kind = type(key)
    if kind is str:
        return TEXT + key.encode().replace(END, b"\x00\xff") + END  # type: ignore[no-any-return]
    if kind in NUMBER_TYPES:
        return NUMBER + _number(key) + NUMBER_TYPES[kind]
    if isinstance(key, tuple):
        return TUPLE + b"".join(map(encode, key)) + END
    if kind is bytes:
        return BYTES + key.replace(END, b"\x00\xff") + END  # type: ignore[no-any-return]
    if key is None:
        return NONE
    raise Unsupported(f"{excerpt(key)} is a {kind.__name__}. A key is text, a number, bytes, None or a tuple of them.")


def encode_texts(texts: list[str]) -> pl.Series:
    """`encode` for many at once."""
    column = pl.Series(texts, dtype=pl.String)
    if column.str.contains("\0", literal=True).any():
        return pl.Series(list(map(encode, texts)))
    return (TEXT.decode() + column + END.decode()).cast(pl.Binary)


def _number(number: int | float | Decimal) -> bytes:
    """The nearest float, in an order-keeping form, then what that float leaves over."""
    try:
        nearest = float(number) + 0.0  # Adding makes -0.0 into 0.0.
    except OverflowError:
        nearest = math.nextafter(math.inf if number > 0 else -math.inf, 0)
    if math.isnan(nearest):
        return ALL_BITS.to_bytes(8) + EXACT
    bits = int.from_bytes(struct.pack(">d", nearest))
    ordered = (bits ^ (ALL_BITS if bits & SIGN else SIGN)).to_bytes(8)
    if number == nearest:
        return ordered + EXACT
    top, bottom = number.as_integer_ratio()
    near_top, near_bottom = nearest.as_integer_ratio()
    over = (top * near_bottom - near_top * bottom) * 10**64 // (bottom * near_bottom)
    size = over.bit_length() // 8 + 1
    length = size if over > 0 else 0xFFFF - size
    return ordered + (b"\x02" if over > 0 else END) + length.to_bytes(2) + over.to_bytes(size, signed=True)
