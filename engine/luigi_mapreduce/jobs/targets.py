"""Luigi targets as paths and URLs, and back."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import luigi

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.write.export import file_type
from luigi_mapreduce.plan import APPEND, FileType, Sink
from luigi_mapreduce.storage import remote
from luigi_mapreduce.storage.layout import DATES, PARTITIONS


class UrlTarget(luigi.Target):
    """A Luigi target for an object, or a folder of objects, at any fsspec URL."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"UrlTarget({remote.masked(self.path)!r})"

    def exists(self) -> bool:
        """Return True if there is an object at the URL or below it."""
        path = remote.normal(self.path)
        return bool(remote.listing(path)) if remote.is_url(path) else os.path.exists(path)

    @contextmanager
    def open(self, mode: str = "r") -> Iterator[IO[Any]]:
        """Open it in mode r, rb, w or wb. What is written is uploaded if the block succeeds."""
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
    """Return the Luigi target for a local path or a URL."""
    if is_hdfs(path):
        return hdfs_target(path)
    return UrlTarget(path) if remote.is_url(path) else luigi.LocalTarget(path)


def path_of(target: Any = None) -> str:
    """A target's local path or URL."""
    # By name, since their modules are slow to import.
    kinds = {kind.__name__ for kind in type(target).__mro__}
    if "HdfsTarget" in kinds:
        if not (remote.is_url(target.path) or target.path.startswith("/")):
            raise RunError(f"Give the HDFS path {target.path} in full, from hdfs:// or from /.")
        return str(target.path if remote.is_url(target.path) else f"hdfs://{target.path}")
    if isinstance(target, luigi.LocalTarget | UrlTarget) or "S3Target" in kinds:
        path = os.fspath(target.path)
        if "S3Target" in kinds:
            _check_endpoint(target)
        return remote.normal(path) if path.startswith("file:") else str(path)
    raise RunError(
        f"A job reads and writes a LocalTarget, S3Target, UrlTarget or HdfsTarget, not {target!r}."
    )


def output_of(
    target: Any, is_default: bool, form: str = "", partition_by: Sequence[str] = ()
) -> Sink:
    """Return where and how a job with this `output()` writes.

    `is_default` says that the target lies in an output folder of ours.
    """
    location = remote.normal(path_of(target))
    url = location.rstrip("/") if remote.is_url(location) else ""
    if url and "/" not in url.partition("://")[2]:
        raise RunError(f"{remote.masked(url)} is a whole bucket. Give output() a name in it.")
    path = remote.local_folder(url) if url else Path(os.path.abspath(location))
    columns = (partition_by,) if isinstance(partition_by, str) else tuple(partition_by)
    if is_default:
        kind = FileType(form or "tsv") if path.name == PARTITIONS else FileType()
        return Sink(path.parent, path, kind, columns, url)
    kind = file_type(location, (columns and form) or "tsv")
    kind = _with_format(kind, getattr(target, "format", None))
    # The underscore keeps these files out of any job that reads the folder above.
    return Sink(path.with_name(f"_{path.name}.run"), path, kind, columns, url)


def with_dates(sink: Sink, write_mode: str, dates: Mapping[str, str]) -> Sink:
    """Return the sink of one date. A date that appends has a folder of its own for its records."""
    sink = replace(sink, write_mode=write_mode, dates=tuple(dates.items()))
    if write_mode != APPEND:
        return sink
    period = re.sub(r"[^\w+-]", "-", "_".join(dates.values()))
    return replace(sink, folder=sink.folder / DATES / period)


def _with_format(kind: FileType, given: Any) -> FileType:
    """Add what a target's `format=` says of compression and encoding."""
    formats = luigi.format
    for each in given.args if isinstance(given, formats.ChainFormat) else [given]:
        if isinstance(each, formats.GzipFormat | formats.Bzip2Format):
            kind = kind._replace(
                compression="gz" if isinstance(each, formats.GzipFormat) else "bz2"
            )
        elif isinstance(each, formats.TextFormat):
            kind = kind._replace(
                encoding=codecs.lookup(each.kwargs.get("encoding") or "utf-8").name
            )
        elif not (each is None or isinstance(each, formats.NopFormat | formats.NewlineFormat)):
            raise RunError(
                f"A job cannot write output() as {type(each).__name__}. "
                "Use Gzip, Bzip2 or a TextFormat."
            )
    return kind


def _check_endpoint(target: Any) -> None:
    """Refuse a target that Luigi would look for on another server than the AWS settings name."""
    # Its public client takes 0.1 s to make.
    own = getattr(target.fs, "_options", {}).get("endpoint_url")
    wanted = own or luigi.configuration.get_config().get("s3", "endpoint_url", None)
    if not wanted:
        return
    system, _ = remote.file_system(remote.normal(target.path))
    if system.s3.meta.endpoint_url.rstrip("/") != wanted.rstrip("/"):
        raise RunError(
            f"{target.path} has an endpoint of its own. "
            f"Give it to the job too: AWS_ENDPOINT_URL={wanted}"
        )
