"""Writes the `hadoop`, `yarn` and `mapred` commands."""

import shlex
import sys
from pathlib import Path

from cluster import jars, java, namespace
from cluster.home import Home, replace_file
from cluster.processes import MARK_VARIABLE

PROGRAMS = ("hadoop", "yarn", "mapred")


def write(home: Home, java_home: Path, *, local_runner: bool) -> None:
    template = Path(__file__).with_name("command.sh.in").read_text(encoding="utf-8")
    values = {
        "HOME": [str(home.root)],
        "CLASSPATH": [home.classpath],
        "STREAMING_JAR": [str(home.share / jars.STREAMING)],
        "JAVA": java.command(java_home, home),
        "PYTHON": [str(Path(sys.executable).resolve())],
        "LOCAL_RUNNER": [str(local_runner).lower()],
        "PROCESS_RECORD": [str(home.process_record)],
        "MARK_VARIABLE": [MARK_VARIABLE],
        "ENTER": namespace.enter(),
    }
    for program in PROGRAMS:
        script = template
        for name, words in {**values, "PROGRAM": [program]}.items():
            script = script.replace(f"@{name}@", shlex.join(words))
        replace_file(home.bin / program, script, mode=0o755)
