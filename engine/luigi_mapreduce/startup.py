"""Importing Polars quickly, with its allocator set for short-lived workers. Both hold only if we import it first."""

import gc
import importlib
import os

ALLOCATOR = "_RJEM_MALLOC_CONF"


def import_polars() -> None:
    """With settings that it reads only once, at import."""
    was_collecting, given = gc.isenabled(), os.environ.get(ALLOCATOR)
    # Few arenas that keep large blocks reuse their pages. Faulting in new ones can take a third of a worker's time.
    tuned = f"oversize_threshold:0,narenas:{max(1, (os.cpu_count() or 1) // 4)}"
    os.environ[ALLOCATOR] = f"{tuned},{given}" if given else tuned
    gc.disable()  # An import makes many objects and no garbage.
    try:
        importlib.import_module("polars")
    finally:
        del os.environ[ALLOCATOR]
        os.environ.update({ALLOCATOR: given} if given else {})
        if was_collecting:
            gc.enable()


import_polars()
# Having freed so large a block, glibc keeps smaller ones for reuse, and does not fault in new pages for each.
bytes(31 << 20)
