"""The script that a node's bare Python runs. Any Python 3 gets far enough to name a mismatch."""

import importlib
import json
import os
import platform
import sys
import time
import types
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

INNER_ZIP = "packages.zip"
PACKAGE = "luigi_mapreduce"
# As in wire.py, which a mismatched Python could not import.
FAILURE_MARK = "luigi-mapreduce failure: "


def describe_python() -> str:
    """Return what must be the same here and on a node, for compiled packages to load."""
    return "-".join([".".join(map(str, sys.version_info[:2])), sys.platform, platform.machine()])


class CompiledModuleFinder:
    """Finds the compiled modules of a zipped package, which lie in the folder that has the zip.

    It is asked first, since a compiled module takes the place of a source file of the same name.
    """

    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None", _: object = None) -> "ModuleSpec | None":
        """Look in a package's unpacked twin."""
        folders = [each.replace(os.sep + INNER_ZIP, "") for each in path or () if INNER_ZIP in each]
        spec = PathFinder.find_spec(name, folders)
        return spec if spec and spec.has_location else None


def main() -> None:
    """Check the node, and run one task under a tracer."""
    role, expected, code, libraries = sys.argv[1:]
    if describe_python() != expected:
        text = "Python mismatch: the job is packed for {}, but a node runs {} ({}). "
        advice = "Name a matching one with --node-python."
        fail(text.format(expected, describe_python(), sys.executable) + advice)
    # The wire keeps stdout to itself: whatever else is printed goes to the task's log.
    wire = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import_from(code, libraries)
    cores = os.environ.get("mapreduce_" + role + "_cpu_vcores", "1")
    os.environ.setdefault("POLARS_MAX_THREADS", cores)
    # Each of jemalloc's arenas and threads reserves virtual memory, which YARN counts.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    start_tracing(code)
    check_processor()

    from luigi_mapreduce.runners.hadoop.node import tasks

    if not tasks.serve(role, sys.stdin.buffer, wire):
        fail()


def import_from(*archives: str) -> None:
    """Have modules imported from some unpacked archives, and not from this script's folder."""
    folders = [os.path.join(each, at) for each in archives for at in (INNER_ZIP, "")]
    sys.path[:1] = map(os.path.abspath, folders)
    sys.meta_path.insert(0, CompiledModuleFinder)


def start_tracing(code: str) -> None:
    """Go on in a process that is traced, if the node allows that.

    The tracer loads without the rest of the package, whose memory YARN would count twice.
    """
    bare_package = types.ModuleType(PACKAGE)
    bare_package.__path__ = [os.path.abspath(os.path.join(code, INNER_ZIP, PACKAGE))]
    sys.modules[PACKAGE] = bare_package
    events = importlib.import_module(PACKAGE + ".processes.events")
    # Under the local runner the client's tracer follows us already, and a second one could not.
    vars(events)["is_traced"] = True
    with events.logged_by_tracer() as heard:
        os.access("trial", os.F_OK)
    if not heard:
        vars(events)["is_traced"] = False
        importlib.import_module(PACKAGE + ".processes.tracer").fork_traced()
    del sys.modules[PACKAGE]


def check_processor() -> None:
    """Fail if Polars warns that it needs more of the processor, such as AVX2. It would crash."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Missing required CPU features", RuntimeWarning)
        try:
            importlib.import_module("polars")
        except RuntimeWarning as warning:
            features = str(warning).partition("detected:")[2].strip().partition("\n")[0]
            text = "The processor of the node {} lacks what Polars needs: {}. "
            advice = "Install polars[rtcompat] on the client, which ships it to the nodes."
            fail(text.format(platform.node(), features) + advice)


def fail(message: str = "") -> None:
    """End the task as a failure. The client looks for the message in the task's log."""
    if message:
        sys.stderr.write(FAILURE_MARK + json.dumps({"message": message}) + "\n")
    sys.stderr.flush()
    time.sleep(0.5)  # Streaming stops copying stderr to the log when it sees the exit code.
    os._exit(1)


if __name__ == "__main__":
    main()
