"""Timing a whole command, and two commands in turn."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

LAUNCHER = Path(__file__).with_name("launcher.py")
# Containers often set these. They would time compiling our modules, and a system call for each
# line that a peer prints.
DEFAULTS = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": ""}


class Failure(Exception):
    """A command failed or gave a wrong answer, so its time means nothing."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path]
    variables: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None
    """Where it runs, if not in a new and empty folder."""


class Usage(NamedTuple):
    seconds: float
    cpu: float
    peak: float
    """Resident bytes of the largest process, among the command and all that it started."""


class Comparison(NamedTuple):
    first: Usage
    second: Usage
    ratio: float
    """The median of first / second, pair by pair, which cancels the machine's drift."""


def timed(command: Command) -> Usage:
    """Run a command away from the checkout, where its luigi.cfg would apply."""
    words = list(map(str, command.words))
    # A file and not a pipe, which a lingering JVM would hold open.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        launched = subprocess.run(
            [sys.executable, "-IS", LAUNCHER, *words],
            cwd=command.folder or folder,
            env=os.environ | DEFAULTS | command.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        if launched.returncode or not launched.stdout.startswith(b"0 "):
            log.seek(0)
            raise Failure(
                f"{shlex.join(words)} failed:\n{log.read()[-3000:].decode(errors='replace')}"
            )
    _, seconds, cpu, peak = launched.stdout.split()
    return Usage(float(seconds), float(cpu), int(peak))


def in_turn(first: Callable[[], Usage], second: Callable[[], Usage], pairs: int) -> Comparison:
    runs = [(first(), second()) for _ in range(pairs)]
    firsts, seconds = zip(*runs, strict=True)
    return Comparison(
        typical(firsts), typical(seconds), median(a.seconds / b.seconds for a, b in runs)
    )


def typical(runs: Sequence[Usage]) -> Usage:
    """Return the median times and the highest peak."""
    seconds, cpu, peaks = zip(*runs, strict=True)
    return Usage(median(seconds), median(cpu), max(peaks))
