"""Finding compiled code that Python takes for current though its source has been edited.

Python compares a source's size, and its time to the second. So an edit of the same length, within
a second of the last, goes unnoticed.
"""

import marshal
import os
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

HEADER_SIZE = 16


def remove_if_stale(source: str) -> bool:
    """Delete a source file's compiled code, and return True, if Python would wrongly run that."""
    try:
        compiled = Path(cache_from_source(source))
        status = os.stat(source)
        if status.st_ctime_ns < compiled.stat().st_mtime_ns:
            return False
        data = compiled.read_bytes()
        seconds_and_size = (int(status.st_mtime), status.st_size)
        header = b"".join((each & 0xFFFFFFFF).to_bytes(4, "little") for each in seconds_and_size)
        if data[8:HEADER_SIZE] != header:
            return False
        with suppress(SyntaxError):
            code = compile(Path(source).read_bytes(), source, "exec", dont_inherit=True)
            if marshal.loads(data[HEADER_SIZE:]) == code:
                return False
    except (OSError, ValueError, EOFError, NotImplementedError):
        return False
    compiled.unlink(missing_ok=True)
    return True
