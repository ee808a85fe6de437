"""What mrjob.conf sets for a job. mrjob's own functions find the files and combine them."""

import os
from dataclasses import dataclass
from typing import Any

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage.listing import shown

FILE_LISTS = ("upload_files", "upload_dirs", "upload_archives", "py_files")
NO_CONF = "or leave the file out with --script-args=--no-conf"


@dataclass(frozen=True)
class Conf:
    """The settings of one runner that bear on a result."""

    jobconf: dict[str, Any]
    cmdenv: dict[str, str]
    files: dict[str, list[str]]
    """The paths of each of FILE_LISTS."""
    notes: list[str]


def read_conf(paths: list[str] | None, runner: str | None) -> Conf:
    """Return a runner's settings from these files, or with None from where mrjob would look.

    With no `runner`, the job may have run under `local` or under `inline`, mrjob's default.
    """
    if runner:
        return _conf_of(runner, paths)
    local = _conf_of("local", paths)
    inline = _conf_of("inline", paths)
    if _settings(local) and _settings(inline) and _settings(local) != _settings(inline):
        raise RunError(
            "mrjob.conf has different settings for the runners local and inline. "
            f"Choose one, as in --script-args='-r local', {NO_CONF}."
        )
    return inline if _settings(inline) and not _settings(local) else local


def _settings(conf: Conf) -> list[Any]:
    groups = {"jobconf": conf.jobconf, "cmdenv": conf.cmdenv, **conf.files}
    return [(name, group) for name, group in groups.items() if group]


def _conf_of(runner: str, paths: list[str] | None) -> Conf:
    from mrjob import conf

    combiners = {
        "jobconf": conf.combine_dicts,
        "cmdenv": conf.combine_envs,
        "setup": conf.combine_lists,
        **dict.fromkeys(FILE_LISTS, conf.combine_path_lists),
    }
    try:
        layers = _layers(runner, paths)
        options = conf.combine_opts(combiners, *(values for _, values in layers))
        # As under mrjob's local runner, a variable such as PATH adds to the caller's.
        own = {name: str(value) for name, value in options.get("cmdenv", {}).items()}
        inherited = {name: os.environ[name] for name in own if name in os.environ}
        cmdenv = conf.combine_envs({} if runner == "hadoop" else inherited, own)
    except Exception as error:  # YAML has error classes of its own, and mrjob checks no types.
        raise RunError(f"mrjob.conf cannot be read: {error}\nMend it, {NO_CONF}.") from None
    names = ", ".join(shown(path) for path, _ in layers if path)
    if options.get("setup"):
        raise RunError(
            f"{names} has a setup command for the runner {runner}, and MrJob runs none. "
            f"Use cmdenv and upload_files in its place, {NO_CONF}."
        )
    notes = []
    if names:
        applied = ", ".join(sorted(options.keys() & combiners.keys())) or "nothing"
        ignored = ", ".join(sorted(options.keys() - combiners.keys())) or "nothing"
        notes.append(f"Of {names}, for the runner {runner}: applied {applied}; ignored {ignored}.")
    files = {name: options.get(name, []) for name in FILE_LISTS}
    return Conf(options.get("jobconf", {}), cmdenv, files, notes)


def _layers(runner: str, paths: list[str] | None) -> list[tuple[str | None, dict[str, Any]]]:
    """Return each file with its settings. A later one overrides those before it."""
    from mrjob.conf import load_opts_from_mrjob_conf

    # mrjob's function for several files would log a warning whenever there are no settings.
    layers: list[tuple[str | None, dict[str, Any]]] = []
    loaded: list[str] = []
    for path in [None] if paths is None else reversed(paths):
        layers = load_opts_from_mrjob_conf(runner, path, loaded) + layers
    return layers
