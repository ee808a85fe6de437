"""HadoopJobTask, which stands in for the local Map, Shuffle and Reduce."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from luigi.configuration import get_config

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.stages import Advance, Merge, Split, Stage
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.targets import is_hdfs
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages import merge
from luigi_mapreduce.views.terminal import say

if TYPE_CHECKING:
    from luigi_mapreduce.hadoop.remote import Remote
    from luigi_mapreduce.hadoop.request import Cargo
    from luigi_mapreduce.hadoop.stage import HadoopStage
    from luigi_mapreduce.jobs.assignment import Assignment
    from luigi_mapreduce.jobs.driver import Conductor
    from luigi_mapreduce.jobs.job import Job

# Hadoop counts copying and sorting as the first two thirds of a reduce.
SHUFFLE_SHARE = 2 / 3


class HadoopJobTask(Stage):
    """Sends a job's own mapper, combiner and reducer through Hadoop Streaming. `--backend hadoop` schedules it."""

    task_namespace = ""
    stage = "map"
    active: ClassVar[dict[str, tuple["HadoopStage", "Conductor"]]] = {}

    @property
    def hadoop(self) -> "HadoopStage":
        return self.active[self.run_id][0]

    @property
    def name(self) -> str:
        return self.hadoop.target

    def requires(self) -> list[Stage]:
        return self.each(Split, 1)

    def complete(self) -> bool:
        return self.hadoop.is_done()

    def work(self, advance: Advance) -> None:
        self.hadoop.execute(self)
        self.advance(1, 1)

    def track(self, application: str, url: str) -> None:
        say(f"Hadoop job {application}" + (f": {url}" if url else ""), error=True)
        if url and (visualiser := self.active[self.run_id][1].visualiser):
            visualiser.link(tracking_url=url)

    def advance(self, mapped: float, reduced: float) -> None:
        shares = (mapped, reduced / SHUFFLE_SHARE, (reduced - SHUFFLE_SHARE) / (1 - SHUFFLE_SHARE))
        for stage, share in zip(("map", "shuffle", "reduce"), shares, strict=True):
            self.session.progress.stages[stage].shares[0] = min(1.0, max(0.0, round(share, 2)))


class HadoopMerge(Merge):
    def requires(self) -> list[Stage]:
        return self.each(HadoopJobTask, 1)

    def work(self, advance: Advance) -> None:
        hadoop, store = HadoopJobTask.active[self.run_id][0], self.graph.run.store
        store.remove(set(store.names()) - {self.graph.split, *self.graph.copies, hadoop.target})
        merge.merge(self.graph.run, hadoop.work(), advance)


def run_on_hadoop(conductor: "Conductor", assignment: "Assignment") -> None:
    from luigi_mapreduce.hadoop.remote import RemoteFile
    from luigi_mapreduce.hadoop.stage import HadoopStage

    run, remote = conductor.graph.run, assignment.remote
    assert remote
    files = [RemoteFile.of(path, version) for path, version in run.request.inputs.items() if is_hdfs(path)]
    size = run.input_size + sum(file.size for file in files)
    HadoopJobTask.active[run.store.run_id] = (
        HadoopStage(conductor.graph, remote, files, partial(_pack, assignment)),
        conductor,
    )
    try:
        conductor.build(conductor.tasks(Split, [run.input_size]))
        tasks = conductor.tasks(HadoopJobTask, [size])
        for stage in ("shuffle", "reduce"):
            conductor.session.progress.begin(stage, [size], [tasks[0].complete()])
        conductor.build(tasks)
        conductor.finish(HadoopMerge, size)
    finally:
        del HadoopJobTask.active[run.store.run_id]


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
