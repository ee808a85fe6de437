"""What counts as one key, and the order of keys: both are those of the bytes that `encode` gives.

Keys are the same only in both type and value, so 1, 1.0 and True are three keys. None sorts first,
then numbers by value, text by code point, bytes, tuples item by item, dates, times, durations,
UUIDs, and enums by value.
"""

import math
import struct
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.write.values import DEEPEST, SCALARS, Unsupported, pack

END, NONE, NUMBER, TEXT, BYTES, TUPLE, DATE, TIME, DURATION, ID, ENUM = (
    bytes([tag]) for tag in range(11)
)
NUMBER_TYPES = {bool: b"a", int: b"b", float: b"c", Decimal: b"d"}
SIGN, ALL_BITS = 1 << 63, (1 << 64) - 1
EXACT = b"\x01"
# No MessagePack value starts with this byte.
ENCODED = b"\xc1"


def identify(key: Any, originals: dict[bytes, bytes]) -> bytes:
    """Bytes that are equal for equal keys, and quicker to make than `encode`'s.

    They are the packed key, unless equal keys could pack differently, as the decimals 1.0 and 1.00
    do. The first such key is then left in `originals`, packed, to stand for them all.
    """
    key = normal(key)
    if _packs_one_way(key):
        return pack(key)
    identity = ENCODED + encode(key)
    if identity not in originals:
        originals[identity] = pack(key)
    return identity


def encode(key: Any) -> bytes:
    """Bytes that sort as the key does."""
    kind = type(key)
    if kind is str:
        return TEXT + _ended(key.encode(errors="surrogatepass"))
    if kind in NUMBER_TYPES:
        return NUMBER + _number(key) + NUMBER_TYPES[kind]
    if kind is tuple:
        return TUPLE + b"".join(map(encode, key)) + END
    if kind is bytes:
        return BYTES + _ended(key)
    if key is None:
        return NONE
    if isinstance(key, Enum):
        return ENUM + encode(kind.__qualname__) + _member(key)
    if isinstance(key, datetime):
        return DATE + _clock(key, key.toordinal())
    if isinstance(key, date):
        return DATE + _duration(timedelta(key.toordinal())) + END
    if isinstance(key, time):
        return TIME + _clock(key, 0)
    if isinstance(key, timedelta):
        return DURATION + _duration(key, getattr(key, "nanoseconds", 0))
    if isinstance(key, UUID):
        return ID + key.bytes
    raise Unsupported(
        f"The key {excerpt(key)} is a {kind.__name__}. "
        "A key is text, a number, bytes, a date, a time, a UUID, an enum, None or a tuple of them."
    )


def normal(key: Any, depth: int = 0) -> Any:
    """A key in Python's own types: a named tuple as a tuple, a numpy scalar as what it holds."""
    if type(key) is float:
        return key + 0.0 if key == key else math.nan  # Adding makes -0.0 into 0.0.
    if type(key) in SCALARS or isinstance(key, date | Enum):
        return key
    if isinstance(key, tuple):
        if depth == DEEPEST:
            raise Unsupported(f"A key may have at most {DEEPEST} levels of tuples.")
        return tuple(normal(item, depth + 1) for item in key)
    if type(key).__module__ == "numpy" and getattr(key, "shape", None) == ():
        return normal(_from_numpy(key), depth)
    bases: tuple[Any, ...] = (str, int, float, bytes)
    return next((normal(base(key), depth) for base in bases if isinstance(key, base)), key)


def _from_numpy(scalar: Any) -> Any:
    if scalar.dtype.kind in "mM" and isinstance(
        scalar.item(), int
    ):  # It counts in units below a microsecond.
        coarse = scalar.astype(f"{scalar.dtype.kind}8[us]")
        if coarse != scalar:
            raise Unsupported(
                f"The key {scalar!r} is finer than a microsecond. Round it, or yield it as an int."
            )
        scalar = coarse
    return float(scalar) if scalar.dtype.kind == "f" else scalar.item()


def _packs_one_way(key: Any) -> bool:
    return all(map(_packs_one_way, key)) if type(key) is tuple else type(key) in SCALARS


def _ended(data: bytes) -> bytes:
    return data.replace(END, b"\x00\xff") + END


def _member(member: Enum) -> bytes:
    try:
        return encode(member.value)
    except Unsupported:
        return encode(member.name)


def _clock(moment: datetime | time, day: int) -> bytes:
    """With a time zone, one instant is one key. pandas' timestamps also have nanoseconds."""
    since = timedelta(
        day, (moment.hour * 60 + moment.minute) * 60 + moment.second, moment.microsecond
    )
    offset = moment.utcoffset()
    return _duration(since - (offset or timedelta()), getattr(moment, "nanosecond", 0)) + (
        b"z" if offset is not None else b"n"
    )


def _duration(length: timedelta, nanoseconds: int = 0) -> bytes:
    microseconds = (length.days * 86_400 + length.seconds) * 10**6 + length.microseconds
    return (microseconds * 1000 + nanoseconds + (1 << 79)).to_bytes(10)


def _number(number: int | float | Decimal) -> bytes:
    """The nearest float, in an order-keeping form, then what that float leaves over."""
    try:
        nearest = float(number) + 0.0
    except OverflowError:
        nearest = math.inf if number > 0 else -math.inf
    if math.isnan(nearest):
        return ALL_BITS.to_bytes(8) + EXACT
    if math.isinf(nearest) and number != nearest:
        nearest = math.nextafter(nearest, 0)
    bits = int.from_bytes(struct.pack(">d", nearest))
    ordered = (bits ^ (ALL_BITS if bits & SIGN else SIGN)).to_bytes(8)
    if number == nearest:
        return ordered + EXACT
    top, bottom = number.as_integer_ratio()
    near_top, near_bottom = nearest.as_integer_ratio()
    over = (top * near_bottom - near_top * bottom) * 10**64 // (bottom * near_bottom)
    size = over.bit_length() // 8 + 1
    length = size if over > 0 else 0xFFFF - size
    return (
        ordered
        + (b"\x02" if over > 0 else END)
        + length.to_bytes(2)
        + over.to_bytes(size, signed=True)
    )
