"""Running jobs as users do: through the `luigi` command, or through `luigi.build`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import luigi

PROJECT = Path(__file__).parents[1]
LUIGI = Path(sys.executable).with_name("luigi")


def write(path, content):
    """Write text as UTF-8 with its line ends as given, or bytes. Returns the path as a string."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def environment(**variables):
    """Jobs can be imported from the current folder, from the examples and from the tests."""
    search = os.pathsep.join([".", str(PROJECT), str(PROJECT / "examples"), str(PROJECT / "tests")])
    return {**os.environ, "PYTHONPATH": search, **variables}


def command(job, *flags, module="tasks"):
    return [str(LUIGI), "--module", module, job, "--local-scheduler", *map(str, flags)]


def run(job, *flags, module="tasks", fails=False, timeout=400, **variables):
    """Run the command, check its exit code, and return all that it printed."""
    done = subprocess.run(
        command(job, *flags, module=module),
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=timeout,
    )
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def build(*tasks):
    """Build from this process, which is quicker than a command. capsys has what was said."""
    return luigi.build(tasks, local_scheduler=True, log_level="WARNING")


def folder_of(job):
    return Path(job.output().path).parent


def result(folder="out"):
    return Path(folder, "result.tsv").read_bytes().decode()


def counters(folder="out"):
    groups = json.loads(Path(folder, "counters.json").read_bytes())
    return {name: value for group in groups.values() for name, value in group.items()}


def ran(folder="out"):
    """How many tasks of each stage the last run ran."""
    stages = json.loads(Path(folder, "run.json").read_bytes())["stages"]
    return {name: stage["ran"] for name, stage in stages.items()}
