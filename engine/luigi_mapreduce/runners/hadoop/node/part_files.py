"""A reducer's share of a result that stays on the cluster, written to the node's disk."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import cloudpickle
import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.counters import BYTES_WRITTEN, Counters
from luigi_mapreduce.formats.text.containers import buffers
from luigi_mapreduce.formats.write import export
from luigi_mapreduce.formats.write.result_types import result_table
from luigi_mapreduce.heartbeat import beat
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import FileType
from luigi_mapreduce.runners.hadoop.client.result import NEW
from luigi_mapreduce.runners.hadoop.wire import Destination
from luigi_mapreduce.stages.folders import write_partitions
from luigi_mapreduce.stages.result import write_lines
from luigi_mapreduce.storage.layout import TYPED_ROWS


def write_result(
    kernel: Kernel,
    spill: frames.Spill,
    to: Destination,
    reducer: int,
    scratch: Path,
    counters: Counters,
) -> Path:
    """Write the files, and return the folder that goes into the job's output."""
    folder = scratch / NEW / to.name
    part = f"part-{reducer:05}"
    folder.mkdir(parents=True)

    def finished() -> Iterator[pl.DataFrame]:
        for frame in kernel.finish(spill.__iter__):
            beat()
            yield frame

    @contextmanager
    def create(partition: str = "") -> Iterator[IO[bytes]]:
        path = folder / partition / (part if to.form == "tsv" else f"{part}.{to.form}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield file
        counters[BYTES_WRITTEN] += path.stat().st_size
        if to.compression and to.form in export.TEXT_FORMS:
            _compress(path, to.compression)

    is_text = to.form == "tsv" and not to.partition_by
    if is_text or to.keeps_typed_rows:
        with ExitStack() as files:
            text = files.enter_context(create()) if is_text else None
            typed = None
            if to.keeps_typed_rows:
                (folder / TYPED_ROWS).mkdir()
                typed = files.enter_context((folder / TYPED_ROWS / part).open("wb"))
            write_lines(finished(), text, typed)
    columns = cloudpickle.loads(to.columns)
    # A frame job that has no frame has no types either.
    has_types = next(iter(spill), None) is not None or not kernel.is_vectorised
    if to.partition_by:
        table = result_table(finished, columns)
        write_partitions(to.form, table, to.partition_by, kernel.budget, create)
    elif has_types and not is_text:
        with create() as file:
            export.write(to.form, result_table(finished, columns), file)
    for marker in to.markers if reducer == 0 else ():
        (folder / marker).touch()
    return scratch / NEW


def _compress(path: Path, suffix: str) -> None:
    with path.open("rb") as plain, open(f"{path}.{suffix}", "wb") as file:
        if suffix == "deflate":
            compressor = zlib.compressobj()
            file.writelines(map(compressor.compress, buffers(plain)))
            file.write(compressor.flush())
        else:
            with export.packed(file, FileType(compression=suffix)) as packed:
                packed.writelines(buffers(plain))
    path.unlink()
