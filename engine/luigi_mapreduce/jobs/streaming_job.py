"""Existing Hadoop Streaming programs as a job."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
from luigi_mapreduce.jobs.commands import Command, named_files
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.options import Option, Repeated, whole_number
from luigi_mapreduce.kernels import contract
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.kernels.contract import Contract
from luigi_mapreduce.kernels.programs import LOCALE_VARIABLES, MACHINE_VARIABLES, POSITION_VARIABLE, Program, Workspace

IDENTITIES = ("org.apache.hadoop.mapred.lib.IdentityMapper", "org.apache.hadoop.mapred.lib.IdentityReducer")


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


@dataclass(frozen=True)
class Environment:
    """What all of a job's programs run under."""

    contract: Contract
    variables: dict[str, str]
    knows_positions: bool


class ContractJob(Job):
    """The base of the jobs that keep Hadoop Streaming's contract themselves, so that it holds on both backends."""

    cmdenv = Repeated(_variable, "NAME=VALUE, for the programs' environment. It may be given many times.", secret=True)

    _is_base = True
    _environment: Environment
    _map_commands: dict[str, Command]
    _reduce_command: Command | None

    def outside_state(self, of_map: bool) -> dict[str, str]:
        commands = [*self._map_commands.values(), *filter(None, [None if of_map else self._reduce_command])]
        names = (*LOCALE_VARIABLES, *(MACHINE_VARIABLES if commands else ()))
        variables = {f"${name}": digest(os.fsencode(os.environ[name])) for name in names if name in os.environ}
        return variables | {path: each for command in commands for path, each in command.installed_digests().items()}

    def cluster_properties(self) -> dict[str, str]:
        return contract.for_cluster(self.properties())

    def notes(self, counters: Counters) -> list[str]:
        given = contract.with_new_names(self.properties())
        if contract.COMPARATOR_OPTIONS in given and contract.COMPARATOR not in given:
            return [f"As in Hadoop, {contract.COMPARATOR_OPTIONS} does nothing without {contract.COMPARATOR}."]
        return []

    def _environment_for(self, properties: Mapping[str, str], readers: Iterable[Command]) -> Environment:
        """`readers` are what runs in a map task."""
        properties = contract.with_new_names(properties)
        if self.partitions:
            properties[contract.REDUCERS] = str(self.partitions)
        locale = {name: os.environ[name] for name in LOCALE_VARIABLES if name in os.environ}
        return Environment(
            Contract.of(properties),
            locale | contract.as_variables({contract.REDUCERS: "1"} | properties) | self._cmdenv(),
            # Otherwise a new file would renumber the splits after it, and they would all be mapped again.
            knows_positions=any(each.mentions(POSITION_VARIABLE) for each in readers),
        )

    def _command(self, role: str) -> Command | None:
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
    reducer = Option(_command, "", "The reducer's command. Without one, the mapper's lines are the result.")
    files = Option(str, "", "Other files that the programs open or import, separated by commas; path#name renames one.")
    key_fields = Option(whole_number(1), 1, "How many tab-separated fields of a line are its key.")
    partition_fields = Option[int | None](whole_number(1), None, "How many of those choose its reducer. Default: all.")

    def init_local(self) -> None:
        commands = self._commands()
        self._reduce_command = commands.pop("reducer", None)
        self._map_commands, self._has_reducer = commands, self._reduce_command is not None
        self._environment = self._environment_for(self._all_properties(), commands.values())

    def extra_files(self) -> list[str]:
        return sorted({path for command in self._commands().values() for path in command.files.values()})

    def reducer_only(self) -> set[str]:
        files = {role: set(command.files.values()) for role, command in self._commands().items()}
        return {"reducer", "_reduce_command", *files.pop("reducer", set()).difference(*files.values())}

    def kernel(self, typed_rows: bool, budget: Budget) -> Kernel:
        from luigi_mapreduce.kernels.streaming import Filters, StreamingKernel

        def program(role: str) -> Program | None:
            if not (command := self._command(role)):
                return None
            workspace = Workspace(self._here(command.files), self._environment.variables)
            return Program(role, command.words, workspace, self._environment.contract.highest_exit_code)

        filters = Filters(*map(program, Filters._fields))
        return StreamingKernel(filters, self._environment.contract, self._environment.knows_positions, budget)

    def _all_properties(self) -> dict[str, str]:
        """With those that our own flags stand for."""
        properties = dict(self.properties())
        if self.key_fields > 1:
            properties[contract.KEY_FIELDS] = str(self.key_fields)
        if self.partition_fields:
            if self.partition_fields > Contract.of(properties).map_output.fields:
                raise RunError("--partition-fields cannot be more than --key-fields.")
            properties[contract.PARTITIONER_OPTIONS] = f"-k1,{self.partition_fields}"
        return properties

    def _commands(self) -> dict[str, Command]:
        """Each program that runs, by its role."""
        texts = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        asked = Contract.of(self._all_properties())
        if self.reducer == "NONE" or asked.reducers == 0:
            texts = {"mapper": self.mapper}
        elif not self.reducer and (self.combiner or asked.reducers or asked.comparator):
            texts["reducer"] = "cat"  # Hadoop's identity reducer, since the job asks for a shuffle.
        listed = named_files(filter(None, map(str.strip, self.files.split(","))))
        return {role: Command.of(text, listed, self._cmdenv().get("PATH")) for role, text in texts.items() if text}
