"""Luigi's settings, from its command line and its configuration, as things that a job reads."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.task_register import Register

from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.recorder import Lookup
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.errors import RunError

Settings = dict[str, str]
"""Values by `section option`."""


def value_of(name: str) -> str | None:
    """What the command line says of a setting, or else the configuration."""
    section, _, option = name.rpartition(" ")
    parser = CmdlineParser.get_instance()
    if typed := parser and getattr(parser.known_args, f"{section}_{option}", None):
        return str(typed)
    with suppress(
        Exception
    ):  # Each of Luigi's parsers has its own error for a setting that is not there.
        return str(get_config().get(section, option))
    return None


def typed() -> Settings:
    """The values that the command line gives to any task's parameters, as in `--Prices-factor 100`."""
    parser = CmdlineParser.get_instance()
    given = (
        {name: value for name, value in vars(parser.known_args).items() if value} if parser else {}
    )
    families = [name for name in Register.task_names() if name != "core"] if given else []
    return {
        f"{family} {name.removeprefix(f'{family}_')}": str(value)
        for name, value in given.items()
        for family in families
        if name.startswith(f"{family}_")
    }


def configured() -> Settings:
    """All of the configuration, with what a program has set since it was read."""
    names = (f"{section} {option}" for section in _sections() for option in _options(section))
    return {name: value for name in names if (value := value_of(name)) is not None}


def apply(settings: Settings) -> None:
    """Make them hold in a process that has not seen the command line."""
    for name, value in settings.items():
        if value_of(name) != value:
            section, _, option = name.rpartition(" ")
            get_config().set(
                section,
                option,
                value if hasattr(get_config(), "data") else value.replace("%", "%%"),
            )


def surroundings() -> dict[str, str]:
    """Hashes of this process's variables and settings."""
    keys = [
        *(f"variable:{name}" for name in os.environ),
        *(f"setting:{name}" for name in configured() | typed()),
    ]
    return {key: reads.current(key) for key in keys}


def check_surroundings(expected: Mapping[str, str], store: Store, target: str) -> None:
    """Refuse work that was done with other variables or settings than those expected."""
    for key, value in store.entry(target).reads.items():
        if reads.kind_of(key) in ("variable", "setting") and value != expected.get(
            key, reads.MISSING
        ):
            store.remove([target])
            raise RunError(
                f"The job reads {reads.label(key)}, which is not the same for an assistant as here."
            )


def lookups() -> list[Lookup]:
    """The functions through which code reads a setting."""
    parser = type(get_config())
    by_option = ("get", "getint", "getfloat", "getboolean", "has_option")
    by_section = ("items", "options", "has_section", "__getitem__", "sections")
    return [
        (luigi.Parameter, "has_task_value", _setting),
        *((parser, method, _setting) for method in by_option),
        *((parser, method, _section) for method in by_section),
    ]


def _setting(_reader: object, section: str, option: str, *_: Any, **__: Any) -> tuple[str, str]:
    return "setting", f"{section} {option}"


def _section(_reader: object, section: str = "", *_: Any, **__: Any) -> tuple[str, str] | None:
    # Luigi lists the sections whenever it makes a task, only to warn of unused settings.
    caller = sys._getframe(3).f_globals.get("__name__")
    return None if caller == "luigi.task" else ("section", section)


def _sections() -> list[str]:
    return sorted(getattr(get_config(), "data", None) or get_config().sections())


def _options(section: str) -> list[str]:
    return sorted(get_config()[section]) if section in _sections() else []


def _section_digest(section: str) -> str:
    found = (
        [(name, value_of(f"{section} {name}")) for name in _options(section)]
        if section
        else _sections()
    )
    return reads.value_digest(section, found or None)


reads.KINDS["setting"] = reads.Kind(
    lambda name: reads.value_digest(name, value_of(name)), "the setting {}"
)
reads.KINDS["section"] = reads.Kind(_section_digest, "the settings in [{}]")
