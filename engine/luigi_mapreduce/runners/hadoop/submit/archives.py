"""What a bare Python needs to run a job, as two zips: the libraries, which rarely change, and the code."""

import py_compile
import re
import tempfile
from collections.abc import Container, Iterable, Mapping
from importlib import metadata
from importlib.util import cache_from_source
from itertools import islice
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement

from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.runners.hadoop.node import launch
from luigi_mapreduce.runners.hadoop.node.launch import INNER_ZIP, describe_python

DISTRIBUTION, PACKAGE = "luigi-mapreduce", Path(__file__).parents[3]
# Luigi requires it for luigid alone, and it is hundreds of files.
NOT_FOR_NODES = {"tornado"}
SOURCE_SUFFIXES = (".py", ".pyi", "py.typed")
LAUNCHER = "luigi-mapreduce.py"


class Archive:
    """Named by its content, so that it is uploaded once.

    Hadoop sets the mode of each file that it unpacks, often by a process each, so `zipped` stay in an inner zip.
    """

    def __init__(self, name: str, files: Mapping[str, Path], zipped: Container[str] = ()) -> None:
        self.name, self._files, self._zipped = name, files, zipped

    def write(self, path: Path) -> None:
        """Make the zip."""
        # Not compressed: every node, and the local runner for every job, would pay to unpack it.
        with (
            ZipFile(path, "w", strict_timestamps=False) as outer,
            tempfile.TemporaryDirectory() as scratch,
        ):
            with ZipFile(f"{scratch}/{INNER_ZIP}", "w", strict_timestamps=False) as inner:
                for name, source in self._files.items():
                    archive = inner if name.partition("/")[0] in self._zipped else outer
                    archive.write(source, name)
                    if name.endswith(".py") and (compiled := _compile(source, name, scratch)):
                        archive.write(
                            compiled, name + "c" if archive is inner else cache_from_source(name)
                        )
            outer.write(f"{scratch}/{INNER_ZIP}", INNER_ZIP)


def libraries(imported: Iterable[str]) -> Archive:
    """Those that this product requires and those that give the `imported` packages, with all that they require."""
    ours = _required([Requirement(DISTRIBUTION)], without=NOT_FOR_NODES)
    our_files = _files_of(ours.values())
    found = dict(ours)
    if others := set(imported) - set(map(_package_of, our_files)) - {PACKAGE.name}:
        providers = metadata.packages_distributions()
        found |= _required(
            [Requirement(name) for package in others for name in providers.get(package, ())]
        )
    files = _files_of(found.values())
    # Python loads no compiled module from a zip, and a stranger's package may open its data files by path.
    compiled = {_package_of(name) for name in files if re.search(r"\.(so|dylib)\b", name)}
    with_data = {
        _package_of(name) for name in files.keys() - our_files if not name.endswith(SOURCE_SUFFIXES)
    }
    zipped = {
        name.partition("/")[0] for name in files if _package_of(name) not in compiled | with_data
    }
    # RECORD holds each file's hash, so a rebuilt package of the same version is told apart.
    records = {
        name: distribution.read_text("RECORD") or distribution.version
        for name, distribution in found.items()
    }
    return Archive(
        f"libraries-{digest(describe_python(), sorted(zipped), sorted(records.items()))}.zip",
        files,
        zipped,
    )


def _required(
    wanted: list[Requirement], without: Container[str] = ()
) -> dict[str, metadata.Distribution]:
    """Those that are installed, but for this product, which travels as code."""
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while wanted:
        if str(requirement := wanted.pop()) in seen or requirement.name in without:
            continue
        seen.add(str(requirement))
        for distribution in islice(metadata.distributions(name=requirement.name), 1):
            found[distribution.name] = distribution
            for each in map(Requirement, distribution.requires or ()):
                if not each.marker or any(
                    each.marker.evaluate({"extra": x}) for x in ("", *requirement.extras)
                ):
                    wanted.append(each)
    found.pop(DISTRIBUTION, None)
    return found


def _files_of(distributions: Iterable[metadata.Distribution]) -> dict[str, Path]:
    return {
        str(file): Path(str(file.locate()))
        for distribution in distributions
        for file in distribution.files or ()
        if file.parts[0] != ".." and file.suffix != ".pyc"
    }


def _package_of(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")


def code(modules: Mapping[str, str], others: Mapping[str, Path]) -> Archive:
    """This product, the user's modules by their names, and other files by their place in the archive."""
    files = tree(PACKAGE, PACKAGE.name)
    for name, path in modules.items():
        if name not in ("__main__", "__mp_main__"):
            files[
                name.replace(".", "/") + ("/__init__.py" if path.endswith("__init__.py") else ".py")
            ] = Path(path)
    files |= {**others, LAUNCHER: Path(launch.__file__)}
    content = {name: file_digest(str(path)) for name, path in files.items()}
    return Archive(f"code-{digest(describe_python(), content)}.zip", files)


def tree(path: Path, name: str) -> dict[str, Path]:
    """A file, or a folder's files, placed at `name`."""
    return (
        {f"{name}/{each.relative_to(path)}": each for each in _sources(path)}
        if path.is_dir()
        else {name: path}
    )


def _sources(folder: Path) -> Iterable[Path]:
    return (
        each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts
    )


def _compile(source: Path, name: str, scratch: str) -> str | None:
    """Bytecode that holds whatever times the unpacked files get, or every task would compile it again."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    return py_compile.compile(
        str(source), f"{scratch}/compiled", name, invalidation_mode=mode, quiet=2
    )
