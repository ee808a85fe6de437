"""HTTP beyond fsspec: telling a missing file from a failure, and servers that have no ranges."""

import fcntl
import os
import tempfile
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any

from luigi_mapreduce.budget import MB
from luigi_mapreduce.storage.commit import committed

GONE = (404, 410)
PARTIAL_CONTENT = 206

_download_folders: list[Path] = []


def is_web(url: str) -> bool:
    """Return True for an address that is read by plain HTTP."""
    return url.startswith(("http://", "https://"))


def cause_if_not_gone(error: FileNotFoundError) -> BaseException | None:
    """Return the failure, such as a 503 or a timeout, that fsspec has called "not found"."""
    cause = error.__cause__
    is_of_request = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
    return cause if is_of_request and getattr(cause, "status", None) not in GONE else None


def keep_downloads_in(folder: Path) -> None:
    """Name the work folder in which a job's tasks share whole downloads."""
    _download_folders[:] = [folder]


def read_range(system: Any, url: str, span: range, size: int, name: str) -> bytes:
    """Return some bytes of a file of `size` bytes.

    A server that ignores `Range` sends the whole file each time. That is saved once, as the work
    file `name`, and later ranges are read from there.
    """
    from fsspec.asyn import sync

    def run(step: Callable[[], Awaitable[Any]]) -> Any:
        async def awaited() -> Any:
            return await step()

        return sync(system.loop, awaited)

    if not _is_saved(name):
        headers = {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
        settings = system.kwargs | {"headers": system.kwargs.get("headers", {}) | headers}
        session = run(system.set_session)
        answer = run(lambda: session.get(system.encode_url(url), **settings))
        try:
            answer.raise_for_status()
            if answer.status == PARTIAL_CONTENT:
                return bytes(run(answer.read))
            if len(span) == size:
                return bytes(run(answer.read))[span.start : span.stop]
            _save_once(_download_folder() / name, lambda: run(lambda: answer.content.read(MB)))
        finally:
            system.loop.call_soon_threadsafe(answer.release)
    with open(_download_folder() / name, "rb") as file:
        return os.pread(file.fileno(), len(span), span.start)


def discard_download(name: str) -> None:
    """Delete a saved file, which has proved to be of another version."""
    if _is_saved(name):
        (_download_folder() / name).unlink(missing_ok=True)


def _is_saved(name: str) -> bool:
    return any((folder / name).exists() for folder in _download_folders)


def _save_once(copy: Path, read: Callable[[], bytes]) -> None:
    folder = os.open(copy.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if not copy.exists():
            with committed(copy) as draft:
                while chunk := read():
                    draft.write(chunk)
    finally:
        os.close(folder)


def _download_folder() -> Path:
    """A dry run has no work folder, and neither has a cluster's node."""
    if not any(map(Path.is_dir, _download_folders)):
        keep_downloads_in(Path(_temporary_folder().name))
    return _download_folders[0]


@cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory()
