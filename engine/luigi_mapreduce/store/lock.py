"""One run at a time in an output folder."""

import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path, job: str, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock, as do the workers forked under it. The kernel frees it when the last of them ends."""
    with open(path, "a+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait(path.read_text(errors="replace") or "another run")
            fcntl.flock(file, fcntl.LOCK_EX)
        holder = f"{job} (process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')})"
        with suppress(OSError):  # On a full disk the run must still get to clear its drafts.
            file.truncate(0)
            file.write(holder.encode())
        yield
