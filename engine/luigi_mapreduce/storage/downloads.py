"""Reading objects whole: as a file, as bytes, or as a local copy."""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.storage.commit import committed
from luigi_mapreduce.storage.remote import (
    RANGE,
    REQUESTS_AT_ONCE,
    in_parallel,
    listing,
    masked,
    read,
)
from luigi_mapreduce.storage.stamps import Stamp


def read_all(url: str, start: int, size: int, version: Stamp) -> bytes:
    """Return a range of an object. A long one is fetched in parts, side by side."""
    parts = _requests_for([(start, size)])
    return b"".join(
        (in_parallel if size > RANGE else map)(
            lambda part: read(url, part[0], part[1], version), parts
        )
    )


def fetch(url: str, folder: Path) -> str:
    """A local copy, under `folder`, of an object or of all below a URL. Only the newest is kept."""
    url = url.rstrip("/")
    if not (objects := listing(url)):
        raise RunError(f"{masked(url)} does not exist.")
    home = folder / f"fetched-{digest(url)}" / digest(objects)
    for older in set(home.parent.glob("*")) - {home}:
        shutil.rmtree(older, ignore_errors=True)
    top = home / (masked(url).rpartition("/")[2].strip(".") or "file")

    folders = {each.rpartition("/")[0] for each in objects}

    def download(each: str) -> None:
        below = each.removeprefix(url).split("/")
        if ".." in below or each in folders:
            raise RunError(f"{masked(each)} has no place in a local folder. Rename it.")
        if not (path := top.joinpath(*below)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with committed(path) as draft, RemoteFile(each, objects[each]) as file:
                while chunk := file.read(RANGE):
                    draft.write(chunk)

    list(in_parallel(download, objects))
    return str(top)


class RemoteFile(io.RawIOBase):
    """One version of an object, as a file. A read raises InputChanged if another is there now."""

    def __init__(self, url: str, version: Stamp) -> None:
        self.url, self.version = url, version
        self._position = 0
        self._held: dict[int, bytes] = {}
        self._ahead = range(0)

    def hold(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetch ranges, each a start and a size, that are about to be read."""
        self._held |= dict(self.read_ranges(ranges))

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
        """Parts that cover the ranges, each with its start, fetched side by side."""

        def part(span: tuple[int, int]) -> tuple[int, bytes]:
            held = self._from_held(*span)
            return span[0], held if len(held) == span[1] else read(self.url, *span, self.version)

        spans = list(_requests_for(ranges))
        return (in_parallel if len(spans) > 1 else map)(part, spans)

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer, reading further ahead the longer that reads follow one another."""
        view, filled = memoryview(buffer).cast("B"), 0
        while (size := min(len(view) - filled, self.version.size - self._position)) > 0:
            if not (data := self._from_held(self._position, size)):
                ahead = 4 * len(self._ahead) if self._position == self._ahead.stop else 0
                length = max(size, min(ahead, RANGE * REQUESTS_AT_ONCE))
                self._held = {
                    start: part for start, part in self._held.items() if start not in self._ahead
                }
                self._ahead = range(self._position, min(self._position + length, self.version.size))
                self.hold([(self._ahead.start, len(self._ahead))])
            view[filled : filled + len(data)] = data
            filled, self._position = filled + len(data), self._position + len(data)
        return filled

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move, without a request."""
        self._position = offset + (0, self._position, self.version.size)[whence]
        return self._position

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True, since any range can be fetched."""
        return True

    def _from_held(self, start: int, size: int) -> bytes:
        for first, data in self._held.items():
            if first <= start < first + len(data):
                return data[start - first : start - first + size]
        return b""


def _requests_for(ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Join ranges that touch and cut long ones, so that each is worth a request and not slow."""
    spans: list[list[int]] = []
    for start, size in sorted(ranges):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], start + size)
        else:
            spans.append([start, start + size])
    return ((at, min(RANGE, end - at)) for start, end in spans for at in range(start, end, RANGE))
