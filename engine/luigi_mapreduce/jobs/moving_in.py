"""What a record job needs to stand in for Luigi's `JobTask`, and a word for those who write it as an mrjob job."""

import inspect
import json
from collections.abc import Iterable
from typing import IO, Any

import luigi
from luigi.task import flatten

from luigi_mapreduce.errors import RunError

ROLES = ("mapper", "combiner", "reducer")
RENAMED = {f"{role}_{hook}": f"{hook}_{role}" for role in ROLES for hook in ("init", "final")}
RENAMED["SORT_VALUES"] = "sort_values"
REPLACED = {
    **{
        f"{role}_{hook}": "only MrJob runs a command"
        for role in ROLES
        for hook in ("cmd", "pre_filter")
    },
    "mapper_raw": "only MrJob hands a mapper whole files",
    "configure_args": "declare Luigi parameters",
    "INPUT_PROTOCOL": "set input_format",
    "OUTPUT_PROTOCOL": "yield the fields to write, or define writer()",
}
AS_IT_IS = (
    "Or keep it an MRJob, and run its file as it is: luigi --module tasks MrJob --script FILE."
)


class JobTaskMethods:
    """The members of `luigi.contrib.hadoop.JobTask` that its subclasses call or set."""

    data_interchange_format = "python"
    """With "json", each field of the result is written as JSON."""

    def input_hadoop(self: Any) -> Any:
        """The outputs of `requires_hadoop()`."""
        return luigi.task.getpaths(self.requires_hadoop())

    def writer(
        self, outputs: Iterable[Any], stdout: IO[str], stderr: IO[str] | None = None
    ) -> None:
        """Override this to print the result yourself. `outputs` is all that the reducer yields."""
        text = json.dumps if self.data_interchange_format == "json" else str
        for output in outputs:
            print(*map(text, flatten(output)), sep="\t", file=stdout)

    @property
    def has_own_writer(self) -> bool:
        """Whether `writer` must print the result, since it would not print it as we do."""
        return (
            type(self).writer is not JobTaskMethods.writer or self.data_interchange_format == "json"
        )


def check_not_mrjob(job: Any, base: type, mapper_gets_lines: bool) -> None:
    """Refuse a job with a member that mrjob would call and we would not, since its result would be silently wrong."""
    # A job that has our name too may be calling the other itself.
    advice = {
        old: f"rename it {new}"
        for old, new in RENAMED.items()
        if getattr(type(job), new) is getattr(base, new)
    }
    advice |= REPLACED
    if inspect.ismethod(getattr(job, "steps", None)):
        advice["steps"] = "make each step a job, and chain them with requires()"
    faults = [
        f"{job.task_family}.{name} is mrjob's: {what}."
        for name, what in advice.items()
        if hasattr(job, name)
    ]
    parameters = inspect.signature(job.mapper).parameters.values()
    needed = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind < each.VAR_POSITIONAL
    ]
    if mapper_gets_lines and len(needed) == 2:
        faults.append(
            f"{job.task_family}.mapper gets no key here: write mapper(self, {needed[1]})."
        )
    if faults:
        raise RunError("\n".join([*faults, AS_IT_IS]))
