"""The script that a node's bare Python runs. Any Python 3 must get far enough to name a mismatch."""

import json
import os
import platform
import sys
import time

INNER_ZIP = "packages.zip"


def describe_python() -> str:
    return "-".join([".".join(map(str, sys.version_info[:2])), sys.platform, platform.machine()])


def main() -> None:
    role, expected, code, libraries = sys.argv[1:]
    if describe_python() != expected:
        message = (
            "Python mismatch: the job is packed for "
            + expected
            + ", but a node runs "
            + describe_python()
        )
        advice = " (" + sys.executable + "). Name a matching one with --node-python."
        sys.stderr.write(
            "luigi-mapreduce failure: " + json.dumps({"message": message + advice}) + "\n"
        )
        fail()
    # The wire keeps stdout to itself: whatever else is printed goes to the task's log.
    wire = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[:1] = [
        os.path.abspath(os.path.join(each, at))
        for each in (code, libraries)
        for at in (INNER_ZIP, "")
    ]
    os.environ.setdefault(
        "POLARS_MAX_THREADS", os.environ.get("mapreduce_" + role + "_cpu_vcores", "1")
    )
    # Each of jemalloc's arenas and threads reserves virtual memory, which YARN counts.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")

    from luigi_mapreduce.runners.hadoop.node import tasks as node

    if not node.serve(role, sys.stdin.buffer, wire):
        fail()


def fail() -> None:
    sys.stderr.flush()
    time.sleep(0.5)  # Streaming stops copying stderr to the log when it sees the exit code.
    os._exit(1)


if __name__ == "__main__":
    main()
