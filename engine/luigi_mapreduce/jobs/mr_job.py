"""An existing mrjob script as a job, with a task for each of its steps."""

import json
import os
import shlex
import sys
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.counters import ALWAYS_SHOWN, Counters, summed
from luigi_mapreduce.dag import invocation
from luigi_mapreduce.dag.kind import kind_of
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs import resolve
from luigi_mapreduce.jobs.options import Option, whole_number
from luigi_mapreduce.jobs.streaming_job import ContractJob, ContractKind
from luigi_mapreduce.runners.hadoop.client.paths import needs_hadoop
from luigi_mapreduce.storage.output import COUNTERS

if TYPE_CHECKING:
    from luigi_mapreduce.jobs.mrjob_plan import ScriptPlan
    from luigi_mapreduce.kernels.base import Kernel

STEPS = "_steps"
STEPS_OWN_GROUPS = {group for group, _ in ALWAYS_SHOWN}
STAND_INS = {"distutils": "setuptools", "pipes": "pipes"}


def _arguments(text: str) -> str:
    shlex.split(text)
    return text


@lru_cache
def _plan_in(_command: object, _folder: str, script: str, arguments: str) -> "ScriptPlan":
    """A script may be slow to load, so it is asked once in each command."""
    from luigi_mapreduce.jobs.mrjob_plan import read_plan

    return read_plan(script, shlex.split(arguments))


class MrJobKind(ContractKind):
    """The engine's view of one step of an mrjob script."""

    def earlier_step(self) -> Any:
        """Return the step before, unless this is the first."""
        try:
            number = self.job._number(self.job._read())
        except RunError:
            return None  # The run meets it again, and says it.
        return self.job._earlier(number - 1) if number > 1 else None

    def has_default_result(self) -> bool:
        """A subclass's own target is for the last step."""
        return bool(self.job.step)

    def properties(self) -> dict[str, str]:
        """Return the script's jobconf for this step, under --hadoop-properties."""
        from luigi_mapreduce.kernels.streaming.contract import with_new_names

        plan = self.job._read()
        own: dict[str, str] = plan.steps[self.job._number(plan) - 1].properties
        return own | with_new_names(super().properties())

    def earlier_counters(self) -> Counters:
        """Return the script's own counters, up to the step before."""
        if not self.job._earlier_folder:
            return Counters()
        groups = json.loads((self.job._earlier_folder / COUNTERS).read_bytes())
        own = {group: counts for group, counts in groups.items() if group not in STEPS_OWN_GROUPS}
        return summed([own])


