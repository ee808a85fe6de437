"""Running the Python mapper, combiner or reducer of an mrjob step."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt, explain
from luigi_mapreduce.formats.text.containers import decompressed
from luigi_mapreduce.kernels.mrjob.lines import Pair, Reader, Record, written
from luigi_mapreduce.kernels.mrjob.script import (
    Script,
    as_main,
    importing_afresh,
    is_overridden,
    run_to_job_class,
    with_variables,
)
from luigi_mapreduce.kernels.streaming.programs import Program, Stderr, TaskInfo, whole_lines
from luigi_mapreduce.kernels.streaming.workspace import Workspace

PAIR_METHODS = {"mapper": "map_pairs", "combiner": "combine_pairs", "reducer": "reduce_pairs"}
UNPACKED_FOR_MAPPER_RAW = {".gz": "gzip", ".bz2": "bzip2"}


@dataclass(frozen=True)
class ScriptFilter:
    """A step's Python mapper, combiner or reducer.

    It reads one file and writes another, so that none of our own work happens in the script's
    folder or environment.
    """

    role: str
    script: Script
    step: int
    workspace: Workspace
    budget: Budget
    pre_filter: Program | None = None
    opens_file: bool = False
    """Whether it is a `mapper_raw`, whose only input is the path of a file."""
    key_mark: bytes = b""
    """If set, a line of this and the key is written before each key's output."""

    def run(self, data: Iterable[bytes], counters: Counters, task: TaskInfo) -> Iterator[bytes]:
        """Filter chunks of whole lines into chunks of whole lines."""
        if self.opens_file and not task.file:
            return
        folder = self.budget.spill_folder
        with (
            tempfile.TemporaryFile(dir=folder) as stdin,
            tempfile.TemporaryFile(dir=folder) as stdout,
        ):
            stdin.writelines(self.pre_filter.run(data, counters, task) if self.pre_filter else data)
            stdin.seek(0)
            self._run_script(stdin, stdout, Stderr(counters), task)
            stdout.seek(0)
            yield from whole_lines(stdout, f"The {self.role}")

    def _run_script(
        self, stdin: IO[bytes], stdout: IO[bytes], stderr: Stderr, task: TaskInfo
    ) -> None:
        reader = Reader(stdin)
        arguments = [*self.script.arguments, f"--step-num={self.step}", f"--{self.role}"]
        failed = f"The {self.role} of step {self.step + 1} failed{task.where}"
        given = list(self.workspace.files.values())
        with self.workspace.folder() as folder:
            if self.opens_file:
                path = os.fsdecode(stdin.read())
                given += [path, task.file]
                arguments += [self._unpacked(path, folder.parent), task.file]
            with (
                reads.scratch(str(folder.parent), *given),
                self._job_class(folder, arguments, task) as job_class,
            ):
                try:
                    job = job_class(arguments).sandbox(stdin, stdout, stderr)
                    self._run_job(job, reader, stdout)
                except (Exception, SystemExit) as error:
                    failure = failed + self._at_line(reader.line_in_hand())
                    raise RunError("\n".join([failure, *stderr.said, explain(error)])) from error

    @contextmanager
    def _job_class(self, folder: Path, arguments: list[str], task: TaskInfo) -> Iterator[Any]:
        """Load the script, and give its job's class in the task's folder and environment."""
        url = f"file://{task.file}" if os.path.isabs(task.file) else task.file
        variables = self.workspace.variables_in(folder) | task._replace(file=url).variables()
        python_path = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        search_path = [str(folder / each) for each in (*self.script.search_path, *python_path)]
        with (
            with_variables(variables),
            importing_afresh(),
            as_main(str(folder / self.script.path), arguments, search_path) as main,
        ):
            job_class = run_to_job_class(main, self.script.job_class)
            with chdir(folder):
                yield job_class

    def _unpacked(self, path: str, scratch: Path) -> str:
        """Return the path that `mapper_raw` opens."""
        container = UNPACKED_FOR_MAPPER_RAW.get(Path(path).suffix)
        if not (container and self.script.unpacks_files):
            return path
        copy = Path(tempfile.mkdtemp(dir=scratch), Path(path).stem)
        with reads.unrecorded(), open(path, "rb") as packed, copy.open("wb") as plain:
            plain.writelines(decompressed(packed, container, path))
        return str(copy)

    def _at_line(self, line: str | None) -> str:
        if line is None:
            return ""
        place = "at" if self.role == "mapper" else "near"  # Grouping reads one line ahead.
        return f", {place} the line {excerpt(line)}"

    def _run_job(self, job: Any, reader: Reader, stdout: IO[bytes]) -> None:
        if is_overridden(job, f"run_{self.role}"):
            getattr(job, f"run_{self.role}")(self.step)
            return
        read, write = job.pick_protocols(self.step, self.role)
        records = reader.records(read)
        method = PAIR_METHODS[self.role]
        if self.role == "mapper" or is_overridden(job, method):
            outputs = getattr(job, method)(map(itemgetter(0, 1), records), step_num=self.step)
        else:
            reductions = self._reductions(job.steps()[self.step], records, stdout)
            outputs = chain.from_iterable(filter(None, reductions))
        stdout.writelines(written(outputs, write))

    def _reductions(
        self, step: Any, records: Iterator[Record], stdout: IO[bytes]
    ) -> Iterator[Iterable[Pair] | None]:
        """Yield what each call of the combiner or reducer, and of its hooks, returns."""
        start, reduce, end = (step[self.role + hook] for hook in ("_init", "", "_final"))
        yield start and start()
        for key, group in groupby(records, itemgetter(0)):
            _, value, line = next(group)
            if self.key_mark:
                stdout.write(b"%b%b\n" % (self.key_mark, line.partition(b"\t")[0]))
            yield reduce(key, chain([value], map(itemgetter(1), group)))  # noqa: B031
        yield end and end()
