"""What a bare Python needs to run a job: a zip of the libraries, and one of the code."""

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
from luigi_mapreduce.runners.bundle import tree
from luigi_mapreduce.runners.hadoop.node import launch
from luigi_mapreduce.runners.hadoop.node.launch import INNER_ZIP, describe_python
from luigi_mapreduce.runners.hadoop.wire import LAUNCHER

DISTRIBUTION = "luigi-mapreduce"
PACKAGE = Path(__file__).parents[3]
# Luigi requires it for luigid alone, and it is hundreds of files.
NOT_FOR_NODES = {"tornado"}
SOURCE_SUFFIXES = (".py", ".pyi", "py.typed")
COMPILED = re.compile(r"\.(so|dylib)\b")
OWN_PLACES = (PACKAGE.name, LAUNCHER, INNER_ZIP)
"""What the code archive holds whatever the job."""


class Archive:
    """A zip that is named by its content, so that it is uploaded once.

    Hadoop sets the mode of each file that it unpacks, often by a process each. So the top-level
    names in `zipped` stay in an inner zip, but for their compiled modules, which Python cannot
    load from there.
    """

    def __init__(self, name: str, files: Mapping[str, Path], zipped: Container[str] = ()) -> None:
        self.name = name
        self._files = files
        self._zipped = zipped

    def write(self, path: Path) -> None:
        """Make the zip."""
        # Not compressed: every node, and the local runner for every job, would pay to unpack it.
        with (
            ZipFile(path, "w", strict_timestamps=False) as outer,
            tempfile.TemporaryDirectory() as scratch,
        ):
            with ZipFile(f"{scratch}/{INNER_ZIP}", "w", strict_timestamps=False) as inner:
                zipped = set(filter(self._is_zipped, self._files))
                # A namespace package is found only by its folder's own entry.
                folders = {str(each) for name in zipped for each in Path(name).parents[:-1]}
                for folder in sorted(folders):
                    inner.mkdir(folder)
                for name, source in self._files.items():
                    archive = inner if name in zipped else outer
                    archive.write(source, name)
                    if name.endswith(".py") and (compiled := _compile(source, name, scratch)):
                        place = f"{name}c" if archive is inner else cache_from_source(name)
                        archive.write(compiled, place)
            outer.write(f"{scratch}/{INNER_ZIP}", INNER_ZIP)

    def _is_zipped(self, name: str) -> bool:
        return name.partition("/")[0] in self._zipped and not COMPILED.search(name)


def libraries(imported: Iterable[str]) -> Archive:
    """Return our own libraries and those of the `imported` packages, with all that they require."""
    # Polars' build for older processors goes too, if the user has installed it.
    wanted = [Requirement(DISTRIBUTION), Requirement("polars[rtcompat]")]
    ours = _required(wanted, without=NOT_FOR_NODES)
    our_files = _files_of(ours.values())
    found = dict(ours)
    if others := set(imported) - set(map(_package_of, our_files)) - {PACKAGE.name}:
        providers = metadata.packages_distributions()
        found |= _required(
            [Requirement(name) for package in others for name in providers.get(package, ())]
        )
    files = _files_of(found.values())
    # Ours are known to work from a zip. Another package may open its data files by path.
    with_data = {
        _package_of(name) for name in files.keys() - our_files if not name.endswith(SOURCE_SUFFIXES)
    }
    zipped = {name.partition("/")[0] for name in files if _package_of(name) not in with_data}
    # RECORD holds each file's hash, so a rebuilt package of the same version is told apart.
    records = {
        name: distribution.read_text("RECORD") or distribution.version
        for name, distribution in found.items()
    }
    content = digest(describe_python(), sorted(zipped), sorted(records.items()))
    return Archive(f"libraries-{content}.zip", files, zipped)


def _required(
    wanted: list[Requirement], without: Container[str] = ()
) -> dict[str, metadata.Distribution]:
    """Return those that are installed, but for this product, which travels as code."""
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while wanted:
        requirement = wanted.pop()
        if str(requirement) in seen or requirement.name in without:
            continue
        seen.add(str(requirement))
        for distribution in islice(metadata.distributions(name=requirement.name), 1):
            found[distribution.name] = distribution
            for each in map(Requirement, distribution.requires or ()):
                extras = ({"extra": extra} for extra in ("", *requirement.extras))
                if not each.marker or any(map(each.marker.evaluate, extras)):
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


def code(own: Mapping[str, Path]) -> Archive:
    """Return this product, with the job's `own` files at their places."""
    files = {**tree(PACKAGE, PACKAGE.name), **own, LAUNCHER: Path(launch.__file__)}
    content = {name: file_digest(str(path)) for name, path in files.items()}
    return Archive(f"code-{digest(describe_python(), content)}.zip", files, [PACKAGE.name])


def _compile(source: Path, name: str, scratch: str) -> str | None:
    """Return bytecode that holds whatever time its source gets, or every task would compile it."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    return py_compile.compile(
        str(source), f"{scratch}/compiled", name, invalidation_mode=mode, quiet=2
    )
