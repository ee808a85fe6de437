"""Existing Hadoop Streaming programs as a job.

What only its run needs is imported late, to keep every command's start short.
"""

from typing import TYPE_CHECKING

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.contract_job import ContractJob, ContractKind
from luigi_mapreduce.jobs.options import Option, whole_number
from luigi_mapreduce.kernels.streaming.command import split_command
from luigi_mapreduce.plan import Source

if TYPE_CHECKING:
    from luigi_mapreduce.jobs.commands import ProgramPlan
    from luigi_mapreduce.kernels.base import Kernel
    from luigi_mapreduce.kernels.streaming.contract import Contract

IDENTITIES = (
    "org.apache.hadoop.mapred.lib.IdentityMapper",
    "org.apache.hadoop.mapred.lib.IdentityReducer",
)


def _command(text: str) -> str:
    words = split_command(text)
    if not words:
        raise ValueError("give a command")
    if text in IDENTITIES:
        return "cat"
    if text == "aggregate" or words[0].startswith("org.apache.hadoop."):
        raise ValueError("that is one of Hadoop's Java classes, and only a command can run here")
    return text


class StreamingKind(ContractKind):
    """The engine's view of a StreamingJob."""

    @property
    def sets_program_environment(self) -> bool:
        """Return True, since every program is started by us."""
        return True

    def plan(self) -> "ProgramPlan":
        """Settle the commands, their files and their environment."""
        from luigi_mapreduce.jobs.commands import CommandLine, Environment, ProgramPlan, named_files
        from luigi_mapreduce.kernels.streaming.contract import Contract

        properties = self._properties_with_flags()
        files = named_files(_entries(self.job.files))
        archives = named_files(_entries(self.job.archives))
        commands = {
            role: CommandLine.of(split_command(text), files, archives)
            for role, text in self._command_texts(Contract.of(properties)).items()
        }
        of_map = [command for role, command in commands.items() if role != "reducer"]
        environment = Environment.of(properties, self.job.partitions, self.cmdenv(), of_map)
        return ProgramPlan(commands, files, archives, environment, self.notes_on(properties))

    def kernel(self, source: Source, budget: Budget) -> "Kernel":
        """Return what runs the commands."""
        from luigi_mapreduce.kernels.streaming.kernel import Filters, StreamingKernel
        from luigi_mapreduce.kernels.streaming.programs import Program
        from luigi_mapreduce.kernels.streaming.workspace import Workspace

        plan: ProgramPlan = self.settled
        environment = plan.environment
        archives = self.located(plan.archives)
        highest_exit_code = environment.contract.highest_exit_code
        programs = {}
        for role, command in plan.commands.items():
            workspace = Workspace(self.located(command.files), environment.variables, archives)
            programs[role] = Program(role, command.words, workspace, highest_exit_code)
        filters = Filters(*map(programs.get, Filters._fields))
        return StreamingKernel(filters, environment.contract, environment.knows_positions, budget)

    def _properties_with_flags(self) -> dict[str, str]:
        """Return the job's properties, with those that our own flags stand for."""
        from luigi_mapreduce.kernels.streaming import contract

        properties = self.properties()
        if self.job.key_fields > 1:
            properties[contract.KEY_FIELDS] = str(self.job.key_fields)
        if self.job.partition_fields:
            if self.job.partition_fields > contract.Contract.of(properties).map_output.fields:
                raise RunError("--partition-fields cannot be more than --key-fields.")
            properties[contract.PARTITIONER_OPTIONS] = f"-k1,{self.job.partition_fields}"
        return properties

    def _command_texts(self, asked: "Contract") -> dict[str, str]:
        """Return the command of each role that has one."""
        job = self.job
        texts = {"mapper": job.mapper, "combiner": job.combiner, "reducer": job.reducer}
        if job.reducer == "NONE" or asked.reducers == 0:
            texts = {"mapper": job.mapper}
        elif not job.reducer and (job.combiner or asked.reducers or asked.comparator):
            texts["reducer"] = "cat"  # Hadoop's identity reducer, since the job asks for a shuffle.
        return {role: text for role, text in texts.items() if text}


class StreamingJob(ContractJob):
    """Runs any Hadoop Streaming mapper and reducer, unchanged."""

    mapper = Option(_command, "cat", "The mapper's command, as in 'python3 mapper.py'.")
    combiner = Option(_command, "", "The combiner's command.")
    reducer = Option(
        _command, "", "The reducer's command. Without one, the mapper's lines are the result."
    )
    files = Option(
        str,
        "",
        "Other files that the programs open or import, separated by commas; path#name renames one.",
    )
    key_fields = Option(whole_number(1), 1, "How many tab-separated fields of a line are its key.")
    partition_fields = Option[int | None](
        whole_number(1), None, "How many of those choose its reducer. Default: all."
    )
    archives = Option(
        str, "", "Zip, jar and tar files to unpack for the programs, listed as --files are."
    )

    _job_kind = StreamingKind


def _entries(text: str) -> list[str]:
    """Return the entries of a list with commas.

    >>> _entries("a, b#c,")
    ['a', 'b#c']
    """
    return [entry.strip() for entry in text.split(",") if entry.strip()]
