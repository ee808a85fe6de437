"""A network namespace with only loopback, made without root.

Hadoop has no authentication and opens some ports on every address whatever its settings say.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from cluster.errors import NoNamespaceError


def create(environment: dict[str, str]) -> int:
    """Return the id of the process that holds the new namespace."""
    for tool in ("unshare", "nsenter"):
        if not shutil.which(tool):
            raise NoNamespaceError(f"`{tool}` is not on PATH")
    holder = subprocess.Popen(
        ["unshare", "--map-root-user", "--net", "--uts", *python_script("holder.py")],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        env=environment,
        start_new_session=True,
    )
    assert holder.stdout
    last_line = "`unshare` failed"
    with holder.stdout:
        for line in holder.stdout:
            last_line = line.strip()
            if last_line == "ready":
                return holder.pid
    holder.wait()
    raise NoNamespaceError(last_line)


def enter() -> list[str]:
    """The command that enters the namespace, to be followed by `--target` and the holder's id."""
    return [
        shutil.which("nsenter") or "nsenter",
        "--user",
        "--net",
        "--uts",
        "--preserve-credentials",
    ]


def inside(holder: int, command: list[str]) -> list[str]:
    return [*enter(), "--target", str(holder), *command]


def python_script(name: str) -> list[str]:
    return [sys.executable, "-I", str(Path(__file__).absolute().with_name(name))]
