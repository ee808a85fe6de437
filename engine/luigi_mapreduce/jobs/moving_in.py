"""What a record job needs to stand in for Luigi's `JobTask`, and advice for mrjob's users."""

import inspect
from collections.abc import Iterable
from typing import IO, Any

import luigi
from luigi.task import flatten

from luigi_mapreduce.dag.kind import hook
from luigi_mapreduce.errors import RunError, excerpt

ROLES = ("mapper", "combiner", "reducer")
RENAMED = {f"{role}_{when}": f"{when}_{role}" for role in ROLES for when in ("init", "final")}
RENAMED["SORT_VALUES"] = "sort_values"
REPLACED = {
    **{
        f"{role}_{kind}": "only MrJob runs a command"
        for role in ROLES
        for kind in ("cmd", "pre_filter")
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
    """With "json", the reducer yields text, which is written as it is, less any empty field."""

    def input_hadoop(self: Any) -> Any:
        """The outputs of `requires_hadoop()`."""
        return luigi.task.getpaths(self.requires_hadoop())

    def writer(
        self, outputs: Iterable[Any], stdout: IO[str], stderr: IO[str] | None = None
    ) -> None:
        """Override this to print the result yourself. `outputs` is all that the reducer yields."""
        for output in outputs:
            fields = flatten(output)
            if self.data_interchange_format == "json":
                fields = _serialized(fields)
            print(*fields, sep="\t", file=stdout)


def has_own_writer(job: Any) -> bool:
    """Return True if `writer` must print the result, since it would not print it as we do."""
    is_overridden = callable(hook(job, "writer")) and type(job).writer is not JobTaskMethods.writer
    return is_overridden or job.data_interchange_format == "json"


def _serialized(fields: Iterable[Any]) -> list[str]:
    """Return the fields that a JobTask writes in its json format, where they are already text."""
    written = list(filter(None, fields))
    for field in written:
        if not isinstance(field, str):
            raise RunError(
                f'With data_interchange_format = "json" each field of the result must be text, '
                f"but the job yielded {excerpt(field)}. Yield json.dumps(value) in its place."
            )
    return written


def check_not_mrjob(job: Any, base: type, mapper_gets_lines: bool) -> None:
    """Refuse a job with a member that only mrjob would call, since its result would be wrong."""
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
        if hook(job, name) is not None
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
