"""The user's Hadoop commands: finding them, reading their settings, and calling them."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementInclude, ElementTree

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.runners.hadoop.client.paths import command_lines, split_host

# An object store may leave the owner and the group blank.
LISTED = re.compile(r"([-d])\S{9,10} .*? (\d+) (\d{4}-\d\d-\d\d \d\d:\d\d) (.+)")
JAR_PLACES = ("share/hadoop/tools/lib", "libexec/share/hadoop/tools/lib", "../hadoop-mapreduce")
SHOWN_LOG_LINES = 15
MISSING, EXISTS = "No such file|does not exist", "File exists"
# Listed between two paths, it shows where the first one's files end.
SEPARATOR = "file:///dev/null"


class Listed(NamedTuple):
    """A line of `hadoop fs -ls`."""

    path: str
    is_folder: bool
    size: int
    # To the minute, in UTC.
    modified: str


class Setting(NamedTuple):
    """A property in a site file. A job cannot change a final one."""

    value: str
    is_final: bool


@dataclass(frozen=True)
class Hadoop:
    """Nothing is looked for until it is needed, so a result that is up to date needs no Hadoop."""

    given_command: str
    given_jar: str
    properties: Mapping[str, str]

    @cached_property
    def command(self) -> list[str]:
        """The words that start `hadoop`."""
        first, *rest = shlex.split(self.given_command or "hadoop")
        home = os.environ.get("HADOOP_HOME")
        found = shutil.which(first) or (
            home and shutil.which(first, path=os.path.join(home, "bin"))
        )
        if not found:
            raise RunError(
                f"--backend hadoop needs the `{first}` command. Put it on PATH, set HADOOP_HOME, or set `command` "
                "under [hadoop] in luigi.cfg. `make hadoop` sets up a Hadoop on this machine."
            )
        return [os.path.abspath(found), *rest]

    def streaming_jar(self) -> str:
        """Where the Streaming jar is, or an error that says how to name it."""
        homes: list[str | Path] = [
            *filter(None, [os.environ.get("HADOOP_HOME")]),
            Path(self.command[0]).resolve().parents[1],
        ]
        jars = (
            jar
            for home in homes
            for at in JAR_PLACES
            for jar in sorted(Path(home, at).glob("hadoop-streaming*.jar"))
        )
        jar = Path(self.given_jar) if self.given_jar else next(jars, None)
        if jar is None or not jar.is_file():
            raise RunError(
                f"Hadoop's streaming jar is not {f'at {jar}' if jar else f'under {homes[0]}'}. "
                "Set HADOOP_HOME, or set `streaming-jar` under [hadoop] in luigi.cfg."
            )
        return str(jar.absolute())

    def setting(self, name: str, default: str = "") -> str:
        """The job's value of a property, or else the cluster's."""
        return self.properties.get(name, self._site[name].value if name in self._site else default)

    def insisted_on(self, name: str) -> str | None:
        """The value that the job gives a property, or that the cluster marks as final."""
        return (
            self.setting(name)
            if name in self.properties or self._site.get(name, ("", False))[1]
            else None
        )

    @property
    def uses_yarn(self) -> bool:
        """Otherwise the local runner runs jobs, in the client's JVM."""
        return self.setting("mapreduce.framework.name", "local") != "local"

    @cached_property
    def default_file_system(self) -> str:
        """Its scheme and host."""
        return split_host(
            self.setting("fs.defaultFS", self.setting("fs.default.name", "file:///"))
        )[0]

    def resolve(self, path: str) -> str:
        """`hdfs:///x` names no host, so it means the default file system, even if that is not HDFS itself."""
        host, rest = split_host(path)
        if host == "hdfs://" and not self.default_file_system.startswith("hdfs:"):
            return self.default_file_system + rest
        return path

    def qualify(self, path: str) -> str:
        """With its host, so that two spellings of one path are equal."""
        host, rest = split_host(path)
        is_default = host.endswith("//") and self.default_file_system.startswith(host)
        return (self.default_file_system if is_default else host) + rest

    def start(self, program: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
        """Start `hadoop`, `yarn` or `mapred`. Whoever calls this must drain the pipes that it asks for."""
        first, *rest = self.command
        if program != "hadoop":
            first = (
                shutil.which(program, path=os.path.dirname(first)) or shutil.which(program) or ""
            )
            if not first:
                raise RunError(
                    f"The `{program}` command is neither beside {self.command[0]} nor on PATH."
                )
        java = [
            os.environ.get("HADOOP_CLIENT_OPTS", ""),
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
        ]
        if words[0] == "fs":
            java.append("-Duser.timezone=UTC")
        # In a session of its own Ctrl-C does not reach it, so we decide what is stopped and what is seen through.
        return subprocess.Popen(
            [first, *rest, *words],
            env=os.environ | {"HADOOP_CLIENT_OPTS": " ".join(java)},
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            **options,
        )

    def lines(self, program: str, *words: str, tolerate: str = "") -> Iterator[bytes]:
        """What the command prints. `fs` may fail if each of its complaints matches `tolerate`."""
        # A file, since a second pipe would fill up while this one is read.
        with tempfile.TemporaryFile() as stderr:
            with self.start(program, *words, stderr=stderr) as process:
                assert process.stdout
                try:
                    yield from process.stdout
                    process.wait()
                finally:
                    process.kill()
            if process.returncode:
                stderr.seek(0)
                log = stderr.read().decode(errors="replace").splitlines()
                errors = [line for line in log if re.match(r"-?[a-z]+: ", line)]
                is_tolerated = (
                    tolerate and errors and all(re.search(tolerate, error) for error in errors)
                )
                if process.returncode != 1 or not is_tolerated:
                    raise failed(f"`{shlex.join([program, *words])[:300]}` failed", log)

    def call(self, program: str, *words: str, tolerate: str = "") -> str:
        """As `lines`, for output that is small."""
        return b"".join(self.lines(program, *words, tolerate=tolerate)).decode(errors="replace")

    def fs(self, *words: str, tolerate: str = "") -> str:
        """Call `hadoop fs`."""
        return self.call("hadoop", "fs", *self.defines(), *words, tolerate=tolerate)

    def defines(self) -> list[str]:
        """The job's properties, as arguments."""
        return [
            word for name, value in self.properties.items() for word in ("-D", f"{name}={value}")
        ]

    def ls(self, *patterns: str) -> list[list[Listed]]:
        """All that lies under each pattern, or nothing if it does not exist. One JVM lists thousands."""
        listings: list[list[Listed]] = []
        for some in command_lines(patterns, SEPARATOR):
            words = [word for pattern in some for word in (SEPARATOR, pattern)][1:]
            listings.append([])
            for row in filter(
                None,
                map(LISTED.fullmatch, self.fs("-ls", "-R", *words, tolerate=MISSING).split("\n")),
            ):
                if row[4] == SEPARATOR:
                    listings.append([])
                else:
                    listings[-1].append(Listed(row[4], row[1] == "d", int(row[2]), row[3]))
        if len(listings) != len(patterns):
            raise RunError(f"`hadoop fs -ls` did not list all of {shlex.join(patterns)[:300]}.")
        return listings

    @cached_property
    def _site(self) -> dict[str, Setting]:
        """From the site files, since asking Hadoop would start a JVM."""
        settings: dict[str, Setting] = {}
        for folder in reversed(self.call("hadoop", "classpath").strip().split(os.pathsep)):
            for path in filter(
                Path.is_file,
                (Path(folder, f"{name}-site.xml") for name in ("core", "yarn", "mapred")),
            ):
                root = ElementTree.parse(path).getroot()
                ElementInclude.include(root, base_url=str(path))
                for each in root.iter("property"):
                    name, value, final = (
                        each.findtext(tag, "").strip() for tag in ("name", "value", "final")
                    )
                    settings[name] = Setting(value, final == "true")
        return settings


def failed(what: str, log: Sequence[str]) -> RunError:
    """An error that ends with the telling lines of a Hadoop command's log."""
    telling = [
        line[:500]
        for line in log
        if line.strip() and not re.match(r"\s+(at |\.\.\. )|.{0,30}\bINFO\b", line)
    ]
    return RunError("\n".join([f"{what}:", *list(dict.fromkeys(telling))[-SHOWN_LOG_LINES:]]))
