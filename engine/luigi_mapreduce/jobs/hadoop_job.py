"""Jobs that run on Hadoop unless they are told otherwise."""

from typing import Any

from luigi.task_register import Register

from luigi_mapreduce.dag.kind import JobKind
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.options import Option, one_of
from luigi_mapreduce.jobs.record_job import MapReduceTask


class _RecordJobByDefault(Register):
    def __new__(
        cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **options: Any
    ) -> Any:
        has_kind = any(getattr(base, "_job_kind", JobKind) is not JobKind for base in bases)
        if not has_kind and Job not in bases:
            bases = (*bases, MapReduceTask)
        return super().__new__(cls, name, bases, members, **options)


class HadoopJobTask(Job, metaclass=_RecordJobByDefault):
    """The base of a job that runs through Hadoop Streaming, unless it gets `--backend local`.

    On its own it is the base of a record job, as MapReduceTask is. It may also stand before any
    job, as in `class Nightly(HadoopJobTask, MyJob)`.
    """

    _is_base = True

    backend = Option(
        one_of("local", "dask", "hadoop"),
        "hadoop",
        "Where to map and reduce: local, dask or hadoop.",
    )
