"""Which backend a job runs on, and that backend's settings, from options and Luigi's config."""

import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import luigi
from luigi.configuration import get_config
from luigi.task import flatten

from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.dag.memoizing import memoized_methods
from luigi_mapreduce.dag.result_check import check_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.options import Option
from luigi_mapreduce.runners.hadoop.client.paths import goes_to_hadoop, needs_hadoop, scheme_of


def choose(job: Any, inputs: Sequence[str], result: str) -> tuple[str, Mapping[str, object]]:
    """Return the name of the job's backend, and its options."""
    on_cluster = list(filter(needs_hadoop, [*inputs, result]))
    # A job whose own targets are on the cluster goes there unasked, as a JobTask did.
    was_typed = any(map(needs_hadoop, _typed_paths(job)))
    if job.backend == "hadoop" or (on_cluster and not job.backend and not was_typed):
        _check_fits_cluster(job, inputs, result)
        return "hadoop", _hadoop_options(job, result)
    if on_cluster:
        raise RunError(f"{on_cluster[0]} is on Hadoop's file system. Add --backend hadoop.")
    scheduler = _setting(job, "dask_scheduler")
    if _setting(job, "backend") == "dask" or (scheduler and not job.backend):
        _check_fits_dask(job)
        scheduler = scheduler or get_config().get("mapreduce", "dask_scheduler", "")
        return "dask", {"scheduler": scheduler, "cores": _setting(job, "cores")}
    return "local", {}


def is_on_cluster(job: Any, path: str) -> bool:
    """Return True if the job leaves this path to its backend to read or write."""
    return goes_to_hadoop(path) if job.backend == "hadoop" else needs_hadoop(path)


def _check_fits_cluster(job: Any, inputs: Sequence[str], result: str) -> None:
    """Refuse a job that would be promised something which the cluster cannot give."""
    if goes_to_hadoop(result) and check_of(job):
        raise RunError(
            f"{job.task_family}.check_result needs the rows here, but {result} is on the cluster. "
            "Give the job a local output."
        )
    if memoized_methods(job):
        advice = "Give --backend local"
        if on_cluster := list(filter(needs_hadoop, [*inputs, result])):
            advice += f", and a local path for {on_cluster[0]} (`hadoop fs -get` and `-put` copy)"
        raise RunError(
            f"{job.task_family} has a @memoized mapper, whose answers Hadoop cannot keep. "
            f"{advice}. Or take @memoized off and pay for the records in every run: "
            "a @batched mapper must then yield nothing where it yields None."
        )


def _setting(job: Any, name: str) -> Any:
    """Return one of our options, unless a parameter of the user's has its name."""
    declared = getattr(type(job), name)
    is_users = isinstance(declared, luigi.Parameter) and not isinstance(declared, Option)
    return "" if is_users else getattr(job, name)


def _check_fits_dask(job: Any) -> None:
    if not find_spec("distributed"):
        raise RunError("--backend dask needs Dask: pip install 'luigi-mapreduce[dask]'")
    if memoized_methods(job):
        raise RunError(
            f"{job.task_family} has a @memoized mapper, whose answers Dask's workers cannot share. "
            "Give --backend local. Or take @memoized off and pay for every record of a split that "
            "changes: a @batched mapper must then yield nothing where it yields None."
        )


def _typed_paths(job: Any) -> list[str]:
    return list(map(str, flatten([job.input_path, job.output_path])))


def _hadoop_options(job: Any, result: str) -> dict[str, object]:
    """Lay the job's options over Luigi's usual [hadoop] settings."""
    from luigi_mapreduce.runners.hadoop.client.commands import Hadoop

    properties = kind_of(job).cluster_properties()
    if queue := job.queue or _hadoop_setting("pool"):
        properties["mapreduce.job.queuename"] = queue
    if counts := properties.keys() & {"mapreduce.job.reduces", "mapred.reduce.tasks"}:
        raise RunError(f"Set the number of reducers with --partitions, not with {counts.pop()}.")
    command, jar = _hadoop_setting("command"), _hadoop_setting("streaming-jar")
    # An HdfsTarget with no host is on the default file system, even if that is the local disk.
    # A URL that was typed never is.
    for path in filter(goes_to_hadoop, _typed_paths(job)):
        if scheme_of(Hadoop(command, jar, properties).resolve(path)) == "file":
            raise RunError(
                f"{path} is on HDFS, but this Hadoop has only local files. "
                "Name a NameNode: hdfs://HOST/..."
            )
    same_python = "python{}.{}".format(*sys.version_info)
    return {
        "command": command,
        "streaming_jar": jar,
        "properties": properties,
        "result": result.rstrip("/") if goes_to_hadoop(result) else None,
        "node_python": job.node_python or _hadoop_setting("python-executable") or same_python,
        "staging": _hadoop_setting("staging"),
    }


def _hadoop_setting(name: str) -> str:
    return str(get_config().get("hadoop", name, ""))
