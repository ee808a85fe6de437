"""The user's Hadoop commands: finding them, reading their settings, and calling them."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.redaction import redact, redact_option
from luigi_mapreduce.runners.hadoop.client import site
from luigi_mapreduce.runners.hadoop.client.paths import command_lines, split_host

# An object store may leave the owner and the group blank.
LISTED = re.compile(r"([-d])\S{9,10} .*? (\d+) (\d{4}-\d\d-\d\d \d\d:\d\d) (.+)")
JAR_PLACES = ("share/hadoop/tools/lib", "libexec/share/hadoop/tools/lib", "../hadoop-mapreduce")
SHOWN_LOG_LINES = 15
MISSING = "No such file|does not exist"
EXISTS = "File exists"
# Listed between two paths, it shows where the first one's files end.
SEPARATOR = "file:///dev/null"
GET_CONF = "org.apache.hadoop.hdfs.tools.GetConf"
# We read what the commands print, so its encoding, digits and calendar must not follow the locale.
PLAIN_OUTPUT = ("-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8")
PLAIN_NUMBERS = ("-Duser.language.format=en", "-Duser.country.format=US")
QUICK_START = "-XX:TieredStopAtLevel=1"
"""A client is too short-lived to gain from Java's optimizing compiler. A user's options prevail."""


class Listed(NamedTuple):
    """A line of `hadoop fs -ls`."""

    path: str
    is_folder: bool
    size: int
    modified: str
    """To the minute, in UTC."""


@dataclass(frozen=True)
class Hadoop:
    """Nothing is looked for until it is needed, so a result that is up to date needs no Hadoop."""

    given_command: str
    given_jar: str
    properties: Mapping[str, str]
    _expanded: dict[str, str] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        for name, value in self.properties.items():
            redact_option(name, value)  # Hadoop's messages may quote a secret.

    @cached_property
    def command(self) -> list[str]:
        """Return the words that start `hadoop`."""
        first, *rest = shlex.split(self.given_command or "hadoop")
        home = os.environ.get("HADOOP_HOME")
        found = shutil.which(first)
        if home and not found:
            found = shutil.which(first, path=os.path.join(home, "bin"))
        if not found:
            raise RunError(
                f"--backend hadoop needs the `{first}` command. Put it on PATH, set HADOOP_HOME, "
                "or set `command` under [hadoop] in luigi.cfg. `make hadoop` sets up a Hadoop on "
                "this machine."
            )
        return [os.path.abspath(found), *rest]

    def streaming_jar(self) -> str:
        """Return where the Streaming jar is, or raise an error that says how to name it."""
        homes = [Path(self.command[0]).resolve().parents[1]]
        if home := os.environ.get("HADOOP_HOME"):
            homes.insert(0, Path(home))
        folders = (home / place for home in homes for place in JAR_PLACES)
        jars = (jar for folder in folders for jar in sorted(folder.glob("hadoop-streaming*.jar")))
        jar = Path(self.given_jar) if self.given_jar else next(jars, None)
        if jar is None or not jar.is_file():
            place = f"at {jar}" if jar else f"under {homes[0]}"
            raise RunError(
                f"Hadoop's streaming jar is not {place}. "
                "Set HADOOP_HOME, or set `streaming-jar` under [hadoop] in luigi.cfg."
            )
        return str(jar.absolute())

    def setting(self, name: str, default: str = "") -> str:
        """Return the job's value of a property, or else the cluster's."""
        value = self._own.get(name)
        if value is None and name in self._site:
            value = self._site[name].value
        if value and "${" in value:
            return self._expand(name)
        return value or default

    def insisted_on(self, name: str) -> str | None:
        """Return the value that the job gives a property, or that the cluster marks as final."""
        is_final = name in self._site and self._site[name].is_final
        return self.setting(name) if name in self._own or is_final else None

    @property
    def uses_yarn(self) -> bool:
        """Return False if the local runner runs jobs, in the client's JVM."""
        return self.setting("mapreduce.framework.name", "local") != "local"

    @cached_property
    def default_file_system(self) -> str:
        """Return its scheme and host."""
        return split_host(self.setting("fs.defaultFS", "file:///"))[0]

    def resolve(self, path: str) -> str:
        """Put `hdfs:///x`, which names no host, on the default file system, whatever that is."""
        host, rest = split_host(path)
        if host == "hdfs://" and not self.default_file_system.startswith("hdfs:"):
            return self.default_file_system + rest
        return path

    def qualify(self, path: str) -> str:
        """Return a path with its host, so that two spellings of one path are equal."""
        host, rest = split_host(path)
        is_default = host.endswith("//") and self.default_file_system.startswith(host)
        return (self.default_file_system if is_default else host) + rest

    def start(self, program: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
        """Start `hadoop`, `yarn` or `mapred`. The caller must drain the pipes that it asks for."""
        java = [
            QUICK_START,
            os.environ.get("HADOOP_CLIENT_OPTS", ""),
            *PLAIN_OUTPUT,
            *PLAIN_NUMBERS,
        ]
        if words[0] == "fs":
            java.append("-Duser.timezone=UTC")
        # Ctrl-C does not reach a new session, so we decide what is stopped and what is finished.
        return subprocess.Popen(
            [self._program(program), *self.command[1:], *words],
            env=os.environ | {"HADOOP_CLIENT_OPTS": " ".join(java)},
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            **options,
        )

    def lines(self, program: str, *words: str, tolerate: str = "") -> Iterator[bytes]:
        """Yield what a command prints. `fs` may fail if each of its errors matches `tolerate`."""
        # Stderr goes to a file, since a second pipe would fill up while this one is read.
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
                if process.returncode != 1 or not _is_tolerated(log, tolerate):
                    shown = [word for word in words if word not in self.defines()]
                    raise failed(f"`{shlex.join([program, *shown])[:300]}` failed", log)

    def call(self, program: str, *words: str, tolerate: str = "") -> str:
        """Return what a command prints, if that is small."""
        return b"".join(self.lines(program, *words, tolerate=tolerate)).decode(errors="replace")

    def fs(self, *words: str, tolerate: str = "") -> str:
        """Call `hadoop fs`."""
        return self.call("hadoop", "fs", *self.defines(), *words, tolerate=tolerate)

    def defines(self) -> list[str]:
        """Return the job's properties, as arguments."""
        return as_defines(self.properties)

    def ls(self, *patterns: str) -> list[list[Listed]]:
        """List all that lies under each pattern, which may not exist. One JVM lists thousands."""
        listings: list[list[Listed]] = []
        for some in command_lines(patterns, SEPARATOR):
            words = [word for pattern in some for word in (SEPARATOR, pattern)][1:]
            lines = self.fs("-ls", "-R", *words, tolerate=MISSING).split("\n")
            listings.append([])
            for row in filter(None, map(LISTED.fullmatch, lines)):
                kind, size, modified, path = row.groups()
                if path == SEPARATOR:
                    listings.append([])
                else:
                    listings[-1].append(Listed(path, kind == "d", int(size), modified))
        if len(listings) != len(patterns):
            raise RunError(f"`hadoop fs -ls` did not list all of {shlex.join(patterns)[:300]}.")
        return listings

    def _program(self, name: str) -> str:
        hadoop = self.command[0]
        if name == "hadoop":
            return hadoop
        found = shutil.which(name, path=os.path.dirname(hadoop)) or shutil.which(name)
        if not found:
            raise RunError(f"The `{name}` command is neither beside {hadoop} nor on PATH.")
        return found

    def _expand(self, name: str) -> str:
        """Ask Hadoop for a value with a variable in it, which may be one of Java's own."""
        if name not in self._expanded:
            files = site.site_files(self._classpath)
            words = [word for path in files for word in ("-conf", str(path))]
            printed = self.call("hadoop", GET_CONF, *words, *self.defines(), "-confKey", name)
            self._expanded[name] = printed.removesuffix("\n").rpartition("\n")[2].strip()
        return self._expanded[name]

    @cached_property
    def _own(self) -> dict[str, str]:
        return {site.OLD_NAMES.get(name, name): value for name, value in self.properties.items()}

    @cached_property
    def _classpath(self) -> list[Path]:
        return list(map(Path, self.call("hadoop", "classpath").strip().split(os.pathsep)))

    @cached_property
    def _site(self) -> dict[str, site.Setting]:
        return site.read_settings(self._classpath)


def as_defines(properties: Mapping[str, object]) -> list[str]:
    """Return properties as the arguments of a Hadoop command.

    >>> as_defines({"a.b": 1})
    ['-D', 'a.b=1']
    """
    return [word for name, value in properties.items() for word in ("-D", f"{name}={value}")]


def failed(what: str, log: Sequence[str]) -> RunError:
    """Return an error that ends with a command's log, less its stack traces and INFO lines."""
    noise = re.compile(r"\s*$|\s+(at |\.\.\. )|.{0,30}\bINFO\b")
    lines = dict.fromkeys(line[:500] for line in log if not noise.match(line))
    return RunError(redact("\n".join([f"{what}:", *list(lines)[-SHOWN_LOG_LINES:]])))


def _is_tolerated(log: Sequence[str], pattern: str) -> bool:
    errors = [line for line in log if re.match(r"-?[a-z]+: ", line)]
    return bool(pattern and errors) and all(re.search(pattern, error) for error in errors)
