"""Luigi parameters that answer a bad value with one line."""

import codecs
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

import luigi
from luigi.parameter import ParameterException

from luigi_mapreduce.budget import GB, KB, MB
from luigi_mapreduce.formats.dialect import dialect_for
from luigi_mapreduce.jobs import command_line

T = TypeVar("T")
UNITS = {"": 1, "k": KB, "m": MB, "g": GB}


class Option(luigi.Parameter[Any], Generic[T]):
    """`read` turns what was typed into the value, or raises ValueError with what it expects."""

    def __init__(self, read: Callable[[str], T], default: T, description: str) -> None:
        shown = "" if default in (None, "") else f" Default: {default}."
        super().__init__(default=default, description=description + shown, positional=False)
        self._read = read

    @overload
    def __get__(self, instance: None, owner: Any) -> "Option[T]": ...
    @overload
    def __get__(self, instance: Any, owner: Any) -> T: ...
    def __get__(self, instance: Any, owner: Any) -> Any:
        return super().__get__(instance, owner)

    def parse(self, x: str) -> Any:
        try:
            return self._read(x) if x else self._default
        except ValueError as error:
            raise ParameterException(f"{self._flag} {x!r}: {error}.") from None

    def serialize(self, x: Any) -> str:
        return "" if x is None else str(x)

    def normalize(self, x: Any) -> Any:
        return self.parse(",".join(map(str, x)) if isinstance(x, list | tuple) else self.serialize(x))

    @property
    def _flag(self) -> str:
        return "--" + str(self._attribute_name).removesuffix("_path").replace("_", "-")

    def _parser_kwargs(self, param_name: str, task_name: str | None = None) -> dict[str, Any]:  # type: ignore[override]
        def not_empty(text: str) -> str:
            # Luigi would take an empty value, as from an unset shell variable, for the default.
            return text or sys.exit(f"{self._flag} is empty. Give it a value, or leave it out.")

        return {**super()._parser_kwargs(param_name, task_name), "type": not_empty}


class PathOption(Option[str]):
    """Only our tasks have one, so it is where we learn that the command line's task is ours."""

    def __init__(self, description: str) -> None:
        super().__init__(os.path.expanduser, "", description)

    def _parser_kwargs(self, param_name: str, task_name: str | None = None) -> dict[str, Any]:  # type: ignore[override]
        # Luigi asks for a flag without a task's name only for the root task, and before it reads its own settings.
        if task_name is None:
            command_line.adopt()
        return super()._parser_kwargs(param_name, task_name)


def flag(description: str) -> luigi.BoolParameter:
    return luigi.BoolParameter(default=False, description=description, positional=False)


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least or (most is not None and int(text) > most):
            raise ValueError(f"give a whole number from {least}" + (f" to {most}" if most else " up"))
        return int(text)

    return read


def byte_size(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]?)i?b?", text.strip().lower())
        if not match or (size := int(float(match[1]) * UNITS[match[2]])) < least:
            raise ValueError(f"give a size such as 64MB, of at least {least:,} byte{'s' * (least > 1)}")
        return size

    return read


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"give one of {', '.join(choices)}")
        return text.lower()

    return read


def encoding(text: str) -> str:
    try:
        "".encode(text)
        codecs.getincrementaldecoder(text)
    except LookupError:
        raise ValueError("give an encoding that Python knows, such as big5 or shift_jis") from None
    return text


def properties(text: str) -> str:
    if not all("=" in each for each in shlex.split(text)):
        raise ValueError("give name=value pairs, parted by spaces")
    return text


def delimiter(text: str) -> str:
    dialect_for(text)
    return text
