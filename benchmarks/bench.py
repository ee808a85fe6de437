"""What the suites share: the options, the kept inputs and a scratch folder."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import answers, commands, inputs
from benchmarks.inputs import Input
from benchmarks.stopwatch import Comparison, Usage, in_turn, timed
from benchmarks.wide import datasets
from benchmarks.wide.datasets import Dataset

Row = tuple[str, Callable[[], list[str]]]
"""A title, and what measures the other cells."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    scratch: Path
    scale: float
    pairs: int
    peers: Sequence[str] = ()
    """The peers to time the wide suite against, in place of each row's usual one."""
    rows: Sequence[str] = ()
    """The rows of the wide suite to run, if not all."""

    def input(self, wanted: Input) -> Path:
        """Return an input that is generated once and kept."""
        scaled = wanted.scaled(self.scale)
        path = self.folder / f"inputs-{inputs.VERSION}" / scaled.name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            self.passing_input(wanted).rename(path)
        _read_into_cache(path)
        return path

    def dataset(self, wanted: Dataset) -> Path:
        """Return the folder of a dataset that is generated once and kept."""
        scaled = wanted.scaled(self.scale)
        folder = self.folder / f"wide-{datasets.VERSION}" / scaled.name
        if not folder.exists():
            draft = self.new_folder("dataset")
            scaled.write(draft, scaled.rows)
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
            os.sync()
        for path in folder.iterdir():
            _read_into_cache(path)
        return folder

    def passing_input(self, wanted: Input) -> Path:
        """Deleted when the row is done."""
        scaled = wanted.scaled(self.scale)
        path = self.scratch / scaled.name
        scaled.write(path)
        os.sync()  # Or the first timed fsync would wait for these bytes.
        return path

    def fresh(self, name: str) -> Path:
        """A path with nothing at it."""
        path = self.scratch / name
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    def new_folder(self, name: str) -> Path:
        """Return an empty folder."""
        folder = self.fresh(name)
        folder.mkdir()
        return folder

    def first_run(self, job: str, source: Path | None, name: str = "ours", *flags: str) -> Usage:
        return timed(commands.ours(job, source, self.fresh(name), *flags))

    def race(self, job: str, source: Path, peer: str, pairs: int) -> Comparison:
        """Ours and a peer in turn. Their outputs must agree."""

        def theirs() -> Usage:
            folder = self.new_folder(peer)
            usage = timed(commands.peer(peer, job, [source], folder))
            answers.agree(self.result(), folder / "result.tsv")
            return usage

        return in_turn(lambda: self.first_run(job, source), theirs, pairs)

    def rerun(self, job: str, source: Path, name: str = "ours") -> Usage:
        return timed(commands.ours(job, source, self.scratch / name))

    def result(self, name: str = "ours") -> Path:
        return self.scratch / name / "result.tsv"

    def tidy(self) -> None:
        for path in list(self.scratch.iterdir()):
            self.fresh(path.name)


def _read_into_cache(path: Path) -> None:
    """Read a file through, so that the first run does not pay for a cold page cache."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
