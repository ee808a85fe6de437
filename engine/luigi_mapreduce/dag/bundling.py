"""Packing a job for machines that share no files with this one, and setting it up there."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from luigi_mapreduce.budget import MB, Budget
from luigi_mapreduce.cache import reads, recorder
from luigi_mapreduce.cache.modules import UserCode, is_library_class
from luigi_mapreduce.dag import invocation, loading, settings
from luigi_mapreduce.dag.code_dependencies import CodeDependencies
from luigi_mapreduce.dag.kind import kind_of, marks_of
from luigi_mapreduce.dag.prepare import Prepared
from luigi_mapreduce.dag.serialized_job import class_by_value
from luigi_mapreduce.errors import RunError
from luigi_mapreduce.kernels.base import Kernel
from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.bundle import JobBundle
from luigi_mapreduce.runners.hadoop import wire
from luigi_mapreduce.runners.hadoop.submit import archives
from luigi_mapreduce.storage.output import Output
from luigi_mapreduce.views.terminal import say

# Each submission may show the nodes to lack something more.
SUBMISSIONS = 5
LARGEST_UNDECLARED = 256 * MB
PATH_KINDS = ("file", "path", "folder")
# By the link in a task's folder, or by where Hadoop unpacked it.
IN_AN_ARCHIVE = re.compile(rf"({wire.CODE}|{wire.LIBRARIES}|(code|libraries)-[0-9a-f]{{32}}\.zip)/")


@dataclass
class JobBundler:
    """Ships the job with its side files, and with whatever else its code was seen to read."""

    job: Any
    spec: JobSpec
    prepared: Prepared
    _wanted: set[str] = field(default_factory=set)
    _submissions: int = 0
    # The path here of each file that was shipped, by its place in the archive.
    _shipped: dict[str, str] = field(default_factory=dict)

    def pack(self) -> JobBundle:
        """What the last run read is shipped from the start."""
        job, spec, prepared = self.job, self.spec, self.prepared
        earlier = Output.of(spec.sink).manifest()
        self._wanted |= {
            "variable:TZ",
            *(key for key in (earlier.reads if earlier else ()) if _can_ship(key)),
        }
        wanted = [(reads.kind_of(key), reads.name_of(key)) for key in sorted(self._wanted)]
        seen = [path for kind, name in wanted if kind in PATH_KINDS for path in _paths(kind, name)]
        places = {
            path: f"side-files/{at}/{Path(path).name}"
            for at, path in enumerate(dict.fromkeys([*spec.side_files, *seen]))
        }
        self._shipped = {at: path for path, at in places.items() if path not in spec.side_files}
        others = {
            inside: file
            for path, at in places.items()
            for inside, file in archives.tree(Path(job.side_file(path)), at).items()
        }
        code = UserCode(each for each in type(job).__mro__ if not is_library_class(each))
        libraries = {*prepared.libraries, *(name for kind, name in wanted if kind == "module")}
        for module in job.extra_modules():
            source = Path(getattr(module, "__path__", [module.__file__])[0])
            if code.has_module(module.__name__):
                others |= archives.tree(
                    source, "/".join([*module.__name__.split(".")[:-1], source.name])
                )
            else:
                libraries.add(module.__name__.partition(".")[0])
        modules, imported = code.imported_by(prepared.modules)
        # Where the job's code may look for a file: by the name given, at its relative path, and as JobTask placed it.
        links = [
            *spec.links,
            *((path, path) for path in places),
            *((p, Path(p).name) for p in spec.side_files),
        ]
        given = settings.configured()
        sections = tuple(f"{name} " for kind, name in wanted if kind == "section")
        on_node = OnNode(
            _with_fallback(prepared, job),
            invocation.current(),
            dict(spec.source.upstream_results),
            links,
            {
                name: os.environ[name]
                for kind, name in wanted
                if kind == "variable" and name in os.environ
            },
            {n: v for n, v in given.items() if ("setting", n) in wanted or n.startswith(sections)},
        )
        return JobBundle(
            cloudpickle.dumps(on_node.open),
            archives.code(modules, others),
            archives.libraries(libraries | imported),
            places,
        )

    def review(self, found: reads.Reads) -> bool:
        """Whether the nodes lacked something that is now to be shipped. Otherwise their reads are made to hold here."""
        self._submissions += 1
        for key in list(found):
            found[self._unlinked(key)] = found.pop(key)
        # A node has its own packages and modules, and may have its own value of a variable such as HOME.
        for key in [key for key in found if _is_nodes_own(key, found[key])]:
            del found[key]
            found.update(
                {key: reads.current(key)} if reads.kind_of(key) in ("variable", "variables") else {}
            )
            if (place := re.search(r"/(side-files/\d+/[^/]+)(.*)", key)) and place[
                1
            ] in self._shipped:
                here = f"{reads.kind_of(key)}:{self._shipped[place[1]]}{place[2]}"
                found[here] = reads.current(here)
        # A section that was shipped whole also holds, on a node, what the command line gave here.
        found |= {
            key: reads.current(key)
            for key in found.keys() & self._wanted
            if reads.kind_of(key) == "section"
        }
        if not (lacking := set(reads.changed(found))):
            found |= {
                key: reads.current(key)
                for key in (f"package:{name}" for name in self.prepared.libraries)
            }
            return False
        for key in sorted(lacking):
            if key in self._wanted or not _can_ship(key) or self._submissions == SUBMISSIONS:
                raise RunError(
                    f"The job reads {reads.label(key)}, which is not the same on the Hadoop nodes as here. "
                    "Return a file from extra_files() and open it as self.side_file(path), or read it in init_local."
                )
        self._wanted |= lacking
        say(
            f"The job reads {', '.join(map(reads.label, sorted(lacking)[:5]))}. Shipping that too.",
            error=True,
        )
        return True

    def _unlinked(self, key: str) -> str:
        """A node opens a side file by the name that `extra_files()` gave it. Here it has only its own."""
        kind, name = reads.kind_of(key), Path(reads.name_of(key))
        for path, link in self.spec.links if kind in PATH_KINDS else ():
            if name.is_relative_to(link):
                return f"{kind}:{Path(path, name.relative_to(link))}"
        return key


@dataclass
class OnNode:
    """The job as a node gets it."""

    prepared: Prepared
    invocation: invocation.Invocation | None
    upstream_results: dict[str, str]
    links: list[tuple[str, str]]
    variables: dict[str, str]
    settings: settings.Settings

    @contextmanager
    def open(
        self, budget: Budget, side_files: Mapping[str, str]
    ) -> Iterator[tuple[Kernel, reads.Reads]]:
        """Around a task: its kernel, and what the job's code reads."""
        for path, link in self.links:
            if _is_inside(link) and not os.path.lexists(link):
                Path(link).parent.mkdir(parents=True, exist_ok=True)
                if os.path.exists(side_files[path]):
                    os.symlink(side_files[path], os.path.normpath(link))
                else:  # An archive holds no empty folder.
                    os.mkdir(link)
        os.environ.update(self.variables | dict(os.environ))
        settings.apply(self.settings)
        settings.record_lookups()
        recorder.leave_out_loaded_packages()
        imports = replace(self.prepared.imports, modules=tuple(self.prepared.modules))
        loading.import_modules(imports, "")
        with loading.recording_load(imports):
            job = self.prepared.load()
        marks_of(job).side_file_place = partial(_place, side_files)
        with (
            invocation.acting_for(self.invocation),
            self.prepared.recording(job, _task_name()) as found,
        ):
            yield kind_of(job).kernel(self.upstream_results, budget), found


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


