"""What must happen before the rest of the package is imported."""

import gc
import importlib
import sys
from pathlib import Path

from luigi_mapreduce.processes import server


def is_luigi_command() -> bool:
    """Return True if this process is `luigi` or `python -m luigi`."""
    return bool(sys.argv) and Path(sys.argv[0].removesuffix("__main__.py")).name == "luigi"


def import_polars() -> None:
    """Import Polars with no collection, since an import makes many objects and no garbage."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("polars")
    finally:
        if was_collecting:
            gc.enable()


if is_luigi_command():
    server.address()  # It loads on another core while this process does.
import_polars()
