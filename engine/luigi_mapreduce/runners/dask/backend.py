"""Dask as a backend."""

from luigi_mapreduce.runners.base import Backend, RunContext, Runner


class DaskBackend(Backend):
    """Sends a job's tasks to a Dask cluster."""

    has_own_scheduler = True
    imposes_variables = True
    outlook = "It would run on Dask, and reuse the work files that still hold."

    def runner(self, context: RunContext) -> Runner:
        """Return a runner with one task here, which sees the job through on the cluster."""
        from luigi_mapreduce.runners.dask.runner import DaskRunner

        return DaskRunner(self.spec, context)
