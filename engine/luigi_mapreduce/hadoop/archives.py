"""What a bare Python needs to run a job, as two zips: the libraries, which rarely change, and the code."""

import py_compile
import tempfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement

from luigi_mapreduce.hadoop import launch
from luigi_mapreduce.hadoop.launch import INNER_ZIP, describe_python
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.store.code import OUR_PACKAGES, ROOT

NODE_LIBRARIES = ("charset-normalizer", "cloudpickle", "luigi", "msgpack", "msgspec", "polars", "rjieba", "xxhash")
# Hadoop sets the mode of each file that it unpacks, often by a process each. These run as well from an inner zip.
ZIP_SAFE = {
    "polars",
    "luigi",
    "dateutil",
    "tornado",
    "tenacity",
    "daemon",
    "lockfile",
    "cloudpickle",
}
LAUNCHER = "luigi-mapreduce.py"


class Archive:
    """Named by its content, so that it is uploaded once."""

    def __init__(self, name: str, files: Mapping[str, Path]) -> None:
        self.name, self._files = name, files

    def write(self, path: Path) -> None:
        # Not compressed: every node, and the local runner for every job, would pay to unpack it.
        with ZipFile(path, "w", strict_timestamps=False) as outer, tempfile.TemporaryDirectory() as scratch:
            with ZipFile(f"{scratch}/{INNER_ZIP}", "w", strict_timestamps=False) as inner:
                for name, source in self._files.items():
                    archive = inner if name.partition("/")[0] in ZIP_SAFE else outer
                    archive.write(source, name)
                    if name.endswith(".py") and (compiled := _compile(source, name, scratch)):
                        archive.write(compiled, name + "c" if archive is inner else cache_from_source(name))
            outer.write(f"{scratch}/{INNER_ZIP}", INNER_ZIP)


def libraries(imported: Iterable[str]) -> Archive:
    """Our own libraries and those that give the `imported` packages, with all that they require."""
    wanted = [Requirement(name) for name in NODE_LIBRARIES]
    if others := set(imported) - set(NODE_LIBRARIES):
        providers = metadata.packages_distributions()
        wanted += [Requirement(name) for package in others for name in providers.get(package, ())]
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while wanted:
        if str(requirement := wanted.pop()) in seen:
            continue
        seen.add(str(requirement))
        for distribution in list(metadata.distributions(name=requirement.name))[:1]:
            found[distribution.name] = distribution
            for each in map(Requirement, distribution.requires or ()):
                if not each.marker or any(each.marker.evaluate({"extra": x}) for x in ("", *requirement.extras)):
                    wanted.append(each)
    files = {
        str(file): Path(str(file.locate()))
        for distribution in found.values()
        for file in distribution.files or ()
        if file.parts[0] != ".." and file.suffix != ".pyc"
    }
    # RECORD holds each file's hash, so a rebuilt package of the same version is told apart.
    records = {name: distribution.read_text("RECORD") or distribution.version for name, distribution in found.items()}
    return Archive(f"libraries-{digest(describe_python(), sorted(ZIP_SAFE), records)}.zip", files)


def code(modules: Mapping[str, str], others: Mapping[str, Path]) -> Archive:
    """This product, the user's modules by their names, and other files by their place in the archive."""
    files = {str(path.relative_to(ROOT)): path for each in OUR_PACKAGES for path in (ROOT / each).rglob("*.py")}
    for name, path in modules.items():
        if name not in ("__main__", "__mp_main__"):
            files[name.replace(".", "/") + ("/__init__.py" if path.endswith("__init__.py") else ".py")] = Path(path)
    files |= {**others, LAUNCHER: Path(launch.__file__)}
    content = {name: file_digest(str(path)) for name, path in files.items()}
    return Archive(f"code-{digest(describe_python(), content)}.zip", files)


def tree(path: Path, name: str) -> dict[str, Path]:
    """A file, or a folder's files, placed at `name`."""
    inside = (each for each in path.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    return {f"{name}/{each.relative_to(path)}": each for each in inside} if path.is_dir() else {name: path}


def _compile(source: Path, name: str, scratch: str) -> str | None:
    """Bytecode that holds whatever times the unpacked files get, or every task would compile it again."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    return py_compile.compile(str(source), f"{scratch}/compiled", name, invalidation_mode=mode, quiet=2)
