"""An existing mrjob script as a job, with a task for each of its steps."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import ALWAYS_SHOWN, Counters, summed
from luigi_mapreduce.dag import invocation
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs import resolve
from luigi_mapreduce.jobs.contract_job import ContractJob, ContractKind
from luigi_mapreduce.jobs.options import Option, whole_number
from luigi_mapreduce.plan import Source
from luigi_mapreduce.runners.hadoop.client.paths import needs_hadoop
from luigi_mapreduce.storage.output import COUNTERS

if TYPE_CHECKING:
    from luigi_mapreduce.jobs.mrjob_plan import ScriptPlan, StepPlan
    from luigi_mapreduce.kernels.base import Kernel
    from luigi_mapreduce.kernels.streaming.programs import Filter
    from luigi_mapreduce.kernels.streaming.workspace import Workspace

STEPS = "_steps"
STEPS_OWN_GROUPS = {group for group, _ in ALWAYS_SHOWN}
# From Python 3.12, mrjob needs these in place of modules that the standard library dropped.
STAND_INS = {"distutils": "setuptools", "pipes": "pipes"}


def _arguments(text: str) -> str:
    shlex.split(text)
    return text


@lru_cache
def _script_plan(
    _invocation: object, _folder: str, script: str, arguments: str, is_on_hadoop: bool
) -> "ScriptPlan":
    """Ask a script for its plan once in each command, since it may be slow to load."""
    from luigi_mapreduce.jobs.mrjob_plan import read_plan

    return read_plan(script, shlex.split(arguments), is_on_hadoop)


class MrJobKind(ContractKind):
    """The engine's view of one step of an mrjob script."""

    @property
    def sets_program_environment(self) -> bool:
        """Return False if the script runs, since a program that it starts gets every variable."""
        return all("command" in each for each in self.settled.step.filters.values())

    def libraries(self) -> list[str]:
        """Return mrjob, which takes half a second to import."""
        return ["mrjob.job"]

    def earlier_step(self) -> Any:
        """Return the step before, unless this is the first."""
        try:
            index = self._index(self._script())
        except RunError:
            return None  # The run meets the error again, and says it.
        return self._job_of_step(index) if index else None

    def has_default_result(self) -> bool:
        """Return True for a step that was asked for, since a subclass's target is the last's."""
        return bool(self.job.step)

    def properties(self) -> dict[str, str]:
        """Return the script's jobconf for this step, under --hadoop-properties."""
        return self._properties(self._script())

    def plan(self) -> "StepPlan":
        """Settle this step's filters, their files and their environment."""
        from luigi_mapreduce.jobs.commands import CommandLine, Environment
        from luigi_mapreduce.jobs.mrjob_plan import StepPlan

        script = self._script()
        index = self._index(script)
        step = script.steps[index]
        properties = self._properties(script)
        commands = step.commands(script.files, script.archives)
        of_map = [command for role, command in commands.items() if role != "reducer"]
        of_map.append(CommandLine([], script.files))
        cmdenv = script.cmdenv | self.cmdenv()
        earlier_folder = resolve.sink_of(self._job_of_step(index)).folder if index else None
        return StepPlan(
            commands,
            script.files,
            script.archives,
            Environment.of(properties, self.job.partitions, cmdenv, of_map),
            [*self.notes_on(properties), *script.notes],
            script.script,
            step,
            script.packages,
            earlier_folder,
        )

    def kernel(self, source: Source, budget: Budget) -> "Kernel":
        """Return what runs this step."""
        from luigi_mapreduce.kernels.mrjob.kernel import MrJobKernel
        from luigi_mapreduce.kernels.streaming.contract import Contract
        from luigi_mapreduce.kernels.streaming.kernel import Filters

        plan: StepPlan = self.settled
        contract = plan.environment.contract
        filters = Filters(*(self._filter(role, budget) for role in Filters._fields))
        has_default_shuffle = replace(contract, mappers=None, least_split=0) == Contract.of({})
        return MrJobKernel(
            filters,
            contract,
            plan.environment.knows_positions,
            budget,
            plan.step.index,
            plan.step.sorts_values,
            plan.step.reduces_each_key_alone and has_default_shuffle,
        )

    def earlier_counters(self) -> Counters:
        """Return the script's own counters, up to the step before."""
        folder = self.settled.earlier_folder
        if not folder:
            return Counters()
        groups = json.loads((folder / COUNTERS).read_bytes())
        own = {group: counts for group, counts in groups.items() if group not in STEPS_OWN_GROUPS}
        return summed([own])

    def _filter(self, role: str, budget: Budget) -> "Filter | None":
        from luigi_mapreduce.kernels.mrjob.step import ScriptFilter
        from luigi_mapreduce.kernels.streaming.programs import Program

        plan: StepPlan = self.settled
        contract = plan.environment.contract
        described = plan.step.filters.get(role)
        if described is None or (role == "reducer" and contract.reducers == 0):
            return None
        program = None
        if command := plan.commands.get(role):
            # A pre-filter such as grep exits with 1 when it lets nothing through.
            highest_exit_code = max(contract.highest_exit_code, "pre_filter" in described)
            workspace = self._workspace(command.files)
            program = Program(role, command.words, workspace, highest_exit_code)
        if "command" in described:
            return program
        # Here the script runs where it is. On a node it runs from the task's folder.
        path = plan.files[plan.script.path]
        script = plan.script
        if self.job.side_file(path) == path:
            script = replace(script, path=path)
        opens_file = plan.step.opens_files and role == "mapper"
        workspace = self._workspace(plan.files)
        return ScriptFilter(role, script, plan.step.index, workspace, budget, program, opens_file)

    def _workspace(self, files: Mapping[str, str]) -> "Workspace":
        from luigi_mapreduce.kernels.streaming.workspace import Workspace

        plan: StepPlan = self.settled
        archives = self.located(plan.archives)
        return Workspace(self.located(files), plan.environment.variables, archives)

    def _script(self) -> "ScriptPlan":
        job = self.job
        here = invocation.current()
        invocation_id = here.id if here else object()
        is_on_hadoop = job.backend == "hadoop" or needs_hadoop(resolve.result_path(job))
        return _script_plan(invocation_id, os.getcwd(), job.script, job.script_args, is_on_hadoop)

    def _properties(self, script: "ScriptPlan") -> dict[str, str]:
        from luigi_mapreduce.kernels.streaming.contract import with_new_names

        return script.steps[self._index(script)].properties | with_new_names(super().properties())

    def _index(self, script: "ScriptPlan") -> int:
        """Return which step this job is, counting from 0."""
        number: int = self.job.step or len(script.steps)
        if number > len(script.steps):
            raise RunError(f"--step {number}: {self.job.script} has only {len(script.steps)}.")
        return number - 1

    def _job_of_step(self, number: int) -> Any:
        """Return an earlier step. It has a folder of its own, on the cluster if the last has."""
        job = self.job
        result = resolve.result_path(job)
        changes = {}
        if job.step and job.output_path.endswith(f"{STEPS}/{job.step}"):
            folder = os.path.dirname(job.output_path)
        elif needs_hadoop(result):
            parent, _, name = result.rstrip("/").rpartition("/")
            folder = f"{parent}/_{name}{STEPS}"
            changes["backend"] = "hadoop"
        else:
            folder = os.path.join(resolve.sink_of(job).folder, STEPS)
        return job.clone(step=number, output_path=f"{folder}/{number}", **changes)


class MrJob(ContractJob):
    """Runs an mrjob script, unchanged."""

    script = Option(os.path.expanduser, "", "The file that defines the MRJob and runs it.")
    script_args = Option(
        _arguments, "", "The script's own arguments, as in --script-args='--min-df 1'."
    )
    step = Option[int | None](whole_number(1), None, "Stop after this step. Default: the last.")

    _job_kind = MrJobKind

    def extra_modules(self) -> list[ModuleType]:
        """Return mrjob, and what the script imports."""
        names = {"mrjob", *MrJobKind(self).settled.packages}
        names |= {new for old, new in STAND_INS.items() if old not in sys.stdlib_module_names}
        return list(map(import_module, sorted(names)))
