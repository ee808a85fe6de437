"""One step of an mrjob job. It is a Streaming job whose Python filters run in this process."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter
from typing import IO, Any

import polars as pl

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.cache import reads
from luigi_mapreduce.counters import Counters
from luigi_mapreduce.errors import RunError, excerpt, explain
from luigi_mapreduce.formats.block import Block
from luigi_mapreduce.kernels.base import ReduceContext
from luigi_mapreduce.kernels.mrjob.lines import Pair, Reader, Record, written
from luigi_mapreduce.kernels.mrjob.script import is_overridden, loaded, with_variables
from luigi_mapreduce.kernels.streaming.contract import Contract
from luigi_mapreduce.kernels.streaming.kernel import (
    Filters,
    RawLines,
    StreamingKernel,
    as_rows,
    joined,
    split_lines,
)
from luigi_mapreduce.kernels.streaming.programs import (
    Filter,
    Program,
    Stderr,
    TaskInfo,
    Workspace,
    whole_lines,
)
from luigi_mapreduce.plan import ReadOptions

PAIR_METHODS = {"mapper": "map_pairs", "combiner": "combine_pairs", "reducer": "reduce_pairs"}
LONE_CR = re.compile(rb"\r(?!\n)")


class StepLines(RawLines):
    """The lines of the step before. What the user said of the input's form is for the first step alone."""

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """None but that the bytes are raw."""
        return super().read_options(ReadOptions())


class WholeFiles(RawLines):
    """For `mapper_raw`, which opens each file itself."""

    is_whole_file = True


@dataclass(frozen=True)
class Script:
    """A step of a script, with all that its tasks find around them."""

    path: str
    arguments: Sequence[str]
    step: int
    workspace: Workspace
    search_path: Sequence[str]
    """Where in the workspace modules are looked for."""


@dataclass(frozen=True)
class ScriptFilter:
    """A step's Python mapper, combiner or reducer.

    It reads one file and writes another, so that none of our own work happens in the script's folder or environment.
    """

    role: str
    script: Script
    budget: Budget
    pre_filter: Program | None = None
    opens_file: bool = False
    key_mark: bytes = b""
    """If set, a line of this and the key is written before each key's output."""

    def run(self, data: Iterable[bytes], counters: Counters, task: TaskInfo) -> Iterator[bytes]:
        """From chunks of whole lines to chunks of whole lines."""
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
        script, reader = self.script, Reader(stdin)
        arguments = [*script.arguments, f"--step-num={script.step}", f"--{self.role}"]
        inputs = [os.fsdecode(stdin.read())] if self.opens_file else []
        if self.opens_file:
            if not task.file:
                return
            arguments += [*inputs, _uri(task.file)]
        given = [*inputs, *script.workspace.files.values()]
        failed = f"The {self.role} of step {script.step + 1} failed{task.where}"
        variables = {
            **script.workspace.variables,
            **task._replace(file=_uri(task.file)).variables(),
        }
        with (
            script.workspace.folder() as folder,
            reads.scratch(str(folder), *given),
            with_variables(variables),
        ):
            search_path = [str(folder / each) for each in script.search_path]
            with (
                loaded(str(folder / script.path), arguments, search_path) as job_class,
                chdir(folder),
            ):
                try:
                    self._run_job(
                        job_class(arguments).sandbox(stdin, stdout, stderr), reader, stdout
                    )
                except (Exception, SystemExit) as error:
                    # Grouping reads one line ahead.
                    at = "at" if self.role == "mapper" else "near"
                    line = (
                        ""
                        if (text := reader.line_in_hand()) is None
                        else f", {at} the line {excerpt(text)}"
                    )
                    raise RunError(
                        "\n".join([failed + line, *stderr.said, explain(error)])
                    ) from error

    def _run_job(self, job: Any, reader: Reader, stdout: IO[bytes]) -> None:
        step = self.script.step
        if is_overridden(job, f"run_{self.role}"):
            getattr(job, f"run_{self.role}")(step)
            return
        read, write = job.pick_protocols(step, self.role)
        records, method = reader.records(read), PAIR_METHODS[self.role]
        if self.role == "mapper" or is_overridden(job, method):
            outputs = getattr(job, method)(map(itemgetter(0, 1), records), step_num=step)
        else:
            outputs = chain.from_iterable(
                filter(None, self._reductions(job.steps()[step], records, stdout))
            )
        stdout.writelines(written(outputs, write))

    def _reductions(
        self, step: Any, records: Iterator[Record], stdout: IO[bytes]
    ) -> Iterator[Iterable[Pair] | None]:
        """What each call of the combiner or reducer and of its hooks returns. No value passes through Python code."""
        start, reduce, end = (step[self.role + hook] for hook in ("_init", "", "_final"))
        yield start and start()
        for key, group in groupby(records, itemgetter(0)):
            _, value, line = next(group)
            if self.key_mark:
                stdout.write(b"%b%b\n" % (self.key_mark, line.partition(b"\t")[0]))
            yield reduce(key, chain([value], map(itemgetter(1), group)))  # noqa: B031
        yield end and end()


