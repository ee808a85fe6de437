"""The folder in which a Streaming program runs, with the job's files and archives."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from luigi_mapreduce.budget import MB
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.storage.listing import shown

OUTPUT_FOLDER_VARIABLES = ("mapreduce_task_output_dir", "mapred_work_output_dir")
OUTPUT_FOLDER = "output"


@dataclass(frozen=True)
class Workspace:
    """What a program finds around it. Files and archives are given by the names that they get."""

    files: Mapping[str, str]
    variables: Mapping[str, str]
    archives: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Give a fresh folder that holds just the files. Its parent is for temporary files."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "task").resolve()
            folder.mkdir()
            for name, source in self.files.items():
                _provide(Path(source), _free_place(folder, name))
            for name, source in self.archives.items():
                _unpack(Path(source), _free_place(folder, name))
            output = folder.with_name(OUTPUT_FOLDER)
            output.mkdir()
            yield folder
            _check_is_empty(output)

    def variables_in(self, folder: Path) -> dict[str, str]:
        """Return the variables of a program that runs in this folder."""
        given = (self.variables.get(name) for name in OUTPUT_FOLDER_VARIABLES)
        output = next(filter(None, given), str(folder.with_name(OUTPUT_FOLDER)))
        return {**dict.fromkeys(OUTPUT_FOLDER_VARIABLES, output), **self.variables}


def _provide(source: Path, target: Path) -> None:
    """Copy a small file, or Python would follow the link to modules that a node does not get."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() or source.stat().st_size > MB:
        target.symlink_to(source.absolute())
    else:
        executable_copy(source, target)


def _unpack(archive: Path, target: Path) -> None:
    """Unpack an archive of a kind that Hadoop unpacks. As there, any other is put in the folder."""
    name = archive.name.lower()
    try:
        if name.endswith((".zip", ".jar")):
            _unzip(archive, target)
        elif name.endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")):
            with tarfile.open(archive) as tar:
                # This filter keeps files inside the folder, and lets a venv link to its Python.
                tar.extractall(target, filter="tar")
        else:
            _provide(archive, target / archive.name)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise RunError(f"The archive {shown(str(archive))} cannot be unpacked: {error}.") from None


def _unzip(archive: Path, target: Path) -> None:
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            # Hadoop lets every unpacked file be run.
            os.chmod(packed.extract(member, target), 0o700)


def _check_is_empty(output: Path) -> None:
    """Refuse side output, which would be lost with the task's folder."""
    for path in output.rglob("*"):
        if not path.is_dir():
            variable = OUTPUT_FOLDER_VARIABLES[0]
            raise RunError(
                f"A task wrote {path.relative_to(output)} in ${variable}, but only the lines that "
                "it prints become the result. To keep such files, make a folder for them and give "
                f"--cmdenv {variable}=/its/full/path."
            )


def executable_copy(source: Path, target: Path) -> Path:
    """Copy a file so that it can be run, and return the copy."""
    shutil.copyfile(source, target)
    target.chmod(0o700)
    return target


def _free_place(folder: Path, name: str) -> Path:
    """Refuse a name inside a linked folder, which would lead back among the user's files."""
    place = folder / name
    if place.resolve() != place or place.exists():
        raise RunError(
            f"The name {name} is taken by another of the job's files. "
            "Choose another, as in path#other."
        )
    return place
