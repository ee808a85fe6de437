"""Packing a job for machines that share no files with this one, and checking what it read there.

Nothing says beforehand what a job will read. So the nodes report their reads, and if one differs
from what it would find here, that file or variable is shipped and the job is submitted again.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle

from luigi_mapreduce.budget import MB
from luigi_mapreduce.cache import reads
from luigi_mapreduce.cache.modules import UserCode, is_library_class
from luigi_mapreduce.cache.reads import MISSING, UNTRACKED, Reads
from luigi_mapreduce.dag import invocation, loading, settings
from luigi_mapreduce.dag.code_dependencies import CodeDependencies
from luigi_mapreduce.dag.kind import hook
from luigi_mapreduce.dag.on_node import OnNode, is_about_path, is_inside
from luigi_mapreduce.dag.prepare import Prepared
from luigi_mapreduce.dag.program import LOADED_BY_SERVER
from luigi_mapreduce.dag.serialized_job import class_by_value
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.backends import backend_of
from luigi_mapreduce.runners.bundle import SIDE_FILES, JobBundle, module_files, tree
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.views.terminal import say

# Each submission may show the nodes to lack something more.
SUBMISSIONS = 5
LARGEST_UNDECLARED = 256 * MB
SHOWN_READS = 5
FILE_KINDS = ("file", "path", "folder")
LIBRARY_KINDS = ("module", "package")
# Every machine has its own programs and libraries here.
SYSTEM_FOLDERS = ("/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr", sys.base_prefix)


@dataclass
class JobBundler:
    """Ships the job with its side files, and with whatever else its code was seen to read."""

    job: Any
    spec: JobSpec
    prepared: Prepared
    _wanted: set[str] = field(default_factory=set)
    """The reads for which something is shipped."""
    _submissions: int = 0

    def pack(self, own_places: Iterable[str] = ()) -> JobBundle:
        """Return the job, with all that it is known to read and all that its last run read."""
        spec = self.spec
        earlier = Output.of(spec.sink).manifest()
        known = ["variable:TZ", *loading.loaded.reads, *(earlier.reads if earlier else ())]
        self._wanted.update(filter(self._can_ship, known))
        present = list(filter(os.path.exists, self._wanted_names(*FILE_KINDS)))
        undeclared = filter(is_inside, present)
        places = {
            path: f"{SIDE_FILES}/{number}/{Path(path).name}"
            for number, path in enumerate(dict.fromkeys([*spec.side_files, *undeclared]))
        }
        files, libraries = self._modules()
        origins = _origins_of_modules(files) | dict.fromkeys([*own_places, SIDE_FILES], "")
        for path in filter(os.path.isabs, present):
            files |= tree(Path(path), self._place_beside_modules(path))
        for path, place in places.items():
            files |= tree(Path(self.job.side_file(path)), place)
            origins[place] = "" if path in spec.side_files else path
        # A file may be opened by its given name, by its path, or where JobTask would have put it.
        links = list(spec.links)
        links += [(path, path) for path in places]
        links += [(path, Path(path).name) for path in spec.side_files]
        variables = os.environ.keys() & self._wanted_names("variable")
        on_node = OnNode(
            _with_fallback(self.prepared, self.job),
            invocation.current(),
            {name: replace(source, paths=()) for name, source in spec.inputs.items()},
            spec.feeds_join,
            links,
            spec.side_files,
            origins,
            {name: os.environ[name] for name in variables},
            self._wanted_settings(),
        )
        job = cloudpickle.dumps(on_node)
        used = {*self._libraries, *self._wanted_names("module")}
        return JobBundle(job, files, libraries, used, places)

    def review(self, found: Reads) -> bool:
        """Return True if the nodes lacked something, which `pack` now includes.

        Otherwise rewrite `found`, so that it can be checked on this machine.
        """
        self._leave_out_nodes_files(found)
        for key, value in found.items():
            if self._stands_for_ours(key, value):
                found[key] = reads.current(key)
        differing = sorted(reads.changed(found))
        uncheckable = list(filter(_is_nodes_own, differing))
        if lacking := [key for key in differing if key not in uncheckable]:
            self._ship(lacking)
            return True
        for key in uncheckable:
            del found[key]
        if uncheckable and hook(self.job, "version") is None:
            found[f"{UNTRACKED}:reads a node's own {reads.label(uncheckable[0])}"] = ""
        for name in self._libraries:
            found[f"package:{name}"] = reads.current(f"package:{name}")
        return False

    @property
    def _libraries(self) -> set[str]:
        """Return the packages that the job's code reaches, but for those that come with ours."""
        return set(self.prepared.libraries) - sys.stdlib_module_names - set(LOADED_BY_SERVER)

    def _ship(self, lacking: list[str]) -> None:
        self._submissions += 1
        for key in lacking:
            if key in self._wanted or not self._can_ship(key) or self._submissions == SUBMISSIONS:
                raise RunError(
                    f"The job reads {reads.label(key)}, which is not the same on the cluster "
                    "as here. Return a file from extra_files() and open it as "
                    "self.side_file(path), or read it in init_local."
                )
        self._wanted.update(lacking)
        names = list(dict.fromkeys(map(reads.label, lacking)))[:SHOWN_READS]
        say(f"The job reads {', '.join(names)}. Shipping that too.", error=True)

    def _can_ship(self, key: str) -> bool:
        kind, name = reads.kind_of(key), reads.name_of(key)
        if kind not in FILE_KINDS:
            return kind in ("variable", "setting", "section", *LIBRARY_KINDS)
        # Finding a module's real path asks about its folders, which a node has anyway.
        if kind == "path" and any(each.is_relative_to(name) for each in self._module_folders):
            return False
        has_place = is_inside(name) or bool(self._place_beside_modules(name))
        return has_place and _size_of(name) <= LARGEST_UNDECLARED

    def _place_beside_modules(self, path: str) -> str:
        """Return the place in the bundle at which a module would find a path by `__file__`."""
        for folder, place in self._module_folders.items():
            if Path(path).is_relative_to(folder):
                inside = str(place / Path(path).relative_to(folder))
                return inside if is_inside(inside) else ""
        return ""

    @cached_property
    def _module_folders(self) -> dict[Path, Path]:
        """Return the place of each folder that has a module of the job's, the deepest first."""
        files, _ = self._modules()
        folders = {path.parent: Path(place).parent for place, path in files.items()}
        return dict(sorted(folders.items(), reverse=True))

    def _leave_out_nodes_files(self, found: Reads) -> None:
        """Drop the files that a task made on its node, and that are not here."""
        written = {reads.name_of(key) for key in found if reads.kind_of(key) in reads.WRITES}
        for key in list(filter(is_about_path, found)):
            path = reads.name_of(key)
            if path in written and not os.path.lexists(path):
                del found[key]

    def _stands_for_ours(self, key: str, value: str) -> bool:
        """Return True for a read that is checked by what it finds here, whatever a node found."""
        kind = reads.kind_of(key)
        if kind == "variable":  # A node may have its own value of one such as HOME.
            return value != MISSING and not backend_of(self.spec).imposes_variables
        if kind == "section":  # On a node it also holds what the command line gave here.
            return key in self._wanted
        if kind in FILE_KINDS and (plain := reads.without_rights(value)) != value:
            # Hadoop gives each file that it unpacks the same rights.
            return plain == reads.without_rights(reads.current(key))
        return kind in ("package", "variables", "environment", "date")

    def _modules(self) -> tuple[dict[str, Path], set[str]]:
        """Return the user's modules by their places in the archive, and the job's libraries."""
        code = UserCode(each for each in type(self.job).__mro__ if not is_library_class(each))
        modules, libraries = code.imported_by(self.prepared.modules)
        libraries |= {*self.prepared.libraries, *self._wanted_names(*LIBRARY_KINDS)}
        files = module_files(modules)
        for module in self.job.extra_modules():
            *packages, _ = module.__name__.split(".")
            if code.has_module(module.__name__):
                source = Path(next(iter(getattr(module, "__path__", ())), module.__file__))
                files |= tree(source, "/".join([*packages, source.name]))
            else:
                libraries.add(module.__name__.partition(".")[0])
        return files, libraries

    def _wanted_names(self, *kinds: str) -> list[str]:
        return sorted({reads.name_of(key) for key in self._wanted if reads.kind_of(key) in kinds})

    def _wanted_settings(self) -> settings.Settings:
        names = self._wanted_names("setting")
        sections = tuple(f"{name} " for name in self._wanted_names("section"))
        given = settings.configured().items()
        return {name: value for name, value in given if name in names or name.startswith(sections)}


