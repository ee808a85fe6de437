"""A queue for the results of Luigi's task processes, which no killed process can block.

multiprocessing's Queue writes under a lock, and writes a long message in two calls. A process
that is killed meanwhile keeps the lock, or leaves the reader waiting for ever. Here each message
is one write that the kernel makes whole, so there is no lock.
"""

import multiprocessing
import os
import pickle
import queue
import select
import tempfile
from typing import Any

# A Connection puts four bytes before each message.
LONGEST_MESSAGE = select.PIPE_BUF - 4


class ResultQueue:
    """The part of a multiprocessing Queue that a Luigi worker uses."""

    def __init__(self) -> None:
        self._reader, self._writer = multiprocessing.Pipe(duplex=False)

    def put(self, result: tuple[Any, ...]) -> None:
        """Send a result. A long one goes by way of a file, whose name is sent."""
        message = pickle.dumps(result)
        if len(message) > LONGEST_MESSAGE:
            with tempfile.NamedTemporaryFile(prefix="luigi-result-", delete=False) as file:
                file.write(message)
            message = pickle.dumps(file.name)
        self._writer.send_bytes(message)

    def get(self, timeout: float) -> Any:
        """Return the next result, or raise queue.Empty after some seconds."""
        if not self._reader.poll(timeout):
            raise queue.Empty
        result = self._reader.recv()
        if not isinstance(result, str):
            return result
        with open(result, "rb") as file:
            os.unlink(result)
            return pickle.load(file)

    def close(self) -> None:
        """Close this process's ends."""
        self._reader.close()
        self._writer.close()
