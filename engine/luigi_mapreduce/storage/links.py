"""Side files under the names that `extra_files()` gives them, as in a Hadoop task's folder."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from luigi_mapreduce.errors import RunError


@contextmanager
def linked(extra_files: Iterable[Any]) -> Iterator[None]:
    """Work in a temporary mirror of the current folder, in which side files have their names.

    The mirror is made of links, so other relative paths lead where they did, and the user's folder
    is not touched.
    """
    here = Path.cwd()
    pairs = [each for each in extra_files if isinstance(each, tuple | list)]
    links = {Path(os.path.normpath(here / name)): here / path for path, name in pairs}
    if outside := [link for link in links if here not in link.parents]:
        raise RunError(
            f"extra_files() gives a file the name {outside[0]}. "
            "Give it a name inside the current folder."
        )
    if not (links := {link: path for link, path in links.items() if link != path}):
        yield
        return
    with tempfile.TemporaryDirectory() as root:

        def mirrored(path: Path) -> Path:
            return Path(root, *path.parts[1:])

        for link, path in links.items():
            mirrored(link).parent.mkdir(parents=True, exist_ok=True)
            mirrored(link).symlink_to(path)
        # The folders above are mirrored too, for paths that start with "..".
        folders = {parent for link in links for parent in link.parents}
        for folder in folders:
            for entry in folder.iterdir() if folder.is_dir() and os.access(folder, os.R_OK) else ():
                if not os.path.lexists(mirrored(entry)):
                    mirrored(entry).symlink_to(entry)
        try:
            with chdir(mirrored(here)):
                yield
        finally:
            # A new file of the job's belongs where it would have gone without the mirror.
            for folder in folders:
                for entry in list(mirrored(folder).iterdir()):
                    if not entry.is_symlink() and folder / entry.name not in folders:
                        copy = (
                            partial(shutil.copytree, dirs_exist_ok=True)
                            if entry.is_dir()
                            else shutil.copy
                        )
                        copy(entry, folder / entry.name)
