"""Luigi targets as paths and URLs, and back."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import luigi

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.store import remote


class UrlTarget(luigi.Target):
    """An object, or a folder of objects, at any fsspec URL."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"UrlTarget({remote.masked(self.path)!r})"

    def exists(self) -> bool:
        """Whether there is an object at the URL or below it."""
        path = remote.normal(self.path)
        return bool(remote.listing(path)) if remote.is_url(path) else os.path.exists(path)

    @contextmanager
    def open(self, mode: str = "r") -> Iterator[IO[Any]]:
        """For a `with` block, in mode r, rb, w or wb. What is written is uploaded only if the block succeeds."""
        encoding = None if "b" in mode else "utf-8"
        if "r" in mode:
            system, path = remote.file_system(self.path)
            with system.open(path, mode, encoding=encoding) as file:
                yield file
        else:
            with tempfile.NamedTemporaryFile(mode, encoding=encoding) as file:
                yield file
                file.flush()
                remote.upload(Path(file.name), self.path)


def is_hdfs(path: object) -> bool:
    return str(path).startswith("hdfs:/")


def hdfs_target(path: str) -> luigi.Target:
    from luigi.contrib.hdfs import HdfsTarget

    return HdfsTarget(path)


def target_at(path: str) -> luigi.Target:
    """The target for a local path or a URL."""
    if is_hdfs(path):
        return hdfs_target(path)
    return UrlTarget(path) if remote.is_url(path) else luigi.LocalTarget(path)


def path_of(target: Any = None) -> str:
    """A target's local path or URL."""
    kinds = {kind.__name__ for kind in type(target).__mro__}  # By name, since their modules are slow to import.
    if "HdfsTarget" in kinds:
        if not (remote.is_url(target.path) or target.path.startswith("/")):
            raise RunError(f"Give the HDFS path {target.path} in full, from hdfs:// or from /.")
        return str(target.path if remote.is_url(target.path) else f"hdfs://{target.path}")
    if isinstance(target, luigi.LocalTarget | UrlTarget) or "S3Target" in kinds:
        path = os.fspath(target.path)
        return remote.normal(path) if path.startswith("file:") else str(path)
    raise RunError(f"A job reads and writes a LocalTarget, S3Target, UrlTarget or HdfsTarget, not {target!r}.")
