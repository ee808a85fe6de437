"""A record job's values as bytes, from which they come back as the types that they were.

The form is MessagePack, in which an array is a tuple. Whatever it has no place for is pickled.
Such bytes are only ever read from our own checksummed files.
"""

import pickle
import struct
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import msgpack

from luigi_mapreduce.errors import excerpt
from luigi_mapreduce.formats.write import instances

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
LIST, DICT, BIG_INT, DECIMAL, PICKLE, INSTANCE, DATE, DATETIME = range(8)
DATE_FIELDS, DATETIME_FIELDS = struct.Struct(">HBB"), struct.Struct(">HBBBBBI")
DEEPEST = 32
"""A value with more levels, such as a list that holds itself, is pickled whole."""


class Unsupported(TypeError):
    """A job yielded something that cannot be stored."""


class _TooDeep(Exception):
    pass


def pack(value: Any) -> bytes:
    """Return a value as bytes. They are made at the yield, since the job may change it later."""
    try:
        return _pack(value if type(value) in SCALARS else _packable(value, 0))  # type: ignore[no-any-return]
    except _TooDeep:
        return _pack(_pickled(value))  # type: ignore[no-any-return]


def extension(code: int, data: bytes) -> Any:
    """The value that one of our MessagePack extensions holds."""
    if code == LIST:
        return list(unpack(data))
    if code == DICT:
        items = unpack(data)
        return dict(zip(items[::2], items[1::2], strict=True))
    if code == INSTANCE:
        return instances.put_together(unpack(data))
    if code == DATE:
        return date(*DATE_FIELDS.unpack(data))
    if code == DATETIME:
        return datetime(*DATETIME_FIELDS.unpack(data))
    if code == BIG_INT:
        return int(data, 16)
    return Decimal(data.decode()) if code == DECIMAL else pickle.loads(data)


def _packable(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is Decimal:
        return msgpack.ExtType(DECIMAL, str(value).encode())
    if kind is date:
        return msgpack.ExtType(DATE, DATE_FIELDS.pack(value.year, value.month, value.day))
    if kind is datetime and value.tzinfo is None and not value.fold:
        fields = DATETIME_FIELDS.pack(*value.timetuple()[:6], value.microsecond)
        return msgpack.ExtType(DATETIME, fields)
    if kind is tuple:
        return _packable_items(value, depth)
    if kind is list:
        code, items = LIST, tuple(value)
    elif kind is dict:
        code, items = DICT, tuple(chain.from_iterable(value.items()))
    elif parts := instances.take_apart(value):
        code, items = INSTANCE, parts
    else:
        return _pickled(value)
    return msgpack.ExtType(code, _pack(_packable_items(items, depth)))


def _packable_items(items: tuple[Any, ...], depth: int) -> tuple[Any, ...]:
    if depth == DEEPEST:
        raise _TooDeep
    if SCALARS.issuperset(map(type, items)):
        return items
    return tuple(_packable(item, depth + 1) for item in items)


def _pickled(value: Any) -> Any:
    try:
        return msgpack.ExtType(PICKLE, pickle.dumps(value, protocol=5))
    except Exception:
        import cloudpickle  # Slower, but it takes a lambda, or a class that no module names.

    try:
        return msgpack.ExtType(PICKLE, cloudpickle.dumps(value, protocol=5))
    except Exception as error:
        raise Unsupported(
            f"{excerpt(value)} cannot be pickled ({error}), so it cannot leave this task."
        ) from error


def _big_int(value: int) -> Any:
    return msgpack.ExtType(BIG_INT, b"%x" % value)


UNPACKING: dict[str, Any] = {
    "use_list": False,
    "ext_hook": extension,
    "unicode_errors": "surrogatepass",
}
_pack = msgpack.Packer(default=_big_int, unicode_errors="surrogatepass").pack
unpack = partial(msgpack.unpackb, **UNPACKING)
