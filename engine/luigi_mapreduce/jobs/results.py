"""A job's published result as a LazyFrame."""

import io
from collections.abc import Iterator
from typing import Any

import polars as pl

from luigi_mapreduce import frames
from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.dag.kind import hook
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.write.result_types import result_table
from luigi_mapreduce.jobs import backends, resolve
from luigi_mapreduce.storage.listing import shown
from luigi_mapreduce.storage.output import Output


def read_result(job: Any) -> pl.LazyFrame:
    """Return a copy of the published rows, which a later run does not change."""
    if backends.is_on_cluster(job, resolve.result_path(job)):
        raise RunError(
            f"The result of {job.task_family} stays on the cluster. "
            "To read it here, give the job a local output."
        )
    output = Output.of(resolve.sink_of(job))
    location = shown(output.location)
    manifest = output.manifest()
    if manifest is None or manifest.job != job.task_family or output.is_of_other_date(manifest):
        raise RunError(
            f"{job.task_family} has no result at {location}. Run it, or yield it, first."
        )
    if manifest.pending or not all(map(output.is_description, output.damaged(manifest))):
        raise RunError(f"{location} is not as {job.task_family} left it. Run the job again.")
    if not manifest.typed_rows:
        raise RunError(
            f"{location} was written without its types. "
            "Run the job once through luigi.build, with force=True."
        )

    with output.files().open(output.path(manifest.typed_rows)) as file:
        lines = io.BufferedReader(file, MB) if isinstance(file, io.RawIOBase) else file
        stored = frames.kept(map(frames.from_line, lines), Budget(job.memory))

    def rows() -> Iterator[pl.DataFrame]:
        return iter(stored)

    table = result_table(rows, hook(job, "columns", ()))
    typed = frames.kept(table.frames(), Budget(job.memory))
    return frames.lazy(lambda: typed)
