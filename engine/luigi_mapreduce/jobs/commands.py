"""The plan of a Streaming job: its commands, the files in their folders, and their environment."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hashing import digest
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

    @classmethod
    def of(
        cls, words: Sequence[str], listed: Mapping[str, str], archives: Mapping[str, str]
    ) -> "CommandLine":
        """Return the command with the `listed` files, and with every other that it names."""
        files = dict(listed)
        provided = {*listed, *archives}
        placed = [_place_files(word, files, provided) for word in words]
        if _is_provided(words[0], provided):
            placed[0] = os.path.normpath(words[0])
        command = cls(placed, files)
        command._check_line_ends()
        return command

    def names_its_position(self, search_path: str | None) -> bool:
        """Return True if it, or a file that it names, has a variable that says where a mapper is.

        The tracer cannot see which variables a program reads.
        """
        text = " ".join(self.words)
        if POSITION_VARIABLE.search(os.fsencode(text)):
            return True
        paths = list(self.files.values())
        for name in PATH_LIKE.findall(REDIRECTION.sub(" ", text)):
            is_outside = os.path.isabs(name) and os.path.isfile(name)
            paths.append(name if is_outside else shutil.which(name, path=search_path) or "")
        return any(_holds(path, POSITION_VARIABLE) for path in filter(None, paths))

    def _check_line_ends(self) -> None:
        """Refuse a script that a CR would break, since in a pipe it fails with no exit code."""
        lines = [self.words]
        if os.path.basename(self.words[0]) in SHELLS:
            lines += map(_shell_words, self.words[2:])
        for words in lines:
            for before, word in pairwise(["", *words]):
                path = word if os.path.isabs(word) else self.files.get(os.path.normpath(word), "")
                first = _first_line(path)
                is_run_by_shell = os.path.basename(before) in SHELLS
                is_run_itself = before in BEFORE_PROGRAM and first.startswith(b"#!")
                if (is_run_by_shell or is_run_itself) and first.endswith(b"\r\n"):
                    raise RunError(
                        f"The script {os.path.basename(path)} has Windows line ends (CRLF), so it "
                        "cannot run. Save it with Unix line ends (LF), as dos2unix does."
                    )


@dataclass(frozen=True)
class Environment:
    """What all of a job's programs run under."""

    contract: Contract
    variables: dict[str, str]
    inherited: dict[str, str]
    """Those that come from the machine, as they are here. PATH counts by what is found on it."""
    knows_positions: bool
    """If not, a split is reused when a new file renumbers it."""

    @classmethod
    def of(
        cls,
        properties: Mapping[str, str],
        reducers: int | None,
        cmdenv: dict[str, str],
        of_map: Iterable[CommandLine],
    ) -> "Environment":
        """Return the environment. `reducers` is --partitions, and `of_map` runs in a map task."""
        properties = contract.with_new_names(properties)
        if reducers:
            properties[contract.REDUCERS] = str(reducers)
        locale = {name: os.environ[name] for name in LOCALE_VARIABLES if name in os.environ}
        variables = locale | contract.as_variables({contract.REDUCERS: "1"} | properties) | cmdenv
        machines = sorted((os.environ.keys() & MACHINE_VARIABLES) - {"PATH"})
        inherited = {name: os.environ[name] for name in machines}
        knows_positions = any(each.names_its_position(cmdenv.get("PATH")) for each in of_map)
        return cls(Contract.of(properties), variables, inherited, knows_positions)


@dataclass(frozen=True)
class ProgramPlan:
    """What a job's tasks run. Files and archives are given by their names in a task's folder."""

    commands: dict[str, CommandLine]
    """The command of each role that has one."""
    files: dict[str, str]
    """The files that every role gets."""
    archives: dict[str, str]
    environment: Environment
    notes: list[str]

    def side_files(self) -> list[str]:
        """Return the path of every file that a task gets."""
        return sorted(self._paths(self.commands.values()))

    def reducers_own_files(self) -> set[str]:
        """Return the paths of the files that no map task gets."""
        return set(self.side_files()) - self._paths(self._commands(of_map=True).values())

    def hashes(self, of_map: bool) -> dict[str, str]:
        """Hash the plan for a stage, by names that a user knows. Files count as they are read."""
        environment = self.environment
        variables = environment.inherited | environment.variables
        found = {f"${name}": digest(repr(value)) for name, value in variables.items()}
        shape = (environment.contract, environment.knows_positions, "reducer" in self.commands)
        found["how lines are cut and sorted"] = digest(repr(shape))
        found["the list of files"] = digest(repr([_names(self.files), _names(self.archives)]))
        for role, command in self._commands(of_map).items():
            found[f"the {role}'s command"] = digest(repr([command.words, _names(command.files)]))
        return found

    def _commands(self, of_map: bool) -> dict[str, CommandLine]:
        left_out = "reducer" if of_map else None
        return {role: command for role, command in self.commands.items() if role != left_out}

    def _paths(self, commands: Iterable[CommandLine]) -> set[str]:
        named = (path for command in commands for path in command.files.values())
        return {*self.files.values(), *self.archives.values(), *named}


