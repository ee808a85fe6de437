"""A job's input and output on HDFS: what is there, and replacing an output of ours."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.hadoop.client import MISSING, Hadoop, Listed, literal
from luigi_mapreduce.hashing import digest

MARK = "_luigi-mapreduce"
OUR_FILES = re.compile(rf"part-\d+|_SUCCESS|{MARK}")
PATHS_A_CALL = 2000


class RemoteFile(NamedTuple):
    path: str
    size: int
    version: str

    @classmethod
    def of(cls, path: str, version: str) -> "RemoteFile":
        """A version starts with the size."""
        return cls(path, int(version.split()[0]), version)


@dataclass(frozen=True)
class Remote:
    hadoop: Hadoop
    inputs: list[str]
    output: str | None
    node_python: str
    staging: str

    def list_inputs(self) -> list[RemoteFile]:
        """Each file's version is its checksum, which the data nodes work out from what they already keep."""
        files = {file.path: file for pattern in self.inputs for file in self._files(pattern)}
        checksums = self._checksums(list(files))
        return [
            RemoteFile(path, file.size, f"{file.size} {checksums.get(plain(path))}") for path, file in files.items()
        ]

    def changed(self, files: list[RemoteFile]) -> list[RemoteFile]:
        checksums = self._checksums([file.path for file in files])
        return [file for file in files if file.version != f"{file.size} {checksums.get(plain(file.path))}"]

    def _checksums(self, paths: list[str]) -> dict[str, str]:
        checksums: dict[str, str] = {}
        for at in range(0, len(paths), PATHS_A_CALL):
            printed = self.hadoop.fs("-checksum", *map(literal, paths[at : at + PATHS_A_CALL]), tolerate=MISSING)
            checksums |= {plain(line.rsplit("\t", 2)[0]): line.rsplit("\t", 1)[1] for line in printed.split("\n")[:-1]}
        return checksums

    def output_version(self) -> str:
        assert self.output
        return version_of(self.hadoop.ls(literal(self.output)))

    def check_output(self) -> None:
        """Anything but a result of ours in the output's place stops the run."""
        self._is_there(self._list_output())

    def publish(self, finished: str) -> list[Listed]:
        """Put a finished job's folder in the output's place, and return what is in it."""
        assert self.output
        with ThreadPoolExecutor() as pool:
            marked = pool.submit(self.hadoop.fs, "-touchz", f"{finished}/{MARK}")
            listing = self._list_output(literal(finished))
            marked.result()
        if self._is_there(listing):
            self.hadoop.fs("-rm", "-r", literal(self.output))
        self.hadoop.fs("-mv", literal(finished), self.output)
        return _inside(finished, listing)

    def _list_output(self, *others: str) -> list[Listed]:
        """In one call, since each starts a JVM. An empty folder lists nothing, so its parent is listed too."""
        assert self.output
        return self.hadoop.ls(literal(self.output), literal(self.output.rpartition("/")[0] + "/"), *others)

    def _is_there(self, listing: list[Listed]) -> bool:
        assert self.output
        names = {name_of(each.path) for each in _inside(self.output, listing)}
        if not names and not any(plain(each.path) == plain(self.output) for each in listing):
            return False
        if MARK not in names or not all(map(OUR_FILES.fullmatch, names)):
            raise RunError(
                f"{self.output} exists, and is not just a job's result. Move it, or choose another --output."
            )
        return True

    def _files(self, pattern: str) -> Iterator[Listed]:
        listing = self.hadoop.ls(literal(pattern), recursive=True)
        if not listing and literal(pattern) != pattern:
            listing = self.hadoop.ls(pattern, recursive=True)
        named, output = set(pattern.split("/")), plain(self.output or "") + "/"
        files = [
            file
            for file in sorted(listing)
            if not file.is_folder
            and not (self.output and plain(file.path).startswith(output))
            and not any(part.startswith(("_", ".")) and part not in named for part in file.path.split("/"))
        ]
        if not files:
            raise RunError(f"No input: {pattern} does not exist, or holds no file to read.")
        return iter(files)


def _inside(folder: str, listing: list[Listed]) -> list[Listed]:
    return [each for each in listing if plain(each.path).startswith(plain(folder) + "/")]


def version_of(listing: list[Listed]) -> str:
    return digest(sorted((name_of(each.path), *each[1:]) for each in listing if name_of(each.path) != MARK))


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def plain(path: str) -> str:
    """Without the scheme and host, which Hadoop adds and drops as it likes."""
    return re.sub(r"^\w+:(//[^/]*)?", "", path)
