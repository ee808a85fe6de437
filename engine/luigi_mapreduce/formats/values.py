"""A record job's values as bytes, from which they come back as the types that they were."""

from decimal import Decimal
from functools import partial
from typing import Any

import msgpack

from luigi_mapreduce.errors import excerpt

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
LIST, DICT, BIG_INT, DECIMAL = range(4)


class Unsupported(TypeError):
    """A job yielded something that cannot be stored."""


def frozen(value: Any) -> Any:
    """A checked copy that `pack` takes. It is made at the yield, since the job may go on to change its list."""
    kind = type(value)
    if kind in SCALARS or (kind is tuple and SCALARS.issuperset(map(type, value))):
        return value
    if isinstance(value, tuple):
        return tuple(map(frozen, value))
    if isinstance(value, list):
        return msgpack.ExtType(LIST, pack(frozen(tuple(value))))
    if isinstance(value, dict):
        return msgpack.ExtType(DICT, pack(frozen(tuple(value.items()))))
    if kind is Decimal:
        return msgpack.ExtType(DECIMAL, str(value).encode())
    raise Unsupported(
        f"{excerpt(value)} is a {kind.__name__}. "
        "A value is text, a number, bytes, None, or a tuple, list or dict of them."
    )


def _big_int(value: int) -> Any:
    return msgpack.ExtType(BIG_INT, b"%x" % value)


def _thaw(code: int, data: bytes) -> Any:
    if code == BIG_INT:
        return int(data, 16)
    if code == DECIMAL:
        return Decimal(data.decode())
    return list(unpack(data)) if code == LIST else dict(unpack(data))


pack = msgpack.Packer(default=_big_int, unicode_errors="surrogatepass").pack
unpack = partial(msgpack.unpackb, use_list=False, ext_hook=_thaw, unicode_errors="surrogatepass")
