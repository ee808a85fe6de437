"""Where each file of a result lies.

out/                      A default output. For a job's own `output()` NAME, this is `_NAME.run/`.
    result.tsv, result/   The result, and its partitions.
    run.json, ...         The files that describe it.
    _luigi-mapreduce.json The manifest: what made the result, and which files are ours.
    _rows                 The result with its types, for the next job.
    _SUCCESS              Present only while all of these belong together.
    _work/                A cache, always on the local disk.
    _dates/DATE/          In a table that dates append to, all of the above for one date.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from luigi_mapreduce.budget import GB
from luigi_mapreduce.plan import APPEND, FileType, Sink
from luigi_mapreduce.redaction import redact_url
from luigi_mapreduce.storage.files import Files, LocalFiles, RemoteFiles

GENERATOR = "luigi-mapreduce"
RUN = "run.json"
COUNTERS = "counters.json"
REJECTED = "rejected.tsv"
REPORT = "report.html"
DESCRIPTIONS = (RUN, COUNTERS, REJECTED, REPORT)
SUCCESS = "_SUCCESS"
MANIFEST = "_luigi-mapreduce.json"
TYPED_ROWS = "_rows"
WORK = "_work"
DATES = "_dates"
TABLE_LOCK = "lock"
EDITED = "_edited"
PARTITIONS = "result"
EXPORTS = ("xlsx", "csv", "parquet", "jsonl")


@dataclass(frozen=True)
class Layout(Sink):
    """The paths of a Sink's files. With a `url` they are local names for objects."""

    @classmethod
    def of(cls, sink: Sink) -> Self:
        """Return the files of a sink."""
        return cls(**vars(sink))

    @property
    def location(self) -> str:
        """Return the result's path, or its URL without any password."""
        return redact_url(self.url) or str(self.result)

    @property
    def appends(self) -> bool:
        """Return True if the result is one date's share of a table."""
        return self.write_mode == APPEND

    @property
    def root(self) -> Path:
        """Return the folder that describes the whole result, and not one date of it."""
        return self.folder.parent.parent if self.appends else self.folder

    @property
    def partitions(self) -> Path | None:
        """Return the folder of the `key=value` folders, if the result has those."""
        return self.table if self.partition_by else None

    @property
    def table(self) -> Path:
        """Return where partitions are or were: in a job's own target, or beside result.tsv."""
        return self.root / PARTITIONS if self.result.parent == self.root else self.result

    @property
    def work(self) -> Path:
        """Return the folder of the locks, the attempts and, by default, the work files."""
        return self.folder / WORK

    @property
    def typed_rows(self) -> Path:
        """Return the result with its types, for the next job of a chain."""
        return self.folder / TYPED_ROWS

    @property
    def table_markers(self) -> list[Path]:
        """Return each `_SUCCESS` beside the one in `folder`."""
        markers = [self.root / SUCCESS] if self.appends else []
        if self.url and self.partitions == self.result:  # Spark's users look for it in there.
            markers.append(self.result / SUCCESS)
        return markers

    def export(self, form: str) -> Path:
        """Return where `--format` puts the result."""
        return self.root / f"result.{form}"

    def part_path(self, partition: str, kind: FileType, number: int = 0) -> Path:
        """Return a file of a partition such as `day=1/shop=a`. No other date's has that name."""
        owner = f"{self.folder.name}-" if self.appends else ""
        return self.table / partition / f"part-{owner}{number}{kind.suffix}"

    def possible_files(self) -> list[Path]:
        """Return all that a job may write here, but for partitions."""
        names = (*DESCRIPTIONS, SUCCESS, MANIFEST, TYPED_ROWS)
        return [self.result, *(self.folder / name for name in names), *map(self.export, EXPORTS)]

    def is_export(self, path: Path) -> bool:
        """Return True for the second copy of the result that `--format` asks for."""
        return path != self.result and path in map(self.export, EXPORTS)

    def is_data(self, path: Path) -> bool:
        """Return True for a file of the result itself, in any format."""
        return path == self.result or self.is_export(path) or path.is_relative_to(self.table)

    def is_description(self, path: Path) -> bool:
        """Return True for the report and its like, without which a result is still whole."""
        return path.name in DESCRIPTIONS and not self.is_data(path)

    def is_in_reach(self, path: Path) -> bool:
        """Return True if a file lies where this job writes, whatever else a manifest may name."""
        return path.is_relative_to(self.root) or path.is_relative_to(self.result)

    def name(self, path: Path) -> str:
        """Return what a manifest calls a file, which is the same in a copy of the folder."""
        return os.path.relpath(path, self.folder)

    def path(self, name: str, folder: Path | None = None) -> Path:
        """Return the file that a name stands for, in this folder's manifest or in another's."""
        return Path(os.path.normpath((folder or self.folder) / name))

    def files(self, memory: int = GB) -> Files:
        """Return the file system that keeps the result."""
        if not self.url:
            return LocalFiles()
        places = [self.folder, self.table]
        return RemoteFiles(self.result.parent, self.url.rpartition("/")[0], places, memory)

    def url_of(self, path: Path) -> str:
        """Return where a file or a folder of ours is kept."""
        return self.files().location(path)

    def partition_names(self, paths: Iterable[Path]) -> set[str]:
        """Return the partitions that some files lie in, each as `day=1/shop=a`."""
        inside = (path for path in paths if path.parent.is_relative_to(self.table))
        return {str(path.parent.relative_to(self.table)) for path in inside}
