"""The loops that run for every pair, row and word: compiled at install if possible, else plain.

`plain.py` says what each name does. `compiled.pyx` does the same and gives the same bytes.
"""

import importlib
import zlib
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING


def _compiled() -> ModuleType | None:
    """Return the compiled core, if there is one that was built from the sources beside it."""
    try:
        module = importlib.import_module(f"{__name__}.compiled")
    except ImportError:
        return None
    sources = b"".join(
        path.read_bytes()
        for path in sorted(Path(__file__).parent.iterdir())
        if path.suffix in (".pyx", ".pxi")
    )
    return module if zlib.crc32(sources) == module.SOURCES else None


__all__ = ["Collector", "Groups", "Rows", "Sums", "Values", "order", "pack", "sum_by_key", "unpack"]

_built = _compiled()
IS_COMPILED = _built is not None

if TYPE_CHECKING or not IS_COMPILED:
    from luigi_mapreduce.kernels.core.plain import (
        Collector,
        Groups,
        Rows,
        Sums,
        Values,
        order,
        pack,
        sum_by_key,
        unpack,
    )
else:
    globals().update({name: getattr(_built, name) for name in __all__})
