"""The loops that run for every pair, row and word: compiled at install if possible, else plain.

`plain.py` says what each name does. `compiled.pyx` does the same and gives the same bytes.
"""

import importlib
import zlib
from importlib import resources
from types import ModuleType
from typing import TYPE_CHECKING


def _compiled() -> ModuleType | None:
    """Return the compiled core, if there is one that was built from the sources beside it."""
    try:
        module = importlib.import_module(f"{__name__}.compiled")
    except ImportError:
        return None
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    sources = b"".join(file.read_bytes() for file in files if file.name.endswith((".pyx", ".pxi")))
    return module if zlib.crc32(sources) == module.SOURCES else None


__all__ = [
    "Collector",
    "Groups",
    "Rows",
    "Sums",
    "Values",
    "bucket_order",
    "count_hashes",
    "order",
    "pack",
    "sort_order",
    "sum_by_key",
    "unpack",
]

_built = _compiled()
IS_COMPILED = _built is not None

if TYPE_CHECKING or not IS_COMPILED:
    from luigi_mapreduce.kernels.core.plain import (
        Collector,
        Groups,
        Rows,
        Sums,
        Values,
        bucket_order,
        count_hashes,
        order,
        pack,
        sort_order,
        sum_by_key,
        unpack,
    )
else:
    globals().update({name: getattr(_built, name) for name in __all__})