def _origins_of_modules(files: dict[str, Path]) -> dict[str, str]:
    """Return the path here of each module and of its folder, by their places in the archive."""
    origins: dict[str, str] = {}
    for place, path in files.items():
        origins[place] = str(path)
        origins.setdefault(str(Path(place).parent), str(path.parent))
    return origins


def _with_fallback(prepared: Prepared, job: Any) -> Prepared:
    """Add the class by value, for a node whose import gives other values. It may do without."""
    if prepared.script.statement:
        raise RunError(
            f"The script calls {prepared.script.statement}, which may set up a library that the "
            "job uses. That cannot reach another machine: move the call into init_local."
        )
    if prepared.serialized.by_value:
        return prepared
    dependencies = CodeDependencies(type(job), may_import=True)
    dependencies.follow_all()
    with suppress(RunError):
        serialized = replace(prepared.serialized, by_value=class_by_value(dependencies))
        return replace(prepared, serialized=serialized)
    return prepared


def _size_of(path: str) -> int:
    files = [each for each in (Path(path), *Path(path).rglob("*")) if each.is_file()]
    return sum(file.stat().st_size for file in files)


def _is_nodes_own(key: str) -> bool:
    """Return True for a program, a system file, or a file or variable that only nodes have."""
    if reads.kind_of(key) == "program":
        return True
    if reads.kind_of(key) == "variable":
        return reads.name_of(key) not in os.environ
    path = Path(reads.name_of(key))
    if not (is_about_path(key) and path.is_absolute()):
        return False
    is_of_system = any(map(path.is_relative_to, SYSTEM_FOLDERS))
    is_in_project = os.getcwd() != os.sep and path.is_relative_to(os.getcwd())
    return not os.path.lexists(path) or (is_of_system and not is_in_project)
