"""Luigi parameters that answer a bad value with one line."""

import argparse
import codecs
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import luigi
import msgspec
from luigi.cmdline_parser import CmdlineParser
from luigi.parameter import ParameterException, ParameterVisibility
from luigi.task import flatten

from luigi_mapreduce.budget import GB, KB, MB
from luigi_mapreduce.formats.text.dialect import dialect_for
from luigi_mapreduce.startup import is_luigi_command

T = TypeVar("T")
UNITS = {"": 1, "k": KB, "m": MB, "g": GB}


class Option(luigi.Parameter[Any], Generic[T]):
    """A Luigi parameter that answers a bad value with one line, and no traceback.

    `read` turns the typed text into the value, or raises ValueError with what it expects. A
    `secret` option is hidden from the scheduler.

    Examples:
        >>> Option(whole_number(1), 10, "How many rows to keep.").parse("3")
        3
    """

    def __init__(
        self, read: Callable[[str], T], default: T, description: str, secret: bool = False
    ) -> None:
        shown = "" if default in (None, "", ()) else f" Default: {default}."
        visibility = ParameterVisibility.HIDDEN if secret else ParameterVisibility.PUBLIC
        super().__init__(
            default=default,
            description=_help(description + shown),
            positional=False,
            visibility=visibility,
        )
        self._read, self._unset, self.flag = read, default, ""

    def __set_name__(self, owner: Any, name: str) -> None:
        super().__set_name__(owner, name)
        self._name, self.flag = name, "--" + name.removesuffix("_path").replace("_", "-")

    if TYPE_CHECKING:  # Luigi fetches every option thousands of times, so no call is added.

        @overload
        def __get__(self, instance: None, owner: Any) -> "Option[T]": ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> T: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...

    def parse(self, x: str) -> Any:
        """From text to the value."""
        try:
            return self._read(x) if x else self._unset
        except ValueError as error:
            raise ParameterException(f"{self.flag} {x!r}: {error}.") from None

    def serialize(self, x: Any) -> str:
        """From the value to text."""
        return "" if x is None else str(x)

    def normalize(self, x: Any) -> Any:
        """A value given in Python is checked as if it had been typed."""
        return self.parse(
            ",".join(map(str, x)) if isinstance(x, list | tuple) else self.serialize(x)
        )


class Repeated(Option[Any]):
    """A flag that may be given many times. Its value is a tuple.

    In Python, give a list, or a dict for `name=value`.
    """

    def __init__(self, read: Callable[[str], Any], description: str, secret: bool = False) -> None:
        super().__init__(read, (), description, secret)

    def parse(self, x: str) -> Any:
        """From one value, or from a JSON list of them."""
        with suppress(msgspec.DecodeError, UnicodeError):
            return self.normalize(msgspec.json.decode(x, type=list[str]))
        return self.normalize(self._typed_with(x) or x)

    def serialize(self, x: Any) -> str:
        """One value stands alone."""
        values = [x] if isinstance(x, str) else list(map(str, x))
        return json.dumps(values, ensure_ascii=False) if len(values) > 1 else "".join(values)

    def normalize(self, x: Any) -> Any:
        """Always a tuple."""
        values = (
            [f"{name}={value}" for name, value in x.items()]
            if isinstance(x, Mapping)
            else flatten(x)
        )
        return tuple(Option.parse(self, str(each)) for each in values if str(each))

    def _typed_with(self, last: str) -> list[str]:
        """Luigi keeps only a flag's last value, so the others are read from the command line."""
        parser = CmdlineParser.get_instance()
        for name in (
            [name for name, value in vars(parser.known_args).items() if value is last]
            if parser
            else ()
        ):
            if name.endswith(self._name):
                again = argparse.ArgumentParser(add_help=False)
                again.add_argument(
                    "--" + name.replace("_", "-"), action="append", dest="values", default=[]
                )
                values = again.parse_known_args()[0].values
                if "" in values:
                    raise ParameterException(
                        f"{self.flag} is empty. Give it a value, or leave it out."
                    )
                return values if values[-1:] == [last] else []
        return []


class Paths(Repeated):
    """One path as text, or several as a tuple."""

    def __init__(self, description: str) -> None:
        super().__init__(os.path.expanduser, description)

    def normalize(self, x: Any) -> Any:
        """Text, unless there are several."""
        paths = super().normalize(x)
        return paths if len(paths) > 1 else "".join(paths)


def as_whole_values(task: Any, texts: dict[str, Any]) -> dict[str, Any]:
    """Return serialised parameters with each repeated one as a list, to which no flag adds."""
    single = (
        name
        for name, text in texts.items()
        if isinstance(getattr(task, name, None), Repeated) and text[:2] != '["'
    )
    return texts | {name: json.dumps([texts[name]], ensure_ascii=False) for name in single}


def _help(description: str) -> str:
    """After a mistyped flag, argparse would list every flag that has a description."""
    is_wanted = not is_luigi_command() or any(word.startswith("--he") for word in sys.argv)
    return description if is_wanted else argparse.SUPPRESS


def flag(description: str) -> luigi.BoolParameter:
    """Return an option that is off unless it is given."""
    return luigi.BoolParameter(default=False, description=_help(description), positional=False)


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """Return a `read` function for an Option, which takes a whole number in a range."""

    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least or (most is not None and int(text) > most):
            raise ValueError(
                f"give a whole number from {least}" + (f" to {most}" if most else " up")
            )
        return int(text)

    return read


def count_or_share(text: str) -> int | str:
    """Reads a whole number, or a percentage, which stays text."""
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)%", text, re.ASCII) and float(text[:-1]) <= 100:
        return text
    raise ValueError("give a whole number from 0 up, or a share such as 1%")


def byte_size(least: int) -> Callable[[str], int]:
    """Reads a size such as 64MB."""

    def read(text: str) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]?)i?b?", text.strip().lower())
        if not match or (size := int(float(match[1]) * UNITS[match[2]])) < least:
            raise ValueError(
                f"give a size such as 64MB, of at least {least:,} byte{'s' * (least > 1)}"
            )
        return size

    return read


def one_of(*choices: str) -> Callable[[str], str]:
    """Reads one of some words, in any case."""

    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"give one of {', '.join(choices)}")
        return text.lower()

    return read


def encoding(text: str) -> str:
    """Reads the name of an encoding."""
    try:
        "".encode(text)
        codecs.getincrementaldecoder(text)
    except LookupError:
        raise ValueError("give an encoding that Python knows, such as big5 or shift_jis") from None
    return text


def properties(text: str) -> str:
    """Reads `name=value` pairs."""
    if not all("=" in each for each in shlex.split(text)):
        raise ValueError("give name=value pairs, separated by spaces")
    return text


def delimiter(text: str) -> str:
    """Reads a separator or its name."""
    dialect_for(text)
    return text
