"""The hashes of files whose stamps have changed, as they do with `chmod` or a restored backup.

Each file is read once in a process. `save` spares later commands that too.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import xxhash

from luigi_mapreduce.budget import MB
from luigi_mapreduce.storage.commit import committed
from luigi_mapreduce.storage.files import Files
from luigi_mapreduce.storage.stamps import Stamp, settle

SAVED = "hashes.json"


class Hashes:
    """What one job knows of its files, each by its location and stamp."""

    def __init__(self, work: Path) -> None:
        self._path = work / SAVED
        self._known: dict[str, str] = {}
        self._is_saved = True
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            self._known = msgspec.json.decode(self._path.read_bytes(), type=dict[str, str])

    def of(self, files: Files, path: Path, stamp: Stamp) -> str:
        """Return the hash of a file that has this stamp."""
        label = xxhash.xxh3_128_hexdigest(ascii((files.location(path), *stamp)).encode())
        if label not in self._known:
            self._known[label] = hash_file(files, path, stamp)
            self._is_saved = False
        return self._known[label]

    def save(self) -> None:
        """Keep what is new in the work folder, if there is one that may be written."""
        if not self._is_saved:
            with suppress(OSError), committed(self._path) as draft:
                draft.write(msgspec.json.encode(self._known))
            self._is_saved = True

    def forget(self) -> None:
        """Drop everything, since a new manifest has the stamps of today."""
        self._known.clear()
        self._is_saved = True
        self._path.unlink(missing_ok=True)


@cache
def hashes_in(work: Path) -> Hashes:
    """Return the hashes of the job that has this work folder."""
    return Hashes(work)


def hash_file(files: Files, path: Path, stamp: Stamp) -> str:
    """Return the same as `hashing.file_digest`, on any file system."""
    settle([stamp])
    state = xxhash.xxh3_128()
    with files.open(path, stamp) as file:
        while chunk := file.read(min(MB, stamp.size + 1)):
            state.update(chunk)
    return state.hexdigest()
