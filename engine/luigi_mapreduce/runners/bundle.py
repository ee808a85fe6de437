"""A job as it travels to machines that share no files with this one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

CODE, LIBRARIES = "luigi-mapreduce-code", "luigi-mapreduce-libraries"
"""The names, in a task's folder, of the bundle's files and of any libraries that are shipped."""
SIDE_FILES = "side-files"
"""Their folder within CODE."""


@dataclass(frozen=True)
class JobBundle:
    """The pickled job, its modules and side files, and the libraries that it imports."""

    job: bytes
    """A pickled `OnNode`."""
    files: dict[str, Path]
    """The job's modules and side files, by their places within CODE."""
    libraries: set[str]
    """The top-level packages that its modules may import."""
    used_libraries: set[str]
    """Those that the job's own code reaches, beside this package, Luigi and Polars."""
    side_files: dict[str, str]
    """Each side file's place within CODE."""


def module_files(modules: Mapping[str, str]) -> dict[str, Path]:
    """Return the files of some modules, by their places in a bundle."""
    files = {}
    for name, path in modules.items():
        if name not in ("__main__", "__mp_main__"):
            ending = "/__init__.py" if path.endswith("__init__.py") else ".py"
            files[name.replace(".", "/") + ending] = Path(path)
    return files


def tree(path: Path, name: str) -> dict[str, Path]:
    """Return a file, or a folder's files, placed at `name`."""
    if not path.is_dir():
        return {name: path}
    files = (each for each in path.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    return {f"{name}/{each.relative_to(path)}": each for each in files}
