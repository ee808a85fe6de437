"""A map or reduce task on a Hadoop node, with the same kernel, sort and reduce as a local run."""

import heapq
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import IO

import cloudpickle
import msgspec
import polars as pl

from luigi_mapreduce import frames, heartbeat
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.cache.reads import MISSING
from luigi_mapreduce.counters import Counters, grouped
from luigi_mapreduce.errors import InputChanged, RunError, explain
from luigi_mapreduce.formats.block import MapContext, Part, Rejection
from luigi_mapreduce.formats.write.rows import shapes
from luigi_mapreduce.kernels.base import Kernel, ReduceContext
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.client.paths import parent_of, split_host
from luigi_mapreduce.runners.hadoop.client.staging import PRIVATE
from luigi_mapreduce.runners.hadoop.node.in_place import GroupReader
from luigi_mapreduce.runners.hadoop.node.node_files import NodeFiles
from luigi_mapreduce.runners.hadoop.node.part_files import write_result
from luigi_mapreduce.runners.hadoop.wire import (
    Failure,
    Frame,
    Greeting,
    MapReport,
    Message,
    ReduceReport,
    Remarks,
    Spec,
)
from luigi_mapreduce.stages.map import MapFailed, map_blocks
from luigi_mapreduce.stages.reduce import result_rows
from luigi_mapreduce.stages.shuffle import in_order

OpenJob = Callable[
    [str, Budget, Mapping[str, str]], AbstractContextManager[tuple[Kernel, dict[str, str]]]
]
"""Takes the task's name, the budget and the side files' places. Gives the kernel and the reads."""

ALWAYS_KEPT = 16 * MB


def serve(role: str, stdin: IO[bytes], stdout: IO[bytes]) -> bool:
    """Run a task and return True, or leave its failure in the log for the client to find."""
    reads: dict[str, str] = {}
    failure = None
    with tempfile.TemporaryDirectory(dir=os.getcwd(), ignore_cleanup_errors=True) as scratch:
        tempfile.tempdir = scratch  # The container's disks, and not the node's /tmp.
        try:
            spec = msgspec.msgpack.decode(Path(wire.SPEC_FILE).read_bytes(), type=Spec)
            task_class = NodeMapper if role == "map" else NodeReducer
            task = task_class(spec, stdin, stdout, Path(scratch))
            _report_progress(task.counters)
            # This file is the job's code, shipped with the rest of it.
            open_job: OpenJob = cloudpickle.loads(Path(wire.JOB_FILE).read_bytes()).open
            side_files = {
                path: os.path.abspath(f"{wire.CODE}/{name}")
                for path, name in spec.side_files.items()
            }
            with open_job(task.name, Budget(spec.memory, scratch), side_files) as (kernel, reads):
                task.run(kernel)
            task.finish(reads)
            stdout.flush()
        except Failed as error:
            failure = error.failure
        except BaseException as error:
            failure = Failure(explain(error), input_changed=isinstance(error, InputChanged))
            # Some inputs need a library that is shipped only once a node has missed it.
            missed = error.__context__
            if isinstance(missed, ModuleNotFoundError) and missed.name:
                reads[f"module:{missed.name}"] = MISSING
    if failure:
        failure.reads = reads
        _log(wire.FAILURE_MARK + msgspec.json.encode(failure).decode())
    return not failure


