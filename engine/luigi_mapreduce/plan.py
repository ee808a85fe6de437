"""The JobSpec: all that the engine knows of a job before it loads the job's code.

It is plain, frozen data with no Luigi task in it, so any process can be sent one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ONLY_INPUT = ""
"""The name of the input of a job that has just one."""
APPEND, OVERWRITE = "append", "overwrite"

BadRecordLimit = int | str
"""A number of records, or a share of them such as `1%`."""


class ReadOptions(NamedTuple):
    """What the user said of the input's form."""

    encoding: str = ""
    delimiter: str = ""
    sheet: str = ""
    skip_rows: int = 0


class FileType(NamedTuple):
    """How a result file is written."""

    form: str = "tsv"
    compression: str = ""
    encoding: str = "utf-8"

    @property
    def suffix(self) -> str:
        """Return the end of such a file's name.

        >>> FileType("csv", "gz").suffix
        '.csv.gz'
        """
        return f".{self.form}.{self.compression}".removesuffix(".")


@dataclass(frozen=True)
class Source:
    """One input of a job."""

    paths: tuple[str, ...]
    """Files, folders, globs and URLs."""
    read_options: ReadOptions = field(default_factory=ReadOptions)
    upstream_results: Mapping[str, str] = field(default_factory=dict)
    """If the paths hold the typed rows of other jobs, the result that each path stands for."""
    upstream_columns: tuple[str, ...] = ()
    """What those jobs call the fields of their rows, if they agree."""


@dataclass(frozen=True)
class Sink:
    """Where a result goes. One that has a `url` is built in `folder`, and then uploaded."""

    folder: Path
    """The folder of the job's own files, such as run.json."""
    result: Path
    result_type: FileType = field(default_factory=FileType)
    partition_by: tuple[str, ...] = ()
    url: str = ""
    write_mode: str = ""
    """APPEND or OVERWRITE. With neither, no other date's result is replaced."""
    dates: tuple[tuple[str, str], ...] = ()
    """The name and the value of each date or time parameter."""


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """What a job reads, where it writes, and how its work is divided."""

    name: str
    inputs: Mapping[str, Source]
    side_files: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """The side files that are opened by another name, each with that name."""

    sink: Sink
    export: str | None = None
    """The format in which `--format` asks for a second copy of the result."""
    keeps_typed_rows: bool = False
    """Whether another job of this invocation reads the result's rows with their types."""
    feeds_join: bool = False
    """Whether those rows lead to a join, which needs their columns even if the input is empty."""
    is_in_pipeline: bool = False

    options: Mapping[str, str] = field(default_factory=dict)
    """The parameters that the result depends on. One that may be a secret stands as its hash."""
    split_size: int | None = None
    partitions: int | None = None
    max_bad_records: BadRecordLimit = 0
    memory: int
    force: bool = False
    """Whether `--force` was given to this job, or to one that depends on it."""
    accepts_lost_input: bool = False
    """Whether `--force` was given to this very job, so that no old result stands in its way."""
    input_expires: bool = False
    """Whether the input is a date's raw data, whose files may be deleted one by one."""
    work_dir: str = ""
    """The folder or URL of this job's work files, if they are not in its `_work/`."""

    backend: str = "local"
    backend_options: Mapping[str, object] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """Return the job's name with its dates, which tells the days of a backfill apart."""
        return " ".join([self.name, *(value for _, value in self.sink.dates)])

    @property
    def is_join(self) -> bool:
        """Return True if the job's inputs have names."""
        return ONLY_INPUT not in self.inputs

    @property
    def source(self) -> Source:
        """Return the input of a job that has just one."""
        return self.inputs[ONLY_INPUT]

    def paths(self) -> list[str]:
        """Return the paths and URLs that the job reads or writes, other than its output folder."""
        inputs = [path for source in self.inputs.values() for path in source.paths]
        return [*inputs, *self.side_files, self.sink.url, self.work_dir]
