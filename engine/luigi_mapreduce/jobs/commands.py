"""What a Streaming command depends on: the files that travel with it, the programs that stay, and its environment."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.kernels.streaming import contract
from luigi_mapreduce.kernels.streaming.contract import Contract
from luigi_mapreduce.kernels.streaming.programs import (
    LOCALE_VARIABLES,
    MACHINE_VARIABLES,
    POSITION_VARIABLE,
)
from luigi_mapreduce.storage.listing import absolute

SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
# In a line for a shell, what follows one of these is a program.
BEFORE_PROGRAM = ("", "|", "||", "&", "&&", ";", "(", "exec")
PATH_LIKE = re.compile(r"""[^\s|&;<>()'"`=,]+""")
REDIRECTION = re.compile(r">\s*[^\s|&;<>()]+")


@dataclass(frozen=True)
class CommandLine:
    """A command as it runs in a task's folder."""

    words: list[str]
    files: dict[str, str]
    """The path of each file in that folder, by its name there."""
    installed: list[str]
    """The other files that it names, which stay where they are."""

    @classmethod
    def of(
        cls, text: str, listed: Mapping[str, str], search_path: str | None = None
    ) -> "CommandLine":
        """`listed` are the files that it gets in any case."""
        words, files, installed = shlex.split(text), dict(listed), set()
        for at, word in enumerate(words):
            if _is_listed(word, listed):
                words[at] = os.path.normpath(word) if at == 0 else word
            elif not os.path.isfile(word):
                # A line for a shell or for awk is not ours to rewrite, so its files keep their paths.
                for path in _paths_in(word):
                    if os.path.isabs(path):
                        installed.add(path)
                    elif os.path.normpath(path).startswith(os.pardir + os.sep):
                        whole = rf"(?<![\w./]){re.escape(path)}(?![\w./])"
                        words[at] = add_file(files, path).join(re.split(whole, words[at]))
                    elif not _is_listed(path, listed):
                        add_file(files, path, os.path.normpath(path))
            elif _is_installed_program(word):
                words[at] = os.path.abspath(word)
                installed.add(words[at])
            else:
                words[at] = add_file(files, word)
        names = {name for word in words for name in PATH_LIKE.findall(word)}
        # Scripts name programs on their first line.
        names.update(name for path in files.values() for name in _interpreter(path))
        on_path = (
            shutil.which(name, path=search_path)
            for name in names
            if os.path.isabs(name) or os.sep not in name
        )
        installed |= {
            path
            for path in on_path
            if path and os.path.isabs(path) and os.path.basename(path) not in files
        }
        written = {
            name
            for word in words
            for each in REDIRECTION.findall(word)
            for name in PATH_LIKE.findall(each)
        }
        command = cls(words, files, sorted(installed - written))
        command._check_line_ends()
        return command

    def mentions(self, pattern: re.Pattern[bytes]) -> bool:
        """Whether the pattern is in the command, or in a file that it gets or names."""
        paths = (*self.files.values(), *self.installed)
        return bool(pattern.search(os.fsencode(" ".join(self.words)))) or any(
            _holds(path, pattern) for path in paths
        )

    def _check_line_ends(self) -> None:
        """A CR breaks a #! line and a shell script, in a pipe without even an exit code. Python does not mind it."""
        lines = [self.words]
        if os.path.basename(self.words[0]) in SHELLS:
            lines += map(_shell_words, self.words[2:])
        for words in lines:
            for before, word in zip(["", *words], words, strict=False):
                path = self.files.get(
                    os.path.normpath(word), word if word in self.installed else ""
                )
                first = _first_line(path)
                is_run = os.path.basename(before) in SHELLS or (
                    before in BEFORE_PROGRAM and first.startswith(b"#!")
                )
                if is_run and first.endswith(b"\r\n"):
                    raise RunError(
                        f"The script {os.path.basename(path)} has Windows line ends (CRLF), so it cannot run. "
                        "Save it with Unix line ends (LF), as dos2unix does."
                    )


@dataclass(frozen=True)
class Environment:
    """What all of a job's programs run under."""

    contract: Contract
    variables: dict[str, str]
    knows_positions: bool

    @classmethod
    def of(
        cls,
        properties: Mapping[str, str],
        reducers: int | None,
        cmdenv: dict[str, str],
        of_map: Iterable[CommandLine],
    ) -> "Environment":
        """`reducers` is --partitions, and `of_map` is what runs in a map task."""
        properties = contract.with_new_names(properties) | (
            {contract.REDUCERS: str(reducers)} if reducers else {}
        )
        locale = {name: os.environ[name] for name in LOCALE_VARIABLES if name in os.environ}
        return cls(
            Contract.of(properties),
            locale | contract.as_variables({contract.REDUCERS: "1"} | properties) | cmdenv,
            # Otherwise a new file would renumber the splits after it, and they would all be mapped again.
            knows_positions=any(each.mentions(POSITION_VARIABLE) for each in of_map),
        )


def outside_state(commands: list[CommandLine]) -> dict[str, str]:
    """The hash of each variable of the caller's that the commands get, and of each installed file that they name."""
    names = (*LOCALE_VARIABLES, *(MACHINE_VARIABLES if commands else ()))
    variables = {
        f"${name}": digest(os.fsencode(os.environ[name])) for name in names if name in os.environ
    }
    return variables | {path: _digest(path) for command in commands for path in command.installed}


def named_files(entries: Iterable[str]) -> dict[str, str]:
    """Paths by name, from Hadoop's `path` or `path#name`."""
    files: dict[str, str] = {}
    for entry in entries:
        path, _, name = entry.partition("#")
        if os.path.isabs(name) or os.pardir in Path(name).parts:
            raise RunError(f"The name after # in {entry} must lie inside the task's folder.")
        add_file(files, os.path.expanduser(path), name)
    return files


def add_file(files: dict[str, str], path: str, name: str = "") -> str:
    """Enter a file, by default under its own name. Returns the name."""
    path = absolute(path)
    name = name or os.path.basename(path)
    if files.setdefault(name, path) != path:
        raise RunError(
            f"Two files are called {name}. List one under another name, as in path#other."
        )
    return name


def _is_listed(word: str, listed: Mapping[str, str]) -> bool:
    parts = Path(word).parts
    return any(os.path.join(*parts[:count]) in listed for count in range(1, len(parts) + 1))


def _paths_in(word: str) -> Iterator[str]:
    """The files that a word names, but for those that it redirects output to."""
    word = REDIRECTION.sub(" ", word)
    return filter(os.path.isfile, sorted({*PATH_LIKE.findall(word), *_shell_words(word)}))


def _shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # Not a line for a shell, then.
        return []


def _is_installed_program(path: str) -> bool:
    """An interpreter finds its libraries by where it is, so it stays there. A script or one's own build travels."""
    is_in_place = os.path.isabs(path) or (os.sep in path and os.path.islink(path))
    return is_in_place and os.access(path, os.X_OK) and b"\0" in _first_line(path)


def _interpreter(path: str) -> list[str]:
    first = _first_line(path)
    return os.fsdecode(first[2:]).split() if first.startswith(b"#!") and b"\0" not in first else []


def _first_line(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(1000)
    return b""


def _digest(path: str) -> str:
    try:
        return file_digest(path)
    except OSError as error:  # A program may be run without being readable.
        return str(error.strerror)


def _holds(path: str, pattern: re.Pattern[bytes]) -> bool:
    """This runs in every command, so a large file is searched only if it is a program."""
    if os.path.isdir(path):
        return any(_holds(str(each), pattern) for each in Path(path).rglob("*") if each.is_file())
    with suppress(OSError):
        if os.path.getsize(path) <= MB or os.access(path, os.X_OK):
            return bool(pattern.search(Path(path).read_bytes()))
    return False
