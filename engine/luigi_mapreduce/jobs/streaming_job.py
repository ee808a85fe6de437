"""Existing Hadoop Streaming programs as a job."""

import os
import shlex
from pathlib import Path

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.jobs.job import Job
from luigi_mapreduce.jobs.options import Option, whole_number
from luigi_mapreduce.kernels.base import Kernel


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("give a command")
    return text


class StreamingJob(Job):
    """Runs any Hadoop Streaming mapper and reducer, unchanged."""

    mapper = Option(_command, "cat", "The mapper's command, as in 'python3 mapper.py'.")
    combiner = Option(_command, "", "The combiner's command.")
    reducer = Option(_command, "", "The reducer's command. Without one, the mapper's lines are the result.")
    files = Option(str, "", "Other files that the programs open or import, parted by commas; path#name renames one.")
    key_fields = Option(whole_number(1), 1, "How many tab-separated fields of a line are its key.")
    partition_fields = Option[int | None](whole_number(1), None, "How many of those choose its reducer. Default: all.")

    def init_local(self) -> None:
        self._programs = self._find_programs()

    def extra_files(self) -> list[str]:
        return sorted({path for _, files in self._find_programs().values() for path in files.values()})

    def reducer_only(self) -> set[str]:
        programs = self._find_programs()
        _, files = programs.pop("reducer", ([], {}))
        return {"reducer", *files.values()} - {path for _, others in programs.values() for path in others.values()}

    def kernel(self, typed_rows: bool, budget: Budget) -> Kernel:
        from luigi_mapreduce.kernels.programs import Program
        from luigi_mapreduce.kernels.streaming import StreamingKernel

        if (self.partition_fields or 0) > self.key_fields:
            raise RunError("--partition-fields cannot be more than --key-fields.")
        programs = {
            role: Program(role, command, {name: self.side_file(path) for name, path in files.items()})
            for role, (command, files) in self._programs.items()
        }
        return StreamingKernel(
            (programs["mapper"], programs.get("combiner"), programs.get("reducer")),
            self.key_fields,
            self.partition_fields or self.key_fields,
            budget,
        )

    def _find_programs(self) -> dict[str, tuple[list[str], dict[str, str]]]:
        """Each program's command, and the files that it gets: those listed, and those that its command names."""
        listed = {}
        for each in filter(None, self.files.split(",")):
            path, _, name = each.strip().partition("#")
            listed[name or Path(path).name] = os.path.abspath(path)
        programs = {}
        for role in ("mapper", "combiner", "reducer"):
            command, files = shlex.split(getattr(self, role)), dict(listed)
            for at, word in enumerate(command):
                if os.path.normpath(word) in listed:
                    command[at] = os.path.normpath(word)
                elif os.path.isfile(word) and (at or not _is_installed_program(word)):
                    command[at] = name = Path(word).name
                    if files.setdefault(name, os.path.abspath(word)) != os.path.abspath(word):
                        raise RunError(f"Two files are called {name}. Rename one in --files, as in path#other.")
            if command:
                programs[role] = command, files
        return programs


def _is_installed_program(word: str) -> bool:
    """An interpreter given by its path stays where it is; a script travels."""
    with open(word, "rb") as file:
        return os.sep in word and file.read(2) != b"#!"
