"""What StreamingJob and MrJob share: both run filters of lines under Hadoop Streaming's contract.

The command's process settles a plan, which is plain data: the commands, their files and their
environment. A task builds its kernel from that plan, here or on a node.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag.kind import JobKind, kind_of
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.options import Repeated

if TYPE_CHECKING:
    from luigi_mapreduce.jobs.commands import ProgramPlan

PLAN = "_mapreduce_plan"


def _variable(text: str) -> str:
    if text.find("=") < 1:
        raise ValueError("give NAME=VALUE")
    return text


class ContractKind(JobKind):
    """The engine's view of a job that runs under Streaming's contract."""

    @abstractmethod
    def plan(self) -> "ProgramPlan":
        """Settle what the job's tasks run. This looks at the user's files."""

    def settle(self) -> None:
        """Leave the plan on the job, so that it goes wherever the job is sent."""
        vars(self.job)[PLAN] = self.plan()

    @property
    def settled(self) -> Any:
        """Return the plan that the command's process made."""
        return vars(self.job)[PLAN]

    def reducer_only(self) -> set[str]:
        """Return the reducer's command, and the files that no other command gets."""
        return {"reducer", PLAN, *self.settled.reducers_own_files()}

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Hash the plan, as far as it bears on a stage."""
        state: dict[str, str] = self.settled.hashes(of_map)
        return state

    def cluster_properties(self) -> dict[str, str]:
        """Leave out those that the kernel honours, or Hadoop would apply them to our own lines."""
        from luigi_mapreduce.kernels.streaming import contract

        return contract.for_cluster(self.properties())

    def cmdenv(self) -> dict[str, str]:
        """Return the variables of `--cmdenv`."""
        return dict(each.split("=", 1) for each in self.job.cmdenv)

    def located(self, files: Mapping[str, str]) -> dict[str, str]:
        """Return where some side files are on the machine that runs the task."""
        return {name: self.job.side_file(path) for name, path in files.items()}

    def notes_on(self, properties: Mapping[str, str]) -> list[str]:
        """Return a note for each of the job's properties that has no effect."""
        from luigi_mapreduce.jobs import backends, resolve
        from luigi_mapreduce.kernels.streaming import contract

        given = contract.with_new_names(properties)
        notes = []
        if contract.COMPARATOR_OPTIONS in given and contract.COMPARATOR not in given:
            notes.append(
                f"As in Hadoop, {contract.COMPARATOR_OPTIONS} does nothing "
                f"without {contract.COMPARATOR}."
            )
        compresses = given.get(contract.COMPRESS, "").strip().lower() == "true"
        if compresses and not backends.is_on_cluster(self.job, resolve.result_path(self.job)):
            notes.append(
                f"{contract.COMPRESS} was ignored, since the result is not on the cluster. "
                "To compress it, give the job an output() whose name ends in .gz."
            )
        return notes


class ContractJob(Job):
    """The base of the jobs that keep Streaming's contract themselves, on every backend."""

    cmdenv = Repeated(
        _variable,
        "NAME=VALUE, for the programs' environment. It may be given many times.",
        secret=True,
    )

    _is_base = True

    def extra_files(self) -> list[str]:
        """Return the files that are listed, and those that a command names."""
        return _kind(self).plan().side_files()

    def notes(self, counters: Counters) -> list[str]:
        """Return a note for each setting that has no effect."""
        return list(_kind(self).settled.notes)


def _kind(job: ContractJob) -> ContractKind:
    kind = kind_of(job)
    assert isinstance(kind, ContractKind)
    return kind
