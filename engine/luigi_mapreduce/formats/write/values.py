"""A record job's values as bytes, from which they come back as the types that they were.

The form is MessagePack, in which an array is a tuple. Whatever it has no place for is pickled. Such bytes are only
ever read from our own checksummed files.
"""

import pickle
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import msgpack

from luigi_mapreduce.errors import excerpt

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
LIST, DICT, BIG_INT, DECIMAL, PICKLE = range(5)
DEEPEST = 32
"""A value with more levels, such as a list that holds itself, is pickled whole."""


class Unsupported(TypeError):
    """A job yielded something that cannot be stored."""


class _TooDeep(Exception):
    pass


def pack(value: Any) -> bytes:
    """A value as bytes. They are made at the yield, since the job may go on to change its list."""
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
    if code == BIG_INT:
        return int(data, 16)
    return Decimal(data.decode()) if code == DECIMAL else pickle.loads(data)


def _packable(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is Decimal:
        return msgpack.ExtType(DECIMAL, str(value).encode())
    if kind not in (tuple, list, dict):
        return _pickled(value)
    if depth == DEEPEST:
        raise _TooDeep
    items = tuple(chain.from_iterable(value.items()) if kind is dict else value)
    if not SCALARS.issuperset(map(type, items)):
        items = tuple(_packable(item, depth + 1) for item in items)
    return items if kind is tuple else msgpack.ExtType(LIST if kind is list else DICT, _pack(items))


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
