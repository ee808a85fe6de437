"""Luigi's settings, from its command line and its configuration, as things that a job reads."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import luigi
from luigi.configuration import get_config

from luigi_mapreduce.cache import reads, recorder
from luigi_mapreduce.cache.work import Store
from luigi_mapreduce.dag import luigi_compat
from luigi_mapreduce.errors import RunError

Settings = dict[str, str]
"""Values by `section option`."""

BY_OPTION = ("get", "getint", "getfloat", "getboolean", "has_option")
BY_SECTION = ("items", "options", "has_section", "__getitem__", "sections")


def value_of(name: str) -> str | None:
    """Return what the command line says of a setting, or else what the configuration says."""
    section, _, option = name.rpartition(" ")
    if typed_value := luigi_compat.typed_arguments().get(f"{section}_{option}"):
        return str(typed_value)
    with suppress(Exception):  # Each of Luigi's parsers has its own error for a missing setting.
        return str(get_config().get(section, option))
    return None


def typed() -> Settings:
    """Return what the command line gives to any task's parameters, as in `--Prices-factor 100`."""
    given = {name: value for name, value in luigi_compat.typed_arguments().items() if value}
    families = [family for family in luigi_compat.task_families() if family != "core"]
    return {
        f"{family} {name.removeprefix(f'{family}_')}": str(value)
        for name, value in given.items()
        for family in families
        if name.startswith(f"{family}_")
    }


def configured() -> Settings:
    """Return all of the configuration, with what a program has set since it was read."""
    names = (f"{section} {option}" for section in _sections() for option in _options(section))
    return {name: value for name in names if (value := value_of(name)) is not None}


def apply(settings: Settings) -> None:
    """Make some settings hold in a process that has not seen the command line."""
    config = get_config()
    for name, value in settings.items():
        if value_of(name) != value:
            section, _, option = name.rpartition(" ")
            config.set(section, option, value if _is_toml() else value.replace("%", "%%"))


def replace(settings: Settings) -> None:
    """Make these the only settings. Those that are already so keep their types."""
    config = get_config()
    for name in configured().keys() - settings.keys():
        section, _, option = name.rpartition(" ")
        if _is_toml():
            del config.data[section][option]
        else:
            config.remove_option(section, option)
    for section in set(_sections()) - {name.rpartition(" ")[0] for name in settings}:
        config.data.pop(section) if _is_toml() else config.remove_section(section)
    apply(settings)


def surroundings() -> dict[str, str]:
    """Return hashes of this process's variables and settings."""
    variables = [f"variable:{name}" for name in os.environ]
    settings = [f"setting:{name}" for name in configured() | typed()]
    return {key: reads.current(key) for key in variables + settings}


def check_surroundings(expected: Mapping[str, str], store: Store, target: str) -> None:
    """Refuse work that was done with other variables or settings than those expected."""
    for key, value in store.entry(target).reads.items():
        is_comparable = reads.kind_of(key) in ("variable", "setting")
        if is_comparable and value != expected.get(key, reads.MISSING):
            store.remove([target])
            what = reads.label(key)
            raise RunError(f"The job reads {what}, which is not the same for an assistant as here.")


@cache
def record_lookups() -> None:
    """Wrap the functions through which code reads a setting, in a process of the job's own."""
    parser = type(get_config())
    _before(luigi.Parameter, "has_task_value", _note_setting)
    for method in BY_OPTION:
        _before(parser, method, _note_setting)
    for method in filter(lambda name: hasattr(parser, name), BY_SECTION):
        _before(parser, method, _note_section)


def _before(owner: type, name: str, note: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        # Luigi lists the sections whenever it makes a task, only to warn of unused settings.
        is_for_warning = note is _note_section and sys._getframe(1).f_globals is vars(luigi.task)
        if not is_for_warning:
            with suppress(TypeError):  # The original says what is wrong with its arguments.
                note(*arguments, **options)
        return original(self, *arguments, **options)

    setattr(owner, name, method)


def _note_setting(section: str, option: str, *_: Any, **__: Any) -> None:
    recorder.note("setting", f"{section} {option}", sys._getframe(2))


def _note_section(section: str = "", *_: Any, **__: Any) -> None:
    recorder.note("section", section, sys._getframe(2))


def _is_toml() -> bool:
    return hasattr(get_config(), "data")


def _sections() -> list[str]:
    return sorted(get_config().data if _is_toml() else get_config().sections())


def _options(section: str) -> list[str]:
    return sorted(get_config()[section]) if section in _sections() else []


def _section_digest(section: str, _earlier: str) -> str:
    if not section:
        return reads.value_digest(section, _sections() or None)
    found = [(name, value_of(f"{section} {name}")) for name in _options(section)]
    return reads.value_digest(section, found or None)


def _setting_digest(name: str, _earlier: str) -> str:
    return reads.value_digest(name, value_of(name))


reads.KINDS["setting"] = reads.Kind(_setting_digest, "the setting {}")
reads.KINDS["section"] = reads.Kind(_section_digest, "the settings in [{}]")