class MrJob(ContractJob):
    """Runs an mrjob script, unchanged."""

    script = Option(os.path.expanduser, "", "The file that defines the MRJob and runs it.")
    script_args = Option(
        _arguments, "", "The script's own arguments, as in --script-args='--min-df 1'."
    )
    step = Option[int | None](whole_number(1), None, "Stop after this step. Default: the last.")

    _job_kind = MrJobKind

    def init_local(self) -> None:
        """Settle this step's filters and their environment."""
        from luigi_mapreduce.jobs.commands import CommandLine, Environment

        plan = self._read()
        self._index = self._number(plan) - 1
        step = plan.steps[self._index]
        self._plan, self._step = replace(plan, steps=[], libraries=[]), step
        self._map_commands = step.commands(plan.files, self._cmdenv().get("PATH"))
        self._reduce_command = self._map_commands.pop("reducer", None)
        self._earlier_folder = (
            resolve.sink_of(self._earlier(self._index)).folder if self._index else None
        )
        if plan.java_formats and self.backend == "hadoop":
            raise RunError(
                f"MrJob cannot use the Java class {plan.java_formats[0]}. It reads and writes lines."
            )
        of_map = [CommandLine([], plan.files, []), *self._map_commands.values()]
        self._environment = Environment.of(
            kind_of(self).properties(), self.partitions, self._cmdenv(), of_map
        )

    def extra_files(self) -> list[str]:
        """The script, and all that it asks for."""
        plan = self._read()
        commands = plan.steps[self._number(plan) - 1].commands(plan.files, None).values()
        named = (path for each in commands for path in each.files.values())
        return sorted({*plan.files.values(), *plan.archives.values(), *named})

    def extra_modules(self) -> list[ModuleType]:
        """mrjob, and what the script imports."""
        plan = self._read()
        names = {"mrjob", *plan.libraries, *(name.partition(".")[0] for name in plan.modules)}
        # From Python 3.12, mrjob needs these in place of modules that the standard library dropped.
        names |= {new for old, new in STAND_INS.items() if old not in sys.stdlib_module_names}
        return list(map(import_module, sorted(names)))

    def notes(self, counters: Counters) -> list[str]:
        """A word on each Java class that the script names."""
        ignored = [
            f"The Java class {name} was ignored, as mrjob's local runner does."
            for name in self._plan.java_formats
        ]
        return [*super().notes(counters), *ignored]

    def _kernel(self, budget: Budget) -> "Kernel":
        """Runs this step."""
        from luigi_mapreduce.kernels.mrjob.step import MrJobKernel, Script, ScriptFilter
        from luigi_mapreduce.kernels.streaming.contract import Contract
        from luigi_mapreduce.kernels.streaming.kernel import Filters
        from luigi_mapreduce.kernels.streaming.programs import Filter, Program, Workspace

        plan, step, environment = self._plan, self._step, self._environment

        def workspace(files: dict[str, str]) -> Workspace:
            return Workspace(self._here(files), environment.variables, self._here(plan.archives))

        def filter_for(role: str) -> Filter | None:
            if role not in step.filters or (
                role == "reducer" and environment.contract.reducers == 0
            ):
                return None
            program = None
            if own := self._command(role):
                # A pre-filter such as grep exits with 1 when it lets nothing through.
                highest = max(
                    environment.contract.highest_exit_code, "pre_filter" in step.filters[role]
                )
                program = Program(role, own.words, workspace(own.files), highest)
            if "command" in step.filters[role]:
                return program
            return ScriptFilter(
                role, script, budget, program, step.opens_files and role == "mapper"
            )

        # Here the script runs where it is. On a node it runs from the task's folder, beside its files.
        name = os.path.basename(self.script)
        path = plan.files[name] if self.side_file(plan.files[name]) == plan.files[name] else name
        script = Script(path, plan.arguments, self._index, workspace(plan.files), plan.search_path)
        filters = Filters(*map(filter_for, Filters._fields))
        asked = replace(environment.contract, mappers=None, least_split=0)
        is_free = step.reduces_each_key_alone and asked == Contract.of({})
        return MrJobKernel(
            filters,
            environment.contract,
            environment.knows_positions,
            budget,
            self._index,
            plan.sorts_values,
            is_free,
        )

    def _read(self) -> "ScriptPlan":
        here = invocation.current()
        return _plan_in(here.id if here else object(), os.getcwd(), self.script, self.script_args)

    def _number(self, plan: "ScriptPlan") -> int:
        if self.step and self.step > len(plan.steps):
            raise RunError(f"--step {self.step}: {self.script} has only {len(plan.steps)}.")
        return self.step or len(plan.steps)

    def _earlier(self, number: int) -> "MrJob":
        """The steps before the last write in a folder of their own, on the cluster if the last one does."""
        result, changes = resolve.result_path(self), {}
        if self.step and self.output_path.endswith(f"{STEPS}/{self.step}"):
            folder = os.path.dirname(self.output_path)
        elif needs_hadoop(result):
            parent, _, name = result.rstrip("/").rpartition("/")
            folder, changes = f"{parent}/_{name}{STEPS}", {"backend": "hadoop"}
        else:
            folder = os.path.join(resolve.sink_of(self).folder, STEPS)
        return self.clone(step=number, output_path=f"{folder}/{number}", **changes)  # type: ignore[no-any-return]
