"""A job's input files and side files, as they are at one moment."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from luigi_mapreduce.errors import InputChanged, NoInput, RunError
from luigi_mapreduce.hashing import digest, file_digest
from luigi_mapreduce.plan import JobSpec, Source
from luigi_mapreduce.redaction import is_secret_name
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.storage import listing, remote, web
from luigi_mapreduce.storage.cache_key import CacheKey
from luigi_mapreduce.storage.listing import InputFile, absolute, current_stamp, find_input, shown
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.storage.stamps import settle, stamp

# The parameters that come with the signature of a link to S3, Google's storage or Azure's.
SIGNING = re.compile(r"(?i)x-(amz|goog)-.*|expires|googleaccessid|policy|s[eptvr]|spr|sk.{1,3}")


@dataclass(frozen=True)
class Listing:
    """The files that a job is known to read before it runs."""

    by_input: dict[str, list[InputFile]]
    """The files of each input that this machine lists."""
    cluster_inputs: dict[str, dict[str, str]]
    """For each input, the version of each file that only the backend can read."""
    side_files: dict[str, list[InputFile]]
    """The files of each side file or folder."""
    notes: list[str]
    """What to say of the files that were passed over."""

    @property
    def inputs(self) -> list[InputFile]:
        """Return the files of all the inputs."""
        return [file for files in self.by_input.values() for file in files]

    def cache_key(self, spec: JobSpec, code: dict[str, str]) -> CacheKey:
        """Return all that the result is known to depend on, given the hashes of the job's code."""
        versions = versions_of([*self.inputs, *self._all_side_files])
        for on_cluster in self.cluster_inputs.values():
            versions |= on_cluster
        side_files = sorted(versions_of(self._all_side_files).keys() - versions_of(self.inputs))
        # A change to an option is reported as that, and not as a change to the code.
        class_name = spec.name.rpartition(".")[2]
        options = {f"{class_name}.{name}" for name in spec.options}
        code = {label: each for label, each in code.items() if label not in options}
        if code and spec.is_join:  # The key's list of paths does not show where each input's end.
            counts = [(name, len(source.paths)) for name, source in spec.inputs.items()]
            code["the number of paths in an input"] = digest(counts)
        upstream_columns = [source.upstream_columns for source in spec.inputs.values()]
        if code and any(upstream_columns):
            code["the naming of the input's columns"] = digest(upstream_columns)
        paths = [path for source in spec.inputs.values() for path in named_paths(source)]
        return CacheKey(code, dict(spec.options), versions, paths, side_files)

    def side_file_contents(self) -> dict[str, list[tuple[str, str]]]:
        """Return the name and the hash of each file, by the side file or folder that has it."""
        settle(file.stamp for file in self._all_side_files)
        return {
            top: [_content_of(file, top) for file in files]
            for top, files in self.side_files.items()
        }

    def check_side_files(self) -> None:
        """Raise InputChanged if a side file has changed, since work is named by what it held."""
        for file in self._all_side_files:
            if current_stamp(file.path) != file.stamp:
                raise InputChanged(f"{shown(file.path)} changed while it was being read.")

    @property
    def _all_side_files(self) -> list[InputFile]:
        return [file for files in self.side_files.values() for file in files]


def list_inputs(spec: JobSpec) -> Listing:
    """List the job's files as they are now. Raises NoInput if an input path matches nothing."""
    backend = backend_of(spec)
    cluster_inputs = {name: backend.list_inputs(source) for name, source in spec.inputs.items()}
    inputs: dict[str, list[InputFile]] = {}
    notes: list[str] = []
    for name, source in spec.inputs.items():
        inputs[name], skipped = find_input(local_paths(spec, source), Output.of(spec.sink))
        notes += skipped
    side_files = {path: _files_under(path) for path in spec.side_files}
    return Listing(inputs, cluster_inputs, side_files, notes)


def list_remains(spec: JobSpec) -> Listing:
    """List what is left of the job's files, though some of its paths may match nothing."""
    inputs: dict[str, list[InputFile]] = {name: [] for name in spec.inputs}
    for name, source in spec.inputs.items():
        for path in local_paths(spec, source):
            with suppress(NoInput):
                inputs[name] += find_input([path], Output.of(spec.sink)).files
    side_files = {path: _files_under(path, must_exist=False) for path in spec.side_files}
    return Listing(inputs, {}, side_files, [])


def local_paths(spec: JobSpec, source: Source) -> list[str]:
    """Return those of an input's paths that this machine lists."""
    backend = backend_of(spec)
    return [path for path in source.paths if not backend.reads_in_place(path)]


def named_paths(source: Source) -> list[str]:
    """Return an input's paths as a cache key has them."""
    return [_name_in_key(path) for path in source.paths]


def versions_of(files: list[InputFile]) -> dict[str, str]:
    """Return the version of each file, as a cache key has it."""
    return {_name_in_key(file.path): file.version for file in files}


def readable(path: str) -> str:
    r"""Return a path as valid Unicode, with escapes for the bytes that are not UTF-8.

    >>> readable("caf\udce9")
    'caf\\xe9'
    """
    return os.fsencode(path).decode(errors="backslashreplace")


def _name_in_key(path: str) -> str:
    """Return the full path, so that a run from another folder finds the same name."""
    name = readable(remote.masked(absolute(path)))
    # A query tells two files apart, but a link that is signed anew is to the same file.
    pairs = path.partition("?")[2].split("&") if web.is_web(path) and "?" in path else []
    telling = [pair for pair in pairs if not _is_signing(pair.partition("=")[0])]
    return f"{name}#{digest(telling)[:8]}" if telling else name


def _is_signing(parameter: str) -> bool:
    return is_secret_name(parameter) or bool(SIGNING.fullmatch(parameter))


def _content_of(file: InputFile, top: str) -> tuple[str, str]:
    if remote.is_url(file.path):
        return file.path, str(file.stamp)
    name = os.path.relpath(file.path, os.path.dirname(top) or ".")
    return readable(name), file_digest(file.path)


def _files_under(top: str, must_exist: bool = True) -> list[InputFile]:
    if os.path.isdir(top):
        inside = (each for each in Path(top).rglob("*") if "__pycache__" not in each.parts)
        return _stamped(sorted(str(each) for each in inside if each.is_file()))
    files = listing.side_files(top) if remote.is_url(top) else _stamped([top])
    if must_exist and not files:
        raise RunError(f"The side file {shown(top)} does not exist.")
    return files


def _stamped(paths: list[str]) -> list[InputFile]:
    return [InputFile(path, found) for path in paths if (found := stamp(path))]
