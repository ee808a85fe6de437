"""A job's place on a cluster: which Hadoop, and which of its paths."""

from dataclasses import dataclass
from functools import cached_property

from luigi_mapreduce.runners.hadoop.client.commands import Hadoop
from luigi_mapreduce.runners.hadoop.client.listing import ClusterFile, list_files
from luigi_mapreduce.runners.hadoop.client.result import RemoteResult


@dataclass(frozen=True)
class Cluster:
    """Paths are as the user gave them. `output` is None if the result comes to this machine."""

    hadoop: Hadoop
    output: str | None
    node_python: str
    staging: str

    @cached_property
    def result(self) -> RemoteResult | None:
        """Return the result, if it stays on the cluster."""
        return RemoteResult(self.hadoop, self.hadoop.resolve(self.output)) if self.output else None

    def list_inputs(self, paths: list[str]) -> list[ClusterFile]:
        """Return an input's files with their versions, which takes two JVMs."""
        inputs = [self.hadoop.resolve(path) for path in paths]
        return list_files(self.hadoop, inputs, self.result.path if self.result else None)

    def output_version(self) -> str:
        """Return a text that changes when the result does, which takes one JVM."""
        assert self.result
        return self.result.version()
