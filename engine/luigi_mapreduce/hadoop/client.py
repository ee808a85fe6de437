"""The user's Hadoop commands: finding them, reading their settings, and calling them."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementInclude, ElementTree

from luigi_mapreduce.errors import RunError

LISTED = re.compile(r"([-d])\S{9,10} +\S+ +\S+ +.+? +(\d+) (\d{4}-\d\d-\d\d \d\d:\d\d) (.+)")
JAR_PLACES = ("share/hadoop/tools/lib", "libexec/share/hadoop/tools/lib", "../hadoop-mapreduce")
SHOWN_LOG_LINES = 15
MISSING = "(?s)^(?!.*Permission denied).*No such file"


class Listed(NamedTuple):
    path: str
    is_folder: bool
    size: int
    modified: str


@dataclass(frozen=True)
class Hadoop:
    """Nothing is looked for until it is needed, so a result that is up to date needs no Hadoop."""

    given_command: str
    given_jar: str
    properties: Mapping[str, str]

    @cached_property
    def command(self) -> list[str]:
        first, *rest = shlex.split(self.given_command or "hadoop")
        home = os.environ.get("HADOOP_HOME")
        found = shutil.which(first) or (home and shutil.which(first, path=os.path.join(home, "bin")))
        if not found:
            raise RunError(
                f"--backend hadoop needs the `{first}` command. Put it on PATH, set HADOOP_HOME, or set `command` "
                "under [hadoop] in luigi.cfg. `make hadoop` sets up a Hadoop on this machine."
            )
        return [os.path.abspath(found), *rest]

    @cached_property
    def streaming_jar(self) -> str:
        homes: list[str | Path] = [
            *filter(None, [os.environ.get("HADOOP_HOME")]),
            Path(self.command[0]).resolve().parents[1],
        ]
        jars = (
            jar for home in homes for at in JAR_PLACES for jar in sorted(Path(home, at).glob("hadoop-streaming*.jar"))
        )
        jar = Path(self.given_jar) if self.given_jar else next(jars, None)
        if jar is None or not jar.is_file():
            raise RunError(
                f"Hadoop's streaming jar is not {f'at {jar}' if jar else f'under {homes[0]}'}. "
                "Set HADOOP_HOME, or set `streaming-jar` under [hadoop] in luigi.cfg."
            )
        return str(jar.absolute())

    @property
    def uses_yarn(self) -> bool:
        return self._settings.get("mapreduce.framework.name", "local") != "local"

    @property
    def has_local_files(self) -> bool:
        """Whether the default file system is this machine's own, as the local runner's is."""
        return self._settings.get("fs.defaultFS", self._settings.get("fs.default.name", "file:")).startswith("file:")

    def start(self, program: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
        first, *rest = self.command
        if program != "hadoop":
            first = shutil.which(program, path=os.path.dirname(first)) or shutil.which(program) or ""
            if not first:
                raise RunError(f"The `{program}` command is neither beside {self.command[0]} nor on PATH.")
        utf8 = f"{os.environ.get('HADOOP_CLIENT_OPTS', '')} -Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8"
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # In a session of its own Ctrl-C does not reach it, so we decide what is stopped and what is seen through.
        return subprocess.Popen(
            [first, *rest, *words],
            env=os.environ | {"HADOOP_CLIENT_OPTS": utf8},
            start_new_session=True,
            **streams | options,
        )

    def call(self, program: str, *words: str, tolerate: str | None = None) -> str:
        """What the command prints. It may fail only with complaints that match `tolerate`."""
        with self.start(program, *words) as process:
            try:
                printed, complaints = (each.decode(errors="replace") for each in process.communicate())
            finally:
                process.kill()
        if process.returncode and not (tolerate is not None and re.search(tolerate, complaints + printed)):
            raise failed(f"`{shlex.join([program, *words])[:300]}` failed", complaints.splitlines())
        return printed

    def fs(self, *words: str, tolerate: str | None = None) -> str:
        return self.call("hadoop", "fs", *self.defines(), *words, tolerate=tolerate)

    def defines(self) -> list[str]:
        return [word for name, value in self.properties.items() for word in ("-D", f"{name}={value}")]

    def ls(self, *patterns: str, recursive: bool = False) -> list[Listed]:
        """What is there. A path that is not is left out."""
        listing = self.fs("-ls", *["-R"] * recursive, *patterns, tolerate=MISSING)
        rows = filter(None, map(LISTED.fullmatch, listing.split("\n")))
        return [Listed(row[4], row[1] == "d", int(row[2]), row[3]) for row in rows]

    @cached_property
    def _settings(self) -> dict[str, str]:
        """From the site files, since asking Hadoop would start a JVM."""
        settings: dict[str, str] = {}
        for folder in reversed(self.call("hadoop", "classpath").strip().split(os.pathsep)):
            for path in filter(Path.is_file, (Path(folder, f"{name}-site.xml") for name in ("core", "mapred"))):
                root = ElementTree.parse(path).getroot()
                ElementInclude.include(root, base_url=str(path))
                settings |= {
                    each.findtext("name", ""): each.findtext("value", "").strip() for each in root.iter("property")
                }
        return settings | dict(self.properties)


def literal(path: str) -> str:
    """A path in which Hadoop finds no glob and no list."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path).replace(",", r"{\,}")


def failed(what: str, log: Sequence[str]) -> RunError:
    telling = [line[:500] for line in log if line.strip() and not re.match(r"\s+(at |\.\.\. )|.{0,30}\bINFO\b", line)]
    return RunError("\n".join([f"{what}:", *list(dict.fromkeys(telling))[-SHOWN_LOG_LINES:]]))