def _task_name() -> str:
    return "_".join(os.environ.get("mapreduce_task_id", "").split("_")[-2:])  # noqa: SIM112


def _place(side_files: Mapping[str, str], path: str) -> str:
    return side_files.get(path, path)


def _is_inside(path: str) -> bool:
    return (
        not os.path.isabs(path) and ".." not in Path(path).parts and os.path.normpath(path) != "."
    )


def _paths(kind: str, name: str) -> list[str]:
    return [name] if os.path.exists(name) else []


def _can_ship(key: str) -> bool:
    kind, name = reads.kind_of(key), reads.name_of(key)
    if kind not in PATH_KINDS:
        return kind in ("variable", "setting", "section", "module")
    return _is_inside(name) and _size_of(name) <= LARGEST_UNDECLARED


def _size_of(path: str) -> int:
    files = [each for each in (Path(path), *Path(path).rglob("*")) if each.is_file()]
    return sum(file.stat().st_size for file in files)


def _is_nodes_own(key: str, value: str) -> bool:
    kind, name = reads.kind_of(key), reads.name_of(key)
    if kind in (*PATH_KINDS, "status"):
        return bool(IN_AN_ARCHIVE.search(f"{name}/"))
    return kind in ("package", "variables") or (kind == "variable" and value != reads.MISSING)
