"""Hadoop as a backend: which of a job's paths are on the cluster, and their versions."""

from functools import cached_property
from typing import Any

from luigi_mapreduce.plan import Source
from luigi_mapreduce.runners.base import Backend, RunContext, Runner
from luigi_mapreduce.runners.hadoop.client.commands import Hadoop
from luigi_mapreduce.runners.hadoop.client.paths import goes_to_hadoop
from luigi_mapreduce.runners.hadoop.cluster import Cluster


class HadoopBackend(Backend):
    """Sends a job through Hadoop Streaming."""

    has_own_scheduler = True
    outlook = (
        "It would submit a Hadoop job, unless one has already run this code on the same content."
    )

    @cached_property
    def cluster(self) -> Cluster:
        """Return the job's place on the cluster."""
        options: Any = self.spec.backend_options
        hadoop = Hadoop(options["command"], options["streaming_jar"], options["properties"])
        return Cluster(hadoop, options["result"], options["node_python"], options["staging"])

    def runner(self, context: RunContext) -> Runner:
        """Return a runner that maps, shuffles and reduces in one Hadoop job."""
        from luigi_mapreduce.runners.hadoop.runner import HadoopRunner

        return HadoopRunner(self.spec, context, self.cluster)

    def reads_in_place(self, path: str) -> bool:
        """Return True for a path on any of the cluster's file systems."""
        return goes_to_hadoop(path)

    def list_inputs(self, source: Source) -> dict[str, str]:
        """List an input's files on the cluster, which takes two JVMs."""
        paths = [path.rstrip("/") for path in source.paths if goes_to_hadoop(path)]
        if not paths:
            return {}
        return {file.path: file.version for file in self.cluster.list_inputs(paths)}

    @property
    def result_location(self) -> str | None:
        """Return the result's path, if that is on the cluster."""
        return self.cluster.output

    def result_version(self) -> str:
        """List the result on the cluster, which takes one JVM."""
        return self.cluster.output_version()

    def read_manifest(self) -> bytes | None:
        """Fetch the record of the result on the cluster, which takes one JVM."""
        assert self.cluster.result
        return self.cluster.result.read_manifest()

    def write_manifest(self, data: bytes) -> None:
        """Put the record into the result's folder, which takes one JVM."""
        assert self.cluster.result
        self.cluster.result.write_manifest(data)
