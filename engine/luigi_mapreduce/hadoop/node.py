"""A map or reduce task on a Hadoop node. It runs the same kernel, sort and reduce as a local run."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from threading import Thread
from typing import IO

import cloudpickle
import msgspec

from luigi_mapreduce import counters as names
from luigi_mapreduce import frames
from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, explain
from luigi_mapreduce.formats.block import Block, Rejection, Tally
from luigi_mapreduce.formats.containers import chunks
from luigi_mapreduce.formats.rows import text_of
from luigi_mapreduce.hadoop import wire
from luigi_mapreduce.hadoop.in_place import PartReader
from luigi_mapreduce.hadoop.remote import plain
from luigi_mapreduce.hadoop.wire import Failure, Remark, Spec, Staged
from luigi_mapreduce.kernels.base import Kernel, Load
from luigi_mapreduce.stages.map import MapFailed, map_blocks
from luigi_mapreduce.stages.reduce import result_rows
from luigi_mapreduce.stages.shuffle import in_order

KernelMaker = Callable[[Budget, Mapping[str, str]], Kernel]
"""From the budget, and where each side file is on this node."""


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def serve(role: str, stdin: IO[bytes], stdout: IO[bytes]) -> bool:
    """Whether the task succeeded. A failure is left in the task's log, for the client to find."""
    Thread(target=_keep_alive, daemon=True).start()
    try:
        spec = msgspec.msgpack.decode(Path(wire.SPEC_FILE).read_bytes(), type=Spec)
        # This file is the job's code, shipped with the rest of it. No data is ever unpickled.
        make_kernel: KernelMaker = cloudpickle.loads(Path(wire.JOB_FILE).read_bytes())
        side_files = {path: os.path.abspath(f"{wire.CODE}/{name}") for path, name in spec.side_files.items()}
        kernel = make_kernel(Budget(spec.memory, os.getcwd()), side_files)
        counters = (_map if role == "map" else _reduce)(spec, kernel, stdin, stdout)
        stdout.flush()
        for line in wire.counter_lines(counters):
            _log(line)
    except BaseException as error:
        failure = error.failure if isinstance(error, Failed) else Failure(explain(error))
        _log(wire.FAILURE_MARK + msgspec.json.encode(failure).decode())
        return False
    return True


def _map(spec: Spec, kernel: Kernel, stdin: IO[bytes], stdout: IO[bytes]) -> Counters:
    path = plain(os.environ["mapreduce_map_input_file"])  # noqa: SIM112
    start, length = (int(os.environ[f"mapreduce_map_input_{name}"]) for name in ("start", "length"))
    name = path if path in spec.sources else os.path.basename(path)
    if name not in spec.sources:
        raise RunError(f"A mapper was given {path}, which the job did not ask for. Is the node's locale UTF-8?")
    source = spec.sources[name]
    if isinstance(source, Staged):
        blocks = _staged_blocks(source, stdin)
    else:
        reader = PartReader(source, start, length, kernel.form, spec.hints)
        blocks = reader.blocks(chunks(stdin), kernel.budget.block)

    def remark(rejection: Rejection) -> Remark:
        piece, line = rejection.place
        if isinstance(source, Staged):
            return Remark(source.split, piece, line, rejection.reason, rejection.text)
        return Remark(source.path, start, reader.first_lines[piece] + line, rejection.reason, rejection.text)

    labels, position, numbers = wire.labels(spec.all_reducers), list(spec.sources).index(name), count()

    def send(reducer: int, line: bytes) -> None:
        stdout.write(b"%b\t%08x%016x%012x\t%b" % (labels[reducer], position, start, next(numbers), line))

    def reject(rejections: list[Rejection]) -> None:
        for rejection in rejections:
            send(spec.reducers, msgspec.json.encode(remark(rejection)) + b"\n")

    tally = Tally(Counters({names.MAP_TASKS: 1}), spec.max_bad_records)
    try:
        for reducer, part in map_blocks(kernel, blocks, spec.reducers, tally, reject):
            send(reducer, frames.to_line(part))
    except MapFailed as error:
        raise Failed(Failure("", error.method, list(map(remark, error.records)))) from None
    return tally.counters


def _staged_blocks(source: Staged, stdin: IO[bytes]) -> Iterator[Block]:
    for block in source.blocks:
        parts = [stdin.read(int(stdin.readline())) for _ in range(block.pieces)]
        yield Block(parts, block.layout, block.file, block.first_piece)
    stdin.read()


def _reduce(spec: Spec, kernel: Kernel, stdin: IO[bytes], stdout: IO[bytes]) -> Counters:
    reducer = int(os.environ["mapreduce_task_partition"])  # noqa: SIM112
    label = wire.labels(spec.all_reducers)[reducer]

    def payloads() -> Iterator[bytes]:
        for line in stdin:
            sent_to, _, payload = line.split(b"\t", 2)
            if sent_to != label:
                raise RunError("Hadoop sent a reducer another's data. Do not set a partitioner or a reducer count.")
            yield payload

    load = Load()
    if reducer == spec.reducers:
        stdout.writelines(payloads())
        return load.counters
    rows = result_rows(kernel, in_order(kernel, map(frames.from_line, payloads()), load.counters), load)
    if not spec.writes_text:
        stdout.writelines(map(frames.to_line, rows))
        stdout.write(msgspec.json.encode(load.heavy_keys) + b"\n")  # It also marks the partition's end.
    elif kernel.has_finish:
        stdout.writelines(map(text_of, kernel.finish(frames.Spill(rows, kernel.budget.spill_folder).__iter__)))
    else:
        stdout.writelines(map(text_of, rows))
    return load.counters


def _keep_alive() -> None:
    """Hadoop kills a task that is silent for ten minutes, as a reducer is while it sorts."""
    while True:
        time.sleep(60)
        _log("reporter:status:working")


def _log(line: str) -> None:
    sys.stdout.flush()
    os.write(2, b"\n" + line.encode(errors="backslashreplace") + b"\n")
