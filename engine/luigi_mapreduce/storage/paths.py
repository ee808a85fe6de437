"""Paths and URLs as users see them, and the `key=value` folders in them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import unquote

from luigi_mapreduce.storage import remote

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# Months, days and hours are padded to two digits. A longer number with a zero first is a code.
INTEGER = re.compile(r"[0-9]{1,2}|-?[1-9][0-9]{0,18}")


class FolderColumn(NamedTuple):
    """A `key=value` folder above a file. `kind` is int, bool, date or text."""

    name: str
    text: str | None
    kind: str

    @property
    def value(self) -> Any:
        """The text as a value of its kind."""
        return None if self.text is None else PARSERS[self.kind](self.text)


def absolute(path: str) -> str:
    """Return a path that means the same from any folder."""
    return path if remote.is_url(path) else os.path.abspath(path)


def shown(path: str | os.PathLike[str]) -> str:
    """Return a path for a message: relative to the current folder if it can be, and valid UTF-8."""
    if remote.is_url(path):
        return remote.masked(os.fspath(path))
    relative = os.fspath(path).removeprefix(os.getcwd() + os.sep)
    return os.fsencode(relative).decode(errors="backslashreplace")


def folder_columns(paths: Iterable[str]) -> dict[str, tuple[FolderColumn, ...]]:
    """Return the `key=value` folders above each file.

    A file that lies beside such folders, and not in one, gets a null for their key.

    >>> folder_columns(["t/month=09/a", "t/b"])["t/b"]
    (FolderColumn(name='month', text=None, kind='int'),)
    """
    values = {path: dict(_keys_and_values(path)) for path in paths}
    texts: dict[str, set[str]] = defaultdict(set)
    keys_below: dict[str, dict[str, None]] = defaultdict(dict)
    for path, own in values.items():
        for name, text in own.items():
            texts[name].update(() if text is None else (text,))
            keys_below[path[: path.rfind("/", 0, path.find("=")) + 1]][name] = None
    kinds = {name: _kind(each) for name, each in texts.items()}
    columns = {}
    for path, own in values.items():
        for top, names in keys_below.items():
            if path.startswith(top):
                own |= {name: None for name in names if name not in own}
        columns[path] = tuple(FolderColumn(name, text, kinds[name]) for name, text in own.items())
    return columns


def _keys_and_values(path: str) -> Iterator[tuple[str, str | None]]:
    if "=" not in path:
        return
    for folder in os.fsencode(path).decode(errors="replace").split("/")[:-1]:
        name, equals, text = folder.partition("=")
        if name and equals:
            yield unquote(name), None if text in (NULL_FOLDER, "") else unquote(text)


def _kind(texts: set[str]) -> str:
    """Return the first kind that every value has.

    >>> _kind({"09", "10"}), _kind({"007"}), _kind({"False"})
    ('int', 'text', 'bool')
    """
    for kind, parse in PARSERS.items() if texts else ():
        with suppress(ValueError):
            for text in texts:
                parse(text)
            return kind
    return "text"


def _integer(text: str) -> int:
    if not INTEGER.fullmatch(text) or abs(int(text)) >= 2**63:
        raise ValueError(text)
    return int(text)


def _boolean(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def _date(text: str) -> date:
    if str(date.fromisoformat(text)) != text:
        raise ValueError(text)
    return date.fromisoformat(text)


PARSERS: dict[str, Callable[[str], Any]] = {
    "int": _integer,
    "bool": _boolean,
    "date": _date,
    "text": str,
}
