"""The Streaming job for a run: what the nodes are told, what must be staged for them, and Hadoop's arguments."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from luigi_mapreduce.budget import GB, MB
from luigi_mapreduce.formats.source import Reading
from luigi_mapreduce.hadoop import in_place, wire
from luigi_mapreduce.hadoop.archives import LAUNCHER, Archive
from luigi_mapreduce.hadoop.client import literal
from luigi_mapreduce.hadoop.launch import describe_python
from luigi_mapreduce.hadoop.remote import Remote, RemoteFile, plain
from luigi_mapreduce.hadoop.staging import Staging, Writer, staged_splits
from luigi_mapreduce.hadoop.wire import InPlace, Spec, Staged
from luigi_mapreduce.stages.pipeline import Pipeline

HDFS_SPLIT = 128 * MB
INPUT_A_REDUCER = GB
JAVA_HEAP_MB, JAVA_MB = 384, 512


@dataclass(frozen=True)
class Cargo:
    """The job as it travels."""

    job: bytes
    code: Archive
    libraries: Archive
    # Each side file's name in `code`.
    side_files: dict[str, str]


class StreamingRequest:
    def __init__(self, pipeline: Pipeline, name: str, remote: Remote, files: list[RemoteFile], cargo: Cargo) -> None:
        self.run, self.name, self.remote, self.cargo = pipeline, name, remote, cargo
        self.reader = reader = pipeline.reader
        self.staging = Staging(remote)
        self.files = [file for file in files if file.size]
        self._staged = list(staged_splits(reader)) if reader.plan.files or not self.files else []
        for file in self.files:
            in_place.check_name(file.path, self.run.settings.hints)

    @cached_property
    def spec(self) -> Spec:
        run = self.run
        sources: dict[str, Staged | InPlace] = {name: staged for name, staged, _ in self._staged}
        for file in self.files:
            reading, _ = self._surveys.get(file.path, (None, 0))
            sources[plain(file.path)] = InPlace(file.path, file.size, reading)
        size = run.input_size + sum(file.size for file in self.files)
        reducers = run.settings.partitions or run.kernel.default_partitions or size // INPUT_A_REDUCER + 1
        return Spec(
            sources,
            run.settings.hints,
            run.kernel.budget.memory,
            run.settings.max_bad_records,
            # With no client to merge them, only one reducer can have the last word on all rows.
            1 if self.remote.output and run.kernel.has_finish else reducers,
            self.remote.output is not None,
            self.cargo.side_files,
        )

    def uploads(self) -> dict[str, Writer]:
        archives = {archive.name: archive.write for archive in (self.cargo.code, self.cargo.libraries)}
        return archives | {name: write for name, _, write in self._staged}

    def arguments(self) -> list[str]:
        defaults = {"mapreduce.job.name": self.name, "stream.jobconf.truncate.limit": 20_000}
        for role in ("map", "reduce"):
            defaults |= {
                f"mapreduce.{role}.memory.mb": self.spec.memory // MB + JAVA_MB,
                f"mapreduce.{role}.java.opts": f"-Xmx{JAVA_HEAP_MB}m",
                f"mapreduce.{role}.env.LC_ALL": "C.UTF-8",
            }
        archives = {self.cargo.code.name: wire.CODE, self.cargo.libraries.name: wire.LIBRARIES}
        theirs = self.remote.hadoop.properties
        shipped = [f"{quote(self.staging.path(name), safe='/:')}#{link}" for name, link in archives.items()]
        needed = {
            "mapreduce.job.cache.archives": ",".join(
                [*shipped, *filter(None, [theirs.get("mapreduce.job.cache.archives")])]
            ),
            "mapreduce.job.reduces": self.spec.all_reducers,
            "mapreduce.job.maps": 1_000_000,  # Then the least split size alone sets the splits.
            "mapreduce.input.fileinputformat.split.minsize": self._split_size,
            "mapreduce.partition.keypartitioner.options": "-k1,1",
            "stream.num.map.output.key.fields": 2,
            "stream.reduce.output": "keyonlytext",
            **({} if self.spec.writes_text else {"mapreduce.output.fileoutputformat.compress": "false"}),
        }
        words = [word for name, value in {**defaults, **theirs, **needed}.items() for word in ("-D", f"{name}={value}")]
        for path in (*(self.staging.path(name) for name, _, _ in self._staged), *(file.path for file in self.files)):
            words += ["-input", literal(path)]
        for flag, role in (("-mapper", "map"), ("-reducer", "reduce")):
            launch = [f"{wire.CODE}/{LAUNCHER}", role, describe_python(), wire.CODE, wire.LIBRARIES]
            words += [flag, shlex.join([self.remote.node_python, *launch])]
        return [*words, "-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"]

    def readings(self) -> dict[str, Reading]:
        return {path: reading for path, (reading, _) in self._surveys.items()}

    @property
    def _least_split(self) -> int:
        """Hadoop must not cut a staged split, which it could read only from its start."""
        plan = self.reader.plan
        staged = [plan.size(each.split) + 32 * len(plan.splits[each.split]) + 32 for _, each, _ in self._staged]
        return max([self.run.settings.split_size or HDFS_SPLIT, *staged])

    @property
    def _split_size(self) -> int:
        # A file's first mapper must have all of its header.
        return max([self._least_split, *(4 * above for _, above in self._surveys.values())])

    @cached_property
    def _surveys(self) -> dict[str, tuple[Reading, int]]:
        """Of the files that Hadoop may cut, and of the first, to fail early. Each costs a JVM."""
        files = [file for at, file in enumerate(self.files) if not at or file.size > self._least_split]
        run, hadoop = self.run, self.remote.hadoop
        with ThreadPoolExecutor(4) as pool:
            surveys = pool.map(lambda file: in_place.survey(hadoop, file, run.kernel.form, run.settings.hints), files)
            return {file.path: survey for file, survey in zip(files, surveys, strict=True)}
