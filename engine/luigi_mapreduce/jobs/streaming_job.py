"""Existing Hadoop Streaming programs as a job. What only its run needs is imported late, to keep start-up short."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.dag.kind import JobKind, kind_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.options import Option, Repeated, whole_number

if TYPE_CHECKING:
    from luigi_mapreduce.jobs.commands import CommandLine, Environment
    from luigi_mapreduce.kernels.base import Kernel

IDENTITIES = (
    "org.apache.hadoop.mapred.lib.IdentityMapper",
    "org.apache.hadoop.mapred.lib.IdentityReducer",
)


def _command(text: str) -> str:
    if not (words := shlex.split(text)):
        raise ValueError("give a command")
    if text in IDENTITIES:
        return "cat"
    if text == "aggregate" or words[0].startswith("org.apache.hadoop."):
        raise ValueError("that is one of Hadoop's Java classes, and only a command can run here")
    return text


def _variable(text: str) -> str:
    if text.find("=") < 1:
        raise ValueError("give NAME=VALUE")
    return text


class ContractKind(JobKind):
    """The engine's view of a job that runs under Streaming's contract."""

    def kernel(self, upstream_results: Mapping[str, str], budget: Budget) -> "Kernel":
        """Return what runs the job's filters."""
        kernel: Kernel = self.job._kernel(budget)
        return kernel

    def outside_state(self, of_map: bool) -> dict[str, str]:
        """Hash the programs that stay where they are, and the caller's variables."""
        from luigi_mapreduce.jobs.commands import outside_state

        commands = list(self.job._map_commands.values())
        if self.job._reduce_command and not of_map:
            commands.append(self.job._reduce_command)
        return outside_state(commands)

    def cluster_properties(self) -> dict[str, str]:
        """Leave out those that the kernel honours, or Hadoop would apply them to our own lines."""
        from luigi_mapreduce.kernels.streaming import contract

        return contract.for_cluster(self.properties())


class StreamingKind(ContractKind):
    """The engine's view of a StreamingJob."""

    def reducer_only(self) -> set[str]:
        """Return the reducer's command, and the files that no other command names."""
        commands = self.job._commands()
        files = {role: set(command.files.values()) for role, command in commands.items()}
        of_reducer = files.pop("reducer", set())
        return {"reducer", "_reduce_command", *of_reducer.difference(*files.values())}


class ContractJob(Job):
    """The base of the jobs that keep Hadoop Streaming's contract themselves, so that it holds on both backends."""

    cmdenv = Repeated(
        _variable,
        "NAME=VALUE, for the programs' environment. It may be given many times.",
        secret=True,
    )

    _is_base = True
    _environment: "Environment"
    _map_commands: "dict[str, CommandLine]"
    _reduce_command: "CommandLine | None"

    def notes(self, counters: Counters) -> list[str]:
        """A word on a comparator that was only half asked for."""
        from luigi_mapreduce.kernels.streaming import contract

        given = contract.with_new_names(kind_of(self).properties())
        if contract.COMPARATOR_OPTIONS in given and contract.COMPARATOR not in given:
            return [
                f"As in Hadoop, {contract.COMPARATOR_OPTIONS} does nothing without {contract.COMPARATOR}."
            ]
        return []

    def _command(self, role: str) -> "CommandLine | None":
        return self._reduce_command if role == "reducer" else self._map_commands.get(role)

    def _cmdenv(self) -> dict[str, str]:
        return dict(each.split("=", 1) for each in self.cmdenv)

    def _here(self, files: Mapping[str, str]) -> dict[str, str]:
        """Where the files are on the machine that runs the task."""
        return {name: self.side_file(path) for name, path in files.items()}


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

    _job_kind = StreamingKind

    def init_local(self) -> None:
        """Settle the commands and their environment."""
        from luigi_mapreduce.jobs.commands import Environment

        commands = self._commands()
        self._reduce_command = commands.pop("reducer", None)
        self._map_commands, self._has_reducer = commands, self._reduce_command is not None
        self._environment = Environment.of(
            self._all_properties(), self.partitions, self._cmdenv(), commands.values()
        )

    def extra_files(self) -> list[str]:
        """The files that are listed, and those that a command names."""
        return sorted(
            {path for command in self._commands().values() for path in command.files.values()}
        )

    def _kernel(self, budget: Budget) -> "Kernel":
        """Runs the commands."""
        from luigi_mapreduce.kernels.streaming.kernel import Filters, StreamingKernel
        from luigi_mapreduce.kernels.streaming.programs import Program, Workspace

        def program(role: str) -> Program | None:
            if not (command := self._command(role)):
                return None
            workspace = Workspace(self._here(command.files), self._environment.variables)
            return Program(
                role, command.words, workspace, self._environment.contract.highest_exit_code
            )

        filters = Filters(*map(program, Filters._fields))
        return StreamingKernel(
            filters, self._environment.contract, self._environment.knows_positions, budget
        )

    def _all_properties(self) -> dict[str, str]:
        """With those that our own flags stand for."""
        from luigi_mapreduce.kernels.streaming import contract

        properties = dict(kind_of(self).properties())
        if self.key_fields > 1:
            properties[contract.KEY_FIELDS] = str(self.key_fields)
        if self.partition_fields:
            if self.partition_fields > contract.Contract.of(properties).map_output.fields:
                raise RunError("--partition-fields cannot be more than --key-fields.")
            properties[contract.PARTITIONER_OPTIONS] = f"-k1,{self.partition_fields}"
        return properties

    def _commands(self) -> dict[str, "CommandLine"]:
        """Each program that runs, by its role."""
        from luigi_mapreduce.jobs.commands import CommandLine, named_files
        from luigi_mapreduce.kernels.streaming import contract

        texts = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        asked = contract.Contract.of(self._all_properties())
        if self.reducer == "NONE" or asked.reducers == 0:
            texts = {"mapper": self.mapper}
        elif not self.reducer and (self.combiner or asked.reducers or asked.comparator):
            texts["reducer"] = "cat"  # Hadoop's identity reducer, since the job asks for a shuffle.
        listed = named_files(filter(None, map(str.strip, self.files.split(","))))
        return {
            role: CommandLine.of(text, listed, self._cmdenv().get("PATH"))
            for role, text in texts.items()
            if text
        }
