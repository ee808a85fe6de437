"""HadoopJobTask, which stands in for the local Map, Shuffle and Reduce."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from luigi.configuration import get_config

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.targets import is_hdfs
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages.pipeline import Pipeline
from luigi_mapreduce.views.terminal import say

if TYPE_CHECKING:
    from luigi_mapreduce.hadoop.remote import Remote
    from luigi_mapreduce.hadoop.request import Cargo
    from luigi_mapreduce.jobs.assignment import Assignment
    from luigi_mapreduce.jobs.job import Job


class Watcher:
    def track(self, application: str, url: str) -> None:
        say(f"Hadoop job {application}" + (f": {url}" if url else ""), error=True)

    def advance(self, mapped: float, reduced: float) -> None:
        pass


def on_hadoop(run: Run, assignment: "Assignment") -> Pipeline:
    from luigi_mapreduce.hadoop.remote import RemoteFile
    from luigi_mapreduce.hadoop.stage import HadoopPipeline

    request = run.manifest.request
    assert assignment.remote
    return HadoopPipeline(
        **vars(run.pipeline),
        name=run.occasion.job,
        remote=assignment.remote,
        files=[RemoteFile.of(path, version) for path, version in request.inputs.items() if is_hdfs(path)],
        pack=partial(_pack, assignment),
        finish_fingerprint=digest(request.code, request.options),
        watcher=Watcher(),
    )


def remote_for(job: "Job", inputs: list[str], result: str) -> "Remote":
    """The job's options, over Luigi's usual [hadoop] settings."""
    from luigi_mapreduce.hadoop.client import Hadoop
    from luigi_mapreduce.hadoop.remote import Remote

    def setting(name: str) -> str:
        return str(get_config().get("hadoop", name, ""))

    pairs = (each.partition("=") for each in (*job.jobconfs(), *shlex.split(job.hadoop_properties)))
    properties = {name: value for name, _, value in pairs}
    if queue := job.queue or setting("pool"):
        properties["mapreduce.job.queuename"] = queue
    if counts := properties.keys() & {"mapreduce.job.reduces", "mapred.reduce.tasks"}:
        raise RunError(f"Set the number of reducers with --partitions, not with {counts.pop()}.")
    if is_hdfs(result) and (job.format not in ("", "tsv") or job._feeds_typed_rows):
        raise RunError(
            "A result on HDFS is text alone: --format, and typed rows for a next job, need a local --output."
        )
    return Remote(
        Hadoop(setting("command"), setting("streaming-jar"), properties),
        [path.rstrip("/") for path in inputs if is_hdfs(path)],
        result.rstrip("/") if is_hdfs(result) else None,
        job.node_python or setting("python-executable") or "python{}.{}".format(*sys.version_info),
        setting("staging"),
    )


def _pack(assignment: "Assignment") -> "Cargo":
    import cloudpickle

    from luigi_mapreduce.hadoop import archives
    from luigi_mapreduce.hadoop.request import Cargo

    job, code = assignment.job, assignment.code
    side_files = {path: f"side-files/{number}/{Path(path).name}" for number, path in enumerate(assignment.side_files)}
    others = {
        place: file for path, name in side_files.items() for place, file in archives.tree(Path(path), name).items()
    }
    # Where the job's code may look for a side file: as JobTask placed it, and at its relative path.
    links = [each for each in job.extra_files() if isinstance(each, tuple | list)]
    links += [(path, link) for path in side_files for link in (path, Path(path).name)]
    for module in job.extra_modules():
        source = Path(getattr(module, "__path__", [module.__file__])[0])
        others |= archives.tree(source, "/".join([*module.__name__.split(".")[:-1], source.name]))
    return Cargo(
        cloudpickle.dumps(partial(_kernel_on_node, job, assignment.takes_typed_rows, links)),
        archives.code({name: module.path for name, module in code.modules.items()}, others),
        archives.libraries(code.libraries),
        side_files,
    )


def _kernel_on_node(
    job: "Job", typed_rows: bool, links: list[Any], budget: Budget, side_files: Mapping[str, str]
) -> Kernel:
    job._side_files_on_node = side_files
    for path, link in links:
        if not os.path.isabs(link) and ".." not in Path(link).parts:
            Path(link).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(side_files[os.fspath(path)], os.path.normpath(link))
    return job.kernel(typed_rows, budget)
