"""A job with its Luigi dependencies resolved to paths: whether its result is stale, why, and a run to renew it."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from luigi_mapreduce.budget import Budget
from luigi_mapreduce.dag.run import Run
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.formats.base import Hints
from luigi_mapreduce.formats.paths import InputFile, find_files, shown
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.stages.merge import Occasion, Presentation
from luigi_mapreduce.stages.pipeline import Fingerprints, Pipeline, Settings
from luigi_mapreduce.stages.plan import changed
from luigi_mapreduce.store.code import Code
from luigi_mapreduce.store.output import EXPORTS, Manifest, Output
from luigi_mapreduce.store.request import Request
from luigi_mapreduce.store.stamps import Stamp, settle, stamp
from luigi_mapreduce.store.work import Store

if TYPE_CHECKING:
    from luigi_mapreduce.hadoop.remote import Remote
    from luigi_mapreduce.jobs.job import Job

AFTER_REDUCE = ("finish", "chart", "notes")
AFTER_MAP = ("reducer", "init_reducer", "final_reducer", *AFTER_REDUCE)
SHOWN_REASONS = 10
FORCED = "--force was given"


@dataclass(frozen=True)
class Snapshot:
    """What a job's result depends on, at one moment."""

    request: Request
    inputs: list[InputFile]
    side_files: dict[str, Stamp | None]


@dataclass(frozen=True)
class Assignment:
    job: "Job"
    inputs: list[str]
    takes_typed_rows: bool
    keeps_typed_rows: bool
    side_files: list[str]
    output: Output
    remote: "Remote | None"
    cores: int | None
    # Names this task in this build. Outside a build it is empty.
    invocation: str

    @cached_property
    def code(self) -> Code:
        """Looked at once, before the job has run and changed its own globals."""
        return type(self.job).code().now()

    @property
    def result(self) -> str:
        return (self.remote and self.remote.output) or shown(self.output.result)

    def snapshot(self) -> Snapshot:
        on_hdfs = self.remote.list_inputs() if self.remote and self.remote.inputs else []
        inputs = find_files(self.inputs, self.output)
        side_files = {path: stamp(path) for each in self.side_files for path in _files_under(each)}
        if missing := [path for path, found in side_files.items() if found is None]:
            raise RunError(f"The side file {shown(missing[0])} does not exist.")
        stamps = {
            _text(os.path.abspath(path)): str(tuple(found or ())) for path, found in (*inputs, *side_files.items())
        }
        stamps |= {file.path: file.version for file in on_hdfs}
        options = self.job.options() | ({"input_order": digest(self.inputs)} if len(self.inputs) > 1 else {})
        return Snapshot(
            Request({_text(name): each for name, each in self.code.files().items()}, options, stamps),
            inputs,
            side_files,
        )

    def reasons(self, snapshot: Snapshot) -> list[str]:
        """Why the job must run. There are none when its result is up to date."""
        manifest = self.output.manifest()
        # In the build that made it a result stands, or an input that keeps growing would starve its dependents.
        is_new = bool(manifest and self.invocation and manifest.command == self.invocation)
        if self.job.force and not is_new:
            return [FORCED]
        if manifest is None:
            return ["there is no earlier result to go by"]
        changes = () if is_new else snapshot.request.changes_since(manifest.request)
        reasons = [
            *map(shown, islice(changes, SHOWN_REASONS)),
            *(f"{name} was changed or removed" for name in self.output.damaged(manifest)),
        ]
        if self.keeps_typed_rows and self.output.name(self.output.typed_rows) not in manifest.stamps:
            reasons.append("another job needs its rows")
        if not reasons and self.remote and self.remote.output and self.remote.output_version() != manifest.remote:
            reasons.append(f"{self.remote.output} was changed or removed")
        return reasons

    def kernel(self) -> Kernel:
        return self.job.kernel(self.takes_typed_rows, Budget(self.job.memory, str(self.output.work)))

    def start(self, snapshot: Snapshot, reasons: list[str]) -> Run:
        job, started = self.job, time.time()
        settle(filter(None, snapshot.side_files.values()))
        contents = {path: (_text(os.path.basename(path)), file_digest(path)) for path in snapshot.side_files}
        shape = [job.task_family, self.takes_typed_rows, getattr(job, "reducer", None) not in (None, "")]

        def fingerprint(later: tuple[str, ...], left_out: set[str]) -> str:
            options = {name: value for name, value in job.own_options().items() if name not in left_out}
            side_files = [content for path, content in contents.items() if path not in left_out]
            return digest(self.code.fingerprint(later, options), shape, side_files)

        hints = Hints(job.encoding, job.delimiter, job.sheet, job.skip_rows)

        @contextmanager
        def recording() -> Iterator[dict[str, str]]:
            yield {}
            for path, was in (snapshot.side_files | self.code.not_imported).items():
                if stamp(path) != was:
                    raise changed(path)

        settings = Settings(
            Hints() if self.takes_typed_rows else hints, job.split_size, job.partitions, job.max_bad_records
        )
        fingerprints = Fingerprints(fingerprint(AFTER_MAP, job.reducer_only()), fingerprint(AFTER_REDUCE, set()))
        store = Store(self.output.work, secrets.token_hex(6), reuse=FORCED not in reasons)
        export = job.format if job.format in EXPORTS else None
        return Run(
            Pipeline(self.kernel(), snapshot.inputs, settings, fingerprints, store, recording),
            Presentation(tuple(job.columns), job.chart, job.notes, export, self.keeps_typed_rows),
            Occasion(job.task_family, started, snapshot.request.options, reasons),
            Manifest(snapshot.request, self.invocation),
            self.output,
        )


def _text(path: str) -> str:
    """Valid as UTF-8, and not shortened: a run from another folder must find the same name."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _files_under(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(str(each) for each in Path(path).rglob("*") if each.is_file() and "__pycache__" not in each.parts)