def named_files(entries: Iterable[str]) -> dict[str, str]:
    """Return paths by their names, from Hadoop's `path` or `path#name`.

    >>> named_files(["/data/a.txt", "/data/b.txt#c"])
    {'a.txt': '/data/a.txt', 'c': '/data/b.txt'}
    """
    files: dict[str, str] = {}
    for entry in entries:
        path, _, name = entry.partition("#")
        if os.path.isabs(name) or os.pardir in Path(name).parts:
            raise RunError(f"The name after # in {entry} must lie inside the task's folder.")
        add_file(files, os.path.expanduser(path), name)
    return files


def add_file(files: dict[str, str], path: str, name: str = "") -> str:
    """Enter a file, by default under its own name, and return the name."""
    path = absolute(path)
    name = name or os.path.basename(path)
    if files.setdefault(name, path) != path:
        raise RunError(
            f"Two files are called {name}. List one under another name, as in path#other."
        )
    return name


def _names(files: Mapping[str, str]) -> list[str]:
    """Return the names in the order of their paths, which holds when the project is moved."""
    return sorted(files, key=files.__getitem__)


def _place_files(word: str, files: dict[str, str], provided: set[str]) -> str:
    """Add to `files` those that a word names, and return the word as the task must have it."""
    if _is_provided(word, provided):
        return word
    if os.path.isfile(word):
        return os.path.abspath(word) if _is_installed_program(word) else add_file(files, word)
    # A line for a shell or for awk is not ours to rewrite, so its files keep their paths.
    for path in _paths_in(word):
        if os.path.normpath(path).startswith(os.pardir + os.sep):
            whole_path = rf"(?<![\w./]){re.escape(path)}(?![\w./])"
            word = add_file(files, path).join(re.split(whole_path, word))
        elif not (os.path.isabs(path) or _is_provided(path, provided)):
            add_file(files, path, os.path.normpath(path))
    return word


def _is_provided(word: str, provided: set[str]) -> bool:
    """Return True if a word is one of these names, or a path inside one.

    >>> _is_provided("./tools/run.sh", {"tools"})
    True
    """
    path = Path(word)
    return any(str(each) in provided for each in (path, *path.parents))


def _paths_in(word: str) -> Iterator[str]:
    """Yield the files that a word names, but for those that it redirects output to."""
    word = REDIRECTION.sub(" ", word)
    return filter(os.path.isfile, sorted({*PATH_LIKE.findall(word), *_shell_words(word)}))


def _shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # It is not a line for a shell.
        return []


def _is_installed_program(path: str) -> bool:
    """Return True for a program that must stay in place, as an interpreter finds its libraries.

    A script, or the user's own build, goes into the task's folder.
    """
    is_in_place = os.path.isabs(path) or (os.sep in path and os.path.islink(path))
    return is_in_place and os.access(path, os.X_OK) and b"\0" in _first_line(path)


def _first_line(path: str) -> bytes:
    if os.path.isfile(path):  # A pipe or a terminal would block.
        with suppress(OSError), open(path, "rb") as file:
            return file.readline(1000)
    return b""


def _holds(path: str, pattern: re.Pattern[bytes]) -> bool:
    """Search a file or a folder. Every command does this, so large data files are passed over."""
    if os.path.isdir(path):
        return any(_holds(str(each), pattern) for each in Path(path).rglob("*") if each.is_file())
    with suppress(OSError):
        if os.path.getsize(path) <= MB or os.access(path, os.X_OK):
            return bool(pattern.search(Path(path).read_bytes()))
    return False
