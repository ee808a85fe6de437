"""A job as it travels to machines that share no files with this one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class Packable(Protocol):
    """A zip file that is made only if the other side lacks it."""

    name: str
    """A hash of the content, so that it is uploaded once."""

    def write(self, path: Path) -> None:
        """Make the zip file."""


@dataclass(frozen=True)
class JobBundle:
    """The pickled job, its modules and side files, and the libraries that it imports."""

    job: bytes
    code: Packable
    libraries: Packable
    side_files: dict[str, str]
    """Each side file's name in `code`."""