class Failed(Exception):
    """Ends a task that has more to tell than a message."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class NodeTask:
    """What a mapper and a reducer both have."""

    def __init__(self, spec: Spec, stdin: IO[bytes], stdout: IO[bytes], scratch: Path) -> None:
        self.spec = spec
        self.stdin = stdin
        self.stdout = stdout
        self.scratch = scratch
        self.number = int(_task_property("task.partition"))
        self.files = NodeFiles(spec.file_command, scratch)
        self.counters = Counters()

    @property
    def name(self) -> str:
        """Return what sets this task's random numbers apart from the others'."""
        return f"reduce {self.number}"


class NodeMapper(NodeTask):
    """Maps a group, or a part of one. Its report and rejected records go to the first reducer."""

    @property
    def name(self) -> str:
        """Name the task by its input, since its number may be that of a kept group's mapper."""
        group = self.spec.groups[self._position]
        return group.local_target or f"{group.name} {_task_property('map.input.start')}"

    def run(self, kernel: Kernel) -> None:
        """Do all the work that needs the job's code."""
        spec = self.spec
        self._sent = count()
        group = spec.groups[self._position]
        kernel = kernel.named_inputs.get(group.input, kernel)
        start = int(_task_property("map.input.start"))
        earlier = spec.groups[: self._position]
        # No other part of any file has this number.
        number = sum(len(each.files) + each.size // spec.split_size for each in earlier)
        number += start // spec.split_size
        self._part = Part(number, start, int(_task_property("map.input.length")))
        self._reader = reader = GroupReader(spec, group, self._part, self.stdin, self.files, kernel)
        if start == 0 and all(each.is_kept for each in earlier):
            for reducer in range(spec.reducers):
                self._send(reducer, Greeting())

        if not group.files:
            return

        def reject(rejections: list[Rejection]) -> None:
            self._send(0, Remarks(list(map(reader.remark, rejections))))

        # Pairs with no key keep the input's order, so each reducer takes a stretch of it.
        before = sum(each.size for each in earlier) + min(start, group.size)
        stretch = before * spec.reducers // (sum(each.size for each in spec.groups) + 1)
        context = MapContext(self.counters, spec.max_bad_records)
        try:
            for reducer, pairs in map_blocks(
                kernel, reader.blocks(), spec.reducers, context, reject
            ):
                self._send(reducer if kernel.group_by else stretch, Frame(frames.encode(pairs)))
        except MapFailed as error:
            raise Failed(
                Failure("", error.method, list(map(reader.remark, error.records)))
            ) from None

    def finish(self, reads: dict[str, str]) -> None:
        """Send the task's report."""
        name = self.spec.groups[self._position].name
        self._send(0, MapReport(name, grouped(self.counters), reads, self._reader.readings()))

    @cached_property
    def _position(self) -> int:
        """Return where the task's group is among all the groups."""
        new = [
            (position, group)
            for position, group in enumerate(self.spec.groups)
            if not group.is_kept
        ]
        if _task_property("map.input.length") == "0":
            # A ticket. Hadoop numbers splits by size, so the tickets' numbers are consecutive.
            fetched = [position for position, group in new if group.kind != "cut"]
            return fetched[self.number % len(fetched)]
        host, path = split_host(_task_property("map.input.file"))
        cut = {
            split_host(group.files[0].path): position
            for position, group in new
            if group.kind == "cut"
        }
        # Hadoop fills in the default host.
        for key in ((host, path), (host.partition("//")[0] + "//", path)):
            if key in cut:
                return cut[key]
        raise RunError(
            f"A mapper was given {host}{path}, which the job did not ask for. "
            "Is the node's locale UTF-8?"
        )

    def _send(self, reducer: int, message: Message) -> None:
        key = b"%b\t%08x%016x" % (
            wire.label(reducer, self.spec.reducers),
            self._position,
            self._part.start,
        )
        for line in wire.to_lines(message):
            self.stdout.write(b"%b%012x\t%b" % (key, next(self._sent), line))
        heartbeat.beat()


class NodeReducer(NodeTask):
    """Reduces new map output with what an earlier job kept, and keeps all of it for the next."""

    def run(self, kernel: Kernel) -> None:
        """Do all the work that needs the job's code."""
        self._load = ReduceContext(self.counters)
        self._kept = ""
        self._shapes: set[str] = set()
        with ThreadPoolExecutor() as self._uploads:
            self._upload = self._uploads.submit(lambda: None)
            rows = result_rows(kernel, in_order(kernel, self._pairs(), self.counters), self._load)
            if self.spec.destination:
                spill = frames.Spill(rows, kernel.budget.spill_folder)
                self._shapes = shapes(spill)
                made = write_result(
                    kernel, spill, self.spec.destination, self.number, self.scratch, self.counters
                )
                # Hadoop commits this folder with the task, or not at all.
                self.files.put(made, _task_property("task.output.dir"))
            else:
                for frame in rows:
                    self._send(Frame(frames.encode(frame)))
            self._upload.result()

    def finish(self, reads: dict[str, str]) -> None:
        """Send the task's report."""
        counters, hot_keys = grouped(self.counters), self._load.hot_keys
        self._send(
            ReduceReport(
                _task_property("job.id"), counters, reads, hot_keys, self._kept, self._shapes
            )
        )

    def _pairs(self) -> Iterator[pl.DataFrame]:
        lines = heapq.merge(self._kept_lines(), self._new_lines(), key=itemgetter(0))
        for message in wire.from_lines(self._keeping(lines)):
            heartbeat.beat()
            if isinstance(message, Frame):
                yield frames.decode(message.data)
            elif not isinstance(message, Greeting):
                self._send(message)

    def _new_lines(self) -> Iterator[tuple[int, bytes]]:
        label = wire.label(self.number, self.spec.reducers)
        for line in self.stdin:
            sent_to, place, rest = line.split(b"\t", 2)
            if sent_to != label:
                raise RunError(
                    "Hadoop sent a reducer another's data. "
                    "Do not set a partitioner or a reducer count."
                )
            yield int(place[:8], 16), rest

    def _kept_lines(self) -> Iterator[tuple[int, bytes]]:
        positions = {
            group.name.encode(): position
            for position, group in enumerate(self.spec.groups)
            if group.is_kept
        }
        if positions:
            with self.files.open(self.spec.kept[self.number]) as kept:
                for name, _, rest in (line.partition(b"\t") for line in kept):
                    if name in positions:
                        yield positions[name], rest

    def _keeping(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
        """Pass the lines on, and keep a copy while that is much smaller than the input."""
        spec = self.spec
        path = f"{spec.keep_at}-{_task_property('task.attempt.id')}"
        share_of_input = sum(group.size for group in spec.groups) // spec.reducers
        room = max(ALWAYS_KEPT, share_of_input // 2) if spec.keep_at else 0
        copy = self.scratch / os.path.basename(path)
        with copy.open("wb") as file:
            for position, line in lines:
                room -= len(line)
                if room >= 0:
                    file.write(b"%b\t%b" % (spec.groups[position].name.encode(), line))
                yield line
        if room >= 0:
            self._upload = self._uploads.submit(self._keep, copy, path)

    def _keep(self, copy: Path, path: str) -> None:
        try:
            self.files.put(copy, parent_of(path), *PRIVATE)
            self._kept = path
        except RunError as error:  # A full quota costs the next run time, and this one nothing.
            _log(str(error))

    def _send(self, message: Message) -> None:
        self.stdout.writelines(wire.to_lines(message))
        heartbeat.beat()


def _task_property(name: str) -> str:
    """Return a `mapreduce` property of this task."""
    return os.environ[f"mapreduce.{name}".replace(".", "_")]


def _report_progress(counters: Counters) -> None:
    """Tell Hadoop while the task gets further, since it kills one that is silent for too long."""
    code = os.path.abspath(wire.CODE) + os.sep
    timeout = int(os.environ.get("mapreduce_task_timeout") or 0) / 1000 or 600  # noqa: SIM112
    heartbeat.watch(
        lambda file: file.startswith(code) and file != code + wire.LAUNCHER,
        lambda: sum(list(counters.values())),
        lambda: os.write(2, b"reporter:status:working\n"),
        min(timeout / 10, 10),
    )


def _log(line: str) -> None:
    sys.stdout.flush()
    os.write(2, b"\n" + line.encode(errors="backslashreplace") + b"\n")