def _uri(file: str) -> str:
    return f"file://{file}" if os.path.isabs(file) else file


class MrJobKernel(StreamingKernel):
    """Lines pass between the filters untouched, as they do under mrjob's local runner.

    A reducer that treats each key by itself runs on every core, and its rows are put back in the order of their keys.
    """

    def __init__(
        self,
        filters: Filters,
        contract: Contract,
        knows_positions: bool,
        budget: Budget,
        step: int,
        sorts_values: bool,
        reduces_each_key_alone: bool,
    ) -> None:
        super().__init__(filters, contract, knows_positions, budget)
        if step:
            self.form = StepLines()
        elif getattr(filters.mapper, "opens_file", False):
            self.form = WholeFiles()
        if sorts_values:
            self._key_order = (*self._key_order, "line")
            self.shuffle_order = self.shuffle_order and (*self.shuffle_order, "line")
        if reduces_each_key_alone:
            self.group_by, self.result_order, self.default_partitions = ("key",), ("_order",), None

    def reduce(self, pairs: Iterable[pl.DataFrame], load: ReduceContext) -> Iterator[pl.DataFrame]:
        """A lone reducer runs even on no input."""
        pairs = filter(len, pairs)
        if (first := next(pairs, None)) is not None:
            yield from super().reduce(chain([first], pairs), load)
        elif self.filters.reducer and self.default_partitions == 1:
            # Its `reducer_final` may have a total of 0 to give.
            yield from map(as_rows, self.filters.reducer.run([], load.counters, TaskInfo(False)))

    def _reduce(
        self, reducer: Filter, pairs: Iterator[pl.DataFrame], counters: Counters, task: TaskInfo
    ) -> Iterator[pl.DataFrame]:
        if not self.result_order:
            yield from super()._reduce(reducer, pairs, counters, task)
            return
        assert isinstance(reducer, ScriptFilter)
        mark, key = secrets.token_hex(8), ""
        for chunk in replace(reducer, key_mark=mark.encode()).run(
            map(self._as_input, pairs), counters, task
        ):
            lines = split_lines(chunk)["line"]
            is_mark = lines.str.starts_with(mark)
            keys = lines.str.slice(len(mark)).set(~is_mark, None).forward_fill().fill_null(key)
            key = keys[-1]
            if not is_mark.all():
                yield as_rows(joined(lines.filter(~is_mark))).with_columns(
                    _order=keys.filter(~is_mark)
                )

    def _input(self, block: Block) -> bytes:
        if self.form.is_whole_file:
            return os.fsencode(block.local_path)
        # A command gets a CRLF as it is. A lone CR ends a line as on Hadoop, since a split may end there.
        parts = (LONE_CR.sub(b"\n", part) if b"\r" in part else part for part in block.parts)
        return b"".join(part if part.endswith(b"\n") else part + b"\n" for part in parts if part)

    def _lines(self, printed: bytes) -> pl.DataFrame:
        return split_lines(printed)

    def _input_line(self) -> pl.Expr:
        return pl.col("line")
